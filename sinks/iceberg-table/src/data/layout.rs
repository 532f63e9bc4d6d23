//! All that is fixed for a file: its schema, partition spec, sort order and write properties.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_row::Rows;
use arrow_schema::{DataType, Field, Fields, SchemaRef as ArrowSchemaRef};
use iceberg::spec::{
    NestedField, PartitionSpec, PrimitiveType, Schema, SchemaRef, Transform, Type,
};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use parquet::schema::types::SchemaDescriptor;
use uuid::Uuid;

use super::partition::Partitioner;
use super::sort::Sorter;
use super::{PartitionKeys, WriteProperties, file};
use crate::table::new_name;
use crate::{Error, Result, Storage, Table};

/// How new files of a table are written.
#[derive(Debug)]
pub struct Layout {
    schema: SchemaRef,
    spec: Arc<PartitionSpec>,
    arrow_schema: ArrowSchemaRef,
    table: Uuid,
    storage: Storage,
    data_folder: String,
    pub(super) parquet_schema: SchemaDescriptor,
    pub(super) partitioner: Partitioner,
    pub(super) sorter: Option<Sorter>,
    pub(crate) properties: WriteProperties,
    /// The columns that the sort order is made from.
    pub(super) sorted_ids: Vec<i32>,
}

impl Layout {
    /// The table's current layout. `overrides` take the place of its properties.
    pub fn new(table: &Table, overrides: &HashMap<String, String>) -> Result<Self> {
        let metadata = &table.metadata;
        Self::with(table, overrides, metadata.current_schema(), metadata.default_partition_spec())
    }

    /// The table's layout, but for another schema and spec.
    pub(crate) fn with(
        table: &Table,
        overrides: &HashMap<String, String>,
        schema: &SchemaRef,
        spec: &Arc<PartitionSpec>,
    ) -> Result<Self> {
        let metadata = &table.metadata;
        let mut properties = metadata.properties().clone();
        properties.extend(overrides.clone());
        if properties.contains_key("encryption.key-id") {
            return Err(Error::invalid("encrypted tables are not supported"));
        }
        let default_folder = format!("{}/data", metadata.location().trim_end_matches('/'));
        let data_folder = properties.get("write.data.path").unwrap_or(&default_folder);
        table.storage.check(data_folder)?;

        check_partitioning(spec, schema)?;
        let fields = arrow_fields(schema.as_struct().fields())?;
        let arrow_schema = Arc::new(arrow_schema::Schema::new(fields));
        let order = metadata.default_sort_order();
        Ok(Self {
            parquet_schema: file::parquet_schema(&arrow_schema, schema)?,
            partitioner: Partitioner::new(spec, schema)?,
            sorter: Sorter::new(order, schema, &arrow_schema),
            sorted_ids: order.fields.iter().map(|field| field.source_id).collect(),
            properties: WriteProperties::parse(&properties)?,
            schema: schema.clone(),
            spec: spec.clone(),
            table: metadata.uuid(),
            storage: table.storage.clone(),
            data_folder: data_folder.trim_end_matches('/').to_owned(),
            arrow_schema,
        })
    }

    /// Whether files written with the two would be alike.
    pub fn is_like(&self, other: &Self) -> bool {
        self.schema.schema_id() == other.schema.schema_id()
            && self.spec == other.spec
            && self.sort_order_id() == other.sort_order_id()
            && self.data_folder == other.data_folder
            && self.properties == other.properties
    }

    /// The Iceberg schema.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The schema that batches must have.
    pub fn arrow_schema(&self) -> &ArrowSchemaRef {
        &self.arrow_schema
    }

    /// The partition spec.
    pub fn spec(&self) -> &PartitionSpec {
        &self.spec
    }

    /// The order that files are sorted in, if any.
    pub fn sort_order_id(&self) -> Option<i64> {
        self.sorter.as_ref().map(|sorter| sorter.order_id)
    }

    /// The size that files are to reach.
    pub fn target_file_bytes(&self) -> usize {
        self.properties.target_file_bytes
    }

    /// The partitions of a batch's rows.
    pub fn partition_keys(&self, batch: &RecordBatch) -> Result<PartitionKeys> {
        self.partitioner.keys(batch)
    }

    /// For a sorted table, bytes for each row that sort as it does.
    pub fn sort_keys(&self, batch: &RecordBatch) -> Result<Option<Rows>> {
        self.sorter.as_ref().map(|sorter| sorter.keys(batch)).transpose()
    }

    /// Equal for layouts whose partition keys and sort keys mean the same.
    pub fn key_signature(&self) -> String {
        let order = self.sorter.as_ref().map_or("", |sorter| &sorter.signature);
        format!("spec {} {} {order}", self.spec.spec_id(), self.partitioner.type_names())
    }

    /// About what a row group takes besides its finished pages: open pages and Bloom filters.
    pub(crate) fn encoder_bytes(&self) -> usize {
        let bloom_filters = self.properties.encoding.bloom_filters.len();
        self.parquet_schema.num_columns() * (128 << 10) + bloom_filters * (2 << 20)
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.storage
    }

    /// The location of a new file that belongs to no one partition.
    pub(crate) fn new_shared_location(&self, ending: &str) -> String {
        format!("{}/{}{ending}", self.data_folder, new_name(self.table))
    }

    /// A location that has never been used.
    pub(super) fn new_location(&self, partition_folder: &str) -> String {
        format!("{}/{partition_folder}{}.parquet", self.data_folder, new_name(self.table))
    }
}

/// Fails if we cannot write files with this spec.
pub fn check_partitioning(spec: &PartitionSpec, schema: &Schema) -> Result<()> {
    let types = spec.partition_type(schema)?;
    for (field, result) in spec.fields().iter().zip(types.fields()) {
        let problem = match (field.transform, &*result.field_type) {
            (Transform::Unknown, _) => "has an unknown transform",
            (Transform::Bucket(0) | Transform::Truncate(0), _) => "has a size of zero",
            // The `iceberg` crate cannot put a UUID into a manifest.
            (Transform::Identity, Type::Primitive(PrimitiveType::Uuid)) => {
                "is a plain UUID, which is not supported; use bucket(column, n)"
            }
            _ => continue,
        };
        return Err(Error::invalid(format!("the partition field {} {problem}", field.name)));
    }
    Ok(())
}

/// The Arrow type in which values of an Iceberg type are written.
pub fn arrow_type(ty: &Type) -> Result<DataType> {
    Ok(match ty {
        Type::Struct(members) => DataType::Struct(arrow_fields(members.fields())?),
        Type::List(list) => DataType::List(arrow_field(&list.element_field)?.into()),
        Type::Map(map) => {
            let members = [arrow_field(&map.key_field)?, arrow_field(&map.value_field)?];
            DataType::Map(Field::new_struct("key_value", members.to_vec(), false).into(), false)
        }
        // The crate would choose 64-bit offsets, and so a copy of every value.
        Type::Primitive(PrimitiveType::Binary) => DataType::Binary,
        Type::Primitive(_) => iceberg::arrow::type_to_arrow_type(ty)?,
        other => return Err(Error::invalid(format!("columns of type {other} are not supported"))),
    })
}

pub(crate) fn arrow_fields(fields: &[Arc<NestedField>]) -> Result<Fields> {
    fields.iter().map(|field| arrow_field(field)).collect()
}

fn arrow_field(field: &NestedField) -> Result<Field> {
    let id = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), field.id.to_string())]);
    Ok(Field::new(&field.name, arrow_type(&field.field_type)?, !field.required).with_metadata(id))
}

/// A name that is legal in Avro and in paths, escaped as Iceberg's Java library does.
pub fn safe_name(name: &str) -> String {
    let mut safe =
        String::from(if name.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" });
    for character in name.chars() {
        if character.is_ascii_alphanumeric() || character == '_' {
            safe.push(character);
        } else {
            let _ = write!(safe, "_x{:X}", u32::from(character));
        }
    }
    safe
}
