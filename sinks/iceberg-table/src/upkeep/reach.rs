//! Which files snapshots reach. A file that a snapshot may need and that cannot be read is an error.

use std::collections::{HashMap, HashSet};

use iceberg::spec::{ManifestFile, SnapshotRef};

use crate::{Inventory, Result, Stamp, Table, manifests};

/// The locations of some files, by their [names](name).
pub(super) type Candidates = HashMap<String, Vec<String>>;

/// Engines spell one location in several ways, so files are told apart by their last segment. Two
/// that share it are both kept if either is needed.
pub(super) fn name(location: &str) -> &str {
    location.rsplit('/').next().unwrap_or(location)
}

/// The files, manifests and manifest lists that the `gone` snapshots reach, and none of those `left`.
pub(super) async fn only_in(
    table: &Table,
    gone: &[&SnapshotRef],
    left: Vec<&SnapshotRef>,
    known: &Inventory,
) -> Result<Vec<String>> {
    // What cannot be read here is merely not deleted. Another worker may have been first.
    let mut spare = HashMap::new();
    for snapshot in gone {
        let list = manifests::read_list(table, snapshot).await.unwrap_or_default();
        spare.extend(
            list.into_iter().map(|listed| (name(&listed.manifest_path).to_owned(), listed)),
        );
    }
    let needed = manifests_of(table, &witnesses(gone, &left)).await?;
    spare.retain(|name, _| !needed.contains_key(name));

    let mut files = Candidates::new();
    for manifest in spare.values().filter(|manifest| manifests::has_live_files(manifest)) {
        for file in manifests::read_live(table, manifest, |_| true).await.unwrap_or_default() {
            let same_name = files.entry(name(&file.location).to_owned()).or_default();
            if same_name.iter().all(|other| **other != *file.location) {
                same_name.push(file.location.to_string());
            }
        }
    }
    strike_out(table, &needed, known, &mut files).await?;

    let needed_lists: HashSet<&str> = left.iter().map(|left| name(left.manifest_list())).collect();
    let lists = gone
        .iter()
        .map(|gone| gone.manifest_list())
        .filter(|list| !needed_lists.contains(name(list)));
    let manifests = spare.into_values().map(|manifest| manifest.manifest_path);
    Ok(files.into_values().flatten().chain(manifests).chain(lists.map(Into::into)).collect())
}

/// Those of the snapshots `left` that between them reach all that any shares with those `gone`.
///
/// A snapshot of ours adds only new files, which no older snapshot can reach. So whatever it shares
/// with one, its parent has too. That spares reading the thousands of a table's usual history.
fn witnesses<'a>(gone: &[&SnapshotRef], left: &[&'a SnapshotRef]) -> Vec<&'a SnapshotRef> {
    let newest_gone = gone.iter().map(|snapshot| Stamp::of(snapshot)).max();
    let ids: HashSet<i64> = left.iter().map(|snapshot| snapshot.snapshot_id()).collect();
    let is_vouched_for = |snapshot: &SnapshotRef| {
        let summary = &snapshot.summary().additional_properties;
        summary.keys().any(|key| key.starts_with("frazil."))
            && !summary.contains_key("source-snapshot-id")
            && Some(Stamp::of(snapshot)) > newest_gone
            && snapshot.parent_snapshot_id().is_some_and(|parent| ids.contains(&parent))
    };
    left.iter().filter(|snapshot| !is_vouched_for(snapshot)).copied().collect()
}

/// The manifests of these snapshots, by name.
pub(super) async fn manifests_of(
    table: &Table,
    snapshots: &[&SnapshotRef],
) -> Result<HashMap<String, ManifestFile>> {
    let mut all = HashMap::new();
    for snapshot in snapshots {
        let list = manifests::read_list(table, snapshot).await?;
        all.extend(list.into_iter().map(|listed| (name(&listed.manifest_path).to_owned(), listed)));
    }
    Ok(all)
}

/// Removes from the candidates all that are live in these manifests, or in the known ones.
pub(super) async fn strike_out(
    table: &Table,
    manifests: &HashMap<String, ManifestFile>,
    known: &Inventory,
    candidates: &mut Candidates,
) -> Result<()> {
    known.files().for_each(|file| _ = candidates.remove(name(&file.location)));
    let read = known.manifests.iter().filter(|(_, files)| !files.is_empty());
    let read: HashSet<&String> = read.map(|(manifest, _)| &manifest.manifest_path).collect();
    for manifest in manifests.values().filter(|manifest| manifests::has_live_files(manifest)) {
        if !candidates.is_empty() && !read.contains(&manifest.manifest_path) {
            for file in manifests::read_live(table, manifest, |_| true).await? {
                candidates.remove(name(&file.location));
            }
        }
    }
    Ok(())
}
