//! One connector on this worker: follows rebalances and the operator, one stint after another.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use frazil_api::{Error, ErrorKind, Membership, Offsets, Partition, Rebalance, Result};
use futures::FutureExt;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::backoff::Backoff;
use crate::pipeline::Pipeline;
use crate::status::{Board, Wait};
use crate::stint::Stint;

/// How often a stint's last commit is tried. What it fails to commit is read again later.
const LAST_ROUND_ATTEMPTS: usize = 3;

/// What the operator wants of a connector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    Run,
    Pause,
    Stop,
}

pub(crate) type CommitRequest = oneshot::Sender<Result<Offsets>>;

pub(crate) struct Connector {
    pub pipeline: Pipeline,
    pub goal: watch::Receiver<Goal>,
    pub commit_requests: mpsc::Receiver<CommitRequest>,
    pub board: Board,
}

/// Whatever ends a stint from outside.
enum Event {
    Rebalance(Rebalance),
    NewGoal,
}

struct Member {
    connector: Connector,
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
        let outcome = AssertUnwindSafe(self.join_and_serve()).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|panic| Err(crate::panicked(&*panic)));
        outcome.unwrap_or_else(|error| {
            board.fail(&error);
            false
        })
    }

    async fn join_and_serve(mut self) -> Result<bool> {
        let wait =
            self.board.wait(None, "joining the other workers in Kafka's consumer group").show();
        let membership: Arc<dyn Membership> = tokio::select! {
            joined = until_up(&wait, || self.pipeline.source.join()) => joined?.into(),
            _ = self.goal.wait_for(|goal| *goal == Goal::Stop).map(drop) => return Ok(true),
        };
        self.board.watch(&membership);
        drop(wait);
        let partitions = BTreeSet::new();
        let mut member =
            Member { connector: self, membership, partitions, setback: None, is_settled: true };
        let (board, source) = (member.connector.board.clone(), member.membership.clone());
        let served = tokio::select! {
            served = member.serve() => served,
            never = board.lag().run(&*source) => match never {},
        };
        member.membership.leave().await;
        served.map(|()| member.is_settled)
    }
}

impl Member {
    async fn serve(&mut self) -> Result<()> {
        loop {
            let goal = *self.connector.goal.borrow_and_update();
            if goal == Goal::Stop {
                return Ok(());
            }
            self.is_settled = true;
            let should_read = goal == Goal::Run && !self.partitions.is_empty();
            if !should_read {
                self.setback = None;
            }
            let pause =
                self.setback.as_mut().map_or(Duration::ZERO, |(_, backoff)| backoff.next_pause());
            let Connector { pipeline, goal, board, .. } = &mut self.connector;
            let start = async {
                sleep(pause).await;
                let wait = board.wait(None, "the sink and the source to tell their offsets").show();
                until_up(&wait, || {
                    Stint::start(pipeline, &self.membership, &self.partitions, board)
                })
                .await
            };
            let outcome = tokio::select! {
                biased;
                event = next_event(&*self.membership, goal) => event,
                stint = start, if should_read => self.work(stint?).await,
            };
            match outcome {
                Ok(Event::Rebalance(rebalance)) => {
                    self.connector.board.lag().follow(&rebalance.partitions);
                    self.partitions.clone_from(&rebalance.partitions)
                }
                Ok(Event::NewGoal) => {}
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
        let sink = self.connector.pipeline.sink.clone();
        let mut due = Instant::now() + sink.commit_interval();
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
                event = next_event(&*self.membership, &mut self.connector.goal) => {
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
            let result = stint.round(is_due).await;
            let interval = sink.commit_interval();
            if starts_interval {
                due = began + interval;
            }
            if let Some(request) = request {
                let _ = request.send(result.clone());
            }
            match result {
                Ok(_) => {
                    self.setback = None;
                    if outage.take().is_some() {
                        due = Instant::now() + interval;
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
async fn next_event(
    membership: &dyn Membership,
    goal: &mut watch::Receiver<Goal>,
) -> Result<Event> {
    tokio::select! {
        biased;
        changed = goal.changed() => {
            changed.map(|()| Event::NewGoal).map_err(|_| Error::fatal("the worker is gone"))
        }
        rebalance = membership.next_rebalance() => rebalance.map(Event::Rebalance),
    }
}

/// Repeats a call for as long as it fails with an outage.
async fn until_up<T, F: Future<Output = Result<T>>>(
    wait: &Wait,
    call: impl Fn() -> F,
) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        match call().await {
            Err(error) if error.kind() == ErrorKind::Retry => wait.because(&error),
            other => return other,
        }
        sleep(backoff.next_pause()).await;
    }
}
