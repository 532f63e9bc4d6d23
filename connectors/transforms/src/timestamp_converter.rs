//! Converts between text, numbers, dates, times and timestamps, by way of milliseconds since 1970.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, Time32MillisecondType};
use arrow_array::{Array, ArrayRef, Date32Array, Int64Array};
use arrow_schema::{DataType, TimeUnit};
use frazil_api::{Error, Key, Kind, Refused, Result, Settings};

use crate::java::date::{self, DAY, DatePattern};
use crate::shared::{Column, Configure, Draft, Edit, Faults, NULL_DEFAULT, arrays};

const FIELD: Key = Key::new(
    "field",
    Kind::String,
    "The top-level field to convert. Without it, the whole key or value is converted.",
);
const TARGET: Key = Key::new(
    "target.type",
    Kind::String,
    "What it becomes: `string`, `unix`, `Date`, `Time` or `Timestamp`.",
)
.required();
const FORMAT: Key = Key::new(
    "format",
    Kind::String,
    "The `SimpleDateFormat` pattern with which strings are read and written, in UTC.",
);
const PRECISION: Key = Key::new(
    "unix.precision",
    Kind::String,
    "The unit in which plain numbers are read and written: `seconds`, `milliseconds`, \
     `microseconds` or `nanoseconds`.",
)
.or("milliseconds");

const TARGETS: [(&str, Target); 5] = [
    ("string", Target::String),
    ("unix", Target::Unix),
    ("Date", Target::Date),
    ("Time", Target::Time),
    ("Timestamp", Target::Timestamp),
];
const UNITS: [(&str, TimeUnit); 4] = [
    ("seconds", TimeUnit::Second),
    ("milliseconds", TimeUnit::Millisecond),
    ("microseconds", TimeUnit::Microsecond),
    ("nanoseconds", TimeUnit::Nanosecond),
];

const OUT_OF_RANGE: &str = "is too far from 1970 to be converted; check unix.precision";

#[derive(Clone)]
pub(crate) struct TimestampConverter {
    field: Option<String>,
    target: Target,
    pattern: Option<DatePattern>,
    unit: TimeUnit,
}

#[derive(Clone, Copy)]
enum Target {
    String,
    Unix,
    Date,
    Time,
    Timestamp,
}

impl Configure for TimestampConverter {
    const KEYS: &'static [Key] = &[FIELD, TARGET, FORMAT, PRECISION, NULL_DEFAULT];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        let target = settings.choice(&TARGET, &TARGETS);
        let pattern = settings.parse(&FORMAT, DatePattern::parse);
        let unit = settings.choice(&PRECISION, &UNITS);
        let (target, pattern) = (target?, pattern?);
        let is_written = matches!(target, Target::String);
        if is_written && pattern.is_none() {
            return Err(settings.refuse(FORMAT.name, "must be set if target.type is string"));
        }
        if !is_written && pattern.as_ref().is_some_and(|pattern| !pattern.can_read()) {
            let mistake = "cannot read G, Y, w, W, D, F or u; the year is `y`, and the day `d`";
            return Err(settings.refuse(FORMAT.name, mistake));
        }
        Ok(Self { field: settings.text(&FIELD).map(str::to_owned), target, pattern, unit: unit? })
    }
}

impl Edit for TimestampConverter {
    fn edit(&self, Draft { payload, faults, .. }: &mut Draft) -> Result<()> {
        let column = match &self.field {
            Some(name) => payload.find(name)?,
            None => Some(payload.bare()?),
        };
        if let Some(column) = column {
            let millis = Column::new(column.name(), self.read(column, faults)?, true);
            column.set(self.write(&millis, faults)?);
        }
        Ok(())
    }
}

impl TimestampConverter {
    /// The column's milliseconds, as 64-bit integers.
    fn read(&self, column: &Column, faults: &mut Faults) -> Result<ArrayRef> {
        if let Some(texts) = column.values.as_string_opt::<i32>() {
            let problem = "is no time in the pattern of the setting `format`; correct that";
            let read = |row: usize| self.pattern.as_ref()?.read(texts.value(row));
            return Ok(faults.convert::<Int64Array, _>(column, problem, read));
        }
        let (factor, divisor) = match *column.values.data_type() {
            DataType::Int64 => in_millis(self.unit),
            DataType::Date32 => (DAY, 1),
            DataType::Time32(unit) | DataType::Time64(unit) | DataType::Timestamp(unit, _) => {
                in_millis(unit)
            }
            _ => return Err(no_time(column)),
        };
        rescale(column, factor, divisor, faults)
    }

    fn write(&self, column: &Column, faults: &mut Faults) -> Result<ArrayRef> {
        let millis = column.values.as_primitive::<Int64Type>();
        match self.target {
            Target::String => {
                let texts = arrays::strings(millis, |out, row| {
                    match (&self.pattern, date::moment(millis.value(row))) {
                        (Some(pattern), Some(moment)) => pattern.write(out, moment),
                        _ => faults.blame(row, column, OUT_OF_RANGE),
                    }
                })?;
                Ok(Arc::new(texts))
            }
            Target::Unix => {
                let (divisor, factor) = in_millis(self.unit);
                rescale(column, factor, divisor, faults)
            }
            Target::Date => {
                let days = |row: usize| i32::try_from(millis.value(row).div_euclid(DAY)).ok();
                Ok(faults.convert::<Date32Array, _>(column, OUT_OF_RANGE, days))
            }
            Target::Time => {
                let time_of_day = |millis: i64| millis.rem_euclid(DAY) as i32;
                Ok(Arc::new(millis.unary::<_, Time32MillisecondType>(time_of_day)))
            }
            Target::Timestamp => arrays::retyped(millis, arrays::timestamp_type()),
        }
    }
}

/// The length of a unit in milliseconds, as a fraction.
fn in_millis(unit: TimeUnit) -> (i64, i64) {
    match unit {
        TimeUnit::Second => (1000, 1),
        TimeUnit::Millisecond => (1, 1),
        TimeUnit::Microsecond => (1, 1000),
        TimeUnit::Nanosecond => (1, 1_000_000),
    }
}

/// Changes the unit of a column's numbers. Like Java, it rounds towards 1970.
fn rescale(column: &Column, factor: i64, divisor: i64, faults: &mut Faults) -> Result<ArrayRef> {
    let numbers = arrays::integers(column.values.as_ref()).ok_or_else(|| no_time(column))?;
    if factor == divisor {
        return Ok(Arc::new(numbers));
    }
    let rescaled = |row: usize| numbers.value(row).checked_mul(factor).map(|more| more / divisor);
    Ok(faults.convert::<Int64Array, _>(column, OUT_OF_RANGE, rescaled))
}

fn no_time(column: &Column) -> Error {
    Error::record(format!(
        "field {} is no string, int64, date, time or timestamp; change its type with Cast first",
        column.name()
    ))
}
