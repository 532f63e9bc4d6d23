//! The writer of a key: it holds rows back for a while, so as not to write those that are replaced.

use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::take::take_record_batch;
use frazil_api::{Distribution, Error, Exchange, Parcel, Result};
use frazil_iceberg_table::RowKey;
use frazil_iceberg_table::data::WrittenFile;

use super::files::{Files, Purpose};
use super::haul::Part;
use super::{FastMap, Lane};
use crate::committer::Committer;
use crate::report;
use crate::upsert::{Change, Changes, Kind, RowPlace, TableKey};

pub(super) const CHANGE_BYTES: usize = size_of::<Change>();
/// What a commit adds to that: the change's entry for the index.
const ENTRY_BYTES: usize = 32;

/// Keeps each change for the writer of its key, and sends the others on.
pub(super) fn spread(part: Part, exchange: &Exchange) -> Result<Option<Part>> {
    let Lane { table, spread, .. } = &part.lane;
    let (all, own) = (exchange.writers(), exchange.own());
    let (first, writers) = part.lane.writers(all);
    let mode = if spread.mode == Distribution::Forward { "forward" } else { "hash" };
    let distribution = report::Distribution {
        mode,
        writers,
        forwarded_partitions: None,
        gathered_partitions: None,
    };
    table.target.shared.reports.note_distribution(&table.target.config, distribution);
    if all == 1 || spread.mode == Distribution::Forward {
        return Ok(Some(part));
    }
    let mut shares = vec![(Vec::new(), Vec::new()); all];
    for mut change in part.changes {
        let (changes, rows) = &mut shares[(first + (change.key.1 % writers as u64) as usize) % all];
        if has_row(&change) {
            rows.push(std::mem::replace(&mut change.place.row, rows.len() as u32));
        }
        changes.push(change);
    }
    let mut kept = None;
    for (writer, (changes, rows)) in shares.into_iter().enumerate().filter(|(_, s)| !s.0.is_empty())
    {
        let rows = pick(&part.rows, rows)?;
        let share = Part {
            lane: part.lane.clone(),
            key: part.key.clone(),
            rows,
            changes,
            source: Default::default(),
        };
        match writer == own {
            true => kept = Some(share),
            false => exchange.send(writer, Parcel::new(share.rows.clone(), share)),
        }
    }
    Ok(kept)
}

#[derive(Default)]
pub(super) struct Collapser {
    /// By table.
    tables: FastMap<usize, Log>,
    held_bytes: usize,
    logged: usize,
}

/// One table's changes in this round.
struct Log {
    table: Arc<Committer>,
    key: Arc<TableKey>,
    held: Vec<Part>,
    /// Those whose rows have been passed on, with their positions here as tags.
    changes: Vec<Change>,
    files: Vec<WrittenFile>,
    staged: Vec<WrittenFile>,
}

impl Collapser {
    /// It holds about `limit` bytes of rows at most.
    pub(super) fn add(&mut self, part: Part, limit: usize, files: &mut Files) -> Result<()> {
        let table = &part.lane.table;
        let log = self.tables.entry(table.address()).or_insert_with(|| Log {
            table: table.clone(),
            key: part.key.clone(),
            held: Vec::new(),
            changes: Vec::new(),
            files: Vec::new(),
            staged: Vec::new(),
        });
        if log.key.identity != part.key.identity {
            return Err(table.target.blame(Error::reread("its key has changed")));
        }
        self.held_bytes += part.rows.get_array_memory_size() + part.changes.len() * CHANGE_BYTES;
        log.held.push(part);
        if self.held_bytes > limit { self.drain(files) } else { Ok(()) }
    }

    pub(super) fn memory_size(&self) -> usize {
        self.held_bytes + self.logged * CHANGE_BYTES
    }

    /// Passes on all the rows that it holds, except those that it knows to be replaced.
    pub(super) fn drain(&mut self, files: &mut Files) -> Result<()> {
        for log in self.tables.values_mut() {
            let held = std::mem::take(&mut log.held);
            let last = last_whole_changes(&held);
            for Part { lane, rows, changes, .. } in held {
                self.held_bytes -= rows.get_array_memory_size() + changes.len() * CHANGE_BYTES;
                self.logged += changes.len();
                let [mut whole, mut partial] = <[(Vec<u32>, Vec<u32>); 2]>::default();
                for change in changes {
                    let is_replaced =
                        last.get(&change.key).is_some_and(|&last| last > change.order);
                    if has_row(&change) && !is_replaced {
                        let (rows, tags) =
                            if change.kind == Kind::Row { &mut whole } else { &mut partial };
                        rows.push(change.place.row);
                        tags.push(log.changes.len() as u32);
                    }
                    log.changes.push(Change { place: RowPlace::NOWHERE, ..change });
                }
                for (purpose, (picks, tags)) in
                    [(Purpose::Upserts, whole), (Purpose::Staging, partial)]
                {
                    if !picks.is_empty() {
                        files.write_tagged(&lane, purpose, &pick(&rows, picks)?, tags)?;
                    }
                }
                files.keep_within_budget(self.held_bytes + self.logged * CHANGE_BYTES)?;
            }
        }
        Ok(())
    }

    /// Takes the finished files of rows that it has passed on.
    pub(super) fn add_files(&mut self, lane: &Lane, purpose: Purpose, files: Vec<WrittenFile>) {
        if let Some(log) = self.tables.get_mut(&lane.table.address()) {
            (if purpose == Purpose::Staging { &mut log.staged } else { &mut log.files })
                .extend(files);
        }
    }

    /// Hands the changes to their tables, once it has all their files.
    pub(super) fn end_round(&mut self) -> Result<()> {
        for Log { table, key, changes, mut files, staged, .. } in
            std::mem::take(self).tables.into_values()
        {
            let bytes = changes.len() * (CHANGE_BYTES + ENTRY_BYTES);
            let charge = table.target.shared.context.memory().charge(bytes);
            let changes = Changes::new(key, changes, &mut files, staged, table.gaps.all(), charge);
            table.add(files, Some(changes))?;
        }
        Ok(())
    }
}

/// By key, the order of the last change that needs no earlier row and cannot lose to one.
///
/// With versions there is none: only the commit, which knows the stored version, can tell.
fn last_whole_changes(parts: &[Part]) -> FastMap<RowKey, u64> {
    let is_unversioned = |part: &&Part| {
        part.lane.table.target.config.keyed.as_ref().is_some_and(|k| k.version_column.is_none())
    };
    let parts = parts.iter().filter(is_unversioned);
    let mut last = FastMap::default();
    last.reserve(parts.clone().map(|part| part.changes.len()).sum());
    for change in parts.flat_map(|part| &part.changes) {
        if matches!(change.kind, Kind::Row | Kind::Delete) {
            let order = last.entry(change.key).or_insert(0);
            *order = change.order.max(*order);
        }
    }
    last
}

fn has_row(change: &Change) -> bool {
    matches!(change.kind, Kind::Row | Kind::Partial(_))
}

/// `picks` must rise.
fn pick(rows: &RecordBatch, picks: Vec<u32>) -> Result<RecordBatch> {
    match picks.len() == rows.num_rows() {
        true => Ok(rows.clone()),
        false => Ok(take_record_batch(rows, &UInt32Array::from(picks))?),
    }
}
