//! Reading back what a table's files hold. Deletes are not applied.

use arrow_array::ArrayRef;
use iceberg::spec::{DataFile, Manifest, ManifestContentType, ManifestList};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::{Error, Result, Table};

/// The data files of a branch.
pub async fn data_files(table: &Table, branch: &str) -> Result<Vec<DataFile>> {
    let Some(head) = table.head(branch) else { return Ok(Vec::new()) };
    let bytes = table.storage.read(head.manifest_list()).await?;
    let list = ManifestList::parse_with_version(&bytes, table.metadata.format_version())?;
    let mut files = Vec::new();
    for manifest in list.entries().iter().filter(|m| m.content == ManifestContentType::Data) {
        let manifest = Manifest::parse_avro(&table.storage.read(&manifest.manifest_path).await?)?;
        let live = manifest.entries().iter().filter(|entry| entry.is_alive());
        files.extend(live.map(|entry| entry.data_file().clone()));
    }
    Ok(files)
}

/// Batches of a Parquet file's top-level columns with these ids, in that order. A file that lacks
/// one of them gives none. Blocks.
pub fn columns(
    table: &Table,
    file: &DataFile,
    ids: &[i32],
) -> Result<impl Iterator<Item = Result<Vec<ArrayRef>>> + use<>> {
    let location = file.file_path().to_owned();
    let unreadable = move |why: String| Error::invalid(format!("cannot read {location}: {why}"));
    let builder = ParquetRecordBatchReaderBuilder::try_new(table.storage.open(file.file_path())?)
        .map_err(|error| unreadable(error.to_string()))?;
    let roots = builder.parquet_schema().root_schema().get_fields();
    let position = |id: &i32| {
        let mut infos = roots.iter().map(|root| root.get_basic_info());
        infos.position(|info| info.has_id() && info.id() == *id)
    };
    let positions: Option<Vec<usize>> = ids.iter().map(position).collect();
    let limit = if positions.is_some() { usize::MAX } else { 0 };
    let positions = positions.unwrap_or_default();
    let mask = ProjectionMask::roots(builder.parquet_schema(), positions.iter().copied());
    let batches = builder.with_projection(mask).build().map_err(|e| unreadable(e.to_string()))?;
    Ok(batches.take(limit).map(move |batch| {
        let batch = batch.map_err(|error| unreadable(error.to_string()))?;
        // The reader keeps the file's order.
        let rank = |position| positions.iter().filter(|&other| other < position).count();
        Ok(positions.iter().map(|position| batch.column(rank(position)).clone()).collect())
    }))
}
