//! One task's transactions.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use fail::fail_point;
use frazil_api::internal::{Bookmark, Forward, Forwarder};
use frazil_api::{Error, Part, Partition, Records, Result};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, PurgeConfig};

use super::{Detour, origin};
use crate::bookmarks::bookmark_list;
use crate::client::{self, Deliveries, TIMEOUT};
use crate::provision::MAX_MESSAGE_BYTES;

/// A task waits for its records once it has this many bytes of them under way.
const MAX_UNFLUSHED_BYTES: usize = 4 << 20;
/// About what a record takes beside its payloads and headers.
const RECORD_BYTES: usize = 256;
/// For a call to report its own time-out.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct Transactions {
    detour: Arc<Detour>,
    /// It is made for the first record.
    producer: Option<Arc<BaseProducer<Deliveries>>>,
    is_open: bool,
    unflushed_bytes: usize,
    origin: Vec<u8>,
}

impl Transactions {
    pub(super) fn new(detour: Arc<Detour>) -> Self {
        Self { detour, producer: None, is_open: false, unflushed_bytes: 0, origin: Vec::new() }
    }

    /// The group's generation fences producers that have lost their partitions, so any id will do.
    fn connect(&self) -> Result<BaseProducer<Deliveries>> {
        let Detour { config, hop, .. } = &*self.detour;
        let mut properties = config.connection();
        properties
            .set(
                "transactional.id",
                format!("frazil-{}-{}", config.group_id(), uuid::Uuid::new_v4()),
            )
            .set("transaction.timeout.ms", hop.timeout.as_millis().to_string())
            .set("compression.type", "lz4")
            .set("message.max.bytes", MAX_MESSAGE_BYTES)
            .set("queue.buffering.max.kbytes", "131072");
        properties.remove("socket.timeout.ms");
        // A new bootstrap would leave the client waiting for a forgotten broker as the group's
        // coordinator. It needs none, since a producer that fails is replaced.
        properties.set("metadata.recovery.strategy", "none");
        let producer: BaseProducer<_> =
            client::create(properties, &config.security, Deliveries::default())?;
        producer.context().observer.authorize(producer.client(), &config.security);
        producer.init_transactions(2 * TIMEOUT).map_err(|error| self.detour.failed(error))?;
        Ok(producer)
    }

    fn flush(&self, producer: &BaseProducer<Deliveries>) -> Result<()> {
        producer.context().observer.authorize(producer.client(), &self.detour.config.security);
        let flushed = producer.flush(self.detour.hop.timeout);
        producer.context().check().and(flushed).map_err(|error| self.detour.failed(error))
    }
}

impl Forwarder for Transactions {
    fn send(&mut self, records: &Records<'_>, forward: &Forward) -> Result<()> {
        let producer = match &self.producer {
            Some(producer) => producer,
            None => &*self.producer.insert(self.connect()?.into()),
        };
        let detour = &*self.detour;
        let origins = records.origins();
        let index = forward.index as usize;
        if !std::mem::replace(&mut self.is_open, true) {
            producer.begin_transaction().map_err(|error| detour.failed(error))?;
        }
        origin::write(&mut self.origin, origins, forward, detour.config.group_id());
        let mut headers = OwnedHeaders::new_with_capacity(1);
        for (name, value) in origins.headers(index) {
            headers = headers.insert(Header { key: &String::from_utf8_lossy(name), value });
            self.unflushed_bytes += name.len() + value.map_or(0, <[u8]>::len);
        }
        headers = headers.insert(Header { key: origin::HEADER, value: Some(&self.origin) });
        let partition = partition_of(forward.hash, detour.partitions);
        let mut record = BaseRecord::to(&detour.hop.topic).partition(partition).headers(headers);
        let [key, value] = [Part::Key, Part::Value].map(|part| records.payloads(part)[index]);
        (record.key, record.payload, record.timestamp) = (key, value, origins.timestamps()[index]);
        if let Err((error, _)) = producer.send(record) {
            // Once a delivery has failed, the producer only says that it is in a bad state.
            let _ = producer.flush(TIMEOUT);
            return Err(detour.failed(producer.context().check().err().unwrap_or(error)));
        }
        self.unflushed_bytes +=
            RECORD_BYTES + key.into_iter().chain(value).map(<[u8]>::len).sum::<usize>();
        if self.unflushed_bytes > MAX_UNFLUSHED_BYTES {
            self.unflushed_bytes = 0;
            self.producer.iter().try_for_each(|producer| self.flush(producer))?;
        }
        Ok(())
    }

    fn commit(&mut self, bookmarks: &BTreeMap<Partition, Bookmark>) -> Result<()> {
        let Some(producer) = self.producer.as_ref().filter(|_| self.is_open) else { return Ok(()) };
        self.flush(producer)?;
        fail_point!("repartition.before-commit");
        let list = bookmark_list(bookmarks)?;
        let timeout = self.detour.hop.timeout;
        self.detour.in_tenure(|member| {
            let generation = member.group_metadata().ok_or(KafkaError::Canceled)?;
            // If the group's last coordinator has left the cluster, this call can ignore its time-out.
            // The thread then keeps the producer, and the brokers end its transaction.
            let (reply, answer) = mpsc::channel();
            let producer = producer.clone();
            let send = move || {
                _ = reply.send(producer.send_offsets_to_transaction(&list, &generation, timeout))
            };
            std::thread::Builder::new().spawn(send).map_err(|_| KafkaError::Canceled)?;
            answer
                .recv_timeout(timeout + GRACE)
                .unwrap_or(Err(KafkaError::Global(Code::OperationTimedOut)))
        })?;
        // From here on, the next owner waits for the outcome before it reads the bookmarks.
        producer.commit_transaction(timeout).map_err(|error| self.detour.failed(error))?;
        (self.is_open, self.unflushed_bytes) = (false, 0);
        fail_point!("repartition.after-commit");
        Ok(())
    }
}

/// The partition of the repartition topic that takes a hash. The writers of a worker go by the low
/// bits.
///
/// This must never change, or a key's new records could overtake its old ones in an upgrade.
fn partition_of(hash: u64, partitions: u64) -> i32 {
    ((hash >> 32) % partitions) as i32
}

impl Drop for Transactions {
    /// An open transaction would hold up the topic's readers until it timed out.
    fn drop(&mut self) {
        if let Some(producer) = self.producer.as_ref().filter(|_| self.is_open) {
            producer.purge(PurgeConfig::default().queue());
            let _ = producer.flush(TIMEOUT).and_then(|()| producer.abort_transaction(TIMEOUT));
        }
    }
}

impl Detour {
    pub(super) fn failed(&self, error: KafkaError) -> Error {
        let text = format!("cannot forward records to topic {}: {error}", self.hop.topic);
        let code = match &error {
            KafkaError::Transaction(error) => Some(error.code()),
            other => other.rdkafka_error_code(),
        };
        let remedy = match code {
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => {
                "raise its max.message.bytes"
            }
            Some(Code::InvalidTimestamp) => {
                "widen its message.timestamp.before.max.ms and after.max.ms"
            }
            Some(Code::OffsetMetadataTooLarge) => {
                "one partition feeds too many `hash` tables, so raise the brokers' offset.metadata.max.bytes"
            }
            Some(Code::InvalidTransactionTimeout) => "lower repartition.transaction.timeout.ms",
            Some(Code::TopicAuthorizationFailed | Code::TransactionalIdAuthorizationFailed) => {
                "let this connector write that topic, under transactional ids that start with `frazil-`"
            }
            _ => return Error::reread(text),
        };
        Error::fatal(format!("{text}; {remedy}, and restart the connector"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_partition_of_a_hash_never_changes() {
        assert_eq!(partition_of(0x0000_0021_ffff_ffff, 32), 1);
        assert_eq!(partition_of(0x9e37_79b9_7f4a_7c15, 1000), 769);
        assert_eq!(partition_of(u64::MAX, 7), 3);
    }
}
