//! What the `tables` route says: each table as this worker last saw it.

mod metrics;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use frazil_api::{Error, Outlook, Processors, Result};
use frazil_iceberg_table::data::{BufferCounts, WrittenFile};
use frazil_iceberg_table::upkeep::Health;
use frazil_iceberg_table::{Inventory, Table};
use iceberg::spec::{PartitionSpecRef, SchemaRef, SortOrderRef};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use self::metrics::Totals;
pub(crate) use self::metrics::metrics;
use crate::checkpoint::{Marks, Place};
use crate::config::TableConfig;
use crate::processing::Branch;
use crate::time::time_text;
use crate::upkeep::Run;
use crate::{Shared, side_by_side};

/// How long the route waits for tables that have changed since it last looked at them.
const LOAD_TIMEOUT: Duration = Duration::from_secs(3);
/// How long it then waits for the source to say where its partitions end.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(2);

/// By table name and branch. They outlive sessions, and so a failure or a pause.
#[derive(Default)]
pub(crate) struct Reports {
    all: Mutex<BTreeMap<(String, String), Report>>,
    /// The long work under way.
    progress: Mutex<BTreeMap<(String, String), String>>,
    /// Held while the route looks at tables.
    looking: Arc<tokio::sync::Mutex<()>>,
}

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
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<ChangeCounts>,
    key_index: Option<KeyIndex>,
    health: Option<Health>,
    last_upkeep: Option<Run>,
    conflicts: u64,
    commit_interval_ms: u64,
    /// When the table had last changed, as this worker last saw it.
    #[serde(skip)]
    updated_ms: i64,
    /// The same for the version that `health` is of.
    #[serde(skip)]
    health_updated_ms: i64,
    /// Whether a commit has met a partial row that nothing could complete.
    #[serde(skip)]
    has_had_orphan: bool,
    #[serde(skip)]
    processors: Option<Processors>,
    #[serde(skip)]
    totals: Totals,
}

/// What the committed records of a table with keys have done.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct ChangeCounts {
    pub upserts: u64,
    pub deletes: u64,
    pub stale: u64,
    pub truncates: u64,
    pub skipped_truncates: u64,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct KeyIndex {
    pub keys: u64,
    pub bytes: u64,
    pub rebuilds: u64,
    pub last_rebuild_ms: Option<u64>,
    pub files_read: u64,
}

/// A table's line in the status. Dropping it takes the line down.
pub(crate) struct Progress<'a>(&'a Reports, (String, String));

impl Progress<'_> {
    pub(crate) fn show(&self, text: String) {
        self.0.progress.lock().insert(self.1.clone(), text);
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.0.progress.lock().remove(&self.1);
    }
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
    /// How long the last commit of this worker took.
    duration_ms: Option<u64>,
}

#[derive(Clone, Serialize)]
struct LastError {
    message: String,
    time: String,
}

pub(crate) async fn describe(shared: &Arc<Shared>) -> Vec<Value> {
    // It goes on after the time is up, so that a later request finds it done.
    let _ = tokio::time::timeout(LOAD_TIMEOUT, async {
        let turn = shared.reports.looking.clone().lock_owned().await;
        let shared = shared.clone();
        tokio::spawn(async move {
            look_at_changed_tables(&shared).await;
            drop(turn);
        })
        .await
    })
    .await;

    described(shared, |_| true).await
}

pub(crate) async fn look_at(shared: &Arc<Shared>, name: &str) -> Result<Vec<Value>> {
    for target in shared.upkeep.targets(shared).await {
        if target.config.name.to_string() == name {
            target.load().await.map_err(|error| target.blame(error))?;
        }
    }
    Ok(described(shared, |report| report.name == name).await)
}

async fn described(shared: &Shared, is_wanted: impl Fn(&&Report) -> bool) -> Vec<Value> {
    let survey = tokio::time::timeout(SURVEY_TIMEOUT, shared.lookout.survey()).await.ok().flatten();
    let mut outlook = Outlook::default();
    (outlook.is_reading, outlook.survey) = (shared.upkeep.has_session(), survey.as_ref());
    let commit_interval_ms =
        shared.pacing.stretched(shared.config.commit_interval).as_millis() as u64;
    let reports: Vec<Report> =
        shared.reports.all.lock().values().filter(is_wanted).cloned().collect();
    let each = reports.into_iter().map(|mut report| {
        let mut fields = report.processors.take().unwrap_or_default().describe(outlook);
        if let Value::Object(own) = json!(Report { commit_interval_ms, ..report }) {
            fields.extend(own);
        }
        fields.into()
    });
    each.collect()
}

async fn look_at_changed_tables(shared: &Arc<Shared>) {
    let mut targets = shared.upkeep.targets(shared).await;
    targets.retain(|target| {
        let is_known = |report: &mut Report| {
            report.uuid.is_some() && report.updated_ms == report.health_updated_ms
        };
        !shared.reports.update(&target.config, is_known)
    });
    // An inventory can be large, so they are built one at a time.
    let turn = tokio::sync::Mutex::new(());
    let looks = targets.iter().map(async |target| {
        let table = target.load().await.map_err(|error| target.blame(error)).ok()??;
        let _turn = turn.lock().await;
        shared.reports.note_health(&target.config, &table, &target.inventory(&table).await.ok()?);
        target.release_inventory();
        Some(())
    });
    side_by_side(looks.collect()).await;
}

impl Reports {
    pub(crate) fn note_table(&self, config: &TableConfig, place: &Place, table: &Table) {
        let offsets = place.read(table).ok().flatten().map(|stored| stored.offsets());
        let last_commit = place.snapshots(table).next().map(|snapshot| {
            let summary = &snapshot.summary().additional_properties;
            let count = |key| summary.get(key).and_then(|count| count.parse().ok()).unwrap_or(0);
            LastCommit {
                snapshot_id: snapshot.snapshot_id(),
                time: time_text(snapshot.timestamp_ms()),
                records: count("added-records"),
                files: count("added-data-files"),
                duration_ms: None,
            }
        });
        let metadata = &table.metadata;
        let processors = self.update(config, |report| report.processors.clone());
        processors.unwrap_or_default().observe(&Branch::new(place, table));
        self.update(config, |report| {
            report.uuid = Some(metadata.uuid());
            report.updated_ms = metadata.last_updated_ms();
            report.schema = Some(metadata.current_schema().clone());
            report.spec = Some(metadata.default_partition_spec().clone());
            report.sort_order = Some(metadata.default_sort_order().clone());
            let duration_ms = report.last_commit.as_ref().and_then(|last| last.duration_ms);
            report.last_commit = last_commit.map(|last| LastCommit { duration_ms, ..last });
            report.totals.note_table(table, &config.branch);
            report.offsets = offsets.unwrap_or_default();
        });
    }

    /// A table's commit processors, which are made once.
    pub(crate) fn processors(
        &self,
        config: &TableConfig,
        make: impl FnOnce() -> Processors,
    ) -> Processors {
        self.update(config, |report| report.processors.get_or_insert_with(make).clone())
    }

    fn note_health(&self, config: &TableConfig, table: &Table, inventory: &Inventory) {
        let health = Some(Health::of(table, inventory));
        self.update(config, |report| {
            report.health = health;
            report.health_updated_ms = table.metadata.last_updated_ms();
        });
    }

    pub(crate) fn note_upkeep(&self, config: &TableConfig, mut run: Run) {
        self.update(config, |report| {
            report.totals.add_upkeep(&run);
            run.orphans = run.orphans.or(report.last_upkeep.take().and_then(|last| last.orphans));
            report.last_upkeep = Some(run);
        });
    }

    pub(crate) fn count_conflict(&self, config: &TableConfig) {
        self.update(config, |report| report.conflicts += 1);
    }

    pub(crate) fn note_error(&self, config: &TableConfig, error: &Error) {
        let time = time_text(Utc::now().timestamp_millis());
        let error = LastError { message: error.to_string(), time };
        self.update(config, |report| report.last_error = Some(error));
    }

    pub(crate) fn note_distribution(&self, config: &TableConfig, distribution: Distribution) {
        self.update(config, |report| report.distribution = Some(distribution));
    }

    pub(crate) fn count(&self, config: &TableConfig, more: BufferCounts) {
        self.update(config, |report| report.buffering += more);
    }

    pub(crate) fn count_changes(&self, config: &TableConfig, more: ChangeCounts) {
        self.update(config, |report| {
            let counts = report.changes.get_or_insert_default();
            counts.upserts += more.upserts;
            counts.deletes += more.deletes;
            counts.stale += more.stale;
            counts.truncates += more.truncates;
            counts.skipped_truncates += more.skipped_truncates;
        });
    }

    pub(crate) fn note_commit(
        &self,
        config: &TableConfig,
        files: &[WrittenFile],
        duration: Duration,
    ) {
        let duration_ms = Some(duration.as_millis() as u64);
        self.update(config, |report| {
            report.totals.add_commit(files, duration);
            report.last_commit.iter_mut().for_each(|last| last.duration_ms = duration_ms)
        });
    }

    pub(crate) fn note_index(&self, config: &TableConfig, change: impl FnOnce(&mut KeyIndex)) {
        self.update(config, |report| change(report.key_index.get_or_insert_default()));
    }

    pub(crate) fn note_orphan(&self, config: &TableConfig) {
        self.update(config, |report| report.has_had_orphan = true);
    }

    pub(crate) fn has_had_orphan(&self, config: &TableConfig) -> bool {
        self.update(config, |report| report.has_had_orphan)
    }

    pub(crate) fn progress(&self, config: &TableConfig) -> Progress<'_> {
        Progress(self, key(config))
    }

    pub(crate) fn in_progress(&self) -> Vec<String> {
        self.progress
            .lock()
            .iter()
            .map(|((name, _), text)| format!("table {name}: {text}"))
            .collect()
    }

    pub(crate) fn forget(&self, config: &TableConfig) {
        self.all.lock().remove(&key(config));
    }

    /// Forgets the tables that did not exist.
    pub(crate) fn forget_missing(&self) {
        self.all.lock().retain(|_, report| report.uuid.is_some());
    }

    fn update<T>(&self, config: &TableConfig, change: impl FnOnce(&mut Report) -> T) -> T {
        let new = |(name, branch): &(String, String)| Report {
            name: name.clone(),
            branch: branch.clone(),
            changes: config.keyed.as_ref().map(|_| ChangeCounts::default()),
            ..Report::default()
        };
        change(self.all.lock().entry(key(config)).or_insert_with_key(new))
    }
}

fn key(config: &TableConfig) -> (String, String) {
    (config.name.to_string(), config.branch.clone())
}
