//! The part of a snapshot that is true of one parent only: its deletes, and the files it removes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use iceberg::spec::{ManifestContentType, ManifestFile};

use crate::data::WrittenFile;
use crate::deletes::NewDeletes;
use crate::inventory::FileId;
use crate::manifests::{self, NewManifest};
use crate::{Inventory, LiveFile, Result, Table};

/// The most that manifests may come to when they are joined. Parsed, they take ten times as much.
pub(crate) const MAX_JOINED_BYTES: i64 = 4 << 20;

/// Changes to the files of one snapshot.
#[derive(Default)]
pub struct Revision {
    /// The snapshot that it is made for.
    pub parent: Inventory,
    /// Data files whose rows depend on the parent.
    pub files: Vec<WrittenFile>,
    /// Delete files to add.
    pub deletes: NewDeletes,
    /// Data files and delete files to remove.
    pub removed: Vec<Arc<LiveFile>>,
    /// The locations of those of the draft's own files that it is not to add after all.
    pub omitted: HashSet<Arc<str>>,
    /// The locations of manifests to join, although they may lose no file.
    pub joined: HashSet<String>,
    /// A tag to put on the parent.
    pub tag: Option<String>,
}

/// Rewritten manifests, by those that they replace and the files that those lose. Another attempt
/// on a later parent mostly needs the same ones.
#[derive(Default)]
pub(crate) struct Rewritten(HashMap<(Vec<String>, Vec<FileId>), ManifestFile>);

impl Rewritten {
    pub(crate) fn manifests(&self) -> impl Iterator<Item = &ManifestFile> {
        self.0.values()
    }
}

impl Revision {
    /// Whether it adds this file of its draft.
    pub(crate) fn adds(&self, file: &WrittenFile) -> bool {
        !self.omitted.contains(file.location())
    }

    /// Writes the manifests that add its delete files.
    pub(crate) async fn write_deletes(&self, table: &Table, id: i64) -> Result<Vec<ManifestFile>> {
        let mut by_spec = BTreeMap::<i32, Vec<_>>::new();
        for (spec_id, file) in &self.deletes.files {
            by_spec.entry(*spec_id).or_default().push(file);
        }
        let mut written = Vec::new();
        for (spec_id, files) in by_spec {
            let mut manifest = NewManifest::new(table, id, ManifestContentType::Deletes, spec_id)?;
            files.into_iter().try_for_each(|file| manifest.add(file.clone()))?;
            written.push(manifest.finish().await?);
        }
        Ok(written)
    }

    /// The parent's manifests, after writing anew those that lose files or are to be joined.
    pub(crate) async fn carry(
        &self,
        table: &Table,
        id: i64,
        rewritten: &mut Rewritten,
    ) -> Result<Vec<ManifestFile>> {
        let removed: HashSet<FileId> = self.removed.iter().map(|file| file.id()).collect();
        let mut carried = Vec::new();
        let mut groups = Vec::<Group<'_>>::new();
        // From the oldest, so that manifests which have come since the last attempt change no group.
        for (manifest, files) in self.parent.manifests.iter().rev() {
            let lost = files.iter().map(|file| file.id()).filter(|id| removed.contains(id));
            let lost: Vec<FileId> = lost.collect();
            if lost.is_empty() && !self.joined.contains(&manifest.manifest_path) {
                carried.push(manifest.clone());
                continue;
            }
            let is_emptied = !lost.is_empty() && lost.len() == files.len();
            let group = match groups.iter().rposition(|group| group.takes(manifest, is_emptied)) {
                Some(position) => &mut groups[position],
                None => groups.push_mut(Group::default()),
            };
            group.manifests.push(manifest);
            group.lost.extend(lost);
            group.emptied.extend(files.iter().filter(|_| is_emptied));
        }
        for group in groups {
            let paths = group.manifests.iter().map(|old| old.manifest_path.clone());
            let key = (paths.collect(), group.lost.clone());
            if !rewritten.0.contains_key(&key) {
                rewritten.0.insert(key.clone(), group.rewrite(table, id, &removed).await?);
            }
            carried.push(rewritten.0[&key].clone());
        }
        carried.reverse();
        Ok(carried)
    }
}

/// Manifests that become one.
#[derive(Default)]
struct Group<'a> {
    manifests: Vec<&'a ManifestFile>,
    lost: Vec<FileId>,
    /// All their files, if they keep none. Then they need not be read again.
    emptied: Vec<&'a Arc<LiveFile>>,
}

impl Group<'_> {
    fn takes(&self, more: &ManifestFile, is_emptied: bool) -> bool {
        let kind = |manifest: &ManifestFile| (manifest.content, manifest.partition_spec_id);
        let bytes: i64 = self.manifests.iter().map(|manifest| manifest.manifest_length).sum();
        kind(self.manifests[0]) == kind(more)
            && self.emptied.is_empty() != is_emptied
            && bytes + more.manifest_length <= MAX_JOINED_BYTES
    }

    /// Removed files stay listed as such, since other writers find their conflicts by that.
    async fn rewrite(
        &self,
        table: &Table,
        id: i64,
        removed: &HashSet<FileId>,
    ) -> Result<ManifestFile> {
        let first = self.manifests[0];
        let mut new = NewManifest::new(table, id, first.content, first.partition_spec_id)?;
        self.emptied.iter().try_for_each(|file| new.carry(file.bare_entry()?, false))?;
        for manifest in self.manifests.iter().filter(|_| self.emptied.is_empty()) {
            for entry in
                manifests::read(table, manifest).await?.into_iter().filter(|e| e.is_alive())
            {
                let start = entry.data_file.content_offset().unwrap_or_default().unsigned_abs();
                let is_kept = !removed.contains(&(entry.file_path().into(), start));
                new.carry(entry, is_kept)?;
            }
        }
        new.finish().await
    }
}
