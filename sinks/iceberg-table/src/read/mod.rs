//! Reading Parquet files of a table, by field id and through any evolution. All of it blocks.

mod conform;

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use iceberg::spec::{DataFileFormat, MappedField, NestedFieldRef, Schema, Transform};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};

use self::conform::Conformer;
pub use self::conform::default_row;
use crate::data::{arrow_fields, values};
use crate::{Error, LiveFile, Result, Table};

/// A batch has about this many bytes, as far as the file's footer lets us foresee that.
const BATCH_BYTES: i64 = 1 << 20;
const MAX_BATCH_ROWS: i64 = 8192;

/// The rows of a file, with these top-level columns. Deletes are not applied.
///
/// With `positions`, which must rise, it gives only those rows.
pub fn rows(
    table: &Table,
    file: &LiveFile,
    columns: &[NestedFieldRef],
    positions: Option<&[u32]>,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
    let leaves = Schema::builder()
        .with_fields(columns.to_vec())
        .build()
        .map_or(columns.len(), |all| all.field_id_to_fields().len());
    let opened = table.storage.open(&file.location, file.bytes, leaves)?;
    let location = file.location.clone();
    let source = opened.clone();
    let unreadable = move |why: &dyn std::fmt::Display| {
        let damaged =
            || Error::invalid(format!("cannot read {location}: {why}")).blaming(&location);
        source.outage().unwrap_or_else(damaged)
    };
    if file.format != DataFileFormat::Parquet {
        return Err(unreadable(&"only Parquet is supported; rewrite it with another engine"));
    }
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let mut builder = ParquetRecordBatchReaderBuilder::try_new_with_options(opened, options)
        .map_err(|error| unreadable(&error))?;

    let conformer = Conformer { mapping: name_mapping(table) };
    let stored = builder.schema().fields();
    conformer.check(stored).map_err(|error| unreadable(&error))?;
    let roots: Vec<usize> =
        columns.iter().filter_map(|column| conformer.position(stored, column)).collect();
    let missing = columns.iter().filter(|column| conformer.position(stored, column).is_none());
    if let Some(column) = missing.into_iter().find(|column| is_in_partition(table, file, column)) {
        let name = &column.name;
        return Err(unreadable(&format_args!("only its partition says what column {name} holds")));
    }
    let mask = ProjectionMask::roots(builder.parquet_schema(), roots);
    let batch_rows = batch_rows(builder.metadata(), &mask);
    if let Some(positions) = positions {
        let ranges = positions.iter().map(|&row| row as usize..row as usize + 1);
        let all = builder.metadata().file_metadata().num_rows() as usize;
        if positions.last().is_some_and(|&last| last as usize >= all) {
            return Err(unreadable(&"it has fewer rows than its manifest says"));
        }
        builder = builder.with_row_selection(RowSelection::from_consecutive_ranges(ranges, all));
    }
    let reader = builder.with_projection(mask).with_batch_size(batch_rows).build();
    let reader = reader.map_err(|error| unreadable(&error))?;

    let schema = arrow_schema::Schema::new(arrow_fields(columns)?);
    let columns = columns.to_vec();
    let schema = Arc::new(schema);
    Ok(reader.map(move |stored| {
        let conformed = stored.map_err(Error::from).and_then(|stored| {
            let fields = stored.schema_ref().fields();
            let rows = stored.num_rows();
            let arrays = conformer.members(fields, stored.columns(), rows, &columns)?;
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(schema.clone(), arrays, &options)?)
        });
        conformed.map_err(|error| unreadable(&error))
    }))
}

/// The values in a file of these columns, which may be nested in structs, in that order.
pub fn columns(
    table: &Table,
    file: &LiveFile,
    ids: &[i32],
) -> Result<impl Iterator<Item = Result<Vec<ArrayRef>>> + use<>> {
    let schema = table.schema_with(ids);
    let schema = schema.ok_or_else(|| Error::invalid(format!("it has no columns {ids:?}")))?;
    let is_needed = |root: &&NestedFieldRef| {
        let alone = Schema::builder().with_fields([(*root).clone()]).build();
        alone.is_ok_and(|alone| ids.iter().any(|&id| alone.field_by_id(id).is_some()))
    };
    let roots = schema.as_struct().fields().iter().filter(is_needed).map(loosened);
    let narrow = Schema::builder().with_fields(roots).build()?;
    let ids = ids.to_vec();
    let batches = rows(table, file, narrow.as_struct().fields(), None)?;
    Ok(batches.map(move |batch| values(&narrow, &ids, &batch?)))
}

/// A delete file holds only some members of a struct, however required the others are.
fn loosened(column: &NestedFieldRef) -> NestedFieldRef {
    let mut column = (**column).clone();
    column.required = false;
    if let iceberg::spec::Type::Struct(members) = &mut *column.field_type {
        *members = iceberg::spec::StructType::new(members.fields().iter().map(loosened).collect());
    }
    column.into()
}

fn name_mapping(table: &Table) -> Vec<Arc<MappedField>> {
    let text = table.property("schema.name-mapping.default");
    let fields = text.and_then(|text| serde_json::from_str::<Vec<MappedField>>(text).ok());
    fields.into_iter().flatten().map(Arc::new).collect()
}

/// Files that were imported from Hive leave such columns out.
fn is_in_partition(table: &Table, file: &LiveFile, column: &NestedFieldRef) -> bool {
    let fields = table.metadata.partition_spec_by_id(file.spec_id).map_or(&[][..], |s| s.fields());
    fields.iter().zip(file.partition.iter()).any(|(field, value)| {
        field.source_id == column.id && field.transform == Transform::Identity && value.is_some()
    })
}

fn batch_rows(footer: &parquet::file::metadata::ParquetMetaData, mask: &ProjectionMask) -> usize {
    let chunks = footer.row_groups().iter().flat_map(|group| group.columns().iter().enumerate());
    let sizes = chunks.filter(|(leaf, _)| mask.leaf_included(*leaf)).map(|(_, chunk)| {
        let values = chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size());
        values.saturating_add(chunk.num_values().saturating_mul(4))
    });
    let row_bytes = sizes.fold(0, i64::saturating_add) / footer.file_metadata().num_rows().max(1);
    (BATCH_BYTES / row_bytes.max(1)).clamp(1, MAX_BATCH_ROWS) as usize
}
