//! Reads tables from the store, with none of Frazil's code.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow_array::Array;
use arrow_cast::display::array_value_to_string;
use bytes::Bytes;
use futures::FutureExt;
use iceberg::spec::Snapshot;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use roaring::RoaringTreemap;
use serde::Deserialize;

use super::avro::Containers;
use crate::services::path_of;
use crate::world::violate;

/// Its values that are not null, as text, by the names of their columns.
pub(super) type Row = BTreeMap<String, String>;

/// The status of an entry whose file has left the table.
const REMOVED: i32 = 2;
/// The content of a file that holds rows, and not deletes.
const DATA: i32 = 0;

#[derive(Deserialize)]
struct Manifest {
    manifest_path: String,
}

#[derive(Deserialize)]
struct Entry {
    status: i32,
    data_file: DataFile,
}

#[derive(Clone, Deserialize)]
struct DataFile {
    content: i32,
    file_path: String,
    referenced_data_file: Option<String>,
    content_offset: Option<i64>,
}

/// What has been read. A file never changes.
#[derive(Default)]
pub(super) struct Files {
    avro: Containers,
    manifests: BTreeMap<String, Vec<DataFile>>,
    rows: BTreeMap<String, Vec<Arc<Row>>>,
}

/// What a snapshot is made of.
pub(super) struct Contents {
    pub locations: BTreeSet<String>,
    pub rows: Vec<Arc<Row>>,
}

impl Files {
    pub(super) fn read(&mut self, store: &InMemory, snapshot: &Snapshot) -> Contents {
        let mut locations = BTreeSet::from([snapshot.manifest_list().to_owned()]);
        let mut live = Vec::new();
        for Manifest { manifest_path } in self.avro.read(&fetch(store, snapshot.manifest_list())) {
            let bytes = fetch(store, &manifest_path);
            live.extend_from_slice(self.manifests.entry(manifest_path.clone()).or_insert_with(
                || {
                    let entries = self.avro.read::<Entry>(&bytes).into_iter();
                    entries
                        .filter(|entry| entry.status != REMOVED)
                        .map(|entry| entry.data_file)
                        .collect()
                },
            ));
            locations.insert(manifest_path);
        }
        locations.extend(live.iter().map(|file| file.file_path.clone()));

        let (data, deletes): (Vec<_>, Vec<_>) = live.iter().partition(|file| file.content == DATA);
        let deleted: BTreeSet<(String, u64)> =
            deletes.into_iter().flat_map(|file| self.deleted(store, file)).collect();
        let mut rows = Vec::new();
        for location in data.into_iter().map(|file| file.file_path.clone()) {
            let numbered = self.rows(store, &location).iter().zip(0..);
            rows.extend(
                numbered
                    .filter(|(_, at)| !deleted.contains(&(location.clone(), *at)))
                    .map(|(row, _)| row.clone()),
            );
        }
        Contents { locations, rows }
    }

    /// Each deleted row, as its file and its position there.
    fn deleted(&mut self, store: &InMemory, file: &DataFile) -> Vec<(String, u64)> {
        let (Some(offset), Some(of)) = (file.content_offset, &file.referenced_data_file) else {
            let rows = self.rows(store, &file.file_path).iter();
            return rows
                .map(|row| (row["file_path"].clone(), row["pos"].parse().expect("it is a number")))
                .collect();
        };
        // The vector follows its length and a magic number.
        let vector =
            RoaringTreemap::deserialize_from(&fetch(store, &file.file_path)[offset as usize + 8..]);
        vector.expect("it is a deletion vector").into_iter().map(|at| (of.clone(), at)).collect()
    }

    fn rows(&mut self, store: &InMemory, location: &str) -> &[Arc<Row>] {
        let bytes = fetch(store, location);
        self.rows.entry(location.into()).or_insert_with(|| {
            let reader =
                ParquetRecordBatchReaderBuilder::try_new(bytes).and_then(|builder| builder.build());
            let batches = reader.expect("it is Parquet").map(|batch| batch.expect("it is whole"));
            let rows = batches.flat_map(|batch| {
                (0..batch.num_rows()).map(move |row| {
                    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
                    let plain = columns.filter(|(_, column)| {
                        column.is_valid(row) && !column.data_type().is_temporal()
                    });
                    let text =
                        |column| array_value_to_string(column, row).expect("it can be shown");
                    Arc::new(
                        plain.map(|(field, column)| (field.name().clone(), text(column))).collect(),
                    )
                })
            });
            rows.collect()
        })
    }
}

fn fetch(store: &InMemory, location: &str) -> Bytes {
    let read = async { store.get(&path_of(location)).await?.bytes().await };
    let read = read.now_or_never().expect("it does not wait");
    read.unwrap_or_else(|_| {
        violate("files", format_args!("a snapshot names {location}, which is not there"))
    })
}
