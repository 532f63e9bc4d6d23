//! Reads manifests and their lists.
//!
//! Parsing their Avro schemas would take half of a seed's time. So each is parsed once here, and the
//! library is told to take names on trust.

use std::collections::BTreeMap;

use apache_avro::schema::Namespace;
use apache_avro::types::Value;
use apache_avro::validator::{self, RecordFieldNameValidator, SchemaNameValidator};
use apache_avro::{AvroResult, Schema, from_avro_datum, from_value};
use serde::de::DeserializeOwned;

const MAGIC_BYTES: usize = 4;
const MARKER_BYTES: usize = 16;

/// The schemas that have been met, by their texts.
#[derive(Default)]
pub(super) struct Containers(BTreeMap<Vec<u8>, Schema>);

impl Containers {
    /// The records of a file that is not compressed.
    pub(super) fn read<T: DeserializeOwned>(&mut self, file: &[u8]) -> Vec<T> {
        let mut rest = &file[MAGIC_BYTES..];
        let mut records = Vec::new();
        let Value::Map(mut header) = datum(&Schema::map(Schema::Bytes), &mut rest) else {
            unreachable!("a map is read as one")
        };
        let Some(Value::Bytes(text)) = header.remove("avro.schema") else {
            panic!("an Avro file has no schema")
        };
        let schema = self.0.entry(text).or_insert_with_key(|text| {
            Schema::parse_reader(&mut text.as_slice()).expect("it is a schema")
        });
        while rest.len() > MARKER_BYTES {
            rest = &rest[MARKER_BYTES..];
            let [count, _bytes] = [(); 2].map(|()| take::<i64>(&Schema::Long, &mut rest));
            records.extend((0..count).map(|_| take(schema, &mut rest)));
        }
        records
    }
}

fn take<T: DeserializeOwned>(schema: &Schema, bytes: &mut &[u8]) -> T {
    from_value(&datum(schema, bytes)).expect("it has the fields of its kind")
}

fn datum(schema: &Schema, bytes: &mut &[u8]) -> Value {
    from_avro_datum(schema, bytes, None).expect("it is whole")
}

/// It holds for the workers too, so it must come before them.
pub(crate) fn trust_avro_names() {
    _ = validator::set_schema_name_validator(Box::new(AnyName));
    _ = validator::set_record_field_name_validator(Box::new(AnyName));
}

struct AnyName;

impl SchemaNameValidator for AnyName {
    fn validate(&self, name: &str) -> AvroResult<(String, Namespace)> {
        Ok(match name.rsplit_once('.') {
            Some((namespace, name)) => (name.into(), Some(namespace.into())),
            None => (name.into(), None),
        })
    }
}

impl RecordFieldNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}
