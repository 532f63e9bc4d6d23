//! Avro schemas, with all that a generic parser drops: logical types and Connect's tags.

mod logical;
mod parse;

use std::sync::Arc;

use arrow_schema::DataType;

/// A writer schema. Records stand in a table, so that they can refer to themselves.
#[derive(Debug)]
pub(crate) struct Schema {
    pub root: Type,
    pub records: Vec<Record>,
}

#[derive(Clone, Debug)]
pub(crate) enum Type {
    Null,
    Boolean,
    /// An `int`, and the Arrow type that says what it counts.
    Int(DataType),
    /// A `long`, and the Arrow type that says what it counts.
    Long(DataType),
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Arc<[String]>),
    Decimal(Decimal),
    /// Debezium's record of a scale and an unscaled value.
    VariableDecimal,
    UuidString,
    UuidFixed,
    Duration,
    /// An ISO 8601 string with an offset.
    ZonedTimestamp,
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Branch>),
    /// An index into [`Schema::records`].
    Record(usize),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Decimal {
    /// Connect's decimals may state none.
    pub precision: Option<u32>,
    pub scale: u32,
    /// The size of the `fixed` that holds it, or none for `bytes`.
    pub size: Option<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Branch {
    /// The name of the branch's type, unique within the union.
    pub name: String,
    pub ty: Type,
}

#[derive(Debug, Default)]
pub(crate) struct Record {
    /// With its namespace.
    pub name: String,
    pub fields: Vec<Field>,
}

#[derive(Debug)]
pub(crate) struct Field {
    pub name: String,
    pub doc: Option<String>,
    pub aliases: Vec<String>,
    /// The name that its type would have as a [`Branch`].
    pub type_name: String,
    pub ty: Type,
}

impl Branch {
    pub(crate) fn is_null(&self) -> bool {
        matches!(self.ty, Type::Null)
    }
}
