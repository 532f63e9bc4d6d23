//! What the Apache and Tabular Iceberg sinks for Kafka Connect leave behind.
//!
//! Their tasks announce files on a control topic, and move the consumer group's offsets in the same
//! transaction. A coordinator commits the files later, and then notes its own place in that topic.
//! Files that were announced after that place may thus be behind the offsets, and in no table.
//!
//! This crate knows nothing of Kafka's client or of tables.

mod event;
mod scan;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use frazil_api::internal::Log;
use frazil_api::{Error, Offsets, Result};

/// With the control topic and the group, this is the summary key of each of their snapshots.
const OFFSETS: &str = "kafka.connect.offsets.";
const WAIVER: &str = "to go on regardless, set iceberg.takeover.check=false";

/// One connector of such a sink.
pub struct OldSink<'a> {
    /// The consumer group that has its offsets.
    pub group: &'a str,
    /// Its control topic.
    pub control_topic: &'a str,
}

/// What a control topic says of one connector.
pub struct Findings {
    /// Whether its coordinator has noted a place there.
    pub has_coordinated: bool,
    /// The last announcement after that place, for each table and partition.
    pub waiting: Vec<Waiting>,
}

/// Files that the coordinator is not known to have committed.
#[derive(Debug, PartialEq)]
pub struct Waiting {
    /// The table's namespaces and name.
    pub table: Vec<String>,
    partition: i32,
    offset: i64,
}

impl OldSink<'_> {
    /// The control topic of this group's sink, if a summary with these keys is of its snapshot.
    pub fn topic_in<'k>(mut keys: impl Iterator<Item = &'k str>, group: &str) -> Option<&'k str> {
        keys.find_map(|key| key.strip_prefix(OFFSETS)?.strip_suffix(group)?.strip_suffix('.'))
    }

    /// The group of the sink with this control topic, if a summary with these keys is of its snapshot.
    pub fn groups_in<'k>(mut keys: impl Iterator<Item = &'k str>, topic: &str) -> Option<&'k str> {
        keys.find_map(|key| key.strip_prefix(OFFSETS)?.strip_prefix(topic)?.strip_prefix('.'))
    }

    /// Reads the control topic from the coordinator's place on, if there is such a topic. There
    /// must be one if the sink is known to have run.
    pub async fn inspect(&self, log: &Arc<dyn Log>, has_run: bool) -> Result<Option<Findings>> {
        let survey = log.survey(&BTreeSet::from([self.control_topic.into()])).await?;
        let partitions = survey.partitions(|name, _| name == self.control_topic);
        if partitions.is_empty() {
            let why = survey.unreadable.get(self.control_topic).map(String::as_str);
            let Some(why) = why.or(has_run.then_some("it does not exist")) else { return Ok(None) };
            return Err(Error::fatal(format!(
                "topic {} would tell whether the Kafka Connect sink of group {} has committed all \
                 that it read, but cannot be read: {why}; let this connector read it, or {WAIVER}",
                self.control_topic, self.group
            )));
        }
        let places = log.bookmarks(&format!("{}-coord", self.group), &partitions).await?;
        let mut starts = Offsets::new();
        let mut ends = Offsets::new();
        for (partition, bounds) in log.bounds(&partitions).await? {
            let start = places.get(&partition).map_or(bounds.earliest, |place| place.offset);
            if !(bounds.earliest..=bounds.end).contains(&start) {
                return Err(Error::fatal(format!(
                    "{partition} no longer has the events that tell whether the Kafka Connect sink \
                     of group {} has committed all that it read; {WAIVER}",
                    self.group
                )));
            }
            starts.insert(partition.clone(), start);
            ends.insert(partition, bounds.end);
        }
        let (log, group) = (log.clone(), self.group.to_owned());
        let scanned =
            tokio::task::spawn_blocking(move || scan::waiting(&*log, starts, &ends, &group));
        let waiting = scanned.await.map_err(Error::fatal)??;
        Ok(Some(Findings { has_coordinated: !places.is_empty(), waiting }))
    }

    /// Whether the snapshot with this summary, or one before it, has those files.
    pub fn has_committed(&self, summary: &HashMap<String, String>, waiting: &Waiting) -> bool {
        let text = summary.get(&format!("{OFFSETS}{}.{}", self.control_topic, self.group));
        let next = text.and_then(|text| serde_json::from_str::<BTreeMap<i32, i64>>(text).ok());
        next.is_some_and(|next| next.get(&waiting.partition) > Some(&waiting.offset))
    }

    /// Tells the operator why its offsets cannot be taken over, and what to do.
    pub fn refusal(&self, waiting: &Waiting, findings: &Findings) -> Error {
        // Without a place, the coordinator would start at the end of the topic.
        let setting = match findings.has_coordinated {
            true => "",
            false => " with iceberg.kafka.auto.offset.reset=earliest",
        };
        Error::fatal(format!(
            "the Kafka Connect sink of group {} has announced files for table {} and never committed \
             them ({} partition {} offset {}), so its offsets are ahead of the table and records \
             would be lost; stop this connector, run the old sink again{setting}, pause it, await a \
             commit, stop it, and resume this one; {WAIVER}",
            self.group,
            waiting.table.join("."),
            self.control_topic,
            waiting.partition,
            waiting.offset,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_covers_the_events_before_its_offsets() {
        let key = "kafka.connect.offsets.control.lake.connect-a.b";
        assert_eq!(OldSink::topic_in([key].into_iter(), "connect-a.b"), Some("control.lake"));
        assert_eq!(OldSink::groups_in([key].into_iter(), "control.lake"), Some("connect-a.b"));

        let old = OldSink { group: "connect-a.b", control_topic: "control.lake" };
        let summary = HashMap::from([(key.to_owned(), r#"{"0":17}"#.to_owned())]);
        let covers = |partition, offset| {
            old.has_committed(&summary, &Waiting { table: vec![], partition, offset })
        };
        assert_eq!([covers(0, 16), covers(0, 17), covers(1, 0)], [true, false, false]);
    }
}
