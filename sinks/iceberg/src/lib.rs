//! The Iceberg sink: which rows go to which table in what shape, and the offsets stored with them.
//!
//! `docs/exactly-once.md` argues the protocol. Its rules live in [`checkpoint`] (what a table
//! stores), [`commit`] (the compare-and-swap), [`session`] (the order of a round), [`ledger`]
//! (known tables), [`claim`] and [`admission`] (start-up), and [`offsets`] (orders and takeovers).
//!
//! This crate knows nothing of Kafka's client or of Avro.

mod admission;
mod applied;
mod audit;
mod checkpoint;
mod claim;
mod commit;
mod committer;
mod config;
mod dead_letters;
mod definition;
mod known;
mod ledger;
mod notes;
mod offsets;
mod outline;
mod pacing;
mod processing;
mod repartition;
mod report;
mod retention;
mod schema;
mod session;
mod sort_order;
mod spec;
mod stored;
mod tables;
mod target;
#[cfg(test)]
mod tests;
mod time;
mod traffic;
mod upkeep;
mod upsert;
mod watermark;
mod write;

use std::sync::Arc;
use std::time::Duration;

use frazil_api::internal::Audit;
use frazil_api::{
    Claim, Context, Key, Maintenance, OffsetChange, Plugin, Refused, Result, Settings, Sink,
    SinkPlugin, SinkSession, StoredOffsets, async_trait,
};
use frazil_iceberg_table::Catalog;
use frazil_iceberg_table::data::Spilling;
use futures::{FutureExt, StreamExt, stream};

#[cfg(any(test, fuzzing))]
pub use crate::checkpoint::fuzzing::stored_offsets;
use crate::config::SinkConfig;
use crate::pacing::Pacing;
use crate::processing::Lookout;
use crate::report::Reports;
use crate::upkeep::Upkeep;

/// The most tables that are loaded or committed at a time.
const TABLES_AT_ONCE: usize = 16;

/// The plugin behind `connector.class=iceberg`.
#[derive(Clone, Default)]
pub struct IcebergPlugin {
    /// Upkeep takes one table at a time in the whole worker, so that its shares of CPU and memory hold.
    upkeep_turn: Arc<tokio::sync::Mutex<()>>,
    catalog: Option<Arc<dyn Catalog>>,
}

impl IcebergPlugin {
    /// One whose connectors use this catalog, whatever their configs say.
    pub fn with_catalog(catalog: Arc<dyn Catalog>) -> Self {
        Self { catalog: Some(catalog), ..Self::default() }
    }
}

impl Plugin for IcebergPlugin {
    fn names(&self) -> &'static [&'static str] {
        &["iceberg", config::APACHE_CLASS, config::TABULAR_CLASS]
    }

    fn keys(&self) -> &'static [Key] {
        &config::KEYS
    }

    fn keys_under(&self, name: &str) -> &'static [Key] {
        config::keys_under(name)
    }
}

impl SinkPlugin for IcebergPlugin {
    fn configure(&self, settings: &Settings, context: &Context) -> Result<Box<dyn Sink>, Refused> {
        let config = SinkConfig::read(settings);
        let catalog = self.catalog.clone().map_or_else(|| config::catalog(settings, context), Ok);
        let spilling = config::spilling(settings, context.disk())?;
        let upkeep = Upkeep::new(self.upkeep_turn.clone());
        let plain = Shared::new(config?.into(), catalog?, context);
        Ok(Box::new(IcebergSink(Arc::new(Shared { spilling, upkeep, ..plain }))))
    }
}

/// What stays the same for a connector's whole life.
struct Shared {
    config: Arc<SinkConfig>,
    catalog: Arc<dyn Catalog>,
    /// Whether it serves an audit, which takes tables as they are.
    is_audit: bool,
    spilling: Option<Spilling>,
    context: Context,
    reports: Reports,
    pacing: Pacing,
    upkeep: Upkeep,
    lookout: Lookout,
}

impl Shared {
    fn new(config: Arc<SinkConfig>, catalog: Arc<dyn Catalog>, context: &Context) -> Self {
        Self {
            config,
            catalog,
            is_audit: false,
            spilling: None,
            context: context.clone(),
            reports: Reports::default(),
            pacing: Pacing::default(),
            upkeep: Upkeep::default(),
            lookout: Lookout::default(),
        }
    }
}

struct IcebergSink(Arc<Shared>);

impl Drop for IcebergSink {
    fn drop(&mut self) {
        self.0.upkeep.stop();
    }
}

#[async_trait]
impl Sink for IcebergSink {
    fn commit_interval(&self) -> Duration {
        self.0.pacing.next_interval(self.0.config.commit_interval)
    }

    fn commit_time(&self) -> Duration {
        self.0.pacing.commit_time()
    }

    fn repartitions(&self) -> bool {
        true
    }

    fn commit_bytes(&self) -> Option<u64> {
        self.0.config.commit_bytes
    }

    fn min_writers(&self) -> usize {
        self.0.config.options.max_parallelism()
    }

    async fn claim(&self, claim: &Claim) -> Result<Box<dyn SinkSession>> {
        Ok(Box::new(claim::claim(&self.0, claim).await?))
    }

    fn keeps_dead_letters(&self) -> bool {
        self.0.config.dead_letter_table.is_some()
    }

    fn needs_keys(&self) -> bool {
        self.0.config.options.all_keyed().next().is_some()
    }

    fn runs_commit_processors(&self) -> bool {
        true
    }

    fn waiting_for(&self) -> Vec<String> {
        self.0.reports.in_progress()
    }

    fn metrics(&self) -> Vec<frazil_api::Sample> {
        report::metrics(&self.0)
    }

    async fn describe(&self) -> Vec<serde_json::Value> {
        report::describe(&self.0).await
    }

    async fn look_at(&self, target: &str) -> Result<Vec<serde_json::Value>> {
        report::look_at(&self.0, target).await
    }

    async fn maintain(&self, request: &Maintenance) -> Result<Option<Vec<serde_json::Value>>> {
        Ok(upkeep::on_request(&self.0, request).await)
    }

    async fn offsets(&self, claim: &Claim) -> Result<StoredOffsets> {
        offsets::stored(&self.0, claim).await
    }

    async fn alter_offsets(&self, claim: &Claim, change: &OffsetChange) -> Result<()> {
        offsets::order::give(&self.0, claim, change).await
    }

    async fn audit(&self, claim: &Claim, floors: &audit::Floors) -> Result<Box<dyn Audit>> {
        Ok(Box::new(audit::Auditor::open(&self.0, claim, floors).await?))
    }
}

/// Does one job for each table, a few at a time, and gives the results in order. A table that hangs
/// takes up one place, and holds up no other.
async fn side_by_side<T>(jobs: Vec<impl Future<Output = T>>) -> Vec<T> {
    let numbered: Vec<_> =
        jobs.into_iter().zip(0..).map(|(job, n)| job.map(move |t| (n, t))).collect();
    let mut done: Vec<(usize, T)> =
        stream::iter(numbered).buffer_unordered(TABLES_AT_ONCE).collect().await;
    done.sort_by_key(|(number, _)| *number);
    done.into_iter().map(|(_, result)| result).collect()
}
