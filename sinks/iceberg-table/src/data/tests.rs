//! Whatever memory and disk a writer has, its files hold its rows, each file in order.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use iceberg::TableIdent;
use iceberg::spec::{Literal, TableMetadata};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::{ErrorKind, Storage, Table};

/// Partition, key, text, and the number in order of arrival.
type Row = (i32, Option<i64>, String, i64);

struct Scratch {
    folder: TempDir,
    limit: u64,
    used: AtomicU64,
}

impl Disk for Scratch {
    fn new_path(&self) -> PathBuf {
        self.folder.path().join(uuid::Uuid::new_v4().to_string())
    }

    fn reserve(&self, bytes: u64) -> bool {
        let add = |used| Some(used + bytes).filter(|&total| total <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    fn release(&self, bytes: u64) {
        self.used.fetch_sub(bytes, Relaxed);
    }
}

impl Scratch {
    fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { folder: tempfile::tempdir().unwrap(), limit, used: 0.into() })
    }

    fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.folder.path()).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

/// Partitioned by `part`, and sorted by the first `sort_fields` of `key` descending and `text`.
fn layout(folder: &TempDir, sort_fields: usize) -> Arc<Layout> {
    let field = |id, name, ty| json!({"id": id, "name": name, "required": id != 2, "type": ty});
    let by = |id, direction, nulls| json!({"source-id": id, "transform": "identity", "direction": direction, "null-order": nulls});
    let order = [by(2, "desc", "nulls-last"), by(3, "asc", "nulls-first")];
    let order_id = sort_fields.min(1);
    let metadata = json!({
        "format-version": 2, "table-uuid": uuid::Uuid::nil(), "location": folder.path(),
        "last-sequence-number": 0, "last-updated-ms": 0, "last-column-id": 4, "current-schema-id": 0,
        "schemas": [{"type": "struct", "schema-id": 0, "fields": [
            field(1, "part", "int"), field(2, "key", "long"), field(3, "text", "string"), field(4, "n", "long"),
        ]}],
        "default-spec-id": 0, "last-partition-id": 1000,
        "partition-specs": [{"spec-id": 0, "fields": [
            {"source-id": 1, "field-id": 1000, "name": "part", "transform": "identity"},
        ]}],
        "default-sort-order-id": order_id,
        "sort-orders": [{"order-id": order_id, "fields": order[..sort_fields]}],
    });
    let metadata: TableMetadata = serde_json::from_str(&metadata.to_string()).unwrap();
    let name = TableIdent::from_strs(["a", "b"]).unwrap();
    let table = Table { name, metadata: metadata.into(), storage: Storage::default() };
    Layout::new(&table, &[].into()).unwrap().into()
}

fn batch(layout: &Layout, rows: &[Row]) -> RecordBatch {
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| row.0))),
        Arc::new(Int64Array::from_iter(rows.iter().map(|row| row.1))),
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.2))),
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.3))),
    ];
    RecordBatch::try_new(layout.arrow_schema().clone(), columns).unwrap()
}

fn read(file: &WrittenFile) -> Vec<Row> {
    let opened = File::open(file.data_file().unwrap().file_path()).unwrap();
    let mut rows = Vec::new();
    for batch in ParquetRecordBatchReaderBuilder::try_new(opened).unwrap().build().unwrap() {
        let batch = batch.unwrap();
        let keys = batch.column(1).as_primitive::<Int64Type>().iter().enumerate();
        rows.extend(keys.map(|(row, key)| {
            let text = batch.column(2).as_string::<i32>().value(row).to_owned();
            let number = batch.column(3).as_primitive::<Int64Type>().value(row);
            (batch.column(0).as_primitive::<Int32Type>().value(row), key, text, number)
        }));
    }
    rows
}

fn draw_rows(dice: &mut StdRng) -> Vec<Row> {
    let partitions = *[1, 3, 12].choose(dice).unwrap();
    // Some are large enough for a partition to become busy, or for one row to exceed a slice.
    let (count, padding) =
        *[(2000, 0), (2000, 0), (1500, 16_000), (12, 700_000)].choose(dice).unwrap();
    let row = |number| {
        let partition = if dice.random() { 0 } else { dice.random_range(0..partitions) };
        let key = dice.random_bool(0.9).then(|| dice.random_range(-20..20));
        let text = format!("{:>14}{}", dice.random_range(0..5), "x".repeat(padding));
        (partition, key, text, number)
    };
    (0..count).map(row).collect()
}

#[test]
fn files_are_a_sorted_permutation_of_the_input_under_any_budget() {
    let mut all = BufferCounts::default();
    for seed in 0..60 {
        let dice = &mut StdRng::seed_from_u64(seed);
        let folder = tempfile::tempdir().unwrap();
        let sort_fields = seed as usize % 3;
        let layout = layout(&folder, sort_fields);
        let rows = draw_rows(dice);
        let disk = Scratch::new(*[0, 40_000, 400_000, u64::MAX, u64::MAX].choose(dice).unwrap());
        let spilling = dice.random_bool(0.9).then(|| Spilling {
            disk: disk.clone(),
            codec: *[Codec::None, Codec::Lz4, Codec::Zstd].choose(dice).unwrap(),
            max_runs: *[3, 1000, 1000].choose(dice).unwrap(),
            fan_in: dice.random_range(2..6),
        });
        let can_spill = spilling.is_some();
        let budget = 1 << dice.random_range(12..26);
        let mut writer = DataWriter::new(layout.clone(), usize::MAX, spilling);
        for rows in rows.chunks(dice.random_range(1..rows.len() / 4)) {
            writer.write(&batch(&layout, rows)).unwrap();
            while writer.memory_size() > budget {
                writer.shrink().unwrap();
            }
        }
        let (files, counts) = writer.finish().unwrap();
        all += counts;

        let order = |row: &Row| {
            let key = (sort_fields >= 1).then_some(std::cmp::Reverse(row.1));
            (key, (sort_fields >= 2).then(|| row.2.clone()), row.3)
        };
        let (mut found, mut files_of) = (Vec::new(), BTreeMap::<_, usize>::new());
        for file in &files {
            let (rows, entry) = (read(file), file.data_file().unwrap());
            assert!(rows.is_sorted_by_key(order), "seed {seed}");
            assert!(rows.iter().all(|row| entry.partition()[0] == Some(Literal::int(row.0))));
            assert_eq!(entry.sort_order_id(), (sort_fields > 0).then_some(1));
            *files_of.entry(rows[0].0).or_default() += 1;
            found.extend(rows);
        }
        found.sort_by_key(|row| row.3);
        assert!(found == rows, "seed {seed}");
        if can_spill && counts.fallbacks == 0 {
            assert!(files_of.values().all(|&count| count == 1), "seed {seed}: {files_of:?}");
        }
        assert_eq!((disk.files(), disk.used.load(Relaxed)), (vec![], 0), "seed {seed}");
    }
    assert!(all.spills > 100 && all.merges > 60 && all.fallbacks > 0, "{all:?}");
}

#[test]
fn any_damage_to_a_run_is_an_outage_that_leaves_no_file() {
    let damages: [fn(&PathBuf, Vec<u8>); 3] = [
        |path, _| fs::remove_file(path).unwrap(),
        |path, bytes| fs::write(path, &bytes[..bytes.len() - 1]).unwrap(),
        |path, mut bytes| {
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
            fs::write(path, bytes).unwrap();
        },
    ];
    for damage in damages {
        let folder = tempfile::tempdir().unwrap();
        let disk = Scratch::new(u64::MAX);
        let layout = layout(&folder, 1);
        let spilling = Spilling { disk: disk.clone(), codec: Codec::None, max_runs: 9, fan_in: 2 };
        let mut writer = DataWriter::new(layout.clone(), usize::MAX, Some(spilling));
        for number in 0..3 {
            writer.write(&batch(&layout, &[(0, None, "text".repeat(900), number)])).unwrap();
            writer.shrink().unwrap();
        }
        let run = &disk.files()[0];
        damage(run, fs::read(run).unwrap());

        let error = writer.finish().err().unwrap();
        assert!(error.kind == ErrorKind::Unavailable && error.to_string().contains("is damaged"));
        assert_eq!(disk.files(), Vec::<PathBuf>::new());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
