//! Loads the tables' offsets for a session, and carries out an operator's change of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use frazil_api::{Claim, Error, ErrorKind, Offsets, Result, TopicIds};
use frazil_iceberg_table::Table;
use iceberg::TableIdent;

use crate::checkpoint::Checkpoint;
use crate::commit::{Hold, land_empty};
use crate::committer::Committer;
use crate::config::{TableConfig, table_name};
use crate::ledger::{KnownTable, Ledger, OffsetChange};
use crate::session::Session;
use crate::tables::Tables;
use crate::target::Target;
use crate::{Shared, dead_letters, side_by_side};

pub(crate) async fn claim(shared: &Arc<Shared>, claim: &Claim) -> Result<Session> {
    shared.reports.forget_missing();
    let mut ledger = Ledger::load(&**shared.context.state()).await?;
    let targets = targets(shared, &ledger, &claim.witnesses);
    finish_change(shared, &mut ledger, &targets).await?;
    let stored = load_checkpoints(&targets).await?;
    let hold = Hold {
        epoch: newest_epoch(&ledger, &stored),
        partitions: claim.partitions.clone(),
        topic_ids: claim.topic_ids.clone(),
        names: Default::default(),
    };

    // A witness that is missing vouches for nothing, and is no table of ours.
    let is_ours = |target: &Target| target.uuid().is_some() || !shared.config.routing.is_open();
    let ours = targets.into_iter().zip(stored).filter(|(target, _)| is_ours(target));
    let committers = ours.map(async |(target, stored)| {
        let checkpoint = accept(&target, stored, &hold).await.map_err(|e| target.blame(e))?;
        target.try_options().await;
        Ok(Committer::new(target, Some(checkpoint)))
    });
    let committers = side_by_side(committers.collect()).await.into_iter().collect::<Result<_>>()?;
    let mut dead_letters = None;
    if let Some(name) = &shared.config.dead_letter_table {
        let target = Target::of_dead_letters(shared, name);
        let checkpoint = open_dead_letters(&target, &hold).await.map_err(|e| target.blame(e))?;
        dead_letters = Some(Committer::new(target, Some(checkpoint)));
    }
    let mut witnesses =
        claim.witnesses.iter().filter_map(|w| table_name(w.split_once('@')?.0).ok());
    let has_retired = witnesses.any(|name| shared.config.is_retired(&name));
    let tables = Tables::new(shared.clone(), hold, committers, dead_letters);
    Ok(Session::new(tables, ledger, has_retired, claim.surveyor.clone()))
}

/// The checkpoint from which a session goes on with a table, unless that would be a guess.
pub(crate) async fn accept(
    target: &Target,
    stored: Option<Checkpoint>,
    hold: &Hold,
) -> Result<Checkpoint> {
    hold.check_name(target)?;
    let checkpoint = stored.unwrap_or_else(|| Checkpoint::empty(hold.epoch));
    if checkpoint.epoch != hold.epoch || checkpoint.undoes_change {
        return Err(Error::fatal(
            "it missed a change of the connector's offsets, or was rolled back to before one; \
             alter the offsets again",
        ));
    }
    checkpoint.check_topics(&hold.topic_ids)?;
    if !target.shared.config.routing.is_open() {
        target.key()?;
    }
    if checkpoint.shows_rollback {
        record_rollback(target).await?;
    }
    Ok(checkpoint)
}

pub(crate) async fn alter_offsets(
    shared: &Arc<Shared>,
    starts: &Offsets,
    topic_ids: &TopicIds,
) -> Result<()> {
    let mut ledger = Ledger::load(&**shared.context.state()).await?;
    let targets = targets(shared, &ledger, &BTreeSet::new());
    finish_change(shared, &mut ledger, &targets).await?;
    let epoch = newest_epoch(&ledger, &load_checkpoints(&targets).await?) + 1;

    // The order is durable before any table follows it, so a crash cannot leave it half done.
    ledger.tables = known_tables(&targets);
    ledger.change = Some(OffsetChange::new(epoch, starts, topic_ids));
    ledger.save(&**shared.context.state()).await?;
    finish_change(shared, &mut ledger, &targets).await
}

/// The tables that exist, as the ledger lists them.
pub(crate) fn known_tables<'a>(targets: impl IntoIterator<Item = &'a Target>) -> Vec<KnownTable> {
    let known =
        targets.into_iter().map(|target| Some(KnownTable::new(&target.config, target.uuid()?)));
    known.flatten().collect()
}

/// No name that records can choose has an `@`.
pub(crate) fn witness_of(table: &TableConfig) -> String {
    format!("{}@{}", table.name, table.branch)
}

/// The tables that the config lists. If it lists none, those that records are known to have named.
pub(crate) fn targets(
    shared: &Arc<Shared>,
    ledger: &Ledger,
    witnesses: &BTreeSet<String>,
) -> Vec<Target> {
    let config = &shared.config;
    if let Some(listed) = config.routing.listed() {
        let tables = listed.into_iter().map(|name| config.options.of(name, None));
        return tables
            .map(|table| Target::new(shared, table.clone(), ledger.uuid(&table)))
            .collect();
    }
    let witnessed = witnesses.iter().filter_map(|text| Some((text.split_once('@')?, None)));
    let known = ledger.tables.iter().map(|t| ((t.name.as_str(), t.branch.as_str()), Some(t.uuid)));
    let is_wanted = |name: &TableIdent| {
        !config.is_retired(name) && config.dead_letter_table.as_ref() != Some(name)
    };
    let all: BTreeMap<_, _> = witnessed.chain(known).collect();
    let targets = all.into_iter().filter_map(|((name, branch), uuid)| {
        let name = table_name(name).ok().filter(is_wanted)?;
        Some(Target::new(shared, config.options.of(name, Some(branch)), uuid))
    });
    targets.collect()
}

async fn load_checkpoints(targets: &[Target]) -> Result<Vec<Option<Checkpoint>>> {
    let loads = targets.iter().map(async |target| {
        let read = |table: Option<Table>| table.map_or(Ok(None), |table| target.place.read(&table));
        target.load().await.and_then(read).map_err(|error| target.blame(error))
    });
    side_by_side(loads.collect()).await.into_iter().collect()
}

/// Dead letters never decide where reading resumes, so their table just follows the epoch.
async fn open_dead_letters(target: &Target, hold: &Hold) -> Result<Checkpoint> {
    target.fit(&dead_letters::schema()).await.map_err(|error| match error.kind() {
        ErrorKind::Record => Error::fatal(format!("cannot hold dead letters: {error}")),
        _ => error,
    })?;
    let follow = |table: &Table| {
        let stored = target.place.read(table)?;
        let outdated = stored.filter(|stored| stored.epoch != hold.epoch || stored.undoes_change);
        Ok(outdated.map(|mut stored| {
            stored.adopt(hold.epoch, &Offsets::new(), &hold.topic_ids);
            stored
        }))
    };
    let stored = target.place.read(&land_empty(target, follow).await?)?;
    let checkpoint = stored.unwrap_or_else(|| Checkpoint::empty(hold.epoch));
    checkpoint.check_topics(&hold.topic_ids).map(|()| checkpoint)
}

fn newest_epoch(ledger: &Ledger, stored: &[Option<Checkpoint>]) -> u64 {
    let epochs = stored.iter().flatten().map(|checkpoint| checkpoint.epoch);
    epochs.chain(ledger.change.as_ref().map(|change| change.epoch)).max().unwrap_or(0)
}

/// Has each known table adopt a pending change. That takes a snapshot: a property fences nobody.
async fn finish_change(shared: &Shared, ledger: &mut Ledger, targets: &[Target]) -> Result<()> {
    let Some(change) = ledger.change.as_mut().filter(|change| change.is_pending) else {
        return Ok(());
    };
    let starts = change.starts();
    for target in targets.iter().filter(|target| target.uuid().is_some()) {
        let adopt = |table: &Table| {
            let mut checkpoint = target.place.read(table)?.unwrap_or_default();
            Ok((checkpoint.epoch < change.epoch).then(|| {
                checkpoint.adopt(change.epoch, &starts, &change.topic_ids);
                checkpoint
            }))
        };
        land_empty(target, adopt).await.map_err(|error| target.blame(error))?;
    }
    change.is_pending = false;
    ledger.save(&**shared.context.state()).await
}

/// Until a snapshot says what is to be replayed, an outside expiry could erase the evidence.
async fn record_rollback(target: &Target) -> Result<()> {
    tracing::warn!(table = %target.config.name, "the table was rolled back; writing its records again");
    let unrecorded = |table: &Table| {
        let stored = target.place.read(table)?;
        Ok(stored.filter(|stored| stored.shows_rollback && !stored.undoes_change))
    };
    land_empty(target, unrecorded).await.map(drop)
}
