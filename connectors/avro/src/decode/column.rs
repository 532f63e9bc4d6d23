//! The buffers of one column, and how a value is appended to them.

use std::sync::Arc;

use arrow_schema::FieldRef;
use chrono::DateTime;
use uuid::Uuid;

use super::cursor::{Cursor, Fault};
use super::{decimal, json};
use crate::schema::{Decimal, Schema};

pub(super) struct Column {
    pub name: String,
    /// None for a type that holds no values, such as an empty record: it is read, but not kept.
    pub field: Option<FieldRef>,
    pub choice: Choice,
    /// Whether each row has a value, for a column that can be null.
    pub valid: Option<Vec<bool>>,
    pub values: Values,
    /// The bytes that any row takes here, before its strings and lists.
    pub weight: usize,
    /// The rows and the string bytes of the largest recent batch.
    pub usual_size: (usize, usize),
}

/// The branch number, if any, that precedes a value with one real type.
#[derive(Clone, Copy)]
pub(super) enum Choice {
    None,
    Only,
    OrNull { null: usize },
}

pub(super) enum Values {
    Null,
    Boolean(Vec<bool>),
    Int(Vec<i32>),
    Long(Vec<i64>),
    ZonedTimestamp(Vec<i64>),
    /// A third of a duration.
    Unsigned(Vec<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Decimal {
        values: Vec<i128>,
        precision: u8,
        size: Option<usize>,
    },
    Bytes(Strings),
    String(Strings),
    /// A string that we write ourselves.
    Rendered(Strings, Rendering),
    Fixed {
        bytes: Vec<u8>,
        size: usize,
    },
    UuidString(Vec<u8>),
    Struct(Vec<Column>),
    /// One member for each branch, with the null branch as a member that is not kept.
    Union(Vec<Column>),
    /// A list, or a map as a list of entries.
    List {
        ends: Ends,
        item: Box<Column>,
    },
}

pub(super) enum Rendering {
    Symbol(Arc<[String]>),
    WideDecimal(Decimal),
    VariableDecimal,
    Json { schema: Arc<Schema>, record: usize },
}

/// Arrow offsets: a zero, and then the end of each row.
pub(super) struct Ends(pub Vec<i32>);

#[derive(Default)]
pub(super) struct Strings {
    pub ends: Ends,
    pub bytes: Vec<u8>,
}

/// Decodes one value into each column.
#[inline]
pub(super) fn decode_all(columns: &mut [Column], cursor: &mut Cursor<'_>) -> Result<(), Fault> {
    for column in columns {
        column.decode(cursor).map_err(|fault| fault.within(&column.name))?;
    }
    Ok(())
}

impl Column {
    #[inline(always)]
    fn decode(&mut self, cursor: &mut Cursor<'_>) -> Result<(), Fault> {
        match self.choice {
            Choice::None => {}
            Choice::Only => _ = cursor.choice(1)?,
            Choice::OrNull { null } => {
                if cursor.choice(2)? == null {
                    self.push_null();
                    return Ok(());
                }
            }
        }
        let mut present = true;
        match &mut self.values {
            Values::Boolean(values) => values.push(cursor.boolean()?),
            Values::Int(values) => values.push(cursor.int()?),
            Values::Long(values) => values.push(cursor.long()?),
            Values::Float(values) => values.push(f32::from_le_bytes(cursor.array()?)),
            Values::Double(values) => values.push(f64::from_le_bytes(cursor.array()?)),
            Values::String(strings) => strings.push(cursor.text()?),
            other => present = other.decode_complex(cursor)?,
        }
        if let Some(valid) = &mut self.valid {
            valid.push(present);
        }
        Ok(())
    }

    /// Makes room for a usual batch, so that the commonest buffers need not grow by copying.
    pub(super) fn reserve(&mut self) {
        let [rows, bytes] = [self.usual_size.0, self.usual_size.1].map(|size| size + size / 8);
        if let Some(valid) = &mut self.valid {
            valid.reserve(rows);
        }
        match &mut self.values {
            Values::Boolean(values) => values.reserve(rows),
            Values::Int(values) => values.reserve(rows),
            Values::Long(values) => values.reserve(rows),
            Values::Double(values) => values.reserve(rows),
            Values::Bytes(strings) | Values::String(strings) | Values::Rendered(strings, _) => {
                strings.ends.0.reserve(rows);
                strings.bytes.reserve(bytes);
            }
            Values::Struct(members) | Values::Union(members) => {
                members.iter_mut().for_each(Self::reserve)
            }
            Values::List { item, .. } => item.reserve(),
            _ => {}
        }
    }

    pub(super) fn push_raw_bytes(&mut self, bytes: &[u8]) {
        if let Values::Bytes(strings) = &mut self.values {
            strings.push(bytes);
        }
    }

    /// Appends a null, or a filler if the column cannot be null but its parent is.
    fn push_null(&mut self) {
        if let Some(valid) = &mut self.valid {
            valid.push(false);
        }
        match &mut self.values {
            Values::Null => {}
            Values::Boolean(values) => values.push(false),
            Values::Int(values) => values.push(0),
            Values::Long(values) | Values::ZonedTimestamp(values) | Values::Unsigned(values) => {
                values.push(0);
            }
            Values::Float(values) => values.push(0.0),
            Values::Double(values) => values.push(0.0),
            Values::Decimal { values, .. } => values.push(0),
            Values::Bytes(strings) | Values::String(strings) | Values::Rendered(strings, _) => {
                strings.end_row();
            }
            Values::Fixed { bytes, size } => bytes.resize(bytes.len() + *size, 0),
            Values::UuidString(bytes) => bytes.extend([0; 16]),
            Values::Struct(members) | Values::Union(members) => {
                members.iter_mut().for_each(Self::push_null);
            }
            Values::List { ends, .. } => ends.push(ends.last()),
        }
    }

    /// Keeps the first `rows` rows, and drops whatever part of later ones was appended.
    pub(super) fn truncate(&mut self, rows: usize) {
        if let Some(valid) = &mut self.valid {
            valid.truncate(rows);
        }
        match &mut self.values {
            Values::Null => {}
            Values::Boolean(values) => values.truncate(rows),
            Values::Int(values) => values.truncate(rows),
            Values::Long(values) | Values::ZonedTimestamp(values) | Values::Unsigned(values) => {
                values.truncate(rows);
            }
            Values::Float(values) => values.truncate(rows),
            Values::Double(values) => values.truncate(rows),
            Values::Decimal { values, .. } => values.truncate(rows),
            Values::Bytes(strings) | Values::String(strings) | Values::Rendered(strings, _) => {
                strings.bytes.truncate(strings.ends.truncate(rows));
            }
            Values::Fixed { bytes, size } => bytes.truncate(rows * *size),
            Values::UuidString(bytes) => bytes.truncate(rows * 16),
            Values::Struct(members) | Values::Union(members) => {
                members.iter_mut().for_each(|member| member.truncate(rows));
            }
            Values::List { ends, item } => item.truncate(ends.truncate(rows)),
        }
    }
}

impl Values {
    /// Decodes the types that are too large to inline. Returns false for a union's null.
    #[inline(never)]
    fn decode_complex(&mut self, cursor: &mut Cursor<'_>) -> Result<bool, Fault> {
        match self {
            Self::Bytes(strings) => strings.push(cursor.bytes()?),
            Self::Fixed { bytes, size } => bytes.extend_from_slice(cursor.take(*size)?),
            Self::UuidString(bytes) => bytes.extend(uuid(cursor.bytes()?)?.as_bytes()),
            Self::ZonedTimestamp(values) => values.push(zoned_timestamp(cursor.str()?)?),
            Self::Unsigned(values) => values.push(u32::from_le_bytes(cursor.array()?).into()),
            Self::Decimal { values, precision, size } => {
                values.push(decimal::unscaled(cursor.bytes_or_fixed(*size)?, *precision)?);
            }
            Self::Rendered(strings, rendering) => {
                rendering.write(cursor, &mut strings.bytes)?;
                strings.end_row();
            }
            Self::Struct(members) => decode_all(members, cursor)?,
            Self::Union(members) => {
                let chosen = cursor.choice(members.len())?;
                for (index, member) in members.iter_mut().enumerate() {
                    if index == chosen {
                        decode_all(std::slice::from_mut(member), cursor)?;
                    } else {
                        member.push_null();
                    }
                }
                return Ok(!matches!(members[chosen].values, Self::Null));
            }
            Self::List { ends, item } => {
                let mut end = ends.last();
                while let count @ 1.. = cursor.block(item.weight)? {
                    for _ in 0..count {
                        item.decode(cursor)?;
                    }
                    end += count;
                }
                ends.push(end);
            }
            // A null has no bytes, and the remaining types are decoded inline.
            _ => {}
        }
        Ok(true)
    }
}

impl Rendering {
    fn write(&self, cursor: &mut Cursor<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        match self {
            Self::Symbol(symbols) => {
                out.extend_from_slice(symbols[cursor.choice(symbols.len())?].as_bytes());
                Ok(())
            }
            Self::WideDecimal(decimal) => decimal::write_fixed_scale(*decimal, cursor, out),
            Self::VariableDecimal => decimal::write_variable_scale(cursor, out),
            Self::Json { schema, record } => json::write_record(schema, *record, cursor, out),
        }
    }
}

impl Default for Ends {
    fn default() -> Self {
        Self(vec![0])
    }
}

impl Ends {
    /// The limits on a record's and a batch's memory keep every end far below `i32::MAX`.
    #[inline(always)]
    fn push(&mut self, end: usize) {
        self.0.push(end as i32);
    }

    fn last(&self) -> usize {
        self.0[self.0.len() - 1] as usize
    }

    /// Keeps `rows` rows and returns where they end.
    fn truncate(&mut self, rows: usize) -> usize {
        self.0.truncate(rows + 1);
        self.last()
    }
}

impl Strings {
    #[inline(always)]
    fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.end_row();
    }

    #[inline(always)]
    fn end_row(&mut self) {
        self.ends.push(self.bytes.len());
    }
}

fn uuid(text: &[u8]) -> Result<Uuid, Fault> {
    Uuid::try_parse_ascii(text).map_err(|_| Fault::new("the text is not a UUID"))
}

fn zoned_timestamp(text: &str) -> Result<i64, Fault> {
    let time = DateTime::parse_from_rfc3339(text)
        .or_else(|_| DateTime::parse_from_str(text, "%+"))
        .map_err(|_| Fault::new("the text is not an ISO 8601 timestamp with an offset"))?;
    if time.timestamp_subsec_nanos() % 1000 != 0 {
        return Err(Fault::new("the timestamp is finer than a microsecond"));
    }
    if time.timestamp_subsec_nanos() >= 1_000_000_000 {
        return Err(Fault::new("the timestamp is a leap second, which a table cannot hold"));
    }
    Ok(time.timestamp_micros())
}
