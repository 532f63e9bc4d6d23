//! Starts a session: loads the tables that the connector is known to have, with their offsets.

use std::sync::Arc;

use frazil_api::{Claim, Error, ErrorKind, Offsets, Result};
use frazil_iceberg_table::Table;

use crate::admission::accept;
use crate::checkpoint::{Checkpoint, Place};
use crate::commit::{Hold, land_empty};
use crate::committer::Committer;
use crate::config::table_name;
use crate::known::{load_all, newest_epoch, parse_witness, read_all, targets};
use crate::ledger::Ledger;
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
    let mut witnesses = claim.witnesses.iter().filter_map(|w| table_name(parse_witness(w)?.0).ok());
    let has_retired = witnesses.any(|name| shared.config.is_retired(&name));
    let tables = Tables::new(shared.clone(), hold, committers, dead_letters);
    Ok(Session::new(tables, ledger, has_retired, claim.surveyor.clone()))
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
