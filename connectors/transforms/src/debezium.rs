//! Unwraps Debezium's envelopes into rows, each with a `_cdc` struct that says what happened to it.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMillisecondType};
use arrow_array::{
    Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, StructArray,
    new_null_array,
};
use arrow_schema::{Field, Schema};
use frazil_api::{
    Batch, Error, Key, Kind, Refused, Rejects, Result, Settings, Transform, metadata,
};

use crate::shared::{Configure, is_schemaless, origin};

const TARGET_PATTERN: Key = Key::new(
    "cdc.target.pattern",
    Kind::String,
    "What `_cdc.target` holds. `{db}` is the source's schema or else its database.",
)
.or("{db}.{table}");

#[derive(Clone)]
pub(crate) struct Debezium {
    pattern: String,
}

impl Configure for Debezium {
    const KEYS: &'static [Key] = &[TARGET_PATTERN];
    const NEEDS_KEYS: bool = true;

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        Ok(Self { pattern: settings.required(&TARGET_PATTERN)?.to_owned() })
    }
}

/// Where an event's row is.
#[derive(Clone, Copy, PartialEq)]
enum Image {
    After,
    Before,
    /// A truncate has none.
    Nulls,
}

/// The parts of envelopes that are used.
struct Envelopes<'a> {
    ops: &'a StringArray,
    /// Without a schema, an image that is null has no column.
    before: Option<&'a StructArray>,
    after: Option<&'a StructArray>,
    source: &'a StructArray,
}

impl<'a> Envelopes<'a> {
    fn of(values: &'a RecordBatch) -> Option<Self> {
        let record = |name| values.column_by_name(name)?.as_struct_opt();
        let before = record("before");
        let after = record("after");
        let source = record("source")?;
        let ops = values.column_by_name("op")?.as_string_opt()?;
        let has_images = (before.is_some() && after.is_some()) || is_schemaless(values);
        let has_clash = after.or(before).is_some_and(|rows| rows.column_by_name("_cdc").is_some());
        (has_images && !has_clash).then_some(Self { ops, before, after, source })
    }

    /// An event's letter in `_cdc.op`, and where its row is.
    fn event(&self, row: usize) -> Result<(&'static str, Image)> {
        let (letter, image, rows) = match self.ops.is_valid(row).then(|| self.ops.value(row)) {
            Some("c" | "r") => ("I", Image::After, self.after),
            Some("u") => ("U", Image::After, self.after),
            Some("d") => ("D", Image::Before, self.before),
            Some("t") => return Ok(("T", Image::Nulls)),
            _ => return Err(Error::record("its operation is not one of c, r, u, d and t")),
        };
        let found = rows.is_some_and(|rows| rows.is_valid(row)).then_some((letter, image));
        found.ok_or_else(|| Error::record("it lacks the row that its operation is about"))
    }

    fn source(&self, name: &str, row: usize) -> Option<&'a str> {
        let texts = self.source.column_by_name(name)?.as_string_opt::<i32>()?;
        (self.source.is_valid(row) && texts.is_valid(row)).then(|| texts.value(row))
    }
}

impl Transform for Debezium {
    fn apply(&mut self, batch: Batch, rejects: &mut dyn Rejects) -> Result<Vec<Batch>> {
        let envelopes = Envelopes::of(batch.values());
        let mut images = Vec::new();
        for (row, &index) in batch.indexes().iter().enumerate() {
            let event = envelopes.as_ref().ok_or_else(no_envelope).and_then(|all| all.event(row));
            images.push(event.as_ref().ok().map(|(_, image)| *image));
            event.map(drop).or_else(|reason| rejects.reject(index as usize, reason))?;
        }
        let used = [Image::After, Image::Before, Image::Nulls].into_iter();
        let parts = used.filter(|&image| images.contains(&Some(image))).map(|image| {
            let is_own: Vec<bool> = images.iter().map(|own| *own == Some(image)).collect();
            self.unwrap(batch.filter(&BooleanArray::from(is_own))?, image)
        });
        parts.collect()
    }
}

impl Debezium {
    fn unwrap(&self, batch: Batch, image: Image) -> Result<Batch> {
        let envelopes = Envelopes::of(batch.values()).ok_or_else(no_envelope)?;
        let rows = if image == Image::Before { envelopes.before } else { envelopes.after };
        let (mut fields, mut columns) =
            rows.map(|rows| (rows.fields().to_vec(), rows.columns().to_vec())).unwrap_or_default();
        if image == Image::Nulls {
            for (field, column) in fields.iter_mut().zip(&mut columns) {
                *field = Field::clone(field).with_nullable(true).into();
                *column = new_null_array(field.data_type(), batch.len());
            }
        }
        let cdc = self.cdc(&batch, &envelopes)?;
        fields.push(Field::new("_cdc", cdc.data_type().clone(), false).into());
        columns.push(Arc::new(cdc));
        let notes = batch.values().schema_ref().metadata().clone();
        let values =
            RecordBatch::try_new(Schema::new_with_metadata(fields, notes).into(), columns)?;
        let kept = ["op", "source"].map(|name| batch.values().schema_ref().index_of(name));
        let kept = batch.values().project(&kept.into_iter().collect::<Result<Vec<_>, _>>()?)?;
        batch.with_envelopes(kept)?.with_values(values)
    }

    fn cdc(&self, batch: &Batch, envelopes: &Envelopes<'_>) -> Result<StructArray> {
        let ops = (0..batch.len()).map(|row| envelopes.event(row).map_or("", |(letter, _)| letter));
        let times = batch.values().column_by_name("ts_ms");
        let times = times.and_then(|times| times.as_primitive_opt::<Int64Type>());
        let times = times.cloned().unwrap_or_else(|| Int64Array::new_null(batch.len()));
        let times: ArrayRef = if is_schemaless(batch.values()) {
            Arc::new(times)
        } else {
            Arc::new(times.reinterpret_cast::<TimestampMillisecondType>().with_timezone("+00:00"))
        };
        let members: [(&str, ArrayRef); 5] = [
            ("op", Arc::new(StringArray::from_iter_values(ops))),
            ("ts", times),
            ("offset", origin::offsets(batch)),
            ("source", Arc::new(names("{db}.{table}", envelopes))),
            ("target", Arc::new(names(&self.pattern, envelopes))),
        ];
        let members = members.map(|(name, values)| {
            (Field::new(name, values.data_type().clone(), name == "ts"), values)
        });
        let key = batch.keys().ok().filter(|keys| keys.num_columns() > 0).map(|keys| {
            match keys.schema_ref().metadata().contains_key(metadata::RECORD) {
                true => {
                    let field = Field::new_struct("key", keys.schema_ref().fields().clone(), true);
                    (field, Arc::new(StructArray::from(keys.clone())) as ArrayRef)
                }
                false => {
                    let field = keys.schema_ref().field(0).clone().with_name("key");
                    (field.with_nullable(true), keys.column(0).clone())
                }
            }
        });
        let (fields, values): (Vec<_>, Vec<_>) = members.into_iter().chain(key).unzip();
        Ok(StructArray::try_new(fields.into(), values, None)?)
    }
}

/// The pattern, filled in for each event. It is worked out once for a run from one table.
fn names(pattern: &str, envelopes: &Envelopes<'_>) -> StringArray {
    let (mut last, mut name) = (None, String::new());
    let mut names = arrow_array::builder::StringBuilder::new();
    for row in 0..envelopes.ops.len() {
        let db = envelopes.source("schema", row).or_else(|| envelopes.source("db", row));
        let source = (db.unwrap_or_default(), envelopes.source("table", row).unwrap_or_default());
        if last.replace(source) != Some(source) {
            let parts = pattern.split("{db}").map(|part| part.replace("{table}", source.1));
            name = parts.collect::<Vec<_>>().join(source.0);
        }
        names.append_value(&name);
    }
    names.finish()
}

fn no_envelope() -> Error {
    Error::record(
        "it is no Debezium envelope: it needs op, source, and before and after without a field _cdc",
    )
}
