//! Rows as JSON Lines. Arrow's own writer would turn NaN into null, and refuses some maps.

use std::io::{self, Write};

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, RecordBatch, StructArray};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, Field};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use frazil_api::{Error, Result, metadata};
use serde::Serialize;
use uuid::Uuid;

/// Appends the value in one row of a column.
type Encoder<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> io::Result<()> + 'a>;

pub(crate) fn lines(rows: &RecordBatch) -> Result<Vec<u8>> {
    let records = StructArray::from(rows.clone());
    let mut out = Vec::new();
    let encode = object(&records)?;
    for row in 0..rows.num_rows() {
        encode(row, &mut out)
            .map_err(|error| Error::fatal(format!("cannot encode a row: {error}")))?;
        out.push(b'\n');
    }
    Ok(out)
}

fn encoder<'a>(field: &Field, column: &'a dyn Array) -> Result<Encoder<'a>> {
    let is_uuid =
        field.metadata().get(metadata::EXTENSION).is_some_and(|name| name == metadata::UUID);
    let encode: Encoder<'a> = match column.data_type() {
        DataType::Struct(_) => object(column.as_struct())?,
        DataType::List(item) => list(item, column)?,
        DataType::Map(..) => map(column)?,
        DataType::Utf8 => plain(|row| column.as_string::<i32>().value(row)),
        DataType::Binary => plain(|row| STANDARD.encode(column.as_binary::<i32>().value(row))),
        DataType::FixedSizeBinary(16) if is_uuid => {
            plain(|row| Uuid::from_slice(column.as_fixed_size_binary().value(row)).ok())
        }
        DataType::FixedSizeBinary(_) => {
            plain(|row| STANDARD.encode(column.as_fixed_size_binary().value(row)))
        }
        DataType::Float32 => float(|row| column.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => float(|row| column.as_primitive::<Float64Type>().value(row)),
        _ => displayed(column)?,
    };
    let nulls = column.logical_nulls();
    Ok(Box::new(move |row, out| match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
        true => out.write_all(b"null"),
        false => encode(row, out),
    }))
}

fn plain<'a, T: Serialize>(value: impl Fn(usize) -> T + 'a) -> Encoder<'a> {
    Box::new(move |row, out| Ok(serde_json::to_writer(out, &value(row))?))
}

fn float<'a, T: Serialize + Into<f64> + Copy>(value: impl Fn(usize) -> T + 'a) -> Encoder<'a> {
    Box::new(move |row, out| match value(row).into() {
        f64::INFINITY => out.write_all(br#""Infinity""#),
        f64::NEG_INFINITY => out.write_all(br#""-Infinity""#),
        wide if wide.is_nan() => out.write_all(br#""NaN""#),
        _ => Ok(serde_json::to_writer(out, &value(row))?),
    })
}

/// Numbers and booleans as they are, and times as text. A time beyond the calendar stays a number.
fn displayed(column: &dyn Array) -> Result<Encoder<'_>> {
    let texts = ArrayFormatter::try_new(column, &FormatOptions::new())?;
    let ty = column.data_type();
    if ty.is_numeric() || *ty == DataType::Boolean {
        return Ok(Box::new(move |row, out| write!(out, "{}", texts.value(row))));
    }
    Ok(Box::new(move |row, out| match texts.value(row).try_to_string() {
        Ok(text) => Ok(serde_json::to_writer(out, &text)?),
        Err(_) => {
            let number =
                if ty.primitive_width() == Some(4) { DataType::Int32 } else { DataType::Int64 };
            let raw = arrow_cast::cast(&column.slice(row, 1), &number).map_err(io::Error::other)?;
            displayed(&raw).map_err(io::Error::other)?(0, out)
        }
    }))
}

fn object(records: &StructArray) -> Result<Encoder<'_>> {
    let members = records.fields().iter().zip(records.columns()).map(|(field, column)| {
        Ok((
            format!("{}:", serde_json::Value::from(field.name().as_str())),
            encoder(field, column)?,
        ))
    });
    let members: Vec<_> = members.collect::<Result<_>>()?;
    Ok(Box::new(move |row, out| {
        each(out, b"{}", &members, |(name, encode), out| {
            out.write_all(name.as_bytes()).and_then(|()| encode(row, out))
        })
    }))
}

fn list<'a>(item: &Field, column: &'a dyn Array) -> Result<Encoder<'a>> {
    let lists = column.as_list::<i32>();
    let encode = encoder(item, lists.values())?;
    let ends = lists.value_offsets();
    Ok(Box::new(move |row, out| {
        each(out, b"[]", ends[row] as usize..ends[row + 1] as usize, &encode)
    }))
}

/// A key that is no string becomes its JSON text.
fn map(column: &dyn Array) -> Result<Encoder<'_>> {
    let maps = column.as_map();
    let fields = column.as_map().entries().fields();
    let key = encoder(&fields[0], maps.keys())?;
    let value = encoder(&fields[1], maps.values())?;
    let entry = move |at: usize, out: &mut Vec<u8>| {
        let start = out.len();
        key(at, out)?;
        if out[start] != b'"' {
            let text = out.split_off(start);
            serde_json::to_writer(&mut *out, &String::from_utf8_lossy(&text))?;
        }
        out.push(b':');
        value(at, out)
    };
    let ends = maps.value_offsets();
    Ok(Box::new(move |row, out| {
        each(out, b"{}", ends[row] as usize..ends[row + 1] as usize, &entry)
    }))
}

fn each<T>(
    out: &mut Vec<u8>,
    [open, close]: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    encode: impl Fn(T, &mut Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    out.push(*open);
    for (at, item) in items.into_iter().enumerate() {
        out.extend((at > 0).then_some(b','));
        encode(item, out)?;
    }
    out.write_all(&[*close])
}
