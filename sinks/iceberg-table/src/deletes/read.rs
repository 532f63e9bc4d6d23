//! Finds the deleted rows of data files.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use iceberg::metadata_columns::{delete_file_path_field, delete_file_pos_field};

use super::{Positions, vector};
use crate::{Error, LiveFile, Result, Role, RowKey, Scan, Table, read};

/// About what a key of an equality delete takes in a hash map that is growing.
const BYTES_PER_KEY: u64 = 80;

/// The positions of the deleted rows of each of these files. Keep those of a partition together.
///
/// Equality deletes that would take more than `max_bytes` are applied in several passes.
pub fn deleted(table: &Table, scans: &[&Scan], max_bytes: usize) -> Result<Vec<Positions>> {
    let keys = |scans: &[&Scan]| {
        let shared = scans[0].of_partition.iter().chain(&*scans[0].global);
        shared
            .filter(|file| matches!(file.role, Role::Equality(_)))
            .map(|file| file.rows)
            .sum::<u64>()
    };
    let partitions = scans.chunk_by(|a, b| Arc::ptr_eq(&a.of_partition, &b.of_partition));
    let most = partitions.map(keys).max().unwrap_or_default();
    let parts = (most.saturating_mul(BYTES_PER_KEY)).div_ceil(max_bytes.max(1) as u64).max(1);
    let mut deleted = vec![Positions::new(); scans.len()];
    for part in 0..parts {
        let (partition, local, global) = Default::default();
        let mut reader = DeleteReader { table, part: (part, parts), partition, local, global };
        for (scan, deleted) in scans.iter().zip(&mut deleted) {
            *deleted |= reader.deleted(scan)?;
        }
    }
    Ok(deleted)
}

/// Reads deletes that several data files share only once, if those come one after another.
struct DeleteReader<'a> {
    table: &'a Table,
    /// Which part of the keys of equality deletes it looks at, and of how many.
    part: (u64, u64),
    /// The delete files of the partition that `local` is for.
    partition: Arc<Vec<Arc<LiveFile>>>,
    local: Shared,
    global: Shared,
}

#[derive(Default)]
struct Shared {
    loaded: HashSet<Arc<str>>,
    /// By delete file and data file.
    positions: HashMap<Arc<str>, HashMap<String, Positions>>,
    /// By the columns that are compared, the newest sequence number that deletes each key.
    keys: HashMap<Vec<i32>, HashMap<RowKey, i64, foldhash::fast::RandomState>>,
}

impl DeleteReader<'_> {
    fn deleted(&mut self, scan: &Scan) -> Result<Positions> {
        let (table, file) = (self.table, &scan.file);
        let rows = u32::try_from(file.rows).map_err(|_| {
            Error::invalid(format!("{} has over 2^32 rows; split it", file.location))
                .blaming(&file.location)
        })?;
        if !Arc::ptr_eq(&self.partition, &scan.of_partition) {
            (self.partition, self.local) = (scan.of_partition.clone(), Shared::default());
        }
        let mut deleted = Positions::new();
        let mut has_equality = false;
        for deletes in scan.deletes() {
            match &deletes.role {
                Role::Vector(..) | Role::Positions(_) if self.part.0 > 0 => {}
                Role::Vector(_, range) => {
                    let blob = table.storage.read_range(&deletes.location, range.clone())?;
                    deleted |= vector::parse(&blob).map_err(|why| {
                        Error::invalid(format!("cannot read {}: {why}", deletes.location))
                    })?;
                }
                Role::Positions(Some(of)) => {
                    deleted |= positions(table, deletes)?.remove(&**of).unwrap_or_default();
                }
                Role::Equality(ids) => {
                    has_equality = true;
                    let is_global = deletes.partition.fields().is_empty();
                    let shared = if is_global { &mut self.global } else { &mut self.local };
                    shared.load_keys(table, deletes, ids, self.part)?;
                }
                _ => deleted |= self.local.positions(table, deletes, file)?,
            }
        }
        if has_equality {
            for (ids, keys) in self.local.keys.iter().chain(&self.global.keys) {
                let mut position = 0..;
                for columns in read::columns(table, file, ids)? {
                    let found = RowKey::of_rows(table.metadata.uuid(), &columns?)?;
                    let found = found.iter().zip(&mut position);
                    let hit = found.filter(|(key, _)| keys.get(key) > Some(&file.sequence_number));
                    deleted.extend(hit.map(|(_, position): (_, u32)| position));
                }
            }
        }
        deleted.remove_range(rows..);
        Ok(deleted)
    }
}

impl Shared {
    fn positions(&mut self, table: &Table, deletes: &LiveFile, of: &LiveFile) -> Result<Positions> {
        if !self.positions.contains_key(&deletes.location) {
            self.positions.insert(deletes.location.clone(), positions(table, deletes)?);
        }
        Ok(self.positions[&deletes.location].get(&*of.location).cloned().unwrap_or_default())
    }

    fn load_keys(
        &mut self,
        table: &Table,
        deletes: &LiveFile,
        ids: &[i32],
        (part, parts): (u64, u64),
    ) -> Result<()> {
        if self.loaded.contains(&deletes.location) {
            return Ok(());
        }
        let keys = self.keys.entry(ids.to_vec()).or_default();
        for columns in read::columns(table, deletes, ids)? {
            let all = RowKey::of_rows(table.metadata.uuid(), &columns?)?;
            for key in all.into_iter().filter(|key| key.0 % parts == part) {
                let newest = keys.entry(key).or_default();
                *newest = deletes.sequence_number.max(*newest);
            }
        }
        self.loaded.insert(deletes.location.clone());
        Ok(())
    }
}

/// By data file, the positions in a Parquet file of deletes.
fn positions(table: &Table, deletes: &LiveFile) -> Result<HashMap<String, Positions>> {
    let columns = [delete_file_path_field().clone(), delete_file_pos_field().clone()];
    let mut found = HashMap::<String, Positions>::new();
    for batch in read::rows(table, deletes, &columns, None)? {
        let batch = batch?;
        let paths = batch.column(0).as_string::<i32>();
        let rows = batch.column(1).as_primitive::<Int64Type>().values();
        let mut start = 0;
        while start < rows.len() {
            let path = paths.value(start);
            let end =
                (start..rows.len()).find(|&row| paths.value(row) != path).unwrap_or(rows.len());
            let run = rows[start..end].iter().filter_map(|&row| u32::try_from(row).ok());
            found.entry(path.to_owned()).or_default().extend(run);
            start = end;
        }
    }
    Ok(found)
}
