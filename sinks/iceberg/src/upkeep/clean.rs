//! The tasks that delete files: snapshot expiry, pruning old metadata, and orphans.

use std::time::{Duration, Instant};

use chrono::Utc;
use fail::fail_point;
use frazil_api::{Error, Result};
use frazil_iceberg_table::upkeep::{self, Expiry};
use frazil_iceberg_table::{self as table, Table, blocking};
use iceberg::spec::FormatVersion;

use super::run::{MAX_LISTED, Orphans, Runner};
use crate::commit::back_off;
use crate::retention::Terms;
use crate::target::MAX_ATTEMPTS;
use crate::upsert::graves;

/// After so many the storage is taken to be away.
const MAX_FAILED_DELETES: usize = 20;

impl Runner<'_> {
    pub(super) async fn expire(&mut self, table: Table) -> Result<bool> {
        let target = self.target;
        if table.metadata.format_version() == FormatVersion::V1 {
            self.run.skipped = Some("snapshot expiry, which needs format version 2 or later");
        }
        let plan = |table: Table| async move {
            // Until a snapshot records a rollback, only the old ones show it.
            if target.place.read(&table)?.is_some_and(|stored| stored.shows_rollback) {
                return Ok(None);
            }
            let retention = Terms::longest(target, &table)?.of_snapshots();
            let planned =
                blocking(move || Expiry::plan(&table, retention, Utc::now().timestamp_millis()));
            planned.await.map_err(Error::retry)
        };
        let known = target.inventory(&table).await?;
        let Some(mut expiry) = plan(table.clone()).await? else { return Ok(false) };
        let mut after = None;
        for attempt in (0..MAX_ATTEMPTS).filter(|_| !self.run.dry_run) {
            back_off(attempt).await;
            fail_point!("expiry.before-commit");
            let _turn = target.committing.lock().await;
            let now = target.load_existing().await?;
            // A proxy that repeats a request can turn a success into a conflict.
            if expiry.has_landed_in(&now) {
                after = Some(now);
                break;
            }
            if now.metadata.last_updated_ms() != table.metadata.last_updated_ms() || attempt > 0 {
                let Some(again) = plan(now).await? else { return Ok(false) };
                expiry = again;
            }
            match expiry.commit(&*target.shared.catalog).await {
                Err(error)
                    if error.kind == table::ErrorKind::Conflict && attempt + 1 < MAX_ATTEMPTS =>
                {
                    continue;
                }
                Err(error) => {
                    // Whatever the answer was, only the table tells which snapshots are gone.
                    if !expiry.has_landed_in(after.insert(target.load_existing().await?)) {
                        self.run.note("snapshot expiry", error);
                    }
                }
                Ok(table) => after = Some(table),
            }
            fail_point!("expiry.after-commit");
            break;
        }
        after.iter().try_for_each(|after| target.observe(after))?;
        let is_gone =
            |id| after.as_ref().is_none_or(|after| after.metadata.snapshot_by_id(id).is_none());
        let gone =
            expiry.snapshots.iter().filter(|snapshot| is_gone(snapshot.snapshot_id())).count();
        self.run.snapshots_expired += gone as u64;
        let files = expiry.files(after.as_ref(), &known).await.map_err(Error::retry)?;
        self.run.files_deleted +=
            self.delete(after.as_ref().unwrap_or(&table), files, Duration::ZERO).await?;
        Ok(gone > 0 && self.run.errors.is_empty())
    }

    pub(super) async fn prune(&mut self, table: Table) -> Result<()> {
        let listed = table.clone();
        let retention = Terms::longest(self.target, &table)?.of_deleted_keys();
        let files = blocking(move || {
            let graves = retention.map(|age| upkeep::old_files(&listed, graves::ENDING, age));
            Ok([upkeep::old_metadata(&listed)?, graves.transpose()?.unwrap_or_default()].concat())
        });
        let files = files.await.map_err(Error::retry)?;
        self.run.files_deleted += self.delete(&table, files, Duration::ZERO).await?;
        Ok(())
    }

    pub(super) async fn find_orphans(&mut self, table: &Table) -> Result<()> {
        let (target, uuid) = (self.target, table.metadata.uuid());
        let shared = &target.shared;
        let (config, last) =
            (&shared.config.maintenance, shared.upkeep.searched.lock().get(&uuid).copied());
        if self.is_scheduled && last.is_some_and(|last| last.elapsed() < config.orphan_min_age / 3)
        {
            return Ok(());
        }
        let known = self.target.inventory(table).await?;
        let min_age = config.orphan_min_age;
        shared.upkeep.searched.lock().extend((!self.run.dry_run).then(|| (uuid, Instant::now())));
        let found = upkeep::orphans(&*shared.catalog, table, &known, min_age, graves::ENDING);
        let found = found.await.map_err(Error::retry)?;
        let files = found.len();
        let bytes = found.iter().map(|file| file.bytes).sum();
        let mut paths: Vec<String> = found.into_iter().map(|file| file.location).collect();
        let mut deleted = 0;
        if config.deletes_orphans && !self.run.dry_run {
            deleted = self.delete(table, paths.clone(), min_age).await?;
        } else if files > 0 {
            tracing::warn!(
                table = self.run.name,
                files,
                bytes,
                "found orphans, which the tables route lists"
            );
        }
        paths.truncate(MAX_LISTED);
        self.run.orphans = Some(Orphans { files, bytes, deleted, paths });
        Ok(())
    }

    /// Deletes those of the files that have not been written to for `min_age`, and counts them.
    async fn delete(
        &mut self,
        table: &Table,
        files: Vec<String>,
        min_age: Duration,
    ) -> Result<u64> {
        let (table, name) = (table.clone(), self.run.name.clone());
        if !upkeep::may_delete(&table) {
            return Ok(0);
        } else if self.run.dry_run {
            return Ok(files.len() as u64);
        }
        let delete = move |path: &str| -> table::Result<bool> {
            fail_point!("upkeep.mid-delete");
            let is_old = min_age.is_zero()
                || table.storage.find(path)?.is_some_and(|file| file.is_older_than(min_age));
            Ok(is_old && table.storage.delete(path)?)
        };
        let deleted = blocking(move || {
            let (mut count, mut failures) = (0, Vec::new());
            for path in files {
                match delete(&path) {
                    Ok(false) => {}
                    Ok(true) => {
                        tracing::info!(table = %name, %path, "deleted");
                        count += 1;
                    }
                    Err(error) if failures.len() < MAX_FAILED_DELETES => failures.push(error),
                    Err(error) => return Err(error),
                }
            }
            Ok((count, failures))
        });
        let (count, failures) = deleted.await.map_err(Error::retry)?;
        failures.into_iter().for_each(|error| self.run.note("deleting a file", error));
        Ok(count)
    }
}
