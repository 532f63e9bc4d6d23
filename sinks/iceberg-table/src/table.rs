//! One version of a table's metadata.

use std::collections::BTreeMap;
use std::sync::Arc;

use iceberg::TableIdent;
use iceberg::spec::{
    DataFile, ManifestContentType, PartitionSpecRef, SchemaRef, SnapshotRef, SnapshotReference,
    TableMetadata,
};
use serde::Deserialize;
use uuid::Uuid;

use crate::{Error, LiveFile, Result, Storage, manifests};

/// A table as the catalog had it at one moment. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Table {
    /// Its name in the catalog.
    pub name: TableIdent,
    /// Its metadata.
    pub metadata: Arc<TableMetadata>,
    /// Where its files are.
    pub storage: Storage,
}

impl Table {
    /// A table property.
    pub fn property(&self, key: &str) -> Option<&str> {
        self.metadata.properties().get(key).map(String::as_str)
    }

    /// The location of a new file in its metadata folder.
    pub fn new_metadata_file(&self, start: &str, ending: &str) -> Result<String> {
        let name = new_name(self.metadata.uuid());
        Ok(format!("{}/{start}{name}{ending}", self.metadata.metadata_location()?))
    }

    /// The snapshot that a commit to `branch` follows. A new branch starts from `main`.
    pub fn head(&self, branch: &str) -> Option<&SnapshotRef> {
        self.metadata.snapshot_for_ref(branch).or(self.metadata.current_snapshot())
    }

    /// The value that the newest snapshot of `branch` with this summary key has, or else, since that
    /// snapshot may have expired, the value of the table property `property`.
    pub fn inherited(&self, branch: &str, key: &str, property: &str) -> Option<&str> {
        let mut oldest = None;
        for snapshot in self.ancestry(branch) {
            if let Some(value) = snapshot.summary().additional_properties.get(key) {
                return Some(value);
            }
            oldest = Some(snapshot);
        }
        // Some engines take a snapshot's parent out of it when that expires.
        let has_lost_ancestors =
            |s: &&SnapshotRef| s.parent_snapshot_id().is_some() || s.sequence_number() != 1;
        oldest.filter(has_lost_ancestors).and(self.property(property))
    }

    /// Those data files of a branch whose manifest entries pass a test.
    pub async fn data_files(
        &self,
        branch: &str,
        is_wanted: impl Fn(&DataFile) -> bool,
    ) -> Result<Vec<LiveFile>> {
        let Some(head) = self.head(branch) else { return Ok(Vec::new()) };
        let mut files = Vec::new();
        let list = manifests::read_list(self, head).await?;
        for manifest in list.iter().filter(|manifest| manifest.content == ManifestContentType::Data)
        {
            let live = manifests::read_live(self, manifest, &is_wanted).await?;
            files.extend(live);
        }
        Ok(files)
    }

    /// A spec, and the newest schema that has all its source columns.
    pub(crate) fn partitioning(&self, spec_id: i32) -> Result<(&PartitionSpecRef, &SchemaRef)> {
        let spec = self.metadata.partition_spec_by_id(spec_id);
        let schema = spec.and_then(|spec| {
            self.schema_with(&spec.fields().iter().map(|f| f.source_id).collect::<Vec<_>>())
        });
        spec.zip(schema).ok_or_else(|| {
            Error::invalid(format!("it lacks the partition spec {spec_id} or its columns"))
        })
    }

    /// The current schema if it has all these columns, or else the newest that has.
    pub(crate) fn schema_with(&self, ids: &[i32]) -> Option<&SchemaRef> {
        let has_all = |schema: &&SchemaRef| ids.iter().all(|&id| schema.field_by_id(id).is_some());
        let earlier = || self.metadata.schemas_iter().filter(has_all).max_by_key(|s| s.schema_id());
        Some(self.metadata.current_schema()).filter(has_all).or_else(earlier)
    }

    /// The head of `branch` and then its ancestors, as far as they have not expired.
    pub fn ancestry(&self, branch: &str) -> impl Iterator<Item = &SnapshotRef> {
        let parent =
            |child: &&SnapshotRef| self.metadata.snapshot_by_id(child.parent_snapshot_id()?);
        // The limit ends the walk should damaged metadata hold a cycle.
        std::iter::successors(self.head(branch), parent).take(self.metadata.snapshots().len())
    }
}

/// What the names of all files have that we write for a table. Tables can share a folder, as when
/// one is renamed and another takes its name, so it tells this table's files from all others.
pub(crate) fn mark(table: Uuid) -> String {
    format!("-frazil-{:012x}", table.as_u128() & 0xffff_ffff_ffff)
}

/// The stem of a name that has never been used.
pub(crate) fn new_name(table: Uuid) -> String {
    format!("{}{}", Uuid::now_v7(), mark(table))
}

/// A table's branches and tags, which the `iceberg` crate lists only in its JSON.
pub(crate) fn refs(metadata: &TableMetadata) -> Result<BTreeMap<String, SnapshotReference>> {
    #[derive(Deserialize)]
    struct Refs {
        #[serde(default)]
        refs: BTreeMap<String, SnapshotReference>,
    }
    let json = serde_json::to_vec(metadata).map_err(Error::invalid)?;
    Ok(serde_json::from_slice::<Refs>(&json).map_err(Error::invalid)?.refs)
}
