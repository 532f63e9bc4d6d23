//! The Kafka source.
//!
//! A worker is one member of a connector's consumer group. That member fetches nothing: it has a
//! thread of its own, so a slow sink never costs it its place. Each task reads through a separate
//! consumer with a fixed assignment, which is replaced rather than rebalanced, paused or rewound.
//!
//! This crate knows nothing of Avro or Iceberg.

mod client;
mod config;
mod group;
mod member;
mod native;
mod reader;
mod topics;

use std::sync::Arc;

use frazil_api::{
    Context, Key, Membership, Plugin, Refused, Result, Settings, Source, SourcePlugin, async_trait,
};

use crate::config::KafkaConfig;
use crate::group::Group;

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
        Ok(Box::new(KafkaSource(Arc::new(KafkaConfig::read(settings, context.connector())?))))
    }
}

struct KafkaSource(Arc<KafkaConfig>);

#[async_trait]
impl Source for KafkaSource {
    async fn join(&self) -> Result<Box<dyn Membership>> {
        Ok(Box::new(Group::join(self.0.clone()).await?))
    }
}

/// Asks the brokers for their cluster's id. Blocks for a few seconds if they are away.
pub fn cluster_id(bootstrap_servers: &str) -> Option<String> {
    client::cluster_id(bootstrap_servers)
}
