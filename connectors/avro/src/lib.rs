//! The Avro converter: Confluent framing, registry look-ups, and a decoder compiled once for each
//! writer schema.
//!
//! This crate knows nothing of Kafka or Iceberg.

mod access;
mod converter;
mod decode;
mod framing;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod registry;
mod schema;

use std::sync::Arc;

use frazil_api::{
    Context, Converter, ConverterPlugin, Key, Part, PerTask, Plugin, Refused, Settings,
};

use crate::converter::AvroConverter;
use crate::registry::Registry;

/// The plugin behind `value.converter=avro`.
pub struct AvroPlugin;

impl Plugin for AvroPlugin {
    fn names(&self) -> &'static [&'static str] {
        &["avro", "io.confluent.connect.avro.AvroConverter"]
    }

    fn keys(&self) -> &'static [Key] {
        access::KEYS
    }
}

impl ConverterPlugin for AvroPlugin {
    fn configure(
        &self,
        settings: &Settings,
        part: Part,
        context: &Context,
    ) -> Result<PerTask<dyn Converter>, Refused> {
        let registry = Arc::new(Registry::configure(settings)?);
        let context = context.clone();
        Ok(Box::new(move || {
            let registry = registry.clone();
            let context = context.clone();
            Box::new(AvroConverter::new(part, move |id| context.block_on(registry.schema(id))))
        }))
    }

    fn shares_settings(&self) -> bool {
        true
    }
}
