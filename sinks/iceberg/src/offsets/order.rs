//! Carries out an operator's change of the offsets.
//!
//! All tables are judged first. The order is then made durable before any of them follows it, so
//! that a crash cannot leave it half done.

use std::collections::BTreeSet;
use std::sync::Arc;

use frazil_api::{Claim, Error, ExistingRows, OffsetChange, Offsets, Partition, Result, TopicIds};
use frazil_iceberg_table::Table;

use super::succession::{self, Others};
use super::takeover;
use crate::checkpoint::{Checkpoint, Place};
use crate::commit::{Turn, land_turn};
use crate::config::Existing;
use crate::ledger::{KnownTable, Ledger, Order};
use crate::target::Target;
use crate::{Shared, known, repartition};

/// What an order does to a table, besides moving its offsets.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    /// Other connectors that write the topics go on, and rows may come twice.
    Joins,
    /// Such connectors must stop, and no row comes twice.
    TakesOver,
    /// The same, because it is emptied.
    Replaces,
}

pub(crate) async fn give(shared: &Arc<Shared>, claim: &Claim, change: &OffsetChange) -> Result<()> {
    let mut ledger = Ledger::load(&**shared.context.state()).await?;
    let mut targets = known::targets(shared, &ledger, &claim.witnesses);
    if change.is_reset {
        targets =
            targets.into_iter().map(|known| Target::new(shared, known.config, None)).collect();
    } else {
        finish(shared, &mut ledger, &targets).await?;
    }
    let tables = known::load_all(&targets).await?;
    let checkpoints = known::read_all(&targets, &tables, Place::read_to_alter)?;
    let epoch = known::newest_epoch(&ledger, &checkpoints).saturating_add(1);

    let mut starts = change.starts.clone();
    let mut topic_ids = claim.topic_ids.clone();
    if change.is_reset {
        repartition::pass_over(shared, claim, &mut starts, &mut topic_ids).await?;
    }
    let mut order = Order::new(epoch, &starts, &topic_ids);
    for ((target, table), own) in targets.iter().zip(&tables).zip(checkpoints) {
        let Some(table) = table else { continue };
        let case = Case { target, table, own: own.unwrap_or_default(), claim, change };
        let is_left_out = |p: &Partition| claim.partitions.contains(p) && !starts.contains_key(p);
        let remedy = "set the offsets of all partitions at once, to what the table holds now";
        let effect = check_none_unknown(&target.place, table, &topic_ids, is_left_out, remedy)
            .and_then(|()| case.judge())
            .map_err(|e| e.context(format_args!("table {}", table.name)))?;
        let known = KnownTable::new(&target.config, table.metadata.uuid());
        order.replaced.extend((effect == Effect::Replaces).then(|| known.clone()));
        order.taken_over.extend((effect != Effect::Joins && case.has_rivals()).then_some(known));
    }
    let before = &ledger.tables;
    let now = known::known_tables(&targets);
    let record = |stored: &mut Ledger| {
        if stored.change.as_ref().is_none_or(|earlier| earlier.epoch < epoch) {
            stored.list(before, &now);
            stored.change = Some(order.clone());
        }
    };
    ledger = Ledger::update(&**shared.context.state(), record).await?;
    if ledger.change.as_ref().is_none_or(|stored| stored.starts() != starts) {
        return Err(Error::retry("another worker has just altered the offsets too"));
    }
    finish(shared, &mut ledger, &targets).await
}

/// Has each known table follow a pending order. That takes a snapshot: a property fences nobody.
pub(crate) async fn finish(shared: &Shared, ledger: &mut Ledger, targets: &[Target]) -> Result<()> {
    let Some(order) = ledger.change.clone().filter(|order| order.is_pending) else {
        return Ok(());
    };
    let starts = order.starts();
    for target in targets {
        let Some(known) = target.uuid().map(|uuid| KnownTable::new(&target.config, uuid)) else {
            continue;
        };
        let follow = |table: &Table| {
            let mut turn = Turn::to(target.place.read_to_alter(table)?.unwrap_or_default());
            if turn.checkpoint.epoch >= order.epoch {
                return Ok(None);
            }
            let ids = &order.topic_ids;
            let is_left_out = |p: &Partition| ids.contains_key(&p.topic) && !starts.contains_key(p);
            check_none_unknown(&target.place, table, ids, is_left_out, "reset all offsets")?;
            turn.checkpoint.follow_order(order.epoch, &starts, &order.topic_ids);
            repartition::sort_out(target, &mut turn.checkpoint, None);
            if order.replaced.contains(&known) {
                repartition::forget_former(target, &mut turn.checkpoint);
                turn.empties_table = true;
                turn.checkpoint.begin_anew();
            }
            if order.taken_over.contains(&known) {
                turn.of_others =
                    Others::of(target, table).handing_over(&topics(&starts), &order.topic_ids);
            }
            Ok(Some(turn))
        };
        land_turn(target, follow).await.map_err(|error| target.blame(error))?;
    }
    let settle = |stored: &mut Ledger| {
        let same = stored.change.iter_mut().filter(|stored| stored.epoch == order.epoch);
        same.for_each(|stored| stored.is_pending = false);
    };
    *ledger = Ledger::update(&**shared.context.state(), settle).await?;
    Ok(())
}

/// A table that has lost its offsets needs an order for every partition. One that `is_left_out` would
/// keep its last offset, and so pass records that the table may no longer have.
fn check_none_unknown(
    place: &Place,
    table: &Table,
    topic_ids: &TopicIds,
    is_left_out: impl Fn(&Partition) -> bool,
    remedy: &str,
) -> Result<()> {
    let (Err(why), Some(last)) = (place.read(table), place.last(table)) else { return Ok(()) };
    match last.partitions(topic_ids).find(is_left_out) {
        None => Ok(()),
        Some(partition) => Err(Error::fatal(format!(
            "{}, so the offset of {partition} is unknown too; restore a snapshot that the \
             connector wrote, or {remedy}",
            why.without_remedy()
        ))),
    }
}

fn topics(starts: &Offsets) -> BTreeSet<&str> {
    starts.keys().map(|partition| &*partition.topic).collect()
}

/// One table that an order is for.
struct Case<'a> {
    target: &'a Target,
    table: &'a Table,
    own: Checkpoint,
    claim: &'a Claim,
    change: &'a OffsetChange,
}

impl Case<'_> {
    fn judge(&self) -> Result<Effect> {
        let wish = self.change.existing_rows.or(match self.target.shared.config.existing_rows {
            Existing::Keep => Some(ExistingRows::Keep),
            Existing::Replace => Some(ExistingRows::Replace),
            Existing::Fail | Existing::Adopt => None,
        });
        match (self.repeated(), wish) {
            (None, Some(ExistingRows::Keep)) => Ok(Effect::Joins),
            (None, _) => Others::of(self.target, self.table)
                .check_known(&self.new_topics(), &self.claim.topic_ids)
                .map(|()| Effect::TakesOver),
            (Some(_), Some(ExistingRows::Replace)) => {
                self.check_refill().map(|()| Effect::Replaces)
            }
            (Some(_), Some(_)) => Ok(Effect::Joins),
            (Some(_), None) if self.target.config.keyed.is_some() => Ok(Effect::Joins),
            (Some(partition), None) => Err(Error::fatal(format!(
                "it has records of {partition} that would be written again; add \
                 ?existing_rows=keep to have them twice, or ?existing_rows=replace to empty the \
                 table first, or set iceberg.tables.existing-rows"
            ))),
        }
    }

    /// The ordered topics that this connector has no rows of, and that another may have written.
    fn new_topics(&self) -> BTreeSet<&str> {
        let mut topics = topics(&self.change.starts);
        self.own
            .holdings(&self.claim.topic_ids)
            .for_each(|(own, _)| _ = topics.remove(&*own.topic));
        topics
    }

    fn has_rivals(&self) -> bool {
        let others = Others::of(self.target, self.table);
        !others.handing_over(&self.new_topics(), &self.claim.topic_ids).is_empty()
    }

    /// A partition of which the table has records that would be read again.
    fn repeated(&self) -> Option<Partition> {
        let OffsetChange { starts, earliest, .. } = self.change;
        let ids = &self.claim.topic_ids;
        let own = self.own.holdings(ids).map(|(partition, held)| (partition, held.end));
        // Before its start, a table may have the records of the sink that we took over from.
        let has_rows = self.table.head(&self.target.place.branch).is_some();
        let inherited = self.claim.inherited.iter().filter(|_| has_rows);
        let inherited = inherited.filter_map(|(partition, end)| Some((partition.clone(), (*end)?)));
        let mut held = own.chain(inherited);
        let own =
            held.find(|(partition, end)| starts.get(partition).is_some_and(|start| start < end));

        let others = Others::of(self.target, self.table);
        let new_topics = self.new_topics();
        let theirs = others.holdings(ids).find(|(_, partition, held)| {
            let start = starts.get(partition).or(earliest.get(partition));
            new_topics.contains(&*partition.topic) && start.is_some_and(|start| *start < held.end)
        });
        // Nothing tells how far an old sink has come in a table that we have no offsets in.
        let is_strange = self.own.is_blank() && takeover::has_written(self.target, self.table);
        let strange = starts.iter().find(|(partition, start)| {
            let is_unknown = self.claim.inherited.get(partition) == Some(&None);
            is_strange && is_unknown && Some(*start) <= earliest.get(partition)
        });
        let theirs = theirs.map(|(_, partition, _)| partition);
        own.map(|(partition, _)| partition).or(theirs).or(strange.map(|(p, _)| p.clone()))
    }

    /// Emptying the table must cost no record that Kafka could still give it.
    fn check_refill(&self) -> Result<()> {
        if self.own.repartition_topic().is_some() && !self.change.is_reset {
            return Err(succession::cannot_replace(
                "records may be under way in the repartition topic; reset all offsets instead",
            ));
        }
        let OffsetChange { starts, earliest, .. } = self.change;
        let ids = &self.claim.topic_ids;
        let others = Others::of(self.target, self.table);
        others.check_none_left(&self.new_topics(), ids)?;
        let theirs = others.holdings(ids).map(|(_, partition, held)| (partition, held));
        let inherited =
            self.claim.inherited.iter().filter_map(|(p, end)| Some((p.clone(), 0..(*end)?)));
        // Rows that were there before the connector may be of any earlier record.
        let has_older_rows = self.own.came_late() || takeover::has_written(self.target, self.table);
        for (partition, held) in self.own.holdings(ids).chain(theirs).chain(inherited) {
            let begins = if has_older_rows { 0 } else { held.start };
            let first = earliest.get(&partition).map(|earliest| begins.max(*earliest));
            if starts.get(&partition).zip(first).is_none_or(|(start, first)| *start > first) {
                return Err(succession::cannot_replace(format_args!(
                    "{partition} would not be read from its start; reset all offsets instead, or \
                     roll the table back to replace only its last commits"
                )));
            }
        }
        Ok(())
    }
}
