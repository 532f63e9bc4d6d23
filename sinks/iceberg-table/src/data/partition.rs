//! Splits batches by partition, with work per partition rather than per row where it can.

use std::collections::HashMap;
use std::fmt::Write;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, UInt32Array, make_array};
use arrow_buffer::NullBuffer;
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;
use arrow_select::take::take_record_batch;
use iceberg::spec::{
    Literal, NestedFieldRef, PartitionSpec, PrimitiveLiteral, Schema, Struct, Transform, Type,
};

use super::{safe_name, transform};
use crate::{Error, Result};

/// A folder name shows at most this much of a value. Only manifests say what a file holds.
const MAX_FOLDER_VALUE: usize = 64;

#[derive(Debug)]
pub(super) struct Partitioner {
    fields: Vec<PartitionField>,
}

#[derive(Debug)]
struct PartitionField {
    name: String,
    /// The source column's position at each level of structs.
    path: Vec<usize>,
    transform: Transform,
    result_type: Type,
}

impl Partitioner {
    pub(super) fn new(spec: &PartitionSpec, schema: &Schema) -> Result<Self> {
        let types = spec.partition_type(schema)?;
        let fields = spec.fields().iter().zip(types.fields()).map(|(field, result)| {
            let path = find(schema.as_struct().fields(), field.source_id).ok_or_else(|| {
                Error::invalid(format!("the partition field {} has no source column", field.name))
            })?;
            let (name, result_type) = (safe_name(&field.name), (*result.field_type).clone());
            Ok(PartitionField { name, path, transform: field.transform, result_type })
        });
        Ok(Self { fields: fields.collect::<Result<_>>()? })
    }

    pub(super) fn type_names(&self) -> String {
        self.fields.iter().map(|field| format!("{};", field.result_type)).collect()
    }

    /// The rows of each partition, in their order.
    pub(super) fn split(&self, batch: &RecordBatch) -> Result<Vec<(Struct, RecordBatch)>> {
        let values =
            self.fields.iter().map(|f| transform::apply(f.transform, &source(batch, &f.path)?));
        let values: Vec<ArrayRef> = values.collect::<Result<_>>()?;
        let key = |row: usize| values.iter().map(|column| literal(column, row)).collect();
        if values.iter().all(is_constant) {
            return Ok(vec![(key(0), batch.clone())]);
        }

        let kinds = values.iter().map(|column| SortField::new(column.data_type().clone()));
        let rows = RowConverter::new(kinds.collect())?.convert_columns(&values)?;
        let mut groups: Vec<Vec<u32>> = Vec::new();
        let mut group_of = HashMap::new();
        let mut last = None;
        for (index, row) in rows.iter().enumerate() {
            let group = match last {
                Some((previous, group)) if previous == row => group,
                _ => *group_of.entry(row).or_insert(groups.len()),
            };
            if group == groups.len() {
                groups.push(Vec::new());
            }
            groups[group].push(index as u32);
            last = Some((row, group));
        }
        let parts = groups.into_iter().map(|rows| {
            Ok((key(rows[0] as usize), take_record_batch(batch, &UInt32Array::from(rows))?))
        });
        parts.collect()
    }

    /// The folders of a partition, each with its closing slash.
    pub(super) fn folder(&self, key: &Struct) -> String {
        let mut folder = String::new();
        for (field, value) in self.fields.iter().zip(key.iter()) {
            let text = field.describe(value);
            let is_plain = |c: &char| c.is_ascii_alphanumeric() || "-._".contains(*c);
            let plain = text
                .chars()
                .take(MAX_FOLDER_VALUE)
                .map(|c| Some(c).filter(is_plain).unwrap_or('_'));
            let name = transform::first_chars(&field.name, MAX_FOLDER_VALUE);
            let _ = write!(folder, "{name}={}/", plain.collect::<String>());
        }
        folder
    }
}

impl PartitionField {
    /// The crate's own wording panics on dates far from today, so those are shown as numbers.
    fn describe(&self, value: Option<&Literal>) -> String {
        const MAX_DAYS: u64 = 2_900_000;
        let limit = match (&self.transform, self.result_type.to_string().as_str()) {
            (Transform::Hour, _) => MAX_DAYS * 24,
            (_, "timestamp" | "timestamptz") => MAX_DAYS * 86_400_000_000,
            (_, "time") => 86_400_000_000,
            _ => MAX_DAYS,
        };
        match value.and_then(Literal::as_primitive_literal) {
            Some(PrimitiveLiteral::Int(n)) if u64::from(n.unsigned_abs()) >= limit => n.to_string(),
            Some(PrimitiveLiteral::Long(n)) if n < 0 || n.unsigned_abs() >= limit => n.to_string(),
            _ => self.transform.to_human_string(&self.result_type, value),
        }
    }
}

fn find(fields: &[NestedFieldRef], id: i32) -> Option<Vec<usize>> {
    fields.iter().enumerate().find_map(|(position, field)| {
        let below = match &*field.field_type {
            _ if field.id == id => Vec::new(),
            Type::Struct(members) => find(members.fields(), id)?,
            _ => return None,
        };
        Some([vec![position], below].concat())
    })
}

/// The column at `path`, null wherever a struct around it is.
fn source(batch: &RecordBatch, path: &[usize]) -> Result<ArrayRef> {
    let mut column = batch.column(path[0]).clone();
    for &position in &path[1..] {
        let member = column.as_struct().column(position);
        let nulls = NullBuffer::union(column.nulls(), member.nulls());
        column = make_array(member.to_data().into_builder().nulls(nulls).build()?);
    }
    Ok(column)
}

/// A quick check for the common case, a batch within one day or hour. It may miss others.
fn is_constant(column: &ArrayRef) -> bool {
    let ints = column.as_primitive_opt::<arrow_array::types::Int32Type>();
    column.null_count() == column.len()
        || ints.is_some_and(|ints| {
            ints.null_count() == 0 && ints.values().iter().all(|&value| value == ints.value(0))
        })
}

fn literal(column: &ArrayRef, row: usize) -> Option<Literal> {
    if column.is_null(row) {
        return None;
    }
    let data = || column.to_data();
    Some(match column.data_type() {
        DataType::Boolean => Literal::bool(column.as_boolean().value(row)),
        DataType::Int32 | DataType::Date32 => Literal::int(data().buffer::<i32>(0)[row]),
        DataType::Float32 => Literal::float(data().buffer::<f32>(0)[row]),
        DataType::Float64 => Literal::double(data().buffer::<f64>(0)[row]),
        DataType::Decimal128(..) => Literal::decimal(data().buffer::<i128>(0)[row]),
        DataType::Utf8 => Literal::string(column.as_string::<i32>().value(row)),
        DataType::Binary => Literal::binary(column.as_binary::<i32>().value(row).to_vec()),
        DataType::FixedSizeBinary(_) => {
            Literal::fixed(column.as_fixed_size_binary().value(row).to_vec())
        }
        // Longs, times and timestamps.
        _ => Literal::long(data().buffer::<i64>(0)[row]),
    })
}
