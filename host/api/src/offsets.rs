//! Positions in the source.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

/// One partition of a source topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Partition {
    /// The topic's name in the source, whatever transforms call it later.
    pub topic: Arc<str>,
    /// The partition's number.
    pub index: i32,
}

impl Partition {
    /// Names a partition.
    pub fn new(topic: impl Into<Arc<str>>, index: i32) -> Self {
        Self { topic: topic.into(), index }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {} partition {}", self.topic, self.index)
    }
}

/// For each partition, the offset of the next record to read. Offsets may have gaps.
pub type Offsets = BTreeMap<Partition, i64>;

/// For each topic, an id that changes when the topic is deleted and made again.
///
/// A topic is absent if the source has no id for it.
pub type TopicIds = BTreeMap<Arc<str>, String>;
