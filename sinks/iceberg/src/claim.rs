//! Loads the tables' offsets for a session, and refuses those that cannot be followed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use frazil_api::{Claim, Error, ErrorKind, Offsets, Result};
use frazil_iceberg_table::Table;
use iceberg::TableIdent;

use crate::checkpoint::{Checkpoint, Place};
use crate::commit::{Hold, land_empty};
use crate::committer::Committer;
use crate::config::{TableConfig, table_name};
use crate::ledger::{KnownTable, Ledger};
use crate::offsets::{order, succession, takeover};
use crate::session::Session;
use crate::tables::Tables;
use crate::target::Target;
use crate::{Shared, dead_letters, repartition, side_by_side};

pub(crate) async fn claim(shared: &Arc<Shared>, claim: &Claim) -> Result<Session> {
    shared.reports.forget_missing();
    let mut ledger = Ledger::load(&**shared.context.state()).await?;
    let targets = targets(shared, &ledger, &claim.witnesses);
    order::finish(shared, &mut ledger, &targets).await?;
    let mut tables = load_all(&targets).await?;
    let hold = Hold {
        epoch: newest_epoch(&ledger, &read_all(&targets, &tables, Place::read)?),
        partitions: claim.partitions.clone(),
        topic_ids: claim.topic_ids.clone(),
        log_range: succession::log_range(shared, claim).await?,
        old_group: takeover::old_group(shared, claim).to_owned(),
        log: claim.log.clone(),
        forwarded: claim.forwarded.clone(),
        repartition_partitions: repartition::partitions(shared, claim).await?,
        names: Default::default(),
    };
    takeover::inspect(shared, claim, &hold, &targets, &mut tables).await?;

    // A witness that is missing vouches for nothing, and is no table of ours.
    let is_ours = |target: &Target| target.uuid().is_some() || !shared.config.routing.is_open();
    let ours = targets.into_iter().zip(tables).filter(|(target, _)| is_ours(target));
    let committers = ours.map(async |(target, table)| {
        let checkpoint = accept(&target, table, &hold).await.map_err(|e| target.blame(e))?;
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
    table: Option<Table>,
    hold: &Hold,
) -> Result<Checkpoint> {
    hold.check_name(target)?;
    repartition::check_forwarded(target, hold)?;
    let mut stored = None;
    if let Some(table) = table {
        let table = repartition::follow(target, table, hold).await?;
        stored = target.place.read(&succession::follow(target, table, hold).await?)?;
    }
    let checkpoint = stored.unwrap_or_else(|| Checkpoint::empty(hold.epoch));
    if checkpoint.epoch != hold.epoch || checkpoint.undoes_change {
        remember(target).await?;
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

/// Adds a table that only other workers have met, so that the next change of offsets reaches it.
async fn remember(target: &Target) -> Result<()> {
    let add = |ledger: &mut Ledger| ledger.list(&[], &known_tables([target]));
    Ledger::update(&**target.shared.context.state(), add).await.map(drop)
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

pub(crate) async fn load_all(targets: &[Target]) -> Result<Vec<Option<Table>>> {
    let loads = targets.iter().map(async |target| target.load().await.map_err(|e| target.blame(e)));
    side_by_side(loads.collect()).await.into_iter().collect()
}

pub(crate) fn read_all(
    targets: &[Target],
    tables: &[Option<Table>],
    read: fn(&Place, &Table) -> Result<Option<Checkpoint>>,
) -> Result<Vec<Option<Checkpoint>>> {
    let each = targets.iter().zip(tables).map(|(target, table)| {
        let stored = table.as_ref().map_or(Ok(None), |table| read(&target.place, table));
        stored.map_err(|error| target.blame(error))
    });
    each.collect()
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
            stored.follow_order(hold.epoch, &Offsets::new(), &hold.topic_ids);
            stored
        }))
    };
    let stored = target.place.read(&land_empty(target, follow).await?)?;
    let checkpoint = stored.unwrap_or_else(|| Checkpoint::empty(hold.epoch));
    checkpoint.check_topics(&hold.topic_ids).map(|()| checkpoint)
}

pub(crate) fn newest_epoch(ledger: &Ledger, stored: &[Option<Checkpoint>]) -> u64 {
    let epochs = stored.iter().flatten().map(|checkpoint| checkpoint.epoch);
    epochs.chain(ledger.change.as_ref().map(|change| change.epoch)).max().unwrap_or(0)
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
