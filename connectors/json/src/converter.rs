//! The converter `json`: its settings, and the way of each record.

use std::ops::Range;
use std::sync::Arc;

use frazil_api::{
    Batch, Context, Converted, Converter, ConverterPlugin, Error, Key, Kind, Part, PerTask, Plugin,
    Records, Refused, Rejects, Result, Settings,
};

use crate::envelope::{self, Envelopes};
use crate::fault::Checked;
use crate::groups::Groups;
use crate::infer::{self, Layouts};
use crate::layout::Layout;
use crate::tape::Tape;

const SCHEMAS_ENABLE: Key = Key::new(
    "schemas.enable",
    Kind::Boolean,
    "Whether each record is an envelope of a Connect `schema` and a `payload`. If not, records are \
     plain JSON, and their types are inferred.",
)
.or("true");
const SCHEMA_CONTENT: Key = Key::new(
    "schema.content",
    Kind::String,
    "A Connect schema, as JSON, for all records, which then have no envelope. It counts only with \
     `schemas.enable=true`.",
);
const REPLACE_NULL_WITH_DEFAULT: Key = Key::new(
    "replace.null.with.default",
    Kind::Boolean,
    "Whether a field that is null or missing takes the default that its schema has.",
)
.or("true");

/// The plugin behind the converter `json`.
pub struct JsonPlugin;

impl Plugin for JsonPlugin {
    fn names(&self) -> &'static [&'static str] {
        &["json", "org.apache.kafka.connect.json.JsonConverter"]
    }

    fn keys(&self) -> &'static [Key] {
        &[SCHEMAS_ENABLE, SCHEMA_CONTENT, REPLACE_NULL_WITH_DEFAULT]
    }
}

impl ConverterPlugin for JsonPlugin {
    fn configure(
        &self,
        settings: &Settings,
        part: Part,
        _: &Context,
    ) -> Result<PerTask<dyn Converter>, Refused> {
        let schemas = Schemas::configure(settings)?;
        Ok(Box::new(move || Box::new(JsonConverter::new(part, schemas.clone()))))
    }
}

/// Where records get their types.
#[derive(Clone)]
pub(crate) enum Schemas {
    Enveloped(Envelopes),
    Configured(Arc<Layout>),
    Inferred,
}

impl Schemas {
    pub(crate) fn configure(settings: &Settings) -> Result<Self, Refused> {
        let uses_defaults = settings.boolean(&REPLACE_NULL_WITH_DEFAULT);
        let has_schemas = settings.boolean(&SCHEMAS_ENABLE)?;
        let uses_defaults = uses_defaults?;
        if !has_schemas {
            return Ok(Self::Inferred);
        }
        let configured = settings.parse(&SCHEMA_CONTENT, |text| {
            Tape::of(text).and_then(|schema| envelope::compile(schema.root(), uses_defaults))
        })?;
        Ok(match configured {
            Some(layout) => Self::Configured(Arc::new(layout)),
            None => Self::Enveloped(Envelopes::new(uses_defaults)),
        })
    }
}

pub(crate) struct JsonConverter {
    part: Part,
    schemas: Schemas,
    inferred: Layouts,
    tape: Tape,
}

enum Outcome {
    Row,
    Null,
}

impl JsonConverter {
    pub(crate) fn new(part: Part, schemas: Schemas) -> Self {
        Self { part, schemas, inferred: Layouts::default(), tape: Tape::default() }
    }

    fn read(&mut self, index: u32, record: &[u8], groups: &mut Groups) -> Checked<Outcome> {
        let (layout, value) = match &mut self.schemas {
            Schemas::Enveloped(envelopes) => envelopes.open(record, &mut self.tape)?,
            Schemas::Configured(layout) => (Some(Arc::clone(layout)), self.tape.parse(record)?),
            Schemas::Inferred => (None, self.tape.parse(record)?),
        };
        if value.is_null() {
            return Ok(Outcome::Null);
        }
        let layout = match layout {
            Some(layout) => layout,
            None => self.inferred.find(value, infer::layout)?,
        };
        groups.add(index, layout, value)?;
        Ok(Outcome::Row)
    }
}

impl Converter for JsonConverter {
    fn convert(
        &mut self,
        records: &Records<'_>,
        range: Range<usize>,
        rejects: &mut dyn Rejects,
    ) -> Result<Converted> {
        let payloads = records.payloads(self.part);
        let origins = records.origins();
        let mut groups = Groups::default();
        let mut nulls = Vec::new();
        let mut end = range.start;
        while end < range.end && !groups.is_full() {
            if let Some(record) = payloads[end] {
                match self.read(end as u32, record, &mut groups) {
                    Ok(Outcome::Row) => {}
                    Ok(Outcome::Null) => nulls.push(end as u32),
                    Err(fault) => rejects.reject(end, Error::record(fault))?,
                }
            }
            end += 1;
        }
        let mut batches = Vec::new();
        for (indexes, values) in groups.finish()? {
            batches.push(Batch::new(origins.clone(), indexes, values)?);
        }
        if self.part == Part::Value && !nulls.is_empty() {
            batches.push(Batch::tombstones(origins.clone(), nulls)?);
        }
        Ok(Converted::new(batches, end))
    }
}
