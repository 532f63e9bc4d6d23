//! Writes a recursive value as JSON, since no table can hold a type that contains itself.

use std::fmt::Display;
use std::io::Write;

use uuid::Uuid;

use super::cursor::{Cursor, Fault};
use super::decimal;
use crate::schema::{Branch, Schema, Type};

/// The deepest that the values of a recursive type may nest.
const MAX_DEPTH: usize = 1000;

pub(super) fn write_record(
    schema: &Schema,
    record: usize,
    cursor: &mut Cursor<'_>,
    out: &mut Vec<u8>,
) -> Result<(), Fault> {
    let paid = out.len();
    JsonWriter { schema, cursor, out, paid }.value(&Type::Record(record), 0)
}

struct JsonWriter<'w, 'a> {
    schema: &'w Schema,
    cursor: &'w mut Cursor<'a>,
    out: &'w mut Vec<u8>,
    /// How much of `out` has been charged to the record's memory limit.
    paid: usize,
}

impl JsonWriter<'_, '_> {
    fn value(&mut self, ty: &Type, depth: usize) -> Result<(), Fault> {
        if depth > MAX_DEPTH {
            return Err(Fault::new(format_args!("the value nests more than {MAX_DEPTH} deep")));
        }
        match ty {
            Type::Record(record) => {
                self.out.push(b'{');
                for field in &self.schema.records[*record].fields {
                    self.key(&field.name);
                    self.value(&field.ty, depth + 1)?;
                    self.out.push(b',');
                }
                self.close(b'}');
            }
            Type::Array(items) => self.blocks(items, false, depth + 1)?,
            Type::Map(values) => self.blocks(values, true, depth + 1)?,
            Type::Union(branches) => self.union(branches, depth)?,
            scalar => self.scalar(scalar)?,
        }
        let unpaid = self.out.len() - std::mem::replace(&mut self.paid, self.out.len());
        self.cursor.spend(unpaid)
    }

    fn blocks(&mut self, item: &Type, is_map: bool, depth: usize) -> Result<(), Fault> {
        self.out.push(if is_map { b'{' } else { b'[' });
        while let count @ 1.. = self.cursor.block(8)? {
            for _ in 0..count {
                if is_map {
                    let key = self.cursor.str()?;
                    self.key(key);
                }
                self.value(item, depth)?;
                self.out.push(b',');
            }
        }
        self.close(if is_map { b'}' } else { b']' });
        Ok(())
    }

    /// As in a table, only a union of several real types names its branch.
    fn union(&mut self, branches: &[Branch], depth: usize) -> Result<(), Fault> {
        let chosen = &branches[self.cursor.choice(branches.len())?];
        if chosen.is_null() || branches.iter().filter(|branch| !branch.is_null()).count() == 1 {
            return self.value(&chosen.ty, depth);
        }
        self.out.push(b'{');
        self.key(&chosen.name);
        self.value(&chosen.ty, depth + 1)?;
        self.out.push(b'}');
        Ok(())
    }

    fn scalar(&mut self, ty: &Type) -> Result<(), Fault> {
        let (cursor, out) = (&mut *self.cursor, &mut *self.out);
        match ty {
            Type::Boolean => bare(out, cursor.boolean()?),
            Type::Int(_) => bare(out, cursor.int()?),
            Type::Long(_) => bare(out, cursor.long()?),
            Type::Float => float(out, f32::from_le_bytes(cursor.array()?).into()),
            Type::Double => float(out, f64::from_le_bytes(cursor.array()?)),
            Type::String | Type::UuidString | Type::ZonedTimestamp => quoted(out, cursor.str()?),
            Type::Enum(symbols) => quoted(out, &symbols[cursor.choice(symbols.len())?]),
            Type::Bytes => latin1(out, cursor.bytes()?),
            Type::Fixed(size) => latin1(out, cursor.take(*size)?),
            Type::UuidFixed => bare(out, format_args!("\"{}\"", Uuid::from_bytes(cursor.array()?))),
            Type::Duration => {
                let mut part = || cursor.array().map(u32::from_le_bytes);
                let months = part()?;
                let days = part()?;
                let millis = part()?;
                bare(out, format_args!(r#"{{"months":{months},"days":{days},"millis":{millis}}}"#));
            }
            Type::Decimal(_) | Type::VariableDecimal => {
                out.push(b'"');
                match ty {
                    Type::Decimal(decimal) => decimal::write_fixed_scale(*decimal, cursor, out)?,
                    _ => decimal::write_variable_scale(cursor, out)?,
                }
                out.push(b'"');
            }
            _ => bare(out, "null"),
        }
        Ok(())
    }

    fn key(&mut self, name: &str) {
        quoted(self.out, name);
        self.out.push(b':');
    }

    /// Ends an object or array, in place of the comma after its last member.
    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|byte| *byte == b',');
        self.out.push(bracket);
    }
}

// Writing to a vector cannot fail.

fn bare(out: &mut Vec<u8>, value: impl Display) {
    let _ = write!(out, "{value}");
}

fn quoted(out: &mut Vec<u8>, text: &str) {
    let _ = serde_json::to_writer(out, text);
}

/// Avro's own JSON form of bytes: one code point for each.
fn latin1(out: &mut Vec<u8>, bytes: &[u8]) {
    quoted(out, &bytes.iter().copied().map(char::from).collect::<String>());
}

/// JSON has no numbers that are not finite, so those become strings.
fn float(out: &mut Vec<u8>, value: f64) {
    match value {
        f64::INFINITY => quoted(out, "Infinity"),
        f64::NEG_INFINITY => quoted(out, "-Infinity"),
        _ if value.is_nan() => quoted(out, "NaN"),
        _ => bare(out, format_args!("{value:?}")),
    }
}
