//! One version of a table's metadata.

use std::sync::Arc;

use iceberg::TableIdent;
use iceberg::spec::{SnapshotRef, TableMetadata};

use crate::Storage;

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

    /// The snapshot that a commit to `branch` follows. A new branch starts from `main`.
    pub fn head(&self, branch: &str) -> Option<&SnapshotRef> {
        self.metadata.snapshot_for_ref(branch).or(self.metadata.current_snapshot())
    }

    /// The head of `branch` and then its ancestors, as far as they have not expired.
    pub fn ancestry(&self, branch: &str) -> impl Iterator<Item = &SnapshotRef> {
        let parent =
            |child: &&SnapshotRef| self.metadata.snapshot_by_id(child.parent_snapshot_id()?);
        // The limit ends the walk should damaged metadata hold a cycle.
        std::iter::successors(self.head(branch), parent).take(self.metadata.snapshots().len())
    }
}
