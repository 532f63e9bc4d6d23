//! The layout of a record that has no schema.
//!
//! A layout follows from its own record alone, and records share a batch only if they have the
//! same typed fields, in any order. A sink refuses a batch's schema as a whole, so one odd field in
//! a merged schema would take along every record that lacks it. Where a fetch ends would then
//! decide what is stored.

use std::sync::Arc;

use arrow_schema::{DataType, Fields};
use foldhash::HashMap;

use crate::cache::Cache;
use crate::fault::Checked;
use crate::layout::{Census, Layout, Members, Shape, Slot};
use crate::number::{Class, MAX_PRECISION};
use crate::tape::{Kind, Node};

const MAX_CACHED_BYTES: usize = 1 << 20;

/// Remembers layouts, so that a record like an earlier one costs no allocation.
#[derive(Default)]
pub(crate) struct Layouts {
    signature: Vec<u8>,
    by_signature: Cache<MAX_CACHED_BYTES>,
    /// Several signatures can have one layout, such as those that differ in order or in nulls.
    by_columns: Cache<MAX_CACHED_BYTES>,
}

impl Layouts {
    /// `infer` may go by anything but the content of strings, the value of a number within its
    /// class, and how often an item is repeated.
    pub(crate) fn find(
        &mut self,
        record: Node<'_>,
        infer: fn(Node<'_>) -> Checked<Layout>,
    ) -> Checked<Arc<Layout>> {
        self.signature.clear();
        self.signature.shrink_to(MAX_CACHED_BYTES);
        sign(record, &mut self.signature);
        if let Some(known) = self.by_signature.get(&self.signature) {
            return Ok(known);
        }
        let layout = infer(record)?;
        let mut columns = vec![u8::from(layout.is_whole)];
        list_columns(layout.schema.fields(), &mut columns);
        let layout = match self.by_columns.get(&columns) {
            Some(known) => known,
            None => self.by_columns.keep(&columns, Arc::new(layout)),
        };
        Ok(self.by_signature.keep(&self.signature, layout))
    }
}

/// No UTF-8 text has these bytes, so names cannot be confused with what surrounds them.
const START_OF_NAME: u8 = 0xfe;
const END: u8 = 0xff;

/// Writes a value's names and kinds.
fn sign(value: Node<'_>, signature: &mut Vec<u8>) {
    match value.kind() {
        Kind::Null => signature.push(b'n'),
        Kind::False | Kind::True => signature.push(b'b'),
        Kind::String => signature.push(b's'),
        Kind::Number => signature.push(Class::of(value.text()) as u8),
        Kind::Array => {
            signature.push(b'[');
            let mut previous = signature.len();
            for item in value.items() {
                let start = signature.len();
                sign(item, signature);
                if signature[previous..start] == signature[start..] {
                    signature.truncate(start);
                } else {
                    previous = start;
                }
            }
            signature.push(END);
        }
        Kind::Object => {
            signature.push(b'{');
            for (name, member) in value.members() {
                sign_name(name.text(), signature);
                sign(member, signature);
            }
            signature.push(END);
        }
    }
}

fn sign_name(name: &str, signature: &mut Vec<u8>) {
    signature.push(START_OF_NAME);
    signature.extend_from_slice(name.as_bytes());
    signature.push(END);
}

/// Writes names and types in the order of the names.
fn list_columns(fields: &Fields, list: &mut Vec<u8>) {
    let mut sorted = fields.to_vec();
    sorted.sort_by(|a, b| a.name().cmp(b.name()));
    for field in sorted {
        sign_name(field.name(), list);
        let mut data_type = field.data_type();
        while let DataType::List(item) | DataType::Map(item, _) = data_type {
            list.push(if matches!(data_type, DataType::List(_)) { b'[' } else { b'<' });
            data_type = item.data_type();
        }
        match data_type {
            DataType::Struct(members) => list_columns(members, list),
            plain => list.extend_from_slice(plain.to_string().as_bytes()),
        }
    }
    list.push(END);
}

/// The converter's layout for a record.
pub(crate) fn layout(record: Node<'_>) -> Checked<Layout> {
    let mut census = Census::default();
    if record.kind() == Kind::Object {
        let mut object = Object::default();
        object.absorb(record, 0, &mut census)?;
        return Ok(Layout::record("", object.into_members()?).schemaless());
    }
    let mut draft = Draft::Unknown;
    draft.absorb(record, 0, &mut census)?;
    Ok(Layout::bare(draft.into_slot("value")?).schemaless())
}

/// The column for the numbers of a class.
pub(crate) fn number_shape(class: Class) -> Shape {
    match class {
        Class::Int | Class::SmallLong | Class::Long => Shape::Long(DataType::Int64),
        Class::Decimal => Shape::Decimal { precision: MAX_PRECISION, scale: 0 },
        Class::Double => Shape::Double,
        Class::Text => Shape::Text,
    }
}

/// The type that holds all the values seen in one place. Only in an array are there several.
enum Draft<'a> {
    Unknown,
    Boolean,
    Number(Class),
    /// Strings, or values of different kinds.
    Text,
    List(Box<Draft<'a>>),
    Struct(Object<'a>),
}

#[derive(Default)]
struct Object<'a> {
    members: Vec<(&'a str, Draft<'a>)>,
    positions: HashMap<&'a str, usize>,
}

impl<'a> Draft<'a> {
    fn absorb(&mut self, value: Node<'a>, depth: usize, census: &mut Census) -> Checked<()> {
        if matches!(self, Self::Unknown) {
            *self = match value.kind() {
                Kind::Null => return Ok(()),
                Kind::False | Kind::True => Self::Boolean,
                Kind::Number => Self::Number(Class::Int),
                Kind::String => Self::Text,
                Kind::Array => Self::List(Box::new(Self::Unknown)),
                Kind::Object => Self::Struct(Object::default()),
            };
            census.admit(depth)?;
        }
        match (&mut *self, value.kind()) {
            (_, Kind::Null) | (Self::Boolean, Kind::False | Kind::True) => {}
            (Self::Number(class), Kind::Number) => *class = class.with(Class::of(value.text())),
            (Self::List(draft), Kind::Array) => {
                for item in value.items() {
                    draft.absorb(item, depth + 1, census)?;
                }
            }
            (Self::Struct(object), Kind::Object) => object.absorb(value, depth + 1, census)?,
            (other, _) => *other = Self::Text,
        }
        Ok(())
    }

    fn into_slot(self, name: &str) -> Checked<Option<Slot>> {
        let shape = match self {
            Self::Unknown => None,
            Self::Boolean => Some(Shape::Boolean),
            Self::Number(class) => Some(number_shape(class)),
            Self::Text => Some(Shape::Text),
            Self::List(item) => item.into_slot("element")?.map(|item| Shape::List(Box::new(item))),
            Self::Struct(object) => {
                let members = object.into_members()?;
                if members.slots.is_empty() { None } else { Some(Shape::Struct(members)) }
            }
        };
        Ok(shape.map(|shape| Slot::new(name, shape, true)))
    }
}

impl<'a> Object<'a> {
    fn absorb(&mut self, object: Node<'a>, depth: usize, census: &mut Census) -> Checked<()> {
        for (name, value) in object.members().filter(|(_, value)| !value.is_null()) {
            let name = name.text();
            let position = *self.positions.entry(name).or_insert(self.members.len());
            if position == self.members.len() {
                self.members.push((name, Draft::Unknown));
            }
            let draft = &mut self.members[position].1;
            draft.absorb(value, depth, census).map_err(|fault| fault.within(name))?;
        }
        Ok(())
    }

    fn into_members(self) -> Checked<Members> {
        let mut slots = Vec::new();
        for (name, draft) in self.members {
            slots.extend(draft.into_slot(name)?);
        }
        Members::new(slots)
    }
}
