//! Another engine that works on the tables, and knows nothing of Frazil's offsets.
//!
//! It keeps out of the two cases that `docs/exactly-once.md` leaves to an operator: a rollback that
//! expiry hides, and one to before an order or to where no offsets are left.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use frazil_iceberg_table::data::{Layout, Spilling, WrittenFile};
use frazil_iceberg_table::upkeep::{self, Governor, Limits};
use frazil_iceberg_table::{Catalog, Draft, Error, Inventory, Result, Stamp, blocking};
use futures::FutureExt;
use iceberg::spec::{
    MAIN_BRANCH, NestedField, PrimitiveType, SnapshotRef, SnapshotReference, SnapshotRetention,
    TableMetadata, Transform, UnboundPartitionSpec,
};
use iceberg::{TableIdent, TableUpdate};
use object_store::ObjectStoreExt;
use rand::{random_bool, random_range};

use crate::judge::Judge;
use crate::plan::NAMESPACE;
use crate::services::{SimCatalog, path_of};
use crate::world::{Event, World, note};

/// It borrows Frazil's code for rewriting files, but stores none of its entries.
pub(crate) async fn compact(name: &str) -> Result<()> {
    let catalog = SimCatalog::new();
    let name = TableIdent::from_strs([NAMESPACE, name])?;
    let table = catalog.load(&name).await?.ok_or_else(|| Error::invalid("it is missing"))?;
    let parent = Inventory::default().at_head(&table, MAIN_BRANCH, usize::MAX).await?;
    let base = table.clone();
    let rewrite = move || {
        let limits = Limits { target_bytes: 1 << 20, max_rows: 1 << 20, quiet_since_ms: i64::MAX };
        let (mut jobs, mut files) = (Vec::new(), Vec::new());
        for job in upkeep::jobs(&table, &parent, limits, &|_| false) {
            let done =
                upkeep::compact(&table, &HashMap::new(), &job, limits, false, &mut Unhurried)?;
            done.into_iter().for_each(|(job, written)| _ = (jobs.push(job), files.extend(written)));
        }
        Ok((
            upkeep::replace(&table, &Layout::new(&table, &HashMap::new())?, parent, &jobs)?.0,
            files,
        ))
    };
    let (revision, files) = blocking(rewrite).await?;
    WrittenFile::all_stored(&files).await?;
    let is_needed = !revision.removed.is_empty();
    let mut draft = Draft::rewrite(MAIN_BRANCH, files);
    if is_needed {
        draft.revise(&base, revision).await?;
        let (summary, properties) = Default::default();
        draft
            .attempt(
                &catalog,
                &base,
                Stamp::next(&base),
                summary,
                properties,
                Duration::from_secs(4),
            )
            .await?;
        note(Event::OutsideCompaction, &name.name);
    }
    Ok(())
}

struct Unhurried;

impl Governor for Unhurried {
    fn room(&self) -> usize {
        1 << 30
    }

    fn spilling(&self) -> Option<Spilling> {
        None
    }

    fn proceed(&mut self, _: usize) -> Result<()> {
        Ok(())
    }
}

impl World {
    /// Keeps the last few snapshots and the tagged ones, and deletes what only the others name.
    pub(crate) fn expire(&mut self, name: &str) {
        let table = self.tables[name].clone();
        let kept: Vec<i64> =
            ancestry(&table).take(random_range(1..4)).map(|own| own.snapshot_id()).collect();
        let is_tagged =
            |id| table.snapshot_for_ref(&format!("frazil-before-replace-{id}")).is_some();
        let (kept, expired): (Vec<_>, Vec<_>) = table
            .snapshots()
            .partition(|own| kept.contains(&own.snapshot_id()) || is_tagged(own.snapshot_id()));
        let locations = |all: &[&SnapshotRef]| -> BTreeSet<String> {
            all.iter().flat_map(|own| self.judge.locations(own).clone()).collect()
        };
        let unreachable = &locations(&expired) - &locations(&kept);
        let snapshot_ids = expired.iter().map(|own| own.snapshot_id()).collect();
        self.change(
            Event::OutsideExpiry,
            name,
            vec![TableUpdate::RemoveSnapshots { snapshot_ids }],
        );
        unreachable
            .iter()
            .for_each(|location| _ = self.files.delete(&path_of(location)).now_or_never());
    }

    pub(crate) fn roll_back(&mut self, name: &str) {
        let table = self.tables[name].clone();
        let mut line: Vec<_> = ancestry(&table).collect();
        let epoch = line.first().map(|head| self.judge.epoch(head));
        line.retain(|own| Some(self.judge.epoch(own)) == epoch);
        let furthest = line.iter().rposition(|own| Judge::has_offsets(own)).unwrap_or(0);
        if furthest == 0 {
            return;
        }
        let to = line[random_range(1..=furthest)];
        // A late expiry may land once `to` is the head again, and take the offsets before it.
        if Judge::has_offsets(to) || self.late_commits.is_empty() {
            let retention = SnapshotRetention::branch(None, None, None);
            let reference = SnapshotReference::new(to.snapshot_id(), retention);
            self.judge.note_rollback(name, line[0]);
            self.change(
                Event::Rollback,
                name,
                vec![TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.into(), reference }],
            );
        }
    }

    pub(crate) fn add_column(&mut self, name: &str) {
        let table = &self.tables[name];
        let id = self.tables[name].last_column_id() + 1;
        let column =
            NestedField::optional(id, format!("outside_{id}"), PrimitiveType::String.into());
        let schema =
            (**table.current_schema()).clone().into_builder().with_fields([column.into()]).build();
        let added = TableUpdate::AddSchema { schema: schema.expect("it is a schema") };
        self.change(
            Event::OutsideColumn,
            name,
            vec![added, TableUpdate::SetCurrentSchema { schema_id: -1 }],
        );
    }

    pub(crate) fn change_spec(&mut self, name: &str) {
        let id = self.tables[name].current_schema().field_id_by_name("id");
        let buckets = random_range(1..=2);
        let mut spec = UnboundPartitionSpec::builder();
        if let Some(id) = id.filter(|_| random_bool(0.7)) {
            spec = spec
                .add_partition_field(id, format!("id_bucket_{buckets}"), Transform::Bucket(buckets))
                .expect("it is a field");
        }
        let updates = vec![
            TableUpdate::AddSpec { spec: spec.build() },
            TableUpdate::SetDefaultSpec { spec_id: -1 },
        ];
        self.change(Event::OutsideSpec, name, updates);
    }

    fn change(&mut self, event: Event, name: &str, updates: Vec<TableUpdate>) {
        if let Ok(table) = self.commit(name, &[], updates) {
            note(
                event,
                format_args!(
                    "{name} is at #{:?}",
                    table.current_snapshot().map(|head| head.sequence_number())
                ),
            );
        }
    }
}

fn ancestry(table: &TableMetadata) -> impl Iterator<Item = &SnapshotRef> {
    std::iter::successors(table.current_snapshot(), |child| {
        table.snapshot_by_id(child.parent_snapshot_id()?)
    })
}
