//! The dead-letter topic, with the headers that Kafka Connect writes.

use std::sync::Arc;
use std::time::Duration;

use frazil_api::internal::DeadLetterQueue;
use frazil_api::{Context, DeadLetter, Error, Key, Kind, Origins, Refused, Result, Settings};
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::client::{self, Deliveries};
use crate::config::{KafkaConfig, is_topic_name};
use crate::provision::{self, Blueprint, MAX_MESSAGE_BYTES};
use crate::security::Security;

pub(crate) const TOPIC: Key = Key::new(
    "errors.deadletterqueue.topic.name",
    Kind::String,
    "The topic that gets rejected records, at least once. If missing, it is created with one \
     partition.",
);
pub(crate) const REPLICATION: Key = Key::new(
    "errors.deadletterqueue.topic.replication.factor",
    Kind::Number,
    "The replicas of that topic, if it is created. Unset or -1 takes the brokers' default.",
);
pub(crate) const CONTEXT_HEADERS: Key = Key::new(
    "errors.deadletterqueue.context.headers.enable",
    Kind::Boolean,
    "Adds the record's position and the reason, in headers that start with `__connect.errors.`.",
)
.or("false");

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);
/// A task waits for its letters once it has this many bytes of them under way.
const MAX_UNFLUSHED_BYTES: usize = 2 << 20;
/// About what a letter takes beside its payloads and reason.
const HEADER_BYTES: usize = 1024;

pub(crate) struct DeadLetterTopic {
    pub name: String,
    replication: i32,
    has_context_headers: bool,
    client: ClientConfig,
    security: Arc<Security>,
    context: Context,
}

impl DeadLetterTopic {
    /// Without headers of its own, a letter may have those that its record came with.
    pub(crate) fn is_foreign(&self, origins: &Origins, index: usize) -> bool {
        let names = origins.headers(index);
        let last = names.filter(|(name, _)| *name == b"__connect.errors.connector.name").last();
        let own = Some(self.context.connector().as_bytes());
        self.has_context_headers && last.is_some_and(|(_, connector)| connector != own)
    }

    /// `kafka` is missing if the connector's other Kafka settings were refused.
    pub(crate) fn read(
        settings: &Settings,
        kafka: Option<&KafkaConfig>,
        context: &Context,
    ) -> Result<Option<Self>, Refused> {
        let has_context_headers = settings.boolean(&CONTEXT_HEADERS);
        let replication = provision::replication(settings, &REPLICATION);
        let name = settings.parse(&TOPIC, |name| match kafka {
            _ if !is_topic_name(name) => Err(format!("`{name}` is not a topic name")),
            Some(kafka) if kafka.subscription.covers(name) || kafka.is_repartition_topic(name) => {
                Err(format!("the connector reads {name} itself; choose another topic"))
            }
            _ => Ok(name.to_owned()),
        });
        let replication = replication?;
        let has_context_headers = has_context_headers?;
        Ok(name?.zip(kafka).map(|(name, kafka)| Self {
            name,
            replication,
            has_context_headers,
            client: kafka.connection(),
            security: kafka.security.clone(),
            context: context.clone(),
        }))
    }

    /// The queue of one task. It connects when it gets its first letter.
    pub(crate) fn queue(self: &Arc<Self>, task: usize) -> Box<dyn DeadLetterQueue> {
        Box::new(Queue { topic: self.clone(), task, producer: None, unflushed_bytes: 0 })
    }

    fn connect(&self) -> Result<BaseProducer<Deliveries>> {
        let admin = provision::admin(self.client.clone(), &self.security)?;
        let blueprint = Blueprint {
            name: &self.name,
            partitions: 1,
            replication: (self.replication, REPLICATION.name),
            needs: &[],
            wishes: &[("max.message.bytes", MAX_MESSAGE_BYTES)],
        };
        self.context.block_on(blueprint.ensure(&admin, |error| self.failed(&error)))?;
        let mut config = self.client.clone();
        config
            .set("message.max.bytes", MAX_MESSAGE_BYTES)
            .set("message.timeout.ms", DELIVERY_TIMEOUT.as_millis().to_string())
            .set("queue.buffering.max.kbytes", "131072")
            .set("enable.idempotence", "true");
        client::create(config, &self.security, Deliveries::default())
    }

    fn failed(&self, error: &KafkaError) -> Error {
        let text = format!("the dead-letter topic {} does not take records: {error}", self.name);
        match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => Error::fatal(format!(
                "{text}; raise its max.message.bytes and restart the connector"
            )),
            Some(Code::InvalidTimestamp) => Error::fatal(format!(
                "{text}; a letter keeps its record's time, so widen that topic's \
                 message.timestamp.before.max.ms and after.max.ms, and restart the connector"
            )),
            _ => Error::retry(text),
        }
    }
}

struct Queue {
    topic: Arc<DeadLetterTopic>,
    task: usize,
    producer: Option<BaseProducer<Deliveries>>,
    unflushed_bytes: usize,
}

impl DeadLetterQueue for Queue {
    fn send(&mut self, letters: &[DeadLetter<'_>]) -> Result<()> {
        if self.producer.is_none() {
            self.producer = Some(self.topic.connect()?);
        }
        for letter in letters {
            self.enqueue(letter).map_err(|error| self.topic.failed(&error))?;
            let headers =
                letter.origins.headers(letter.index).flat_map(|(name, value)| [Some(name), value]);
            let payloads = headers.chain([letter.key, letter.value]).flatten().map(<[u8]>::len);
            self.unflushed_bytes +=
                payloads.sum::<usize>() + 2 * letter.reason.len() + HEADER_BYTES;
            if self.unflushed_bytes > MAX_UNFLUSHED_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let Some(producer) = &self.producer else { return Ok(()) };
        self.unflushed_bytes = 0;
        producer.context().observer.authorize(producer.client(), &self.topic.security);
        let flushed = producer.flush(2 * DELIVERY_TIMEOUT);
        producer.context().check().and(flushed).map_err(|error| self.topic.failed(&error))
    }
}

impl Queue {
    fn enqueue(&self, letter: &DeadLetter<'_>) -> Result<(), KafkaError> {
        let Some(producer) = &self.producer else { return Ok(()) };
        producer.context().observer.authorize(producer.client(), &self.topic.security);
        let mut record = BaseRecord::to(&self.topic.name).headers(self.headers(letter));
        (record.key, record.payload) = (letter.key, letter.value);
        record.timestamp = letter.origins.timestamps()[letter.index];
        producer.send(record).map_err(|(error, _)| error)
    }

    fn headers(&self, letter: &DeadLetter<'_>) -> OwnedHeaders {
        let mut headers = OwnedHeaders::new();
        for (name, value) in letter.origins.headers(letter.index) {
            headers = headers.insert(Header { key: &String::from_utf8_lossy(name), value });
        }
        if !self.topic.has_context_headers {
            return headers;
        }
        let context: [(&str, &str); 10] = [
            ("topic", letter.origins.topic()),
            ("partition", &letter.origins.partitions()[letter.index].to_string()),
            ("offset", &letter.offset().to_string()),
            ("connector.name", self.topic.context.connector()),
            ("task.id", &self.task.to_string()),
            ("stage", &letter.stage.to_string()),
            ("class.name", letter.plugin),
            // Tools that sort dead letters expect the class that Connect throws for bad data.
            ("exception.class.name", "org.apache.kafka.connect.errors.DataException"),
            ("exception.message", &letter.reason),
            ("exception.stacktrace", &letter.reason),
        ];
        context.into_iter().fold(headers, |headers, (name, value)| {
            headers.insert(Header { key: &format!("__connect.errors.{name}"), value: Some(value) })
        })
    }
}
