//! What the records for a table with keys ask for, and the rows that they bring.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow_schema::{FieldRef, Schema};
use frazil_api::{Batch, Error, Result};

use crate::config::{Input, Keyed};
use crate::schema::Rules;
use crate::stored::KAFKA_KEY;
use crate::target::Target;
use crate::upsert::KafkaKey;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Op {
    Upsert,
    Delete,
    Truncate,
}

/// The words of `cdc-field`. Debezium's own are the letters that are not `i`.
const WORDS: [(Op, &[&str]); 3] = [
    (Op::Upsert, &["u", "c", "r", "i", "update", "create", "read", "insert", "upsert"]),
    (Op::Delete, &["d", "delete"]),
    (Op::Truncate, &["t", "truncate"]),
];

/// Each record's operation, or why it must be rejected.
pub(super) fn operations(batch: &Batch, keyed: &Keyed, rules: Rules) -> Vec<Result<Op>> {
    let record = StructArray::from(batch.values().clone());
    let all = |op: Result<Op>| vec![op; batch.len()];
    let (path, after) = match (&keyed.input, rules.field(&record, "after")) {
        _ if batch.is_tombstones() => return all(Ok(Op::Delete)),
        (Input::Rows, _) => return all(Ok(Op::Upsert)),
        (Input::Field(path), _) => (path.as_str(), None),
        (Input::Debezium, Some((_, after))) if after.as_struct_opt().is_some() => {
            ("op", Some(after))
        }
        (Input::Debezium, _) => {
            return all(Err(Error::record("it is no Debezium envelope: it has no record `after`")));
        }
    };
    let found = rules.field(&record, path);
    let Some(words) = found.as_ref().and_then(|(_, words)| words.as_string_opt::<i32>()) else {
        return all(Err(Error::record(format!("it has no text field {path} with its operation"))));
    };
    let ops = words.iter().enumerate().map(|(row, word)| {
        let word = word.ok_or_else(|| Error::record(format!("its operation in {path} is null")))?;
        let is_known = |known: &&str| match after {
            Some(_) => *known == word && word.len() == 1 && word != "i",
            None => known.eq_ignore_ascii_case(word),
        };
        match WORDS.iter().find(|(_, known)| known.iter().any(is_known)) {
            Some((Op::Upsert, _)) if after.as_ref().is_some_and(|after| after.is_null(row)) => {
                Err(Error::record(format!("its operation is {word}, but `after` is null")))
            }
            Some((op, _)) => Ok(*op),
            None => Err(Error::record(format!(
                "its operation {:?} in {path} is unknown; c, r and u write a row, d deletes one",
                &word[..word.floor_char_boundary(32)]
            ))),
        }
    });
    ops.collect()
}

/// The records with this operation.
pub(super) fn only(batch: &Batch, ops: &[Option<Op>], op: Op) -> Result<Batch> {
    batch.filter(&BooleanArray::from(Vec::from_iter(ops.iter().map(|own| *own == Some(op)))))
}

/// The rows that upserts bring, with any key columns that only their Kafka keys have.
///
/// Fails with a `Record` error if all must be rejected.
pub(super) fn rows(upserts: &Batch, target: &Target, keyed: &Keyed) -> Result<RecordBatch> {
    let rules = target.shared.config.rules;
    let envelope = StructArray::from(upserts.values().clone());
    let after = rules.field(&envelope, "after").filter(|_| keyed.input == Input::Debezium);
    let record = after.as_ref().map_or(&envelope, |(_, after)| after.as_struct());
    let mut fields = record.fields().to_vec();
    let mut columns = record.columns().to_vec();
    let mut add = |name: &str, (field, values): (FieldRef, ArrayRef)| {
        let is_nullable = field.is_nullable() || values.null_count() > 0;
        fields.push(Arc::new((*field).clone().with_name(name).with_nullable(is_nullable)));
        columns.push(values);
    };
    if let Some((path, name)) = keyed.version_source.as_ref().zip(keyed.version_column.as_ref()) {
        let missing = || Error::record(format!("it has no field {path} with its version"));
        add(name, rules.field(&envelope, path).ok_or_else(missing)?);
    }

    let mut notes = upserts.values().schema_ref().metadata().clone();
    let kafka_key = upserts.keys().map(KafkaKey::of);
    let wanted: Vec<Vec<String>> = match (target.key()?, &target.config.id_columns) {
        (Some(key), _)
            if key.is_kafka_key
                && let Err(reason) = kafka_key =>
        {
            return Err(reason);
        }
        (Some(key), _) => key.columns.iter().map(|column| column.names.clone()).collect(),
        (None, named) if !named.is_empty() => named.iter().map(|name| vec![name.clone()]).collect(),
        (None, _) => {
            let names = key_names(upserts, target)?;
            notes.insert(KAFKA_KEY.into(), names.join(","));
            names.into_iter().map(|name| vec![name]).collect()
        }
    };
    for names in &wanted {
        let find = |record| names.iter().find_map(|name| rules.field(record, name));
        let found = match &kafka_key {
            _ if names[0].contains('.') || find(record).is_some() => None,
            Ok(KafkaKey::Record(key)) => find(key),
            Ok(KafkaKey::Bare(field, values)) if wanted.len() == 1 => {
                Some((field.clone(), values.clone()))
            }
            _ => None,
        };
        found.into_iter().for_each(|found| add(&names[0], found));
    }
    let schema = Schema::new_with_metadata(fields, notes);
    let options = RecordBatchOptions::new().with_row_count(Some(upserts.len()));
    Ok(RecordBatch::try_new_with_options(schema.into(), columns, &options)?)
}

/// The columns that the records' Kafka keys would have in a table that has no other key.
pub(super) fn key_names(batch: &Batch, target: &Target) -> Result<Vec<String>> {
    let without_key = |reason: Error| {
        Error::record(format!(
            "{reason}, and neither id-columns nor identifier fields name another"
        ))
    };
    match KafkaKey::of(batch.keys().map_err(without_key)?).names() {
        Ok(names) if names.is_empty() => Err(without_key(Error::record("its key has no fields"))),
        names => names.map_err(|why| target.unusable(why)),
    }
}
