//! The least frontier of all the partitions that feed a table, and which of them has it.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use frazil_api::{Commit, Outlook, Partition};
use serde::{Serialize, Serializer};

use super::Options;
use super::frontiers::{Frontier, Frontiers};
use crate::time::time_text;

#[derive(Clone, Default)]
pub(super) struct Verdict {
    /// Missing if all partitions are idle.
    holder: Option<Holder>,
    /// The idle ones, each with the offset at which it ends.
    sleepers: Vec<(Holder, Option<i64>)>,
    /// The greatest frontier of an idle one.
    greatest: Option<i64>,
}

#[derive(Clone, Serialize)]
pub(super) struct Holder {
    connector: String,
    topic: Option<Arc<str>>,
    partition: Option<i32>,
    /// Without one, it allows no watermark at all.
    #[serde(serialize_with = "as_text")]
    frontier: Option<i64>,
    reason: Reason,
}

/// Why a partition is not idle. Of two with one frontier, the earlier reason is the one to show.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Reason {
    Unreachable,
    Snapshot,
    Lagging,
    Elsewhere,
    Repartitioning,
    NoEventTime,
    Active,
}

impl Verdict {
    /// Counts in one connector. Without a `commit`, its partitions are as idle as it has said.
    pub(super) fn add(
        &mut self,
        connector: &str,
        frontiers: Option<&Frontiers>,
        commit: Option<&Commit<'_>>,
    ) {
        let Some(frontiers) = frontiers.filter(|frontiers| !frontiers.topics.is_empty()) else {
            return self.hold(Holder::new(connector, None, None, Reason::Elsewhere));
        };
        let survey = commit.and_then(|commit| commit.survey);
        let unread = Frontier::default();
        let own = commit.filter(|commit| commit.connector == connector);
        if let Some(transit) = &frontiers.transit {
            self.hold(Holder::new(connector, None, transit.arrived, Reason::Repartitioning));
        }
        for (name, topic) in &frontiers.topics {
            let surveyed = survey.and_then(|survey| survey.topics.get(name));
            let ends = surveyed
                .filter(|found| own.is_some() || found.id == topic.id)
                .map(|found| &found.ends);
            for index in 0..topic.partitions.len().max(ends.map_or(0, Vec::len)) {
                let frontier = topic.partitions.get(index).unwrap_or(&unread);
                let partition = Partition::new(name.clone(), index as i32);
                let end = ends.and_then(|ends| *ends.get(index)?);
                let is_idle =
                    frontier.idle_at.is_some() && (frontier.idle_at == end || commit.is_none());
                let next =
                    own.and_then(|own| own.positions.get(&partition)).map(|position| position.next);
                let (time, reason) = match (next, end) {
                    _ if frontier.snapshot > frontiers.snapshot_ended.filter(|_| is_idle) => {
                        (None, Reason::Snapshot)
                    }
                    _ if is_idle => {
                        self.greatest = self.greatest.max(frontier.time());
                        let sleeper = Holder::new(
                            connector,
                            Some(partition),
                            frontier.time(),
                            Reason::Lagging,
                        );
                        self.sleepers.push((sleeper, frontier.idle_at));
                        continue;
                    }
                    (_, None) if own.is_some() => (frontier.time(), Reason::Unreachable),
                    // It may be in another cluster, where only its own connector can look.
                    (_, None) if ends.is_none() && frontier.idle_at.is_some() => {
                        (frontier.time().max(frontiers.mark), Reason::Elsewhere)
                    }
                    (None, _) => (frontier.time(), Reason::Elsewhere),
                    _ if next < end => (frontier.time(), Reason::Lagging),
                    _ if frontier.time().is_none() => (None, Reason::NoEventTime),
                    _ => (frontier.time(), Reason::Active),
                };
                self.hold(Holder::new(connector, Some(partition), time, reason));
            }
        }
    }

    /// The time through which these connectors have given the table all its rows.
    pub(super) fn watermark(&self, commit: &Commit<'_>, options: &Options) -> Option<i64> {
        // Without a survey there may be partitions that nobody has listed yet.
        let asked_at = commit.survey?.time.duration_since(UNIX_EPOCH).ok()?;
        let by_clock =
            asked_at.saturating_sub(options.idle).as_millis() as i64 - options.lateness_ms;
        match &self.holder {
            Some(holder) => holder.frontier,
            None => self.greatest.max(options.follows_wall_clock.then_some(by_clock)),
        }
    }

    /// Who holds the watermark now, when idle partitions may have woken since the last round.
    pub(super) fn held_by(&self, own: &str, outlook: Outlook<'_>) -> Option<Holder> {
        let end = |holder: &Holder| {
            let topic = outlook.survey?.topics.get(holder.topic.as_ref()?)?;
            *topic.ends.get(holder.partition? as usize)?
        };
        let woken = self.sleepers.iter().filter(|(sleeper, idle_at)| end(sleeper) != *idle_at);
        let all = self.holder.iter().chain(woken.map(|(sleeper, _)| sleeper));
        let holder = all.min_by_key(|holder| holder.rank())?.clone();
        let reason = match holder.reason {
            reason @ (Reason::Snapshot | Reason::Repartitioning) => reason,
            _ if holder.connector != own || !outlook.is_reading => Reason::Elsewhere,
            _ if outlook.survey.is_none() => Reason::Unreachable,
            reason => reason,
        };
        Some(Holder { reason, ..holder })
    }

    fn hold(&mut self, holder: Holder) {
        if self.holder.as_ref().is_none_or(|held| holder.rank() < held.rank()) {
            self.holder = Some(holder);
        }
    }
}

impl Holder {
    fn new(
        connector: &str,
        partition: Option<Partition>,
        frontier: Option<i64>,
        reason: Reason,
    ) -> Self {
        let (topic, partition) =
            partition.map(|partition| (partition.topic, partition.index)).unzip();
        Self { connector: connector.to_owned(), topic, partition, frontier, reason }
    }

    /// The lowest is the one to name.
    fn rank(&self) -> (Option<i64>, Reason) {
        (self.frontier, self.reason)
    }
}

fn as_text<S: Serializer>(time: &Option<i64>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(time_text).serialize(serializer)
}
