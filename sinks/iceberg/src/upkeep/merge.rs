//! The tasks that make fewer files of many: compaction, and merging manifests.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use fail::fail_point;
use frazil_api::{Error, Result};
use frazil_iceberg_table::data::Layout;
use frazil_iceberg_table::upkeep::{self, Job, Limits};
use frazil_iceberg_table::{self as table, Table};

use super::rewrite;
use super::run::Runner;
use crate::upsert::refresh_index;

/// One commit takes jobs until they have so many files, or the bytes of one full file.
const FILES_PER_COMMIT: usize = 2000;

/// The key index takes in a rewrite's rows between two commits, so that must not take long.
const MAX_KEYED_ROWS: u64 = 4_000_000;
/// Files are left alone for so many upkeep intervals after compacting them has failed, and for so
/// long if it has been to no avail.
const INTERVALS_AFTER_FAILURE: u32 = 12;
const SPARE_IF_USELESS: Duration = Duration::from_secs(7 * 24 * 3600);
/// A run gives up after so many files that cannot be read.
const MAX_CULPRITS: usize = 5;

type Outcome = table::Result<Option<(upkeep::Compacted, Vec<table::data::WrittenFile>)>>;

impl Runner<'_> {
    pub(super) async fn compact(&mut self, table: Table) -> Result<bool> {
        let target = self.target.clone();
        let shared = &self.target.shared;
        let layout = Layout::new(&table, &shared.config.write_properties).map_err(Error::retry)?;
        let limits = Limits {
            target_bytes: layout.target_file_bytes() as u64,
            max_rows: match (&target.config.keyed, layout.sort_order_id()) {
                // It takes 4 bytes a row to know where sorting has put each.
                (Some(_), Some(_)) => {
                    MAX_KEYED_ROWS.min(shared.context.memory().limit() as u64 / 8 / 4)
                }
                (Some(_), None) => MAX_KEYED_ROWS,
                (None, _) => u64::from(u32::MAX / 2),
            },
            quiet_since_ms: Utc::now().timestamp_millis()
                - shared.config.maintenance.quiet.as_millis() as i64,
        };
        let inventory = target.inventory(&table).await?;
        let mut jobs = {
            let mut spared = shared.upkeep.spared.lock();
            spared.retain(|_, until| *until > Instant::now());
            upkeep::jobs(&table, &inventory, limits, &|location| spared.contains_key(location))
        };
        if self.run.dry_run {
            self.run.files_rewritten = jobs.iter().map(|job| job.0.len() as u64).sum();
            self.run.bytes_rewritten = jobs.iter().map(Job::bytes).sum();
            return Ok(false);
        }
        let all = jobs.len();
        let mut files = 0;
        let mut bytes = 0;
        let mut rows = 0;
        jobs.retain(|job| {
            rows += job.rows();
            let has_room =
                files < FILES_PER_COMMIT && bytes < limits.target_bytes && rows <= limits.max_rows;
            let is_first = files == 0;
            (files, bytes) = (files + job.0.len(), bytes + job.bytes());
            is_first || has_room
        });

        let mut done = Vec::new();
        let mut files = Vec::new();
        let has_more = jobs.len() < all;
        let (mut inputs, mut has_culprit) = (Vec::new(), false);
        let after_failure = shared.config.maintenance.interval * INTERVALS_AFTER_FAILURE;
        let spare = |locations: Vec<Arc<str>>, rest: Duration| {
            let until = Instant::now() + rest;
            shared
                .upkeep
                .spared
                .lock()
                .extend(locations.into_iter().map(|location| (location, until)));
        };
        for (job, outcome) in self.do_jobs(table, jobs, limits).await? {
            let mut locations: Vec<_> =
                job.0.iter().map(|scan| scan.file.location.clone()).collect();
            let rest = match outcome {
                Ok(Some((compacted, written))) => {
                    done.push(compacted);
                    files.extend(written);
                    inputs.append(&mut locations);
                    continue;
                }
                Ok(None) => SPARE_IF_USELESS,
                Err(error) => {
                    if let Some(culprit) =
                        error.culprit.clone().filter(|own| locations.contains(own))
                    {
                        locations = vec![culprit];
                        has_culprit = true;
                    }
                    self.run.note("compaction", error);
                    after_failure
                }
            };
            spare(locations, rest);
        }
        let replaced = rewrite::compaction(&target, done, files).await;
        let replaced = replaced.inspect_err(|_| spare(inputs, after_failure))?;
        let run = &mut self.run;
        run.files_rewritten += replaced.files;
        run.bytes_rewritten += replaced.bytes;
        run.files_written += replaced.new_files;
        run.bytes_written += replaced.new_bytes;
        run.rows_written += replaced.new_rows;
        run.delete_files_removed += replaced.delete_files;
        run.rewrites_abandoned += replaced.abandoned;
        if replaced.files == 0 {
            return Ok(has_culprit && self.run.errors.len() < MAX_CULPRITS);
        }
        tracing::info!(
            table = run.name,
            files = replaced.files,
            into = replaced.new_files,
            "compacted"
        );
        refresh_index(&target).await?;
        // Where many files have become a few, those may make up a tier of their own.
        Ok(has_more || has_culprit || inventory.is_partial() || !self.is_scheduled)
    }

    async fn do_jobs(
        &self,
        table: Table,
        jobs: Vec<Job>,
        limits: Limits,
    ) -> Result<Vec<(Job, Outcome)>> {
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        let target = self.target.clone();
        let work = self.pace.behind_ingestion(&self.target.shared, move |governor| {
            fail_point!("compaction.before-write");
            let overrides = &target.shared.config.write_properties;
            let has_keys = target.config.keyed.is_some();
            let done = jobs.into_iter().map(|job| {
                let outcome = upkeep::compact(&table, overrides, &job, limits, has_keys, governor);
                (job, outcome)
            });
            let done: Vec<_> = done.collect();
            fail_point!("compaction.after-write");
            done
        });
        work.await.map_err(Error::retry)
    }

    pub(super) async fn merge_manifests(&mut self, table: &Table) -> Result<bool> {
        let due = upkeep::manifests_to_join(&self.target.inventory(table).await?).len() as u64;
        let is_real = due > 0 && !self.run.dry_run;
        let merged = if is_real { rewrite::manifests(self.target).await? } else { due };
        self.run.manifests_merged += merged;
        Ok(merged > 0)
    }
}
