//! Reads the table as another engine would, so that no figure rests on the sink's own reports.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use iceberg::spec::{
    Literal, Manifest, ManifestList, Operation, PrimitiveLiteral, Struct, Summary, TableMetadata,
};
use rusqlite::Connection;

use crate::Result;

/// The only table of an embedded catalog.
pub(crate) struct Table {
    /// What appends have added. A snapshot counts only if it is looked at before it expires.
    pub ingested: Volume,
    /// The same for rewrites.
    pub rewritten: Volume,
    catalog: PathBuf,
    last_sequence_number: i64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Volume {
    pub rows: u64,
    pub bytes: u64,
}

/// The table at one moment.
pub(crate) struct View {
    pub metadata_file: PathBuf,
    pub metadata_bytes: usize,
    pub snapshots: usize,
    /// That of the current snapshot.
    pub summary: HashMap<String, String>,
    list: ManifestList,
}

impl Table {
    pub(crate) fn new(folder: &Path) -> Self {
        Self {
            ingested: Volume::default(),
            rewritten: Volume::default(),
            catalog: folder.join("catalog.db"),
            last_sequence_number: 0,
        }
    }

    pub(crate) fn look(&mut self) -> Result<View> {
        let catalog = Connection::open(&self.catalog)?;
        let location: String =
            catalog
                .query_row("SELECT metadata_location FROM iceberg_tables", [], |row| row.get(0))?;
        let bytes = fs::read(path(&location))?;
        let metadata: TableMetadata = serde_json::from_slice(&bytes)?;

        let seen =
            std::mem::replace(&mut self.last_sequence_number, metadata.last_sequence_number());
        for snapshot in metadata.snapshots().filter(|snapshot| snapshot.sequence_number() > seen) {
            match snapshot.summary().operation {
                Operation::Append => self.ingested.add(snapshot.summary())?,
                _ => self.rewritten.add(snapshot.summary())?,
            }
        }

        let head = metadata.current_snapshot().ok_or("the table has no snapshot")?;
        let list = fs::read(path(head.manifest_list()))?;
        let snapshots = metadata.snapshots().len();
        Ok(View {
            metadata_file: path(&location).to_owned(),
            metadata_bytes: bytes.len(),
            snapshots,
            summary: head.summary().additional_properties.clone(),
            list: ManifestList::parse_with_version(&list, metadata.format_version())?,
        })
    }
}

impl Volume {
    fn add(&mut self, summary: &Summary) -> Result<()> {
        let entries = &summary.additional_properties;
        let count = |key: &str| entries.get(key).map_or(Ok(0), |count| count.parse::<u64>());
        self.rows += count("added-records")?;
        self.bytes += count("added-files-size")?;
        Ok(())
    }
}

impl View {
    pub(crate) fn manifests(&self) -> usize {
        self.list.entries().len()
    }

    pub(crate) fn live_files(&self) -> u32 {
        let manifests = self.list.entries().iter();
        manifests.flat_map(|m| [m.added_files_count, m.existing_files_count]).flatten().sum()
    }

    /// The number of live files in each partition of the days before `day`, counted from 1970.
    pub(crate) fn files_per_partition_before(&self, day: i64) -> Result<Vec<f64>> {
        let mut files = HashMap::<Struct, f64>::new();
        for listed in self.list.entries() {
            let manifest = Manifest::parse_avro(&fs::read(path(&listed.manifest_path))?)?;
            for entry in manifest.entries().iter().filter(|entry| entry.is_alive()) {
                let partition = entry.data_file().partition();
                let Some(Some(Literal::Primitive(PrimitiveLiteral::Int(its_day)))) =
                    partition.fields().first()
                else {
                    return Err("a file's partition does not start with a day".into());
                };
                if i64::from(*its_day) < day {
                    *files.entry(partition.clone()).or_default() += 1.0;
                }
            }
        }
        Ok(files.into_values().collect())
    }

    /// Links its metadata file, manifest list and manifests into a new folder. Once they are put
    /// back, a scan of this moment can be planned, although it has expired.
    pub(crate) fn keep_metadata(&self, folder: &Path) -> Result<()> {
        fs::create_dir(folder)?;
        for entry in fs::read_dir(self.metadata_file.with_file_name(""))? {
            let entry = entry?;
            fs::hard_link(entry.path(), folder.join(entry.file_name()))?;
        }
        Ok(())
    }
}

fn path(location: &str) -> &Path {
    Path::new(location.trim_start_matches("file://"))
}
