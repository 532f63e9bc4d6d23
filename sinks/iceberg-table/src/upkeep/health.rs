//! The figures that tell whether a table needs upkeep.

use iceberg::spec::ManifestContentType;
use serde::Serialize;

use crate::manifests::live_count;
use crate::{Inventory, Role, Table};

/// One snapshot's files. Of a table too large for its inventory, the sizes are estimates.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Health {
    data_files: u64,
    data_bytes: u64,
    median_file_bytes: u64,
    delete_files: u64,
    deleted_rows: u64,
    /// Those that list a live file.
    manifests: usize,
    snapshots: usize,
}

impl Health {
    /// The health of the inventory's snapshot.
    pub fn of(table: &Table, inventory: &Inventory) -> Self {
        let (data, deletes): (Vec<_>, Vec<_>) =
            inventory.files().partition(|f| f.role == Role::Data);
        let mut sizes: Vec<u64> = data.iter().map(|file| file.bytes).collect();
        sizes.sort_unstable();
        let manifests = inventory.manifests.iter().map(|(manifest, _)| manifest);
        let counted = manifests
            .filter(|manifest| manifest.content == ManifestContentType::Data)
            .map(live_count);
        let seen = sizes.len() as u64;
        let seen_bytes = sizes.iter().sum::<u64>();
        let unseen = counted.sum::<u64>().saturating_sub(seen);
        Self {
            data_files: seen + unseen,
            data_bytes: seen_bytes + unseen * (seen_bytes / seen.max(1)),
            median_file_bytes: sizes.get(sizes.len() / 2).copied().unwrap_or_default(),
            delete_files: deletes.len() as u64,
            deleted_rows: deletes.iter().map(|file| file.rows).sum(),
            manifests: inventory.manifests.len(),
            snapshots: table.metadata.snapshots().len(),
        }
    }
}
