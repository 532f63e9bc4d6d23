//! Adds a snapshot to a branch, on condition that the branch has not moved.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use fail::fail_point;
use iceberg::spec::{
    ManifestContentType, ManifestFile, Operation, Snapshot, SnapshotReference, SnapshotRetention,
    Summary,
};
use iceberg::{TableRequirement, TableUpdate};

use crate::data::WrittenFile;
use crate::manifests::{self, NewList, NewManifest};
use crate::revision::Rewritten;
use crate::summary::{self, Counts};
use crate::{Catalog, Error, ErrorKind, Result, Revision, Storage, Table};

/// A manifest is built in memory, at some hundred bytes for each column of each file.
const MAX_MANIFEST_METRICS: usize = 25_000;

/// The files of one snapshot, and all that is known about the attempts to commit them.
///
/// The snapshot's id stays the same through all attempts, so a reloaded table tells whether one of
/// them has landed. Dropping a draft deletes its files only if none can have.
pub struct Draft {
    branch: String,
    snapshot_id: i64,
    files: Vec<WrittenFile>,
    /// Written once. A conflict between appends costs only a new manifest list.
    manifests: Option<Vec<ManifestFile>>,
    revised: Option<Revised>,
    rewritten: Rewritten,
    /// Whether it leaves the table's rows as they are.
    is_rewrite: bool,
    /// No file of it was finished before this.
    since: SystemTime,
    /// Where its manifests are, until they may have become part of the table.
    discardable: Option<Storage>,
    /// The sequence numbers under which it has been sent, and so may have landed.
    attempts: BTreeSet<i64>,
}

struct Revised {
    revision: Revision,
    /// The manifests that add the revision's files, and the draft's if it omits any of those.
    added: Vec<ManifestFile>,
    /// Those of the parent.
    carried: Vec<ManifestFile>,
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

impl Draft {
    /// Prepares a snapshot that adds `files`, which may be none, to `branch`.
    pub fn new(branch: &str, files: Vec<WrittenFile>) -> Self {
        Self {
            branch: branch.to_owned(),
            snapshot_id: rand::random_range(1..i64::MAX),
            since: files.iter().map(|file| file.finished_at).min().unwrap_or(SystemTime::now()),
            files,
            manifests: None,
            revised: None,
            rewritten: Rewritten::default(),
            is_rewrite: false,
            discardable: None,
            attempts: BTreeSet::new(),
        }
    }

    /// Prepares a snapshot in which `files` hold the very rows of those that its revision removes.
    pub fn rewrite(branch: &str, files: Vec<WrittenFile>) -> Self {
        let mut draft = Self::new(branch, files);
        draft.is_rewrite = true;
        draft
    }

    /// The id of its snapshot.
    pub fn snapshot_id(&self) -> i64 {
        self.snapshot_id
    }

    /// The files that it adds, whatever its parent.
    pub fn files(&self) -> &[WrittenFile] {
        &self.files
    }

    /// Whether an earlier attempt, whose outcome was unknown, made it into `table`.
    ///
    /// Fails if expiry has made that impossible to tell. The snapshot may then have landed and been
    /// rolled back, which leaves the offsets as they were, and its files may be gone.
    pub fn has_landed_in(&self, table: &Table) -> Result<bool> {
        let metadata = &table.metadata;
        if metadata.snapshot_by_id(self.snapshot_id).is_some() {
            return Ok(true);
        }
        let has_vanished = |&number: &i64| {
            (1..=metadata.last_sequence_number()).contains(&number)
                && metadata.snapshots().all(|snapshot| snapshot.sequence_number() != number)
        };
        match self.attempts.iter().any(has_vanished) {
            true => {
                Err(Error::lost("the snapshots that tell whether a commit has landed have expired"))
            }
            false => Ok(false),
        }
    }

    /// Whether it has a revision, and that is for the head of its branch in `table`.
    pub fn is_revised_for(&self, table: &Table) -> bool {
        let head = table.head(&self.branch).map(|head| head.snapshot_id());
        self.revised.as_ref().is_some_and(|revised| revised.revision.parent.snapshot_id() == head)
    }

    /// Puts `revision` in the place of any earlier one, and writes all its manifests.
    pub async fn revise(&mut self, table: &Table, revision: Revision) -> Result<()> {
        self.discard_revision();
        self.discardable = self.attempts.is_empty().then(|| table.storage.clone());
        let mut files: Vec<&WrittenFile> = revision.files.iter().collect();
        match revision.omitted.is_empty() {
            true => self.write_manifests(table).await?,
            false => files.extend(self.files.iter().filter(|file| revision.adds(file))),
        }
        let mut added = add_files(table, self.snapshot_id, files).await?;
        added.extend(revision.write_deletes(table, self.snapshot_id).await?);
        let carried = revision.carry(table, self.snapshot_id, &mut self.rewritten).await?;
        self.revised = Some(Revised { revision, added, carried });
        Ok(())
    }

    /// Makes one attempt, which succeeds only if the table is still the one in `base` and the
    /// branch has the head that it has there. So whatever the caller checked on `base` still holds.
    ///
    /// No request goes out once a file of it is older than `max_age`.
    pub async fn attempt(
        &mut self,
        catalog: &dyn Catalog,
        base: &Table,
        stamp: Stamp,
        summary: HashMap<String, String>,
        properties: HashMap<String, String>,
        max_age: Duration,
    ) -> Result<Table> {
        let parent = base.head(&self.branch).map(AsRef::as_ref);
        WrittenFile::all_stored(&self.files).await?;
        if let Some(Revised { revision, .. }) = &self.revised {
            WrittenFile::all_stored(&revision.files).await?;
        }
        let manifests = self.all_manifests(base).await?;
        let list = manifests::write_list(base, self.snapshot_id, parent, manifests).await?;
        let snapshot = self.snapshot(base, stamp, &list, summary);

        // The builder keeps the branch's retention settings, and lists the updates that it made.
        let builder = base.metadata.as_ref().clone().into_builder(None);
        let mut builder =
            builder.set_branch_snapshot(snapshot, &self.branch)?.set_properties(properties)?;
        let tag = self.revised.as_ref().and_then(|revised| revised.revision.tag.as_ref());
        if let Some((tag, parent)) = tag.zip(parent) {
            let retention = SnapshotRetention::Tag { max_ref_age_ms: None };
            builder =
                builder.set_ref(tag, SnapshotReference::new(parent.snapshot_id(), retention))?;
        }
        let updates: Vec<TableUpdate> = builder.build()?.changes;
        let head = base.metadata.snapshot_for_ref(&self.branch).map(|head| head.snapshot_id());
        let requirements = vec![
            TableRequirement::UuidMatch { uuid: base.metadata.uuid() },
            TableRequirement::RefSnapshotIdMatch { r#ref: self.branch.clone(), snapshot_id: head },
        ];

        if self.since.elapsed().is_ok_and(|age| age > max_age) {
            base.storage.discard(&list.location);
            return Err(Error::lost(
                "its new files have waited too long, and could be taken for orphans; see \
                 iceberg.maintenance.orphan-min-age-ms",
            ));
        }
        // Set before the request, since this future may be dropped while it is under way. It is
        // never unset: a proxy that repeats a request can turn a success into a conflict.
        self.attempts.insert(stamp.sequence_number);
        self.discardable = None;
        let revision = self.revised.as_ref().map(|revised| &revised.revision);
        let added = self.files.iter_mut().filter(|file| revision.is_none_or(|r| r.adds(file)));
        added.for_each(WrittenFile::keep);
        if let Some(Revised { revision, .. }) = &mut self.revised {
            revision.files.iter_mut().for_each(WrittenFile::keep);
            revision.deletes.keep();
        }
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

    async fn write_manifests(&mut self, base: &Table) -> Result<()> {
        if self.manifests.is_none() {
            self.discardable = self.attempts.is_empty().then(|| base.storage.clone());
            self.manifests =
                Some(add_files(base, self.snapshot_id, self.files.iter().collect()).await?);
        }
        Ok(())
    }

    async fn all_manifests(&mut self, base: &Table) -> Result<Vec<ManifestFile>> {
        let mut all = Vec::new();
        if self.revised.as_ref().is_none_or(|revised| revised.revision.omitted.is_empty()) {
            self.write_manifests(base).await?;
            all.extend(self.manifests.iter().flatten().cloned());
        }
        match (&self.revised, base.head(&self.branch)) {
            (Some(_), _) if !self.is_revised_for(base) => {
                return Err(Error::conflict("its deletes were made for another snapshot"));
            }
            (Some(Revised { added, carried, .. }), _) => {
                all.extend(added.iter().chain(carried).cloned());
            }
            (None, Some(parent)) => {
                let inherited = manifests::read_list(base, parent).await?.into_iter();
                all.extend(inherited.filter(manifests::has_live_files));
            }
            (None, None) => {}
        }
        Ok(all)
    }

    fn discard_revision(&mut self) {
        let added = self.revised.take().map(|revised| revised.added).unwrap_or_default();
        if let Some(storage) = &self.discardable {
            added.iter().for_each(|manifest| storage.discard(&manifest.manifest_path));
        }
    }

    fn snapshot(
        &self,
        base: &Table,
        stamp: Stamp,
        list: &NewList,
        mut summary: HashMap<String, String>,
    ) -> Snapshot {
        let parent = base.head(&self.branch);
        let (added, removed) = self.counts();
        summary.extend(summary::entries(added, removed, parent.map(|parent| parent.summary())));
        let operation = match (added.has_data(), added.has_deletes() || removed.has_data()) {
            _ if self.is_rewrite => Operation::Replace,
            (_, false) => Operation::Append,
            (true, true) => Operation::Overwrite,
            (false, true) => Operation::Delete,
        };
        let builder = Snapshot::builder()
            .with_snapshot_id(self.snapshot_id)
            .with_parent_snapshot_id(parent.map(|parent| parent.snapshot_id()))
            .with_sequence_number(stamp.sequence_number)
            .with_timestamp_ms(stamp.timestamp_ms)
            .with_manifest_list(&list.location)
            .with_schema_id(base.metadata.current_schema_id())
            .with_summary(Summary { operation, additional_properties: summary });
        let first_row_id = base.metadata.next_row_id();
        match list.next_row_id {
            Some(next) => builder.with_row_range(first_row_id, next - first_row_id).build(),
            None => builder.build(),
        }
    }

    /// The files that it adds, and those that it removes.
    fn counts(&self) -> (Counts, Counts) {
        let mut added = Counts::default();
        let mut removed = Counts::default();
        let revision = self.revised.as_ref().map(|revised| &revised.revision);
        let own = self.files.iter().filter(|file| revision.is_none_or(|r| r.adds(file)));
        own.for_each(|file| added.add(&file.live()));
        if let Some(revision) = revision {
            revision.files.iter().for_each(|file| added.add(&file.live()));
            revision.deletes.live().for_each(|file| added.add(&file));
            revision.removed.iter().for_each(|file| removed.add(file));
        }
        (added, removed)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.discard_revision();
        if let Some(storage) = &self.discardable {
            for manifest in self.manifests.iter().flatten().chain(self.rewritten.manifests()) {
                storage.discard(&manifest.manifest_path);
            }
        }
    }
}

/// Writes the manifests that add these data files. A manifest has one spec.
async fn add_files(table: &Table, id: i64, files: Vec<&WrittenFile>) -> Result<Vec<ManifestFile>> {
    let mut by_spec = BTreeMap::<i32, Vec<&WrittenFile>>::new();
    for file in files {
        by_spec.entry(file.layout.spec().spec_id()).or_default().push(file);
    }
    let mut written = Vec::new();
    for (spec_id, files) in by_spec {
        let widest = files.iter().map(|file| file.metrics.width()).max().unwrap_or(0);
        for files in files.chunks((MAX_MANIFEST_METRICS / widest.max(10)).max(1)) {
            let mut manifest = NewManifest::new(table, id, ManifestContentType::Data, spec_id)?;
            files.iter().try_for_each(|file| manifest.add(file.data_file()?))?;
            written.push(manifest.finish().await?);
        }
    }
    Ok(written)
}

async fn has_moved(catalog: &dyn Catalog, base: &Table) -> Result<bool> {
    let now = catalog.load(&base.name).await?;
    Ok(now.is_none_or(|now| {
        now.metadata.last_sequence_number() != base.metadata.last_sequence_number()
    }))
}
