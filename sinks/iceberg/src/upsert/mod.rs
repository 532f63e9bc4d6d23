//! Upserts: from the changes of a round to deletes by position.
//!
//! Writers put new rows into data files as they come, and note a [`Change`] for each record. Only
//! the commit decides which rows are dead, on the very snapshot that it follows:
//!
//! | Step | Module |
//! |---|---|
//! | What a row's key is | [`key`] |
//! | Where each key's row is now | [`index`] |
//! | Which change wins, and which rows die | [`resolve`] |
//! | Values that an update left out | [`placeholder`], [`fill`], [`recent`] |
//! | The versions of deleted keys | [`graves`] |

mod change;
mod fill;
pub(crate) mod graves;
mod index;
mod key;
mod placeholder;
mod recent;
mod resolve;

use std::sync::Arc;

use fail::fail_point;
use frazil_api::{Error, Result};
use frazil_iceberg_table::data::WrittenFile;
use frazil_iceberg_table::{Draft, Inventory, Table, blocking};

pub(crate) use self::change::{Change, Changes, Kind, NO_VERSION, RowPlace, version_at};
use self::index::{Index, Update};
pub(crate) use self::key::{KafkaKey, TableKey, is_ordinal, kafka_key_property};
pub(crate) use self::placeholder::Gaps;
pub(crate) use self::recent::Recent;
use self::resolve::Resolution;
use crate::Shared;
use crate::commit::check_columns;
use crate::config::{Keyed, TableConfig};
use crate::notes::Notes;
use crate::report::ChangeCounts;
use crate::target::Target;

/// One snapshot of a table with keys: all that work off the async threads needs to know.
struct View {
    shared: Arc<Shared>,
    config: TableConfig,
    keyed: Keyed,
    key: Arc<TableKey>,
    table: Table,
    inventory: Inventory,
}

impl View {
    /// The head of the target's branch. Fails if its key is not the one that `key` was.
    async fn new(target: &Target, table: &Table, key: &TableKey) -> Result<Self> {
        let now = target.key()?.filter(|now| now.identity == key.identity);
        let (Some(key), Some(keyed)) = (now, target.config.keyed.clone()) else {
            return Err(Error::reread("its key has changed"));
        };
        let shared = target.shared.clone();
        let config = target.config.clone();
        let inventory = target.inventory(table).await?;
        Ok(Self { shared, config, keyed, key, table: table.clone(), inventory })
    }
}

/// Has the index read the keys of files that others have written, so that no commit has to.
pub(crate) async fn refresh_index(target: &Target) -> Result<()> {
    let Some(key) = target.key()? else { return Ok(()) };
    // A commit meanwhile would leave the view behind the index.
    let _turn = target.committing.lock().await;
    let view = View::new(target, &target.load_existing().await?, &key).await?;
    blocking(move || Index::refresh(&view)).await.map_err(|error| target.remedy(error))
}

/// A round's changes on their way into a snapshot.
pub(crate) struct Upserts {
    changes: Arc<Changes>,
    /// What goes with the draft's revision.
    resolved: Option<Resolved>,
}

struct Resolved {
    view: View,
    notes: Notes,
    update: Option<Update>,
    counts: ChangeCounts,
}

impl Upserts {
    pub(crate) fn new(changes: Changes) -> Self {
        Self { changes: changes.into(), resolved: None }
    }

    /// Gives the draft the deletes that the changes call for in this version of the table.
    pub(crate) async fn revise(
        &mut self,
        target: &Target,
        table: &Table,
        draft: &mut Draft,
    ) -> Result<Notes> {
        let schema_id = |table: &Table| table.metadata.current_schema_id();
        if let Some(Resolved { view, notes, .. }) = &self.resolved
            && draft.is_revised_for(table)
            && schema_id(&view.table) == schema_id(table)
        {
            return Ok(notes.clone());
        }
        self.resolved = None;
        check_columns(&self.changes.staged, table)?;
        for files in [draft.files(), &self.changes.staged] {
            WrittenFile::all_stored(files).await.map_err(|error| target.remedy(error))?;
        }
        let view = View::new(target, table, &self.changes.key).await?;
        let changes = self.changes.clone();
        let resolved = blocking(move || Ok((resolve::resolve(&view, &changes)?, view))).await;
        let (resolution, view) = resolved.map_err(|error| target.remedy(error))?;
        let Some(Resolution { revision, notes, update, counts }) = resolution else {
            target.shared.reports.note_orphan(&target.config);
            return Err(Error::reread("an update leaves a value unchanged that it does not have"));
        };
        draft.revise(table, revision).await.map_err(|error| target.remedy(error))?;
        self.resolved = Some(Resolved { view, notes: notes.clone(), update, counts });
        Ok(notes)
    }

    /// Tells the index what the snapshot has changed, which spares it reading the new files.
    /// Returns the order of the last change.
    pub(crate) async fn finish(self, target: &Target, table: &Table, snapshot_id: i64) -> u64 {
        let last_order = self.changes.last_order();
        let Some(Resolved { mut view, update, counts, .. }) = self.resolved else {
            return last_order;
        };
        target.shared.reports.count_changes(&target.config, counts);
        let is_head = table.head(&target.config.branch).is_some_and(|head| {
            (head.snapshot_id(), head.parent_snapshot_id())
                == (snapshot_id, view.inventory.snapshot_id())
        });
        let Some(update) = update.filter(|_| is_head) else { return last_order };
        fail_point!("key-index.before-update");
        let updated = async {
            view.inventory = target.inventory(table).await?;
            blocking(move || Index::update(&view, update)).await.map_err(Error::retry)
        };
        if let Err(error) = updated.await {
            let table = &target.config.name;
            tracing::warn!(%table, "the key index must catch up at the next commit: {error}");
        }
        last_order
    }
}
