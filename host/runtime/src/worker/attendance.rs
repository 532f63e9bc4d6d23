//! What a worker does for being one of a cluster: it follows the others' orders, reports on its
//! connectors, and takes its share of their tasks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_api::MetricKind::{Counter, Gauge};
use frazil_api::{Error, Metric, Offsets, Result, Sample};
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::{Outcome, Worker, WorkerError};
use crate::cluster::{Answer, Cluster, Item, Report, Standing, share};
use crate::handle::ConnectorHandle;
use crate::order::Order;
use crate::secrets::scrub;
use crate::status::{State, Tally};

/// How often a worker looks for news to report.
const LOOK_EVERY: Duration = Duration::from_millis(200);
const MAX_HEARTBEAT: Duration = Duration::from_millis(2500);
/// How long a read waits for the journal, and how long reads do without it after that has failed.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(3);
const REFRESH_PAUSE: Duration = Duration::from_secs(5);
/// A report quotes no more of a trace or a cause.
const MAX_TEXT_BYTES: usize = 8192;

pub(super) struct Attendance {
    pub cluster: Cluster,
    /// The position in the journal whose orders the connectors have been brought into line with.
    aligned: watch::Sender<i64>,
    refresh_failed_at: Mutex<Option<Instant>>,
    /// By connector, the request to commit that was last taken up, and the last answer.
    answers: Arc<Mutex<BTreeMap<String, (u64, Answer)>>>,
    levels: broadcast::Sender<(String, String)>,
    reporting: Mutex<Option<JoinHandle<()>>>,
}

impl Attendance {
    pub(super) fn new(cluster: Cluster) -> Self {
        let aligned = watch::Sender::new(0);
        let levels = broadcast::Sender::new(1024);
        let (refresh_failed_at, answers, reporting) = Default::default();
        Self { cluster, aligned, refresh_failed_at, answers, levels, reporting }
    }

    pub(super) fn metrics(&self) -> [Sample; 2] {
        let Cluster { replica, roster, .. } = &self.cluster;
        let workers = roster.others().values().filter(|report| !report.is_away).count() + 1;
        let skipped = "Records of the cluster's topics that were skipped.";
        [
            Metric::new("frazil_cluster_workers", Gauge, "The workers that are alive.")
                .is(workers as f64),
            Metric::new("frazil_cluster_unreadable_records", Counter, skipped)
                .is((replica.unreadable() + roster.unreadable()) as f64),
        ]
    }

    /// What this worker has to say of a connector. It claims only the tasks that it has.
    pub(super) fn standing(&self, name: &str, order: &Order, handle: &ConnectorHandle) -> Standing {
        let mut status = handle.status();
        let tasks = handle.board.tasks();
        status.tasks = if handle.has_failed() { 1 } else { tasks };
        let trace = if let State::Failed(trace) = &mut status.state { Some(trace) } else { None };
        let causes = status.waiting_for.iter_mut().map(|(_, cause)| cause);
        for text in causes.chain(&mut status.warnings).chain(trace) {
            *text = scrub(text).into_owned();
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        }
        let commit_time = handle.sink.as_ref().map(|sink| sink.commit_time()).unwrap_or_default();
        Standing {
            generation: order.generation,
            status,
            claim: tasks,
            commit_ms: commit_time.as_millis() as u32,
            topics: handle.topics().names(),
            topic_resets: order.topic_resets,
            answer: self.answers.lock().get(name).map(|(_, own)| own.clone()).unwrap_or_default(),
        }
    }

    /// Commits in the background, if that has been asked for since the last time.
    fn answer(&self, name: &str, request: u64, handle: &Arc<ConnectorHandle>) {
        let mut answers = self.answers.lock();
        let (taken_up, _) = answers.entry(name.to_owned()).or_default();
        if std::mem::replace(taken_up, request) == request {
            return;
        }
        let name = name.to_owned();
        let handle = handle.clone();
        let answers = self.answers.clone();
        tokio::spawn(async move {
            let is_reading = handle.board.tasks() > 0 && !handle.is_paused();
            let committed = if is_reading { handle.commit().await } else { Ok(Offsets::new()) };
            let mut answer = Answer { request, ..Answer::default() };
            answer.error =
                committed.as_ref().err().map(|error| scrub(&error.to_string()).into_owned());
            for (partition, next) in committed.unwrap_or_default() {
                answer
                    .offsets
                    .entry(partition.topic.to_string())
                    .or_default()
                    .insert(partition.index, next);
            }
            if let Some((_, last)) =
                answers.lock().get_mut(&name).filter(|(now, _)| *now == request)
            {
                *last = answer;
            }
        });
    }

    fn blank_report(&self) -> Report {
        let options = &self.cluster.options;
        let lasts_ms = options.session_timeout.as_millis() as u32;
        Report { worker_id: options.worker_id.clone(), lasts_ms, ..Report::default() }
    }
}

impl Worker {
    /// Catches up with what the cluster's other workers have been told, if Kafka answers soon.
    pub async fn refresh(&self) {
        let Some(attendance) = &self.attendance else { return };
        if attendance.refresh_failed_at.lock().is_some_and(|at| at.elapsed() < REFRESH_PAUSE) {
            return;
        }
        let replica = &attendance.cluster.replica;
        if !timeout(REFRESH_TIMEOUT, replica.catch_up()).await.is_ok_and(|read| read.is_ok()) {
            *attendance.refresh_failed_at.lock() = Some(Instant::now());
            return;
        }
        let read = position(&replica.position());
        let mut aligned = attendance.aligned.subscribe();
        let _ = timeout(REFRESH_TIMEOUT, aligned.wait_for(|aligned| *aligned >= read)).await;
    }

    /// Waits until the worker has lost its cluster for good, and must exit.
    pub async fn failure(&self) -> Error {
        match &self.attendance {
            Some(attendance) => attendance.cluster.failure().await,
            None => std::future::pending().await,
        }
    }

    /// Has every worker that is running set a logger's level. Alone, this does nothing.
    pub async fn share_level(&self, logger: &str, level: &str) -> Outcome<()> {
        let Some(Attendance { cluster: Cluster { replica, .. }, .. }) = &self.attendance else {
            return Ok(());
        };
        let shared = async {
            replica.catch_up().await?;
            loop {
                let old = replica.loggers().remove(logger).map(|(_, old)| Item::Logger(old));
                if replica.swap(logger, old, Some(Item::Logger(level.to_owned()))).await? {
                    return Result::<()>::Ok(());
                }
            }
        };
        shared.await.map_err(WorkerError::unavailable)
    }

    /// The loggers and levels that are shared from now on.
    pub fn shared_levels(&self) -> Option<broadcast::Receiver<(String, String)>> {
        self.attendance.as_ref().map(|attendance| attendance.levels.subscribe())
    }

    /// Starts the work in the background, which goes on until the worker shuts down.
    pub(super) fn attend(self: &Arc<Self>) {
        let Some(attendance) = &self.attendance else { return };
        tokio::spawn(self.clone().follow_orders());
        *attendance.reporting.lock() = Some(tokio::spawn(self.clone().keep_reporting()));
    }

    /// Lets the others take this worker's share at once, unless it is to be kept.
    pub(super) async fn sign_off(&self) {
        let Some(attendance) = &self.attendance else { return };
        let reporting = attendance.reporting.lock().take();
        if let Some(reporting) = reporting {
            reporting.abort();
            let _ = reporting.await;
        }
        let Cluster { roster, options, .. } = &attendance.cluster;
        let last_word = async {
            match options.is_static {
                true => roster.publish(Report { is_away: true, ..attendance.blank_report() }).await,
                false => roster.sign_off().await,
            }
        };
        let _ = timeout(REFRESH_TIMEOUT, last_word).await;
    }

    async fn follow_orders(self: Arc<Self>) {
        let Some(attendance) = &self.attendance else { return };
        let replica = &attendance.cluster.replica;
        let mut read = replica.position();
        let mut loggers = replica.loggers();
        while let Ok(turn) = self.turn().await {
            read.mark_unchanged();
            let reached = position(&read);
            let now = replica.loggers();
            for (name, (_, level)) in
                now.iter().filter(|(name, own)| loggers.get(*name) != Some(own))
            {
                let _ = attendance.levels.send((name.clone(), level.clone()));
            }
            loggers = now;
            self.align_all().await;
            attendance.aligned.send_replace(reached);
            drop(turn);
            if read.changed().await.is_err() {
                return;
            }
        }
    }

    async fn keep_reporting(self: Arc<Self>) {
        let Some(attendance) = &self.attendance else { return };
        let Cluster { roster, options, .. } = &attendance.cluster;
        let heartbeat = MAX_HEARTBEAT.min(options.session_timeout / 5);
        let mut published = None::<(Report, Instant)>;
        let mut is_cut_off = false;
        loop {
            let report = self.take_shares(attendance, published.as_ref().map(|(own, _)| own));
            let is_due = |(last, at): &(Report, Instant)| {
                at.elapsed() >= heartbeat || gist(last) != gist(&report)
            };
            if published.as_ref().is_none_or(is_due) {
                let outcome = roster.publish(report.clone()).await;
                if let (Err(error), false) = (&outcome, is_cut_off) {
                    tracing::warn!("the other workers cannot hear from this one: {error}");
                }
                is_cut_off = outcome.is_err();
                published = outcome.ok().map(|()| (report, Instant::now()));
                if !is_cut_off {
                    continue;
                }
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Gives each connector its share as far as that is free, and makes the next report.
    ///
    /// A share is taken only once a report has claimed it, and only if all claims fit into
    /// `tasks.max`. Of two workers that both want more, the later one sees the other's claim.
    fn take_shares(&self, attendance: &Attendance, published: Option<&Report>) -> Report {
        let others = attendance.cluster.roster.others();
        let mut report = attendance.blank_report();
        let connectors = self.connectors.lock().clone();
        attendance.answers.lock().retain(|name, _| connectors.contains_key(name));
        for (name, (order, handle)) in connectors {
            attendance.answer(&name, order.commits, &handle);
            let mut standing = attendance.standing(&name, &order, &handle);
            let own = (&*attendance.cluster.options.member, standing.commit_ms);
            let share = share((&name, handle.tasks), own, &others);
            let claimed =
                published.and_then(|last| last.connectors.get(&name)).map_or(0, |own| own.claim);
            let is_free =
                claimed >= share.tasks && share.tasks + share.claimed_by_others <= handle.tasks;
            handle.board.set_slot(share.slot);
            handle.allowance.send_if_modified(|allowed| {
                let new = if is_free { share.tasks } else { share.tasks.min(*allowed) };
                std::mem::replace(allowed, new) != new
            });
            standing.claim = standing.claim.max(share.tasks);
            report.connectors.insert(name, standing);
        }
        report
    }
}

fn position(read: &watch::Receiver<Result<i64>>) -> i64 {
    read.borrow().clone().unwrap_or_default()
}

/// A report without the figures that can wait for the next heartbeat.
fn gist(report: &Report) -> Report {
    let mut gist = report.clone();
    for standing in gist.connectors.values_mut() {
        (standing.status.tally, standing.commit_ms) = (Tally::default(), 0);
    }
    gist
}
