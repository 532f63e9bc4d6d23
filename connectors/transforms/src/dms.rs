//! Unwraps the messages of AWS Database Migration Service into rows, each with a `_cdc` struct.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, StringArray, StructArray};
use frazil_api::{Batch, Error, Key, Refused, Rejects, Result, Settings, Transform};

use crate::shared::{Column, Configure, Payload, arrays, is_schemaless, reject_all};

#[derive(Clone)]
pub(crate) struct Dms;

impl Configure for Dms {
    const KEYS: &'static [Key] = &[];

    fn configure(_: &Settings) -> Result<Self, Refused> {
        Ok(Self)
    }
}

impl Transform for Dms {
    fn apply(&mut self, batch: Batch, rejects: &mut dyn Rejects) -> Result<Vec<Batch>> {
        let parts = member(&batch, "data").zip(member(&batch, "metadata"));
        let is_record = Payload::of(batch.values()).fields().is_ok();
        if !is_record || (parts.is_none() && !is_schemaless(batch.values())) {
            let reason = Error::record("it is no DMS message; read the topic as schemaless JSON");
            return reject_all(&batch, &reason, rejects);
        }
        // Messages without a row are about tables and tasks. They are dropped.
        let Some((data, facts)) = parts else {
            return Ok(Vec::new());
        };
        let operations = texts(facts, "operation");
        let mut keep = Vec::new();
        for (row, &index) in batch.indexes().iter().enumerate() {
            let has_row = data.is_valid(row) && facts.is_valid(row);
            keep.push(has_row && operations.is_valid(row));
            if has_row && operations.is_null(row) {
                let reason = Error::record("it is no DMS message: it lacks metadata.operation");
                rejects.reject(index as usize, reason)?;
            }
        }
        if !keep.contains(&true) {
            return Ok(Vec::new());
        }
        Ok(vec![unwrap(batch.filter(&BooleanArray::from(keep))?)?])
    }
}

fn unwrap(batch: Batch) -> Result<Batch> {
    let mut payload = Payload::of(batch.values());
    let data = payload.field("data")?;
    let facts = payload.field("metadata")?;
    let mut fields = data.members()?.unwrap_or_default();
    fields.retain(|column| column.name() != "_cdc");
    fields.push(cdc(facts.values.as_struct())?);
    payload.set_fields(fields);
    let values = payload.into_columns(batch.len())?;
    batch.with_values(values)
}

/// Its members are optional, like every field of schemaless JSON.
fn cdc(facts: &StructArray) -> Result<Column> {
    let operations = texts(facts, "operation");
    let ops = operations.iter().map(|operation| match operation {
        Some("update") => "U",
        Some("delete") => "D",
        _ => "I",
    });
    let schemas = texts(facts, "schema-name");
    let tables = texts(facts, "table-name");
    let sources = arrays::strings(facts, |out, row| {
        out.extend([or_null(&schemas, row), ".", or_null(&tables, row)]);
    })?;
    let mut members = vec![Column::new("op", Arc::new(StringArray::from_iter_values(ops)), true)];
    if let Some(times) = facts.column_by_name("timestamp") {
        members.push(Column::new("ts", times.clone(), true));
    }
    members.push(Column::new("source", Arc::new(sources), true));
    Ok(Column::new("_cdc", Column::nest(&members, facts.len())?, true))
}

fn member<'a>(batch: &'a Batch, name: &str) -> Option<&'a StructArray> {
    batch.values().column_by_name(name)?.as_struct_opt()
}

/// A member that holds strings, or else nulls.
fn texts(facts: &StructArray, name: &str) -> StringArray {
    let texts = facts.column_by_name(name).and_then(|texts| texts.as_string_opt::<i32>());
    texts.cloned().unwrap_or_else(|| StringArray::new_null(facts.len()))
}

fn or_null(texts: &StringArray, row: usize) -> &str {
    if texts.is_valid(row) { texts.value(row) } else { "null" }
}
