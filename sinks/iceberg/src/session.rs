//! The sink's hold on a set of partitions, across all its tables.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use frazil_api::{
    Error, ErrorKind, Exchange, Offsets, Partition, Progress, Result, SinkSession, SinkWriter,
    Surveyor, async_trait,
};
use parking_lot::Mutex;

use crate::committer::Committer;
use crate::config::{Routing, table_name};
use crate::known::{known_tables, witness_of};
use crate::ledger::{KnownTable, Ledger, Order};
use crate::processing::Harvest;
use crate::tables::Tables;
use crate::write::Writer;
use crate::{offsets, repartition, side_by_side};

/// The most tables without new rows that one round looks at. They take turns.
const MAX_IDLE_CHECKS: usize = 100;
/// The most tables that one error names.
const MAX_NAMED: usize = 3;

pub(crate) struct Session {
    tables: Arc<Tables>,
    /// The lookout has only a weak hold on it.
    _surveyor: Option<Arc<dyn Surveyor>>,
    /// Where an operator last ordered partitions to start.
    ordered_starts: Offsets,
    /// The tables that it last had the ledger list.
    recorded: tokio::sync::Mutex<Vec<KnownTable>>,
    /// Whether a witness of the claim is retired.
    has_retired: bool,
    can_go_on: AtomicBool,
    /// The ends of the last commit, if it failed.
    failed_ends: Mutex<Option<Offsets>>,
}

impl Session {
    pub(crate) fn new(
        tables: Tables,
        ledger: Ledger,
        has_retired: bool,
        surveyor: Option<Arc<dyn Surveyor>>,
    ) -> Self {
        let ordered_starts = ledger.change.as_ref().map(Order::starts).unwrap_or_default();
        let tables = Arc::new(tables);
        tables.shared.lookout.follow(surveyor.as_ref());
        tables.shared.upkeep.follow(&tables);
        Self {
            tables,
            _surveyor: surveyor,
            ordered_starts,
            recorded: ledger.tables.into(),
            has_retired,
            can_go_on: false.into(),
            failed_ends: None.into(),
        }
    }

    fn routing(&self) -> &Routing {
        &self.tables.shared.config.routing
    }

    /// A table's commit processors also hear of the records that have gone elsewhere.
    fn share_harvest(&self, committers: &[Arc<Committer>]) {
        let Harvest { rows, rejected } = std::mem::take(&mut *self.tables.harvest.lock());
        let rows = rows.map(Arc::new);
        for committer in committers {
            committer.evidence.lock().add_round(
                rows.clone(),
                rejected,
                &committer.target.processors,
            );
        }
    }

    /// Takes up the tables that records have named on the cluster's other workers, since their
    /// watermarks wait for our partitions too. One that is in trouble waits for the next round.
    async fn meet_known_tables(&self) {
        let Tables { shared, hold, .. } = &*self.tables;
        if !(self.routing().is_open() && shared.context.local_rules().is_in_cluster) {
            return;
        }
        let Ledger { tables, .. } =
            Ledger::load(&**shared.context.state()).await.unwrap_or_default();
        let known = tables.iter().filter_map(|known| {
            self.tables.find(table_name(&known.name).ok()?, Some(&known.branch)).ok()
        });
        let strangers = known.filter(|own| own.claimed().is_none() && !own.is_set_aside());
        let meetings = strangers.take(MAX_IDLE_CHECKS).map(async |own| own.meet(hold).await);
        for error in side_by_side(meetings.collect()).await.into_iter().filter_map(Result::err) {
            tracing::debug!("cannot take up another worker's table: {error}");
        }
    }

    /// Every table is known before any gets this round's rows, so that a restart finds them all.
    async fn record_tables(&self, committers: &[Arc<Committer>]) -> Result<()> {
        let mut recorded = self.recorded.lock().await;
        let mut tables = known_tables(committers.iter().map(|committer| &*committer.target));
        tables.sort();
        if tables != *recorded {
            let state = &**self.tables.shared.context.state();
            Ledger::update(state, |ledger| ledger.list(&recorded, &tables)).await?;
            *recorded = tables;
        }
        Ok(())
    }
}

#[async_trait]
impl SinkSession for Session {
    fn epoch(&self) -> u64 {
        self.tables.hold.epoch
    }

    fn progress(&self, partition: &Partition) -> Progress {
        let ordered = self.ordered_starts.get(partition).copied();
        if self.tables.shared.config.options.is_repartition_topic(&partition.topic) {
            return repartition::progress(&self.tables, partition, ordered);
        }
        let targets = self.tables.active().into_iter().map(|committer| {
            let rolled_back =
                committer.claimed().and_then(|claimed| claimed.replay_until(partition));
            (committer.next(partition), rolled_back)
        });
        let mut progress = offsets::progress(self.routing(), &targets.collect::<Vec<_>>(), ordered);
        progress.has_retired_targets = self.has_retired;
        if !progress.is_routed {
            progress.lowest_forwarded = repartition::lowest_forwarded(&self.tables, partition);
        }
        progress
    }

    fn witness(&self, partition: &Partition) -> Option<String> {
        let committers = self.routing().is_open().then(|| self.tables.active())?;
        let stored = committers.iter().filter_map(|c| Some((c.next(partition)?, &c.target.config)));
        stored.max_by_key(|(next, _)| *next).map(|(_, table)| witness_of(table))
    }

    fn writer(&self, exchange: Exchange) -> Box<dyn SinkWriter> {
        Box::new(Writer::new(&self.tables, exchange))
    }

    async fn commit(&self, read: Range<&Offsets>) -> Result<()> {
        let could_go_on = self.can_go_on.swap(false, Relaxed);
        self.meet_known_tables().await;
        self.tables.forget_missing();
        let committers = self.tables.active();
        let hold = &self.tables.hold;
        self.share_harvest(&committers);
        self.record_tables(&committers).await?;
        // A table that has passed a record never judges it again, so its letter must be in first.
        if let Some(dead_letters) = &self.tables.dead_letters {
            dead_letters.commit(hold, read.clone(), None).await?;
        }

        let (mut idle, mut due): (Vec<_>, Vec<_>) = committers.iter().partition(|c| c.is_idle());
        idle.sort_by_cached_key(|committer| committer.target.seen_at());
        let is_retry =
            self.failed_ends.lock().as_ref() == Some(read.end) && !due.is_empty() && could_go_on;
        if !is_retry {
            due.extend(idle.drain(..idle.len().min(MAX_IDLE_CHECKS)));
        }
        idle.iter().for_each(|committer| committer.target.mark_stale());

        self.tables.shared.lookout.note(read.end);
        let survey = self.tables.shared.lookout.survey().await;
        let commits =
            due.iter().map(|committer| committer.commit(hold, read.clone(), survey.as_ref()));
        let outcomes = side_by_side(commits.collect()).await;
        self.tables.shared.pacing.end_round();
        let errors: Vec<Error> = outcomes.into_iter().filter_map(Result::err).collect();
        // If all fail, the catalog is away. A lone table proves nothing if records may name others.
        let is_lone = due.len() == 1 && self.routing().is_open();
        let can_go_on = errors.len() < due.len() || is_lone || is_retry;
        self.can_go_on.store(can_go_on, Relaxed);
        *self.failed_ends.lock() = (!errors.is_empty()).then(|| read.end.clone());
        gravest(errors).map_or(Ok(()), Err)
    }

    fn can_go_on(&self) -> bool {
        self.can_go_on.load(Relaxed)
    }
}

/// The errors of the kind that decides what happens next, as one.
fn gravest(mut errors: Vec<Error>) -> Option<Error> {
    let kind = errors.iter().map(Error::kind).max_by_key(|kind| match kind {
        ErrorKind::Retry => 0,
        ErrorKind::Reread => 1,
        _ => 2,
    })?;
    errors.retain(|error| error.kind() == kind);
    let mut texts: Vec<String> = errors.iter().take(MAX_NAMED).map(Error::to_string).collect();
    if errors.len() > MAX_NAMED {
        texts.push(format!("and {} more, which the tables route shows", errors.len() - MAX_NAMED));
    }
    Some(Error::new(kind, texts.join("; ")))
}
