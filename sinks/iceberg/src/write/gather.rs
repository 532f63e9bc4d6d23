//! Joins small pieces into batches that are worth the work that every batch costs further on.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use arrow_select::concat::concat_batches;
use arrow_select::interleave::interleave_record_batch;
use frazil_api::{Distribution, Result};

use super::pile::{Pile, Stock};
use super::{FastMap, Lane, Piece, Rows};

/// A table's pile is passed on at this size, or earlier if there are too many for the memory.
const PILE_BYTES: usize = 512 << 10;
/// Copying a batch of this many rows into a larger one costs more than it saves.
const MIN_ROWS_ALONE: usize = 256;

type Next<'a> = dyn FnMut(&Lane, RecordBatch) -> Result<()> + 'a;

#[derive(Default)]
pub(super) struct Gatherer {
    /// By table. A pile goes on before rows of another lane start one, so that order is kept.
    piles: FastMap<usize, (Lane, Pile)>,
    bytes: usize,
}

impl Gatherer {
    /// Passes on the pieces of one fetch, now or later. It holds about `limit` bytes at most.
    pub(super) fn add(
        &mut self,
        mut pieces: Vec<Piece>,
        limit: usize,
        next: &mut Next<'_>,
    ) -> Result<()> {
        let mut stocks: Vec<(*const Rows, Stock)> = Vec::new();
        pieces.sort_by_key(|Piece { lane, .. }| {
            (lane.key().0[0], lane.spread.mode_name(), lane.spread.parallelism)
        });
        for pieces in pieces.chunk_by(|a, b| a.lane.key() == b.lane.key()) {
            let lane = &pieces[0].lane;
            let table = lane.key().0[0];
            // Each schema of a fetch has a piece of its own, which takes a key's rows out of order.
            let must_merge = lane.spread.mode == Distribution::Hash && pieces.len() > 1;
            let must_join = must_merge || pieces.iter().any(|piece| piece.picks.is_none());
            if self.piles.get(&table).is_some_and(|(own, _)| must_join || own.key() != lane.key()) {
                self.pass_on(table, next)?;
                self.piles.remove(&table);
            }
            if must_join {
                let is_large = |piece: &Piece| piece.rows.indexes.len() >= MIN_ROWS_ALONE;
                let at_once =
                    if must_merge || !pieces.iter().all(is_large) { pieces.len() } else { 1 };
                for pieces in pieces.chunks(at_once) {
                    let rows = join(pieces, must_merge).map_err(|error| lane.lost(error))?;
                    if rows.num_rows() > 0 {
                        next(lane, rows)?;
                    }
                }
                continue;
            }

            let full_bytes = PILE_BYTES.min(limit / 2 / (self.piles.len() + 1));
            let new = || (lane.clone(), Pile::new(lane.layout.arrow_schema().clone()));
            let (_, pile) = self.piles.entry(table).or_insert_with(new);
            self.bytes -= pile.bytes();
            for Piece { rows, picks, .. } in pieces {
                let known = stocks.iter().position(|(of, _)| *of == Arc::as_ptr(rows));
                let position = known.unwrap_or_else(|| {
                    stocks.push((Arc::as_ptr(rows), Stock::new(&rows.values)));
                    stocks.len() - 1
                });
                let added = pile.add(&stocks[position].1, picks.as_deref().unwrap_or_default());
                added.map_err(|error| lane.lost(error))?;
            }
            self.bytes += pile.bytes();
            if pile.bytes() >= full_bytes {
                self.pass_on(table, next)?;
            }
        }
        if self.memory_size() > 2 * limit { self.drain(next) } else { Ok(()) }
    }

    pub(super) fn drain(&mut self, next: &mut Next<'_>) -> Result<()> {
        let tables: Vec<usize> = self.piles.keys().copied().collect();
        tables.into_iter().try_for_each(|table| self.pass_on(table, next))?;
        *self = Self::default();
        Ok(())
    }

    pub(super) fn memory_size(&self) -> usize {
        2 * self.bytes
    }

    fn pass_on(&mut self, table: usize, next: &mut Next<'_>) -> Result<()> {
        let Some((lane, pile)) = self.piles.get_mut(&table) else { return Ok(()) };
        self.bytes -= pile.bytes();
        pile.take().map_err(|error| lane.lost(error))?.map_or(Ok(()), |rows| next(lane, rows))
    }
}

/// The rows of one lane's pieces: one piece after another, or merged in the order of their records.
fn join(pieces: &[Piece], must_merge: bool) -> Result<RecordBatch, ArrowError> {
    let batches: Vec<&RecordBatch> = pieces.iter().map(|piece| &piece.rows.values).collect();
    let are_whole = pieces.iter().all(|piece| piece.picks.is_none());
    match batches[..] {
        [only] if are_whole => return Ok(only.clone()),
        [first, ..] if are_whole && !must_merge => {
            return concat_batches(first.schema_ref(), batches);
        }
        _ => {}
    }
    let mut all = Vec::new();
    for (number, Piece { rows, picks, .. }) in pieces.iter().enumerate() {
        match picks {
            Some(picks) => all.extend(picks.iter().map(|&row| (number, row as usize))),
            None => all.extend((0..rows.indexes.len()).map(|row| (number, row))),
        }
    }
    if must_merge {
        all.sort_by_key(|&(number, row)| pieces[number].rows.indexes[row]);
    }
    interleave_record_batch(&batches, &all)
}
