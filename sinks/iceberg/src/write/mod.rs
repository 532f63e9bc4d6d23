//! One task's writer. It checks batches against every table first, and only then writes them.
//!
//! ```text
//! Batch -> route -> rows by table -> check -> Piece -> files -> Parquet
//! ```

mod check;
mod files;
mod route;
mod slot;
mod template;

use std::sync::Arc;

use arrow_array::RecordBatch;
use fail::fail_point;
use frazil_api::{Batch, DeadLetter, Error, Rejects, Result, SinkWriter};
use frazil_iceberg_table::data::Layout;

use self::check::Checker;
use self::files::Files;
use self::slot::Slot;
use crate::committer::Committer;
use crate::dead_letters::{self, Stored};
use crate::tables::Tables;

/// Some of a batch's rows, or all if none.
type Picks = Option<Vec<u32>>;

/// Rows that have passed every check, in their table's schema.
struct Piece {
    table: Arc<Committer>,
    layout: Arc<Layout>,
    /// Pieces of other tables may share it.
    batch: Arc<RecordBatch>,
    picks: Picks,
}

pub(crate) struct Writer {
    tables: Arc<Tables>,
    checker: Checker,
    files: Files,
    dead_letters: Option<Slot>,
    stored_letters: Stored,
}

impl Writer {
    pub(crate) fn new(tables: &Arc<Tables>) -> Self {
        Self {
            tables: tables.clone(),
            checker: Checker::new(tables),
            files: Files::new(tables.shared.context.memory().account()),
            dead_letters: tables.dead_letters.clone().map(Slot::new),
            stored_letters: Stored::default(),
        }
    }
}

impl SinkWriter for Writer {
    fn write(&mut self, batches: &[Batch], rejects: &mut dyn Rejects) -> Result<()> {
        let pieces = self.checker.check(batches, rejects)?;
        fail_point!("writer.write", |_| Err(Error::reread("storage has no space left")));
        self.files.write(pieces)
    }

    fn keep_dead_letters(&mut self, letters: &[DeadLetter<'_>]) -> Result<()> {
        let Some(slot) = &mut self.dead_letters else { return Ok(()) };
        let table = slot.table.clone();
        let mut new = Vec::new();
        for letter in letters {
            if !self.stored_letters.contains(&table, letter)? {
                new.push(letter);
            }
        }
        let rows = dead_letters::rows(self.tables.shared.context.connector(), &new)?;
        let plan = slot.plan(&self.checker.intern(rows.schema_ref()), &mut Vec::new())?;
        let (batch, misfits) = plan.projection.apply(&rows)?;
        if let Some(why) = misfits.values().next() {
            return Err(table
                .target
                .blame(Error::fatal(format!("cannot hold a dead letter: {why}"))));
        }
        self.files.write(vec![Piece {
            table,
            layout: plan.layout,
            batch: batch.into(),
            picks: None,
        }])
    }

    fn flush(&mut self) -> Result<()> {
        self.checker.end_round();
        self.files.flush()
    }
}
