//! The Iceberg sink: which rows go to which table in what shape, and the offsets stored with them.
//!
//! `docs/exactly-once.md` argues the protocol. Its rules live in [`checkpoint`] (what a table
//! stores), [`commit`] (the compare-and-swap), [`ledger`] (known tables) and [`claim`] (start-up).
//!
//! This crate knows nothing of Kafka's client or of Avro.

mod checkpoint;
mod claim;
mod commit;
mod config;
mod ledger;
mod schema;
mod session;
mod target;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use frazil_api::{
    Context, Error, Key, Offsets, Partition, Plugin, Refused, Result, Settings, Sink, SinkPlugin,
    SinkSession, TopicIds, async_trait,
};
use frazil_iceberg_table::{self as table, Catalog};

use crate::config::SinkConfig;

/// The plugin behind `connector.class=iceberg`.
pub struct IcebergPlugin;

impl Plugin for IcebergPlugin {
    fn names(&self) -> &'static [&'static str] {
        &["iceberg", config::APACHE_CLASS]
    }

    fn keys(&self) -> &'static [Key] {
        config::KEYS
    }
}

impl SinkPlugin for IcebergPlugin {
    fn configure(&self, settings: &Settings, context: &Context) -> Result<Box<dyn Sink>, Refused> {
        let config = SinkConfig::read(settings);
        let catalog = config::catalog(settings, context.data_dir());
        let shared = Shared { config: config?, catalog: catalog?, context: context.clone() };
        Ok(Box::new(IcebergSink(Arc::new(shared))))
    }
}

/// What stays the same for a connector's whole life.
struct Shared {
    config: SinkConfig,
    catalog: Arc<dyn Catalog>,
    context: Context,
}

struct IcebergSink(Arc<Shared>);

#[async_trait]
impl Sink for IcebergSink {
    fn commit_interval(&self) -> Duration {
        self.0.config.commit_interval
    }

    async fn claim(
        &self,
        partitions: &BTreeSet<Partition>,
        topic_ids: &TopicIds,
    ) -> Result<Box<dyn SinkSession>> {
        Ok(Box::new(claim::claim(&self.0, partitions, topic_ids).await?))
    }

    async fn alter_offsets(&self, starts: &Offsets, topic_ids: &TopicIds) -> Result<()> {
        claim::alter_offsets(&self.0, starts, topic_ids).await
    }
}

/// The host's remedy for an error of the table layer.
fn remedy(error: table::Error) -> Error {
    match error.kind {
        table::ErrorKind::Conflict | table::ErrorKind::Unavailable => Error::retry(error),
        table::ErrorKind::Invalid => Error::fatal(error),
    }
}
