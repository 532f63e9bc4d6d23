//! One task's consumer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_api::internal::{Fetch, Reader};
use frazil_api::{Error, Offsets, Partition, RecordsBuilder, Result};
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::bookmarks::partition_list;
use crate::client::{self, Observer};
use crate::config::KafkaConfig;
use crate::native::batch::{BatchConsumer, Message, warmed};
use crate::repartition::Arrivals;
use crate::security::Security;

/// A fetch is walked several times, so it should fit the CPU's cache.
const MAX_RECORDS: usize = 4096;
/// How long an error shows in the status. One that lasts is left to the host's watchdog.
const TROUBLE_LASTS: Duration = Duration::from_secs(5);

pub(crate) struct KafkaReader {
    consumer: BatchConsumer<Observer>,
    /// By topic and partition, the lowest offset that has not been delivered.
    next: BTreeMap<Arc<str>, BTreeMap<i32, i64>>,
    max_bytes: usize,
    security: Arc<Security>,
    trouble: Option<(Instant, Error)>,
    repartition_topic: Option<String>,
    group: String,
}

impl KafkaReader {
    pub(crate) fn open(config: &KafkaConfig, from: &Offsets, memory: usize) -> Result<Self> {
        let list = partition_list(from.iter().map(|(p, &offset)| (p, Offset::Offset(offset))))?;
        let consumer =
            client::create(config.reader(memory), &config.security, Observer::default())?;
        let consumer = BatchConsumer::assign(consumer, &list)
            .map_err(|error| Error::fatal(format!("cannot assign partitions: {error}")))?;
        let mut next = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (partition, &offset) in from {
            next.entry(partition.topic.clone()).or_default().insert(partition.index, offset);
        }
        Ok(Self {
            consumer,
            next,
            max_bytes: memory / 8,
            security: config.security.clone(),
            trouble: None,
            repartition_topic: config.hop.as_ref().map(|hop| hop.topic.clone()),
            group: config.group_id().to_owned(),
        })
    }

    /// Serves logs and connection errors. The member's thread reports outages in the status.
    fn serve_events(&self) -> Result<()> {
        let consumer = self.consumer.inner();
        consumer.context().authorize(consumer.client(), &self.security);
        while let Some(event) = consumer.poll(Duration::ZERO) {
            if event.is_ok() {
                return Err(Error::reread("a record bypassed the batch queue"));
            }
        }
        match consumer.client().fatal_error() {
            Some((_, reason)) => Err(Error::fatal(format!("Kafka gave up on us: {reason}"))),
            None => Ok(()),
        }
    }
}

impl Reader for KafkaReader {
    fn poll(&mut self, timeout: Duration) -> Result<Fetch<'_>> {
        self.serve_events()?;
        let messages = self.consumer.fetch(timeout, MAX_RECORDS, self.max_bytes);
        let mut fetch = Fetch::default();
        let mut builders = BTreeMap::new();
        let mut arrivals = Arrivals::new(&self.group);

        for run in messages.chunk_by(Message::is_same_partition) {
            let (name, index) = (run[0].topic(), run[0].partition());
            let Some((topic, _)) = self.next.get_key_value(&*name) else { continue };
            let partition = Partition::new(topic.clone(), index);
            let next = self.next.get_mut(&*name).and_then(|topic| topic.get_mut(&index));
            let Some(next) = next else { continue };
            let is_forwarded = self.repartition_topic.as_deref() == Some(&*name);
            let builder = builders
                .entry(partition.topic.clone())
                .or_insert_with(|| RecordsBuilder::new(partition.topic.clone(), run.len()));

            for message in warmed(run) {
                match message.error() {
                    // librdkafka may fetch a stretch again when a leader changes.
                    None if message.offset() < *next => {}
                    None => {
                        let headers = message.headers().map_err(|code| {
                            damaged(&partition, message.offset(), &code.to_string())
                        })?;
                        match is_forwarded {
                            true => arrivals.push(&partition, message.record(), headers)?,
                            false => builder.push(message.record(), headers),
                        }
                        *next = message.offset() + 1;
                    }
                    Some(Code::PartitionEOF) => {
                        *next = message.offset().max(*next);
                        fetch.ends.insert(partition.clone(), *next);
                    }
                    Some(code) => {
                        let outage = outage(code, &partition, *next, &message.error_text())?;
                        self.trouble = Some((Instant::now(), outage));
                    }
                }
            }
        }

        let records = builders.into_values().map(RecordsBuilder::finish).chain(arrivals.finish());
        fetch.records = records.filter(|records| !records.is_empty()).collect();
        match &self.trouble {
            Some((since, outage))
                if since.elapsed() < TROUBLE_LASTS
                    && fetch.records.is_empty()
                    && fetch.ends.is_empty() =>
            {
                Err(outage.clone())
            }
            _ => Ok(fetch),
        }
    }
}

/// The outage that an error stands for. Fails instead if reading on could skip records.
fn outage(code: Code, partition: &Partition, next: i64, text: &str) -> Result<Error> {
    match code {
        Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation => {
            Err(Error::discontinuity(format!(
                "{partition} no longer has offset {next}: retention passed it, or the log was \
                 truncated or recreated ({text})"
            )))
        }
        // librdkafka steps over a batch that it cannot unpack.
        Code::BadMessage | Code::BadCompression | Code::InvalidMessage | Code::NotImplemented => {
            Err(damaged(partition, next, text))
        }
        _ => Ok(Error::retry(format!("Kafka does not deliver {partition}: {text}"))),
    }
}

fn damaged(partition: &Partition, offset: i64, cause: &str) -> Error {
    Error::fatal(format!("{partition} offset {offset}: the broker sent a damaged batch ({cause})"))
        .with_remedy("restart the connector to fetch it again")
}
