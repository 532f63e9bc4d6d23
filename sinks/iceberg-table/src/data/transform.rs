//! Iceberg's partition transforms, a column at a time.
//!
//! Only `bucket` comes from the `iceberg` crate. Its `day` is wrong just before midnight on days
//! before 1970, and several of its others fail or panic on extreme values.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Int32Type, Int64Type, TimestampMicrosecondType,
    TimestampNanosecondType,
};
use arrow_array::{Array, ArrayRef, BinaryArray, Int32Array, StringArray};
use arrow_schema::{DataType, TimeUnit};
use iceberg::spec::Transform;

use crate::{Error, Result};

const MICROS_PER_HOUR: i64 = 3_600_000_000;
const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;

pub(super) fn apply(transform: Transform, column: &ArrayRef) -> Result<ArrayRef> {
    let months = |days| months_since_1970(days) as i32;
    Ok(match transform {
        Transform::Identity => column.clone(),
        Transform::Void => Arc::new(Int32Array::new_null(column.len())),
        Transform::Year => {
            Arc::new(days(column)?.unary::<_, Int32Type>(|d| months(d).div_euclid(12)))
        }
        Transform::Month => Arc::new(days(column)?.unary::<_, Int32Type>(months)),
        Transform::Day => Arc::new(days(column)?),
        Transform::Hour => Arc::new(periods::<MICROS_PER_HOUR>(column)?),
        Transform::Truncate(width) => truncate(column, width)?,
        _ => {
            iceberg::transform::create_transform_function(&transform)?.transform(column.clone())?
        }
    })
}

fn days(column: &ArrayRef) -> Result<Int32Array> {
    match column.as_primitive_opt::<Date32Type>() {
        Some(dates) => Ok(dates.reinterpret_cast()),
        None => periods::<MICROS_PER_DAY>(column),
    }
}

/// Whole periods since 1970, rounded down. Like Java's, a count beyond 32 bits wraps.
fn periods<const MICROS: i64>(column: &ArrayRef) -> Result<Int32Array> {
    match column.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, _) => Ok(column
            .as_primitive::<TimestampMicrosecondType>()
            .unary(|t| t.div_euclid(MICROS) as i32)),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            let times = column.as_primitive::<TimestampNanosecondType>();
            Ok(times.unary(|t| t.div_euclid(MICROS * 1000) as i32))
        }
        other => Err(Error::invalid(format!("cannot partition {other} by time"))),
    }
}

/// The calendar repeats every 400 years, which brings any day into the range that `chrono` covers.
fn months_since_1970(days: i32) -> i64 {
    use chrono::Datelike;
    const DAYS_PER_CYCLE: i32 = 146_097;
    let date =
        chrono::NaiveDate::from_epoch_days(days.rem_euclid(DAYS_PER_CYCLE)).unwrap_or_default();
    let years = i64::from(days.div_euclid(DAYS_PER_CYCLE)) * 400 + i64::from(date.year() - 1970);
    years * 12 + i64::from(date.month0())
}

/// Numbers next to their type's minimum wrap, as in Java.
fn truncate(column: &ArrayRef, width: u32) -> Result<ArrayRef> {
    Ok(match column.data_type() {
        DataType::Int32 => {
            let floor = |value: i32| i64::from(value) - i64::from(value).rem_euclid(width.into());
            Arc::new(column.as_primitive::<Int32Type>().unary::<_, Int32Type>(|v| floor(v) as i32))
        }
        DataType::Int64 => {
            let floor = |value: i64| value.wrapping_sub(value.rem_euclid(width.into()));
            Arc::new(column.as_primitive::<Int64Type>().unary::<_, Int64Type>(floor))
        }
        decimal @ DataType::Decimal128(..) => {
            let floor = |value: i128| value - value.rem_euclid(width.into());
            let values = column.as_primitive::<Decimal128Type>().unary::<_, Decimal128Type>(floor);
            Arc::new(values.with_data_type(decimal.clone()))
        }
        DataType::Utf8 => {
            let texts = column.as_string::<i32>().iter();
            Arc::new(
                texts.map(|text| Some(first_chars(text?, width as usize))).collect::<StringArray>(),
            )
        }
        DataType::Binary => {
            let values = column.as_binary::<i32>().iter();
            let cut = values.map(|bytes| bytes.map(|b| &b[..b.len().min(width as usize)]));
            Arc::new(cut.collect::<BinaryArray>())
        }
        other => return Err(Error::invalid(format!("cannot truncate {other}"))),
    })
}

pub(super) fn first_chars(text: &str, count: usize) -> &str {
    text.char_indices().nth(count).map_or(text, |(end, _)| &text[..end])
}

#[cfg(test)]
mod tests {
    use arrow_array::*;

    use super::*;

    fn ints(transform: Transform, column: impl Array + 'static) -> Vec<i32> {
        let result = apply(transform, &(Arc::new(column) as ArrayRef)).unwrap();
        result.as_primitive::<Int32Type>().values().to_vec()
    }

    /// With this many buckets, the bucket is the hash without its sign bit.
    #[track_caller]
    fn check_hash(column: impl Array + 'static, hash: i32) {
        assert_eq!(ints(Transform::Bucket(i32::MAX as u32), column), [hash & i32::MAX]);
    }

    #[test]
    fn buckets_follow_the_hash_vectors_of_the_spec() {
        let fixed =
            |bytes: &[u8]| FixedSizeBinaryArray::try_from_iter([bytes].into_iter()).unwrap();
        let uuid = uuid::uuid!("f79c3e09-677c-4bbd-a479-3f349cb785e7");
        check_hash(Int32Array::from(vec![34]), 2017239379);
        check_hash(Int64Array::from(vec![34]), 2017239379);
        check_hash(Decimal128Array::from(vec![1420]), -500754589);
        check_hash(Date32Array::from(vec![17486]), -653330422);
        check_hash(Time64MicrosecondArray::from(vec![81_068_000_000]), -662762989);
        check_hash(TimestampMicrosecondArray::from(vec![1_510_871_468_000_000]), -2047944441);
        check_hash(TimestampMicrosecondArray::from(vec![1_510_871_468_000_001]), -1207196810);
        check_hash(TimestampNanosecondArray::from(vec![1_510_871_468_000_001_001]), -1207196810);
        check_hash(StringArray::from(vec!["iceberg"]), 1210000089);
        check_hash(fixed(uuid.as_bytes()), 1488055340);
        check_hash(fixed(&[0, 1, 2, 3]), -188683207);
        check_hash(BinaryArray::from_vec(vec![&[0, 1, 2, 3]]), -188683207);
    }

    #[test]
    fn times_round_down_on_both_sides_of_1970() {
        let times =
            || TimestampMicrosecondArray::from(vec![-1, 0, -86_400_500_000, 1_767_223_800_000_000]);
        assert_eq!(ints(Transform::Year, times()), [-1, 0, -1, 55]);
        assert_eq!(ints(Transform::Month, times()), [-1, 0, -1, 671]);
        assert_eq!(ints(Transform::Day, times()), [-1, 0, -2, 20453]);
        assert_eq!(ints(Transform::Hour, times()), [-1, 0, -25, 490_895]);
        let extremes = Date32Array::from(vec![i32::MIN, i32::MAX]);
        assert_eq!(ints(Transform::Year, extremes), [-5_879_611, 5_879_610]);
    }

    #[test]
    fn truncation_rounds_down_and_counts_characters() {
        assert_eq!(ints(Transform::Truncate(10), Int32Array::from(vec![1, -1, 10])), [0, -10, 10]);
        let texts: ArrayRef = Arc::new(StringArray::from(vec![Some("❄é-x"), Some("a"), None]));
        let cut = apply(Transform::Truncate(2), &texts).unwrap();
        assert_eq!(cut.as_string::<i32>(), &StringArray::from(vec![Some("❄é"), Some("a"), None]));
    }
}
