//! The compare-and-swap that adds files and moves offsets in one snapshot.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_api::internal::Log;
use frazil_api::{Error, Offsets, Partition, Result, TopicIds, async_trait};
use frazil_iceberg_table::data::WrittenFile;
use frazil_iceberg_table::{self as table, Draft, Inventory, Revision, Stamp, Table};
use iceberg::TableIdent;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::checkpoint::{Checkpoint, Place};
use crate::notes::Notes;
use crate::processing::{self, Evidence};
use crate::retention::Terms;
use crate::schema::missed_column;
use crate::target::{MAX_ATTEMPTS, Target};

/// What a session holds: all that it may commit for.
#[derive(Default)]
pub(crate) struct Hold {
    pub epoch: u64,
    pub partitions: BTreeSet<Partition>,
    pub topic_ids: TopicIds,
    /// The offsets that the connector's partitions hold, if tables may have to be filled again.
    pub log_range: LogRange,
    /// The group of the Kafka Connect sink that the connector may be continuing.
    pub old_group: String,
    /// As the claim has them.
    pub log: Option<Arc<dyn Log>>,
    pub forwarded: BTreeSet<String>,
    /// How many the repartition topic has.
    pub repartition_partitions: Option<usize>,
    /// By UUID and branch, the name under which the session writes a table.
    pub names: Mutex<HashMap<(Uuid, String), TableIdent>>,
}

/// Where partitions begin, and the offsets after their last records.
#[derive(Default)]
pub(crate) struct LogRange {
    pub earliest: Offsets,
    pub ends: Offsets,
}

impl Hold {
    /// Fails if the session has the table under another name, as in a catalog that ignores case.
    /// The two would share their offsets, and each take the other's records for its own.
    pub(crate) fn check_name(&self, target: &Target) -> Result<()> {
        let Some(uuid) = target.uuid() else { return Ok(()) };
        let (mut names, config) = (self.names.lock(), &target.config);
        match names.entry((uuid, config.branch.clone())).or_insert_with(|| config.name.clone()) {
            first if *first == config.name => Ok(()),
            first => {
                Err(Error::record(format!("is another name of {first}; use only one of them")))
            }
        }
    }

    /// The checkpoint that a table `stored`, provided that it is as `expected` for our partitions.
    pub(crate) fn compare(
        &self,
        stored: Option<Checkpoint>,
        expected: &Checkpoint,
    ) -> Result<Checkpoint> {
        let stored = stored.unwrap_or_else(|| Checkpoint::empty(self.epoch));
        if stored.epoch != self.epoch || stored.undoes_change {
            return Err(Error::reread("an operator altered its offsets"));
        }
        stored.check_topics(&self.topic_ids)?;
        match self.partitions.iter().find(|p| stored.version(p) != expected.version(p)) {
            None => Ok(stored),
            Some(partition) => Err(Error::reread(format!(
                "another worker or a rollback moved its offset for {partition}"
            ))),
        }
    }
}

/// Decides what a snapshot is to be.
#[async_trait]
pub(crate) trait Author: Send {
    /// Readies the draft for an attempt, or gives none if there is to be no snapshot after all.
    ///
    /// `table` is the very metadata whose UUID and branch head the attempt asserts.
    async fn prepare(&mut self, table: &Table, draft: &mut Draft) -> Result<Option<Notes>>;

    /// Hears for how long an attempt was open to a conflict.
    fn note_attempt(&self, _took: Duration) {}

    /// Hears that so many attempts in a row have lost a race.
    fn note_conflicts(&self, _in_a_row: u32) {}
}

/// Commits a draft, and prepares it anew after each conflict.
pub(crate) async fn land(
    target: &Target,
    draft: &mut Draft,
    author: &mut dyn Author,
) -> Result<Table> {
    for attempt in 0..MAX_ATTEMPTS {
        back_off(attempt).await;
        let _turn = target.committing.lock().await;
        let table = target.load_existing().await?;
        let loaded_at = Instant::now();
        if draft.has_landed_in(&table).map_err(|error| target.remedy(error))? {
            return Ok(table);
        }
        check_columns(draft.files(), &table)?;
        let Some(notes) = author.prepare(&table, draft).await? else { return Ok(table) };
        let Notes { checkpoint, of_others, mut summary, mut properties } = notes;
        let stamp = Stamp::next(&table);
        let of_others = of_others.into_iter().map(|(name, checkpoint)| {
            Place::new(&name, &target.place.branch).entries(checkpoint, stamp)
        });
        for [of_summary, of_table] in
            of_others.chain(checkpoint.map(|c| target.place.entries(c, stamp)))
        {
            summary.extend(of_summary);
            properties.extend(of_table);
        }
        properties.extend(Terms::declaration(target, &table));
        // The last quarter is for a request that lands late.
        let max_age = target.shared.config.maintenance.orphan_min_age / 4 * 3;
        match draft
            .attempt(&*target.shared.catalog, &table, stamp, summary, properties, max_age)
            .await
        {
            Ok(table) => {
                author.note_attempt(loaded_at.elapsed());
                target.shared.reports.note_table(&target.config, &target.place, &table);
                return Ok(table);
            }
            Err(error) if error.kind == table::ErrorKind::Conflict => {
                tracing::debug!(table = %target.config.name, "{error}");
                target.shared.reports.count_conflict(&target.config);
                author.note_attempt(loaded_at.elapsed());
                author.note_conflicts(attempt + 1);
            }
            Err(error) => return Err(target.remedy(error)),
        }
    }
    Err(Error::retry(format!("the catalog reported {MAX_ATTEMPTS} commit conflicts in a row")))
}

/// Pauses after so many conflicts, for a random time that doubles with each.
pub(crate) async fn back_off(conflicts: u32) {
    if conflicts > 0 {
        let pause_ms = rand::random_range(0..5 << conflicts.min(7));
        tokio::time::sleep(Duration::from_millis(pause_ms)).await;
    }
}

/// Commits a snapshot without files, with the checkpoint that `decide` makes, unless it makes none.
pub(crate) async fn land_empty(
    target: &Target,
    decide: impl Fn(&Table) -> Result<Option<Checkpoint>> + Send,
) -> Result<Table> {
    land_turn(target, move |table| Ok(decide(table)?.map(Turn::to))).await
}

/// A change of offsets that comes without new rows.
pub(crate) struct Turn {
    pub checkpoint: Checkpoint,
    pub of_others: Vec<(String, Checkpoint)>,
    /// Whether it removes all rows. A tag then keeps the snapshot before it.
    pub empties_table: bool,
}

impl Turn {
    pub(crate) fn to(checkpoint: Checkpoint) -> Self {
        Self { checkpoint, of_others: Vec::new(), empties_table: false }
    }
}

/// Commits the turn that `decide` makes, unless it makes none.
pub(crate) async fn land_turn(
    target: &Target,
    decide: impl Fn(&Table) -> Result<Option<Turn>> + Send,
) -> Result<Table> {
    let mut draft = Draft::new(&target.place.branch, Vec::new());
    land(target, &mut draft, &mut Deciding(target, decide)).await
}

struct Deciding<'a, F>(&'a Target, F);

#[async_trait]
impl<F: Fn(&Table) -> Result<Option<Turn>> + Send> Author for Deciding<'_, F> {
    async fn prepare(&mut self, table: &Table, draft: &mut Draft) -> Result<Option<Notes>> {
        let Self(target, decide) = self;
        let Some(Turn { checkpoint, of_others, empties_table }) = decide(table)? else {
            return Ok(None);
        };
        let branch = &target.place.branch;
        if let Some(head) = table.head(branch).filter(|_| empties_table) {
            let emptied = async {
                let parent = Inventory::default().at_head(table, branch, usize::MAX).await?;
                let removed = parent.files().cloned().collect();
                let tag = Some(format!("frazil-before-replace-{}", head.snapshot_id()));
                draft.revise(table, Revision { parent, removed, tag, ..Revision::default() }).await
            };
            emptied.await.map_err(|error| target.remedy(error))?;
        }
        // After a rollback or a change of offsets, the processors have state to set right.
        let evidence = Evidence::of_no_rows(empties_table);
        let ends = Offsets::new();
        let entries = evidence.entries(target, table, checkpoint.epoch, &ends, None)?;
        let of_keys = target.deleted_keys(table, empties_table);
        let notes = Notes { checkpoint: Some(checkpoint), of_others, ..of_keys };
        Ok(Some(processing::note(entries, branch, notes)))
    }
}

/// Files stay valid through most schema changes. After the others they must be written again.
pub(crate) fn check_columns(files: &[WrittenFile], table: &Table) -> Result<()> {
    let now = table.metadata.current_schema();
    let mut checked = BTreeSet::from([now.schema_id()]);
    let schemas = files.iter().map(|file| file.layout().schema());
    let mut earlier = schemas.filter(|then| checked.insert(then.schema_id()));
    match earlier.find_map(|then| missed_column(then, now)) {
        Some(name) => {
            Err(Error::reread(format!("its column {name} was replaced or made required")))
        }
        None => Ok(()),
    }
}
