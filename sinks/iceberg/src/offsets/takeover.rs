//! Goes on where the Apache or the Tabular sink has stopped.
//!
//! Those keep their offsets in a consumer group, before the files are in the table. So the group
//! can be trusted only if their control topic shows no files that are still waiting.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use frazil_api::internal::{Bookmark, Log};
use frazil_api::{Claim, Error, Offsets, Partition, Result};
use frazil_iceberg_table::Table;
use frazil_iceberg_takeover::{OldSink, Waiting};
use iceberg::TableIdent;
use iceberg::spec::SnapshotRef;

use super::succession;
use crate::Shared;
use crate::checkpoint::Checkpoint;
use crate::commit::{Hold, land_empty, land_turn};
use crate::config::Existing;
use crate::target::Target;

/// The group in which an old sink of the connector's name has kept its offsets.
pub(crate) fn old_group<'a>(shared: &'a Shared, claim: &'a Claim) -> &'a str {
    let own = claim.log.as_ref().map(|log| log.group());
    shared.config.takeover.group.as_deref().or(own).unwrap_or_default()
}

/// Fails unless reading can resume at the bookmarks that the connector has inherited. It leaves
/// `tables` as they are afterwards.
pub(crate) async fn inspect(
    shared: &Shared,
    claim: &Claim,
    hold: &Hold,
    targets: &[Target],
    tables: &mut [Option<Table>],
) -> Result<()> {
    let Some(log) = claim.log.as_ref().filter(|_| !claim.inherited.is_empty()) else {
        return Ok(());
    };
    let loaded =
        targets.iter().zip(tables).filter_map(|(target, table)| Some((target, table.as_mut()?)));
    let mut takeover = Takeover { shared, claim, hold, log, tables: loaded.collect() };
    let group = &hold.old_group;
    takeover.meet_strangers(group).await?;

    let has_offsets = claim.inherited.values().any(Option::is_some);
    if !has_offsets && group == log.group() {
        return Ok(());
    }
    let offsets = takeover.offsets_of(group).await?;
    if !offsets.keys().any(|partition| claim.inherited.contains_key(partition)) {
        return Ok(());
    }
    let has_run = takeover.check(group).await?;
    if has_run {
        takeover.catch_up(group, &offsets).await?;
    }
    takeover.copy(group, &offsets).await
}

/// Deals with a table that a record has named, if an old sink of another group has filled it.
pub(crate) async fn meet_named(target: &Target, table: Table, hold: &Hold) -> Result<Table> {
    let groups = groups(target, &table);
    let Some(stranger) = groups.first().filter(|_| !groups.contains(hold.old_group.as_str()))
    else {
        return Ok(table);
    };
    match target.shared.config.existing_rows {
        _ if target.place.read(&table)?.is_some() => Ok(table),
        Existing::Keep => Ok(table),
        Existing::Replace => replace(target, hold).await,
        Existing::Fail | Existing::Adopt if target.config.keyed.is_some() => Ok(table),
        Existing::Fail | Existing::Adopt => Err(Error::fatal(format!(
            "it already holds records from the Kafka Connect sink of group {stranger}; give the \
             connector that sink's name to go on from its offsets, or set \
             iceberg.tables.existing-rows to `replace` to empty the table first, or to `keep`"
        ))),
    }
}

/// Whether the table's branch has a snapshot of an old sink.
pub(super) fn has_written(target: &Target, table: &Table) -> bool {
    !groups(target, table).is_empty()
}

fn groups<'a>(target: &'a Target, table: &'a Table) -> BTreeSet<&'a str> {
    let topic = &target.shared.config.takeover.control_topic;
    table.ancestry(&target.place.branch).flat_map(|s| OldSink::groups_in(keys(s), topic)).collect()
}

async fn replace(target: &Target, hold: &Hold) -> Result<Table> {
    let refill = |table: &Table| match target.place.read(table)? {
        None => succession::refill(target, table, Checkpoint::empty(hold.epoch), hold).map(Some),
        Some(_) => Ok(None),
    };
    land_turn(target, refill).await
}

struct Takeover<'a> {
    shared: &'a Shared,
    claim: &'a Claim,
    hold: &'a Hold,
    log: &'a Arc<dyn Log>,
    /// Those that exist.
    tables: Vec<(&'a Target, &'a mut Table)>,
}

impl Takeover<'_> {
    /// A group's offsets for all the connector's partitions, apart from our own floors.
    async fn offsets_of(&self, group: &str) -> Result<Offsets> {
        let all =
            self.log.survey(&BTreeSet::new()).await?.partitions(|_, topic| topic.is_subscribed);
        let bookmarks = self.log.bookmarks(group, &all).await?.into_iter();
        Ok(bookmarks.filter(|(_, b)| b.note.is_empty()).map(|(p, b)| (p, b.offset)).collect())
    }

    /// Deals with tables that an old sink has filled, and whose offsets the connector lacks.
    async fn meet_strangers(&mut self, own_group: &str) -> Result<()> {
        for at in 0..self.tables.len() {
            let target = self.tables[at].0;
            let table = self.tables[at].1.clone();
            let groups = groups(target, &table);
            if groups.is_empty()
                || target.place.read(&table)?.is_some()
                || self.has_started(own_group).await?
            {
                continue;
            }
            for group in groups {
                let offsets = self.offsets_of(group).await?;
                // One that runs without such offsets reads other topics.
                if offsets.is_empty() && group != own_group && self.log.members(group).await? > 0 {
                    continue;
                }
                let met = self.meet(at, group, &offsets).await;
                met.map_err(|error| error.context(format_args!("table {}", table.name)))?;
            }
        }
        Ok(())
    }

    /// Whether the connector, or the sink that it replaces, has any offset.
    async fn has_started(&self, own_group: &str) -> Result<bool> {
        Ok(self.claim.inherited.len() < self.claim.partitions.len()
            || !self.offsets_of(own_group).await?.is_empty())
    }

    async fn meet(&mut self, at: usize, group: &str, offsets: &Offsets) -> Result<()> {
        let (target, hold) = (self.tables[at].0, self.hold);
        match self.shared.config.existing_rows {
            Existing::Keep => Ok(()),
            Existing::Fail if target.config.keyed.is_some() => Ok(()),
            Existing::Fail => Err(succession::held_already(format_args!(
                "records from the Kafka Connect sink of group {group}"
            ))),
            Existing::Adopt if offsets.is_empty() => Err(Error::fatal(format!(
                "group {group} has no offsets left to adopt; stop the connector and set its offsets"
            ))),
            Existing::Adopt => {
                self.check(group).await?;
                self.catch_up(group, offsets).await?;
                self.copy(group, offsets).await
            }
            Existing::Replace => {
                self.check_stopped(group).await?;
                *self.tables[at].1 = replace(target, hold).await?;
                Ok(())
            }
        }
    }

    /// Fails if the group's offsets may be ahead of the tables. Returns whether a sink has used it.
    async fn check(&self, group: &str) -> Result<bool> {
        let settings = &self.shared.config.takeover;
        let snapshots = self.tables.iter().flat_map(|(_, table)| table.metadata.snapshots());
        let named =
            snapshots.filter_map(|snapshot| OldSink::topic_in(keys(snapshot), group)).last();
        let old = OldSink { group, control_topic: named.unwrap_or(&settings.control_topic) };
        if !settings.is_checked {
            return Ok(named.is_some());
        }
        self.check_stopped(group).await?;
        let Some(found) = old.inspect(self.log, named.is_some()).await? else { return Ok(false) };
        for waiting in &found.waiting {
            if !self.is_committed(&old, waiting).await? {
                return Err(old.refusal(waiting, &found));
            }
        }
        Ok(named.is_some() || found.has_coordinated)
    }

    async fn check_stopped(&self, group: &str) -> Result<()> {
        if group != self.log.group() && self.log.members(group).await? > 0 {
            return Err(Error::fatal(format!(
                "the sink of group {group} is still running; stop it first"
            )));
        }
        Ok(())
    }

    /// The coordinator may have died between a table's commit and its own.
    async fn is_committed(&self, old: &OldSink<'_>, waiting: &Waiting) -> Result<bool> {
        let name = TableIdent::from_strs(&waiting.table).map_err(Error::fatal)?;
        let table = self.shared.catalog.load(&name).await.map_err(Error::retry)?;
        // The old sink would drop the files of a table that is gone.
        let Some(table) = table else { return Ok(true) };
        let mut summaries = table.metadata.snapshots().map(|s| &s.summary().additional_properties);
        Ok(summaries.any(|summary| old.has_committed(summary, waiting)))
    }

    /// Stores in the tables how far the old sink has filled them, at first or after a hand-back.
    async fn catch_up(&mut self, group: &str, offsets: &Offsets) -> Result<()> {
        let (epoch, ids) = (self.hold.epoch, &self.hold.topic_ids);
        let mut furthest = BTreeMap::<&Partition, Option<i64>>::new();
        for (target, table) in &self.tables {
            let stored = target.place.read(table)?.unwrap_or_default();
            for partition in offsets.keys() {
                let next = furthest.entry(partition).or_default();
                *next = stored.next(partition).max(*next);
            }
        }
        // The tables that prove it come last, so that the proof outlasts a crash.
        let (proving, others): (Vec<_>, Vec<_>) = self
            .tables
            .iter_mut()
            .partition(|(target, table)| has_written_since(target, table, group));
        if proving.is_empty() {
            return match furthest
                .into_iter()
                .find(|(p, next)| next.is_some_and(|next| next < offsets[p]))
            {
                None => Ok(()),
                Some((partition, _)) => Err(Error::fatal(format!(
                    "group {group} is at offset {} of {partition}, past the tables' offsets, and no \
                     snapshot tells whether the Kafka Connect sink has written those records; stop \
                     the connector, set its offsets and resume it",
                    offsets[partition]
                ))),
            };
        }
        for (target, table) in others.into_iter().chain(proving) {
            let move_up = |table: &Table| {
                let first =
                    || has_written_since(target, table, group).then(|| Checkpoint::empty(epoch));
                let stored = target.place.read(table)?.or_else(first);
                Ok(stored.and_then(|mut stored| stored.catch_up(offsets, ids).then_some(stored)))
            };
            **table = land_empty(target, move_up).await.map_err(|error| target.blame(error))?;
        }
        Ok(())
    }

    /// Gives our group the offsets of another, and has the host start again from those.
    async fn copy(&self, group: &str, offsets: &Offsets) -> Result<()> {
        let behind = self.claim.inherited.iter().filter_map(|(partition, own)| {
            let theirs = offsets.get(partition).filter(|theirs| Some(**theirs) > *own)?;
            Some((partition.clone(), Bookmark::new(*theirs, "")))
        });
        let bookmarks: BTreeMap<_, _> = behind.collect();
        if bookmarks.is_empty() {
            return Ok(());
        }
        self.log.save_bookmarks(&bookmarks).await?;
        Err(Error::retry(format!("taking over the offsets of group {group}")))
    }
}

fn keys(snapshot: &SnapshotRef) -> impl Iterator<Item = &str> {
    snapshot.summary().additional_properties.keys().map(String::as_str)
}

/// Whether the old sink has a later snapshot than the connector's last.
fn has_written_since(target: &Target, table: &Table, group: &str) -> bool {
    let last = target.place.snapshots(table).next().map(|own| own.snapshot_id());
    let mut later =
        table.ancestry(&target.place.branch).take_while(|s| Some(s.snapshot_id()) != last);
    later.any(|snapshot| OldSink::topic_in(keys(snapshot), group).is_some())
}
