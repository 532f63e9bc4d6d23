//! Transforms that work on whole columns, under the names and keys of their Java originals.
//!
//! This crate knows nothing of Iceberg.

mod debezium;
mod kafka_metadata;

pub use debezium::DebeziumPlugin;
pub use kafka_metadata::KafkaMetadataPlugin;
