//! One task's writer. It checks batches against every table first, and only then writes them.
//!
//! ```text
//! Batch -> route -> check -> Piece -> gather -> spread -+-> files -> Parquet
//!                   |                                   +-> exchange -> another writer's files
//!                   +-> haul (events, keyed) -> Part -> exchange -> collapse -> files
//! ```
//!
//! Pieces and parts for the repartition topic are [forwarded](forward) instead, as their records.

mod check;
mod collapse;
mod events;
mod files;
mod forward;
mod gather;
mod haul;
mod keyed;
mod pile;
mod rehearsal;
mod route;
mod slot;
mod spread;
mod tally;
mod template;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::RecordBatch;
use fail::fail_point;
use frazil_api::internal::Forward;
use frazil_api::{
    Batch, DeadLetter, Distribution, Error, Exchange, Parcel, Rejects, Result, SinkWriter,
};
use frazil_iceberg_table as table;
use frazil_iceberg_table::data::Layout;

use self::check::Checker;
use self::collapse::{CHANGE_BYTES, Collapser};
use self::files::{Files, Purpose};
use self::forward::Leaving;
use self::gather::Gatherer;
use self::haul::Part;
pub(crate) use self::rehearsal::{Outcome, Rehearsal};
use self::slot::Slot;
use self::spread::Spreader;
use self::tally::Tally;
use crate::committer::Committer;
use crate::config::Spread;
use crate::dead_letters::{self, Stored};
use crate::tables::Tables;

/// A round takes at least this many changes of keys, however short memory is.
const MIN_ROUND_CHANGES: usize = 20_000;

type FastMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

/// Some of a batch's rows, or all if none.
type Picks = Option<Vec<u32>>;

/// Rows that have passed every check.
struct Piece {
    lane: Lane,
    /// Pieces of other tables may share them.
    rows: Arc<Rows>,
    picks: Picks,
}

struct Rows {
    /// In the table's schema.
    values: RecordBatch,
    /// Each row's place in its fetch.
    indexes: Vec<u32>,
    /// The batch that they were made from, and which of its rows. Dead letters have none.
    source: Option<(Batch, Picks)>,
}

/// Where rows go, and how. Rows of one lane may share a batch.
#[derive(Clone)]
struct Lane {
    table: Arc<Committer>,
    layout: Arc<Layout>,
    spread: Spread,
}

/// It goes by addresses, so it is unique only while its lane is kept.
type LaneKey = ([usize; 2], Spread);

impl Lane {
    fn key(&self) -> LaneKey {
        ([self.table.address(), Arc::as_ptr(&self.layout).addr()], self.spread)
    }

    /// Its writers are so many in a row, from the first number on.
    fn writers(&self, all: usize) -> (usize, usize) {
        let first = Exchange::hash(self.table.target.config.name.to_string().as_bytes()) as usize;
        let count = self.spread.parallelism.filter(|_| self.spread.mode != Distribution::Forward);
        (first % all, count.map_or(all, |count| count.get().min(all)))
    }

    /// A failed write may have lost any row of the round, so the round must be read again.
    fn lost(&self, error: impl Into<table::Error>) -> Error {
        let error = error.into();
        let is_passing = error.kind != table::ErrorKind::Invalid;
        self.table.target.blame(if is_passing { Error::reread(error) } else { Error::fatal(error) })
    }
}

pub(crate) struct Writer {
    tables: Arc<Tables>,
    checker: Checker,
    gatherer: Gatherer,
    spreader: Spreader,
    collapser: Collapser,
    files: Files,
    tally: Tally,
    forwards: Vec<Forward>,
    dead_letters: Option<Slot>,
    stored_letters: Stored,
}

impl Writer {
    pub(crate) fn new(tables: &Arc<Tables>, exchange: Exchange) -> Self {
        let shared = &tables.shared;
        Self {
            tables: tables.clone(),
            checker: Checker::new(tables),
            gatherer: Gatherer::default(),
            spreader: Spreader::new(exchange, shared.config.commit_interval),
            collapser: Collapser::default(),
            files: Files::new(shared.context.memory().account(), shared.spilling.clone()),
            tally: Tally::default(),
            forwards: Vec::new(),
            dead_letters: tables.dead_letters.clone().map(Slot::new),
            stored_letters: Stored::default(),
        }
    }

    fn take(&mut self, pieces: Vec<Piece>) -> Result<()> {
        let Self { gatherer, spreader, files, .. } = self;
        let limit = files.share() / 3;
        gatherer.add(pieces, limit, &mut |lane, rows| spreader.spread(lane, rows, files))?;
        self.keep_within_budget()
    }

    fn take_changes(&mut self, part: Part) -> Result<()> {
        self.collapser.add(part, self.files.share() / 8, &mut self.files)
    }

    fn keep_within_budget(&mut self) -> Result<()> {
        self.files.keep_within_budget(self.gatherer.memory_size() + self.collapser.memory_size())
    }

    /// Changes stay in memory until their commit, so they may take a fifth of the writers' share.
    fn is_round_full(&self) -> bool {
        let room = self.files.share() * self.spreader.exchange.writers() / 5;
        self.tables.round_changes.load(Relaxed) >= MIN_ROUND_CHANGES.max(room / CHANGE_BYTES)
    }
}

impl SinkWriter for Writer {
    fn write(&mut self, batches: &[Batch], rejects: &mut dyn Rejects) -> Result<()> {
        if self.is_round_full() {
            return Err(Error::postponed(0));
        }
        let (mut pieces, parts) = self.checker.check(batches, rejects)?;
        fail_point!("writer.write", |_| Err(Error::reread("storage has no space left")));
        let is_leaving = |lane: &Lane| forward::is_leaving(lane, batches);
        pieces.iter().for_each(|piece| self.tally.add_piece(piece, is_leaving(&piece.lane)));
        let mut leaving = Leaving::default();
        for piece in pieces.extract_if(.., |piece| is_leaving(&piece.lane)) {
            leaving.add_piece(&piece)?;
        }
        for mut part in parts {
            self.tally.add_part(&part, is_leaving(&part.lane));
            if is_leaving(&part.lane) {
                leaving.add_part(&part);
                continue;
            }
            part.source = Default::default();
            self.tables.round_changes.fetch_add(part.changes.len(), Relaxed);
            collapse::spread(part, &self.spreader.exchange)?
                .map_or(Ok(()), |own| self.take_changes(own))?;
        }
        self.forwards = leaving.finish();
        self.take(pieces)
    }

    fn take_forwards(&mut self) -> Vec<Forward> {
        std::mem::take(&mut self.forwards)
    }

    fn keep_dead_letters(&mut self, letters: &[DeadLetter<'_>]) -> Result<()> {
        self.tally.rejected += letters.len() as u64;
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
        let (values, misfits) = plan.projection.apply(&rows)?;
        if let Some(misfit) = misfits.values().next() {
            let why = format!("cannot hold a dead letter: {}", misfit.why);
            return Err(table.target.blame(Error::fatal(why)));
        }
        let rows = Rows {
            values,
            indexes: new.iter().map(|letter| letter.index as u32).collect(),
            source: None,
        };
        let lane = Lane { spread: table.target.config.spread, layout: plan.layout, table };
        self.take(vec![Piece { lane, rows: rows.into(), picks: None }])
    }

    fn receive(&mut self, parcel: Parcel) -> Result<()> {
        match parcel.label.downcast::<Part>() {
            Ok(part) => self.take_changes(*part)?,
            Err(label) => {
                let lost = || Error::fatal("a parcel has lost its label");
                self.files.write(label.downcast_ref().ok_or_else(lost)?, &parcel.rows)?;
            }
        }
        self.keep_within_budget()
    }

    fn relieve(&mut self) -> Result<()> {
        if !self.tables.shared.context.memory().is_exceeded() {
            return Ok(());
        }
        self.collapser.drain(&mut self.files)?;
        self.keep_within_budget()
    }

    fn hand_over(&mut self) -> Result<()> {
        let Self { gatherer, spreader, files, .. } = self;
        gatherer.drain(&mut |lane, rows| spreader.spread(lane, rows, files))?;
        spreader.share_traffic();
        self.checker.end_round();
        self.tables.round_changes.store(0, Relaxed);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.spreader.end_round();
        self.tally.flush(&self.tables);
        self.collapser.drain(&mut self.files)?;
        self.files.flush(|lane, purpose, files| {
            if purpose == Purpose::Appends {
                return lane.table.add(files, None);
            }
            self.collapser.add_files(lane, purpose, files);
            Ok(())
        })?;
        self.collapser.end_round()
    }
}
