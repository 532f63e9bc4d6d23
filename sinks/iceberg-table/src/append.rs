//! Adds files to a branch, on condition that the branch has not moved.

use std::collections::{BTreeMap, HashMap};

use fail::fail_point;
use iceberg::spec::{ManifestFile, Operation, Snapshot, Summary};
use iceberg::{TableRequirement, TableUpdate};

use crate::data::WrittenFile;
use crate::manifests::{self, NewList};
use crate::{Catalog, Error, ErrorKind, Result, Table};

/// A manifest is built in memory, at some hundred bytes for each column of each file.
const MAX_MANIFEST_METRICS: usize = 25_000;

/// The files of one snapshot, and all that is known about the attempts to commit them.
///
/// The snapshot's id stays the same through all attempts, so a reloaded table tells whether one of
/// them has landed. Dropping an append deletes its files only if none can have.
pub struct Append {
    branch: String,
    snapshot_id: i64,
    files: Vec<WrittenFile>,
    /// Written by the first attempt. A conflict costs only a new manifest list.
    manifests: Option<Vec<ManifestFile>>,
    may_have_landed: bool,
}

/// The place that a snapshot will have in its table's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    /// Its sequence number, which is always 0 in a v1 table.
    pub sequence_number: i64,
    /// Its time, which we keep rising even if the clock does not.
    pub timestamp_ms: i64,
}

impl Stamp {
    /// The place of the next snapshot of `table`.
    pub fn next(table: &Table) -> Self {
        let now = chrono::Utc::now().timestamp_millis();
        Self {
            sequence_number: table.metadata.next_sequence_number(),
            timestamp_ms: now.max(table.metadata.last_updated_ms() + 1),
        }
    }

    /// The place of an existing snapshot.
    pub fn of(snapshot: &Snapshot) -> Self {
        Self { sequence_number: snapshot.sequence_number(), timestamp_ms: snapshot.timestamp_ms() }
    }
}

impl Append {
    /// Prepares a snapshot that adds `files`, which may be none, to `branch`.
    pub fn new(branch: &str, files: Vec<WrittenFile>) -> Self {
        let snapshot_id = rand::random_range(1..i64::MAX);
        Self {
            branch: branch.to_owned(),
            snapshot_id,
            files,
            manifests: None,
            may_have_landed: false,
        }
    }

    /// The files that it adds.
    pub fn files(&self) -> &[WrittenFile] {
        &self.files
    }

    /// Whether an earlier attempt, whose outcome was unknown, made it into `table`.
    pub fn has_landed_in(&self, table: &Table) -> bool {
        table.metadata.snapshot_by_id(self.snapshot_id).is_some()
    }

    /// Makes one attempt, which succeeds only if the table is still the one in `base` and the
    /// branch has the head that it has there. So whatever the caller checked on `base` still holds.
    pub async fn attempt(
        &mut self,
        catalog: &dyn Catalog,
        base: &Table,
        stamp: Stamp,
        summary: HashMap<String, String>,
        properties: HashMap<String, String>,
    ) -> Result<Table> {
        let parent = base.head(&self.branch).map(AsRef::as_ref);
        let snapshot_id = self.snapshot_id;
        let list =
            manifests::write_list(base, snapshot_id, parent, self.manifests(base).await?).await?;
        let snapshot = self.snapshot(base, stamp, &list, summary);

        // The builder keeps the branch's retention settings, and lists the updates that it made.
        let builder = base.metadata.as_ref().clone().into_builder(None);
        let builder =
            builder.set_branch_snapshot(snapshot, &self.branch)?.set_properties(properties)?;
        let updates: Vec<TableUpdate> = builder.build()?.changes;
        let head = base.metadata.snapshot_for_ref(&self.branch).map(|head| head.snapshot_id());
        let requirements = vec![
            TableRequirement::UuidMatch { uuid: base.metadata.uuid() },
            TableRequirement::RefSnapshotIdMatch { r#ref: self.branch.clone(), snapshot_id: head },
        ];

        // Set before the request, since this future may be dropped while it is under way. It is
        // never unset: a proxy that repeats a request can turn a success into a conflict.
        self.may_have_landed = true;
        self.files.iter_mut().for_each(WrittenFile::keep);
        fail_point!("snapshot.before-commit");
        let committed = catalog.commit(&base.name, requirements, updates).await;
        fail_point!("snapshot.after-commit");
        match committed {
            // Some catalogs call a stale sequence number invalid rather than a conflict.
            Err(error) if error.kind == ErrorKind::Invalid && has_moved(catalog, base).await? => {
                Err(Error::conflict(error))
            }
            other => other,
        }
    }

    async fn manifests(&mut self, base: &Table) -> Result<&[ManifestFile]> {
        if self.manifests.is_none() {
            // A manifest has one spec, and one schema to give its partition values their types.
            let mut groups = BTreeMap::<_, Vec<&WrittenFile>>::new();
            for file in &self.files {
                let key = (file.layout.spec().spec_id(), file.layout.partitioning_id());
                groups.entry(key).or_default().push(file);
            }
            let mut written = Vec::new();
            for files in groups.into_values() {
                let newest =
                    files.iter().map(|file| &file.layout).max_by_key(|l| l.schema().schema_id());
                let Some(layout) = newest else { continue };
                let widest = files.iter().map(|file| file.metrics.width()).max().unwrap_or(0);
                for files in files.chunks((MAX_MANIFEST_METRICS / widest.max(10)).max(1)) {
                    let id = self.snapshot_id;
                    written.push(manifests::write_manifest(base, id, layout, files).await?);
                }
            }
            self.manifests = Some(written);
        }
        Ok(self.manifests.as_deref().unwrap_or_default())
    }

    fn snapshot(
        &self,
        base: &Table,
        stamp: Stamp,
        list: &NewList,
        mut summary: HashMap<String, String>,
    ) -> Snapshot {
        let parent = base.head(&self.branch);
        summary.extend(self.counts(parent.map(|parent| parent.summary())));
        let builder = Snapshot::builder()
            .with_snapshot_id(self.snapshot_id)
            .with_parent_snapshot_id(parent.map(|parent| parent.snapshot_id()))
            .with_sequence_number(stamp.sequence_number)
            .with_timestamp_ms(stamp.timestamp_ms)
            .with_manifest_list(&list.location)
            .with_schema_id(base.metadata.current_schema_id())
            .with_summary(Summary { operation: Operation::Append, additional_properties: summary });
        let first_row_id = base.metadata.next_row_id();
        match list.next_row_id {
            Some(next) => builder.with_row_range(first_row_id, next - first_row_id).build(),
            None => builder.build(),
        }
    }

    /// The summary's standard counts. A total that the parent lacks cannot be known.
    fn counts(&self, parent: Option<&Summary>) -> HashMap<String, String> {
        let added = [
            ("data-files", self.files.len() as u64),
            ("records", self.files.iter().map(WrittenFile::rows).sum()),
            ("files-size", self.files.iter().map(WrittenFile::bytes).sum()),
            ("delete-files", 0),
            ("position-deletes", 0),
            ("equality-deletes", 0),
        ];
        let mut counts = HashMap::new();
        for (name, count) in added {
            if count > 0 {
                counts.insert(format!("added-{name}"), count.to_string());
            }
            let key = format!("total-{name}");
            let before = match parent {
                Some(parent) => parent.additional_properties.get(&key).and_then(|n| n.parse().ok()),
                None => Some(0_u64),
            };
            counts.extend(before.map(|before| (key, before.saturating_add(count).to_string())));
        }
        counts
    }
}

impl Drop for Append {
    fn drop(&mut self) {
        if let (false, Some(file)) = (self.may_have_landed, self.files.first()) {
            for manifest in self.manifests.iter().flatten() {
                file.layout.storage().discard(&manifest.manifest_path);
            }
        }
    }
}

async fn has_moved(catalog: &dyn Catalog, base: &Table) -> Result<bool> {
    let now = catalog.load(&base.name).await?;
    Ok(now.is_none_or(|now| {
        now.metadata.last_sequence_number() != base.metadata.last_sequence_number()
    }))
}
