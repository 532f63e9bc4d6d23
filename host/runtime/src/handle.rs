//! The worker's hold on a connector that it has started.

use std::sync::Arc;
use std::time::Duration;

use frazil_api::{Error, Offsets, Result, Sample, Sink};
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::Instrument;

use crate::connector::{CommitRequest, Connector, Goal, Wishes};
use crate::metrics::{self, Labels};
use crate::order::TargetState;
use crate::pipeline::Pipeline;
use crate::shelf::Shelf;
use crate::status::{ActiveTopics, Board, State, Status, Subject};
use crate::storm::StormGuard;

/// A commit request gives up after this long if the connector is not reading.
const START_TIMEOUT: Duration = Duration::from_secs(10);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(80);
const NO_DEAD_LETTERS: &str = "errors.tolerance is all, but no dead-letter topic or table is set, \
    so bad records are dropped; set errors.deadletterqueue.topic.name or \
    errors.deadletterqueue.table.name";

pub(crate) struct ConnectorHandle {
    /// Its `tasks.max`, or 0 if it does not run.
    pub tasks: usize,
    is_stopped: bool,
    /// Missing if the connector could not be configured.
    pub sink: Option<Arc<dyn Sink>>,
    goal: watch::Sender<Goal>,
    /// How many tasks it may have on this worker.
    pub allowance: watch::Sender<usize>,
    commit_requests: mpsc::Sender<CommitRequest>,
    pub board: Board,
    labels: parking_lot::Mutex<Labels>,
    running: Mutex<Option<JoinHandle<bool>>>,
}

impl ConnectorHandle {
    /// Starts a connector, or reports it as failed if it could not be configured.
    pub(crate) fn start(
        name: &str,
        pipeline: Result<Pipeline>,
        state: TargetState,
        topics: ActiveTopics,
        shelf: &Shelf,
    ) -> Self {
        let span = span(name);
        let _in_span = span.enter();
        let (goal, goal_receiver) = watch::channel(goal(state == TargetState::Paused));
        let (commit_requests, request_receiver) = mpsc::channel(16);
        let (allowance, allowed) = watch::channel(if shelf.is_shared() { 0 } else { usize::MAX });
        let board = Board::new(topics);
        let mut handle = Self {
            tasks: 0,
            is_stopped: state == TargetState::Stopped,
            sink: None,
            goal,
            allowance,
            commit_requests,
            board,
            labels: Default::default(),
            running: None.into(),
        };
        if handle.is_stopped {
            handle.sink = pipeline.ok().map(|pipeline| pipeline.sink);
            return handle;
        }
        let pipeline = match pipeline {
            Ok(pipeline) => pipeline,
            Err(error) => {
                handle.board.fail(&error);
                return handle;
            }
        };
        (handle.tasks, handle.sink) = (pipeline.tasks, Some(pipeline.sink.clone()));
        let board = handle.board.clone();
        if pipeline.drops_records() {
            board.warn(Subject::NoDeadLetters, NO_DEAD_LETTERS.into());
        }
        let guard = StormGuard {
            connector: name.to_owned(),
            policy: pipeline.policy,
            goal: handle.goal.clone(),
            shelf: shelf.clone(),
            board: board.clone(),
        };
        let wishes = Wishes { goal: goal_receiver, allowance: allowed };
        let connector = Connector { pipeline, wishes, commit_requests: request_receiver, board };
        let run = async {
            tokio::select! {
                is_settled = connector.run() => is_settled,
                never = guard.run() => match never {},
            }
        };
        handle.running = Some(tokio::spawn(run.in_current_span())).into();
        handle
    }

    pub(crate) fn is_paused(&self) -> bool {
        *self.goal.borrow() == Goal::Pause
    }

    pub(crate) fn status(&self) -> Status {
        let mut status = self.board.status(self.is_paused(), self.tasks);
        if self.is_stopped {
            status.state = State::Stopped;
        }
        if let Some(sink) = self.sink.as_ref().filter(|_| status.state == State::Running) {
            status
                .waiting_for
                .splice(0..0, sink.waiting_for().into_iter().map(|text| (None, text)));
        }
        status
    }

    pub(crate) fn metrics(&self) -> impl Iterator<Item = Sample> + use<> {
        let mut samples = metrics::of_connector(&self.status(), self.board.lag().topics());
        samples.extend(self.sink.iter().flat_map(|sink| sink.metrics()));
        self.labels.lock().bound(samples)
    }

    pub(crate) fn topics(&self) -> &ActiveTopics {
        self.board.topics()
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.status().state, State::Failed(_))
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        if !paused && self.is_paused() {
            self.board.withdraw(Subject::Storm);
        }
        self.goal.send_if_modified(|old| {
            let is_opposite = *old == goal(!paused);
            if is_opposite {
                *old = goal(paused);
            }
            is_opposite
        });
    }

    /// Commits now what the connector has read.
    pub(crate) async fn commit(&self) -> Result<Offsets> {
        let (request, mut answer) = oneshot::channel();
        let _ = self.commit_requests.try_send(request);
        let mut answered = timeout(START_TIMEOUT, &mut answer).await;
        if answered.is_err() && self.board.is_reading() {
            answered = timeout(COMMIT_TIMEOUT, answer).await;
        }
        if let Ok(Ok(result)) = answered {
            return result;
        }
        let status = self.status();
        let causes: Vec<String> = status.waiting_for.into_iter().map(|(_, cause)| cause).collect();
        match status.state {
            State::Failed(trace) => Err(Error::fatal(trace)),
            // It has no partitions on this worker, and so nothing to commit.
            _ if causes.is_empty() && !self.board.is_reading() => Ok(Offsets::new()),
            _ => Err(Error::retry(format!(
                "the connector is busy or waiting: {}",
                causes.join("; ")
            ))),
        }
    }

    /// Commits, and stops or resigns. Returns false if records were left to be read again.
    pub(crate) async fn stop(&self, goal: Goal, deadline: Duration) -> bool {
        let had_failed = self.has_failed();
        self.goal.send_replace(goal);
        let Some(mut running) = self.running.lock().await.take() else { return true };
        match timeout(deadline, &mut running).await {
            Ok(is_settled) => had_failed || is_settled.unwrap_or(false),
            Err(_) => {
                // As safe as a crash: a commit still under way is a compare-and-swap.
                running.abort();
                self.board.set_tasks(0);
                false
            }
        }
    }
}

fn goal(paused: bool) -> Goal {
    if paused { Goal::Pause } else { Goal::Run }
}

/// In a JSON log, `name` is that of the span.
pub(crate) fn span(connector: &str) -> tracing::Span {
    tracing::info_span!(parent: None, "connector", connector)
}
