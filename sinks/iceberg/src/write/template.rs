//! The text that a template makes of each row.

use std::borrow::Cow;

use arrow_array::cast::AsArray;
use arrow_array::{Array, StringArray};
use arrow_schema::DataType;
use frazil_api::{Batch, Error, Result, metadata};
use uuid::Uuid;

use crate::config::{Segment, Template};
use crate::schema::{Rules, is_uuid};

/// A template, made ready for one batch.
pub(super) struct Texts<'a> {
    batch: &'a Batch,
    /// An error holds for every row.
    parts: Result<Vec<Part<'a>>>,
    text: String,
}

enum Part<'a> {
    Fixed(Cow<'a, str>),
    Column(&'a str, StringArray),
    Header(&'a str),
}

impl<'a> Texts<'a> {
    pub(super) fn new(template: &'a Template, batch: &'a Batch, rules: Rules) -> Self {
        let has_namespace = template.dots() > 0;
        let parts = template.segments.iter().map(|segment| {
            Ok(match segment {
                Segment::Text(text) => Part::Fixed(text.into()),
                Segment::Topic if has_namespace => {
                    Part::Fixed(batch.topic().replace('.', "_").into())
                }
                Segment::Topic => Part::Fixed(Cow::Borrowed(batch.topic())),
                Segment::Record => {
                    let name = batch.values().schema_ref().metadata().get(metadata::RECORD);
                    let name = name
                        .filter(|name| !name.is_empty())
                        .ok_or_else(|| unroutable("its value is not a named record"))?;
                    let short = name.rsplit('.').next().filter(|_| has_namespace);
                    Part::Fixed(short.unwrap_or(name).into())
                }
                Segment::Field(path) => Part::Column(path, column(batch, path, rules)?),
                Segment::Header(name) => Part::Header(name),
            })
        });
        Self { batch, parts: parts.collect(), text: String::new() }
    }

    #[inline]
    pub(super) fn of(&mut self, row: usize) -> Result<&str> {
        self.text.clear();
        for part in self.parts.as_ref().map_err(Error::clone)? {
            self.text.push_str(match part {
                Part::Fixed(text) => text,
                Part::Column(_, values) if values.is_valid(row) => values.value(row),
                Part::Column(path, _) => return Err(unroutable(format!("field {path} is null"))),
                Part::Header(name) => {
                    let value = self.batch.header(row, name);
                    let text = value.and_then(|value| str::from_utf8(value).ok());
                    text.ok_or_else(|| unroutable(format!("header {name} is missing or not text")))?
                }
            });
        }
        Ok(&self.text)
    }
}

/// The values at a dotted path, as text. A tombstone has none but those of its key.
fn column(batch: &Batch, path: &str, rules: Rules) -> Result<StringArray> {
    let record = if batch.is_tombstones() { batch.keys().ok() } else { Some(batch.values()) };
    let found = record.and_then(|record| rules.field(&record.clone().into(), path));
    let (field, values) = found.ok_or_else(|| match batch.is_tombstones() {
        true => unroutable(format!("it is a tombstone whose key has no field {path}")),
        false => unroutable(format!("it has no field {path}")),
    })?;
    if let Some(uuids) = values.as_fixed_size_binary_opt().filter(|_| is_uuid(&field)) {
        return Ok(uuids.iter().map(|id| Some(Uuid::from_slice(id?).ok()?.to_string())).collect());
    }
    let texts = arrow_cast::cast(&values, &DataType::Utf8).ok();
    let texts = texts.filter(|_| !values.data_type().is_nested());
    let texts = texts.ok_or_else(|| unroutable(format!("field {path} has no form as text")))?;
    Ok(texts.as_string::<i32>().clone())
}

fn unroutable(why: impl std::fmt::Display) -> Error {
    Error::record(format!("cannot be routed: {why}"))
}
