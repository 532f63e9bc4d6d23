//! From batches to pieces: the rows that each table lacks and can hold. Nothing is written here.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_schema::SchemaRef;
use arrow_select::take::take_record_batch;
use frazil_api::{Batch, Error, ErrorKind, Partition, Rejects, Result};

use super::haul::{Gate, Haul, Part};
use super::route::{Routed, Router, without_strays};
use super::slot::{Plan, Slots};
use super::{Lane, Picks, Piece, Rows};
use crate::checkpoint::Checkpoint;
use crate::schema::{Misfits, Projection};
use crate::tables::Tables;

const MAX_SCHEMAS: usize = 1000;

pub(super) struct Checker {
    router: Router,
    slots: Slots,
    schemas: Schemas,
    gate: Gate,
}

/// One copy of each batch schema, so that all else can go by its address.
#[derive(Default)]
struct Schemas(Vec<(SchemaRef, Vec<Arc<Projection>>)>);

impl Schemas {
    /// The copy, and the projections that tables may share.
    fn find(&mut self, schema: &SchemaRef) -> &mut (SchemaRef, Vec<Arc<Projection>>) {
        let known = || self.0.iter().map(|(known, _)| known);
        let same = known().position(|known| Arc::ptr_eq(known, schema));
        match same.or_else(|| known().position(|known| known == schema)) {
            Some(position) => &mut self.0[position],
            None => {
                self.0.truncate(MAX_SCHEMAS - 1);
                self.0.push_mut((schema.clone(), Vec::new()))
            }
        }
    }
}

/// One table's rows of a batch, and how to write them.
struct Share {
    slot: usize,
    picks: Picks,
    plan: Plan,
}

impl Checker {
    pub(super) fn new(tables: &Arc<Tables>) -> Self {
        let (router, schemas, gate) = Default::default();
        Self { slots: Slots::new(tables), router, schemas, gate }
    }

    pub(super) fn check(
        &mut self,
        batches: &[Batch],
        rejects: &mut dyn Rejects,
    ) -> Result<(Vec<Piece>, Vec<Part>)> {
        let routed = self.route(batches, rejects)?;
        self.fit(batches, routed, rejects)
    }

    pub(super) fn route(
        &mut self,
        batches: &[Batch],
        rejects: &mut dyn Rejects,
    ) -> Result<Vec<Routed>> {
        let mut routed = Vec::new();
        let tables = self.slots.tables.clone();
        for batch in &without_strays(batches, &mut self.slots)? {
            // A tombstone that follows a delete event has nothing to add, wherever that went.
            let is_spare = batch.is_tombstones() && tables.shared.config.has_only_delete_events;
            let rejects = if is_spare { &mut Vec::new() } else { &mut *rejects };
            routed.extend(self.router.route(batch, &mut self.slots, rejects)?);
        }
        Ok(routed)
    }

    pub(super) fn fit(
        &mut self,
        batches: &[Batch],
        mut routed: Vec<Routed>,
        rejects: &mut dyn Rejects,
    ) -> Result<(Vec<Piece>, Vec<Part>)> {
        let haul = self.haul(&mut routed, rejects)?;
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
        let parts =
            haul.zip(batches.first()).map(|(haul, any)| haul.finish(any, &mut self.gate, rejects));
        Ok((pieces, parts.transpose()?.unwrap_or_default()))
    }

    /// Takes the tables with keys out of `routed`, and the tombstones, which no other has a use for.
    fn haul(
        &mut self,
        routed: &mut Vec<Routed>,
        rejects: &mut dyn Rejects,
    ) -> Result<Option<Haul>> {
        let Slots { tables, list, .. } = &mut self.slots;
        let mut keyed = Vec::new();
        for Routed { batch, tables } in routed.iter_mut() {
            let has_keys =
                |(slot, _): &mut (usize, Picks)| list[*slot].table.target.config.keyed.is_some();
            keyed.extend(tables.extract_if(.., has_keys).map(|table| (batch.clone(), table)));
            if batch.is_tombstones() {
                tables.drain(..).for_each(|(slot, _)| list[slot].has_passed_records = true);
            }
        }
        routed.retain(|part| !part.tables.is_empty());
        let Some((any, _)) = keyed.first() else { return Ok(None) };
        let records = any.origins().offsets().len() as u64;
        let mut haul = Haul::new(tables.next_order.fetch_add(records, Relaxed));
        // Those that can create the table come first.
        keyed.sort_by_key(|(batch, _)| (batch.is_tombstones(), batch.keys().is_err()));
        for (batch, (slot, picks)) in keyed {
            let intern = &mut |schema: &SchemaRef| self.schemas.find(schema).0.clone();
            haul.add(&batch, picks, &mut list[slot], &tables.hold, intern, rejects)?;
        }
        Ok(Some(haul))
    }

    /// Nothing is remembered of a table that may get no more rows, or of one that was missing.
    pub(super) fn end_round(&mut self) {
        let passing = self.slots.list.iter().filter(|slot| slot.has_passed_records);
        passing.for_each(|slot| slot.table.note_passed_records());
        self.gate.end_round();
        *self = Self { gate: std::mem::take(&mut self.gate), ..Self::new(&self.slots.tables) };
    }

    /// The offsets before which a slot's table takes no records, once it has been met.
    pub(super) fn claimed(&self, slot: usize) -> Option<&Checkpoint> {
        self.slots.list[slot].table.claimed()
    }

    pub(super) fn intern(&mut self, schema: &SchemaRef) -> SchemaRef {
        self.schemas.find(schema).0.clone()
    }

    fn shares(&mut self, routed: Routed, rejects: &mut dyn Rejects) -> Result<Vec<Share>> {
        let Routed { batch, tables } = routed;
        let (schema, shared) = self.schemas.find(batch.values().schema_ref());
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
                    slot.has_passed_records = true;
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
        let (values, narrowed) = narrow(batch, shares)?;
        let indexes =
            rows(&narrowed, batch.len()).map(|row| batch.indexes()[row as usize]).collect();
        let projected = shares[0].plan.projection.apply(&values);
        let (values, misfits) =
            projected.map_err(|e| slots[shares[0].slot].table.target.blame(e.into()))?;
        let values = Arc::new(Rows { values, indexes, source: Some((batch.clone(), narrowed)) });
        for share in shares {
            let table = slots[share.slot].table.clone();
            let mut picks = share.picks.take();
            if !misfits.is_empty() {
                slots[share.slot].has_passed_records = true;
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

pub(super) fn rows(picks: &Picks, all: usize) -> impl Iterator<Item = u32> {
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
            Some(misfit) => reject(row as usize, &misfit.why)?,
            None => kept.push(row),
        }
    }
    Ok(kept)
}

/// The batch's values, cut down to the rows of these shares if those are few, and which rows those are.
fn narrow(batch: &Batch, shares: &mut [Share]) -> Result<(RecordBatch, Picks)> {
    let count = |share: &Share| share.picks.as_ref().map_or(batch.len(), Vec::len);
    if 2 * shares.iter().map(count).sum::<usize>() > batch.len() {
        return Ok((batch.values().clone(), None));
    }
    let mut taken = Vec::new();
    for row in shares.iter_mut().flat_map(|share| share.picks.iter_mut().flatten()) {
        taken.push(*row);
        *row = taken.len() as u32 - 1;
    }
    if batch.values().num_columns() == 0 {
        return Ok((batch.values().slice(0, taken.len()), Some(taken)));
    }
    Ok((take_record_batch(batch.values(), &UInt32Array::from(taken.clone()))?, Some(taken)))
}

/// Each partition of the batch's fetch, with its lowest offset there.
pub(super) fn first_offsets(batch: &Batch) -> Vec<(Partition, i64)> {
    let origins = batch.origins();
    if let Some(arrival) = origins.arrival() {
        return arrival
            .offsets
            .first()
            .map(|&first| (arrival.partition.clone(), first))
            .into_iter()
            .collect();
    }
    let mut index = 0;
    let runs = origins.partitions().chunk_by(i32::eq).map(|run| {
        index += run.len();
        (origins.partition(index - 1), origins.offsets()[index - run.len()])
    });
    runs.collect()
}

/// Reading resumes where the table furthest behind needs it, so others see some records again.
pub(super) fn drop_stored(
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
        let (partition, offset) = match origins.arrival() {
            Some(arrival) => (arrival.partition.index, arrival.offsets[index]),
            None => (origins.partitions()[index], origins.offsets()[index]),
        };
        seen_again.iter().all(|&(again, next)| again != partition || offset >= next)
    };
    *picks = Some(rows(picks, batch.len()).filter(is_new).collect());
}
