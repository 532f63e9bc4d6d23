//! Parses JSON text into records whose objects are maps, so that ever new names add no columns.

use std::sync::Arc;

use arrow_array::StringArray;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use frazil_api::{
    Batch, Context, Error, Key, PerTask, Plugin, Refused, Rejects, Result, Settings, Transform,
    TransformPlugin, metadata,
};

use crate::fault::{Checked, Fault};
use crate::groups::Groups;
use crate::infer::{Layouts, number_shape};
use crate::layout::{Census, Layout, Members, Shape, Slot, check_depth};
use crate::number::Class;
use crate::tape::{Kind, Node, Tape};

const ROOT: Key = Key::new(
    "json.root",
    frazil_api::Kind::Boolean,
    "Whether the whole object becomes one map of strings, `payload`. If not, each of its members \
     becomes a field, and the objects among them become maps.",
)
.or("false");

/// The plugin behind `JsonToMapTransform`.
pub struct JsonToMapPlugin;

impl Plugin for JsonToMapPlugin {
    fn names(&self) -> &'static [&'static str] {
        &[
            "JsonToMapTransform",
            "org.apache.iceberg.connect.transforms.JsonToMapTransform",
            "io.tabular.iceberg.connect.transforms.JsonToMapTransform",
        ]
    }

    fn keys(&self) -> &'static [Key] {
        &[ROOT]
    }
}

impl TransformPlugin for JsonToMapPlugin {
    fn configure(
        &self,
        settings: &Settings,
        _: &Context,
    ) -> Result<PerTask<dyn Transform>, Refused> {
        let is_one_map = settings.boolean(&ROOT)?;
        Ok(Box::new(move || Box::new(JsonToMap::new(is_one_map))))
    }
}

pub(crate) struct JsonToMap {
    /// The layout of all records, if each becomes one map.
    one_map: Option<Arc<Layout>>,
    inferred: Layouts,
    tape: Tape,
}

impl JsonToMap {
    pub(crate) fn new(is_one_map: bool) -> Self {
        let one_map = is_one_map.then(|| {
            let members = Members::in_order(vec![Slot::new("payload", map(false), true)]);
            Arc::new(Layout { is_whole: true, ..Layout::record("", members) })
        });
        Self { one_map, inferred: Layouts::default(), tape: Tape::default() }
    }

    fn read(&mut self, row: u32, text: &str, groups: &mut Groups) -> Checked<()> {
        let object = self.tape.parse(text.as_bytes())?;
        if object.kind() != Kind::Object {
            return Err(Fault::new(format_args!("it is {}, not a JSON object", object.describe())));
        }
        let layout = match &self.one_map {
            Some(layout) => layout.clone(),
            None => self.inferred.find(object, layout)?,
        };
        groups.add(row, layout, object)
    }
}

impl Transform for JsonToMap {
    fn apply(&mut self, batch: Batch, rejects: &mut dyn Rejects) -> Result<Vec<Batch>> {
        let Some(texts) = texts(&batch) else {
            let reason = Error::record("its value is not a string; set value.converter=string");
            for &index in batch.indexes() {
                rejects.reject(index as usize, reason.clone())?;
            }
            return Ok(Vec::new());
        };
        let mut groups = Groups::default();
        let mut nulls = Vec::new();
        for (row, text) in texts.iter().enumerate() {
            let Some(text) = text else {
                nulls.push(row as u32);
                continue;
            };
            if let Err(fault) = self.read(row as u32, text, &mut groups) {
                rejects.reject(batch.indexes()[row] as usize, Error::record(fault))?;
            }
        }
        let mut batches = Vec::new();
        for (rows, values) in groups.finish()? {
            batches.push(batch.select(&rows)?.with_values(values)?);
        }
        if !nulls.is_empty() {
            batches.push(batch.select(&nulls)?.into_tombstones()?);
        }
        Ok(batches)
    }
}

fn texts(batch: &Batch) -> Option<&StringArray> {
    let is_record = batch.values().schema_ref().metadata().contains_key(metadata::RECORD);
    match batch.values().columns() {
        [only] if !is_record => only.as_string_opt::<i32>(),
        _ => None,
    }
}

fn layout(object: Node<'_>) -> Checked<Layout> {
    let mut slots = Vec::new();
    let mut census = Census::default();
    for (name, value) in object.members() {
        let name = name.text();
        if let Some(shape) = shape(value, 0).map_err(|fault| fault.within(name))? {
            census.admit(0)?;
            slots.push(Slot::new(name, shape, true));
        }
    }
    Ok(Layout::record("", Members::new(slots)?))
}

/// Nulls and empty arrays and objects have none.
fn shape(value: Node<'_>, depth: usize) -> Checked<Option<Shape>> {
    check_depth(depth)?;
    Ok(match value.kind() {
        Kind::Null => None,
        Kind::False | Kind::True => Some(Shape::Boolean),
        Kind::String => Some(Shape::Text),
        Kind::Number => Some(match Class::of(value.text()) {
            Class::Int => Shape::Int { bits: 32, meaning: DataType::Int32 },
            other => number_shape(other),
        }),
        Kind::Object => value.items().next().map(|_| map(false)),
        Kind::Array => item_shape(value, depth + 1)?.map(list),
    })
}

/// Items that differ in type become strings, even if both types are of numbers.
fn item_shape(array: Node<'_>, depth: usize) -> Checked<Option<Shape>> {
    let Some(first) = array.items().next() else { return Ok(None) };
    let are_all = |kind: Kind| array.items().all(|item| item.kind() == kind);
    if are_all(Kind::Object) {
        return Ok(Some(map(true)));
    }
    let mixed = if are_all(Kind::Array) {
        list(Shape::Text)
    } else if array
        .items()
        .any(|item| matches!(item.kind(), Kind::Null | Kind::Array | Kind::Object))
    {
        return Ok(Some(Shape::Text));
    } else {
        Shape::Text
    };
    let common = shape(first, depth)?;
    let common_type = common.as_ref().map(Shape::data_type);
    for item in array.items().skip(1) {
        if shape(item, depth)?.as_ref().map(Shape::data_type) != common_type {
            return Ok(Some(mixed));
        }
    }
    Ok(common)
}

fn list(item: Shape) -> Shape {
    Shape::List(Box::new(inner("element", item, true)))
}

fn map(has_optional_values: bool) -> Shape {
    let key = Box::new(Slot::new("key", Shape::Text, false));
    Shape::Map { key, value: Box::new(inner("value", Shape::Text, has_optional_values)) }
}

/// Within a list or map of strings, Java's transform writes a null as the word.
fn inner(name: &str, shape: Shape, is_nullable: bool) -> Slot {
    let default = if matches!(shape, Shape::Text) { Tape::of(r#""null""#).ok() } else { None };
    Slot { default, ..Slot::new(name, shape, is_nullable) }
}
