//! A connector as all its workers see it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use frazil_api::{Offsets, Partition};

use super::{ConnectorInfo, Outcome, Worker, WorkerError, not_found};
use crate::cluster::{Answer, Standing};
use crate::order::{Order, TargetState};
use crate::status::{State, Status};

/// How long a request to commit waits for the other workers, and how often it looks.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(100);
const LOOK_EVERY: Duration = Duration::from_millis(50);

impl Worker {
    /// A connector's config and health.
    pub fn info(&self, name: &str) -> Outcome<ConnectorInfo> {
        let order = self.shelf.order(name).ok_or_else(|| not_found(name))?;
        let config = self.secrets.masked(&order.config);
        if self.attendance.is_none() {
            let status = self.find(name)?.1.status();
            return Ok(ConnectorInfo { config, parts: vec![(None, status.clone())], status });
        }
        let current = self.standings(name).filter(|(_, own)| own.generation == order.generation);
        let parts: Vec<_> = current.map(|(worker, own)| (worker, own.status)).collect();
        Ok(ConnectorInfo { config, status: together(&order, &parts), parts })
    }

    /// The topics that a connector has had records from, since they were last reset.
    pub fn active_topics(&self, name: &str) -> Vec<String> {
        let Some(order) = self.shelf.order(name).filter(|_| self.attendance.is_some()) else {
            return self.find(name).map(|(_, handle)| handle.topics().names()).unwrap_or_default();
        };
        let current =
            self.standings(name).filter(|(_, own)| own.topic_resets == order.topic_resets);
        current.flat_map(|(_, own)| own.topics).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Stores a request that every worker answers in its report.
    pub(super) async fn commit_everywhere(&self, name: &str) -> Outcome<Offsets> {
        let ask = |mut order: Order| {
            order.commits = order.commits.wrapping_add(1);
            order
        };
        let before = self.amend(name, ask).await?.commits;
        let began = Instant::now();
        let answers = loop {
            let all: Vec<Answer> = self.standings(name).map(|(_, own)| own.answer).collect();
            if all.iter().all(|answer| answer.request > before) {
                break all;
            } else if began.elapsed() > COMMIT_TIMEOUT {
                return Err(WorkerError::Unavailable(
                    "Not every worker has committed in time".into(),
                ));
            }
            tokio::time::sleep(LOOK_EVERY).await;
        };
        let mut offsets = Offsets::new();
        for answer in answers {
            answer.error.map_or(Ok(()), |why| Err(WorkerError::Unavailable(why)))?;
            for (topic, own) in answer.offsets {
                offsets.extend(
                    own.into_iter()
                        .map(|(index, next)| (Partition::new(topic.as_str(), index), next)),
                );
            }
        }
        Ok(offsets)
    }

    /// What each live worker says of a connector, in one order on all of them.
    fn standings(&self, name: &str) -> impl Iterator<Item = (Option<String>, Standing)> {
        let mut all = Vec::new();
        if let Some(attendance) = &self.attendance {
            for (member, report) in attendance.cluster.roster.others() {
                let standing = report.connectors.get(name).filter(|_| !report.is_away).cloned();
                all.extend(standing.map(|own| (member, Some(report.worker_id.clone()), own)));
            }
            let own = self.connectors.lock().get(name).cloned();
            let own = own.map(|(order, handle)| attendance.standing(name, &order, &handle));
            all.extend(own.map(|own| (attendance.cluster.options.member.clone(), None, own)));
        }
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all.into_iter().map(|(_, worker, standing)| (worker, standing))
    }
}

/// A connector has failed if it has on any worker, and is paused once it is on all.
fn together(order: &Order, parts: &[(Option<String>, Status)]) -> Status {
    let states = || parts.iter().map(|(_, part)| &part.state);
    let state = match (order.state(), states().find(|state| matches!(state, State::Failed(_)))) {
        (TargetState::Stopped, _) => State::Stopped,
        (_, Some(failed)) => failed.clone(),
        (TargetState::Paused, None) if states().all(|state| *state == State::Paused) => {
            State::Paused
        }
        _ => State::Running,
    };
    let mut all = Status { state, ..Status::default() };
    for (_, part) in parts {
        if all.state == State::Running {
            all.waiting_for.extend(part.waiting_for.iter().map(|(_, cause)| (None, cause.clone())));
        }
        let news: Vec<_> =
            part.warnings.iter().filter(|text| !all.warnings.contains(text)).cloned().collect();
        all.warnings.extend(news);
        all.tally += part.tally;
        all.tasks += part.tasks;
    }
    all
}
