//! Where records go, and with them the offsets.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;

use crate::{Batch, Error, Offsets, Partition, Rejects, Result, TopicIds};

/// A connector's destination.
///
/// # Life cycle
///
/// 1. When its partitions change, and after any discard, the host [claims](Self::claim) all the
///    partitions that the worker has. Earlier sessions are over by then, but workers that do not
///    know yet that they lost a partition may still try to commit.
/// 2. It asks the session for its [progress](SinkSession::progress), decides where to read, and
///    makes one [writer](SinkSession::writer) for each task.
/// 3. Each *round*, it [flushes](SinkWriter::flush) every writer and then
///    [commits](SinkSession::commit). Writers go on with the next round meanwhile, but no flush
///    overlaps a commit.
/// 4. To discard what is uncommitted, it drops the writers and the session.
#[async_trait]
pub trait Sink: Send + Sync {
    /// The time between two commits.
    fn commit_interval(&self) -> Duration;

    /// Loads the stored offsets of `partitions`.
    ///
    /// Fails if they were stored for topics with other ids than `topic_ids`.
    async fn claim(
        &self,
        partitions: &BTreeSet<Partition>,
        topic_ids: &TopicIds,
    ) -> Result<Box<dyn SinkSession>>;

    /// Replaces stored offsets on an operator's order, and starts a new epoch, so that nothing
    /// read before the order can be committed after it. No session of this worker is open.
    async fn alter_offsets(&self, starts: &Offsets, topic_ids: &TopicIds) -> Result<()> {
        let _ = (starts, topic_ids);
        Err(Error::fatal("this sink cannot alter its offsets"))
    }
}

/// A sink's hold on a fixed set of partitions.
#[async_trait]
pub trait SinkSession: Send + Sync {
    /// The number of times that an operator has altered the offsets.
    fn epoch(&self) -> u64 {
        0
    }

    /// What the sink stores for a partition, as of the claim or the last commit.
    fn progress(&self, partition: &Partition) -> Progress;

    /// Makes the writer of one task.
    fn writer(&self) -> Box<dyn SinkWriter>;

    /// Publishes all that was flushed, atomically with the offsets: the records of each partition
    /// from `read.start` up to, and not including, `read.end`. The start is the same all session.
    ///
    /// If someone else has moved the stored offsets since the claim, this must publish nothing and
    /// fail with [`Reread`](crate::ErrorKind::Reread). After a [`Retry`](crate::ErrorKind::Retry)
    /// error the host calls again, with later ends if it has flushed again.
    async fn commit(&self, read: Range<&Offsets>) -> Result<()>;
}

/// Writes one task's batches.
pub trait SinkWriter: Send {
    /// Takes batches, leaving out the records that the sink already stores.
    ///
    /// After a [`Retry`](crate::ErrorKind::Retry) error, or one from `rejects`, nothing of these
    /// batches may have been taken. After any other error the host discards the round.
    fn write(&mut self, batches: &[Batch], rejects: &mut dyn Rejects) -> Result<()>;

    /// Makes all that was taken durable, and hands it to the session for the next commit.
    ///
    /// After an error the host discards the round.
    fn flush(&mut self) -> Result<()>;
}

/// What a sink stores for one partition.
///
/// A sink may have several targets, such as tables, each with offsets of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The lowest next offset among the targets that have one.
    pub lowest: Option<i64>,
    /// The highest next offset that any target has reached.
    pub highest: Option<i64>,
    /// Whether some target has no offset.
    pub incomplete: bool,
    /// The offset from which a target needs the records again, whatever the host has noted.
    pub replay_from: Option<i64>,
}

impl Progress {
    /// Counts in one target with its next offset.
    pub fn add_target(&mut self, next: Option<i64>) {
        self.lowest = self.lowest.into_iter().chain(next).min();
        self.highest = self.highest.max(next);
        self.incomplete |= next.is_none();
    }

    /// Notes that a target lacks the records from `from`, having once reached `until`.
    pub fn add_replay(&mut self, from: i64, until: i64) {
        self.replay_from = self.replay_from.into_iter().chain([from]).min();
        self.highest = self.highest.max(Some(until));
    }
}
