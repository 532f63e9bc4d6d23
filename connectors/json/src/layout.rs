//! The columns of a batch, and how each reads its JSON values.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use foldhash::HashMap;
use frazil_api::metadata;

use crate::fault::{Checked, Fault};
use crate::tape::Tape;

/// The most memory that one record may take, as text and again once decoded.
pub(crate) const MAX_RECORD_BYTES: usize = 128 << 20;
const MAX_COLUMNS: usize = 20_000;
/// The deepest that structs, lists and maps may nest.
const MAX_DEPTH: usize = 30;

pub(crate) struct Layout {
    pub schema: SchemaRef,
    pub members: Members,
    /// Whether the whole value goes into the only column, rather than each member into its own.
    pub is_whole: bool,
}

impl Layout {
    pub(crate) fn record(name: &str, members: Members) -> Self {
        let notes = [(metadata::RECORD.to_owned(), name.to_owned())];
        let schema = Schema::new_with_metadata(members.fields(), notes.into());
        Self { schema: Arc::new(schema), members, is_whole: false }
    }

    /// For values that are not records. Those without a type have no column.
    pub(crate) fn bare(value: Option<Slot>) -> Self {
        let members = Members::in_order(value.into_iter().collect());
        Self { schema: Arc::new(Schema::new(members.fields())), members, is_whole: true }
    }

    /// Notes that it comes from a record's values.
    pub(crate) fn schemaless(mut self) -> Self {
        Arc::make_mut(&mut self.schema)
            .metadata
            .insert(metadata::SCHEMALESS.to_owned(), String::new());
        self
    }
}

/// How a column reads its values.
pub(crate) enum Shape {
    Boolean,
    /// A signed number of at most 32 bits, or a date or time that is stored as one.
    Int {
        bits: u32,
        meaning: DataType,
    },
    Long(DataType),
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// A decimal that only a string can hold.
    WideDecimal {
        scale: i32,
    },
    /// An object of a scale and an unscaled value, stored as a string.
    VariableDecimal,
    ZonedTimestamp,
    Bytes,
    String,
    /// A string as it is, or any other value as its JSON text.
    Text,
    Struct(Members),
    List(Box<Slot>),
    Map {
        key: Box<Slot>,
        value: Box<Slot>,
    },
}

impl Shape {
    pub(crate) fn data_type(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int { meaning, .. } | Self::Long(meaning) => meaning.clone(),
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::WideDecimal { .. } | Self::VariableDecimal | Self::String | Self::Text => {
                DataType::Utf8
            }
            Self::ZonedTimestamp => utc(TimeUnit::Microsecond),
            Self::Bytes => DataType::Binary,
            Self::Struct(members) => DataType::Struct(members.fields()),
            Self::List(item) => DataType::List(item.field.clone()),
            Self::Map { key, value } => {
                let members = vec![key.field.clone(), value.field.clone()];
                DataType::Map(Arc::new(Field::new_struct("key_value", members, false)), false)
            }
        }
    }
}

pub(crate) fn utc(unit: TimeUnit) -> DataType {
    DataType::Timestamp(unit, Some("+00:00".into()))
}

/// One column.
pub(crate) struct Slot {
    pub field: FieldRef,
    pub shape: Shape,
    /// What stands in for a value that is null or missing.
    pub default: Option<Tape>,
}

impl Slot {
    /// A column without docs or a default. A struct is of a record type without a name.
    pub(crate) fn new(name: &str, shape: Shape, is_nullable: bool) -> Self {
        let mut field = Field::new(name, shape.data_type(), is_nullable);
        if matches!(shape, Shape::Struct(_)) {
            field.metadata_mut().insert(metadata::RECORD.to_owned(), String::new());
        }
        Self { field: Arc::new(field), shape, default: None }
    }

    /// Adds to the field's metadata.
    pub(crate) fn note(&mut self, key: &str, value: &str) {
        Arc::make_mut(&mut self.field).metadata_mut().insert(key.to_owned(), value.to_owned());
    }
}

/// The columns of a record or a struct.
pub(crate) struct Members {
    pub slots: Vec<Slot>,
    positions: HashMap<String, usize>,
}

impl Members {
    pub(crate) fn new(slots: Vec<Slot>) -> Checked<Self> {
        let members = Self::in_order(slots);
        for (position, slot) in members.slots.iter().enumerate() {
            if members.positions.get(slot.field.name()) != Some(&position) {
                return Err(repeated_name().within(slot.field.name()));
            }
        }
        Ok(members)
    }

    /// As `new`, for names that are known to differ.
    pub(crate) fn in_order(slots: Vec<Slot>) -> Self {
        let names = slots.iter().map(|slot| slot.field.name().clone());
        let positions = names.zip(0_usize..).collect();
        Self { slots, positions }
    }

    /// The position of a column. Members mostly come in order, so `guess` is tried first.
    pub(crate) fn find(&self, name: &str, guess: usize) -> Option<usize> {
        if self.slots.get(guess).is_some_and(|slot| slot.field.name() == name) {
            return Some(guess);
        }
        self.positions.get(name).copied()
    }

    fn fields(&self) -> Fields {
        self.slots.iter().map(|slot| slot.field.clone()).collect()
    }
}

pub(crate) fn repeated_name() -> Fault {
    Fault::new("its name occurs twice; have the producer write it once")
}

/// Counts the columns of a layout while it is being made.
#[derive(Default)]
pub(crate) struct Census {
    columns: usize,
}

impl Census {
    /// Counts a column that lies within `depth` others.
    pub(crate) fn admit(&mut self, depth: usize) -> Checked<()> {
        self.columns += 1;
        if self.columns > MAX_COLUMNS {
            return Err(Fault::new(format_args!("the record has more than {MAX_COLUMNS} fields")));
        }
        check_depth(depth)
    }
}

pub(crate) fn check_depth(depth: usize) -> Checked<()> {
    if depth > MAX_DEPTH {
        return Err(Fault::new(format_args!("it nests more than {MAX_DEPTH} deep")));
    }
    Ok(())
}
