//! Transforms and predicates that work on whole columns, under the names and keys of their Java
//! originals.
//!
//! Each transform has a file. `shared` holds what they are built from, and `java` reads and writes
//! text the way Java does. This crate knows nothing of Iceberg's tables.

mod cast;
mod copy_value;
mod debezium;
mod dms;
mod extract_field;
mod filter;
mod flatten;
mod headers;
mod hoist_field;
mod insert_field;
mod java;
mod kafka_metadata;
mod mask_field;
mod predicate;
mod regex_router;
mod replace_field;
mod set_schema_metadata;
mod shared;
mod timestamp_converter;
mod timestamp_router;
mod value_to_key;

use std::sync::Arc;

use frazil_api::{PredicatePlugin, TransformPlugin};

use crate::shared::{Side, plugin};

/// The short name and the class name of one of Connect's transforms.
macro_rules! connect {
    ($name:literal) => {
        &[$name, concat!("org.apache.kafka.connect.transforms.", $name)]
    };
}

/// The same for one of its predicates.
macro_rules! connect_predicate {
    ($name:literal) => {
        &[$name, concat!("org.apache.kafka.connect.transforms.predicates.", $name)]
    };
}

/// The same for a transform of the Iceberg sink, which has had two packages.
macro_rules! iceberg {
    ($name:literal) => {
        &[
            $name,
            concat!("org.apache.iceberg.connect.transforms.", $name),
            concat!("io.tabular.iceberg.connect.transforms.", $name),
        ]
    };
}

/// Every transform of this crate.
pub fn all() -> Vec<Arc<dyn TransformPlugin>> {
    use plugin::{edit, on_key, on_value, transform};
    vec![
        on_key::<cast::Cast>(connect!("Cast$Key")),
        on_value::<cast::Cast>(connect!("Cast$Value")),
        transform::<headers::DropHeaders>(connect!("DropHeaders")),
        on_key::<extract_field::ExtractField>(connect!("ExtractField$Key")),
        on_value::<extract_field::ExtractField>(connect!("ExtractField$Value")),
        transform::<filter::Filter>(connect!("Filter")),
        on_key::<flatten::Flatten>(connect!("Flatten$Key")),
        on_value::<flatten::Flatten>(connect!("Flatten$Value")),
        on_key::<headers::HeaderFrom>(connect!("HeaderFrom$Key")),
        on_value::<headers::HeaderFrom>(connect!("HeaderFrom$Value")),
        on_key::<hoist_field::HoistField>(connect!("HoistField$Key")),
        on_value::<hoist_field::HoistField>(connect!("HoistField$Value")),
        on_key::<insert_field::InsertField>(connect!("InsertField$Key")),
        on_value::<insert_field::InsertField>(connect!("InsertField$Value")),
        transform::<headers::InsertHeader>(connect!("InsertHeader")),
        on_key::<mask_field::MaskField>(connect!("MaskField$Key")),
        on_value::<mask_field::MaskField>(connect!("MaskField$Value")),
        transform::<regex_router::RegexRouter>(connect!("RegexRouter")),
        on_key::<replace_field::ReplaceField>(connect!("ReplaceField$Key")),
        on_value::<replace_field::ReplaceField>(connect!("ReplaceField$Value")),
        on_key::<set_schema_metadata::SetSchemaMetadata>(connect!("SetSchemaMetadata$Key")),
        on_value::<set_schema_metadata::SetSchemaMetadata>(connect!("SetSchemaMetadata$Value")),
        on_key::<timestamp_converter::TimestampConverter>(connect!("TimestampConverter$Key")),
        on_value::<timestamp_converter::TimestampConverter>(connect!("TimestampConverter$Value")),
        transform::<timestamp_router::TimestampRouter>(connect!("TimestampRouter")),
        edit::<value_to_key::ValueToKey>(connect!("ValueToKey"), Side::Value, Side::Key),
        on_value::<copy_value::CopyValue>(iceberg!("CopyValue")),
        transform::<debezium::Debezium>(iceberg!("DebeziumTransform")),
        transform::<dms::Dms>(iceberg!("DmsTransform")),
        transform::<kafka_metadata::KafkaMetadata>(iceberg!("KafkaMetadataTransform")),
    ]
}

/// Every predicate of this crate.
pub fn predicates() -> Vec<Arc<dyn PredicatePlugin>> {
    vec![
        plugin::predicate::<predicate::HasHeaderKey>(connect_predicate!("HasHeaderKey")),
        plugin::predicate::<predicate::RecordIsTombstone>(connect_predicate!("RecordIsTombstone")),
        plugin::predicate::<predicate::TopicNameMatches>(connect_predicate!("TopicNameMatches")),
    ]
}
