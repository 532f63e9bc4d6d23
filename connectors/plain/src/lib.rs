//! Converters for payloads that have no schema. Each gives one column, `value`.
//!
//! This crate knows nothing of Kafka or Iceberg.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, RecordBatch, StringArray};
use frazil_api::{
    Batch, Context, Converted, Converter, ConverterPlugin, Error, Key, Part, PerTask, Plugin,
    Records, Refused, Rejects, Result, Settings,
};

/// One call stops at the record that takes its batch past this size.
const MAX_BATCH_BYTES: usize = 32 << 20;

/// The plugins behind the converters `string` and `bytes`.
#[derive(Clone, Copy, PartialEq)]
pub enum PlainPlugin {
    /// Payloads are UTF-8 text.
    String,
    /// Payloads are taken as they are.
    Bytes,
}

impl Plugin for PlainPlugin {
    fn names(&self) -> &'static [&'static str] {
        match self {
            Self::String => &["string", "org.apache.kafka.connect.storage.StringConverter"],
            Self::Bytes => &["bytes", "org.apache.kafka.connect.converters.ByteArrayConverter"],
        }
    }

    fn keys(&self) -> &'static [Key] {
        &[]
    }
}

impl ConverterPlugin for PlainPlugin {
    fn configure(
        &self,
        settings: &Settings,
        part: Part,
        _: &Context,
    ) -> Result<PerTask<dyn Converter>, Refused> {
        let is_text = *self == Self::String;
        let is_utf8 = |name: &str| name.replace('-', "").eq_ignore_ascii_case("utf8");
        match settings.entries().find(|(key, _)| is_text && *key == "encoding") {
            Some((key, name)) if !is_utf8(name) => Err(settings.refuse(key, "must be UTF-8")),
            _ => Ok(Box::new(move || Box::new(Plain { part, is_text }))),
        }
    }
}

struct Plain {
    part: Part,
    is_text: bool,
}

impl Converter for Plain {
    fn convert(
        &mut self,
        records: &Records<'_>,
        range: Range<usize>,
        rejects: &mut dyn Rejects,
    ) -> Result<Converted> {
        let mut indexes = Vec::new();
        let mut payloads = Vec::new();
        let mut bytes = 0;
        let mut end = range.start;
        while end < range.end && bytes < MAX_BATCH_BYTES {
            match records.payloads(self.part)[end] {
                Some(payload) if self.is_text && str::from_utf8(payload).is_err() => {
                    rejects.reject(end, Error::record("it is not UTF-8 text"))?;
                }
                Some(payload) => {
                    indexes.push(end as u32);
                    payloads.push(payload);
                    bytes += payload.len();
                }
                None => {}
            }
            end += 1;
        }
        if indexes.is_empty() {
            return Ok(Converted::new(Vec::new(), end));
        }
        let column: ArrayRef = match BinaryArray::from_vec(payloads) {
            texts if self.is_text => Arc::new(StringArray::try_from_binary(texts)?),
            bytes => Arc::new(bytes),
        };
        let values = RecordBatch::try_from_iter([("value", column)])?;
        Ok(Converted::new(vec![Batch::new(records.origins().clone(), indexes, values)?], end))
    }
}
