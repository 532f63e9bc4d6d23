//! From batches to pieces: the rows that each table lacks and can hold. Nothing is written here.

use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_schema::SchemaRef;
use arrow_select::take::take_record_batch;
use frazil_api::{Batch, Error, ErrorKind, Partition, Rejects, Result};

use super::route::{Routed, Router};
use super::slot::{Plan, Slots};
use super::{Lane, Picks, Piece, Rows};
use crate::checkpoint::Checkpoint;
use crate::schema::{Misfits, Projection};
use crate::tables::Tables;

const MAX_SCHEMAS: usize = 1000;

pub(super) struct Checker {
    router: Router,
    slots: Slots,
    /// One copy of each batch schema, so that all else can go by its address.
    schemas: Vec<(SchemaRef, Vec<Arc<Projection>>)>,
}

/// One table's rows of a batch, and how to write them.
struct Share {
    slot: usize,
    picks: Picks,
    plan: Plan,
}

impl Checker {
    pub(super) fn new(tables: &Arc<Tables>) -> Self {
        Self { router: Router::default(), slots: Slots::new(tables), schemas: Vec::new() }
    }

    pub(super) fn check(
        &mut self,
        batches: &[Batch],
        rejects: &mut dyn Rejects,
    ) -> Result<Vec<Piece>> {
        let mut routed = Vec::new();
        for batch in batches {
            routed.extend(self.router.route(batch, &mut self.slots, rejects)?);
        }
        // Tables change for all the schemas first, so that old and new rows share their files.
        if routed.len() > 1 {
            for part in &routed {
                self.shares(part.clone(), &mut Vec::new())?;
            }
        }
        let mut pieces = Vec::new();
        for part in routed {
            let batch = part.batch.clone();
            let mut shares = self.shares(part, rejects)?;
            shares.sort_by_key(|share| Arc::as_ptr(&share.plan.projection));
            let is_alike =
                |a: &Share, b: &Share| Arc::ptr_eq(&a.plan.projection, &b.plan.projection);
            for alike in shares.chunk_by_mut(is_alike) {
                self.project(&batch, alike, rejects, &mut pieces)?;
            }
        }
        Ok(pieces)
    }

    /// Nothing is remembered of a table that may get no more rows, or of one that was missing.
    pub(super) fn end_round(&mut self) {
        let rejecting = self.slots.list.iter().filter(|slot| slot.has_rejected);
        rejecting.for_each(|slot| slot.table.note_rejections());
        *self = Self::new(&self.slots.tables);
    }

    pub(super) fn intern(&mut self, schema: &SchemaRef) -> SchemaRef {
        let position = self.position(schema);
        self.schemas[position].0.clone()
    }

    fn position(&mut self, schema: &SchemaRef) -> usize {
        let known = || self.schemas.iter().map(|(known, _)| known);
        let same = known().position(|known| Arc::ptr_eq(known, schema));
        same.or_else(|| known().position(|known| known == schema)).unwrap_or_else(|| {
            self.schemas.truncate(MAX_SCHEMAS - 1);
            self.schemas.push((schema.clone(), Vec::new()));
            self.schemas.len() - 1
        })
    }

    fn shares(&mut self, routed: Routed, rejects: &mut dyn Rejects) -> Result<Vec<Share>> {
        let Routed { batch, tables } = routed;
        let position = self.position(batch.values().schema_ref());
        let (schema, shared) = &mut self.schemas[position];
        let firsts = first_offsets(&batch);
        let mut shares = Vec::with_capacity(tables.len());
        for (number, mut picks) in tables {
            let slot = &mut self.slots.list[number];
            if slot.table.is_set_aside() {
                continue;
            }
            let claimed = slot.claimed(&self.slots.tables.hold, schema);
            let claimed = claimed.map(|claimed| drop_stored(&batch, &firsts, claimed, &mut picks));
            if picks.as_ref().is_some_and(Vec::is_empty) {
                continue;
            }
            match claimed.and_then(|()| slot.plan(schema, shared)) {
                Ok(plan) => shares.push(Share { slot: number, picks, plan }),
                Err(error) if error.kind() == ErrorKind::Record => {
                    slot.has_rejected = true;
                    for row in rows(&picks, batch.len()) {
                        rejects.reject(batch.indexes()[row as usize] as usize, error.clone())?;
                    }
                }
                Err(error) if error.kind() == ErrorKind::Retry && slot.table.is_set_aside() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(shares)
    }

    /// Converts the rows of tables that have one projection, all in one go.
    fn project(
        &mut self,
        batch: &Batch,
        shares: &mut [Share],
        rejects: &mut dyn Rejects,
        pieces: &mut Vec<Piece>,
    ) -> Result<()> {
        let slots = &mut self.slots.list;
        let (values, indexes) = narrow(batch, shares)?;
        let projected = shares[0].plan.projection.apply(&values);
        let (values, misfits) =
            projected.map_err(|e| slots[shares[0].slot].table.target.blame(e.into()))?;
        let values = Arc::new(Rows { values, indexes });
        for share in shares {
            let (table, mut picks) = (slots[share.slot].table.clone(), share.picks.take());
            if !misfits.is_empty() {
                slots[share.slot].has_rejected = true;
                let reject = |row: usize, why: &str| {
                    rejects.reject(
                        values.indexes[row] as usize,
                        table.target.blame(Error::record(why)),
                    )
                };
                picks = Some(fitting(rows(&picks, values.indexes.len()), &misfits, reject)?);
            }
            let spread = table.target.config.spread.under(batch.route());
            let lane = Lane { table, layout: share.plan.layout.clone(), spread };
            pieces.push(Piece { lane, rows: values.clone(), picks });
        }
        Ok(())
    }
}

fn rows(picks: &Picks, all: usize) -> impl Iterator<Item = u32> {
    let every = 0..if picks.is_none() { all as u32 } else { 0 };
    picks.iter().flatten().copied().chain(every)
}

fn fitting(
    rows: impl Iterator<Item = u32>,
    misfits: &Misfits,
    mut reject: impl FnMut(usize, &str) -> Result<()>,
) -> Result<Vec<u32>> {
    let mut kept = Vec::new();
    for row in rows {
        match misfits.get(&(row as usize)) {
            Some(why) => reject(row as usize, why)?,
            None => kept.push(row),
        }
    }
    Ok(kept)
}

/// The batch's values and record indexes, cut down to these shares if they have few of its rows.
fn narrow(batch: &Batch, shares: &mut [Share]) -> Result<(RecordBatch, Vec<u32>)> {
    let count = |share: &Share| share.picks.as_ref().map_or(batch.len(), Vec::len);
    if 2 * shares.iter().map(count).sum::<usize>() > batch.len() {
        return Ok((batch.values().clone(), batch.indexes().to_vec()));
    }
    let mut taken = Vec::new();
    for row in shares.iter_mut().flat_map(|share| share.picks.iter_mut().flatten()) {
        taken.push(*row);
        *row = taken.len() as u32 - 1;
    }
    let indexes = taken.iter().map(|&row| batch.indexes()[row as usize]).collect();
    if batch.values().num_columns() == 0 {
        return Ok((batch.values().slice(0, taken.len()), indexes));
    }
    Ok((take_record_batch(batch.values(), &UInt32Array::from(taken))?, indexes))
}

/// Each partition of the batch's fetch, with its lowest offset there.
fn first_offsets(batch: &Batch) -> Vec<(Partition, i64)> {
    let origins = batch.origins();
    let mut index = 0;
    let runs = origins.partitions().chunk_by(i32::eq).map(|run| {
        index += run.len();
        (origins.partition(index - 1), origins.offsets()[index - run.len()])
    });
    runs.collect()
}

/// Reading resumes where the table furthest behind needs it, so others see some records again.
fn drop_stored(
    batch: &Batch,
    firsts: &[(Partition, i64)],
    claimed: &Checkpoint,
    picks: &mut Picks,
) {
    let seen_again = firsts.iter().filter_map(|(partition, first)| {
        Some((partition.index, claimed.next(partition).filter(|next| next > first)?))
    });
    let seen_again: Vec<(i32, i64)> = seen_again.collect();
    if seen_again.is_empty() {
        return;
    }
    let origins = batch.origins();
    let is_new = |&row: &u32| {
        let index = batch.indexes()[row as usize] as usize;
        let (partition, offset) = (origins.partitions()[index], origins.offsets()[index]);
        seen_again.iter().all(|&(again, next)| again != partition || offset >= next)
    };
    *picks = Some(rows(picks, batch.len()).filter(is_new).collect());
}
