//! Writes deletes by position: a Parquet file for each data file in v2, deletion vectors in v3.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use fail::fail_point;
use iceberg::metadata_columns::{delete_file_path_field, delete_file_pos_field};
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, FormatVersion,
};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Encoding;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::Positions;
use super::vector::Puffin;
use crate::data::{Layout, arrow_fields};
use crate::{Error, LiveFile, Result, Storage, Table};
use frazil_storage::Receipt;

const BATCH_ROWS: usize = 4096;
/// A Puffin file is built in memory, so a further one starts at this size.
const MAX_PUFFIN_BYTES: usize = 16 << 20;

/// Durable delete files. Until a commit of them is attempted, dropping this deletes them.
#[derive(Default)]
pub struct NewDeletes {
    /// Each with the spec of its partition.
    pub(crate) files: Vec<(i32, DataFile)>,
    discardable: Option<Storage>,
}

impl NewDeletes {
    /// Writes the deletes of these data files. Each must come with all its deleted positions, since
    /// the new file is to take the place of the earlier ones.
    pub fn write<'a>(
        table: &Table,
        layout: &Layout,
        deleted: impl IntoIterator<Item = (&'a LiveFile, &'a Positions)>,
    ) -> Result<Self> {
        let mut new = Self { files: Vec::new(), discardable: Some(table.storage.clone()) };
        let mut deleted = deleted.into_iter().peekable();
        let mut receipts = Vec::new();
        while let Some(&(file, positions)) = deleted.peek() {
            fail_point!("deletes.before-write");
            match table.metadata.format_version() {
                FormatVersion::V1 => return Err(Error::invalid("a v1 table cannot have deletes")),
                FormatVersion::V2 => {
                    new.files.push((
                        file.spec_id,
                        write_positions(layout, file, positions, &mut receipts)?,
                    ));
                    deleted.next();
                }
                FormatVersion::V3 => new.write_vectors(layout, &mut deleted)?,
            }
            fail_point!("deletes.after-write");
        }
        receipts.into_iter().try_for_each(Receipt::confirmed_now).map(|()| new)
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = LiveFile> {
        self.files.iter().map(|(spec_id, file)| LiveFile::new(file, *spec_id))
    }

    pub(crate) fn keep(&mut self) {
        self.discardable = None;
    }

    /// Writes one Puffin file, with as many of the vectors as fit.
    fn write_vectors<'a>(
        &mut self,
        layout: &Layout,
        deleted: impl Iterator<Item = (&'a LiveFile, &'a Positions)>,
    ) -> Result<()> {
        let location = layout.new_shared_location("-deletes.puffin");
        let mut puffin = Puffin::new();
        let mut entries = Vec::new();
        for (file, positions) in deleted {
            let (offset, length) = puffin.add(&file.location, positions);
            let mut entry = entry(&location, DataFileFormat::Puffin, file, positions);
            entry.content_offset(Some(offset)).content_size_in_bytes(Some(length));
            entries.push((file.spec_id, entry));
            if puffin.len() >= MAX_PUFFIN_BYTES {
                break;
            }
        }
        let bytes = puffin.finish();
        layout.storage().write_now(&location, &bytes)?;
        for (spec_id, mut entry) in entries {
            let file = entry.file_size_in_bytes(bytes.len() as u64).build();
            self.files.push((spec_id, file.map_err(Error::invalid)?));
        }
        Ok(())
    }
}

impl Drop for NewDeletes {
    fn drop(&mut self) {
        if let Some(storage) = &self.discardable {
            self.files.iter().for_each(|(_, file)| storage.discard(file.file_path()));
        }
    }
}

fn write_positions(
    layout: &Layout,
    of: &LiveFile,
    positions: &Positions,
    receipts: &mut Vec<Receipt>,
) -> Result<DataFile> {
    let location = layout.new_shared_location("-deletes.parquet");
    let columns = [delete_file_path_field().clone(), delete_file_pos_field().clone()];
    let schema = Arc::new(arrow_schema::Schema::new(arrow_fields(&columns)?));
    let properties = WriterProperties::builder()
        .set_compression(layout.properties.encoding.compression)
        .set_column_statistics_enabled("file_path".into(), EnabledStatistics::None)
        .set_column_dictionary_enabled("pos".into(), false)
        .set_column_encoding("pos".into(), Encoding::DELTA_BINARY_PACKED);
    let options = ArrowWriterOptions::new().with_properties(properties.build());
    let file = layout.storage().create(&location)?;
    let failed = |error| Error::of_parquet(&location, error);
    let options = options.with_skip_arrow_metadata(true);
    let mut writer =
        ArrowWriter::try_new_with_options(file, schema.clone(), options).map_err(failed)?;

    let count = BATCH_ROWS.min(positions.len() as usize);
    let paths = StringArray::from_iter_values(std::iter::repeat_n(&*of.location, count));
    let mut left = positions.iter().map(i64::from);
    while left.len() > 0 {
        let rows = Int64Array::from_iter_values(left.by_ref().take(BATCH_ROWS));
        let arrays: Vec<ArrayRef> = vec![Arc::new(paths.slice(0, rows.len())), Arc::new(rows)];
        writer.write(&RecordBatch::try_new(schema.clone(), arrays)?).map_err(failed)?;
    }
    writer.finish().map_err(failed)?;
    let (bytes, receipt) = writer.inner_mut().finish()?;
    receipts.push(receipt);

    // Readers from before `referenced_data_file` go by the bounds of the path.
    let bounds = |position: Option<u32>| {
        let position = Datum::long(position.unwrap_or_default());
        HashMap::from([(columns[0].id, Datum::string(&of.location)), (columns[1].id, position)])
    };
    let mut entry = entry(&location, DataFileFormat::Parquet, of, positions);
    entry.lower_bounds(bounds(positions.min())).upper_bounds(bounds(positions.max()));
    entry.file_size_in_bytes(bytes).build().map_err(Error::invalid)
}

fn entry(
    location: &str,
    format: DataFileFormat,
    of: &LiveFile,
    positions: &Positions,
) -> DataFileBuilder {
    let mut builder = DataFileBuilder::default();
    builder
        .content(DataContentType::PositionDeletes)
        .file_path(location.to_owned())
        .file_format(format)
        .partition_spec_id(of.spec_id)
        .partition(of.partition.clone())
        .record_count(positions.len())
        .referenced_data_file(Some(of.location.to_string()));
    builder
}
