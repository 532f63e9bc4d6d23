//! One claim of a fixed set of partitions, and the rounds committed from it.
//!
//! A round is a barrier across all the stint's tasks, because their files go into one snapshot.
//! Its order is: files durable, dead letters durable, the sink's commit, the floor.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fail::fail_point;
use frazil_api::internal::{Membership, Repartitioner};
use frazil_api::{Error, Offsets, Partition, Result, SinkSession, TopicIds};

use crate::crew::Crew;
use crate::floor::{self, Facts};
use crate::forwarding::{Floors, Forwarding, SharedFloors};
use crate::pipeline::Pipeline;
use crate::status::{Board, ReadingMark, Wait};
use crate::watchdog::Watchdog;

/// Dropping a stint stops its tasks and discards whatever it has not committed.
pub(crate) struct Stint {
    claim: HeldClaim,
    pub crew: Crew,
    starts: Offsets,
    /// The ends of a round that is flushed, and that the sink has yet to take.
    flushed: Option<Offsets>,
    committed: Offsets,
    floor_trouble: Option<Wait>,
    board: Board,
    _reading: ReadingMark,
    _watchdog: Watchdog,
}

struct HeldClaim {
    membership: Arc<dyn Membership>,
    session: Box<dyn SinkSession>,
    partitions: BTreeSet<Partition>,
    topic_ids: TopicIds,
    repartitioner: Option<Arc<dyn Repartitioner>>,
    floors: SharedFloors,
}

impl Stint {
    pub(crate) async fn start(
        pipeline: &Pipeline,
        membership: &Arc<dyn Membership>,
        (tasks, partitions): (usize, &BTreeSet<Partition>),
        board: &Board,
    ) -> Result<Self> {
        // Another worker may still be committing. In this order, the floors cannot be ahead of the
        // stored offsets, nor those ahead of the log's end.
        let topic_ids = membership.topic_ids(partitions).await?;
        // A foreign member that has joined since would be moving the bookmarks too.
        membership.check_members().await?;
        let repartitioner = membership.repartitioner(partitions).await?;
        let bookmarks = match &repartitioner {
            Some(repartitioner) => {
                let settled = repartitioner.bookmarks(partitions).await?;
                let topic = repartitioner.topic();
                settled.values().try_for_each(|own| floor::check_forwarded_to(own, topic))?;
                settled
            }
            None => membership.bookmarks(membership.group(), partitions).await?,
        };
        let mut wanted = floor::claim(partitions, &topic_ids, &bookmarks)?;
        wanted.surveyor = Some(membership.clone());
        wanted.log = Some(membership.clone());
        let session = pipeline.sink.claim(&wanted).await?;
        let bounds = membership.bounds(partitions).await?;

        let membership = membership.clone();
        let partitions = partitions.clone();
        let floors = Arc::new(Floors { stored: bookmarks.clone(), is_in_doubt: false }.into());
        let claim = HeldClaim { membership, session, partitions, topic_ids, repartitioner, floors };
        let mut starts = Offsets::new();
        for (partition, bounds) in bounds {
            let start = claim.facts(&partition).resume_at(bookmarks.get(&partition), bounds)?;
            board.lag().note(&partition, start, None);
            starts.insert(partition, start);
        }
        // Pinned before anything is committed, so that a start such as "latest" never moves.
        fail_point!("floor.before-pin");
        claim.save_floors(&starts).await?;
        fail_point!("floor.after-pin");

        let pinned = claim.floors.lock().await.stored.clone().into_iter();
        let earlier: Arc<BTreeMap<_, _>> =
            Arc::new(pinned.map(|(partition, at)| (partition, floor::forwarded(&at))).collect());
        let forwarding = || {
            Some(Forwarding::new(
                claim.repartitioner.clone()?,
                claim.floors.clone(),
                earlier.clone(),
            ))
        };
        let membership = &*claim.membership;
        let session = &*claim.session;
        let crew = Crew::start(pipeline, membership, session, forwarding, (tasks, &starts), board)?;
        Ok(Self {
            committed: starts.clone(),
            flushed: None,
            floor_trouble: None,
            board: board.clone(),
            _reading: board.reading(),
            _watchdog: Watchdog::start(
                claim.membership.clone(),
                crew.positions.clone(),
                board.clone(),
            ),
            claim,
            crew,
            starts,
        })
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
        self.flushed = Some(self.crew.flush().await?);
        self.publish().await?;
        Ok(self.committed.clone())
    }

    /// Commits the round that is stuck, and starts no other.
    pub(crate) async fn retry(&mut self) -> Result<Offsets> {
        self.publish().await.map(|()| self.committed.clone())
    }

    /// Like a round, but reads no more, and asks nothing of the sink if there is nothing to commit.
    pub(crate) async fn last_round(&mut self) -> Result<()> {
        self.crew.hold(true);
        self.flushed = Some(self.crew.flush().await?);
        self.flushed.take_if(|ends| *ends == self.committed);
        self.publish().await
    }

    async fn publish(&mut self) -> Result<()> {
        let Some(ends) = &self.flushed else { return Ok(()) };
        self.claim.check_topics().await?;
        fail_point!("round.before-commit");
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

impl HeldClaim {
    fn facts<'a>(&'a self, partition: &'a Partition) -> Facts<'a> {
        Facts {
            partition,
            topic_id: self.topic_ids.get(&partition.topic),
            epoch: self.session.epoch(),
            progress: self.session.progress(partition),
        }
    }

    async fn save_floors(&self, offsets: &Offsets) -> Result<()> {
        let mut floors = self.floors.lock().await;
        floors.check()?;
        let moved = offsets.iter().filter_map(|(partition, &at)| {
            let old = floors.stored.get(partition);
            let witness = self.session.witness(partition);
            let new = self.facts(partition).floor(old, at, witness);
            (old != Some(&new)).then(|| (partition.clone(), new))
        });
        let mut changed: BTreeMap<_, _> = moved.collect();
        if changed.is_empty() {
            return Ok(());
        }
        match &self.repartitioner {
            None => self.membership.save_bookmarks(&changed).await?,
            Some(repartitioner) => {
                repartitioner.clone().save_bookmarks(&changed).await?;
                let passed = changed.iter().map(|(partition, new)| (partition.clone(), new.offset));
                repartitioner.clone().purge(&passed.collect());
            }
        }
        floors.stored.append(&mut changed);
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
