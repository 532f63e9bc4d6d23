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
use iceberg::spec::{DataFileBuilder, Datum, PrimitiveLiteral, PrimitiveType};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics;

use super::Layout;
use super::properties::MetricsMode;
use super::transform::first_chars;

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

/// Sets every metric of `file`.
pub(super) fn describe(
    file: &mut DataFileBuilder,
    layout: &Layout,
    footer: &ParquetMetaData,
    nans: &NanCounts,
) {
    let [mut sizes, mut values, mut nulls, mut nan_counts] = <[HashMap<i32, u64>; 4]>::default();
    let [mut lower, mut upper] = <[HashMap<i32, Datum>; 2]>::default();
    let schema = layout.schema();

    for (position, column) in layout.parquet_schema.columns().iter().enumerate() {
        let id = column.self_type().get_basic_info().id();
        let ty = schema.field_by_id(id).and_then(|field| field.field_type.as_primitive_type());
        let mode = layout.properties.metrics_mode(schema.name_by_field_id(id).unwrap_or_default());
        let chunks: Vec<_> =
            footer.row_groups().iter().map(|group| group.column(position)).collect();
        sizes.insert(id, chunks.iter().map(|chunk| chunk.compressed_size() as u64).sum());
        // Inside a list or map, counts and bounds would not be those of rows.
        if mode == MetricsMode::None || column.max_rep_level() > 0 {
            continue;
        }
        values.insert(id, chunks.iter().map(|chunk| chunk.num_values() as u64).sum());
        nulls.extend(
            chunks.iter().map(|chunk| null_count(chunk)).sum::<Option<u64>>().map(|n| (id, n)),
        );
        nan_counts.extend(nans.0.get(&id).map(|&count| (id, count)));

        if let (MetricsMode::Bounds(length), Some(ty)) = (mode, ty)
            && let Some((low, high)) = bounds(&chunks, ty)
        {
            lower.extend(shorten(low, length, false).map(|bound| (id, bound)));
            upper.extend(shorten(high, length, true).map(|bound| (id, bound)));
        }
    }
    let starts = footer.row_groups().iter().map(|group| group.column(0).byte_range().0 as i64);
    file.column_sizes(sizes)
        .value_counts(values)
        .null_value_counts(nulls)
        .nan_value_counts(nan_counts)
        .lower_bounds(lower)
        .upper_bounds(upper)
        .split_offsets(Some(starts.collect()));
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
    if matches!(ty, PrimitiveType::Fixed(size) if *size != bytes.len() as u64) {
        return None;
    }
    Datum::try_from_bytes(&bytes, ty.clone()).ok().filter(|datum| !datum.is_nan())
}

/// Cuts a string or binary bound. A cut upper bound is raised, so that it stays above the value.
fn shorten(bound: Datum, length: usize, is_upper: bool) -> Option<Datum> {
    match (bound.data_type(), bound.literal()) {
        (_, PrimitiveLiteral::String(text)) if text.chars().count() > length => {
            let mut cut: Vec<char> = first_chars(text, length).chars().collect();
            if is_upper {
                raise(&mut cut, |last| (last..=char::MAX).nth(1))?;
            }
            Some(Datum::string(String::from_iter(cut)))
        }
        (PrimitiveType::Binary, PrimitiveLiteral::Binary(bytes)) if bytes.len() > length => {
            let mut cut = bytes[..length].to_vec();
            if is_upper {
                raise(&mut cut, |last| last.checked_add(1))?;
            }
            Some(Datum::binary(cut))
        }
        _ => Some(bound),
    }
}

/// Raises the last item that can be raised, and drops those after it.
fn raise<T>(items: &mut Vec<T>, next: impl Fn(T) -> Option<T>) -> Option<()> {
    loop {
        if let Some(raised) = next(items.pop()?) {
            items.push(raised);
            return Some(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_upper_bound_stays_above_the_value() {
        let upper = |text: &str| shorten(Datum::string(text), 2, true);
        assert_eq!(upper("ab"), Some(Datum::string("ab")));
        assert_eq!(upper("aéz"), Some(Datum::string("aê")));
        assert_eq!(upper("a\u{d7ff}z"), Some(Datum::string("a\u{e000}")));
        assert_eq!(upper("a\u{10ffff}z"), Some(Datum::string("b")));
        assert_eq!(shorten(Datum::binary([0xff; 3]), 2, true), None);
        assert_eq!(shorten(Datum::binary([0xff; 3]), 2, false), Some(Datum::binary([0xff; 2])));
    }
}
