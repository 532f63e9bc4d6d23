//! One task's open files, for each table that has had rows in this round.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_select::interleave::interleave_record_batch;
use frazil_api::{Error, MemoryAccount, Result};
use frazil_iceberg_table::data::{DataWriter, WrittenFile};
use frazil_iceberg_table::{self as table};

use super::Piece;
use crate::committer::Committer;

/// A batch that is routed to many tables has a few rows for each, too few to be worth a copy or a
/// call. So such batches wait whole until there are this many bytes of them.
const GATHER_AT_BYTES: usize = 8 << 20;

pub(super) struct Files {
    memory: MemoryAccount,
    /// By the address of the table's committer.
    tables: HashMap<usize, TableFiles, foldhash::fast::RandomState>,
    waiting_bytes: usize,
}

struct TableFiles {
    table: Arc<Committer>,
    open: DataWriter,
    /// Batches in the open writer's layout, each with this table's rows.
    waiting: Vec<(Arc<RecordBatch>, Vec<u32>)>,
    /// Files of this round that were finished when the layout changed.
    finished: Vec<WrittenFile>,
}

impl Files {
    pub(super) fn new(memory: MemoryAccount) -> Self {
        Self { memory, tables: HashMap::default(), waiting_bytes: 0 }
    }

    pub(super) fn write(&mut self, pieces: Vec<Piece>) -> Result<()> {
        let mut counted = None;
        for piece in pieces {
            let address = Some(Arc::as_ptr(&piece.batch));
            if piece.picks.is_some() && std::mem::replace(&mut counted, address) != address {
                self.waiting_bytes += piece.batch.get_array_memory_size();
            }
            let files = self.tables.entry(Arc::as_ptr(&piece.table).addr()).or_insert_with(|| {
                let (table, open) = (piece.table.clone(), DataWriter::new(piece.layout.clone()));
                TableFiles { table, open, waiting: Vec::new(), finished: Vec::new() }
            });
            files.write(piece).map_err(|error| lost(&files.table, error))?;
        }
        if self.waiting_bytes >= GATHER_AT_BYTES {
            self.gather()?;
        }
        self.keep_within_budget()
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.gather()?;
        for TableFiles { table, open, mut finished, .. } in
            std::mem::take(&mut self.tables).into_values()
        {
            finished.extend(open.finish().map_err(|error| lost(&table, error))?);
            table.add(finished);
        }
        self.keep_within_budget()
    }

    fn gather(&mut self) -> Result<()> {
        self.waiting_bytes = 0;
        self.tables
            .values_mut()
            .try_for_each(|files| files.gather().map_err(|e| lost(&files.table, e)))
    }

    fn keep_within_budget(&mut self) -> Result<()> {
        loop {
            let open: usize = self.tables.values().map(|files| files.open.memory_size()).sum();
            let excess = self.memory.report(open + self.waiting_bytes);
            if excess == 0 {
                return Ok(());
            }
            match self.tables.values_mut().max_by_key(|files| files.open.memory_size()) {
                Some(largest) if open > 0 => {
                    largest.open.shrink(excess).map_err(|error| lost(&largest.table, error))?;
                }
                _ => self.gather()?,
            }
        }
    }
}

impl TableFiles {
    fn write(&mut self, Piece { layout, batch, picks, .. }: Piece) -> table::Result<()> {
        if !Arc::ptr_eq(self.open.layout(), &layout) {
            self.gather()?;
            self.finished
                .extend(std::mem::replace(&mut self.open, DataWriter::new(layout)).finish()?);
        }
        match picks {
            Some(picks) => {
                self.waiting.push((batch, picks));
                Ok(())
            }
            None => self.gather().and_then(|()| self.open.write(&batch)),
        }
    }

    fn gather(&mut self) -> table::Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        let mut rows = Vec::new();
        for (position, (_, picks)) in waiting.iter().enumerate() {
            rows.extend(picks.iter().map(|&row| (position, row as usize)));
        }
        if rows.is_empty() {
            return Ok(());
        }
        let batches: Vec<&RecordBatch> = waiting.iter().map(|(batch, _)| &**batch).collect();
        self.open.write(&interleave_record_batch(&batches, &rows)?)
    }
}

/// A failed write may have lost any row of the round, so the round must be read again.
fn lost(table: &Committer, error: table::Error) -> Error {
    let is_passing = error.kind != table::ErrorKind::Invalid;
    table.target.blame(if is_passing { Error::reread(error) } else { Error::fatal(error) })
}
