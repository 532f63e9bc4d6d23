//! Which partition each row of a batch is in, with work per partition rather than per row if it can.

use std::fmt::Write;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::DataType;
use iceberg::spec::{Literal, PartitionSpec, PrimitiveLiteral, Schema, Struct, Transform, Type};

use super::source::Source;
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
    source: Source,
    result_type: Type,
}

/// The partitions of a batch's rows.
pub struct PartitionKeys {
    rows: usize,
    /// For each partition field. They have one row if all rows are in one partition.
    values: Vec<ArrayRef>,
    keys: Option<Rows>,
}

impl PartitionKeys {
    /// Each stretch of rows in one partition, with bytes that stand for it and sort as it does.
    pub fn runs(&self) -> impl Iterator<Item = (Range<usize>, &[u8])> {
        let known = self.keys.as_ref().map_or(1, Rows::num_rows);
        let key = |row| self.keys.as_ref().map_or(&[][..], |keys| keys.row(row).data());
        let mut start = 0;
        std::iter::from_fn(move || {
            let first = key((start < self.rows).then_some(start)?);
            let end = (start + 1..known).find(|&row| key(row) != first).unwrap_or(self.rows);
            Some((std::mem::replace(&mut start, end)..end, first))
        })
    }

    /// The partition of the run that starts at `row`.
    pub(super) fn partition(&self, row: usize) -> Struct {
        self.values.iter().map(|column| literal(column, row)).collect()
    }
}

impl Partitioner {
    pub(super) fn new(spec: &PartitionSpec, schema: &Schema) -> Result<Self> {
        let types = spec.partition_type(schema)?;
        let fields = spec.fields().iter().zip(types.fields()).map(|(field, result)| {
            let source =
                Source::new(schema, field.source_id, field.transform).ok_or_else(|| {
                    Error::invalid(format!(
                        "the partition field {} has no source column",
                        field.name
                    ))
                })?;
            let name = safe_name(&field.name);
            let result_type = (*result.field_type).clone();
            Ok(PartitionField { name, source, result_type })
        });
        Ok(Self { fields: fields.collect::<Result<_>>()? })
    }

    /// Equal for partitioners whose values have the same types.
    pub(super) fn type_names(&self) -> String {
        self.fields.iter().map(|field| format!("{};", field.result_type)).collect()
    }

    pub(super) fn keys(&self, batch: &RecordBatch) -> Result<PartitionKeys> {
        let values = self.fields.iter().map(|field| field.source.values(batch));
        let mut values = values.collect::<Result<Vec<_>>>()?;
        let rows = batch.num_rows();
        if values.is_empty() {
            return Ok(PartitionKeys { rows, values, keys: None });
        }
        if values.iter().all(is_constant) {
            values.iter_mut().for_each(|column| *column = column.slice(0, rows.min(1)));
        }
        let kinds = values.iter().map(|column| SortField::new(column.data_type().clone()));
        let keys = Some(RowConverter::new(kinds.collect())?.convert_columns(&values)?);
        Ok(PartitionKeys { rows, values, keys })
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
        let limit = match (&self.source.transform, self.result_type.to_string().as_str()) {
            (Transform::Hour, _) => MAX_DAYS * 24,
            (_, "timestamp" | "timestamptz") => MAX_DAYS * 86_400_000_000,
            (_, "time") => 86_400_000_000,
            _ => MAX_DAYS,
        };
        match value.and_then(Literal::as_primitive_literal) {
            Some(PrimitiveLiteral::Int(n)) if u64::from(n.unsigned_abs()) >= limit => n.to_string(),
            Some(PrimitiveLiteral::Long(n)) if n < 0 || n.unsigned_abs() >= limit => n.to_string(),
            _ => self.source.transform.to_human_string(&self.result_type, value),
        }
    }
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
