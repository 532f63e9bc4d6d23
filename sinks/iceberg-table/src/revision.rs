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
        let (mut carried, mut groups) = (Vec::new(), Vec::<Group<'_>>::new());
        // From the oldest, so that manifests which have come since the last attempt change no group.
        for (manifest, files) in self.parent.manifests.iter().rev() {
            let lost = files.iter().map(|file| file.id()).filter(|id| removed.contains(id));
            let lost: Vec<FileId> = lost.collect();
            if lost.is_empty() && !self.joined.contains(&manifest.manifest_path) {
                carried.push(manifest.clone());
                continue;
            }
            let position = groups.iter().rposition(|group| group.has_room_for(manifest));
            let position = position.unwrap_or_else(|| {
                groups.push(Group::default());
                groups.len() - 1
            });
            groups[position].manifests.push(manifest);
            groups[position].lost.extend(lost);
        }
        for Group { manifests, lost } in groups {
            let key = (manifests.iter().map(|old| old.manifest_path.clone()).collect(), lost);
            if !rewritten.0.contains_key(&key) {
                rewritten.0.insert(key.clone(), rewrite(table, id, &manifests, &removed).await?);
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
}

impl Group<'_> {
    fn has_room_for(&self, more: &ManifestFile) -> bool {
        let kind = |manifest: &ManifestFile| (manifest.content, manifest.partition_spec_id);
        let bytes: i64 = self.manifests.iter().map(|manifest| manifest.manifest_length).sum();
        kind(self.manifests[0]) == kind(more) && bytes + more.manifest_length <= MAX_JOINED_BYTES
    }
}

async fn rewrite(
    table: &Table,
    snapshot_id: i64,
    old: &[&ManifestFile],
    removed: &HashSet<FileId>,
) -> Result<ManifestFile> {
    let mut new = NewManifest::new(table, snapshot_id, old[0].content, old[0].partition_spec_id)?;
    for manifest in old {
        for entry in manifests::read(table, manifest).await?.into_iter().filter(|e| e.is_alive()) {
            let start = entry.data_file.content_offset().unwrap_or_default().unsigned_abs();
            let is_kept = !removed.contains(&(entry.file_path().into(), start));
            new.carry(entry, is_kept)?;
        }
    }
    new.finish().await
}
