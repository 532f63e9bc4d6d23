//! The offsets that a table stores, and every decision that rests on them. No I/O happens here.

mod changes;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use frazil_api::{Error, Offsets, Partition, Result, TopicIds};
use frazil_iceberg_table::{Stamp, Table};
use iceberg::spec::{MAIN_BRANCH, Operation, SnapshotRef, Summary};
use serde::{Deserialize, Serialize};

use crate::stored::parse_versioned;

/// With the connector's name, this is the summary key.
pub(crate) const OFFSETS: &str = "frazil.offsets.";
const VERSION: u32 = 1;

/// By partition number.
pub(crate) type Marks = BTreeMap<i32, i64>;

/// A connector's whole progress in one table. Each commit stores it in the snapshot's summary,
/// which follows a rollback, and in a table property, which outlives snapshot expiry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Checkpoint {
    v: u32,
    pub epoch: u64,
    topics: BTreeMap<String, Topic>,
    /// With the time, the [`Stamp`] of the snapshot that stored this.
    #[serde(default)]
    sequence_number: i64,
    #[serde(default)]
    timestamp_ms: i64,
    /// The sequence number and time of the connector's first snapshot.
    #[serde(default)]
    first: (i64, i64),
    /// Set when the table was rolled back, and no snapshot records that yet.
    #[serde(skip)]
    pub shows_rollback: bool,
    /// Set when the table was rolled back to before a move without reading: an order, an adoption
    /// or a takeover.
    #[serde(skip)]
    pub undoes_change: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Topic {
    id: Option<String>,
    next: Marks,
    /// Where the table's records begin, unless at 0.
    #[serde(skip_serializing_if = "Marks::is_empty")]
    start: Marks,
    /// How far the table had come before it was rolled back.
    #[serde(skip_serializing_if = "Marks::is_empty")]
    replay_until: Marks,
    /// How far its rows reach, while an operator has their records read again.
    #[serde(skip_serializing_if = "Marks::is_empty")]
    repeat_until: Marks,
    /// The commits that added rows without moving the offset, as dead letters can.
    #[serde(skip_serializing_if = "Marks::is_empty")]
    revisits: Marks,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    changes: Vec<Change>,
    /// The connector that has taken the topic over, so that this one must write no more of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    successor: Option<String>,
    /// Whether the table's rows come through this topic. The offsets of the others then say how
    /// far those have been forwarded.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_repartition: bool,
    /// The number of partitions over which they were spread there.
    #[serde(skip_serializing_if = "Option::is_none")]
    spread_over: Option<usize>,
}

/// A move without reading: on an operator's order, or to where another writer had come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Change {
    epoch: u64,
    partition: i32,
    from: Option<i64>,
    to: i64,
}

/// Where one connector's checkpoint stands in one branch.
pub(crate) struct Place {
    pub branch: String,
    summary_key: String,
    property_key: String,
}

impl Place {
    pub(crate) fn new(connector: &str, branch: &str) -> Self {
        let summary_key = format!("{OFFSETS}{connector}");
        let property_key = property_key(&summary_key, branch);
        Self { branch: branch.to_owned(), summary_key, property_key }
    }

    /// The checkpoint that matches the rows of the branch, if the connector ever wrote there.
    pub(crate) fn read(&self, table: &Table) -> Result<Option<Checkpoint>> {
        // A branch that does not exist yet will start with the rows, and so the offsets, of `main`.
        let exists = table.metadata.snapshot_for_ref(&self.branch).is_some();
        let own = table.property(&self.property_key);
        let property = if exists { own } else { own.or(table.property(&self.summary_key)) };
        let property = property.map(Checkpoint::parse).transpose()?;
        let mut oldest = None;
        for snapshot in table.ancestry(&self.branch) {
            if let Some(text) = snapshot.summary().additional_properties.get(&self.summary_key) {
                return Ok(Some(reconcile(Checkpoint::parse(text)?, property)));
            }
            oldest = Some(Stamp::of(snapshot));
        }
        let was_dropped = !exists && own.is_some();
        property.map(|property| without_summary(property, oldest, was_dropped)).transpose()
    }

    /// The checkpoint that the connector stored last, whatever has become of its rows.
    pub(crate) fn last(&self, table: &Table) -> Option<Checkpoint> {
        Checkpoint::parse(table.property(&self.property_key)?).ok()
    }

    /// As [`Self::read`], but it settles for the last one, since an operator is about to decide.
    pub(crate) fn read_to_alter(&self, table: &Table) -> Result<Option<Checkpoint>> {
        self.read(table).or_else(|error| self.last(table).map(Some).ok_or(error))
    }

    /// The connector's snapshots in the branch, the newest first. Rewrites only repeat its offsets.
    pub(crate) fn snapshots<'a>(
        &'a self,
        table: &'a Table,
    ) -> impl Iterator<Item = &'a SnapshotRef> {
        table.ancestry(&self.branch).filter(|snapshot| {
            let Summary { operation, additional_properties } = snapshot.summary();
            *operation != Operation::Replace
                && additional_properties.contains_key(&self.summary_key)
        })
    }

    /// The partitions that its last so many snapshots have moved. If there are no more, that is all.
    pub(crate) fn lately_moved(&self, table: &Table, snapshots: usize) -> Result<Vec<Partition>> {
        let then = self.snapshots(table).nth(snapshots);
        let then = then.map(|then| {
            Checkpoint::parse(&then.summary().additional_properties[&self.summary_key])
        });
        let then = then.transpose()?.unwrap_or_default();
        let now = self.read(table)?.unwrap_or_default();
        let all = now.topics.iter().flat_map(|(name, topic)| {
            topic.next.keys().map(|&index| Partition::new(name.as_str(), index))
        });
        let (moved, still): (Vec<_>, Vec<_>) = all.partition(|p| now.next(p) != then.next(p));
        Ok(if moved.is_empty() { still } else { moved })
    }

    /// The summary entries and table properties that store `checkpoint` in the snapshot `stamp`.
    pub(crate) fn entries(
        &self,
        mut checkpoint: Checkpoint,
        stamp: Stamp,
    ) -> [HashMap<String, String>; 2] {
        checkpoint.v = VERSION;
        (checkpoint.sequence_number, checkpoint.timestamp_ms) =
            (stamp.sequence_number, stamp.timestamp_ms);
        if checkpoint.first == (0, 0) {
            checkpoint.first = (stamp.sequence_number, stamp.timestamp_ms);
        }
        let text = serde_json::to_string(&checkpoint).expect("maps with simple keys serialize");
        [&self.summary_key, &self.property_key].map(|key| [(key.clone(), text.clone())].into())
    }
}

/// The connectors that have stored offsets in a branch.
pub(crate) fn connectors<'a>(table: &'a Table, branch: &str) -> Vec<&'a str> {
    let is_in_summary = |key: &str| {
        table.ancestry(branch).any(|s| s.summary().additional_properties.contains_key(key))
    };
    let names = table.metadata.properties().keys().filter_map(|key| {
        let name = key.strip_prefix(OFFSETS)?;
        match branch {
            // An `@` is that of another branch's property, unless a summary has it too.
            MAIN_BRANCH => (!name.contains('@') || is_in_summary(key)).then_some(name),
            branch => name.strip_suffix(branch)?.strip_suffix('@'),
        }
    });
    let mut names: Vec<&str> = names.collect();
    names.sort_unstable();
    names
}

/// The table property that goes with a summary key. Each branch has its own.
pub(crate) fn property_key(summary_key: &str, branch: &str) -> String {
    if branch == MAIN_BRANCH { summary_key.to_owned() } else { format!("{summary_key}@{branch}") }
}

/// A property that is newer than the branch's summary means that the branch was rolled back.
fn reconcile(summary: Checkpoint, property: Option<Checkpoint>) -> Checkpoint {
    match property {
        Some(property) if property.stamp() > summary.stamp() => summary.rolled_back_from(property),
        _ => summary,
    }
}

/// No retained ancestor is ours, and `oldest` is the oldest of them.
///
/// | `oldest` is                      | so                                    |
/// |----------------------------------|---------------------------------------|
/// | after our last snapshot          | ours have expired: trust the property |
/// | before our first one, or missing | all ours were rolled back             |
/// | between the two                  | rolled back, and we cannot tell where |
///
/// The ancestors of a branch that `was_dropped` are those of `main`, so its property proves nothing.
fn without_summary(
    property: Checkpoint,
    oldest: Option<Stamp>,
    was_dropped: bool,
) -> Result<Checkpoint> {
    match oldest {
        Some(oldest) if oldest > property.stamp() && !was_dropped => Ok(property),
        Some(oldest) if (oldest.sequence_number, oldest.timestamp_ms) > property.first => {
            Err(Error::discontinuity(
                "it was rolled back or its branch was dropped, and the snapshots that tell which \
                 records it still holds have expired",
            ))
        }
        _ => Ok(Checkpoint::default().rolled_back_from(property)),
    }
}

impl Checkpoint {
    /// The checkpoint of a table that the connector has not written.
    pub(crate) fn empty(epoch: u64) -> Self {
        Self { epoch, ..Self::default() }
    }

    fn parse(text: &str) -> Result<Self> {
        parse_versioned(text, VERSION).map_err(|e| e.context("its stored offsets"))
    }

    pub(crate) fn next(&self, partition: &Partition) -> Option<i64> {
        self.topics.get(&*partition.topic)?.next.get(&partition.index).copied()
    }

    /// It differs after every commit that may have added rows of the partition.
    pub(crate) fn version(&self, partition: &Partition) -> (Option<i64>, Option<i64>) {
        let topic = self.topics.get(&*partition.topic);
        (self.next(partition), topic.and_then(|t| t.revisits.get(&partition.index).copied()))
    }

    /// Notes a commit that may have rows of records in `read` that lie below the offsets.
    pub(crate) fn revisit(&mut self, read: Range<&Offsets>) {
        for (partition, &end) in read.end {
            if read.start.get(partition) < Some(&end)
                && self.next(partition) > Some(end - 1)
                && let Some(topic) = self.topics.get_mut(&*partition.topic)
            {
                let count = topic.revisits.entry(partition.index).or_default();
                *count = count.wrapping_add(1);
            }
        }
    }

    /// By topic and partition, the next offsets.
    pub(crate) fn offsets(self) -> BTreeMap<String, Marks> {
        self.topics.into_iter().map(|(name, topic)| (name, topic.next)).collect()
    }

    pub(crate) fn replay_until(&self, partition: &Partition) -> Option<i64> {
        self.topics.get(&*partition.topic)?.replay_until.get(&partition.index).copied()
    }

    pub(crate) fn check_topics(&self, topic_ids: &TopicIds) -> Result<()> {
        // A worker may have only partitions of the repartition topic.
        let is_all_taken = self.repartition_topic().is_some() && self.is_handed_over();
        for (topic, own) in &self.topics {
            if let Some(successor) = &own.successor
                && (is_all_taken || topic_ids.contains_key(topic.as_str()))
            {
                return Err(Error::fatal(format!(
                    "connector {successor} has taken over topic {topic}; delete this connector"
                )));
            }
        }
        for (topic, now) in topic_ids {
            let stored = self.topics.get(&**topic).and_then(|topic| topic.id.as_ref());
            if let Some(stored) = stored.filter(|&stored| stored != now) {
                return Err(Error::discontinuity(format!(
                    "topic {topic} was recreated: its id is {now}, but the stored offsets are for \
                     topic id {stored}"
                )));
            }
        }
        Ok(())
    }

    /// Adds the records in `read`, and keeps what other workers stored for other partitions.
    pub(crate) fn advance(&mut self, read: Range<&Offsets>, topic_ids: &TopicIds) {
        for (partition, &end) in read.end {
            let topic = self.topic_mut(partition, topic_ids);
            let start = read.start.get(partition).copied().unwrap_or_default();
            if !topic.next.contains_key(&partition.index) && start > 0 {
                topic.start.insert(partition.index, start);
            }
            let next = topic.next.entry(partition.index).or_insert(end);
            *next = end.max(*next);
            topic.end_finished_replays();
        }
    }

    fn topic_mut(&mut self, partition: &Partition, topic_ids: &TopicIds) -> &mut Topic {
        let topic = self.topics.entry(partition.topic.to_string()).or_default();
        topic.id = topic_ids.get(&partition.topic).cloned().or(topic.id.take());
        topic
    }

    fn stamp(&self) -> Stamp {
        Stamp { sequence_number: self.sequence_number, timestamp_ms: self.timestamp_ms }
    }

    fn rolled_back_from(mut self, later: Self) -> Self {
        self.shows_rollback = true;
        self.undoes_change = later.epoch != self.epoch;
        (self.epoch, self.first) = (later.epoch, later.first);
        for (name, later) in later.topics {
            let topic = self.topics.entry(name).or_default();
            self.undoes_change |= later.changes.len() > topic.changes.len() || later.is_repartition;
            topic.is_repartition |= later.is_repartition;
            topic.id = topic.id.take().or(later.id);
            for (index, reached) in later.next.into_iter().chain(later.replay_until) {
                let start = later.start.get(&index).copied();
                topic.start.extend(start.map(|start| (index, start)));
                topic.next.entry(index).or_insert(start.unwrap_or(0));
                let until = topic.replay_until.entry(index).or_insert(reached);
                *until = reached.max(*until);
            }
            topic.end_finished_replays();
        }
        self
    }
}

impl Topic {
    fn end_finished_replays(&mut self) {
        for marks in [&mut self.replay_until, &mut self.repeat_until] {
            marks.retain(|index, until| self.next.get(index).is_none_or(|next| next < until));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE_V1: &str = r#"{"v":1,"epoch":2,"topics":{"t":{"id":"A","next":{"0":15,"1":7},"start":{"1":5},"replay-until":{"0":20},"changes":[{"epoch":2,"partition":1,"from":null,"to":5}]}},"sequence-number":9,"timestamp-ms":900,"first":[3,300]}"#;

    fn stamp(sequence_number: i64) -> Option<Stamp> {
        Some(Stamp { sequence_number, timestamp_ms: sequence_number * 100 })
    }

    fn marks(checkpoint: &Checkpoint) -> [(Option<i64>, Option<i64>); 2] {
        [0, 1]
            .map(|n| Partition::new("t", n))
            .map(|p| (checkpoint.next(&p), checkpoint.replay_until(&p)))
    }

    #[test]
    fn version_1_is_read_and_written_unchanged() {
        let checkpoint = Checkpoint::parse(SAMPLE_V1).unwrap();
        assert_eq!(marks(&checkpoint), [(Some(15), Some(20)), (Some(7), None)]);
        let [summary, properties] = Place::new("c", "audit").entries(checkpoint, stamp(9).unwrap());
        assert_eq!(summary["frazil.offsets.c"], SAMPLE_V1);
        assert_eq!(properties["frazil.offsets.c@audit"], SAMPLE_V1);
    }

    #[test]
    fn the_optional_fields_of_version_1_are_read_and_written_unchanged() {
        let sample = r#"{"v":1,"epoch":2,"topics":{"r":{"id":"B","next":{"0":3},"is-repartition":true,"spread-over":4},"t":{"id":"A","next":{"0":30},"repeat-until":{"0":40},"revisits":{"0":1},"successor":"d"}},"sequence-number":9,"timestamp-ms":900,"first":[3,300]}"#;
        let checkpoint = Checkpoint::parse(sample).unwrap();
        let [summary, _] = Place::new("c", "main").entries(checkpoint, stamp(9).unwrap());
        assert_eq!(summary["frazil.offsets.c"], sample);
    }

    #[test]
    fn a_newer_or_damaged_format_stops_the_connector() {
        assert!(Checkpoint::parse(r#"{"v":2}"#).unwrap_err().to_string().contains("upgrade"));
        assert!(
            Checkpoint::parse(r#"{"v":1,"epoch":0}"#).unwrap_err().to_string().contains("damaged")
        );
    }

    #[test]
    fn without_a_summary_the_oldest_ancestor_tells_expiry_from_rollback() {
        let read = |oldest| without_summary(Checkpoint::parse(SAMPLE_V1).unwrap(), oldest, false);
        assert_eq!(marks(&read(stamp(10)).unwrap()), [(Some(15), Some(20)), (Some(7), None)]);
        assert!(read(stamp(5)).is_err());
        assert!(without_summary(Checkpoint::parse(SAMPLE_V1).unwrap(), stamp(10), true).is_err());
        for before_ours in [stamp(2), None] {
            assert_eq!(
                marks(&read(before_ours).unwrap()),
                [(Some(0), Some(20)), (Some(5), Some(7))]
            );
        }
    }
}
