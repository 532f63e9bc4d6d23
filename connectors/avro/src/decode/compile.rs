//! From a schema to its tree of columns: this is the mapping from Avro's types to Arrow's.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use frazil_api::metadata;

use super::column::{Choice, Column, Ends, Rendering, Strings, Values};
use crate::schema::{Branch, Decimal, Schema, Type};

/// The most fields that a schema may have, counting a named type each time it is used.
const MAX_COLUMNS: usize = 20_000;
/// The most that those fields' names and docs may add up to.
const MAX_TEXT_BYTES: usize = 32 << 20;
/// The deepest that records, arrays and maps may nest.
const MAX_DEPTH: usize = 30;
/// The weight of the lightest column. It also bounds the time spent on items that have no bytes.
const MIN_WEIGHT: usize = 8;

type Compiled<T> = Result<T, String>;

/// The top-level columns: a record's fields, or one column `value` for any other type.
pub(super) fn columns(schema: &Arc<Schema>) -> Compiled<Vec<Column>> {
    let mut compiler = Compiler { schema, open_records: Vec::new(), columns: 0, text_bytes: 0 };
    match &schema.root {
        Type::Record(index) => compiler.fields(*index, 0),
        other => Ok(vec![compiler.column(Slot::named("value"), other, 0)?]),
    }
}

struct Compiler<'a> {
    schema: &'a Arc<Schema>,
    /// The records that enclose the current type. Meeting one of them again is recursion.
    open_records: Vec<usize>,
    columns: usize,
    text_bytes: usize,
}

/// What a column's parent says about it.
struct Slot<'a> {
    name: &'a str,
    nullable: bool,
    metadata: HashMap<String, String>,
}

impl Compiler<'_> {
    fn fields(&mut self, record: usize, depth: usize) -> Compiled<Vec<Column>> {
        self.open_records.push(record);
        let mut columns = Vec::new();
        for field in &self.schema.records[record].fields {
            let mut slot = Slot::named(&field.name);
            slot.note(metadata::DOC, field.doc.as_deref().unwrap_or_default());
            slot.note(metadata::ALIASES, &field.aliases.join(","));
            slot.note(metadata::BRANCH, &field.type_name);
            columns.push(self.column(slot, &field.ty, depth)?);
        }
        self.open_records.pop();
        Ok(columns)
    }

    fn column(&mut self, mut slot: Slot<'_>, ty: &Type, depth: usize) -> Compiled<Column> {
        self.columns += 1;
        if self.columns > MAX_COLUMNS {
            return Err(format!("the schema has more than {MAX_COLUMNS} fields"));
        }
        match ty {
            Type::UuidString | Type::UuidFixed => slot.note(metadata::EXTENSION, metadata::UUID),
            Type::Record(record) => slot.note(metadata::RECORD, &self.schema.records[*record].name),
            _ => {}
        }
        self.text_bytes += slot.name.len() + slot.metadata.values().map(String::len).sum::<usize>();
        if self.text_bytes > MAX_TEXT_BYTES {
            return Err(format!("the schema's names and docs exceed {} MiB", MAX_TEXT_BYTES >> 20));
        }
        if depth > MAX_DEPTH {
            return Err(format!("field {} nests more than {MAX_DEPTH} deep", slot.name));
        }
        let rendered = |rendering| Values::Rendered(Strings::default(), rendering);
        let (data_type, values) = match ty {
            Type::Null | Type::Fixed(0) => (DataType::Null, Values::Null),
            Type::Boolean => (DataType::Boolean, Values::Boolean(vec![])),
            Type::Int(meaning) => (meaning.clone(), Values::Int(vec![])),
            Type::Long(meaning) => (meaning.clone(), Values::Long(vec![])),
            Type::Float => (DataType::Float32, Values::Float(vec![])),
            Type::Double => (DataType::Float64, Values::Double(vec![])),
            Type::Bytes => (DataType::Binary, Values::Bytes(Strings::default())),
            Type::String => (DataType::Utf8, Values::String(Strings::default())),
            Type::Fixed(size) => fixed(*size),
            Type::UuidFixed => fixed(16),
            Type::UuidString => (DataType::FixedSizeBinary(16), Values::UuidString(vec![])),
            Type::Enum(symbols) => (DataType::Utf8, rendered(Rendering::Symbol(symbols.clone()))),
            &Type::Decimal(Decimal { precision: Some(precision @ ..=38), scale, size }) => {
                let precision = precision as u8;
                let values = Values::Decimal { values: vec![], precision, size };
                (DataType::Decimal128(precision, scale as i8), values)
            }
            Type::Decimal(wide) => (DataType::Utf8, rendered(Rendering::WideDecimal(*wide))),
            Type::VariableDecimal => (DataType::Utf8, rendered(Rendering::VariableDecimal)),
            Type::ZonedTimestamp => {
                let utc = DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()));
                (utc, Values::ZonedTimestamp(vec![]))
            }
            Type::Duration => {
                let part = |name| Slot::named(name).fill(DataType::Int64, Values::Unsigned(vec![]));
                structure(["months", "days", "millis"].map(part).into(), Values::Struct)
            }
            Type::Record(record) if self.open_records.contains(record) => {
                let json = Rendering::Json { schema: self.schema.clone(), record: *record };
                (DataType::Utf8, rendered(json))
            }
            Type::Record(record) => structure(self.fields(*record, depth + 1)?, Values::Struct),
            Type::Array(items) => {
                let item = self.column(Slot::named("element"), items, depth + 1)?;
                (item.field.clone().map_or(DataType::Null, DataType::List), list(item))
            }
            Type::Map(values) => self.map(values, depth + 1)?,
            Type::Union(branches) => return self.union(slot, branches, depth),
        };
        Ok(slot.fill(data_type, values))
    }

    fn map(&mut self, values: &Type, depth: usize) -> Compiled<(DataType, Values)> {
        let key = self.column(Slot::named("key"), &Type::String, depth)?;
        let value = self.column(Slot::named("value"), values, depth)?;
        let is_kept = value.field.is_some();
        let (data_type, members) = structure(vec![key, value], Values::Struct);
        let entry = Slot::named("key_value").fill(data_type, members);
        let field = entry.field.clone().filter(|_| is_kept);
        Ok((field.map_or(DataType::Null, |entry| DataType::Map(entry, false)), list(entry)))
    }

    fn union(&mut self, mut slot: Slot<'_>, branches: &[Branch], depth: usize) -> Compiled<Column> {
        slot.nullable |= branches.iter().any(Branch::is_null);
        let (choice, branch) = match branches {
            [only] => (Choice::Only, only),
            [null, other] if null.is_null() => (Choice::OrNull { null: 0 }, other),
            [other, null] if null.is_null() => (Choice::OrNull { null: 1 }, other),
            _ => {
                let members = branches.iter().map(|branch| {
                    let slot = Slot { nullable: true, ..Slot::named(&branch.name) };
                    self.column(slot, &branch.ty, depth + 1)
                });
                let (data_type, values) =
                    structure(members.collect::<Compiled<_>>()?, Values::Union);
                slot.metadata.remove(metadata::BRANCH);
                slot.note(metadata::UNION, "true");
                return Ok(slot.fill(data_type, values));
            }
        };
        slot.note(metadata::BRANCH, &branch.name);
        Ok(Column { choice, ..self.column(slot, &branch.ty, depth)? })
    }
}

impl<'a> Slot<'a> {
    fn named(name: &'a str) -> Self {
        Self { name, nullable: false, metadata: HashMap::new() }
    }

    fn note(&mut self, key: &str, value: &str) {
        if !value.is_empty() {
            self.metadata.insert(key.to_owned(), value.to_owned());
        }
    }

    /// Makes the column. Arrow's null type stands for one that is not kept.
    fn fill(self, data_type: DataType, values: Values) -> Column {
        let field = Field::new(self.name, data_type, self.nullable).with_metadata(self.metadata);
        Column {
            name: self.name.to_owned(),
            field: (!field.data_type().is_null()).then(|| Arc::new(field)),
            choice: Choice::None,
            usual_size: (0, 0),
            valid: self.nullable.then(Vec::new),
            weight: weight(&values).max(MIN_WEIGHT),
            values,
        }
    }
}

fn fixed(size: usize) -> (DataType, Values) {
    (DataType::FixedSizeBinary(size as i32), Values::Fixed { bytes: vec![], size })
}

fn list(item: Column) -> Values {
    Values::List { ends: Ends::default(), item: Box::new(item) }
}

fn structure(members: Vec<Column>, values: fn(Vec<Column>) -> Values) -> (DataType, Values) {
    let fields: Fields = members.iter().filter_map(|member| member.field.clone()).collect();
    let data_type = if fields.is_empty() { DataType::Null } else { DataType::Struct(fields) };
    (data_type, values(members))
}

fn weight(values: &Values) -> usize {
    match values {
        Values::Decimal { .. } | Values::UuidString(_) => 16,
        Values::Fixed { size, .. } => *size,
        Values::Rendered(_, Rendering::Symbol(symbols)) => {
            4 + symbols.iter().map(String::len).max().unwrap_or(0)
        }
        Values::Struct(members) | Values::Union(members) => {
            1 + members.iter().map(|member| member.weight).sum::<usize>()
        }
        _ => MIN_WEIGHT,
    }
}
