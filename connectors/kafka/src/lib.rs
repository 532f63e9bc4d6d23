//! The Kafka source.
//!
//! A worker is one member of a connector's consumer group. That member fetches nothing: it has a
//! thread of its own, so a slow sink never costs it its place. Each task reads through a separate
//! consumer with a fixed assignment, which is replaced rather than rebalanced, paused or rewound.
//!
//! This crate knows nothing of Avro or Iceberg.

mod bookmarks;
mod client;
mod config;
mod dead_letters;
mod group;
mod jaas;
mod journal;
mod member;
mod native;
mod provision;
mod reader;
mod repartition;
mod security;
mod topics;

use std::sync::Arc;

use frazil_api::internal::{DeadLetterQueue, Log, Membership, Source, SourcePlugin};
use frazil_api::{Config, Context, Key, Origins, Plugin, Refused, Result, Settings, async_trait};
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::client::{Observer, TIMEOUT};
use crate::config::KafkaConfig;
use crate::dead_letters::DeadLetterTopic;
use crate::group::Group;
pub use crate::journal::journals;

/// The plugin that reads a connector's `topics`.
pub struct KafkaPlugin;

impl Plugin for KafkaPlugin {
    fn names(&self) -> &'static [&'static str] {
        &["kafka"]
    }

    fn keys(&self) -> &'static [Key] {
        config::KEYS
    }
}

impl SourcePlugin for KafkaPlugin {
    fn configure(
        &self,
        settings: &Settings,
        context: &Context,
    ) -> Result<Box<dyn Source>, Refused> {
        let config = KafkaConfig::read(settings, context.connector());
        let dead_letters = DeadLetterTopic::read(settings, config.as_ref().ok(), context);
        let config = Arc::new(config?);
        let dead_letters = dead_letters?.map(Arc::new);
        Ok(Box::new(KafkaSource { config, dead_letters }))
    }
}

struct KafkaSource {
    config: Arc<KafkaConfig>,
    dead_letters: Option<Arc<DeadLetterTopic>>,
}

#[async_trait]
impl Source for KafkaSource {
    async fn join(&self) -> Result<Box<dyn Membership>> {
        Ok(Box::new(Group::join(self.config.clone()).await?))
    }

    async fn visit(&self) -> Result<Arc<dyn Log>> {
        Ok(Arc::new(Group::visit(self.config.clone()).await?))
    }

    fn dead_letter_queue(&self, task: usize) -> Option<Box<dyn DeadLetterQueue>> {
        self.dead_letters.as_ref().map(|topic| topic.queue(task))
    }

    fn dead_letter_topic(&self) -> Option<&str> {
        self.dead_letters.as_ref().map(|topic| topic.name.as_str())
    }

    fn is_foreign_letter(&self, origins: &Origins, index: usize) -> bool {
        self.dead_letters.as_ref().is_some_and(|topic| topic.is_foreign(origins, index))
    }
}

/// Asks for the id of the cluster that a connector with these settings would read.
pub async fn cluster_id(config: Config) -> Option<String> {
    let config = KafkaConfig::of_worker(config).ok()?;
    config.security.renew().await.ok()?;
    let ask = move || {
        let consumer: BaseConsumer<_> =
            client::create(config.connection(), &config.security, Observer::default()).ok()?;
        consumer.context().authorize(consumer.client(), &config.security);
        consumer.client().fetch_cluster_id(TIMEOUT)
    };
    tokio::task::spawn_blocking(ask).await.ok()?
}
