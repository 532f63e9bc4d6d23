//! A connector that meets a table in which another one has written its topics.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::Range;

use frazil_api::{Claim, Error, Partition, Result, TopicIds};
use frazil_iceberg_table::Table;

use crate::Shared;
use crate::checkpoint::{Checkpoint, Place, connectors};
use crate::commit::{Hold, LogRange, Turn, land_turn};
use crate::config::Existing;
use crate::target::Target;

/// Does what the config says about such rows, and gives the table as it then is.
pub(crate) async fn follow(target: &Target, table: Table, hold: &Hold) -> Result<Table> {
    match decide(target, &table, hold)? {
        None => Ok(table),
        Some(_) => land_turn(target, |table| decide(target, table, hold)).await,
    }
}

fn decide(target: &Target, table: &Table, hold: &Hold) -> Result<Option<Turn>> {
    let own = target.place.read(table)?.unwrap_or_else(|| Checkpoint::empty(hold.epoch));
    let new = new_topics(&own, hold);
    if new.is_empty() {
        return Ok(None);
    }
    let others = Others::of(target, table);
    let ids = &hold.topic_ids;
    let held = others.holdings(ids).filter(|(_, partition, _)| new.contains(&*partition.topic));
    let held: BTreeSet<_> = held.map(|(name, partition, _)| (partition.topic, name)).collect();
    let Some((topic, predecessor)) = held.first() else { return Ok(None) };

    let mut turn = Turn { of_others: others.handing_over(&new, ids), ..Turn::to(own) };
    match target.shared.config.existing_rows {
        Existing::Keep => return Ok(None),
        Existing::Fail if target.config.keyed.is_some() => return Ok(None),
        Existing::Fail => {
            return Err(held_already(format_args!("topic {topic} from connector {predecessor}")));
        }
        Existing::Adopt => {
            others.check_known(&new, ids)?;
            for (topic, name) in &held {
                if turn.checkpoint.knows(topic) {
                    return Err(Error::fatal(format!(
                        "several connectors have written topic {topic} there, so there is none to \
                         adopt; stop this one and set its offsets"
                    )));
                }
                let theirs = others.all.iter().filter(|(other, _)| other == name);
                if theirs.clone().any(|(_, theirs)| theirs.repartition_topic().is_some()) {
                    return Err(Error::fatal(format!(
                        "connector {name} may have records under way in its repartition topic; run \
                         it with repartition.drain=true, and then once without repartition.topic"
                    )));
                }
                theirs.for_each(|(_, theirs)| turn.checkpoint.inherit(topic, theirs));
            }
        }
        Existing::Replace => return refill(target, table, turn.checkpoint, hold).map(Some),
    }
    Ok(Some(turn))
}

fn new_topics<'a>(own: &Checkpoint, hold: &'a Hold) -> BTreeSet<&'a str> {
    let read = hold.partitions.iter().chain(hold.log_range.earliest.keys());
    read.map(|partition| &*partition.topic).filter(|topic| !own.knows(topic)).collect()
}

/// The turn that empties the table, and has all the connector's records read for it.
pub(super) fn refill(target: &Target, table: &Table, own: Checkpoint, hold: &Hold) -> Result<Turn> {
    let others = Others::of(target, table);
    let new = new_topics(&own, hold);
    others.check_none_left(&new, &hold.topic_ids)?;
    let mut turn = Turn { of_others: others.handing_over(&new, &hold.topic_ids), ..Turn::to(own) };
    if let Some((partition, _)) = turn.checkpoint.holdings(&hold.topic_ids).next() {
        return Err(cannot_replace(format_args!(
            "this connector has written {partition} there; stop it and reset its offsets instead"
        )));
    }
    let LogRange { earliest, ends } = &hold.log_range;
    turn.checkpoint.refill(earliest, ends, &hold.topic_ids);
    Ok(Turn { empties_table: true, ..turn })
}

/// Where all the connector's partitions begin and end, if a table may have to be filled again.
pub(crate) async fn log_range(shared: &Shared, claim: &Claim) -> Result<LogRange> {
    let Some(log) = claim.log.as_ref().filter(|_| shared.config.existing_rows == Existing::Replace)
    else {
        return Ok(LogRange::default());
    };
    let all = log.survey(&BTreeSet::new()).await?.partitions(|_, topic| topic.is_subscribed);
    let bounds = log.bounds(&all).await?.into_iter();
    let (earliest, ends) =
        bounds.map(|(p, bounds)| ((p.clone(), bounds.earliest), (p, bounds.end))).unzip();
    Ok(LogRange { earliest, ends })
}

pub(super) fn held_already(what: impl Display) -> Error {
    Error::fatal(format!(
        "it already holds {what}; set iceberg.tables.existing-rows to `adopt` to go on from those \
         offsets, to `replace` to empty the table first, or to `keep` to have the rows twice"
    ))
}

pub(super) fn cannot_replace(why: impl Display) -> Error {
    Error::fatal(format!("its rows cannot be replaced, because {why}"))
}

/// The other connectors of a table.
pub(super) struct Others<'a> {
    successor: &'a str,
    all: Vec<(&'a str, Checkpoint)>,
    /// Those of which only the last checkpoint is left, which may be ahead of the table's rows.
    lost: BTreeSet<&'a str>,
}

impl<'a> Others<'a> {
    pub(super) fn of(target: &'a Target, table: &'a Table) -> Self {
        let successor = target.shared.context.connector();
        let branch = &target.place.branch;
        let names = connectors(table, branch).into_iter().filter(|name| *name != successor);
        // One whose offsets are damaged has stopped for that, and need not stop this one too.
        let all: Vec<_> = names
            .filter_map(|name| Some((name, Place::new(name, branch).read_to_alter(table).ok()??)))
            .collect();
        let is_lost = |name: &&str| Place::new(name, branch).read(table).is_err();
        let lost = all.iter().map(|(name, _)| *name).filter(is_lost).collect();
        Self { successor, all, lost }
    }

    pub(super) fn holdings<'b>(
        &'b self,
        ids: &'b TopicIds,
    ) -> impl Iterator<Item = (&'a str, Partition, Range<i64>)> + 'b {
        self.all.iter().flat_map(|(name, own)| own.holdings(ids).map(|(p, held)| (*name, p, held)))
    }

    /// The checkpoints of those that hold any of these topics, once they have handed them over.
    pub(super) fn handing_over(
        &self,
        topics: &BTreeSet<&str>,
        ids: &TopicIds,
    ) -> Vec<(String, Checkpoint)> {
        let changed = self.all.iter().filter_map(|(name, before)| {
            let mut after = before.clone();
            let held = before.holdings(ids).filter(|(p, _)| topics.contains(&*p.topic));
            held.for_each(|(partition, _)| after.hand_over(&partition.topic, self.successor));
            (after != *before).then(|| ((*name).to_owned(), after))
        });
        changed.collect()
    }

    /// Fails if it is unknown how far any has come in these topics, so that none can go on from there.
    pub(super) fn check_known(&self, topics: &BTreeSet<&str>, ids: &TopicIds) -> Result<()> {
        let mut held = self.holdings(ids);
        match held.find(|(name, p, _)| self.lost.contains(name) && topics.contains(&*p.topic)) {
            Some((name, partition, _)) => Err(Error::fatal(format!(
                "it was rolled back or its branch was dropped, so it is unknown how much of \
                 {partition} it has from connector {name}; restore a snapshot which that one wrote, \
                 or stop this one and set its offsets with ?existing_rows=keep"
            ))),
            None => Ok(()),
        }
    }

    /// Fails if any has rows of other topics than these.
    pub(super) fn check_none_left(&self, topics: &BTreeSet<&str>, ids: &TopicIds) -> Result<()> {
        match self.holdings(ids).find(|(_, partition, _)| !topics.contains(&*partition.topic)) {
            Some((name, partition, _)) => {
                Err(cannot_replace(format_args!("connector {name} has written {partition} there")))
            }
            None => Ok(()),
        }
    }
}
