//! One Parquet data file.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::SystemTime;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use fail::fail_point;
use frazil_parquet::Writer;
use frazil_storage::{NewFile, Receipt};
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, PrimitiveType, Schema, Struct,
};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{LogicalType, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::Layout;
use super::metrics::{Metrics, NanCounts};
use crate::{Error, LiveFile, Result, Role};

/// A finished data file, which may still be on its way to the store. Until a commit of it is
/// attempted, dropping it deletes the file.
///
/// A round may have thousands, so this is far smaller than the manifest entry that it gives.
pub struct WrittenFile {
    location: String,
    partition: Struct,
    rows: u64,
    bytes: u64,
    pub(crate) metrics: Metrics,
    pub(crate) layout: Arc<Layout>,
    pub(crate) finished_at: SystemTime,
    tags: Vec<u32>,
    receipt: Receipt,
    is_kept: bool,
}

impl WrittenFile {
    /// How it was written.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Where it is.
    pub(crate) fn location(&self) -> &str {
        &self.location
    }

    /// The number of its rows.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Takes the [tags](super::DataWriter::write_tagged) of its rows, in the order of the file.
    pub fn take_tags(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.tags)
    }

    /// What an inventory will say of it, except for the numbers that only its commit gives it.
    pub fn live(&self) -> LiveFile {
        LiveFile {
            location: self.location.as_str().into(),
            role: Role::Data,
            format: DataFileFormat::Parquet,
            spec_id: self.layout.spec().spec_id(),
            partition: self.partition.clone(),
            rows: self.rows,
            bytes: self.bytes,
            sequence_number: 0,
            file_sequence_number: 0,
            added_by: 0,
            first_row_id: None,
        }
    }

    /// Its entry for a manifest.
    pub(crate) fn data_file(&self) -> Result<DataFile> {
        let mut builder = DataFileBuilder::default();
        builder
            .content(DataContentType::Data)
            .file_path(self.location.clone())
            .file_format(DataFileFormat::Parquet)
            .partition_spec_id(self.layout.spec().spec_id())
            .partition(self.partition.clone())
            .record_count(self.rows)
            .file_size_in_bytes(self.bytes);
        if let Some(id) = self.layout.sort_order_id().and_then(|id| id.try_into().ok()) {
            builder.sort_order_id(id);
        }
        self.metrics.describe(&mut builder, self.layout.schema());
        builder.build().map_err(Error::invalid)
    }

    /// Waits until all these files are durable. They can be read and committed only then.
    pub async fn all_stored(files: &[Self]) -> Result<()> {
        for file in files {
            file.receipt.clone().confirmed().await.map_err(Error::lost)?;
        }
        Ok(())
    }

    pub(crate) fn keep(&mut self) {
        self.is_kept = true;
    }
}

impl Drop for WrittenFile {
    fn drop(&mut self) {
        if !self.is_kept {
            self.layout.storage().discard_after(&self.location, self.receipt.clone());
        }
    }
}

pub(super) struct OpenFile {
    layout: Arc<Layout>,
    location: String,
    partition: Struct,
    writer: Writer<NewFile>,
    nans: NanCounts,
    tags: Vec<u32>,
}

impl OpenFile {
    pub(super) fn create(layout: &Arc<Layout>, partition: &Struct) -> Result<Self> {
        let location = layout.new_location(&layout.partitioner.folder(partition));
        let file = layout.storage().create(&location)?;
        let fields = layout.arrow_schema().fields().clone();
        let options = layout.properties.encoding.clone();
        let writer = Writer::new(file, fields, &layout.parquet_schema, options)
            .map_err(|error| Error::of_parquet(&location, error))?;
        let layout = layout.clone();
        let partition = partition.clone();
        Ok(Self {
            layout,
            location,
            partition,
            writer,
            nans: NanCounts::default(),
            tags: Vec::new(),
        })
    }

    pub(super) fn write(&mut self, batch: &RecordBatch, row_group_bytes: usize) -> Result<()> {
        let width = self.layout.arrow_schema().fields().len();
        let mut batch = Cow::Borrowed(batch);
        if batch.num_columns() > width {
            let tags = batch.to_mut().remove_column(width);
            self.tags.extend_from_slice(tags.as_primitive::<UInt32Type>().values());
        }
        self.nans.add(batch.schema_ref().fields(), batch.columns(), None);
        self.writer.write(&batch).map_err(|error| Error::of_parquet(&self.location, error))?;
        let properties = &self.layout.properties;
        // The size of an open row group is an estimate from above, so only a closed one can
        // tell that the file is full.
        let room = properties.target_file_bytes.saturating_sub(self.writer.bytes_written());
        if self.writer.row_group_size() >= row_group_bytes.min(room) {
            self.end_row_group()?;
        }
        Ok(())
    }

    fn end_row_group(&mut self) -> Result<()> {
        self.writer.end_row_group().map_err(|error| Error::of_parquet(&self.location, error))
    }

    /// Ends the row group, and gives up the file's descriptor until more rows come, if it can.
    pub(super) fn rest(&mut self) -> Result<bool> {
        self.end_row_group()?;
        self.writer.out_mut().rest()
    }

    /// Whether the file is within a tenth of its target size.
    pub(super) fn is_full(&self) -> bool {
        let target = self.layout.properties.target_file_bytes;
        self.writer.bytes_written() >= target - target / 10
    }

    /// The bytes that resting would free.
    pub(super) fn memory_size(&self) -> usize {
        self.writer.memory_size() + self.writer.out().memory_size()
    }

    pub(super) fn close(mut self) -> Result<WrittenFile> {
        let finished_at = SystemTime::now();
        let footer =
            self.writer.finish().map_err(|error| Error::of_parquet(&self.location, error))?;
        fail_point!("data-file.before-sync", |_| Err(Error::unavailable("storage lost an upload")));
        let (size, receipt) = self.writer.out_mut().finish()?;
        fail_point!("data-file.after-sync");

        Ok(WrittenFile {
            rows: footer.file_metadata().num_rows() as u64,
            bytes: size,
            metrics: Metrics::new(&self.layout, &footer, &self.nans),
            location: self.location,
            partition: self.partition,
            layout: self.layout,
            finished_at,
            tags: self.tags,
            receipt,
            is_kept: false,
        })
    }
}

/// The Parquet schema of a table: Arrow's conversion, and the annotation that UUIDs need.
pub(super) fn parquet_schema(
    arrow: &arrow_schema::Schema,
    schema: &Schema,
) -> Result<SchemaDescriptor> {
    let converted = ArrowSchemaConverter::new().schema_root("table").convert(arrow);
    let root = converted.and_then(|converted| annotate_uuids(&converted.root_schema_ptr(), schema));
    Ok(SchemaDescriptor::new(root.map_err(Error::invalid)?))
}

fn annotate_uuids(ty: &TypePtr, schema: &Schema) -> Result<TypePtr, ParquetError> {
    let info = ty.get_basic_info();
    if ty.is_group() {
        let fields = ty.get_fields().iter().map(|field| annotate_uuids(field, schema));
        let fields = fields.collect::<Result<_, _>>()?;
        return Ok(Arc::new(Type::GroupType { basic_info: info.clone(), fields }));
    }
    let field = schema.field_by_id(info.id());
    if field.and_then(|field| field.field_type.as_primitive_type()) != Some(&PrimitiveType::Uuid) {
        return Ok(ty.clone());
    }
    let uuid = Type::primitive_type_builder(info.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY)
        .with_length(16)
        .with_logical_type(Some(LogicalType::Uuid))
        .with_repetition(info.repetition())
        .with_id(Some(info.id()));
    uuid.build().map(Arc::new)
}
