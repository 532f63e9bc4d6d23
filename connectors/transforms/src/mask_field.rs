//! Hides the values of fields. Nulls stay null.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, Decimal128Array, Float32Array, Float64Array, Int32Array, Int64Array,
    make_array, new_null_array,
};
use arrow_schema::DataType;
use frazil_api::{Key, Kind, Refused, Result, Settings};

use crate::java::number;
use crate::shared::{Configure, Draft, Edit, NULL_DEFAULT, arrays, config};

const FIELDS: Key = Key::new("fields", Kind::List, "The top-level fields to mask.").required();
const REPLACEMENT: Key = Key::new(
    "replacement",
    Kind::String,
    "What they hold instead, if they are strings or numbers. Without it they become empty, zero, \
     false or the start of 1970.",
);

#[derive(Clone)]
pub(crate) struct MaskField {
    fields: Vec<String>,
    replacement: Option<String>,
}

impl Configure for MaskField {
    const KEYS: &'static [Key] = &[FIELDS, REPLACEMENT, NULL_DEFAULT];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        let replacement = settings.text(&REPLACEMENT).map(str::to_owned);
        Ok(Self { fields: config::some_names(settings, &FIELDS)?, replacement })
    }
}

impl Edit for MaskField {
    const NEEDS_INPUT: bool = true;

    fn edit(&self, Draft { batch, payload, faults }: &mut Draft) -> Result<()> {
        if payload.is_schemaless() && self.replacement.is_none() {
            // An object becomes an empty one, which has no column.
            payload.fields()?.retain(|column| {
                let is_object = matches!(column.field.data_type(), DataType::Struct(_));
                !is_object || !self.fields.contains(column.field.name())
            });
        }
        for name in &self.fields {
            let Some(column) = payload.find(name)? else { continue };
            // Connect has a UUID as a string, and its mask need not be one.
            let is_uuid = arrays::is_uuid(&column.field);
            let data_type = if is_uuid { DataType::Utf8 } else { column.field.data_type().clone() };
            let (mask, problem) = match &self.replacement {
                Some(text) => (
                    replacement(text, &data_type, batch.len())?,
                    "cannot hold the replacement; mask it without one",
                ),
                None => (
                    blank(&data_type, batch.len())?,
                    "cannot be masked, being bytes or a struct; exclude it with ReplaceField",
                ),
            };
            match mask {
                Some(mask) => {
                    let masked = arrays::null_where(mask, column.values.as_ref())?;
                    column.set(masked);
                }
                None => faults.blame_values(column, problem),
            }
        }
        Ok(())
    }
}

/// Zeros, or whatever else the type has for nothing.
fn blank(data_type: &DataType, rows: usize) -> Result<Option<ArrayRef>> {
    if matches!(data_type, DataType::Binary | DataType::FixedSizeBinary(_) | DataType::Struct(_)) {
        return Ok(None);
    }
    // Arrow puts zeros and empty ranges behind the nulls that it makes.
    let zeroed = new_null_array(data_type, rows).to_data();
    Ok(Some(make_array(zeroed.into_builder().nulls(None).build()?)))
}

/// The replacement in every row, if the type can hold it.
fn replacement(text: &str, data_type: &DataType, rows: usize) -> Result<Option<ArrayRef>> {
    if data_type == &DataType::Utf8 {
        return Ok(Some(Arc::new(arrays::repeated(text, rows)?)));
    }
    let numbers = numbers(text, data_type, rows);
    numbers.map(|numbers| arrays::retyped(numbers.as_ref(), data_type.clone())).transpose()
}

/// The same as numbers of the type's width.
fn numbers(text: &str, data_type: &DataType, rows: usize) -> Option<ArrayRef> {
    let long = text.parse::<i64>().ok().or_else(|| number::truncate(number::parse_float(text)?));
    let numbers: ArrayRef = match *data_type {
        _ if arrays::is_connect_time(data_type) => return None,
        DataType::Int32 => Arc::new(Int32Array::from_value(i32::try_from(long?).ok()?, rows)),
        DataType::Int64 | DataType::Time64(_) | DataType::Timestamp(..) => {
            Arc::new(Int64Array::from_value(long?, rows))
        }
        DataType::Float32 => {
            Arc::new(Float32Array::from_value(number::parse_float::<f32>(text)?, rows))
        }
        DataType::Float64 => {
            Arc::new(Float64Array::from_value(number::parse_float::<f64>(text)?, rows))
        }
        DataType::Decimal128(precision, scale) => {
            let unscaled = number::parse_decimal(text, precision, scale)?;
            Arc::new(Decimal128Array::from_value(unscaled, rows))
        }
        _ => return None,
    };
    Some(numbers)
}
