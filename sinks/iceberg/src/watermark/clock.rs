//! Event times, in milliseconds since 1970: reading them from rows, and rounding them.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Int64Type, TimestampMicrosecondType, TimestampMillisecondType,
    TimestampNanosecondType, TimestampSecondType,
};
use arrow_array::{ArrayRef, Int64Array};
use arrow_schema::{DataType, TimeUnit};
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime};
use frazil_api::{Grain, Rows};

/// No Avro field can have this name.
pub(crate) const KAFKA_TIMESTAMP: &str = "kafka-timestamp";
pub(super) const HOUR_MS: i64 = 3600 * 1000;
const DAY_MS: i64 = 24 * HOUR_MS;

/// Each row's time in a field. All are null if the rows have no such field with times.
pub(super) fn event_times(rows: &Rows<'_>, field: &str) -> Int64Array {
    if field == KAFKA_TIMESTAMP {
        let timestamps = rows.origins().timestamps();
        return (0..rows.len()).map(|row| timestamps[rows.index(row)]).collect();
    }
    // A table may keep as a plain number what the record knows the unit of.
    let found = match rows.column(field) {
        Some(column) if column.data_type().is_temporal() => Some(column),
        column => rows.field(field).or(column).or_else(|| rows.field(&format!("before.{field}"))),
    };
    found
        .and_then(|values| in_ms(&values, field))
        .unwrap_or_else(|| Int64Array::new_null(rows.len()))
}

fn in_ms(values: &ArrayRef, name: &str) -> Option<Int64Array> {
    let of_micros = |time: i64| time.div_euclid(1000);
    let of_nanos = |time: i64| time.div_euclid(1_000_000);
    Some(match values.data_type() {
        DataType::Timestamp(TimeUnit::Second, _) => {
            values.as_primitive::<TimestampSecondType>().unary(|time| time.saturating_mul(1000))
        }
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            values.as_primitive::<TimestampMillisecondType>().reinterpret_cast()
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            values.as_primitive::<TimestampMicrosecondType>().unary(of_micros)
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            values.as_primitive::<TimestampNanosecondType>().unary(of_nanos)
        }
        DataType::Date32 => {
            values.as_primitive::<Date32Type>().unary(|day| i64::from(day) * DAY_MS)
        }
        DataType::Int64 if name.ends_with("_us") => {
            values.as_primitive::<Int64Type>().unary(of_micros)
        }
        DataType::Int64 if name.ends_with("_ns") => {
            values.as_primitive::<Int64Type>().unary(of_nanos)
        }
        DataType::Int64 => values.as_primitive::<Int64Type>().clone(),
        _ => return None,
    })
}

/// The start of the partition that a time is in.
pub(super) fn floor(time: i64, grain: Grain) -> i64 {
    let date = DateTime::from_timestamp_millis(time).unwrap_or_default().date_naive();
    let first = match grain {
        Grain::Year => NaiveDate::from_ymd_opt(date.year(), 1, 1),
        Grain::Month => date.with_day(1),
        Grain::Day => Some(date),
        _ => return time - time.rem_euclid(HOUR_MS),
    };
    first.unwrap_or(date).and_time(NaiveTime::MIN).and_utc().timestamp_millis()
}
