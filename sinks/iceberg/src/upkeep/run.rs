//! One run of upkeep on one table: compaction, manifests, expiry, old metadata and orphans.

use std::sync::Arc;
use std::time::Instant;

use chrono::Utc;
use frazil_api::Result;
use serde::Serialize;

use super::pace::Pace;
use crate::target::Target;
use crate::time::time_text;

/// The most commits of each task in a scheduled run, so that other tables get their turn, and in
/// one on request.
const MAX_STEPS: [usize; 2] = [8, 1000];
/// The most paths and errors that a report lists.
pub(super) const MAX_LISTED: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    Schedule,
    Request,
    DryRun,
}

/// What a run has done, or would do.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Run {
    pub name: String,
    pub branch: String,
    pub time: String,
    pub duration_ms: u64,
    pub dry_run: bool,
    pub files_rewritten: u64,
    pub bytes_rewritten: u64,
    pub files_written: u64,
    pub bytes_written: u64,
    pub rows_written: u64,
    pub delete_files_removed: u64,
    pub rewrites_abandoned: u64,
    pub manifests_merged: u64,
    pub snapshots_expired: u64,
    pub files_deleted: u64,
    pub orphans: Option<Orphans>,
    pub skipped: Option<&'static str>,
    pub errors: Vec<String>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Orphans {
    pub files: usize,
    pub bytes: u64,
    pub deleted: u64,
    pub paths: Vec<String>,
}

impl Run {
    fn new(target: &Target) -> Self {
        let name = target.config.name.to_string();
        let branch = target.config.branch.clone();
        Self { name, branch, time: time_text(Utc::now().timestamp_millis()), ..Self::default() }
    }

    pub(super) fn skipped(target: &Target, why: &'static str) -> Self {
        Self { skipped: Some(why), ..Self::new(target) }
    }

    pub(super) fn note(&mut self, task: &str, error: impl std::fmt::Display) {
        tracing::warn!(table = self.name, "{task} has failed: {error}");
        self.errors.truncate(MAX_LISTED - 1);
        self.errors.push(format!("{task}: {error}"));
    }
}

/// A task that fails keeps no other from running.
pub(super) async fn run(target: &Arc<Target>, occasion: Occasion) -> Run {
    let began = Instant::now();
    let is_scheduled = occasion == Occasion::Schedule;
    let percent = if is_scheduled { target.shared.config.maintenance.cpu_percent } else { 100 };
    let run = Run { dry_run: occasion == Occasion::DryRun, ..Run::new(target) };
    let mut runner = Runner { target, is_scheduled, pace: Pace::new(percent), run };
    for task in [Task::Compaction, Task::Manifests, Task::Expiry, Task::Metadata, Task::Orphans] {
        for _ in 0..MAX_STEPS[usize::from(!is_scheduled)] {
            let stepped = runner.step(task).await;
            runner.pace.rest().await;
            if !stepped.unwrap_or_else(|error| {
                runner.run.note(task.name(), error);
                false
            }) {
                break;
            }
        }
    }
    target.release_inventory();
    let run = Run { duration_ms: began.elapsed().as_millis() as u64, ..runner.run };
    if !run.dry_run {
        target.shared.reports.note_upkeep(&target.config, run.clone());
    }
    run
}

#[derive(Clone, Copy)]
enum Task {
    Compaction,
    Manifests,
    Expiry,
    Metadata,
    Orphans,
}

impl Task {
    fn name(self) -> &'static str {
        match self {
            Self::Compaction => "compaction",
            Self::Manifests => "merging manifests",
            Self::Expiry => "snapshot expiry",
            Self::Metadata => "pruning metadata",
            Self::Orphans => "the search for orphans",
        }
    }
}

/// Its tasks are in [`merge`](super::merge) and [`clean`](super::clean).
pub(super) struct Runner<'a> {
    pub target: &'a Arc<Target>,
    pub is_scheduled: bool,
    pub pace: Pace,
    pub run: Run,
}

impl Runner<'_> {
    /// Makes one commit at most, and returns whether the task has more to do.
    async fn step(&mut self, task: Task) -> Result<bool> {
        let table = self.target.load_existing().await?;
        let has_more = match task {
            Task::Compaction => self.compact(table).await?,
            Task::Manifests => self.merge_manifests(&table).await?,
            Task::Expiry => self.expire(table).await?,
            Task::Metadata => self.prune(table).await.map(|()| false)?,
            Task::Orphans => self.find_orphans(&table).await.map(|()| false)?,
        };
        Ok(has_more && !self.run.dry_run)
    }
}
