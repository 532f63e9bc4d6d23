//! Casts fields, or a whole key or value, to another primitive type.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float32Type, Float64Type};
use arrow_array::{
    Array, ArrayRef, BooleanArray, Float32Array, Float64Array, Int32Array, Int64Array,
    new_null_array,
};
use arrow_schema::DataType;
use frazil_api::{Key, Kind, Refused, Result, Settings};

use crate::java::{number, text};
use crate::shared::{Column, Configure, Draft, Edit, Faults, NULL_DEFAULT, arrays, config};

const SPEC: Key = Key::new(
    "spec",
    Kind::List,
    "Pairs of `field:type`, or one type for the whole key or value. The types are `int8`, \
     `int16`, `int32`, `int64`, `float32`, `float64`, `boolean` and `string`.",
)
.required();

const TARGETS: [(&str, Target); 8] = [
    ("int8", Target::Int(8)),
    ("int16", Target::Int(16)),
    ("int32", Target::Int(32)),
    ("int64", Target::Long),
    ("float32", Target::Float),
    ("float64", Target::Double),
    ("boolean", Target::Boolean),
    ("string", Target::String),
];

#[derive(Clone)]
pub(crate) enum Cast {
    Whole(Target),
    Fields(Vec<(String, Target)>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Target {
    /// With so many bits. The column has 32 in any case.
    Int(u32),
    Long,
    Float,
    Double,
    Boolean,
    String,
}

impl Configure for Cast {
    const KEYS: &'static [Key] = &[SPEC, NULL_DEFAULT];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        let refuse = |message: String| settings.refuse(SPEC.name, message);
        let items = config::some_names(settings, &SPEC)?;
        if let [only] = &items[..]
            && !only.contains(':')
        {
            return Target::parse(only).map(Self::Whole).map_err(refuse);
        }
        let casts = items.iter().map(|item| match item.split_once(':') {
            Some((field, word)) => Ok((field.trim().to_owned(), Target::parse(word.trim())?)),
            None => Err(format!("`{item}` must be `field:type`, or else the only item")),
        });
        // Every item is looked at before the first mistake is returned.
        let casts: Vec<_> = casts.map(|cast| cast.map_err(refuse)).collect();
        Ok(Self::Fields(casts.into_iter().collect::<Result<_, Refused>>()?))
    }
}

impl Edit for Cast {
    fn edit(&self, Draft { payload, faults, .. }: &mut Draft) -> Result<()> {
        match self {
            Self::Whole(target) => target.cast(payload.bare()?, faults)?,
            Self::Fields(casts) => {
                for column in payload.fields()? {
                    if let Some((_, target)) = casts.iter().rfind(|cast| cast.0 == column.name()) {
                        target.cast(column, faults)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Target {
    fn parse(text: &str) -> Result<Self, String> {
        let found = TARGETS.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        let words = TARGETS.map(|(word, _)| word).join(", ");
        found.map(|(_, target)| target).ok_or_else(|| format!("`{text}` is not one of: {words}"))
    }

    fn data_type(self) -> DataType {
        match self {
            Self::Int(_) => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Boolean => DataType::Boolean,
            Self::String => DataType::Utf8,
        }
    }

    fn cast(self, column: &mut Column, faults: &mut Faults) -> Result<()> {
        let is_nested = column.values.data_type().is_nested();
        if arrays::is_uuid(&column.field) || (self == Self::String && !is_nested) {
            let texts = text::render(column)?;
            column.set(Arc::new(texts));
        }
        if column.values.data_type() != &self.data_type() || matches!(self, Self::Int(..32)) {
            let values = self.convert(column, faults);
            column.set(values);
        }
        Ok(())
    }

    fn convert(self, column: &Column, faults: &mut Faults) -> ArrayRef {
        let problem = "is no number, or too large for the type that it is cast to; choose another";
        let reader = reader(column.values.as_ref());
        match (self, reader.as_deref()) {
            (Self::Int(bits), Some(read)) => {
                let range = -(1_i64 << (bits - 1))..1_i64 << (bits - 1);
                faults.convert::<Int32Array, _>(column, problem, |row| {
                    read(row).long().filter(|long| range.contains(long)).map(|long| long as i32)
                })
            }
            (Self::Long, Some(read)) => {
                faults.convert::<Int64Array, _>(column, problem, |row| read(row).long())
            }
            (Self::Float, Some(read)) => {
                faults.convert::<Float32Array, _>(column, problem, |row| read(row).float())
            }
            (Self::Double, Some(read)) => {
                faults.convert::<Float64Array, _>(column, problem, |row| read(row).double())
            }
            (Self::Boolean, Some(read)) => {
                faults.convert::<BooleanArray, _>(column, problem, |row| Some(read(row).boolean()))
            }
            _ => {
                let problem = "cannot be cast: bytes become only strings, and nested types nothing";
                faults.blame_values(column, problem);
                new_null_array(&self.data_type(), column.values.len())
            }
        }
    }
}

/// A value that can become a number or a boolean.
#[derive(Clone, Copy)]
enum Scalar<'a> {
    Integer(i64),
    Real(f64),
    /// The unscaled value, and the scale.
    Decimal(i128, i8),
    Text(&'a str),
}

type Reader<'a> = Box<dyn Fn(usize) -> Scalar<'a> + 'a>;

fn reader<'a>(values: &'a dyn Array) -> Option<Reader<'a>> {
    let read: Reader<'a> = match *values.data_type() {
        DataType::Boolean => {
            let flags = values.as_boolean();
            Box::new(move |row| Scalar::Integer(i64::from(flags.value(row))))
        }
        DataType::Float32 => {
            let floats = values.as_primitive::<Float32Type>();
            Box::new(move |row| Scalar::Real(f64::from(floats.value(row))))
        }
        DataType::Float64 => {
            let floats = values.as_primitive::<Float64Type>();
            Box::new(move |row| Scalar::Real(floats.value(row)))
        }
        DataType::Decimal128(_, scale) => {
            let decimals = values.as_primitive::<Decimal128Type>();
            Box::new(move |row| Scalar::Decimal(decimals.value(row), scale))
        }
        DataType::Utf8 => {
            let texts = values.as_string::<i32>();
            Box::new(move |row| Scalar::Text(texts.value(row)))
        }
        _ => {
            let integers = arrays::integers(values)?;
            Box::new(move |row| Scalar::Integer(integers.value(row)))
        }
    };
    Some(read)
}

impl Scalar<'_> {
    fn long(self) -> Option<i64> {
        match self {
            Self::Integer(integer) => Some(integer),
            Self::Real(real) => number::truncate(real),
            Self::Decimal(unscaled, scale) => {
                let power = 10_i128.checked_pow(u32::from(scale.unsigned_abs()))?;
                let whole = if scale < 0 { unscaled.checked_mul(power)? } else { unscaled / power };
                i64::try_from(whole).ok()
            }
            Self::Text(text) => text.parse().ok(),
        }
    }

    fn float(self) -> Option<f32> {
        match self {
            Self::Integer(integer) => Some(integer as f32),
            Self::Real(real) => {
                let float = real as f32;
                (float.is_finite() == real.is_finite()).then_some(float)
            }
            Self::Decimal(unscaled, scale) => number::parse_float(&scientific(unscaled, scale)),
            Self::Text(text) => number::parse_float(text),
        }
    }

    fn double(self) -> Option<f64> {
        match self {
            Self::Integer(integer) => Some(integer as f64),
            Self::Real(real) => Some(real),
            Self::Decimal(unscaled, scale) => number::parse_float(&scientific(unscaled, scale)),
            Self::Text(text) => number::parse_float(text),
        }
    }

    /// A number loses its fraction first, so 0.5 is false.
    fn boolean(self) -> bool {
        match self {
            Self::Real(real) => real.abs() >= 1.0,
            Self::Text(text) => text.eq_ignore_ascii_case("true"),
            other => other.long() != Some(0),
        }
    }
}

/// Going through text rounds once, where a division would round twice.
fn scientific(unscaled: i128, scale: i8) -> String {
    format!("{unscaled}e{}", -i32::from(scale))
}
