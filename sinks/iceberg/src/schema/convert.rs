//! Single values into a column's type, where that loses nothing.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{
    ArrayRef, Decimal128Array, FixedSizeBinaryArray, Float64Array, Int64Array, StringArray,
};
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType, Field, TimeUnit};
use iceberg::spec::PrimitiveType;
use uuid::Uuid;

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// Converts a column. A value that does not fit exactly becomes null, for the caller to notice.
pub(crate) type Conversion = Box<dyn Fn(&ArrayRef) -> Result<ArrayRef, ArrowError> + Send + Sync>;

/// The conversion from `field` to `column`, whose Arrow type is `to`, if there is one.
pub(crate) fn conversion(
    field: &Field,
    column: &PrimitiveType,
    to: &DataType,
) -> Option<Conversion> {
    use DataType as A;
    use PrimitiveType as P;
    let to = to.clone();
    Some(match (field.data_type(), column) {
        (&(A::Time32(unit) | A::Time64(unit)), P::Time) => Box::new(move |times| {
            let micros = rescale(times, unit, TimeUnit::Microsecond)?;
            let within_day = |time| (0..MICROS_PER_DAY).contains(&time).then_some(time);
            cast(&micros.unary_opt::<_, Int64Type>(within_day), &to)
        }),
        (from, _) if *from == to => Box::new(|same| Ok(same.clone())),

        // An instant may be stored as its time in UTC, but a local time has no instant.
        (&A::Timestamp(unit, Some(_)), P::Timestamptz | P::TimestamptzNs)
        | (&A::Timestamp(unit, _), P::Timestamp | P::TimestampNs) => {
            let A::Timestamp(to_unit, _) = to else { return None };
            Box::new(move |times| cast(&rescale(times, unit, to_unit)?, &to))
        }
        // A number column gets a date or time in the writer's own unit, as other sinks wrote it.
        (
            A::Int32 | A::Int64 | A::Date32 | A::Time32(_) | A::Time64(_) | A::Timestamp(..),
            P::Int | P::Long,
        ) => Box::new(move |numbers| cast(&raw(numbers)?, &to)),
        (A::Int32 | A::Float32, P::Double)
        | (A::Timestamp(_, Some(_)), P::String)
        | (A::Utf8 | A::FixedSizeBinary(_), P::Binary) => Box::new(move |values| cast(values, &to)),
        // JSON does not tell a whole number from a fraction that happens to be one.
        (A::Int64, P::Double | P::Float) => Box::new(move |numbers| {
            let (numbers, near) =
                (numbers.as_primitive::<Int64Type>(), cast(&cast(numbers, &to)?, &A::Float64)?);
            let exact =
                numbers.iter().zip(near.as_primitive::<Float64Type>()).map(|(number, near)| {
                    near.filter(|&near| Some(near as i128) == number.map(i128::from))
                });
            cast(&exact.collect::<Float64Array>(), &to)
        }),
        (A::Int32 | A::Int64, &P::Decimal { precision, scale }) => Box::new(move |numbers| {
            let fit = |number: i64| fit_decimal(number.into(), 0, precision, scale);
            Ok(Arc::new(
                raw(numbers)?.unary_opt::<_, Decimal128Type>(fit).with_data_type(to.clone()),
            ))
        }),
        (A::Float64, P::Float) => Box::new(|doubles| {
            let exact = |value: f64| {
                Some(value as f32).filter(|&f| f64::from(f) == value || value.is_nan())
            };
            Ok(Arc::new(doubles.as_primitive::<Float64Type>().unary_opt::<_, Float32Type>(exact)))
        }),
        (&A::Decimal128(_, places), &P::Decimal { precision, scale }) => {
            Box::new(move |decimals| {
                let fit = |unscaled| fit_decimal(unscaled, places.into(), precision, scale);
                let fitted =
                    decimals.as_primitive::<Decimal128Type>().unary_opt::<_, Decimal128Type>(fit);
                Ok(Arc::new(fitted.with_data_type(to.clone())))
            })
        }
        // Decimals too wide for Arrow come as text.
        (A::Utf8, &P::Decimal { precision, scale }) => Box::new(move |texts| {
            let fit = |text: Option<&str>| {
                let (whole, fraction) = text?.split_once('.').unwrap_or((text?, ""));
                let fraction = Some(fraction).filter(|f| f.bytes().all(|b| b.is_ascii_digit()))?;
                let unscaled = format!("{whole}{fraction}").parse().ok()?;
                fit_decimal(unscaled, fraction.len().try_into().ok()?, precision, scale)
            };
            let fitted: Decimal128Array = texts.as_string::<i32>().iter().map(fit).collect();
            Ok(Arc::new(fitted.with_data_type(to.clone())))
        }),
        (A::FixedSizeBinary(16), P::String) if super::types::is_uuid(field) => Box::new(|uuids| {
            let text = |bytes: Option<&[u8]>| Some(Uuid::from_slice(bytes?).ok()?.to_string());
            Ok(Arc::new(uuids.as_fixed_size_binary().iter().map(text).collect::<StringArray>()))
        }),
        (A::Utf8, P::Uuid) => Box::new(|texts| {
            let uuids = texts.as_string::<i32>().iter().map(|text| Uuid::try_parse(text?).ok());
            Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids, 16)?))
        }),
        _ => return None,
    })
}

/// The numbers behind a column of integers, dates or times.
pub(crate) fn raw(column: &ArrayRef) -> Result<Int64Array, ArrowError> {
    if column.data_type().primitive_width() == Some(4) {
        return Ok(cast(column, &DataType::Int32)?.as_primitive::<Int32Type>().unary(i64::from));
    }
    Ok(cast(column, &DataType::Int64)?.as_primitive().clone())
}

fn rescale(times: &ArrayRef, from: TimeUnit, to: TimeUnit) -> Result<Int64Array, ArrowError> {
    let per_second = |unit| match unit {
        TimeUnit::Second => 1_i64,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    };
    let (from, to) = (per_second(from), per_second(to));
    Ok(if to >= from {
        let factor = to / from;
        raw(times)?.unary_opt(|time| time.checked_mul(factor))
    } else {
        let divisor = from / to;
        raw(times)?.unary_opt(|time| (time % divisor == 0).then_some(time / divisor))
    })
}

fn fit_decimal(unscaled: i128, places: i32, precision: u32, scale: u32) -> Option<i128> {
    let shift = i32::try_from(scale).ok()?.checked_sub(places)?;
    let factor = 10_i128.checked_pow(shift.unsigned_abs())?;
    let value = match shift {
        0.. => unscaled.checked_mul(factor)?,
        _ => (unscaled % factor == 0).then_some(unscaled / factor)?,
    };
    (value.unsigned_abs() < 10_u128.checked_pow(precision)?).then_some(value)
}
