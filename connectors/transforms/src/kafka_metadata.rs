//! Adds each record's topic, partition, offset and timestamp to its row.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::Schema;
use frazil_api::{Batch, Error, Key, Kind, Refused, Rejects, Result, Settings, Transform};

use crate::shared::{Column, Configure, arrays, origin, reject_all};

const FIELD_NAME: Key = Key::new(
    "field_name",
    Kind::String,
    "What the added columns start with. They end in `_topic`, `_partition`, `_offset` and \
     `_timestamp`, which is a long in milliseconds.",
)
.or("_kafka_metadata");
const NESTED: Key =
    Key::new("nested", Kind::Boolean, "Adds one struct of that name instead.").or("false");
const EXTERNAL_FIELD: Key =
    Key::new("external_field", Kind::List, "One more column with fixed text, as `name,value`.");

const MEMBERS: [&str; 4] = ["topic", "partition", "offset", "timestamp"];

#[derive(Clone)]
pub(crate) struct KafkaMetadata {
    name: String,
    is_nested: bool,
    external: Option<(String, String)>,
}

impl Configure for KafkaMetadata {
    const KEYS: &'static [Key] = &[FIELD_NAME, NESTED, EXTERNAL_FIELD];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        let is_nested = settings.boolean(&NESTED);
        let external = match settings.list(&EXTERNAL_FIELD)[..] {
            [] => Ok(None),
            [name, value] if !MEMBERS.contains(&name) => Ok(Some((name.into(), value.into()))),
            _ => Err(settings.refuse(
                EXTERNAL_FIELD.name,
                format!("must be `name,value`, with a name other than {}", MEMBERS.join(", ")),
            )),
        };
        let name = settings.required(&FIELD_NAME)?.to_owned();
        Ok(Self { name, is_nested: is_nested?, external: external? })
    }
}

impl Transform for KafkaMetadata {
    fn apply(&mut self, batch: Batch, rejects: &mut dyn Rejects) -> Result<Vec<Batch>> {
        let schema = batch.values().schema();
        let mut fields = schema.fields().to_vec();
        let mut columns = batch.values().columns().to_vec();
        for Column { field, values } in self.columns(&batch)? {
            let name = field.name();
            if schema.fields().find(name).is_some() {
                let clash = format!("it has a field {name} already; choose another field_name");
                return reject_all(&batch, &Error::record(clash), rejects);
            }
            fields.push(field);
            columns.push(values);
        }
        let schema = Schema::new_with_metadata(fields, schema.metadata().clone());
        Ok(vec![batch.with_values(RecordBatch::try_new(schema.into(), columns)?)?])
    }
}

impl KafkaMetadata {
    fn columns(&self, batch: &Batch) -> Result<Vec<Column>> {
        let column = |member: &str, values: ArrayRef| {
            let name: String =
                if self.is_nested { member.into() } else { format!("{}_{member}", self.name) };
            Column::new(&name, values, member == "timestamp")
        };
        let mut members = vec![
            column("topic", Arc::new(arrays::repeated(batch.topic(), batch.len())?)),
            column("partition", origin::partitions(batch)),
            column("offset", origin::offsets(batch)),
            column("timestamp", origin::timestamps(batch)),
        ];
        if let Some((name, text)) = &self.external {
            members.push(column(name, Arc::new(arrays::repeated(text, batch.len())?)));
        }
        if !self.is_nested {
            return Ok(members);
        }
        Ok(vec![Column::new(&self.name, Column::nest(&members, batch.len())?, false)])
    }
}
