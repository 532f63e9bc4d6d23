//! What a writer would make of records, for an audit. Nothing is written.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::take::take_record_batch;
use frazil_api::{Batch, Rejects, Result};

use super::Piece;
use super::check::{Checker, drop_stored, first_offsets, rows};
use super::haul::Part;
use super::route::Routed;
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

    /// Also gives the indexes of the records that lie before the offsets of all their tables.
    pub(crate) fn play(
        &mut self,
        batches: &[Batch],
        rejects: &mut dyn Rejects,
    ) -> Result<(Vec<Outcome>, BTreeSet<u32>)> {
        let routed = self.0.route(batches, rejects)?;
        let (pieces, parts) = self.0.fit(batches, routed.clone(), rejects)?;
        let outcomes =
            pieces.into_iter().map(of_piece).chain(parts.into_iter().map(of_part).map(Ok));
        Ok((outcomes.collect::<Result<_>>()?, self.left_out(routed)))
    }

    fn left_out(&self, routed: Vec<Routed>) -> BTreeSet<u32> {
        let (mut routed_at_all, mut owed) = (Vec::new(), Vec::new());
        // A table that begins after a tombstone has no row for it to delete.
        for Routed { batch, tables } in routed.into_iter().filter(|own| !own.batch.is_tombstones())
        {
            let firsts = first_offsets(&batch);
            let index = |row: u32| batch.indexes()[row as usize];
            for (slot, mut picks) in tables {
                routed_at_all.extend(rows(&picks, batch.len()).map(index));
                if let Some(claimed) = self.0.claimed(slot) {
                    drop_stored(&batch, &firsts, claimed, &mut picks);
                }
                owed.extend(rows(&picks, batch.len()).map(index));
            }
        }
        owed.sort_unstable();
        routed_at_all.into_iter().filter(|index| owed.binary_search(index).is_err()).collect()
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
