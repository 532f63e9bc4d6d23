//! Where records come from.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use crate::internal::{DeadLetterQueue, Repartitioner};
use crate::{Error, Offsets, Origins, Partition, Records, Result, TopicIds};

/// A connector's partitioned log.
#[async_trait]
pub trait Source: Send + Sync {
    /// Joins the workers that share this connector's partitions.
    async fn join(&self) -> Result<Box<dyn Membership>>;

    /// Opens the log without taking any partitions, for an operator who reads or alters offsets.
    async fn visit(&self) -> Result<Arc<dyn Log>> {
        Err(Error::fatal("this source cannot show its offsets"))
    }

    /// Makes one task's way to send dead letters, if the config asks for that. It does no I/O.
    fn dead_letter_queue(&self, task: usize) -> Option<Box<dyn DeadLetterQueue>> {
        let _ = task;
        None
    }

    /// The topic in which those letters can be read, with their records' keys and values. A source
    /// that has such queues must name it.
    fn dead_letter_topic(&self) -> Option<&str> {
        None
    }

    /// Whether a record of that topic is known to be another connector's letter.
    fn is_foreign_letter(&self, _origins: &Origins, _index: usize) -> bool {
        false
    }
}

/// One worker's place among those that run a connector. Dropping it gives the place up.
#[async_trait]
pub trait Membership: Log {
    /// Waits until this worker's partitions change. Dropping the future loses nothing.
    async fn next_rebalance(&self) -> Result<Rebalance>;

    /// What keeps the source from delivering, for the status. Empty when all is well.
    fn waiting_for(&self) -> Vec<String>;

    /// Fails if a reader that is not this connector shares its partitions.
    async fn check_members(&self) -> Result<()> {
        Ok(())
    }

    /// Starts a claim's use of the [repartition topic](crate::internal::REPARTITION_TOPIC), if there is one.
    /// Its partitions are dealt out with the connector's others.
    async fn repartitioner(
        &self,
        partitions: &BTreeSet<Partition>,
    ) -> Result<Option<Arc<dyn Repartitioner>>> {
        let _ = partitions;
        Ok(None)
    }

    /// Gives the place up, and returns once the other workers can take over. A source may keep the
    /// place for a while, if it has been told to expect restarts.
    async fn leave(&self);

    /// The same, when no restart follows.
    async fn resign(&self) {
        self.leave().await;
    }
}

/// The source's topics and bookmarks, whichever worker has their partitions.
#[async_trait]
pub trait Log: Surveyor {
    /// The name of the group that the connector's workers form, and that has its bookmarks.
    fn group(&self) -> &str;

    /// The number of a group's members, as far as the source tells.
    async fn members(&self, group: &str) -> Result<usize> {
        let _ = group;
        Ok(0)
    }

    /// The current ids of those partitions' topics.
    async fn topic_ids(&self, partitions: &BTreeSet<Partition>) -> Result<TopicIds>;

    /// The offsets that each partition holds now.
    async fn bounds(&self, partitions: &BTreeSet<Partition>)
    -> Result<BTreeMap<Partition, Bounds>>;

    /// Whether a topic may lose records between those that it keeps.
    async fn may_compact(&self, topic: &str) -> Result<bool> {
        let _ = topic;
        Ok(false)
    }

    /// A group's bookmarks, for those partitions that have one.
    async fn bookmarks(
        &self,
        group: &str,
        partitions: &BTreeSet<Partition>,
    ) -> Result<BTreeMap<Partition, Bookmark>>;

    /// Saves the connector's bookmarks durably.
    async fn save_bookmarks(&self, bookmarks: &BTreeMap<Partition, Bookmark>) -> Result<()>;

    /// Opens a reader of fixed partitions, whose queues are to stay within `memory` bytes. To move
    /// or rewind, the host opens another.
    fn reader(&self, from: &Offsets, memory: usize) -> Result<Box<dyn Reader>>;
}

/// Tells where a source's partitions end, whoever reads them.
#[async_trait]
pub trait Surveyor: Send + Sync {
    /// Asks about all the connector's topics, and about these others.
    async fn survey(&self, others: &BTreeSet<Arc<str>>) -> Result<Survey>;
}

/// The answer of a [`Surveyor`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Survey {
    /// A time before the source was asked.
    pub time: SystemTime,
    /// The topics that exist.
    pub topics: BTreeMap<Arc<str>, SurveyedTopic>,
    /// The other topics that may exist, with the reason for which the source does not tell.
    pub unreadable: BTreeMap<Arc<str>, String>,
}

impl Survey {
    /// Starts one with no topics.
    pub fn new(time: SystemTime) -> Self {
        Self { time, topics: BTreeMap::new(), unreadable: BTreeMap::new() }
    }

    /// The partitions of the topics that pass a test.
    pub fn partitions(
        &self,
        is_wanted: impl Fn(&str, &SurveyedTopic) -> bool,
    ) -> BTreeSet<Partition> {
        let topics = self.topics.iter().filter(|(name, topic)| is_wanted(name, topic));
        let partitions = topics.flat_map(|(name, topic)| {
            (0..topic.ends.len() as i32).map(|index| Partition::new(name.clone(), index))
        });
        partitions.collect()
    }
}

/// One topic of a [`Survey`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SurveyedTopic {
    /// As in [`TopicIds`].
    pub id: Option<String>,
    /// Whether the connector reads it.
    pub is_subscribed: bool,
    /// For each partition in order, the offset after its last record, unless it is unreachable.
    pub ends: Vec<Option<i64>>,
    /// For the repartition topic, the offsets before which every target has its records.
    pub floors: BTreeMap<i32, i64>,
}

/// A change of this worker's partitions.
///
/// The host commits what it has read and then drops this value. Until then, or until the source
/// runs out of patience, no other worker gets the partitions that this one loses.
#[non_exhaustive]
pub struct Rebalance {
    /// All the partitions that this worker has from now on.
    pub partitions: BTreeSet<Partition>,
    /// Whether other workers may own the former partitions already, so that a commit is futile.
    pub lost: bool,
    _handover: Box<dyn Any + Send>,
}

impl Rebalance {
    /// Announces a change. `handover` is dropped when the host has let go.
    pub fn new(partitions: BTreeSet<Partition>, lost: bool, handover: impl Any + Send) -> Self {
        Self { partitions, lost, _handover: Box::new(handover) }
    }
}

/// The offsets that a partition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bounds {
    /// The first offset that can still be read.
    pub earliest: i64,
    /// The offset after the last record.
    pub end: i64,
    /// Where a connector with no history starts.
    pub start: i64,
}

impl Bounds {
    /// Describes a partition.
    pub fn new(earliest: i64, end: i64, start: i64) -> Self {
        Self { earliest, end, start }
    }
}

/// An offset that the source keeps for a connector, with a note that it does not interpret.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bookmark {
    /// The offset of the next record to read.
    pub offset: i64,
    /// What the writer of the bookmark attached to it.
    pub note: String,
}

impl Bookmark {
    /// Makes a bookmark.
    pub fn new(offset: i64, note: impl Into<String>) -> Self {
        Self { offset, note: note.into() }
    }
}

/// Reads fixed partitions for one task. The host applies back-pressure by not polling.
pub trait Reader: Send {
    /// Returns the next records, after waiting at most `timeout` for the first.
    ///
    /// Each record is delivered once, in the order of its partition. After a
    /// [`Retry`](crate::ErrorKind::Retry) error the reader goes on where it was.
    fn poll(&mut self, timeout: Duration) -> Result<Fetch<'_>>;
}

/// The result of one [`Reader::poll`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Fetch<'a> {
    /// The records, one list for each topic.
    pub records: Vec<Records<'a>>,
    /// Partitions that, after these records, have none left before the given offset. This lets
    /// positions pass offsets that hold no record. It never moves one back.
    pub ends: Offsets,
}
