//! How far each source partition of one connector has come in event time. A worker moves the
//! frontiers of its own partitions, and keeps the others as the table has them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use chrono::Utc;
use frazil_api::{Commit, Partition, Position, Result, TableState};
use serde::{Deserialize, Serialize};

use super::Options;
use super::clock::KAFKA_TIMESTAMP;
use super::debezium::{Phase, SOURCE_TIME};
use super::times::EventTimes;
use super::transit::Transit;
use crate::stored::parse_versioned;

const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Frontiers {
    v: u32,
    pub epoch: u64,
    /// The watermark that the table would have if no other connector fed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mark: Option<i64>,
    /// The source time at which Debezium's snapshot was last seen to be over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot_ended: Option<i64>,
    pub topics: BTreeMap<Arc<str>, Topic>,
    /// Set while rows that the frontiers count are under way in the repartition topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transit: Option<Transit>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Topic {
    pub id: Option<String>,
    /// In the order of their numbers.
    pub partitions: Vec<Frontier>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Frontier {
    /// For its last commits with records, the statistic less the lateness.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    recent: Vec<i64>,
    /// It is idle for as long as it ends at this offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_at: Option<i64>,
    /// If its last record was of Debezium's snapshot, that record's source time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<i64>,
}

/// What this worker has noticed of late. After a restart it just waits longer.
#[derive(Default)]
pub(super) struct Silences {
    /// The field that the table's rows last had their times from.
    pub field: Option<Arc<str>>,
    /// Since when each partition has had no time from that field.
    partitions: BTreeMap<Partition, Instant>,
    /// The stored topics that this worker does not read, and since when nobody has moved them.
    topics: BTreeMap<Arc<str>, (Topic, Instant)>,
}

impl Frontier {
    pub(super) fn time(&self) -> Option<i64> {
        self.recent.iter().copied().min()
    }

    fn advance(
        &mut self,
        position: Position,
        end: Option<i64>,
        time: Option<i64>,
        options: &Options,
    ) {
        let has_woken = self.idle_at.take_if(|idle_at| position.next > *idle_at).is_some();
        if let Some(time) = time {
            // What it had before it went idle says nothing about what it will have now.
            let kept = if has_woken { 0 } else { options.window - 1 };
            self.recent.drain(..self.recent.len().saturating_sub(kept));
            self.recent.push(time.min(Utc::now().timestamp_millis()) - options.lateness_ms);
        }
        if end == Some(position.next) && position.quiet_for >= options.idle {
            self.idle_at = end;
        }
    }
}

impl Frontiers {
    pub(super) fn new(epoch: u64) -> Self {
        Self {
            v: VERSION,
            epoch,
            mark: None,
            snapshot_ended: None,
            topics: BTreeMap::new(),
            transit: None,
        }
    }

    pub(super) fn key(connector: &str) -> String {
        format!("frazil.frontiers.{connector}")
    }

    pub(super) fn stored(table: &dyn TableState, connector: &str) -> Result<Option<Self>> {
        let key = Self::key(connector);
        table
            .kept_by(connector, &key)
            .map(|text| parse_versioned(text, VERSION).map_err(|e| e.context(&key)))
            .transpose()
    }

    pub(super) fn text(&self) -> String {
        serde_json::to_string(self).expect("maps with simple keys serialize")
    }

    pub(super) fn topic_names(&self) -> impl Iterator<Item = Arc<str>> {
        self.topics.keys().cloned()
    }

    /// The frontiers after a commit of these rows.
    pub(super) fn advanced(
        &self,
        commit: &Commit<'_>,
        options: &Options,
        rows: &EventTimes,
        source: &[&EventTimes],
        silences: &mut Silences,
    ) -> Result<Self> {
        let withheld =
            commit.withheld.and_then(|entries| entries.kept.get(&Self::key(commit.connector)));
        let withheld: Option<Self> =
            withheld.map(|text| parse_versioned(text, VERSION)).transpose()?;
        let mut now = self.clone();
        let all = || source.iter().copied().chain([rows]);
        now.follow_topics(commit, options, rows, silences);
        let ended = all().map(|times| times.snapshot_ended).chain([
            self.snapshot_ended,
            withheld.as_ref().and_then(|withheld| withheld.snapshot_ended),
            rows.table_ended.filter(|_| commit.goes_by_topic),
        ]);
        now.snapshot_ended = ended.max().flatten();

        silences.field = rows.field().or_else(|| rows.expected_field()).or(silences.field.take());
        let own_fields = silences
            .field
            .as_deref()
            .map_or(vec![KAFKA_TIMESTAMP, SOURCE_TIME], |field| vec![field]);
        for (partition, &position) in commit.positions {
            let Some(frontier) = now.frontier_mut(partition) else { continue };
            if let Some(newer) = withheld.as_ref().and_then(|withheld| withheld.frontier(partition))
            {
                frontier.clone_from(newer);
            }
            let statistic =
                |field| all().filter_map(|t| t.statistic(partition, field, options.policy)).min();
            let of_fields = own_fields.iter().filter_map(|&field| statistic(Some(field)));
            let time = of_fields.chain(rows.statistic(partition, None, options.policy)).min();
            let since = silences.partitions.entry(partition.clone()).or_insert_with(Instant::now);
            if time.is_some() {
                *since = Instant::now();
            }
            // Another field may run ahead of ours, so it serves only where ours has gone quiet.
            let time = time.or_else(|| statistic(None).filter(|_| since.elapsed() >= options.idle));
            frontier.advance(position, end_of(commit, partition), time, options);
            let events = all().filter_map(|times| times.last_events.get(partition));
            if let Some(&(_, phase, time)) = events.max_by_key(|(offset, ..)| *offset) {
                frontier.snapshot = (phase != Phase::Streaming).then_some(time);
            }
        }
        Ok(now)
    }

    /// Whether other workers, or readers, must not wait for the next rows to learn of these: one of
    /// our partitions has become idle, or the least frontier of the others has passed a `boundary`.
    pub(super) fn has_news_for(
        &self,
        stored: &Self,
        commit: &Commit<'_>,
        boundary: impl Fn(Option<i64>) -> Option<i64>,
    ) -> bool {
        let none = Frontier::default();
        let pairs = commit.positions.keys().filter_map(|partition| {
            Some((self.frontier(partition)?, stored.frontier(partition).unwrap_or(&none)))
        });
        let (idle, active): (Vec<_>, Vec<_>) = pairs.partition(|(now, _)| now.idle_at.is_some());
        let time = |frontier: &Frontier| frontier.time().filter(|_| frontier.snapshot.is_none());
        let now = active.iter().map(|(now, _)| time(now)).min().flatten();
        let then = active.iter().map(|(_, then)| time(then)).min().flatten();
        idle.iter().any(|(now, then)| now.idle_at != then.idle_at) || boundary(now) > boundary(then)
    }

    /// Lists every partition that can feed the table, so that one which nobody has read holds it.
    fn follow_topics(
        &mut self,
        commit: &Commit<'_>,
        options: &Options,
        rows: &EventTimes,
        silences: &mut Silences,
    ) {
        let is_source = |name: &str| {
            !commit.goes_by_topic
                || self.topics.contains_key(name)
                || rows.partitions().any(|partition| *partition.topic == *name)
        };
        let surveyed = commit.survey.iter().flat_map(|survey| &survey.topics);
        let surveyed = surveyed.filter(|(_, topic)| topic.is_subscribed);
        let sizes = surveyed.map(|(name, topic)| (name, topic.ends.len(), topic.id.clone()));
        let read =
            commit.positions.keys().filter(|own| Some(&*own.topic) != commit.repartition_topic);
        let sizes = sizes.chain(read.map(|own| (&own.topic, own.index as usize + 1, None)));
        let sizes: Vec<_> = sizes.filter(|(name, ..)| is_source(name)).collect();
        if commit.survey.is_some() {
            // Another worker may have a newer config, so a topic goes only once nobody moves it.
            self.topics.retain(|known, topic| {
                let earlier = silences.topics.remove(known).filter(|(then, _)| then == topic);
                sizes.iter().any(|(name, ..)| *name == known) || {
                    let (_, since) = silences
                        .topics
                        .entry(known.clone())
                        .or_insert(earlier.unwrap_or((topic.clone(), Instant::now())));
                    since.elapsed() < options.idle
                }
            });
        }
        for (name, size, id) in sizes {
            let topic = self.topics.entry(name.clone()).or_default();
            topic.id = id.or(topic.id.take());
            topic.partitions.resize_with(size.max(topic.partitions.len()), Frontier::default);
        }
    }

    fn frontier(&self, partition: &Partition) -> Option<&Frontier> {
        self.topics.get(&partition.topic)?.partitions.get(partition.index as usize)
    }

    fn frontier_mut(&mut self, partition: &Partition) -> Option<&mut Frontier> {
        self.topics.get_mut(&partition.topic)?.partitions.get_mut(partition.index as usize)
    }
}

fn end_of(commit: &Commit<'_>, partition: &Partition) -> Option<i64> {
    *commit.survey?.topics.get(&partition.topic)?.ends.get(partition.index as usize)?
}
