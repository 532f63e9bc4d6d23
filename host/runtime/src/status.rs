//! What a connector tells the operator, and above all what it is waiting for.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use frazil_api::Error;
use frazil_api::internal::Membership;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::cluster::Slot;
use crate::lag::LagMeter;

/// A step that takes longer than this shows in the status even though it has not failed.
const PATIENCE: Duration = Duration::from_secs(3);

/// The state of a connector and its tasks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// It reads and commits, unless it is waiting for something.
    #[default]
    Running,
    /// It has committed what it had read, and reads no more.
    Paused,
    /// It has committed what it had read, has no tasks, and has left its group.
    Stopped,
    /// It has stopped for this reason, and needs an operator.
    Failed(String),
}

/// A connector's health at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Status {
    /// Its state, which its tasks share.
    pub state: State,
    /// What keeps it from making progress. Each cause comes with its task, unless it holds all.
    pub waiting_for: Vec<(Option<usize>, String)>,
    /// What an operator should look at, although it does not hold the connector up.
    pub warnings: Vec<String>,
    /// The records that it has met since it started on this worker.
    pub tally: Tally,
    /// The number of its tasks.
    pub tasks: usize,
}

/// Counts of records. One that is read again, as after a lost race, counts again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// All of them.
    pub read: u64,
    /// The size of their keys and values.
    pub bytes: u64,
    /// Those without a value, if the sink has no use for them.
    pub tombstones: u64,
    /// Those that were bad, and tolerated.
    pub rejected: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.read = self.read.saturating_add(more.read);
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.tombstones = self.tombstones.saturating_add(more.tombstones);
        self.rejected = self.rejected.saturating_add(more.rejected);
    }
}

/// What a warning is about. Each subject has at most one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    NoDeadLetters,
    Slots,
    Storm,
}

/// Where the parts of one connector post their troubles.
#[derive(Clone)]
pub(crate) struct Board(Arc<Mutex<Posts>>, Arc<LagMeter>, ActiveTopics);

/// The topics that a connector has had records from. They outlast its restarts.
#[derive(Clone, Default)]
pub(crate) struct ActiveTopics(Arc<Mutex<BTreeSet<Arc<str>>>>);

impl ActiveTopics {
    pub(crate) fn note(&self, topic: &Arc<str>) {
        self.0.lock().insert(topic.clone());
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.0.lock().iter().map(ToString::to_string).collect()
    }

    pub(crate) fn reset(&self) {
        self.0.lock().clear();
    }
}

#[derive(Default)]
struct Posts {
    failure: Option<String>,
    stints: usize,
    membership: Option<Weak<dyn Membership>>,
    waits: BTreeMap<u64, Post>,
    next_id: u64,
    warnings: BTreeMap<Subject, String>,
    tally: Tally,
    /// Those that its partitions here call for.
    tasks: usize,
    slot: Option<Slot>,
}

struct Post {
    task: Option<usize>,
    text: Cow<'static, str>,
    shown_from: Instant,
}

impl Board {
    pub(crate) fn new(topics: ActiveTopics) -> Self {
        Self(Arc::default(), Arc::default(), topics)
    }

    pub(crate) fn topics(&self) -> &ActiveTopics {
        &self.2
    }

    pub(crate) fn status(&self, should_pause: bool, tasks: usize) -> Status {
        let posts = self.0.lock();
        let state = match &posts.failure {
            Some(failure) => State::Failed(failure.clone()),
            None if should_pause && posts.stints == 0 => State::Paused,
            None => State::Running,
        };
        let mut waiting_for = Vec::new();
        if state == State::Running {
            let membership = posts.membership.as_ref().and_then(Weak::upgrade);
            let of_source = membership.map(|m| m.waiting_for()).unwrap_or_default();
            waiting_for.extend(of_source.into_iter().map(|text| (None, text)));
            let shown = posts.waits.values().filter(|post| post.shown_from <= Instant::now());
            waiting_for.extend(shown.map(|post| (post.task, post.text.to_string())));
        }
        let warnings = posts.warnings.values().cloned().collect();
        Status { state, waiting_for, warnings, tally: posts.tally, tasks }
    }

    pub(crate) fn lag(&self) -> &LagMeter {
        &self.1
    }

    /// Only a subject's first text is logged, since the figures in it may keep changing.
    pub(crate) fn warn(&self, subject: Subject, text: String) {
        if self.0.lock().warnings.insert(subject, text.clone()).is_none() {
            tracing::warn!("{text}");
        }
    }

    pub(crate) fn withdraw(&self, subject: Subject) {
        self.0.lock().warnings.remove(&subject);
    }

    pub(crate) fn count(&self, more: Tally) {
        self.0.lock().tally += more;
    }

    pub(crate) fn tasks(&self) -> usize {
        self.0.lock().tasks
    }

    pub(crate) fn set_tasks(&self, tasks: usize) {
        self.0.lock().tasks = tasks;
    }

    pub(crate) fn slot(&self) -> Option<Slot> {
        self.0.lock().slot
    }

    pub(crate) fn set_slot(&self, slot: Option<Slot>) {
        self.0.lock().slot = slot;
    }

    pub(crate) fn tally(&self) -> Tally {
        self.0.lock().tally
    }

    pub(crate) fn fail(&self, error: &Error) {
        tracing::error!("stopped: {error}");
        self.0.lock().failure = Some(error.to_string());
    }

    pub(crate) fn watch(&self, membership: &Arc<dyn Membership>) {
        self.0.lock().membership = Some(Arc::downgrade(membership));
    }

    pub(crate) fn is_reading(&self) -> bool {
        self.0.lock().stints > 0
    }

    /// Marks the connector as reading until the result is dropped.
    pub(crate) fn reading(&self) -> ReadingMark {
        self.0.lock().stints += 1;
        ReadingMark(self.clone())
    }

    /// Posts a step that is under way. It shows only if it takes long or [fails](Wait::because).
    pub(crate) fn wait(&self, task: Option<usize>, step: &'static str) -> Wait {
        let mut posts = self.0.lock();
        let id = posts.next_id;
        posts.next_id += 1;
        posts
            .waits
            .insert(id, Post { task, text: step.into(), shown_from: Instant::now() + PATIENCE });
        Wait { board: self.clone(), id }
    }

    /// Posts an error that is being worked around.
    pub(crate) fn trouble(&self, task: Option<usize>, error: &Error) -> Wait {
        let wait = self.wait(task, "");
        wait.because(error);
        wait
    }
}

pub(crate) struct ReadingMark(Board);

impl Drop for ReadingMark {
    fn drop(&mut self) {
        self.0.0.lock().stints -= 1;
    }
}

/// A post on the board. Dropping it takes it down.
pub(crate) struct Wait {
    board: Board,
    id: u64,
}

impl Wait {
    /// Shows the post at once, as it is.
    pub(crate) fn show(self) -> Self {
        if let Some(post) = self.board.0.lock().waits.get_mut(&self.id) {
            post.shown_from = Instant::now();
        }
        self
    }

    /// Shows why the step has to be tried again, and logs that if it is news.
    pub(crate) fn because(&self, error: &Error) {
        let text = error.to_string();
        let mut posts = self.board.0.lock();
        let is_news = posts.waits.values().all(|post| post.text != text);
        if let Some(post) = posts.waits.get_mut(&self.id) {
            (post.text, post.shown_from) = (text.into(), Instant::now());
        }
        drop(posts);
        if is_news {
            tracing::warn!("waiting: {error}");
        }
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.board.0.lock().waits.remove(&self.id);
    }
}
