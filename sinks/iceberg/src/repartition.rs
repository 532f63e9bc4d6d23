//! The offsets of a table whose rows come through the repartition topic.
//!
//! Such a table has the records of its source up to their stored offsets, less those that lie in
//! that topic beyond its stored offsets there. So it may stop using the topic only once that is read.

use std::collections::BTreeSet;
use std::sync::Arc;

use frazil_api::internal::{Forward, Log};
use frazil_api::{Claim, Error, Offsets, Partition, Progress, Result, TopicIds};
use frazil_iceberg_table::Table;

use crate::Shared;
use crate::checkpoint::Checkpoint;
use crate::commit::{Hold, land_empty};
use crate::known::witness_of;
use crate::tables::Tables;
use crate::target::Target;

pub(crate) const DRAIN_FIRST: &str = "restore the config, run the connector with \
    repartition.drain=true until it has no lag on that topic, and then make the change";

/// Leaves the topic's offsets, marked as what they are, only to a table that it serves.
pub(crate) fn sort_out(target: &Target, checkpoint: &mut Checkpoint, partitions: Option<usize>) {
    match (&target.config.repartition_topic, &target.shared.config.options.repartition_topic) {
        (Some(topic), _) if checkpoint.repartition_topic().is_none_or(|own| own == &**topic) => {
            checkpoint.repartition_through(topic, partitions);
        }
        (_, Some(topic)) if checkpoint.repartition_topic() != Some(topic) => {
            checkpoint.forget(topic)
        }
        _ => {}
    }
}

/// A table that is emptied misses nothing of a topic that it no longer uses.
pub(crate) fn forget_former(target: &Target, checkpoint: &mut Checkpoint) {
    let current = target.config.repartition_topic.as_deref();
    let former = checkpoint.repartition_topic().filter(|topic| Some(*topic) != current);
    former.map(str::to_owned).iter().for_each(|topic| checkpoint.forget(topic));
}

/// The progress on one of the topic's partitions. Each record there is for one table.
pub(crate) fn progress(tables: &Tables, partition: &Partition, ordered: Option<i64>) -> Progress {
    let mut progress = Progress::default();
    (progress.is_routed, progress.has_retired_targets, progress.is_purged) = (true, true, true);
    let served =
        tables.active().into_iter().filter(|own| own.target.config.repartition_topic.is_some());
    served.for_each(|committer| progress.add_target(committer.next(partition).or(ordered)));
    if tables.shared.config.routing.is_open() {
        progress.add_target(ordered);
    }
    progress
}

/// The lowest offset of a source partition among the tables that have had rows through the topic.
pub(crate) fn lowest_forwarded(tables: &Tables, partition: &Partition) -> Option<i64> {
    let is_served = |own: &Checkpoint| {
        own.repartition_topic().is_some() && own.replay_until(partition).is_none()
    };
    let served = tables.active().into_iter().filter(|own| own.claimed().is_some_and(is_served));
    served.filter_map(|committer| committer.next(partition)).min()
}

/// Fails if records that were forwarded for the table would now be written directly as well.
pub(crate) fn check_forwarded(target: &Target, hold: &Hold) -> Result<()> {
    let has_forwarded = || hold.forwarded.contains(&Forward::tag(&witness_of(&target.config)));
    if target.config.repartition_topic.is_none() && has_forwarded() {
        return Err(Error::fatal(
            "a round that was never committed has forwarded records for it; restore the config and \
             let the connector commit, then drain it with repartition.drain=true, and then make the \
             change",
        ));
    }
    Ok(())
}

/// Has a table forget a topic that no longer serves it, and gives the table as it then is.
pub(crate) async fn follow(target: &Target, table: Table, hold: &Hold) -> Result<Table> {
    let former = |table: &Table| {
        let stored = target.place.read(table)?.unwrap_or_default();
        let Some(topic) = stored.repartition_topic() else { return Ok(None) };
        if stored.shows_rollback {
            return Err(Error::fatal(format!(
                "it was rolled back, and the records that came through topic {topic} cannot be told \
                 apart; undo the rollback, or stop the connector and reset its offsets with \
                 existing_rows=replace"
            )));
        }
        // More partitions would let a key's new records overtake its old ones.
        let is_resized =
            stored.spread_over().is_some_and(|then| Some(then) != hold.repartition_partitions);
        let is_other = target.config.repartition_topic.as_deref() != Some(topic);
        Ok((is_other || (is_resized && !target.shared.config.is_draining))
            .then(|| topic.to_owned()))
    };
    let (Some(topic), Some(log)) = (former(&table)?, &hold.log) else { return Ok(table) };
    if let Some(why) = unread(&**log, &topic).await? {
        // Another worker may have found the topic empty, and gone on to use it for other tables.
        let table = target.load_existing().await?;
        let refusal = match target.config.repartition_topic.as_deref() == Some(&topic) {
            true => format!(
                "topic {topic} has got more partitions while records were under way; run the \
                 connector with repartition.drain=true until it has no lag on that topic"
            ),
            false => format!("its rows came through topic {topic}, {why}"),
        };
        return former(&table)?.map_or(Ok(table), |_| Err(Error::fatal(refusal)));
    }
    let forget = |table: &Table| {
        let stored =
            target.place.read(table)?.filter(|own| own.repartition_topic() == Some(&topic));
        Ok(stored.map(|mut stored| {
            stored.forget(&topic);
            stored
        }))
    };
    land_empty(target, forget).await
}

/// How many partitions the topic has, if there is one.
pub(crate) async fn partitions(shared: &Shared, claim: &Claim) -> Result<Option<usize>> {
    let Some((topic, log)) =
        shared.config.options.repartition_topic.as_ref().zip(claim.log.as_ref())
    else {
        return Ok(None);
    };
    let found = log.survey(&BTreeSet::new()).await?.topics.get(topic).map(|own| own.ends.len());
    found.map(Some).ok_or_else(|| Error::retry(format!("topic {topic} cannot be read")))
}

/// Why the topic may hold records that no table has, and what to do.
async fn unread(log: &dyn Log, topic: &str) -> Result<Option<String>> {
    let partitions =
        log.survey(&BTreeSet::from([topic.into()])).await?.partitions(|name, _| name == topic);
    if partitions.is_empty() {
        let remedy =
            "if it had been read to its end with repartition.drain, create it again, empty";
        return Ok(Some(format!("which is gone or cannot be read; {remedy}")));
    }
    let floors = log.bookmarks(log.group(), &partitions).await?;
    let behind = log.bounds(&partitions).await?.into_iter().find(|(partition, bounds)| {
        floors.get(partition).map_or(0, |floor| floor.offset).max(bounds.earliest) < bounds.end
    });
    Ok(behind
        .map(|(partition, _)| format!("and {partition} is not read to its end; {DRAIN_FIRST}")))
}

/// Adds the topic's ends to an order that starts over, since what it holds is forwarded again.
pub(crate) async fn pass_over(
    shared: &Arc<Shared>,
    claim: &Claim,
    starts: &mut Offsets,
    topic_ids: &mut TopicIds,
) -> Result<()> {
    let Some((topic, log)) =
        shared.config.options.repartition_topic.as_ref().zip(claim.log.as_ref())
    else {
        return Ok(());
    };
    let partitions = log.survey(&BTreeSet::new()).await?.partitions(|name, _| name == &**topic);
    if !partitions.is_empty() {
        topic_ids.extend(log.topic_ids(&partitions).await?);
        starts.extend(
            log.bounds(&partitions).await?.into_iter().map(|(at, bounds)| (at, bounds.end)),
        );
    }
    Ok(())
}
