//! One claim of a fixed set of partitions, and the rounds committed from it.
//!
//! A round is a barrier across all the stint's tasks, because their files go into one snapshot.
//! Its order is: files durable, the sink's commit, the floor.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, mpsc};

use fail::fail_point;
use frazil_api::{Bookmark, Error, Membership, Offsets, Partition, Result, SinkSession, TopicIds};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::oneshot;

use crate::chain::Chain;
use crate::floor::{self, Facts};
use crate::pipeline::Pipeline;
use crate::status::{Board, Reading, Wait};
use crate::task::{Command, Task};
use crate::watchdog::Watchdog;

/// Dropping a stint stops its tasks and discards whatever it has not committed.
pub(crate) struct Stint {
    claim: Claim,
    tasks: Vec<mpsc::Sender<Command>>,
    failures: UnboundedReceiver<Error>,
    starts: Offsets,
    /// The ends of a round that is flushed, and that the sink has yet to take.
    flushed: Option<Offsets>,
    committed: Offsets,
    floor_trouble: Option<Wait>,
    board: Board,
    _reading: Reading,
    _watchdog: Watchdog,
}

struct Claim {
    membership: Arc<dyn Membership>,
    session: Box<dyn SinkSession>,
    partitions: BTreeSet<Partition>,
    topic_ids: TopicIds,
    /// As the source has them.
    bookmarks: BTreeMap<Partition, Bookmark>,
}

impl Stint {
    pub(crate) async fn start(
        pipeline: &Pipeline,
        membership: &Arc<dyn Membership>,
        partitions: &BTreeSet<Partition>,
        board: &Board,
    ) -> Result<Self> {
        // Another worker may still be committing. In this order, the floors cannot be ahead of the
        // stored offsets, nor those ahead of the log's end.
        let topic_ids = membership.topic_ids(partitions).await?;
        let bookmarks = membership.bookmarks(partitions).await?;
        let mut wanted = frazil_api::Claim::default();
        (wanted.partitions, wanted.topic_ids) = (partitions.clone(), topic_ids.clone());
        wanted.witnesses = bookmarks.values().filter_map(floor::witness).collect();
        let session = pipeline.sink.claim(&wanted).await?;
        let bounds = membership.bounds(partitions).await?;

        let (membership, partitions) = (membership.clone(), partitions.clone());
        let mut claim = Claim { membership, session, partitions, topic_ids, bookmarks };
        let mut starts = Offsets::new();
        for (partition, bounds) in bounds {
            let start =
                claim.facts(&partition).resume_at(claim.bookmarks.get(&partition), bounds)?;
            starts.insert(partition, start);
        }
        // Pinned before anything is committed, so that a start such as "latest" never moves.
        fail_point!("floor.before-pin");
        claim.save_floors(&starts).await?;
        fail_point!("floor.after-pin");

        let (failure_sender, failures) = unbounded_channel();
        let (mut tasks, mut watched) = (Vec::new(), Vec::new());
        for id in 0..pipeline.tasks.min(starts.len()) {
            let share = starts.iter().skip(id).step_by(pipeline.tasks);
            let positions: Offsets =
                share.map(|(partition, &start)| (partition.clone(), start)).collect();
            let reader = claim.membership.reader(&positions)?;
            let positions = Arc::new(Mutex::new(positions));
            watched.push(positions.clone());
            let chain = Chain::new(pipeline, &*claim.session, id, board);
            let task = Task { id, chain, positions, board: board.clone() };
            tasks.push(task.spawn(reader, failure_sender.clone())?);
        }
        tracing::info!(partitions = starts.len(), tasks = tasks.len(), "reading");
        Ok(Self {
            committed: starts.clone(),
            flushed: None,
            floor_trouble: None,
            board: board.clone(),
            _reading: board.reading(),
            _watchdog: Watchdog::start(claim.membership.clone(), watched, board.clone()),
            claim,
            tasks,
            failures,
            starts,
        })
    }

    /// Waits until a task fails. Dropping the future loses nothing.
    pub(crate) async fn failure(&mut self) -> Error {
        self.failures.recv().await.unwrap_or_else(|| Error::fatal("the tasks have stopped"))
    }

    /// Stops or resumes reading.
    pub(crate) fn hold(&self, hold: bool) {
        for task in &self.tasks {
            // A task that is gone has reported why.
            let _ = task.send(Command::Hold(hold));
        }
    }

    /// Whether rounds should go on while the sink's last commit is being retried.
    pub(crate) fn can_go_on(&self) -> bool {
        self.claim.session.can_go_on()
    }

    /// Commits all that has been read, and returns the offsets reached. Call again after a
    /// `Retry` error; after any other, the stint is over.
    ///
    /// An earlier round that is stuck keeps this one from starting, unless this one `is_due` and
    /// some of the sink's targets can take it.
    pub(crate) async fn round(&mut self, is_due: bool) -> Result<Offsets> {
        if !(is_due && self.can_go_on()) {
            self.publish().await?;
        }
        self.flush().await?;
        self.publish().await?;
        Ok(self.committed.clone())
    }

    /// Like a round, but reads no more, and asks nothing of the sink if there is nothing to commit.
    pub(crate) async fn last_round(&mut self) -> Result<()> {
        self.hold(true);
        self.flush().await?;
        self.flushed.take_if(|ends| *ends == self.committed);
        self.publish().await
    }

    async fn flush(&mut self) -> Result<()> {
        let request = |task: &mpsc::Sender<Command>| {
            let (reply, answer) = oneshot::channel();
            let _ = task.send(Command::Flush(reply));
            answer
        };
        let answers: Vec<_> = self.tasks.iter().map(request).collect();
        let mut ends = Offsets::new();
        for answer in answers {
            ends.extend(answer.await.map_err(|_| Error::fatal("a task has stopped"))??);
        }
        self.flushed = Some(ends);
        Ok(())
    }

    async fn publish(&mut self) -> Result<()> {
        let Some(ends) = &self.flushed else { return Ok(()) };
        self.claim.check_topics().await?;
        self.claim.session.commit(&self.starts..ends).await?;
        self.committed = ends.clone();
        self.flushed = None;

        // A floor that lags costs only some reading twice, so the next round may try again.
        let _wait = self.board.wait(None, "the source to store the group's offsets");
        fail_point!("floor.before-advance");
        let saved = self.claim.save_floors(&self.committed).await;
        fail_point!("floor.after-advance");
        self.floor_trouble = saved.err().map(|error| self.board.trouble(None, &error));
        Ok(())
    }
}

impl Claim {
    fn facts<'a>(&'a self, partition: &'a Partition) -> Facts<'a> {
        Facts {
            partition,
            topic_id: self.topic_ids.get(&partition.topic),
            epoch: self.session.epoch(),
            progress: self.session.progress(partition),
        }
    }

    async fn save_floors(&mut self, offsets: &Offsets) -> Result<()> {
        let floors = offsets.iter().map(|(partition, &at)| {
            (partition.clone(), self.facts(partition).floor(at, self.session.witness(partition)))
        });
        let mut changed: BTreeMap<_, _> = floors
            .filter(|(partition, floor)| self.bookmarks.get(partition) != Some(floor))
            .collect();
        if !changed.is_empty() {
            self.membership.save_bookmarks(&changed).await?;
            self.bookmarks.append(&mut changed);
        }
        Ok(())
    }

    /// A reader follows a topic's name, so it may have gone on in a new topic at the old offset.
    async fn check_topics(&self) -> Result<()> {
        for (topic, now) in self.membership.topic_ids(&self.partitions).await? {
            match self.topic_ids.get(&topic) {
                Some(then) if *then == now => {}
                Some(then) => {
                    return Err(Error::discontinuity(format!(
                        "topic {topic} was recreated: its id is {now}, not {then}"
                    )));
                }
                None => return Err(Error::reread(format!("topic {topic} has a new id"))),
            }
        }
        Ok(())
    }
}
