//! The compare-and-swap that adds files and moves offsets in one snapshot.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use frazil_api::{Error, Partition, Result, TopicIds};
use frazil_iceberg_table::{self as table, Append, Stamp, Table};
use iceberg::TableIdent;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::checkpoint::Checkpoint;
use crate::schema::missed_column;
use crate::target::{MAX_ATTEMPTS, Target};

/// What a session holds: all that it may commit for.
pub(crate) struct Hold {
    pub epoch: u64,
    pub partitions: BTreeSet<Partition>,
    pub topic_ids: TopicIds,
    /// By UUID and branch, the name under which the session writes a table.
    pub names: Mutex<HashMap<(Uuid, String), TableIdent>>,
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

/// Commits `append` with the checkpoint that `decide` makes, unless that makes none.
///
/// `decide` sees the very metadata whose UUID and branch head the commit asserts, on every attempt.
pub(crate) async fn land(
    target: &Target,
    append: &mut Append,
    decide: impl Fn(&Table) -> Result<Option<Checkpoint>>,
) -> Result<Table> {
    for attempt in 0..MAX_ATTEMPTS {
        let table =
            target.load().await?.ok_or_else(|| Error::fatal("is missing from the catalog"))?;
        if append.has_landed_in(&table) {
            return Ok(table);
        }
        let Some(checkpoint) = decide(&table)? else { return Ok(table) };
        check_columns(append, &table)?;
        let stamp = Stamp::next(&table);
        let [summary, properties] = target.place.entries(checkpoint, stamp);
        match append.attempt(&*target.shared.catalog, &table, stamp, summary, properties).await {
            Ok(table) => {
                target.shared.reports.note_table(&target.config, &target.place, &table);
                return Ok(table);
            }
            Err(error) if error.kind == table::ErrorKind::Conflict => {
                tracing::debug!(table = %target.config.name, "{error}");
                let pause_ms = rand::random_range(0..10 << attempt.min(6));
                tokio::time::sleep(Duration::from_millis(pause_ms)).await;
            }
            Err(error) => return Err(target.remedy(error)),
        }
    }
    Err(Error::retry(format!("the catalog reported {MAX_ATTEMPTS} commit conflicts in a row")))
}

/// Commits a snapshot without files.
pub(crate) async fn land_empty(
    target: &Target,
    decide: impl Fn(&Table) -> Result<Option<Checkpoint>>,
) -> Result<Table> {
    land(target, &mut Append::new(&target.place.branch, Vec::new()), decide).await
}

/// Files stay valid through most schema changes. After the others they must be written again.
fn check_columns(append: &Append, table: &Table) -> Result<()> {
    let now = table.metadata.current_schema();
    let mut checked = BTreeSet::from([now.schema_id()]);
    let schemas = append.files().iter().map(|file| file.layout().schema());
    let mut earlier = schemas.filter(|then| checked.insert(then.schema_id()));
    match earlier.find_map(|then| missed_column(then, now)) {
        Some(name) => {
            Err(Error::reread(format!("its column {name} was replaced or made required")))
        }
        None => Ok(()),
    }
}
