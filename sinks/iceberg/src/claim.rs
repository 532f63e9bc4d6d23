//! Loads the tables' offsets for a session, and carries out an operator's change of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use frazil_api::{Error, Offsets, Partition, Result, TopicIds};
use frazil_iceberg_table::{Append, Table};
use futures::future::try_join_all;

use crate::Shared;
use crate::checkpoint::Checkpoint;
use crate::commit::{self, Committer, Hold};
use crate::ledger::{KnownTable, Ledger, OffsetChange};
use crate::session::Session;
use crate::target::Target;

pub(crate) async fn claim(
    shared: &Arc<Shared>,
    partitions: &BTreeSet<Partition>,
    topic_ids: &TopicIds,
) -> Result<Session> {
    let mut ledger = Ledger::load(&**shared.context.state()).await?;
    let targets = targets(shared, &ledger);
    finish_change(shared, &mut ledger, &targets).await?;
    let stored = load_checkpoints(&targets).await?;
    let epoch = newest_epoch(&ledger, &stored);

    let mut committers = Vec::new();
    for (target, stored) in targets.into_iter().zip(stored) {
        let checkpoint = stored.unwrap_or_else(|| Checkpoint::empty(epoch));
        if checkpoint.epoch != epoch || checkpoint.undoes_change {
            return Err(target.blame(Error::fatal(
                "it missed a change of the connector's offsets, or was rolled back to before \
                 one; alter the offsets again",
            )));
        }
        checkpoint.check_topics(topic_ids).map_err(|error| target.blame(error))?;
        if checkpoint.shows_rollback {
            record_rollback(&target).await.map_err(|error| target.blame(error))?;
        }
        warn_of_other_partitioning(&target);
        committers.push(Arc::new(Committer::new(target, checkpoint)));
    }
    let hold = Hold { epoch, partitions: partitions.clone(), topic_ids: topic_ids.clone() };
    Ok(Session::new(shared.clone(), hold, committers, ledger))
}

pub(crate) async fn alter_offsets(
    shared: &Arc<Shared>,
    starts: &Offsets,
    topic_ids: &TopicIds,
) -> Result<()> {
    let mut ledger = Ledger::load(&**shared.context.state()).await?;
    let targets = targets(shared, &ledger);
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

fn targets(shared: &Arc<Shared>, ledger: &Ledger) -> Vec<Target> {
    shared
        .config
        .tables
        .iter()
        .map(|table| Target::new(shared, table, ledger.uuid(table)))
        .collect()
}

async fn load_checkpoints(targets: &[Target]) -> Result<Vec<Option<Checkpoint>>> {
    try_join_all(targets.iter().map(|target| async move {
        let read = |table: Option<Table>| table.map_or(Ok(None), |table| target.place.read(&table));
        target.load().await.and_then(read).map_err(|error| target.blame(error))
    }))
    .await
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
        let append = &mut Append::new(&target.place.branch, Vec::new());
        commit::land(target, append, adopt).await.map_err(|error| target.blame(error))?;
    }
    change.is_pending = false;
    ledger.save(&**shared.context.state()).await
}

/// Until a snapshot says what is to be replayed, an outside expiry could erase the evidence.
async fn record_rollback(target: &Target) -> Result<()> {
    tracing::warn!(table = %target.config.name, "the table was rolled back; writing its records again");
    let unrecorded = |table: &Table| {
        Ok(target
            .place
            .read(table)?
            .filter(|stored| stored.shows_rollback && !stored.undoes_change))
    };
    commit::land(target, &mut Append::new(&target.place.branch, Vec::new()), unrecorded).await
}

fn warn_of_other_partitioning(target: &Target) {
    let (wanted, Some(layout)) = (&target.config.partition_by.0, target.layout()) else { return };
    let actual = layout.spec().fields().iter();
    let actual =
        actual.map(|field| (layout.schema().name_by_field_id(field.source_id), field.transform));
    if !wanted.is_empty()
        && !actual.eq(wanted.iter().map(|(column, by)| (Some(column.as_str()), *by)))
    {
        let table = &target.config.name;
        tracing::warn!(%table, "the table keeps its own partitioning: partition-by applies at creation");
    }
}
