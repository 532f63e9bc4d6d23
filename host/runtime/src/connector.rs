//! One connector on this worker: follows rebalances and the operator, one stint after another.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use frazil_api::internal::{Membership, Rebalance};
use frazil_api::{Error, ErrorKind, Offsets, Partition, Result};
use futures::FutureExt;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::backoff::{Backoff, until_up};
use crate::pipeline::Pipeline;
use crate::status::{Board, Subject, Wait};
use crate::stint::Stint;

/// How often a stint's last commit is tried. What it fails to commit is read again later.
const LAST_ROUND_ATTEMPTS: usize = 3;

/// What the operator wants of a connector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    Run,
    Pause,
    /// To stop with the worker, which may be back soon.
    Stop,
    /// To stop, and give its partitions up in any case.
    Resign,
}

impl Goal {
    fn is_to_end(self) -> bool {
        matches!(self, Self::Stop | Self::Resign)
    }
}

/// What a connector hears from its worker.
pub(crate) struct Wishes {
    pub goal: watch::Receiver<Goal>,
    /// The tasks that it may have here. With none, it stands by outside its group.
    pub allowance: watch::Receiver<usize>,
}

impl Wishes {
    /// Whether it is to be in its group.
    fn is_wanted(&self) -> bool {
        !self.goal.borrow().is_to_end() && *self.allowance.borrow() > 0
    }

    /// Dropping the future loses nothing.
    async fn changed(&mut self) -> Result<()> {
        let changed = tokio::select! {
            changed = self.goal.changed() => changed,
            changed = self.allowance.changed() => changed,
        };
        changed.map_err(|_| Error::fatal("the worker is gone"))
    }

    async fn until(&mut self, is_so: impl Fn(&Self) -> bool) -> Result<()> {
        while !is_so(self) {
            self.changed().await?;
        }
        Ok(())
    }
}

pub(crate) type CommitRequest = oneshot::Sender<Result<Offsets>>;

pub(crate) struct Connector {
    pub pipeline: Pipeline,
    pub wishes: Wishes,
    pub commit_requests: mpsc::Receiver<CommitRequest>,
    pub board: Board,
}

/// Whatever ends a stint from outside.
enum Event {
    Rebalance(Rebalance),
    NewWishes,
}

struct Member<'a> {
    connector: &'a mut Connector,
    /// The sink's commit interval before anything has stretched it.
    interval: Duration,
    membership: Arc<dyn Membership>,
    partitions: BTreeSet<Partition>,
    /// Set from a discarded round until the next committed one.
    setback: Option<(Wait, Backoff)>,
    /// Whether the last stint ended with all its records committed.
    is_settled: bool,
}

impl Connector {
    /// Runs until the goal is to stop or the connector fails. Returns false if it stopped with
    /// records that it could not commit.
    pub(crate) async fn run(self) -> bool {
        let board = self.board.clone();
        let outcome = AssertUnwindSafe(self.serve_when_wanted()).catch_unwind().await;
        board.set_tasks(0);
        let outcome = outcome.unwrap_or_else(|panic| Err(crate::panicked(&*panic)));
        outcome.unwrap_or_else(|error| {
            board.fail(&error);
            false
        })
    }

    async fn serve_when_wanted(mut self) -> Result<bool> {
        let interval = self.pipeline.sink.commit_interval();
        let mut is_settled = true;
        loop {
            self.wishes
                .until(|wishes| wishes.is_wanted() || wishes.goal.borrow().is_to_end())
                .await?;
            if self.wishes.goal.borrow().is_to_end() {
                return Ok(is_settled);
            }
            is_settled = self.join_and_serve(interval).await?;
        }
    }

    async fn join_and_serve(&mut self, interval: Duration) -> Result<bool> {
        let wait = self.board.wait(None, "joining the other workers in the consumer group").show();
        let join = || self.pipeline.source.join();
        let membership: Arc<dyn Membership> = tokio::select! {
            joined = until_up(join, |error| wait.because(error)) => joined?.into(),
            ended = self.wishes.until(|wishes| !wishes.is_wanted()) => return ended.map(|()| true),
        };
        self.board.watch(&membership);
        drop(wait);
        let partitions = BTreeSet::new();
        let mut member = Member {
            connector: self,
            interval,
            membership,
            partitions,
            setback: None,
            is_settled: true,
        };
        let board = member.connector.board.clone();
        let source = member.membership.clone();
        let served = tokio::select! {
            served = member.serve() => served,
            never = board.lag().run(&*source) => match never {},
        };
        board.lag().follow(&BTreeSet::new());
        let may_restart = served.is_ok() && *member.connector.wishes.goal.borrow() == Goal::Stop;
        match may_restart {
            true => member.membership.leave().await,
            false => member.membership.resign().await,
        }
        board.set_tasks(0);
        served.map(|()| member.is_settled)
    }
}

impl Member<'_> {
    async fn serve(&mut self) -> Result<()> {
        loop {
            let Wishes { goal, allowance } = &mut self.connector.wishes;
            let (goal, allowed) = (*goal.borrow_and_update(), *allowance.borrow_and_update());
            if goal.is_to_end() || allowed == 0 {
                return Ok(());
            }
            let tasks = self.connector.pipeline.tasks_for(self.partitions.len(), allowed);
            self.connector.board.set_tasks(tasks);
            self.is_settled = true;
            let should_read = goal == Goal::Run && !self.partitions.is_empty();
            if !should_read {
                self.setback = None;
            }
            let pause =
                self.setback.as_mut().map_or(Duration::ZERO, |(_, backoff)| backoff.next_pause());
            let Connector { pipeline, wishes, board, .. } = &mut *self.connector;
            let start = async {
                sleep(pause).await;
                let wait = board.wait(None, "the sink and the source to tell their offsets").show();
                let start =
                    || Stint::start(pipeline, &self.membership, (tasks, &self.partitions), board);
                until_up(start, |error| wait.because(error)).await
            };
            let outcome = tokio::select! {
                biased;
                event = next_event(&*self.membership, wishes) => event,
                stint = start, if should_read => match stint {
                    Ok(stint) => self.work(stint).await,
                    Err(error) => Err(error),
                },
            };
            match outcome {
                Ok(Event::Rebalance(rebalance)) => {
                    self.connector.board.lag().follow(&rebalance.partitions);
                    self.partitions.clone_from(&rebalance.partitions)
                }
                Ok(Event::NewWishes) => {}
                Err(error) if error.kind() == ErrorKind::Reread => {
                    let error = error.context("reading again from the stored offsets");
                    let wait = self.connector.board.trouble(None, &error);
                    let backoff = self.setback.take().map(|(_, backoff)| backoff);
                    self.setback = Some((wait, backoff.unwrap_or_default()));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Commits rounds until something ends the stint.
    async fn work(&mut self, mut stint: Stint) -> Result<Event> {
        let mut due = self.next_round(Instant::now());
        let mut outage: Option<(Wait, Backoff, Instant)> = None;
        let mut is_held = false;
        loop {
            let wake = match &outage {
                Some((_, _, retry_at)) if is_held => *retry_at,
                Some((_, _, retry_at)) => due.min(*retry_at),
                None => due,
            };
            let round_full = stint.crew.round_full();
            let request = tokio::select! {
                biased;
                event = next_event(&*self.membership, &mut self.connector.wishes) => {
                    let event = event?;
                    if !matches!(&event, Event::Rebalance(rebalance) if rebalance.lost) {
                        self.settle(&mut stint).await?;
                    }
                    return Ok(event);
                }
                failure = stint.crew.failure() => {
                    self.settle(&mut stint).await?;
                    return Err(failure);
                }
                Some(request) = self.connector.commit_requests.recv() => Some(request),
                () = sleep_until(wake) => None,
                () = round_full, if outage.is_none() => None,
            };

            let wait = self.connector.board.wait(None, "the sink to commit");
            let began = Instant::now();
            let is_due = request.is_some() || began >= due;
            let starts_interval = outage.is_none() || (is_due && stint.can_go_on());
            // A worker that has had to fight for its commit leaves the next turns to the others.
            let has_slot = self.connector.board.slot().is_some();
            let result = match has_slot && !starts_interval && request.is_none() {
                true => stint.retry().await,
                false => stint.round(is_due).await,
            };
            if starts_interval {
                due = self.next_round(began);
            }
            if let Some(request) = request {
                let _ = request.send(result.clone());
            }
            match result {
                Ok(_) => {
                    self.setback = None;
                    if outage.take().is_some() {
                        due = self.next_round(Instant::now());
                        is_held = false;
                        stint.crew.hold(false);
                    }
                }
                Err(error) if error.kind() == ErrorKind::Retry => {
                    // One more round may gather behind the one that is stuck. Then reading stops.
                    is_held = Instant::now() >= due && !stint.can_go_on();
                    stint.crew.hold(is_held);
                    wait.because(&error);
                    let mut backoff =
                        outage.take().map(|(_, backoff, _)| backoff).unwrap_or_default();
                    let retry_at = Instant::now() + backoff.next_pause();
                    outage = Some((wait, backoff, retry_at));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// When the round after one that `began` is due.
    fn next_round(&self, began: Instant) -> Instant {
        let Connector { pipeline, board, .. } = &*self.connector;
        let interval = pipeline.sink.commit_interval();
        let Some(slot) = board.slot() else { return began + interval };
        match slot.warning(self.interval) {
            Some(text) => board.warn(Subject::Slots, text),
            None => board.withdraw(Subject::Slots),
        }
        Instant::now() + slot.wait(self.interval, interval, began.elapsed(), SystemTime::now())
    }

    /// Commits what the stint has read, if that can be done soon. Fails only for good.
    async fn settle(&mut self, stint: &mut Stint) -> Result<()> {
        let _wait = self.connector.board.wait(None, "the sink to commit");
        let mut backoff = Backoff::default();
        for attempt in 1.. {
            let Err(error) = stint.last_round().await else { break };
            match error.kind() {
                ErrorKind::Retry if attempt < LAST_ROUND_ATTEMPTS => {
                    sleep(backoff.next_pause()).await
                }
                ErrorKind::Retry | ErrorKind::Reread => {
                    tracing::warn!("leaving uncommitted records to be read again: {error}");
                    self.is_settled = false;
                    break;
                }
                _ => return Err(error),
            }
        }
        Ok(())
    }
}

/// Dropping the future loses nothing.
async fn next_event(membership: &dyn Membership, wishes: &mut Wishes) -> Result<Event> {
    tokio::select! {
        biased;
        changed = wishes.changed() => changed.map(|()| Event::NewWishes),
        rebalance = membership.next_rebalance() => rebalance.map(Event::Rebalance),
    }
}
