//! A file's column metrics, from its Parquet footer.
//!
//! A bound that excludes a row hides that row from filtered scans, so a bound in any doubt is left
//! out. Parquet's shortened statistics are still true bounds, and are used as such.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, ArrayRef};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Fields};
use frazil_parquet::{Side, cut_bytes, cut_text};
use iceberg::spec::{DataFileBuilder, Datum, PrimitiveLiteral, PrimitiveType, Schema};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics;

use super::Layout;
use super::properties::MetricsMode;

/// By field id, how many values are NaN. Parquet does not count them.
#[derive(Default)]
pub(super) struct NanCounts(HashMap<i32, u64>);

impl NanCounts {
    /// Counts in the columns outside lists and maps, which are the only ones with bounds.
    pub(super) fn add(
        &mut self,
        fields: &Fields,
        columns: &[ArrayRef],
        outer: Option<&NullBuffer>,
    ) {
        for (field, column) in fields.iter().zip(columns) {
            let nulls = || NullBuffer::union(outer, column.nulls());
            let count = match field.data_type() {
                DataType::Float32 => {
                    count(column.as_primitive::<Float32Type>().values(), f32::is_nan, nulls)
                }
                DataType::Float64 => {
                    count(column.as_primitive::<Float64Type>().values(), f64::is_nan, nulls)
                }
                DataType::Struct(members) => {
                    self.add(members, column.as_struct().columns(), nulls().as_ref());
                    continue;
                }
                _ => continue,
            };
            let id = field.metadata().get(PARQUET_FIELD_ID_META_KEY).and_then(|id| id.parse().ok());
            if let Some(id) = id {
                *self.0.entry(id).or_default() += count;
            }
        }
    }
}

fn count<T: Copy>(
    values: &[T],
    is_nan: fn(T) -> bool,
    nulls: impl Fn() -> Option<NullBuffer>,
) -> u64 {
    let nulls = nulls();
    let nans = values.iter().enumerate().filter(|(_, value)| is_nan(**value));
    nans.filter(|(row, _)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row))).count() as u64
}

/// What a manifest says about a file's columns.
pub(crate) struct Metrics {
    columns: Box<[ColumnMetrics]>,
    /// The columns' bounds, one after another.
    bounds: Box<[u8]>,
    row_group_starts: Vec<i64>,
}

struct ColumnMetrics {
    id: i32,
    bytes: u64,
    /// Values, nulls and NaNs, each `UNKNOWN` if it is to be left out.
    counts: [u64; 3],
    /// The lengths of the lower and the upper bound.
    bounds: [Option<u32>; 2],
}

const UNKNOWN: u64 = u64::MAX;

impl Metrics {
    pub(super) fn new(layout: &Layout, footer: &ParquetMetaData, nans: &NanCounts) -> Self {
        let schema = layout.schema();
        let mut columns = Vec::new();
        let mut all_bounds = Vec::new();
        for (position, column) in layout.parquet_schema.columns().iter().enumerate() {
            let id = column.self_type().get_basic_info().id();
            let name = schema.name_by_field_id(id).unwrap_or_default();
            // Readers prune by the sort key above all, wherever it stands.
            let rank = if layout.sorted_ids.contains(&id) { 0 } else { position };
            let Some(mode) = layout.properties.metrics_mode(name, rank) else { continue };
            let chunks: Vec<_> =
                footer.row_groups().iter().map(|group| group.column(position)).collect();
            let bytes = chunks.iter().map(|chunk| chunk.compressed_size() as u64).sum();
            let mut metrics = ColumnMetrics { id, bytes, counts: [UNKNOWN; 3], bounds: [None; 2] };
            // Inside a list or map, counts and bounds would not be those of rows.
            if mode != MetricsMode::None && column.max_rep_level() == 0 {
                let values = chunks.iter().map(|chunk| chunk.num_values() as u64).sum();
                let nulls = chunks.iter().map(|chunk| null_count(chunk)).sum();
                let counts = [Some(values), nulls, nans.0.get(&id).copied()];
                metrics.counts = counts.map(|count| count.unwrap_or(UNKNOWN));
                if let (MetricsMode::Bounds(length), Some(ty)) = (mode, primitive(schema, id))
                    && let Some((low, high)) = bounds(&chunks, ty)
                {
                    let both =
                        [shorten(low, length, Side::Lower), shorten(high, length, Side::Upper)];
                    metrics.bounds = both.map(|bound| {
                        let bytes = bound?.to_bytes().ok()?;
                        all_bounds.extend_from_slice(&bytes);
                        Some(bytes.len() as u32)
                    });
                }
            }
            columns.push(metrics);
        }
        let starts = footer.row_groups().iter().map(|group| group.column(0).byte_range().0 as i64);
        Self {
            columns: columns.into(),
            bounds: all_bounds.into(),
            row_group_starts: starts.collect(),
        }
    }

    /// The number of columns that it tells of.
    pub(crate) fn width(&self) -> usize {
        self.columns.len()
    }

    /// Sets every metric of `file`.
    pub(super) fn describe(&self, file: &mut DataFileBuilder, schema: &Schema) {
        let counts = |which: usize| {
            let counts = self.columns.iter().map(|column| (column.id, column.counts[which]));
            counts.filter(|(_, count)| *count != UNKNOWN).collect()
        };
        let mut bounds = <[HashMap<i32, Datum>; 2]>::default();
        let mut rest = &*self.bounds;
        for &ColumnMetrics { id, bounds: lengths, .. } in &self.columns {
            for (side, length) in bounds.iter_mut().zip(lengths) {
                let bytes = length.and_then(|length| rest.split_off(..length as usize));
                let datum = |(bytes, ty): (_, &PrimitiveType)| {
                    Datum::try_from_bytes(bytes, ty.clone()).ok()
                };
                side.extend(
                    bytes.zip(primitive(schema, id)).and_then(datum).map(|bound| (id, bound)),
                );
            }
        }
        let [lower, upper] = bounds;
        file.column_sizes(self.columns.iter().map(|column| (column.id, column.bytes)).collect())
            .value_counts(counts(0))
            .null_value_counts(counts(1))
            .nan_value_counts(counts(2))
            .lower_bounds(lower)
            .upper_bounds(upper)
            .split_offsets(Some(self.row_group_starts.clone()));
    }
}

fn primitive(schema: &Schema, id: i32) -> Option<&PrimitiveType> {
    schema.field_by_id(id)?.field_type.as_primitive_type()
}

fn null_count(chunk: &ColumnChunkMetaData) -> Option<u64> {
    chunk.statistics()?.null_count_opt()
}

/// The bounds over all row groups, or none if any row group with values lacks its own.
fn bounds(chunks: &[&ColumnChunkMetaData], ty: &PrimitiveType) -> Option<(Datum, Datum)> {
    let mut all: Option<(Datum, Datum)> = None;
    for chunk in chunks.iter().filter(|chunk| null_count(chunk) != Some(chunk.num_values() as u64))
    {
        let statistics = chunk.statistics()?;
        let low = datum(statistics.min_bytes_opt()?, statistics, ty)?;
        let high = datum(statistics.max_bytes_opt()?, statistics, ty)?;
        all = Some(match all {
            Some((lowest, highest)) => (
                if low < lowest { low } else { lowest },
                if high > highest { high } else { highest },
            ),
            None => (low, high),
        });
    }
    all
}

/// Parquet and Iceberg store single values alike, except for small decimals.
fn datum(bytes: &[u8], statistics: &Statistics, ty: &PrimitiveType) -> Option<Datum> {
    let mut bytes = bytes.to_vec();
    if let (PrimitiveType::Decimal { .. }, Statistics::Int32(_) | Statistics::Int64(_)) =
        (ty, statistics)
    {
        bytes.reverse();
    }
    Datum::try_from_bytes(&bytes, ty.clone()).ok().filter(|datum| !datum.is_nan())
}

/// Cuts a string or binary bound.
fn shorten(bound: Datum, length: usize, side: Side) -> Option<Datum> {
    match (bound.data_type(), bound.literal()) {
        (_, PrimitiveLiteral::String(text)) => cut_text(text, length, side).map(Datum::string),
        (PrimitiveType::Binary, PrimitiveLiteral::Binary(bytes)) => {
            cut_bytes(bytes, length, side).map(Datum::binary)
        }
        _ => Some(bound),
    }
}
