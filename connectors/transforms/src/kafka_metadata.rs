//! Adds each record's topic, partition, offset and timestamp to its row.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray, StructArray};
use arrow_schema::{Field, Schema};
use frazil_api::{
    Batch, Context, Error, Key, Kind, PerTask, Plugin, Refused, Rejects, Result, Settings,
    Transform, TransformPlugin,
};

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

/// The plugin behind `KafkaMetadataTransform`.
pub struct KafkaMetadataPlugin;

impl Plugin for KafkaMetadataPlugin {
    fn names(&self) -> &'static [&'static str] {
        &["KafkaMetadataTransform", "org.apache.iceberg.connect.transforms.KafkaMetadataTransform"]
    }

    fn keys(&self) -> &'static [Key] {
        &[FIELD_NAME, NESTED, EXTERNAL_FIELD]
    }
}

impl TransformPlugin for KafkaMetadataPlugin {
    fn configure(
        &self,
        settings: &Settings,
        _: &Context,
    ) -> Result<PerTask<dyn Transform>, Refused> {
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
        let transform = KafkaMetadata { name, is_nested: is_nested?, external: external? };
        Ok(Box::new(move || Box::new(transform.clone())))
    }
}

#[derive(Clone)]
struct KafkaMetadata {
    name: String,
    is_nested: bool,
    external: Option<(String, String)>,
}

impl Transform for KafkaMetadata {
    fn apply(&mut self, batch: Batch, rejects: &mut dyn Rejects) -> Result<Vec<Batch>> {
        let schema = batch.values().schema();
        let (mut fields, mut columns) =
            (schema.fields().to_vec(), batch.values().columns().to_vec());
        for (field, column) in self.columns(&batch)? {
            if schema.fields().find(field.name()).is_some() {
                let name = field.name();
                let clash = format!("it has a field {name} already; choose another field_name");
                for &index in batch.indexes() {
                    rejects.reject(index as usize, Error::record(&clash))?;
                }
                return Ok(Vec::new());
            }
            fields.push(field.into());
            columns.push(column);
        }
        let schema = Schema::new_with_metadata(fields, schema.metadata().clone());
        Ok(vec![batch.with_values(RecordBatch::try_new(schema.into(), columns)?)?])
    }
}

impl KafkaMetadata {
    fn columns(&self, batch: &Batch) -> Result<Vec<(Field, ArrayRef)>> {
        let origins = batch.origins();
        let records = || batch.indexes().iter().map(|&index| index as usize);
        let constant = |text: &str| -> ArrayRef {
            Arc::new(StringArray::from_iter_values(repeat_n(text, batch.len())))
        };
        let values: [ArrayRef; 4] = [
            constant(batch.topic()),
            Arc::new(Int32Array::from_iter_values(records().map(|i| origins.partitions()[i]))),
            Arc::new(Int64Array::from_iter_values(records().map(|i| origins.offsets()[i]))),
            Arc::new(records().map(|i| origins.timestamps()[i]).collect::<Int64Array>()),
        ];
        let external = self.external.iter().map(|(name, text)| (name.as_str(), constant(text)));
        let members = MEMBERS.into_iter().zip(values).chain(external).map(|(member, values)| {
            let name =
                if self.is_nested { member.into() } else { format!("{}_{member}", self.name) };
            (Field::new(name, values.data_type().clone(), member == "timestamp"), values)
        });
        if !self.is_nested {
            return Ok(members.collect());
        }
        let (fields, values): (Vec<_>, Vec<_>) = members.unzip();
        let nested = StructArray::try_new(fields.clone().into(), values, None)?;
        Ok(vec![(Field::new_struct(&self.name, fields, false), Arc::new(nested))])
    }
}
