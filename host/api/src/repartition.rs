//! A detour through a topic, which brings records with one hash to one worker.
//!
//! ```text
//! SinkWriter::write -> Forward -> Forwarder -> the topic -> Reader -> Arrival -> SinkWriter::write
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;

use crate::internal::Bookmark;
use crate::{Key, Kind, Offsets, Partition, Records, Result};

/// A hash that is the same on every machine and in every version.
pub fn stable_hash(text: &str) -> u64 {
    siphasher::sip::SipHasher13::new().hash(text.as_bytes())
}

/// The setting that the source and the sink both go by.
pub const REPARTITION_TOPIC: Key = Key::new(
    "repartition.topic",
    Kind::String,
    "A topic of this connector's own, through which the records of `hash` tables reach the one \
     worker that writes their key or table partition. It is created if missing.",
);

/// The same for the setting that empties the topic.
pub const REPARTITION_DRAIN: Key = Key::new(
    "repartition.drain",
    Kind::Boolean,
    "Reads that topic alone, so that it is empty before a table stops using it.",
)
.or("false");

/// A sink's wish to have a record sent on, rather than to write it here.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Forward {
    /// The sink's name for what is to get the record.
    pub target: Arc<str>,
    /// The record's index in its [`Origins`](crate::Origins).
    pub index: u32,
    /// Records with the same hash arrive at one worker, in order.
    pub hash: u64,
    /// Whether a record with several hashes is to be sent once for each, rather than once.
    pub is_divisible: bool,
}

impl Forward {
    /// Makes one.
    pub fn new(target: Arc<str>, index: u32, hash: u64) -> Self {
        Self { target, index, hash, is_divisible: false }
    }

    /// Makes it [divisible](Self::is_divisible).
    #[must_use]
    pub fn divisible(self) -> Self {
        Self { is_divisible: true, ..self }
    }

    /// The short name under which bookmarks know a target. It is stored, and so never changes.
    pub fn tag(target: &str) -> String {
        format!("{:016x}", stable_hash(target))
    }
}

/// Where forwarded records were read. All else in their `Origins` is as it was at their source.
#[derive(Debug)]
#[non_exhaustive]
pub struct Arrival {
    /// The [`Forward::target`] of them all.
    pub target: Arc<str>,
    /// Their partition of the repartition topic.
    pub partition: Partition,
    /// Each one's offset there.
    pub offsets: Vec<i64>,
    /// By index, the hash for which a record has come, if it was sent for several.
    pub parts: BTreeMap<usize, u64>,
}

impl Arrival {
    /// Makes one of no records yet.
    pub fn new(target: Arc<str>, partition: Partition) -> Self {
        Self { target, partition, offsets: Vec::new(), parts: BTreeMap::new() }
    }
}

/// One claim's use of the repartition topic.
///
/// Bookmarks say how far records have been forwarded. So once the claim's partitions are gone, or
/// a later claim has been made, this must store neither records nor bookmarks.
#[async_trait]
pub trait Repartitioner: Send + Sync {
    /// The topic's name.
    fn topic(&self) -> &str;

    /// The bookmarks, once no commit of an earlier owner can change them.
    async fn bookmarks(
        &self,
        partitions: &BTreeSet<Partition>,
    ) -> Result<BTreeMap<Partition, Bookmark>>;

    /// Saves bookmarks durably.
    async fn save_bookmarks(
        self: Arc<Self>,
        bookmarks: &BTreeMap<Partition, Bookmark>,
    ) -> Result<()>;

    /// Makes the forwarder of one task. It does no I/O.
    fn forwarder(self: Arc<Self>) -> Box<dyn Forwarder>;

    /// Starts deleting the topic's records below those of these offsets that are its own.
    fn purge(self: Arc<Self>, below: &Offsets);
}

/// Sends one task's records. After any error it is dropped, with all that it has not committed.
pub trait Forwarder: Send {
    /// Sends a record as it was read. No reader sees it before the next commit. If the forward is
    /// still divisible, the record is sent for several hashes.
    fn send(&mut self, records: &Records<'_>, forward: &Forward) -> Result<()>;

    /// Publishes what was sent, atomically with these bookmarks.
    fn commit(&mut self, bookmarks: &BTreeMap<Partition, Bookmark>) -> Result<()>;
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_tag_never_changes() {
        assert_eq!(super::Forward::tag("shop.orders@main"), "6b4dd616aa34051e");
    }
}
