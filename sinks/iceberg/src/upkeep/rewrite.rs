//! Commits a snapshot that leaves the table's rows as they are.

use std::collections::HashMap;
use std::sync::Arc;

use fail::fail_point;
use frazil_api::{Error, Result, async_trait};
use frazil_iceberg_table::data::{Layout, WrittenFile};
use frazil_iceberg_table::upkeep::{self, Compacted, Replaced};
use frazil_iceberg_table::{Draft, Revision, Table, blocking};

use crate::checkpoint::property_key;
use crate::commit::{Author, land};
use crate::notes::Notes;
use crate::target::Target;

/// Puts compacted files in the place of their inputs, and removes delete files that reach nothing.
pub(super) async fn compaction(
    target: &Target,
    jobs: Vec<Compacted>,
    files: Vec<WrittenFile>,
) -> Result<Replaced> {
    let mut rewrite = Rewrite::new(target, Some(jobs.into()));
    rewrite.commit(files).await.map(|()| rewrite.replaced)
}

/// Joins small manifests, and returns how many.
pub(super) async fn manifests(target: &Target) -> Result<u64> {
    let mut rewrite = Rewrite::new(target, None);
    rewrite.commit(Vec::new()).await.map(|()| rewrite.joined)
}

struct Rewrite<'a> {
    target: &'a Target,
    /// Missing if it is to join manifests.
    jobs: Option<Arc<[Compacted]>>,
    /// What the last revision does.
    replaced: Replaced,
    joined: u64,
}

impl<'a> Rewrite<'a> {
    fn new(target: &'a Target, jobs: Option<Arc<[Compacted]>>) -> Self {
        Self { target, jobs, replaced: Replaced::default(), joined: 0 }
    }

    async fn commit(&mut self, files: Vec<WrittenFile>) -> Result<()> {
        let target = self.target;
        WrittenFile::all_stored(&files).await.map_err(Error::retry)?;
        let mut draft = Draft::rewrite(&target.config.branch, files);
        // Nearly all the work is done here, before it takes a turn that ingestion might wait for.
        if self.prepare(&target.load_existing().await?, &mut draft).await?.is_none() {
            return Ok(());
        }
        fail_point!("rewrite.before-commit");
        let mut landed = land(target, &mut draft, self).await;
        if landed.as_ref().is_err_and(|error| error.kind() == frazil_api::ErrorKind::Retry) {
            // Only the reply may have been lost.
            landed = land(target, &mut draft, self).await;
        }
        fail_point!("rewrite.after-commit");
        landed.map(drop)
    }

    async fn revision(&mut self, table: &Table) -> Result<Revision> {
        let parent = self.target.inventory(table).await?;
        let Some(jobs) = self.jobs.clone() else {
            let joined = upkeep::manifests_to_join(&parent);
            self.joined = joined.len() as u64;
            return Ok(Revision { parent, joined, ..Revision::default() });
        };
        let table = table.clone();
        let shared = self.target.shared.clone();
        let made = blocking(move || {
            upkeep::replace(
                &table,
                &Layout::new(&table, &shared.config.write_properties)?,
                parent,
                &jobs,
            )
        });
        let revision;
        (revision, self.replaced) = made.await.map_err(Error::retry)?;
        Ok(revision)
    }
}

#[async_trait]
impl Author for Rewrite<'_> {
    async fn prepare(&mut self, table: &Table, draft: &mut Draft) -> Result<Option<Notes>> {
        let branch = &self.target.config.branch;
        // A branch that does not exist would be made from `main`.
        if table.metadata.snapshot_for_ref(branch).is_none() {
            (self.replaced, self.joined) = Default::default();
            return Ok(None);
        }
        if !draft.is_revised_for(table) {
            let revision = self.revision(table).await?;
            if revision.removed.is_empty() && revision.joined.is_empty() {
                return Ok(None);
            }
            draft.revise(table, revision).await.map_err(Error::retry)?;
        }
        let mut summary = repeated(table, branch);
        let kind = if self.jobs.is_some() { "compaction" } else { "manifests" };
        summary.insert("frazil.upkeep".into(), kind.into());
        Ok(Some(Notes { summary, ..Notes::default() }))
    }
}

/// The newest of each summary entry that stands for a state, as a table property of its name shows.
/// With those, the rewrite can stand for its ancestors once they have expired.
fn repeated(table: &Table, branch: &str) -> HashMap<String, String> {
    let mut newest = HashMap::new();
    for (key, value) in table.ancestry(branch).flat_map(|s| &s.summary().additional_properties) {
        newest.entry(key).or_insert(value);
    }
    let is_state =
        |key: &str| table.property(key).or(table.property(&property_key(key, branch))).is_some();
    let state = newest.into_iter().filter(|(key, _)| is_state(key));
    state.map(|(key, value)| (key.clone(), value.clone())).collect()
}
