//! What the `tables` route says: each table as this worker last saw it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use frazil_api::Error;
use frazil_iceberg_table::Table;
use frazil_iceberg_table::data::BufferCounts;
use iceberg::spec::{PartitionSpecRef, SchemaRef, SortOrderRef};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::checkpoint::{Marks, Place};
use crate::config::TableConfig;
use crate::ledger::Ledger;
use crate::target::Target;
use crate::{Shared, claim, side_by_side};

/// How long the route waits for tables that this worker has not looked at yet.
const LOAD_TIMEOUT: Duration = Duration::from_secs(3);

/// By table name and branch. They outlive sessions, and so a failure or a pause.
#[derive(Default)]
pub(crate) struct Reports(Mutex<BTreeMap<(String, String), Report>>);

#[derive(Clone, Default, Serialize)]
struct Report {
    name: String,
    branch: String,
    uuid: Option<Uuid>,
    schema: Option<SchemaRef>,
    spec: Option<PartitionSpecRef>,
    sort_order: Option<SortOrderRef>,
    offsets: BTreeMap<String, Marks>,
    last_commit: Option<LastCommit>,
    last_error: Option<LastError>,
    distribution: Option<Distribution>,
    buffering: BufferCounts,
}

/// How the last round's rows were spread.
#[derive(Clone, Serialize)]
pub(crate) struct Distribution {
    pub mode: &'static str,
    pub writers: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forwarded_partitions: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gathered_partitions: Option<usize>,
}

#[derive(Clone, Serialize)]
struct LastCommit {
    snapshot_id: i64,
    time: String,
    records: u64,
    files: u64,
}

#[derive(Clone, Serialize)]
struct LastError {
    message: String,
    time: String,
}

pub(crate) async fn describe(shared: &Arc<Shared>) -> Vec<Value> {
    let ledger = Ledger::load(&**shared.context.state()).await.unwrap_or_default();
    let mut unseen = claim::targets(shared, &ledger, &BTreeSet::new());
    let dead_letters = shared.config.dead_letter_table.iter();
    unseen.extend(dead_letters.map(|name| Target::of_dead_letters(shared, name)));
    unseen.retain(|target| shared.reports.update(&target.config, |report| report.uuid.is_none()));
    let loads =
        unseen.iter().map(async |target| target.load().await.map_err(|e| target.blame(e)).is_ok());
    let _ = tokio::time::timeout(LOAD_TIMEOUT, side_by_side(loads.collect())).await;

    let reports: Vec<Report> = shared.reports.0.lock().values().cloned().collect();
    reports.iter().map(|report| json!(report)).collect()
}

impl Reports {
    pub(crate) fn note_table(&self, config: &TableConfig, place: &Place, table: &Table) {
        let offsets = place.read(table).ok().flatten().map(|stored| stored.offsets());
        let last_commit = place.last_snapshot(table).map(|snapshot| {
            let summary = &snapshot.summary().additional_properties;
            let count = |key| summary.get(key).and_then(|count| count.parse().ok()).unwrap_or(0);
            LastCommit {
                snapshot_id: snapshot.snapshot_id(),
                time: text(
                    DateTime::from_timestamp_millis(snapshot.timestamp_ms()).unwrap_or_default(),
                ),
                records: count("added-records"),
                files: count("added-data-files"),
            }
        });
        let metadata = &table.metadata;
        self.update(config, |report| {
            report.uuid = Some(metadata.uuid());
            report.schema = Some(metadata.current_schema().clone());
            report.spec = Some(metadata.default_partition_spec().clone());
            report.sort_order = Some(metadata.default_sort_order().clone());
            (report.offsets, report.last_commit) = (offsets.unwrap_or_default(), last_commit);
        });
    }

    pub(crate) fn note_error(&self, config: &TableConfig, error: &Error) {
        let error = LastError { message: error.to_string(), time: text(Utc::now()) };
        self.update(config, |report| report.last_error = Some(error));
    }

    pub(crate) fn note_distribution(&self, config: &TableConfig, distribution: Distribution) {
        self.update(config, |report| report.distribution = Some(distribution));
    }

    pub(crate) fn count(&self, config: &TableConfig, more: BufferCounts) {
        self.update(config, |report| report.buffering += more);
    }

    pub(crate) fn forget(&self, config: &TableConfig) {
        self.0.lock().remove(&key(config));
    }

    /// Forgets the tables that did not exist.
    pub(crate) fn forget_missing(&self) {
        self.0.lock().retain(|_, report| report.uuid.is_some());
    }

    fn update<T>(&self, config: &TableConfig, change: impl FnOnce(&mut Report) -> T) -> T {
        let new = |(name, branch): &(String, String)| Report {
            name: name.clone(),
            branch: branch.clone(),
            ..Report::default()
        };
        change(self.0.lock().entry(key(config)).or_insert_with_key(new))
    }
}

fn key(config: &TableConfig) -> (String, String) {
    (config.name.to_string(), config.branch.clone())
}

fn text(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}
