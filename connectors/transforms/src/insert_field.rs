//! Adds fields that say where a record came from, or that hold fixed text.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use frazil_api::{Batch, Key, Kind, Refused, Result, Settings};

use crate::shared::{Column, Configure, Draft, Edit, NULL_DEFAULT, arrays, config, origin};

const TOPIC: Key = Key::new(
    "topic.field",
    Kind::String,
    "A new field for the topic. Each new field is optional, unless `!` follows its name.",
);
const PARTITION: Key = Key::new("partition.field", Kind::String, "A new field for the partition.");
const OFFSET: Key = Key::new("offset.field", Kind::String, "A new field for the offset.");
const TIMESTAMP: Key =
    Key::new("timestamp.field", Kind::String, "A new field for the record's timestamp.");
const STATIC: Key = Key::new("static.field", Kind::String, "A new field for `static.value`.");
const STATIC_VALUE: Key = Key::new("static.value", Kind::String, "The text of `static.field`.");

#[derive(Clone)]
pub(crate) struct InsertField(Vec<Insertion>);

#[derive(Clone)]
struct Insertion {
    name: String,
    is_optional: bool,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Text(String),
}

impl Configure for InsertField {
    const KEYS: &'static [Key] =
        &[TOPIC, PARTITION, OFFSET, TIMESTAMP, STATIC, STATIC_VALUE, NULL_DEFAULT];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        let text = settings.text(&STATIC).map(|_| config::maybe_empty(settings, &STATIC_VALUE));
        let contents = [
            (TOPIC, Content::Topic),
            (PARTITION, Content::Partition),
            (OFFSET, Content::Offset),
            (TIMESTAMP, Content::Timestamp),
            (STATIC, Content::Text(text.transpose()?.unwrap_or_default().to_owned())),
        ];
        let insertions = contents.into_iter().filter_map(|(key, content)| {
            let field = settings.text(&key)?;
            let name = field.strip_suffix(['?', '!']).unwrap_or(field).to_owned();
            Some(Insertion { name, is_optional: !field.ends_with('!'), content })
        });
        let insertions: Vec<Insertion> = insertions.collect();
        if insertions.is_empty() {
            let others = "partition.field, offset.field, timestamp.field or static.field";
            return Err(settings.refuse(TOPIC.name, format!("must be set, or else {others}")));
        }
        Ok(Self(insertions))
    }
}

impl Edit for InsertField {
    fn edit(&self, Draft { batch, payload, faults }: &mut Draft) -> Result<()> {
        for Insertion { name, is_optional, content } in &self.0 {
            let values = content.values(batch, payload.is_schemaless())?;
            let column = Column::new(name, values, *is_optional);
            if !*is_optional && column.values.null_count() > 0 {
                let problem = "is required, but the record has no timestamp; remove its `!`";
                for row in (0..batch.len()).filter(|&row| column.values.is_null(row)) {
                    faults.blame(row, &column, problem);
                }
            }
            payload.put(name, Some(column))?;
        }
        Ok(())
    }
}

impl Content {
    fn values(&self, batch: &Batch, is_schemaless: bool) -> Result<ArrayRef> {
        match self {
            Self::Topic => Ok(Arc::new(arrays::repeated(batch.topic(), batch.len())?)),
            Self::Partition => Ok(origin::partitions(batch)),
            Self::Offset => Ok(origin::offsets(batch)),
            Self::Timestamp if is_schemaless => Ok(origin::timestamps(batch)),
            Self::Timestamp => {
                arrays::retyped(origin::timestamps(batch).as_ref(), arrays::timestamp_type())
            }
            Self::Text(text) => Ok(Arc::new(arrays::repeated(text, batch.len())?)),
        }
    }
}
