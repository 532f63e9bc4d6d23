//! The three transforms that add and drop headers.

use std::sync::Arc;

use arrow_array::BinaryArray;
use frazil_api::{Batch, Key, Kind, Refused, Rejects, Result, Settings, Transform};

use crate::java::{number, text};
use crate::shared::{Configure, Draft, Edit, NULL_DEFAULT, arrays, config};

const FIELDS: Key =
    Key::new("fields", Kind::List, "The top-level fields that become headers.").required();
const HEADERS: Key =
    Key::new("headers", Kind::List, "The header's name for each of the fields.").required();
const OPERATION: Key =
    Key::new("operation", Kind::String, "`copy` keeps the fields, and `move` removes them.")
        .required();

/// Makes headers of fields.
#[derive(Clone)]
pub(crate) struct HeaderFrom {
    fields: Vec<String>,
    headers: Vec<String>,
    is_move: bool,
}

impl Configure for HeaderFrom {
    const KEYS: &'static [Key] = &[FIELDS, HEADERS, OPERATION, NULL_DEFAULT];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        let fields = config::some_names(settings, &FIELDS);
        let headers = config::some_names(settings, &HEADERS);
        let is_move = settings.choice(&OPERATION, &[("move", true), ("copy", false)]);
        let (fields, headers) = (fields?, headers?);
        if fields.len() != headers.len() {
            return Err(settings.refuse(HEADERS.name, "must have one name for each of the fields"));
        }
        Ok(Self { fields, headers, is_move: is_move? })
    }
}

impl Edit for HeaderFrom {
    const NEEDS_INPUT: bool = true;

    fn edit(&self, Draft { batch, payload, .. }: &mut Draft) -> Result<()> {
        for (field, header) in self.fields.iter().zip(&self.headers) {
            let values = match payload.lookup(field)? {
                Some(column) => BinaryArray::from(text::render(&column)?),
                None => BinaryArray::new_null(batch.len()),
            };
            *batch = batch.clone().with_header(header.as_str(), values)?;
        }
        if self.is_move {
            payload.fields()?.retain(|column| !self.fields.contains(column.field.name()));
        }
        Ok(())
    }
}

const HEADER: Key = Key::new("header", Kind::String, "The name of the new header.").required();
const LITERAL: Key =
    Key::new("value.literal", Kind::String, "Its value. `null` gives it none.").required();

/// Gives every record the same header.
#[derive(Clone)]
pub(crate) struct InsertHeader {
    name: Arc<str>,
    value: Option<String>,
}

impl Configure for InsertHeader {
    const KEYS: &'static [Key] = &[HEADER, LITERAL];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        let name = settings.required(&HEADER);
        let literal = config::maybe_empty(settings, &LITERAL);
        let (name, literal) = (name?, literal?);
        let value = respelled(literal).unwrap_or_else(|| literal.to_owned());
        Ok(Self { name: Arc::from(name), value: (literal != "null").then_some(value) })
    }
}

impl Transform for InsertHeader {
    fn apply(&mut self, batch: Batch, _: &mut dyn Rejects) -> Result<Vec<Batch>> {
        let values = match &self.value {
            Some(text) => BinaryArray::from(arrays::repeated(text, batch.len())?),
            None => BinaryArray::new_null(batch.len()),
        };
        Ok(vec![batch.with_header(self.name.clone(), values)?])
    }

    fn takes_tombstones(&self) -> bool {
        true
    }
}

/// Connect reads a literal as an integer or a 32-bit float if it can, and writes that. This is the
/// outcome, provided that it is the same number.
fn respelled(literal: &str) -> Option<String> {
    if let Ok(integer) = literal.parse::<i64>() {
        return Some(integer.to_string());
    }
    // Beyond this, a double would hide that digits were lost.
    let real = literal.parse::<f64>().ok().filter(|real| real.abs() < 1e15)?;
    if real.fract() == 0.0 {
        return Some((real as i64).to_string());
    }
    let mut text = String::new();
    number::write_float(&mut text, real as f32);
    (text.parse::<f64>() == Ok(real)).then_some(text)
}

const DROPPED: Key =
    Key::new("headers", Kind::List, "The names of the headers to remove.").required();

/// Removes headers by name.
#[derive(Clone)]
pub(crate) struct DropHeaders(Vec<String>);

impl Configure for DropHeaders {
    const KEYS: &'static [Key] = &[DROPPED];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        config::some_names(settings, &DROPPED).map(Self)
    }
}

impl Transform for DropHeaders {
    fn apply(&mut self, batch: Batch, _: &mut dyn Rejects) -> Result<Vec<Batch>> {
        Ok(vec![self.0.iter().fold(batch, |batch, name| batch.without_header(name.as_str()))])
    }

    fn takes_tombstones(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_is_respelled_only_as_the_same_number() {
        for (literal, expected) in [("007", "7"), ("1.0", "1"), ("1e3", "1000"), ("1.50", "1.5")] {
            assert_eq!(respelled(literal).as_deref(), Some(expected));
        }
        for literal in ["3.14159265358", "99999999999999999999", "12:30", "NaN", ""] {
            assert_eq!(respelled(literal), None, "{literal}");
        }
    }
}
