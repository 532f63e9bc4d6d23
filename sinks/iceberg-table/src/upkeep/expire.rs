//! Which snapshots have had their time, by the retention rules of the spec.

use std::collections::{BTreeMap, HashSet};

use iceberg::spec::{
    FormatVersion, MAIN_BRANCH, SnapshotRef, SnapshotReference, SnapshotRetention,
};
use iceberg::{TableRequirement, TableUpdate};

use super::reach;
use crate::table::refs;
use crate::{Catalog, Error, Inventory, Result, Stamp, Table};

const DEFAULT_MAX_AGE_MS: i64 = 5 * 24 * 3600 * 1000;
const DEFAULT_MIN_KEEP: i64 = 100;
/// The most that one commit expires, the oldest first.
const MAX_SNAPSHOTS: usize = 1000;

/// What the operator has asked for. Where the table asks too, the one that keeps more holds.
#[derive(Clone, Copy, Default)]
pub struct Retention {
    /// Younger snapshots are kept.
    pub max_age_ms: Option<i64>,
    /// So many of each branch are kept, whatever their age.
    pub min_keep: Option<i64>,
}

impl Retention {
    /// With the default in the place of all that neither it nor the table asks for.
    #[must_use]
    pub fn or_defaults(self, table: &Table) -> Self {
        let default = |name: &str, value| {
            table.property(&format!("history.expire.{name}")).is_none().then_some(value)
        };
        Self {
            max_age_ms: self.max_age_ms.or(default("max-snapshot-age-ms", DEFAULT_MAX_AGE_MS)),
            min_keep: self.min_keep.or(default("min-snapshots-to-keep", DEFAULT_MIN_KEEP)),
        }
    }
}

/// Whether the table owns its files. If not, other tables may refer to them.
pub fn may_delete(table: &Table) -> bool {
    table.property("gc.enabled").is_none_or(|enabled| enabled.trim().eq_ignore_ascii_case("true"))
}

/// Snapshots and references that are to go from one version of a table.
pub struct Expiry {
    table: Table,
    refs: BTreeMap<String, SnapshotReference>,
    outdated_refs: Vec<String>,
    /// The oldest first.
    pub snapshots: Vec<SnapshotRef>,
}

impl Expiry {
    /// Gives none if nothing is due.
    pub fn plan(table: &Table, retention: Retention, now_ms: i64) -> Result<Option<Self>> {
        let metadata = &table.metadata;
        let setting = |name: &str| {
            let key = format!("history.expire.{name}");
            let parse = |text: &str| {
                let number = text.trim().parse::<i64>().ok().filter(|&number| number >= 0);
                number.ok_or_else(|| {
                    Error::invalid(format!("the table property {key} cannot be `{text}`"))
                })
            };
            table.property(&key).map(parse).transpose()
        };
        let max_age = retention.max_age_ms.max(setting("max-snapshot-age-ms")?);
        let min_keep = retention.min_keep.max(setting("min-snapshots-to-keep")?);
        let max_age = max_age.unwrap_or(DEFAULT_MAX_AGE_MS);
        let min_keep = min_keep.unwrap_or(DEFAULT_MIN_KEEP);
        let max_ref_age = setting("max-ref-age-ms")?;
        // The `iceberg` crate does not read the tags and branches of a v1 table.
        if !may_delete(table) || metadata.format_version() == FormatVersion::V1 {
            return Ok(None);
        }

        let is_within = |snapshot: &SnapshotRef, age: i64| now_ms - snapshot.timestamp_ms() <= age;
        let refs = refs(metadata)?;
        let mut outdated_refs = Vec::new();
        let mut kept = HashSet::new();
        let mut in_a_branch = HashSet::new();
        for (name, reference) in &refs {
            let (count, age, ref_age) = match reference.retention {
                SnapshotRetention::Tag { max_ref_age_ms } => (1, None, max_ref_age_ms),
                SnapshotRetention::Branch {
                    min_snapshots_to_keep,
                    max_snapshot_age_ms,
                    max_ref_age_ms,
                } => (
                    min_snapshots_to_keep.map_or(min_keep, Into::into).max(1),
                    max_snapshot_age_ms.or(Some(max_age)),
                    max_ref_age_ms,
                ),
            };
            let ref_age = ref_age.or(max_ref_age).filter(|_| name != MAIN_BRANCH);
            if table.head(name).zip(ref_age).is_some_and(|(head, age)| !is_within(head, age)) {
                outdated_refs.push(name.clone());
                continue;
            }
            let is_kept = |(snapshot, newer): &(&SnapshotRef, i64)| {
                *newer < count || age.is_some_and(|age| is_within(snapshot, age))
            };
            kept.extend(
                table.ancestry(name).zip(0..).take_while(is_kept).map(|(s, _)| s.snapshot_id()),
            );
            in_a_branch.extend(
                age.into_iter().flat_map(|_| table.ancestry(name)).map(|s| s.snapshot_id()),
            );
        }
        let is_due = |snapshot: &&SnapshotRef| {
            let id = snapshot.snapshot_id();
            !kept.contains(&id) && (in_a_branch.contains(&id) || !is_within(snapshot, max_age))
        };
        let mut snapshots: Vec<SnapshotRef> =
            metadata.snapshots().filter(is_due).cloned().collect();
        snapshots.sort_by_key(|snapshot| Stamp::of(snapshot));
        snapshots.truncate(MAX_SNAPSHOTS);
        let is_empty = snapshots.is_empty() && outdated_refs.is_empty();
        Ok((!is_empty).then(|| Self { table: table.clone(), refs, outdated_refs, snapshots }))
    }

    /// Commits it, on condition that no branch or tag has moved.
    pub async fn commit(&self, catalog: &dyn Catalog) -> Result<Table> {
        let metadata = &self.table.metadata;
        let mut requirements = vec![TableRequirement::UuidMatch { uuid: metadata.uuid() }];
        requirements.extend(self.refs.iter().map(|(name, reference)| {
            let snapshot_id = Some(reference.snapshot_id);
            TableRequirement::RefSnapshotIdMatch { r#ref: name.clone(), snapshot_id }
        }));
        let refs = self.outdated_refs.iter().cloned();
        let mut updates: Vec<_> =
            refs.map(|ref_name| TableUpdate::RemoveSnapshotRef { ref_name }).collect();
        let snapshot_ids: Vec<i64> = self.snapshots.iter().map(|s| s.snapshot_id()).collect();
        for &snapshot_id in &snapshot_ids {
            let of_table = metadata.statistics_for_snapshot(snapshot_id);
            updates.extend(of_table.map(|_| TableUpdate::RemoveStatistics { snapshot_id }));
            let of_partitions = metadata.partition_statistics_for_snapshot(snapshot_id);
            updates.extend(
                of_partitions.map(|_| TableUpdate::RemovePartitionStatistics { snapshot_id }),
            );
        }
        updates.extend(
            (!snapshot_ids.is_empty()).then_some(TableUpdate::RemoveSnapshots { snapshot_ids }),
        );
        catalog.commit(&self.table.name, requirements, updates).await
    }

    /// Whether it has snapshots, and a later version of the table has none of them.
    pub fn has_landed_in(&self, table: &Table) -> bool {
        let is_gone = |snapshot: &SnapshotRef| {
            table.metadata.snapshot_by_id(snapshot.snapshot_id()).is_none()
        };
        !self.snapshots.is_empty() && self.snapshots.iter().all(is_gone)
    }

    /// The files that only its snapshots reach, in the order in which they can be deleted.
    ///
    /// `after` is the table that its commit has left; without it, this is a forecast.
    pub async fn files(&self, after: Option<&Table>, known: &Inventory) -> Result<Vec<String>> {
        let is_gone = |snapshot: &&SnapshotRef| {
            after
                .is_none_or(|after| after.metadata.snapshot_by_id(snapshot.snapshot_id()).is_none())
        };
        let gone: Vec<&SnapshotRef> = self.snapshots.iter().filter(is_gone).collect();
        let ids: HashSet<i64> = gone.iter().map(|snapshot| snapshot.snapshot_id()).collect();
        let table = after.unwrap_or(&self.table);
        let left = table.metadata.snapshots().filter(|left| !ids.contains(&left.snapshot_id()));
        let mut files = reach::only_in(table, &gone, left.collect(), known).await?;

        let needed: HashSet<&String> =
            statistics(table).filter(|(id, _)| !ids.contains(id)).map(|(_, path)| path).collect();
        let spare =
            statistics(&self.table).filter(|(id, path)| ids.contains(id) && !needed.contains(path));
        files.extend(spare.map(|(_, path)| path.clone()));
        Ok(files)
    }
}

/// Each statistics file, with its snapshot.
fn statistics(table: &Table) -> impl Iterator<Item = (i64, &String)> {
    let of_table =
        table.metadata.statistics_iter().map(|file| (file.snapshot_id, &file.statistics_path));
    let of_partitions = table.metadata.partition_statistics_iter();
    of_table.chain(of_partitions.map(|file| (file.snapshot_id, &file.statistics_path)))
}
