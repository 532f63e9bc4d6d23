//! Ready-made offsets for a sink with one target.

use std::collections::BTreeMap;
use std::fmt;

use arrow_array::BooleanArray;
use serde::{Deserialize, Serialize};

use crate::{
    Batch, Claim, Error, ExistingRows, OffsetChange, Offsets, Partition, Progress, Result,
    StoredOffsets,
};

const VERSION: u32 = 1;

/// All of a connector's offsets, as one text that a sink stores atomically with its rows.
///
/// Store it by compare-and-swap: load it, [advance](Self::advanced) it, and write it with the rows
/// only if it is still the one that was loaded. Several workers can then share the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    v: u32,
    epoch: u64,
    topics: BTreeMap<String, Topic>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Topic {
    id: Option<String>,
    next: BTreeMap<i32, i64>,
}

impl Checkpoint {
    /// Reads what `to_string` gave. No text stands for a target that has had no commit.
    pub fn parse(text: Option<&str>) -> Result<Self> {
        let Some(text) = text else {
            return Ok(Self { v: VERSION, epoch: 0, topics: BTreeMap::new() });
        };
        let damaged = |error| {
            Error::fatal(format!("the stored offsets are damaged, and must be restored: {error}"))
        };
        let json: serde_json::Value = serde_json::from_str(text).map_err(damaged)?;
        if json["v"].as_u64().is_some_and(|version| version > VERSION.into()) {
            return Err(Error::fatal(
                "the offsets were stored by a newer Frazil; upgrade this one",
            ));
        }
        Self::deserialize(json).map_err(damaged)
    }

    /// The answer to [`SinkSession::epoch`](crate::SinkSession::epoch).
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The answer to [`SinkSession::progress`](crate::SinkSession::progress).
    pub fn progress(&self, partition: &Partition) -> Progress {
        let mut progress = Progress::default();
        progress.add_target(self.next(partition));
        progress
    }

    /// The answer to [`Sink::offsets`](crate::Sink::offsets).
    pub fn offsets(&self, claim: &Claim) -> StoredOffsets {
        let ids =
            self.topics.iter().map(|(name, topic)| Some((name.as_str().into(), topic.id.clone()?)));
        StoredOffsets {
            epoch: self.epoch,
            progress: claim.partitions.iter().map(|p| (p.clone(), self.progress(p))).collect(),
            topic_ids: ids.flatten().collect(),
        }
    }

    /// Fails if it is for other topics of the same names.
    pub fn check(&self, claim: &Claim) -> Result<()> {
        match self.topics.iter().find(|(name, topic)| topic.is_outdated(name, claim)) {
            Some((name, _)) => Err(Error::discontinuity(format!(
                "topic {name} was recreated: its id is not the one that the offsets were stored for"
            ))),
            None => Ok(()),
        }
    }

    /// The rows of a batch that the target lacks.
    pub fn unstored(&self, batch: &Batch) -> Result<Batch> {
        let origins = batch.origins();
        let Some(topic) = self.topics.get(&**origins.topic()) else { return Ok(batch.clone()) };
        let is_new = |&index: &u32| {
            let next = topic.next.get(&origins.partitions()[index as usize]);
            next.is_none_or(|&next| origins.offsets()[index as usize] >= next)
        };
        if batch.indexes().iter().all(is_new) {
            return Ok(batch.clone());
        }
        batch.filter(&BooleanArray::from(batch.indexes().iter().map(is_new).collect::<Vec<_>>()))
    }

    /// This one, which is stored now, with the claimed partitions moved up to `ends`.
    ///
    /// `expected` is the one that the session loaded or stored last. If they differ in the claimed
    /// partitions, someone else got there first, and this fails as a commit then must.
    pub fn advanced(mut self, expected: &Self, claim: &Claim, ends: &Offsets) -> Result<Self> {
        if self.epoch != expected.epoch {
            return Err(Error::reread("an operator altered the offsets"));
        }
        if let Some(moved) = claim.partitions.iter().find(|p| self.next(p) != expected.next(p)) {
            return Err(Error::reread(format!("another worker moved the offset of {moved}")));
        }
        for (partition, &end) in ends {
            self.set(partition, self.next(partition).map_or(end, |next| next.max(end)), claim);
        }
        Ok(self)
    }

    /// This one after an operator's order, for a target that rows cannot be taken out of.
    pub fn altered(mut self, claim: &Claim, change: &OffsetChange) -> Result<Self> {
        self.topics.retain(|name, topic| !topic.is_outdated(name, claim));
        let is_repeat = |partition: &Partition, start| self.next(partition) > Some(start);
        let repeated =
            change.starts.iter().find(|(partition, start)| is_repeat(partition, **start));
        match (repeated, change.existing_rows) {
            (None, _) | (_, Some(ExistingRows::Keep)) => {}
            (Some((partition, _)), _) => {
                return Err(Error::fatal(format!(
                    "records of {partition} would be written again, and this sink cannot replace \
                     rows; to allow it, set existing_rows=keep"
                )));
            }
        }
        self.epoch = self.epoch.saturating_add(1);
        change.starts.iter().for_each(|(partition, &start)| self.set(partition, start, claim));
        Ok(self)
    }

    fn next(&self, partition: &Partition) -> Option<i64> {
        self.topics.get(&*partition.topic)?.next.get(&partition.index).copied()
    }

    fn set(&mut self, partition: &Partition, next: i64, claim: &Claim) {
        let topic = self.topics.entry(partition.topic.to_string()).or_default();
        topic.id = claim.topic_ids.get(&partition.topic).cloned().or(topic.id.take());
        topic.next.insert(partition.index, next);
    }
}

impl Topic {
    fn is_outdated(&self, name: &str, claim: &Claim) -> bool {
        self.id.as_ref().zip(claim.topic_ids.get(name)).is_some_and(|(then, now)| then != now)
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    const SAMPLE_V1: &str = r#"{"v":1,"epoch":2,"topics":{"t":{"id":"A","next":{"0":15,"1":7}}}}"#;

    fn sample() -> Checkpoint {
        Checkpoint::parse(Some(SAMPLE_V1)).unwrap()
    }

    fn at(index: i32, offset: i64) -> Offsets {
        [(Partition::new("t", index), offset)].into()
    }

    fn claim(index: i32, topic_id: &str) -> Claim {
        let topic_ids = [("t".into(), topic_id.into())].into();
        Claim { partitions: [Partition::new("t", index)].into(), topic_ids, ..Claim::default() }
    }

    #[test]
    fn version_1_is_read_and_written_unchanged() {
        assert_eq!(sample().to_string(), SAMPLE_V1);
        assert!(Checkpoint::parse(Some(r#"{"v":2}"#)).unwrap_err().to_string().contains("upgrade"));
    }

    #[test]
    fn workers_merge_their_partitions_but_two_owners_of_one_cannot_both_commit() {
        let first = sample().advanced(&sample(), &claim(0, "A"), &at(0, 20)).unwrap();
        let both = first.clone().advanced(&sample(), &claim(1, "A"), &at(1, 9)).unwrap();
        assert!(both.to_string().contains(r#"{"0":20,"1":9}"#));
        let rival = first.advanced(&sample(), &claim(0, "A"), &at(0, 30));
        assert_eq!(rival.unwrap_err().kind(), ErrorKind::Reread);
    }

    #[test]
    fn a_rewind_needs_consent_unless_the_topic_is_a_new_one() {
        let rewind = OffsetChange { starts: at(0, 3), ..OffsetChange::default() };
        assert!(sample().altered(&claim(0, "A"), &rewind).is_err());
        assert!(sample().check(&claim(0, "B")).is_err());
        let anew = sample().altered(&claim(0, "B"), &rewind).unwrap();
        assert_eq!(
            anew.to_string(),
            r#"{"v":1,"epoch":3,"topics":{"t":{"id":"B","next":{"0":3}}}}"#
        );

        let kept = OffsetChange { existing_rows: Some(ExistingRows::Keep), ..rewind };
        let altered = sample().altered(&claim(1, "A"), &kept).unwrap();
        assert!(altered.advanced(&sample(), &claim(1, "A"), &at(1, 9)).is_err());
    }
}
