//! Where records go, and with them the offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::internal::{Audit, Forward, Log};
use crate::{
    Batch, DeadLetter, Error, Exchange, Offsets, Parcel, Partition, Rejects, Result, Sample,
    Surveyor, TopicIds,
};

/// A connector's destination.
///
/// # Life cycle
///
/// 1. When its partitions change, and after any discard, the host [claims](Self::claim) all the
///    partitions that the worker has. Earlier sessions are over by then, but workers that do not
///    know yet that they lost a partition may still try to commit.
/// 2. It asks the session for its [progress](SinkSession::progress), decides where to read, and
///    makes one [writer](SinkSession::writer) for each task.
/// 3. Each *round*, it stops reading and has every writer [hand over](SinkWriter::hand_over). When
///    all have, it [flushes](SinkWriter::flush) them and then [commits](SinkSession::commit).
///    Writers go on with the next round meanwhile, but no flush overlaps a commit.
/// 4. To discard what is uncommitted, it drops the writers and the session.
#[async_trait]
pub trait Sink: Send + Sync {
    /// The time between two commits. The host asks again for each round.
    fn commit_interval(&self) -> Duration;

    /// For how long its last commit would have clashed with another worker's. A cluster spaces its
    /// workers' commits by this.
    fn commit_time(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether it knows the [repartition topic](crate::internal::REPARTITION_TOPIC).
    #[doc(hidden)]
    fn repartitions(&self) -> bool {
        false
    }

    /// The bytes of keys and values at which a worker ends a round early, if there is such a limit.
    fn commit_bytes(&self) -> Option<u64> {
        None
    }

    /// The writers that it needs even on a worker with fewer partitions, up to `tasks.max`.
    fn min_writers(&self) -> usize {
        1
    }

    /// Loads the stored offsets of the claimed partitions.
    ///
    /// Fails if they were stored for topics with other ids.
    async fn claim(&self, claim: &Claim) -> Result<Box<dyn SinkSession>>;

    /// Whether the config asks its writers to [keep dead letters](SinkWriter::keep_dead_letters).
    fn keeps_dead_letters(&self) -> bool {
        false
    }

    /// Whether its writers are to get [keys](Batch::keys) and [tombstones](Batch::is_tombstones).
    fn needs_keys(&self) -> bool {
        false
    }

    /// Whether it runs the [commit processors](crate::Context::commit_processors) of its context.
    fn runs_commit_processors(&self) -> bool {
        false
    }

    /// Long work that holds it up, with its progress, for the status. Empty when there is none.
    fn waiting_for(&self) -> Vec<String> {
        Vec::new()
    }

    /// Its metrics. It must do no I/O.
    fn metrics(&self) -> Vec<Sample> {
        Vec::new()
    }

    /// One JSON object for each of its targets, for the operator. It must answer in an outage too.
    async fn describe(&self) -> Vec<serde_json::Value> {
        Vec::new()
    }

    /// The same for the targets of one name, as they are now. Fails if it cannot look at them.
    async fn look_at(&self, target: &str) -> Result<Vec<serde_json::Value>> {
        let mut all = self.describe().await;
        all.retain(|described| described["name"] == target);
        Ok(all)
    }

    /// Does the upkeep of its targets now, on an operator's order, and gives a JSON object for each.
    /// Gives none if it has no target of the name that was asked for.
    async fn maintain(&self, request: &Maintenance) -> Result<Option<Vec<serde_json::Value>>> {
        Ok(request.target.is_none().then(Vec::new))
    }

    /// Reads what it stores for these partitions. It changes nothing, and a session may be open.
    async fn offsets(&self, claim: &Claim) -> Result<StoredOffsets> {
        let _ = claim;
        Err(Error::fatal("this sink cannot show its offsets"))
    }

    /// Replaces stored offsets on an operator's order, and starts a new epoch, so that nothing
    /// read before the order can be committed after it. No session of this worker is open.
    ///
    /// The claim has all the connector's partitions. To refuse the order, change nothing and fail
    /// with a [`Fatal`](crate::ErrorKind::Fatal) error.
    async fn alter_offsets(&self, claim: &Claim, change: &OffsetChange) -> Result<()> {
        let _ = (claim, change);
        Err(Error::fatal("this sink cannot alter its offsets"))
    }

    /// Takes its targets as they are now, for `frazil verify`. A session may be open.
    ///
    /// The claim has all the connector's partitions. `floors` has, each with its epoch, the offsets
    /// before which every target was said to have its records when this was called.
    #[doc(hidden)]
    async fn audit(
        &self,
        claim: &Claim,
        floors: &BTreeMap<Partition, (u64, i64)>,
    ) -> Result<Box<dyn Audit>> {
        let _ = (claim, floors);
        Err(Error::fatal("this sink cannot read back what it has written"))
    }
}

/// What a sink stores, apart from any session.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StoredOffsets {
    /// As [`SinkSession::epoch`].
    pub epoch: u64,
    /// As [`SinkSession::progress`].
    pub progress: BTreeMap<Partition, Progress>,
    /// The ids of the topics that the offsets were stored for.
    pub topic_ids: TopicIds,
}

/// An operator's order to move offsets.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OffsetChange {
    /// Where these partitions are to go on. It covers every partition of a recreated topic.
    pub starts: Offsets,
    /// The first offset that the source still has, for each partition of the claim.
    pub earliest: Offsets,
    /// What is to become of rows that would be written again, if the operator has said so.
    pub existing_rows: Option<ExistingRows>,
    /// Whether the connector is to start over, and so to forget targets that are lost.
    pub is_reset: bool,
}

/// What becomes of the rows that a target has, when their records are read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExistingRows {
    /// They stay, and the target has them twice.
    Keep,
    /// The target is emptied first.
    Replace,
}

/// An operator's order for upkeep.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Maintenance {
    /// The one target that it is for, if not for all.
    pub target: Option<String>,
    /// Whether only to say what would be done.
    pub is_dry_run: bool,
}

/// The partitions that a worker is about to read.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Claim {
    /// All that the worker has.
    pub partitions: BTreeSet<Partition>,
    /// The ids of their topics.
    pub topic_ids: TopicIds,
    /// The [witnesses](SinkSession::witness) that their last owners left.
    pub witnesses: BTreeSet<String>,
    /// A way to ask the source where its partitions end, for as long as the session lasts.
    pub surveyor: Option<Arc<dyn Surveyor>>,
    /// The partitions whose bookmark the host has not marked as its own yet, with the offset that
    /// another program has left there. The sink may be taking over from that program.
    #[doc(hidden)]
    pub inherited: BTreeMap<Partition, Option<i64>>,
    /// The source, for a look at what that program has left.
    #[doc(hidden)]
    pub log: Option<Arc<dyn Log>>,
    /// The [tags](Forward::tag) of the targets for which a round that was never committed has
    /// forwarded records. Reading them again forwards none twice, but would write them twice.
    #[doc(hidden)]
    pub forwarded: BTreeSet<String>,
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

    /// For a sink whose config does not list its targets: the name, within 1000 bytes, of one that
    /// stores an offset for the partition. The next owner gets it with its [`Claim`], and can then
    /// tell targets that it has yet to meet from targets that are lost.
    fn witness(&self, partition: &Partition) -> Option<String> {
        let _ = partition;
        None
    }

    /// Makes the writer of one task. One that ignores the exchange is chained to its task.
    fn writer(&self, exchange: Exchange) -> Box<dyn SinkWriter>;

    /// Publishes all that was flushed, atomically with the offsets: the records of each partition
    /// from `read.start` up to, and not including, `read.end`. The start is the same all session.
    ///
    /// If someone else has moved the stored offsets since the claim, this must publish nothing and
    /// fail with [`Reread`](crate::ErrorKind::Reread). After a [`Retry`](crate::ErrorKind::Retry)
    /// error the host calls again, with later ends if it has flushed again.
    async fn commit(&self, read: Range<&Offsets>) -> Result<()>;

    /// Whether rounds should go on although the last commit has to be retried, because only some
    /// targets are in trouble. If not, the host stops reading after one more round.
    fn can_go_on(&self) -> bool {
        false
    }
}

/// Writes one task's batches.
pub trait SinkWriter: Send {
    /// Takes batches, leaving out the records that the sink already stores.
    ///
    /// After a [`Retry`](crate::ErrorKind::Retry) error, or one from `rejects`, nothing of these
    /// batches may have been taken. After any other error the host discards the round. To have the
    /// round end early, fail with [`Error::postponed`].
    fn write(&mut self, batches: &[Batch], rejects: &mut dyn Rejects) -> Result<()>;

    /// The records of the last write that are to go through the repartition topic. They are there
    /// for good by the time of the round's commit.
    #[doc(hidden)]
    fn take_forwards(&mut self) -> Vec<Forward> {
        Vec::new()
    }

    /// Takes the records that any stage rejected beside the batches just written. If the sink
    /// [keeps them](Sink::keeps_dead_letters), it must publish them no later than those batches.
    ///
    /// After an error the host discards the round.
    fn keep_dead_letters(&mut self, letters: &[DeadLetter<'_>]) -> Result<()> {
        let _ = letters;
        Ok(())
    }

    /// Takes rows that a writer has sent through the [`Exchange`]. It must send none on.
    ///
    /// After an error the host discards the round.
    fn receive(&mut self, parcel: Parcel) -> Result<()> {
        let _ = parcel;
        Err(Error::fatal("the sink sends parcels but takes none, which is a bug"))
    }

    /// Frees memory if the budget asks for that. The host calls it often, also while no rows come.
    ///
    /// After an error the host discards the round.
    fn relieve(&mut self) -> Result<()> {
        Ok(())
    }

    /// Sends the last parcels of this round.
    ///
    /// After an error the host discards the round.
    fn hand_over(&mut self) -> Result<()> {
        Ok(())
    }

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
    /// Whether targets get only some of the records, so that one may lag and yet lack nothing.
    pub is_routed: bool,
    /// Whether an operator has given targets up, so that their offsets are not missed.
    pub has_retired_targets: bool,
    /// Whether the partition loses only records that every target has passed.
    #[doc(hidden)]
    pub is_purged: bool,
    /// The lowest next offset among the targets that get every record through the repartition
    /// topic. One that is behind what was once stored cannot catch up from the source.
    #[doc(hidden)]
    pub lowest_forwarded: Option<i64>,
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
