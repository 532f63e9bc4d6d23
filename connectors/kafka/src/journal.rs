//! A compacted topic in which the workers of a cluster keep what they share.

use std::sync::Arc;

use frazil_api::internal::{Journal, Reader};
use frazil_api::{Config, Error, Key, Kind, Partition, Result, Settings, async_trait};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Message};
use tokio::sync::oneshot;

use crate::client::{self, Aside, Observer, TIMEOUT};
use crate::config::{KafkaConfig, is_topic_name, refused};
use crate::provision::{self, Admin, Blueprint, MAX_MESSAGE_BYTES};
use crate::reader::KafkaReader;

const READER_BYTES: usize = 4 << 20;

type Writer = Arc<Aside<ThreadedProducer<Receipts>>>;

/// Tells each record's sender its offset.
#[derive(Default)]
struct Receipts(Observer);

impl ProducerContext for Receipts {
    type DeliveryOpaque = Box<oneshot::Sender<KafkaResult<i64>>>;

    fn delivery(&self, result: &DeliveryResult<'_>, sender: Self::DeliveryOpaque) {
        let _ =
            sender.send(result.as_ref().map(Message::offset).map_err(|(error, _)| error.clone()));
    }
}

impl ClientContext for Receipts {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.0.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

struct Topic {
    name: String,
    replication: (i32, String),
    config: KafkaConfig,
    admin: Arc<Admin>,
    writer: Mutex<Option<Writer>>,
}

/// The journals of the cluster `group`: that of its configs, and that of its workers' statuses.
///
/// `defaults` are the connector settings that reach the brokers, and `worker` has Connect's
/// `*.storage.*` keys. This does no I/O.
pub fn journals(group: &str, defaults: &Config, worker: &Config) -> Result<[Arc<dyn Journal>; 2]> {
    let mut defaults = defaults.clone();
    defaults.insert("consumer.override.group.id".into(), group.into());
    let config = KafkaConfig::of_worker(defaults)?;
    let worker = Settings::new(worker.clone());
    let admin = Arc::new(provision::admin(config.connection(), &config.security)?);
    let topic = |prefix: &str, usual: &str, config: KafkaConfig| {
        let own = worker.under(prefix);
        let name = own.text(&Key::new("topic", Kind::String, ""));
        let name = name.map_or_else(|| format!("frazil-{group}-{usual}"), Into::into);
        if !is_topic_name(&name) {
            return Err(Error::fatal(format!("`{name}` is not a topic name; set {prefix}topic")));
        }
        let factor =
            provision::replication(&own, &Key::new("replication.factor", Kind::Number, ""));
        let replication =
            (factor.map_err(|_| refused(&worker))?, format!("{prefix}replication.factor"));
        Ok(Topic { name, replication, config, admin: admin.clone(), writer: None.into() })
    };
    // Otherwise each worker's heartbeat would cost the broker a fetch for every other worker.
    let unhurried = config.with("fetch.min.bytes", "65536").with("fetch.wait.max.ms", "200");
    let configs = topic("config.storage.", "configs", config.with("fetch.min.bytes", "1"))?;
    let statuses = topic("status.storage.", "status", unhurried)?;
    if configs.name == statuses.name {
        return Err(Error::fatal("config.storage.topic and status.storage.topic must differ"));
    }
    Ok([Arc::new(configs), Arc::new(statuses)])
}

impl Topic {
    fn outage(&self, error: impl std::fmt::Display) -> Error {
        let error = format_args!("topic {}: {error}", self.name);
        self.admin.inner().context().outage(self.config.brokers(), error)
    }

    async fn authorize(&self) -> Result<()> {
        self.config.renew_token().await?;
        self.admin.inner().context().authorize(self.admin.inner(), &self.config.security);
        Ok(())
    }

    /// Where a partition begins and ends.
    async fn bounds(&self, partition: i32) -> Result<(i64, i64)> {
        self.authorize().await?;
        let (admin, name) = (self.admin.clone(), self.name.clone());
        let ask = move || admin.inner().fetch_watermarks(&name, partition, TIMEOUT);
        let answer = tokio::task::spawn_blocking(ask).await.map_err(Error::fatal)?;
        answer.map_err(|error| self.outage(error))
    }

    async fn partitions(&self) -> Result<i32> {
        let (admin, name) = (self.admin.clone(), self.name.clone());
        let ask = move || {
            let metadata = admin.inner().fetch_metadata(Some(&name), TIMEOUT);
            metadata.map(|found| found.topics().iter().map(|t| t.partitions().len() as i32).sum())
        };
        let answer = tokio::task::spawn_blocking(ask).await.map_err(Error::fatal)?;
        answer.map_err(|error| self.outage(error))
    }

    /// A producer that has lost track of its records takes no more, and is replaced.
    fn writer(&self) -> Result<Writer> {
        let mut slot = self.writer.lock();
        slot.take_if(|writer| writer.client().fatal_error().is_some());
        if let Some(writer) = &*slot {
            return Ok(writer.clone());
        }
        let mut config = self.config.connection();
        config
            .set("enable.idempotence", "true")
            .set("linger.ms", "0")
            .set("compression.type", "lz4")
            .set("message.max.bytes", MAX_MESSAGE_BYTES)
            .set("message.timeout.ms", TIMEOUT.as_millis().to_string());
        let producer = client::create(config, &self.config.security, Receipts::default())?;
        Ok(slot.insert(Arc::new(Aside::new(producer))).clone())
    }
}

#[async_trait]
impl Journal for Topic {
    fn name(&self) -> &str {
        &self.name
    }

    async fn open(&self) -> Result<Box<dyn Reader>> {
        self.authorize().await?;
        let blueprint = Blueprint {
            name: &self.name,
            partitions: 1,
            replication: (self.replication.0, &self.replication.1),
            needs: &[("cleanup.policy", "compact")],
            // Compaction spares the last segment, which every worker reads at its start.
            wishes: &[
                ("max.message.bytes", MAX_MESSAGE_BYTES),
                ("segment.bytes", "104857600"),
                ("segment.ms", "600000"),
            ],
        };
        blueprint.ensure(&self.admin, |error| self.outage(error)).await?;
        for partition in 1..self.partitions().await? {
            if self.bounds(partition).await?.1 > 0 {
                return Err(Error::fatal(format!(
                    "topic {} has records beyond its first partition, so it belongs to Kafka \
                     Connect or another program; name other topics in config.storage.topic and \
                     status.storage.topic",
                    self.name
                )));
            }
        }
        let start = [(Partition::new(self.name.as_str(), 0), self.bounds(0).await?.0)].into();
        Ok(Box::new(KafkaReader::open(&self.config, &start, READER_BYTES)?))
    }

    async fn end(&self) -> Result<i64> {
        Ok(self.bounds(0).await?.1)
    }

    async fn append(&self, key: &[u8], value: Option<&[u8]>) -> Result<i64> {
        self.authorize().await?;
        let writer = self.writer()?;
        let (sender, receipt) = oneshot::channel();
        writer.client().context().0.authorize(writer.client(), &self.config.security);
        let mut record =
            BaseRecord::with_opaque_to(&self.name, sender.into()).partition(0).key(key);
        record.payload = value;
        writer.send(record).map_err(|(error, _)| self.outage(error))?;
        match tokio::time::timeout(2 * TIMEOUT, receipt).await {
            Ok(Ok(delivered)) => delivered.map_err(|error| self.outage(error)),
            _ => Err(self.outage("no answer")),
        }
    }
}
