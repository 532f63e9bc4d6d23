//! The workers that are alive, and what each says of its connectors.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use frazil_api::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ClusterOptions;
use super::tail::{Contents, Kind, Label, Tail};
use crate::pipeline::MAX_TASKS;
use crate::status::Status;

/// The record of a worker that has been silent for this long is removed.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);

/// All that one worker has to say. It is also its heartbeat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Report {
    pub worker_id: String,
    /// In milliseconds since 1970. Only a worker that is starting goes by it.
    pub time: u64,
    /// For how long it holds.
    pub lasts_ms: u32,
    /// Whether the worker has exited, and its share is kept for its restart.
    pub is_away: bool,
    pub connectors: BTreeMap<String, Standing>,
}

/// One connector on one worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Standing {
    /// That of the order that it runs.
    pub generation: u64,
    pub status: Status,
    /// The tasks that it has or is about to have.
    pub claim: usize,
    /// How long its last commit took.
    pub commit_ms: u32,
    pub topics: Vec<String>,
    pub topic_resets: u64,
    pub answer: Answer,
}

/// What came of a request to commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Answer {
    /// The request's number.
    pub request: u64,
    pub offsets: BTreeMap<String, BTreeMap<i32, i64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Silence is measured up to this worker's own last report. So nobody is taken for dead because
/// this worker was frozen or cut off, and no clocks are compared while it runs.
pub(super) struct Reports {
    own: String,
    session_timeout: Duration,
    /// By member, with how old each was when it was read, and when that was.
    others: BTreeMap<String, (Arc<Report>, Duration, Instant)>,
    /// When the worker last read a report of its own, since it started.
    heard_itself: Option<Instant>,
    has_started: bool,
}

impl Reports {
    pub(super) fn new(options: &ClusterOptions) -> Self {
        let own = options.member.clone();
        let session_timeout = options.session_timeout;
        Self {
            own,
            session_timeout,
            others: BTreeMap::new(),
            heard_itself: None,
            has_started: false,
        }
    }

    fn silences(&self) -> impl Iterator<Item = (&String, &Arc<Report>, Duration)> {
        self.others.iter().map(|(member, (report, age, read_at))| {
            let since = self.heard_itself.map(|now| now.saturating_duration_since(*read_at));
            (member, report, *age + since.unwrap_or_default())
        })
    }

    fn hear_itself(&mut self) {
        let now = Instant::now();
        let gap = self.heard_itself.replace(now).map(|before| now - before);
        // The others have perhaps had as little chance to be heard.
        if let Some(gap) = gap.filter(|gap| *gap > self.session_timeout / 2) {
            self.others.values_mut().for_each(|(_, _, read_at)| *read_at = now.min(*read_at + gap));
        }
    }
}

impl Contents for Reports {
    fn apply(&mut self, label: Label, value: Option<Value>) -> Result<(), String> {
        if label.kind != Kind::Worker {
            return Err("it belongs in another topic".into());
        }
        let report = value.map(Report::deserialize).transpose().map_err(|_| "it is no report")?;
        let is_sound = |own: &Standing| own.claim.max(own.status.tasks) <= MAX_TASKS;
        match report {
            Some(report) if !report.connectors.values().all(is_sound) => {
                return Err("it reports more tasks than there can be".into());
            }
            Some(_) if label.name == self.own && self.has_started => self.hear_itself(),
            Some(_) if label.name == self.own => {}
            Some(report) => {
                let age = if self.has_started { 0 } else { now_ms().saturating_sub(report.time) };
                let entry = (report.into(), Duration::from_millis(age), Instant::now());
                self.others.insert(label.name, entry);
            }
            None => _ = self.others.remove(&label.name),
        }
        Ok(())
    }
}

pub(crate) struct Roster(pub(super) Arc<Tail<Reports>>);

impl Roster {
    pub(super) fn new(tail: Arc<Tail<Reports>>) -> Self {
        tail.read().contents.has_started = true;
        Self(tail)
    }

    /// The reports of the other workers that are alive or away, by member.
    pub(crate) fn others(&self) -> BTreeMap<String, Arc<Report>> {
        let read = self.0.read();
        let alive = read
            .contents
            .silences()
            .filter(|(_, own, silence)| silence.as_millis() < own.lasts_ms.into());
        alive.map(|(member, report, _)| (member.clone(), report.clone())).collect()
    }

    /// Returns once all reports before this one have been read.
    pub(crate) async fn publish(&self, mut report: Report) -> Result<()> {
        let (own, forgotten) = {
            let read = self.0.read();
            let forgotten =
                read.contents.silences().find(|(.., silence)| *silence > FORGOTTEN_AFTER);
            (read.contents.own.clone(), forgotten.map(|(member, ..)| member.clone()))
        };
        report.time = now_ms();
        self.0.write(&Label::plain(Kind::Worker, &own), &report).await?;
        match forgotten {
            Some(member) => self.0.remove(&Label::plain(Kind::Worker, &member)).await,
            None => Ok(()),
        }
    }

    /// Tells the others that this worker is gone.
    pub(crate) async fn sign_off(&self) -> Result<()> {
        let own = self.0.read().contents.own.clone();
        self.0.remove(&Label::plain(Kind::Worker, &own)).await
    }

    pub(crate) fn unreadable(&self) -> u64 {
        self.0.read().unreadable
    }
}

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::State;

    const SAMPLE_V1: &str = r#"{"worker-id":"a:8083","time":1,"lasts-ms":10000,"is-away":false,"connectors":{"c":{"generation":2,"status":{"state":{"failed":"why"},"waiting-for":[[0,"Kafka"]],"warnings":[],"tally":{"read":9,"bytes":90,"tombstones":0,"rejected":1},"tasks":1},"claim":1,"commit-ms":40,"topics":["t"],"topic-resets":0,"answer":{"request":3,"offsets":{"t":{"0":9}}}}}}"#;

    #[test]
    fn version_1_of_a_report_is_read_and_written_unchanged() {
        let report = Report::deserialize(SAMPLE_V1.parse::<Value>().unwrap()).unwrap();
        assert_eq!(report.connectors["c"].status.state, State::Failed("why".into()));
        assert_eq!(serde_json::to_string(&report).unwrap(), SAMPLE_V1);
    }

    #[test]
    fn version_1_keeps_the_other_states_and_the_error_of_an_answer() {
        let states = [
            (r#""running""#, State::Running),
            (r#""paused""#, State::Paused),
            (r#""stopped""#, State::Stopped),
        ];
        for (text, state) in states {
            let sample = SAMPLE_V1.replace(r#"{"failed":"why"}"#, text);
            let sample = sample.replace(r#"{"t":{"0":9}}"#, r#"{},"error":"late""#);
            let report = Report::deserialize(sample.parse::<Value>().unwrap()).unwrap();
            assert_eq!(report.connectors["c"].status.state, state);
            assert_eq!(report.connectors["c"].answer.error.as_deref(), Some("late"));
            assert_eq!(serde_json::to_string(&report).unwrap(), sample);
        }
    }
}
