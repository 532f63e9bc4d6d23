//! What a writer would make of records, for an audit. Nothing is written.

use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::take::take_record_batch;
use frazil_api::{Batch, Rejects, Result};

use super::Piece;
use super::check::Checker;
use super::haul::Part;
use crate::committer::Committer;
use crate::tables::Tables;
use crate::upsert::Change;

pub(crate) struct Rehearsal(Checker);

/// Some of what one table would get.
pub(crate) struct Outcome {
    pub table: Arc<Committer>,
    /// In the table's schema.
    pub rows: RecordBatch,
    /// For each row, or each change if there are any, the index of its record.
    pub indexes: Vec<u32>,
    /// Their places refer to the rows.
    pub changes: Vec<Change>,
}

impl Rehearsal {
    pub(crate) fn new(tables: &Arc<Tables>) -> Self {
        Self(Checker::new(tables))
    }

    pub(crate) fn play(
        &mut self,
        batches: &[Batch],
        rejects: &mut dyn Rejects,
    ) -> Result<Vec<Outcome>> {
        let (pieces, parts) = self.0.check(batches, rejects)?;
        pieces.into_iter().map(of_piece).chain(parts.into_iter().map(of_part).map(Ok)).collect()
    }
}

fn of_piece(Piece { lane, rows: all, picks }: Piece) -> Result<Outcome> {
    let (rows, indexes) = match picks {
        None => (all.values.clone(), all.indexes.clone()),
        Some(picks) => {
            let indexes = picks.iter().map(|&row| all.indexes[row as usize]).collect();
            (take_record_batch(&all.values, &UInt32Array::from(picks))?, indexes)
        }
    };
    Ok(Outcome { table: lane.table, rows, indexes, changes: Vec::new() })
}

fn of_part(Part { lane, rows, changes, source, .. }: Part) -> Outcome {
    let indexes = changes.iter().map(|change| (change.order - source.first_order) as u32).collect();
    Outcome { table: lane.table, rows, indexes, changes }
}
