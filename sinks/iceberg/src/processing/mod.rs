//! Runs commit processors: carries what their accumulators have gathered from the writers to each
//! table's commit, and their entries into its snapshot.

mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Instant;

use frazil_api::{
    Accumulators, Commit, Entries, Offsets, Partition, Position, Processors, Result, Survey,
    Surveyor,
};
use frazil_iceberg_table::Table;
use parking_lot::Mutex;

pub(crate) use self::state::Branch;
use crate::Shared;
use crate::config::TableConfig;
use crate::notes::Notes;
use crate::target::Target;
use crate::watermark::Watermark;

/// A table that has missed more rounds than this gets them as one.
const MAX_ROUNDS: usize = 128;

pub(crate) fn processors(shared: &Shared, config: &TableConfig) -> Processors {
    let Some(options) = config.watermark.clone() else { return Processors::default() };
    let added = shared.context.commit_processors().iter().map(|make| make());
    [Watermark::new(shared.context.connector(), options).into()].into_iter().chain(added).collect()
}

/// What a connector has seen of its source, in any session.
#[derive(Default)]
pub(crate) struct Lookout {
    /// For each partition, how far it has been read, and since when.
    positions: Mutex<BTreeMap<Partition, (i64, Instant)>>,
    watched_topics: Mutex<BTreeSet<Arc<str>>>,
    /// It outlasts a session for as long as the connector keeps its place, as through a pause.
    surveyor: Mutex<Option<Weak<dyn Surveyor>>>,
}

impl Lookout {
    pub(crate) fn follow(&self, surveyor: Option<&Arc<dyn Surveyor>>) {
        *self.surveyor.lock() = surveyor.map(Arc::downgrade);
    }

    /// Notes how far a round has read.
    pub(crate) fn note(&self, ends: &Offsets) {
        let mut positions = self.positions.lock();
        for (partition, &end) in ends {
            if positions.get(partition).is_none_or(|(before, _)| *before != end) {
                positions.insert(partition.clone(), (end, Instant::now()));
            }
        }
    }

    pub(crate) async fn survey(&self) -> Option<Survey> {
        let (surveyor, others) =
            (self.surveyor.lock().as_ref()?.upgrade()?, self.watched_topics.lock().clone());
        let survey = surveyor.survey(&others).await;
        survey.inspect_err(|error| tracing::warn!("watermarks cannot advance: {error}")).ok()
    }

    fn positions(&self, ends: &Offsets) -> BTreeMap<Partition, Position> {
        let known = self.positions.lock();
        let each = ends.iter().map(|(partition, &end)| {
            let since = known.get(partition).filter(|(at, _)| *at == end);
            (
                partition.clone(),
                Position::new(end, since.map(|(_, since)| since.elapsed()).unwrap_or_default()),
            )
        });
        each.collect()
    }
}

/// What writers have gathered: the rows of one table or of all, and a count of rejected records.
#[derive(Default)]
pub(crate) struct Harvest {
    pub rows: Option<Accumulators>,
    pub rejected: u64,
}

impl Harvest {
    pub(crate) fn add(&mut self, rows: &Accumulators, processors: &Processors) {
        self.rows.get_or_insert_with(|| processors.accumulators()).merge(rows);
    }
}

/// All that one table's processors have yet to see committed.
#[derive(Default)]
pub(crate) struct Evidence {
    pub own: Harvest,
    /// The rows of all tables, by round.
    source: Vec<Arc<Accumulators>>,
    withheld: Vec<Entries>,
    empties_table: bool,
}

impl Evidence {
    /// That of a commit which adds no rows.
    pub(crate) fn of_no_rows(empties_table: bool) -> Self {
        Self { empties_table, ..Self::default() }
    }

    pub(crate) fn add_round(
        &mut self,
        rows: Option<Arc<Accumulators>>,
        rejected: u64,
        processors: &Processors,
    ) {
        self.own.rejected += rejected;
        self.source.extend(rows);
        if self.source.len() > MAX_ROUNDS {
            let mut all = processors.accumulators();
            self.source.drain(..).for_each(|round| all.merge(&round));
            self.source.push(all.into());
        }
    }

    /// The entries of a commit to this version of the table, which reaches the offsets `ends`.
    pub(crate) fn entries(
        &self,
        target: &Target,
        table: &Table,
        epoch: u64,
        ends: &Offsets,
        survey: Option<&Survey>,
    ) -> Result<Vec<Entries>> {
        let shared = &target.shared;
        let branch = Branch::new(&target.place, table);
        let mut positions = shared.lookout.positions(ends);
        let repartition_topic = target.config.repartition_topic.as_deref();
        if repartition_topic.is_none() {
            positions.retain(|partition, _| {
                !shared.config.options.is_repartition_topic(&partition.topic)
            });
        }
        let mut commit = Commit::new(shared.context.connector(), epoch, &branch);
        (commit.positions, commit.survey, commit.rejected) =
            (&positions, survey, self.own.rejected);
        (commit.empties_table, commit.repartition_topic) = (self.empties_table, repartition_topic);
        commit.goes_by_topic = shared.config.routing.goes_by_topic();
        let none = target.processors.accumulators();
        let rows = self.own.rows.as_ref().unwrap_or(&none);
        let entries = target.processors.process(commit, rows, &self.source, &self.withheld)?;
        let watched = entries.iter().flat_map(|entries| &entries.watched_topics).cloned();
        shared.lookout.watched_topics.lock().extend(watched);
        Ok(entries)
    }

    /// Keeps entries that were not worth a commit, in the place of the rounds that they are about.
    pub(crate) fn withhold(&mut self, entries: Vec<Entries>) {
        self.source.clear();
        self.withheld = entries;
    }
}

/// Adds entries to a snapshot. The sink's own are not theirs to replace.
pub(crate) fn note(entries: Vec<Entries>, branch: &str, notes: Notes) -> Notes {
    let mut all =
        Notes { checkpoint: notes.checkpoint, of_others: notes.of_others, ..Notes::default() };
    for entries in entries {
        all.summary.extend(entries.summary);
        all.properties.extend(entries.properties);
        entries.kept.into_iter().for_each(|(key, value)| all.set(&key, branch, value));
    }
    all.summary.extend(notes.summary);
    all.properties.extend(notes.properties);
    all
}

/// Tells a table's processors of the snapshot that has landed.
pub(crate) fn announce(target: &Target, table: &Table, snapshot_id: i64) {
    if let Some(snapshot) = table.metadata.snapshot_by_id(snapshot_id) {
        let summary = snapshot.summary().additional_properties.clone().into_iter().collect();
        target.processors.committed(snapshot_id, &summary);
    }
}
