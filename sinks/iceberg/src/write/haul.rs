//! All the changes that one fetch has for tables with keys, checked and ready to be taken.

use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::SchemaRef;
use frazil_api::{Batch, Error, Partition, Rejects, Result};

use super::check::{drop_stored, first_offsets};
use super::events::{self, Op};
use super::keyed::{Changer, or_reject};
use super::slot::Slot;
use super::{Lane, Picks, forward};
use crate::commit::Hold;
use crate::committer::Committer;
use crate::config::{Input, Keyed, OnTruncate};
use crate::report::ChangeCounts;
use crate::upsert::{Change, TableKey};

/// Changes of one table, and the rows that their places refer to.
pub(super) struct Part {
    pub lane: Lane,
    pub key: Arc<TableKey>,
    pub rows: RecordBatch,
    pub changes: Vec<Change>,
    pub source: Source,
}

/// The records that changes were made from, until accumulators have seen them.
#[derive(Default)]
pub(super) struct Source {
    /// Row for row with the part's rows.
    pub upserts: Option<Batch>,
    /// With those of its rows that were taken.
    pub deletes: Option<(Batch, Vec<u32>)>,
    /// A change's order less this is its record's index.
    pub first_order: u64,
}

/// A truncate starts a round, so that a snapshot holds all that came before it.
#[derive(Default)]
pub(super) struct Gate {
    /// The truncate that was last postponed, and the one that this round has started for.
    waiting: Option<(Partition, i64)>,
    admitted: Option<(Partition, i64)>,
}

impl Gate {
    pub(super) fn end_round(&mut self) {
        self.admitted = self.waiting.take().or(self.admitted.take());
    }
}

pub(super) struct Haul {
    first_order: u64,
    parts: Vec<Part>,
    /// Each truncate's index, with its table.
    truncates: Vec<(u32, Arc<Committer>)>,
}

impl Haul {
    pub(super) fn new(first_order: u64) -> Self {
        Self { first_order, parts: Vec::new(), truncates: Vec::new() }
    }

    /// Adds one table's records of a batch. `intern` gives the one copy of a schema.
    pub(super) fn add(
        &mut self,
        batch: &Batch,
        mut picks: Picks,
        slot: &mut Slot,
        hold: &Hold,
        intern: &mut dyn FnMut(&SchemaRef) -> SchemaRef,
        rejects: &mut dyn Rejects,
    ) -> Result<()> {
        let table = slot.table.clone();
        let target = &table.target;
        let firsts = first_offsets(batch);
        let Some(keyed) = target.config.keyed.as_ref().filter(|_| !table.is_set_aside()) else {
            return Ok(());
        };
        // Even records that change nothing must move its offsets.
        slot.has_passed_records = true;
        // It follows a delete event, and having no version it could kill a newer row than that did.
        if batch.is_tombstones() && keyed.has_versioned_deletes() {
            return Ok(());
        }
        let met = slot.meet(hold);
        table.claimed().iter().for_each(|claimed| drop_stored(batch, &firsts, claimed, &mut picks));
        let batch = picked(batch, picks)?;
        if batch.is_empty() || or_reject(&table, &batch, met, rejects)?.is_none() {
            return Ok(());
        }
        let mut ops = Vec::with_capacity(batch.len());
        let checked = events::operations(&batch, keyed, target.shared.config.rules);
        for (op, &index) in checked.into_iter().zip(batch.indexes()) {
            ops.push(op.as_ref().ok().copied());
            match op {
                Ok(Op::Truncate) => self.truncates.push((index, table.clone())),
                Ok(_) => {}
                Err(reason) => rejects.reject(index as usize, target.blame(reason))?,
            }
        }

        // A delete with a value makes the table too, so that its version has a place to be kept.
        let has_rows = ops.iter().any(|op| matches!(op, Some(Op::Upsert | Op::Delete)));
        let upserts = events::only(&batch, &ops, Op::Upsert)?;
        let deletes = events::only(&batch, &ops, Op::Delete)?;
        let mut planned = None;
        let lacks_key = matches!(target.key(), Ok(None));
        if lacks_key && target.layout().is_some() && batch.is_tombstones() {
            let names = events::key_names(&batch, target).map_err(|error| target.blame(error));
            let adopt = |names| target.shared.context.block_on(target.adopt_kafka_key(names));
            let adopted = names.and_then(|names| adopt(names).map_err(|error| target.blame(error)));
            or_reject(&table, &batch, adopted, rejects)?;
        } else if !batch.is_tombstones() && has_rows && (!upserts.is_empty() || lacks_key) {
            let was_claimed = table.claimed().is_some();
            let rows = events::rows(&upserts, target, keyed).map_err(|error| target.blame(error));
            let plan = rows.and_then(|rows| {
                let schema = intern(rows.schema_ref());
                let claimed = slot.claimed(hold, &schema)?;
                if !was_claimed && firsts.iter().any(|(p, first)| claimed.next(p) > Some(*first)) {
                    return Err(target.blame(Error::retry("another worker has just created it")));
                }
                Ok((rows, slot.plan(&schema, &mut Vec::new())?))
            });
            if let (Err(error), true) = (&plan, lacks_key && target.layout().is_some()) {
                or_reject::<()>(&table, &deletes, Err(error.clone()), rejects)?;
            }
            planned = or_reject(&table, &upserts, plan, rejects)?;
        }
        self.change(&table, keyed, &batch, &ops, planned.map(|made| (upserts, made)), rejects)
    }

    fn change(
        &mut self,
        table: &Arc<Committer>,
        keyed: &Keyed,
        batch: &Batch,
        ops: &[Option<Op>],
        upserts: Option<(Batch, (RecordBatch, super::slot::Plan))>,
        rejects: &mut dyn Rejects,
    ) -> Result<()> {
        let target = &table.target;
        let deletes = events::only(batch, ops, Op::Delete)?;
        let key = target.key().map_err(|error| target.blame(error));
        let (key, layout) = match (or_reject(table, &deletes, key, rejects)?, target.layout()) {
            (Some(Some(key)), Some(layout)) if table.claimed().is_some() => (key, layout),
            (Some(Some(_)), _) => {
                return Err(target.blame(Error::retry("it is not ready for rows")));
            }
            (Some(None), Some(_))
                if ops.contains(&Some(Op::Truncate)) && keyed.on_truncate == OnTruncate::Apply =>
            {
                let why = "it has no key yet, and so cannot be truncated; set id-columns";
                return Err(target.blame(Error::fatal(why)));
            }
            // Without the table or the key's columns, there is no row to delete.
            _ => return Ok(()),
        };
        let spread = target.config.spread.under(batch.route());
        let stays_on_partition = key.is_kafka_key && keyed.version_column.is_none();
        let checked = spread.check_keyed(target.shared.config.options.tasks, stays_on_partition);
        checked.map_err(|why| target.blame(Error::fatal(why)))?;

        let first_order = self.first_order;
        let mut changer =
            Changer { table, keyed, key: &key, first_order, rejects, changes: Vec::new() };
        let mut source = Source {
            upserts: upserts.as_ref().map(|(batch, _)| batch.clone()),
            deletes: None,
            first_order,
        };
        let (layout, rows) = match upserts {
            Some((batch, (rows, plan))) => {
                (plan.layout.clone(), changer.upserts(&batch, &rows, &plan)?)
            }
            None => (layout.clone(), RecordBatch::new_empty(layout.arrow_schema().clone())),
        };
        if !deletes.is_empty() {
            let taken = changer.deletes(&deletes)?;
            // Such a tombstone only repeats a delete event, and has no event time.
            let is_echo = deletes.is_tombstones() && keyed.input != Input::Rows;
            source.deletes = (!is_echo).then_some((deletes, taken));
        }
        if keyed.on_truncate == OnTruncate::Apply && ops.contains(&Some(Op::Truncate)) {
            changer.truncates(&events::only(batch, ops, Op::Truncate)?)?;
        }
        let changes = changer.changes;
        let lane = Lane { table: table.clone(), layout, spread };
        self.parts.extend((!changes.is_empty()).then_some(Part {
            lane,
            key,
            rows,
            changes,
            source,
        }));
        Ok(())
    }

    /// The last checks, which need all batches of the fetch. `batch` is any one of them.
    pub(super) fn finish(
        mut self,
        batch: &Batch,
        gate: &mut Gate,
        rejects: &mut dyn Rejects,
    ) -> Result<Vec<Part>> {
        self.check_truncates(batch, gate)?;
        if let Some(arrival) = batch.origins().arrival().filter(|own| !own.parts.is_empty()) {
            self.parts.iter_mut().for_each(|part| forward::keep_own_keys(part, arrival));
        }
        self.parts.sort_by_key(|part| part.lane.table.address());
        let mut screened = Vec::new();
        for parts in self.parts.chunk_by_mut(|a, b| Arc::ptr_eq(&a.lane.table, &b.lane.table)) {
            let table = parts[0].lane.table.clone();
            let target = &table.target;
            // Only the worker that writes a key knows its latest rows.
            let is_leaving = forward::is_leaving(&parts[0].lane, std::slice::from_ref(batch));
            if is_leaving || !target.shared.reports.has_had_orphan(&target.config) {
                continue;
            }
            let mut all: Vec<Change> =
                parts.iter().flat_map(|part| &part.changes).copied().collect();
            all.sort_by_key(|change| change.order);
            let orphans = table.recent.orphans(target, &parts[0].key, &all);
            let orphans = orphans.map_err(|error| target.blame(error))?;
            for order in &orphans {
                let reason = Error::record(
                    "it leaves a large value unchanged, but the table has no row to take that from; \
                     give the source table REPLICA IDENTITY FULL, or snapshot it again",
                );
                rejects.reject((order - self.first_order) as usize, target.blame(reason))?;
            }
            let is_kept = |change: &Change| orphans.binary_search(&change.order).is_err();
            parts.iter_mut().for_each(|part| part.changes.retain(is_kept));
            all.retain(is_kept);
            screened.push((table.clone(), all));
        }

        // Nothing can fail from here on, so the records count as taken.
        screened.iter().for_each(|(table, changes)| table.recent.add(&table.target, changes));
        for (_, table) in
            self.truncates.iter().filter(|(_, table)| policy(table) == OnTruncate::Skip)
        {
            let target = &table.target;
            let one = ChangeCounts { skipped_truncates: 1, ..Default::default() };
            tracing::warn!(table = %target.config.name, "skipping a truncate of its source table");
            target.shared.reports.count_changes(&target.config, one);
        }
        Ok(self.parts)
    }

    fn check_truncates(&mut self, batch: &Batch, gate: &mut Gate) -> Result<()> {
        self.truncates.sort_by_key(|(index, _)| *index);
        for (index, table) in &self.truncates {
            let (origins, index) = (batch.origins(), *index as usize);
            let partition = origins.partition(index);
            let offset = origins.offsets()[index];
            let position = Some((partition.clone(), offset));
            match policy(table) {
                OnTruncate::Skip => {}
                _ if table.target.shared.is_audit => {}
                _ if gate.admitted != position => {
                    gate.waiting = position;
                    return Err(Error::postponed(index));
                }
                OnTruncate::Apply => {}
                OnTruncate::Fail => {
                    return Err(table.target.blame(Error::fatal(format!(
                        "{partition} offset {offset} says that its source table was truncated; set \
                         iceberg.tables.on-truncate to apply or skip"
                    ))));
                }
            }
        }
        Ok(())
    }
}

fn policy(table: &Committer) -> OnTruncate {
    table.target.config.keyed.as_ref().map_or(OnTruncate::Skip, |keyed| keyed.on_truncate)
}

fn picked(batch: &Batch, picks: Picks) -> Result<Batch> {
    let Some(picks) = picks else { return Ok(batch.clone()) };
    let mut is_picked = vec![false; batch.len()];
    picks.into_iter().for_each(|row| is_picked[row as usize] = true);
    batch.filter(&BooleanArray::from(is_picked))
}
