//! Connect's `{"schema": ..., "payload": ...}`, and the mapping from its types to Arrow's.

use std::sync::Arc;

use arrow_schema::DataType::{Date32, Int32, Int64, Time32, Time64, Timestamp};
use arrow_schema::TimeUnit::{Microsecond, Millisecond, Nanosecond};
use frazil_api::metadata;

use crate::cache::Cache;
use crate::fault::{Checked, Fault, shortened};
use crate::layout::{Census, Layout, Members, Shape, Slot, utc};
use crate::number::MAX_PRECISION;
use crate::tape::{Kind, Node, Tape};

const MAX_SCHEMA_BYTES: usize = 16 << 20;
const MAX_CACHED_BYTES: usize = 8 << 20;
const VARIABLE_DECIMAL: &str = "io.debezium.data.VariableScaleDecimal";

/// The layout is missing if the schema is null.
type Opened<'a> = (Option<Arc<Layout>>, Node<'a>);

#[derive(Clone)]
pub(crate) struct Envelopes {
    uses_defaults: bool,
    by_schema: Cache<MAX_CACHED_BYTES>,
    /// The last envelope up to its payload, and its layout.
    last: Option<(Vec<u8>, Option<Arc<Layout>>)>,
}

impl Envelopes {
    pub(crate) fn new(uses_defaults: bool) -> Self {
        Self { uses_defaults, by_schema: Cache::default(), last: None }
    }

    /// A record's layout and its payload.
    pub(crate) fn open<'a>(&mut self, record: &[u8], tape: &'a mut Tape) -> Checked<Opened<'a>> {
        // The schema is most of a record, and seldom changes, so it is worth not parsing.
        if let Some((opening, layout)) = &self.last
            && let Some(rest) = record.strip_prefix(opening.as_slice())
            && let Some(payload) = rest.strip_suffix(b"}")
            && tape.parse(payload).is_ok()
        {
            return Ok((layout.clone(), tape.root()));
        }
        let envelope = tape.parse(record)?;
        let (Some(schema), Some(payload), None) =
            (envelope.get("schema"), envelope.get("payload"), envelope.members().nth(2))
        else {
            return Err(Fault::new(
                "it is not an envelope of just `schema` and `payload`; for plain JSON, set the \
                 converter's schemas.enable=false",
            ));
        };
        let layout = if schema.is_null() { None } else { Some(self.layout(schema)?) };
        let is_schema_first = envelope.items().next().is_some_and(|name| name.text() == "schema");
        if is_schema_first && payload.kind() == Kind::Object {
            self.last = Some((payload.text_before().as_bytes().to_vec(), layout.clone()));
        }
        Ok((layout, payload))
    }

    fn layout(&mut self, schema: Node<'_>) -> Checked<Arc<Layout>> {
        let key = schema.text_of(Kind::Object).unwrap_or_default().as_bytes();
        if let Some(known) = self.by_schema.get(key) {
            return Ok(known);
        }
        let layout = compile(schema, self.uses_defaults)
            .map_err(|fault| Fault::new(format_args!("its schema cannot be used: {fault}")))?;
        Ok(self.by_schema.keep(key, Arc::new(layout)))
    }
}

/// The columns for a Connect schema: a struct's fields, or one column `value` for any other type.
pub(crate) fn compile(schema: Node<'_>, uses_defaults: bool) -> Checked<Layout> {
    if schema.text().len() > MAX_SCHEMA_BYTES {
        return Err(Fault::new(format_args!("it exceeds {} MiB", MAX_SCHEMA_BYTES >> 20)));
    }
    let mut compiler = Compiler { uses_defaults, census: Census::default() };
    let name = text(schema, "name").unwrap_or_default();
    if text(schema, "type") == Some("struct") && name != VARIABLE_DECIMAL {
        return Ok(Layout::record(name, compiler.members(schema, 0)?));
    }
    Ok(Layout::bare(compiler.slot("value", schema, 0)?))
}

struct Compiler {
    uses_defaults: bool,
    census: Census,
}

impl Compiler {
    fn members(&mut self, schema: Node<'_>, depth: usize) -> Checked<Members> {
        let fields = schema.get("fields").filter(|fields| fields.kind() == Kind::Array);
        let mut slots = Vec::new();
        for field in fields.ok_or_else(|| lacks("fields"))?.items() {
            let name = text(field, "field").ok_or_else(|| lacks("field"))?;
            slots.extend(self.slot(name, field, depth).map_err(|fault| fault.within(name))?);
        }
        Members::new(slots)
    }

    /// A struct without fields has no column, and neither has a list or map of such.
    fn slot(&mut self, name: &str, schema: Node<'_>, depth: usize) -> Checked<Option<Slot>> {
        self.census.admit(depth)?;
        let Some(shape) = self.shape(schema, depth)? else { return Ok(None) };
        let is_struct = matches!(shape, Shape::Struct(_));
        let is_optional = schema.get("optional").is_some_and(|flag| flag.kind() == Kind::True);
        let mut slot = Slot::new(name, shape, is_optional);
        if let Some(record) = text(schema, "name").filter(|_| is_struct) {
            slot.note(metadata::RECORD, record);
        }
        if let Some(doc) = text(schema, "doc").filter(|doc| !doc.is_empty()) {
            slot.note(metadata::DOC, doc);
        }
        slot.default = match schema.get("default").filter(|_| self.uses_defaults) {
            Some(string) if string.kind() == Kind::String => Some(Tape::of(&string.to_json())?),
            Some(other) if !other.is_null() => Some(Tape::of(other.text())?),
            _ => None,
        };
        Ok(Some(slot))
    }

    fn shape(&mut self, schema: Node<'_>, depth: usize) -> Checked<Option<Shape>> {
        let base = text(schema, "type").ok_or_else(|| lacks("type"))?;
        let part = |key: &str| schema.get(key).ok_or_else(|| lacks(key));
        Ok(Some(match (base, text(schema, "name").unwrap_or_default()) {
            ("boolean", _) => Shape::Boolean,
            ("int8", _) => Shape::Int { bits: 8, meaning: Int32 },
            ("int16", _) => Shape::Int { bits: 16, meaning: Int32 },
            ("int32", name) => int(name),
            ("int64", name) => long(name),
            ("float", _) => Shape::Float,
            ("double", _) => Shape::Double,
            ("bytes", "org.apache.kafka.connect.data.Decimal") => decimal(schema)?,
            ("bytes", _) => Shape::Bytes,
            ("string", "io.debezium.time.ZonedTimestamp") => Shape::ZonedTimestamp,
            ("string", _) => Shape::String,
            ("struct", VARIABLE_DECIMAL) => Shape::VariableDecimal,
            ("struct", _) => {
                let members = self.members(schema, depth + 1)?;
                if members.slots.is_empty() {
                    return Ok(None);
                }
                Shape::Struct(members)
            }
            ("array", _) => {
                let item = self.slot("element", part("items")?, depth + 1)?;
                return Ok(item.map(|item| Shape::List(Box::new(item))));
            }
            ("map", _) => {
                let key = self.slot("key", part("keys")?, depth + 1)?;
                let value = self.slot("value", part("values")?, depth + 1)?;
                let (Some(mut key), Some(value)) = (key, value) else { return Ok(None) };
                // Arrow's maps have no null keys.
                Arc::make_mut(&mut key.field).set_nullable(false);
                Shape::Map { key: Box::new(key), value: Box::new(value) }
            }
            (unknown, _) => {
                return Err(Fault::new(format_args!(
                    "`{}` is not one of: boolean, int8, int16, int32, int64, float, double, \
                     bytes, string, array, map, struct",
                    shortened(unknown)
                )));
            }
        }))
    }
}

fn int(name: &str) -> Shape {
    let meaning = match name {
        "org.apache.kafka.connect.data.Date" | "io.debezium.time.Date" => Date32,
        "org.apache.kafka.connect.data.Time" | "io.debezium.time.Time" => Time32(Millisecond),
        _ => Int32,
    };
    Shape::Int { bits: 32, meaning }
}

fn long(name: &str) -> Shape {
    Shape::Long(match name {
        "org.apache.kafka.connect.data.Timestamp" => utc(Millisecond),
        "io.debezium.time.MicroTime" => Time64(Microsecond),
        "io.debezium.time.NanoTime" => Time64(Nanosecond),
        "io.debezium.time.Timestamp" => Timestamp(Millisecond, None),
        "io.debezium.time.MicroTimestamp" => Timestamp(Microsecond, None),
        "io.debezium.time.NanoTimestamp" => Timestamp(Nanosecond, None),
        _ => Int64,
    })
}

fn decimal(schema: Node<'_>) -> Checked<Shape> {
    let parameter = |key: &str| schema.get("parameters")?.get(key)?.text().parse::<i32>().ok();
    let scale = parameter("scale").ok_or_else(|| lacks("parameters.scale"))?;
    let stated = parameter("connect.decimal.precision").filter(|&digits| digits >= scale.max(1));
    let precision = stated.unwrap_or(i32::from(MAX_PRECISION));
    Ok(match (u8::try_from(precision), u8::try_from(scale)) {
        (Ok(precision), Ok(scale)) if precision.max(scale) <= MAX_PRECISION => {
            Shape::Decimal { precision, scale }
        }
        _ => Shape::WideDecimal { scale },
    })
}

fn text<'a>(schema: Node<'a>, key: &str) -> Option<&'a str> {
    schema.get(key)?.text_of(Kind::String)
}

fn lacks(key: &str) -> Fault {
    Fault::new(format_args!("`{key}` is missing or of the wrong type"))
}
