//! When upkeep runs, and on which worker. [`run`] has its steps.

mod clean;
mod merge;
mod pace;
mod rewrite;
mod run;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::Instant;

use frazil_api::{Maintenance, Partition, Result};
use frazil_iceberg_table::Table;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::AbortHandle;
use tracing::Instrument;
use uuid::Uuid;

pub(crate) use self::run::Run;
use self::run::{Occasion, run};
use crate::definition::CREATED_BY;
use crate::ledger::Ledger;
use crate::tables::Tables;
use crate::target::Target;
use crate::{Shared, known};

/// A table's steward is chosen among the partitions that so many of its last commits have moved.
const LATE_COMMITS: usize = 16;

/// A connector's upkeep. It outlasts sessions, so that rebalances do not put it off for ever.
#[derive(Default)]
pub(crate) struct Upkeep {
    /// It is shared with the worker's other connectors.
    turn: Arc<tokio::sync::Mutex<()>>,
    session: Mutex<Weak<Tables>>,
    schedule: Mutex<Option<AbortHandle>>,
    /// When each table was last searched for orphans.
    searched: Mutex<HashMap<Uuid, Instant>>,
    /// Files that could not be compacted, or only to no avail. They are left alone until then.
    spared: Mutex<HashMap<Arc<str>, Instant>>,
}

impl Upkeep {
    pub(crate) fn new(turn: Arc<tokio::sync::Mutex<()>>) -> Self {
        Self { turn, ..Self::default() }
    }

    /// Keeps up the tables of this session for as long as it lasts.
    pub(crate) fn follow(&self, tables: &Arc<Tables>) {
        *self.session.lock() = Arc::downgrade(tables);
        if tables.shared.config.maintenance.is_enabled != Some(false) {
            let start = || tokio::spawn(on_schedule(tables.shared.clone()).in_current_span());
            self.schedule.lock().get_or_insert_with(|| start().abort_handle());
        }
    }

    pub(crate) fn has_session(&self) -> bool {
        self.session.lock().strong_count() > 0
    }

    pub(crate) fn stop(&self) {
        self.schedule.lock().iter().for_each(AbortHandle::abort);
    }

    /// The tables of the session, or else those that the connector is known to have.
    pub(crate) async fn targets(&self, shared: &Arc<Shared>) -> Vec<Arc<Target>> {
        if let Some((targets, _)) = self.in_session() {
            return targets;
        }
        let ledger = Ledger::load(&**shared.context.state()).await.unwrap_or_default();
        let dead_letters = shared.config.dead_letter_table.iter();
        let dead_letters = dead_letters.map(|name| Target::of_dead_letters(shared, name));
        known::targets(shared, &ledger, &BTreeSet::new())
            .into_iter()
            .chain(dead_letters)
            .map(Arc::new)
            .collect()
    }

    fn in_session(&self) -> Option<(Vec<Arc<Target>>, BTreeSet<Partition>)> {
        let tables = self.session.lock().upgrade()?;
        let committers = tables.active().into_iter().chain(tables.dead_letters.clone());
        Some((
            committers.map(|committer| committer.target.clone()).collect(),
            tables.hold.partitions.clone(),
        ))
    }
}

async fn on_schedule(shared: Arc<Shared>) {
    let mut ticks = tokio::time::interval(shared.config.maintenance.interval);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    ticks.tick().await;
    loop {
        ticks.tick().await;
        for target in shared.upkeep.in_session().map(|(targets, _)| targets).unwrap_or_default() {
            let _turn = shared.upkeep.turn.lock().await;
            let Some((_, partitions)) = shared.upkeep.in_session() else { break };
            // Ingestion reports a table that cannot be loaded.
            if let Ok(Some(table)) = target.load().await
                && is_ours(&shared, &table)
                && is_steward(&target, &table, &partitions).unwrap_or(false)
            {
                run(&target, Occasion::Schedule).await;
            }
        }
    }
}

/// Gives none if the connector has no table of the name that is asked for.
pub(crate) async fn on_request(shared: &Arc<Shared>, request: &Maintenance) -> Option<Vec<Value>> {
    let mut targets = shared.upkeep.targets(shared).await;
    if let Some(name) = &request.target {
        targets.retain(|target| target.config.name.to_string() == *name);
        targets.first()?;
    }
    shared.upkeep.spared.lock().retain(|_, _| request.is_dry_run);
    let mut runs = Vec::new();
    for target in targets {
        let _turn = shared.upkeep.turn.lock().await;
        runs.push(json!(match target.load().await {
            Ok(None) => Run::skipped(&target, "it does not exist yet"),
            Ok(Some(table)) if request.target.is_none() && !is_ours(shared, &table) => Run::skipped(
                &target,
                "Frazil did not create it, or AWS keeps it up; name it as table, or set iceberg.maintenance.enabled=true",
            ),
            _ if request.is_dry_run => run(&target, Occasion::DryRun).await,
            _ => run(&target, Occasion::Request).await,
        }));
    }
    Some(runs)
}

fn is_ours(shared: &Shared, table: &Table) -> bool {
    // AWS keeps up the tables in its table buckets, whose files cannot be listed.
    let is_managed = table
        .metadata
        .location()
        .split('/')
        .nth(2)
        .is_some_and(|bucket| bucket.ends_with("--table-s3"));
    shared.config.maintenance.is_enabled == Some(true)
        || (table.property(CREATED_BY).is_some() && !is_managed)
}

/// Whether we hold the partition whose owner is to keep the table up. All workers work that out
/// alike from the table. It is one that has had records of late, so its owner knows the table.
fn is_steward(target: &Target, table: &Table, held: &BTreeSet<Partition>) -> Result<bool> {
    let moved = target.place.lately_moved(table, LATE_COMMITS)?;
    let rank = |partition: &&Partition| {
        crc32fast::hash(format!("{partition} of {}", table.metadata.uuid()).as_bytes())
            .wrapping_mul(0x9e37_79b9)
    };
    Ok(match moved.iter().min_by_key(rank) {
        Some(steward) => held.contains(steward),
        None => held.iter().any(|partition| partition.index == 0),
    })
}
