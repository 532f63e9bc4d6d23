//! Any value as the text that Connect gives it in a header or a cast.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float32Type, Float64Type};
use arrow_array::{Array, StringArray};
use arrow_schema::{DataType, Field};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use frazil_api::{Error, Result};

use super::{date, number, push};
use crate::shared::{Column, arrays};

/// Writes the value of a row. Types are looked at once, when it is made.
type Writer<'a> = Box<dyn Fn(&mut String, usize) + 'a>;

/// The text of each value. Nulls stay null.
pub(crate) fn render(column: &Column) -> Result<StringArray> {
    if let Some(texts) = column.values.as_string_opt::<i32>() {
        return Ok(texts.clone());
    }
    let values = column.values.as_ref();
    arrays::strings(values, writer(&column.field, values)?)
}

fn writer<'a>(field: &Field, values: &'a dyn Array) -> Result<Writer<'a>> {
    let write: Writer<'a> = match values.data_type() {
        DataType::Boolean => {
            let flags = values.as_boolean();
            Box::new(move |out, row| push(out, flags.value(row)))
        }
        DataType::Float32 => {
            let floats = values.as_primitive::<Float32Type>();
            Box::new(move |out, row| number::write_float(out, floats.value(row)))
        }
        DataType::Float64 => {
            let floats = values.as_primitive::<Float64Type>();
            Box::new(move |out, row| number::write_float(out, floats.value(row)))
        }
        &DataType::Decimal128(_, scale) => {
            let decimals = values.as_primitive::<Decimal128Type>();
            Box::new(move |out, row| number::write_decimal(out, decimals.value(row), scale))
        }
        DataType::Utf8 => {
            let texts = values.as_string::<i32>();
            Box::new(move |out, row| write_escaped(out, texts.value(row)))
        }
        DataType::Binary => {
            let bytes = values.as_binary::<i32>();
            Box::new(move |out, row| STANDARD.encode_string(bytes.value(row), out))
        }
        DataType::FixedSizeBinary(_) if arrays::is_uuid(field) => {
            let bytes = values.as_fixed_size_binary();
            Box::new(move |out, row| write_uuid(out, bytes.value(row)))
        }
        DataType::FixedSizeBinary(_) => {
            let bytes = values.as_fixed_size_binary();
            Box::new(move |out, row| STANDARD.encode_string(bytes.value(row), out))
        }
        DataType::List(element) => {
            let lists = values.as_list::<i32>();
            let element = inner(element, lists.values().as_ref())?;
            Box::new(move |out, row| {
                write_items(out, ['[', ']'], span(lists.value_offsets(), row), &element);
            })
        }
        DataType::Map(..) => {
            let maps = values.as_map();
            let fields = maps.entries().fields();
            let key = inner(&fields[0], maps.keys().as_ref())?;
            let value = inner(&fields[1], maps.values().as_ref())?;
            Box::new(move |out, row| {
                write_items(out, ['{', '}'], span(maps.value_offsets(), row), |out, entry| {
                    key(out, entry);
                    out.push(':');
                    value(out, entry);
                });
            })
        }
        DataType::Struct(fields) => {
            let members = fields.iter().zip(values.as_struct().columns());
            let members = members.map(|(field, values)| inner(field, values.as_ref()));
            let members = members.collect::<Result<Vec<_>>>()?;
            Box::new(move |out, row| {
                write_items(out, ['{', '}'], 0..members.len(), |out, at| {
                    out.push('"');
                    write_escaped(out, fields[at].name());
                    out.push_str("\":");
                    members[at](out, row);
                });
            })
        }
        other => {
            let unknown = || Error::record(format!("field {} has no text", field.name()));
            let numbers = arrays::integers(values).ok_or_else(unknown)?;
            let unit = if other == &DataType::Date32 { date::DAY } else { 1 };
            if arrays::is_connect_time(other) {
                Box::new(move |out, row| date::write_iso(out, numbers.value(row) * unit))
            } else {
                Box::new(move |out, row| push(out, numbers.value(row)))
            }
        }
    };
    Ok(write)
}

/// The writer of a value inside another: there nulls are written, and strings and bytes quoted.
fn inner<'a>(field: &Field, values: &'a dyn Array) -> Result<Writer<'a>> {
    let write = writer(field, values)?;
    let quote = match values.data_type() {
        DataType::Utf8 | DataType::Binary | DataType::FixedSizeBinary(_) => "\"",
        _ => "",
    };
    Ok(Box::new(move |out: &mut String, row: usize| {
        if values.is_null(row) {
            out.push_str("null");
        } else {
            out.push_str(quote);
            write(out, row);
            out.push_str(quote);
        }
    }))
}

fn span(offsets: &[i32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn write_items(
    out: &mut String,
    [open, close]: [char; 2],
    items: Range<usize>,
    write: impl Fn(&mut String, usize),
) {
    out.push(open);
    for (count, item) in items.enumerate() {
        if count > 0 {
            out.push(',');
        }
        write(out, item);
    }
    out.push(close);
}

fn write_escaped(out: &mut String, text: &str) {
    for letter in text.chars() {
        if matches!(letter, '\\' | '"') {
            out.push('\\');
        }
        out.push(letter);
    }
}

fn write_uuid(out: &mut String, bytes: &[u8]) {
    for (at, byte) in bytes.iter().enumerate() {
        if matches!(at, 4 | 6 | 8 | 10) {
            out.push('-');
        }
        push(out, format_args!("{byte:02x}"));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::types::Int32Type;
    use arrow_array::{BinaryArray, Date32Array, ListArray};

    use super::*;

    #[test]
    fn a_struct_reads_like_json_but_for_its_dates() {
        let list = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None])]);
        let members = [
            Column::new("a", Arc::new(StringArray::from(vec!["say \"hi\""])), false),
            Column::new("b", Arc::new(list), false),
            Column::new("c", Arc::new(BinaryArray::from_iter_values([[1_u8, 2]])), false),
            Column::new("d", Arc::new(Date32Array::from(vec![1])), false),
        ];
        let record = Column::new("value", Column::nest(&members, 1).unwrap(), false);
        let expected = r#"{"a":"say \"hi\"","b":[1,null],"c":"AQI=","d":1970-01-02}"#;
        assert_eq!(render(&record).unwrap().value(0), expected);
    }
}
