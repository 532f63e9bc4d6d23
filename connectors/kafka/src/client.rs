//! What all our librdkafka clients share: logging, and the wording of their errors.

use std::fmt::Display;
use std::time::Duration;

use frazil_api::{Error, Partition, Result};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

/// How long a request to the brokers may take before it counts as an outage.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(5);

/// Keeps a client's last error, which says more than the time-out that follows from it.
#[derive(Default)]
pub(crate) struct Observer {
    last_error: Mutex<Option<String>>,
}

impl Observer {
    pub(crate) fn outage(&self, brokers: &str, error: impl Display) -> Error {
        let cause = self.last_error.lock().take().unwrap_or_else(|| error.to_string());
        Error::retry(format!("Kafka at {brokers} is not answering: {cause}"))
    }
}

impl ClientContext for Observer {
    /// librdkafka recovers from most of what it logs. What lasts shows in the status.
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", ?level, facility, "{message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", "{error}: {reason}");
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.last_error.lock() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Observer {}

pub(crate) fn consumer<C: ConsumerContext>(
    config: &ClientConfig,
    context: C,
) -> Result<BaseConsumer<C>> {
    config.create_with_context(context).map_err(|error| {
        Error::fatal(format!("cannot make a Kafka client; check consumer.override.*: {error}"))
    })
}

pub(crate) fn cluster_id(bootstrap_servers: &str) -> Option<String> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", bootstrap_servers).set("client.id", "frazil");
    consumer(&config, Observer::default()).ok()?.client().fetch_cluster_id(TIMEOUT)
}

pub(crate) fn partition_list<'a>(
    offsets: impl IntoIterator<Item = (&'a Partition, Offset)>,
) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(&partition.topic, partition.index)
            .set_offset(offset)
            .map_err(|_| Error::fatal(format!("{partition}: {offset:?} is not a valid offset")))?;
    }
    Ok(list)
}
