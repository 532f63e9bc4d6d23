//! Joins small pieces into batches that are worth the work that every batch costs further on.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use arrow_select::concat::concat_batches;
use arrow_select::interleave::interleave_record_batch;
use frazil_api::{Distribution, Result};

use super::{FastMap, Lane, LaneKey, Picks, Piece, Rows};

/// A batch that is routed to many tables has a few rows for each, too few to be worth a copy. So
/// such batches wait whole until there are this many bytes of them.
const MAX_WAITING_BYTES: usize = 16 << 20;

type Next<'a> = dyn FnMut(&Lane, RecordBatch) -> Result<()> + 'a;

#[derive(Default)]
pub(super) struct Gatherer {
    lanes: FastMap<LaneKey, Waiting>,
    memory_size: usize,
    /// The number of calls, each with the pieces of one fetch.
    fetches: usize,
}

struct Waiting {
    lane: Lane,
    /// Each with its fetch.
    pieces: Vec<(usize, Arc<Rows>, Picks)>,
}

impl Gatherer {
    /// Passes on the pieces of one fetch, now or later. At most about `limit` bytes wait.
    pub(super) fn add(
        &mut self,
        pieces: Vec<Piece>,
        limit: usize,
        next: &mut Next<'_>,
    ) -> Result<()> {
        self.fetches += 1;
        let (mut counted, mut whole) = (None, Vec::new());
        for Piece { lane, rows, picks } in pieces {
            let (key, address) = (lane.key(), Some(Arc::as_ptr(&rows)));
            if picks.is_none() {
                whole.push(key);
            } else if std::mem::replace(&mut counted, address) != address {
                self.memory_size += rows.values.get_array_memory_size();
            }
            let waiting =
                self.lanes.entry(key).or_insert_with(|| Waiting { lane, pieces: Vec::new() });
            waiting.pieces.push((self.fetches, rows, picks));
        }
        for key in whole {
            self.lanes.remove(&key).map_or(Ok(()), |waiting| waiting.pass_on(next))?;
        }
        if self.memory_size >= limit.min(MAX_WAITING_BYTES) { self.drain(next) } else { Ok(()) }
    }

    pub(super) fn drain(&mut self, next: &mut Next<'_>) -> Result<()> {
        self.memory_size = 0;
        let mut lanes: Vec<Waiting> = std::mem::take(&mut self.lanes).into_values().collect();
        // A table's rows of an earlier layout came first.
        lanes.sort_by_key(|waiting| waiting.pieces[0].0);
        lanes.into_iter().try_for_each(|waiting| waiting.pass_on(next))
    }

    pub(super) fn memory_size(&self) -> usize {
        self.memory_size
    }
}

impl Waiting {
    fn pass_on(self, next: &mut Next<'_>) -> Result<()> {
        let rows = self.join().map_err(|error| self.lane.lost(error))?;
        if rows.num_rows() == 0 { Ok(()) } else { next(&self.lane, rows) }
    }

    fn join(&self) -> Result<RecordBatch, ArrowError> {
        let batches: Vec<&RecordBatch> =
            self.pieces.iter().map(|(_, rows, _)| &rows.values).collect();
        // Each schema of a fetch has a piece of its own, which takes a key's rows out of order.
        let must_keep_order = self.lane.spread.mode == Distribution::Hash;
        let is_whole = self.pieces.iter().all(|(_, _, picks)| picks.is_none());
        match batches[..] {
            [only] if is_whole => return Ok(only.clone()),
            [first, ..] if is_whole && !must_keep_order => {
                return concat_batches(first.schema_ref(), batches);
            }
            _ => {}
        }
        let mut all = Vec::new();
        for (piece, (_, rows, picks)) in self.pieces.iter().enumerate() {
            match picks {
                Some(picks) => all.extend(picks.iter().map(|&row| (piece, row as usize))),
                None => all.extend((0..rows.indexes.len()).map(|row| (piece, row))),
            }
        }
        if must_keep_order {
            all.sort_by_key(|&(piece, row)| {
                (self.pieces[piece].0, self.pieces[piece].1.indexes[row])
            });
        }
        interleave_record_batch(&batches, &all)
    }
}
