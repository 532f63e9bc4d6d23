//! One file, and its open row group.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{FieldRef, Fields};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use crate::chunk::{self, Chunk};
use crate::codec::Codec;
use crate::{Options, shred, values};

pub(crate) const MAX_ROW_GROUP_ROWS: usize = 1 << 20;
/// The limits on pages and dictionaries are looked at after so many rows.
const STEP_ROWS: usize = 1024;

/// Writes one file. After an error it must be dropped.
pub struct Writer<W: Write + Send> {
    file: SerializedFileWriter<W>,
    fields: Fields,
    options: Options,
    row_group: Option<RowGroup>,
}

struct RowGroup {
    rows: usize,
    /// One for each leaf of the schema.
    chunks: Vec<Box<dyn Chunk>>,
    codec: Codec,
}

impl<W: Write + Send> Writer<W> {
    /// `schema` must be what the `parquet` crate makes of `fields`, except for its annotations.
    /// It fails for types that Iceberg lacks, and for 64-bit offsets.
    pub fn new(
        out: W,
        fields: Fields,
        schema: &SchemaDescriptor,
        options: Options,
    ) -> Result<Self> {
        let mut leaves = fields.iter().flat_map(|field| shred::leaves(field.data_type()));
        if let Some(leaf) = leaves.find(|leaf| !values::is_readable(leaf)) {
            return Err(ParquetError::General(format!("{leaf} is not supported")));
        }
        let version = match options.has_v2_pages {
            true => WriterVersion::PARQUET_2_0,
            false => WriterVersion::PARQUET_1_0,
        };
        let properties = WriterProperties::builder()
            .set_created_by(format!("frazil version {}", env!("CARGO_PKG_VERSION")))
            .set_writer_version(version)
            .build();
        let file = SerializedFileWriter::new(out, schema.root_schema_ptr(), Arc::new(properties))?;
        Ok(Self { file, fields, options, row_group: None })
    }

    /// Adds rows to the open row group, which ends by itself at 1,048,576.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.check_types(batch)?;
        let mut start = 0;
        while start < batch.num_rows() {
            let RowGroup { rows, chunks, codec } = match &mut self.row_group {
                Some(open) => open,
                none => none.insert(RowGroup::new(self.file.schema_descr(), &self.options)?),
            };
            let count = self.options.page_rows.clamp(1, STEP_ROWS).min(MAX_ROW_GROUP_ROWS - *rows);
            let step = start..batch.num_rows().min(start + count);
            let mut chunks = chunks.iter_mut();
            shred::rows(&self.fields, batch.columns(), step.clone(), &mut |array, slots| {
                let chunk = chunks.next().expect("the schemas have the same leaves");
                chunk.add(array, slots, &self.options, codec)
            })?;
            start = step.end;
            *rows += step.len();
            if *rows == MAX_ROW_GROUP_ROWS {
                self.end_row_group()?;
            }
        }
        Ok(())
    }

    /// Writes out the open row group, if there is one, and frees its memory.
    pub fn end_row_group(&mut self) -> Result<()> {
        let Some(RowGroup { chunks, mut codec, .. }) = self.row_group.take() else { return Ok(()) };
        let mut row_group = self.file.next_row_group()?;
        for chunk in chunks {
            let (pages, description) = chunk.finish(&self.options, &mut codec)?;
            row_group.append_column(&pages, description)?;
        }
        row_group.close().map(drop)
    }

    /// Writes all that is left, and returns the footer.
    pub fn finish(&mut self) -> Result<ParquetMetaData> {
        self.end_row_group()?;
        self.file.finish()
    }

    /// The size of the file without the open row group.
    pub fn bytes_written(&self) -> usize {
        self.file.bytes_written()
    }

    /// About the most that the open row group would add to the file.
    pub fn row_group_size(&self) -> usize {
        self.row_group.iter().flat_map(|open| &open.chunks).map(|chunk| chunk.size()).sum()
    }

    /// The memory that the open row group takes.
    pub fn memory_size(&self) -> usize {
        self.row_group.as_ref().map_or(0, |RowGroup { chunks, codec, .. }| {
            codec.memory_size() + chunks.iter().map(|chunk| chunk.memory_size()).sum::<usize>()
        })
    }

    /// Where the bytes go.
    pub fn out(&self) -> &W {
        self.file.inner()
    }

    /// The same, to which nobody else may write.
    pub fn out_mut(&mut self) -> &mut W {
        self.file.inner_mut()
    }

    fn check_types(&self, batch: &RecordBatch) -> Result<()> {
        let fits = |(field, column): (&FieldRef, &ArrayRef)| {
            field.data_type().equals_datatype(column.data_type())
                && (field.is_nullable() || column.null_count() == 0)
        };
        let is_alike = batch.num_columns() == self.fields.len()
            && self.fields.iter().zip(batch.columns()).all(fits);
        match is_alike {
            true => Ok(()),
            false => Err(ParquetError::General("the rows are not of the file's schema".into())),
        }
    }
}

impl RowGroup {
    fn new(schema: &SchemaDescriptor, options: &Options) -> Result<Self> {
        let chunks = schema.columns().iter().map(|column| chunk::new(column.clone(), options));
        let chunks = chunks.collect::<Result<_>>()?;
        Ok(Self { rows: 0, chunks, codec: Codec::new(options.compression)? })
    }
}
