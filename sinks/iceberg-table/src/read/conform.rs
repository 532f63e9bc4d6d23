//! From the columns that a file has to those that the table has now.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, ListArray, MapArray, StringArray, StructArray, UInt32Array, make_array,
    new_null_array,
};
use arrow_cast::CastOptions;
use arrow_schema::{DataType, Field, Fields, TimeUnit};
use iceberg::spec::{Literal, MappedField, NestedField, NestedFieldRef, PrimitiveType, Type};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::data::arrow_type;
use crate::{Error, Result};

/// Works on one level of nesting.
pub(super) struct Conformer {
    /// The ids of names, for files that have none.
    pub mapping: Vec<Arc<MappedField>>,
}

impl Conformer {
    /// Which of a file's fields is this column.
    pub(super) fn position(&self, stored: &Fields, column: &NestedField) -> Option<usize> {
        stored.iter().position(|field| self.id(field) == Some(column.id))
    }

    pub(super) fn members(
        &self,
        stored: &Fields,
        arrays: &[ArrayRef],
        rows: usize,
        columns: &[NestedFieldRef],
    ) -> Result<Vec<ArrayRef>> {
        let members = columns.iter().map(|column| match self.position(stored, column) {
            Some(position) => self.column(&arrays[position], column),
            None => absent(column, rows),
        });
        members.collect()
    }

    /// Fails if no field could be told by id or by name, as then all would read as null.
    pub(super) fn check(&self, stored: &Fields) -> Result<()> {
        match stored.iter().any(|field| self.id(field).is_some()) {
            true => Ok(()),
            false => Err(Error::invalid("it has no field ids, and the table no name mapping")),
        }
    }

    fn id(&self, field: &Field) -> Option<i32> {
        match field.metadata().get(PARQUET_FIELD_ID_META_KEY) {
            Some(id) => id.parse().ok(),
            None => self.mapping.iter().find(|m| m.names().contains(field.name()))?.field_id(),
        }
    }

    fn column(&self, array: &ArrayRef, column: &NestedField) -> Result<ArrayRef> {
        let mapped = self.mapping.iter().find(|mapped| mapped.field_id() == Some(column.id));
        let inner = Self { mapping: mapped.map_or(Vec::new(), |mapped| mapped.fields().to_vec()) };
        let to = arrow_type(&column.field_type)?;
        let nulls = array.nulls().cloned();
        Ok(match (&*column.field_type, array.data_type(), to) {
            (Type::Struct(columns), DataType::Struct(stored), DataType::Struct(fields)) => {
                let arrays = array.as_struct().columns();
                let members = inner.members(stored, arrays, array.len(), columns.fields())?;
                Arc::new(StructArray::try_new_with_length(fields, members, nulls, array.len())?)
            }
            (Type::List(list), DataType::List(_), DataType::List(field)) => {
                let lists = array.as_list::<i32>();
                let items = inner.column(lists.values(), &list.element_field)?;
                Arc::new(ListArray::try_new(field, lists.offsets().clone(), items, nulls)?)
            }
            (Type::Map(map), DataType::Map(..), DataType::Map(field, _)) => {
                let (maps, DataType::Struct(fields)) = (array.as_map(), field.data_type()) else {
                    return Err(Error::invalid("a map has no entries"));
                };
                let keys = inner.column(maps.keys(), &map.key_field)?;
                let values = inner.column(maps.values(), &map.value_field)?;
                let entries = StructArray::try_new(fields.clone(), vec![keys, values], None)?;
                Arc::new(MapArray::try_new(field, maps.offsets().clone(), entries, nulls, false)?)
            }
            (Type::Primitive(_), _, to) => promote(array, &to).map_err(|why| {
                Error::invalid(format!("column {} cannot be read as {to}: {why}", column.name))
            })?,
            (ty, stored, _) => {
                return Err(Error::invalid(format!(
                    "column {} is {stored}, not {ty}",
                    column.name
                )));
            }
        })
    }
}

/// Converts only where that changes no value.
fn promote(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType as A;
    let exactly = CastOptions { safe: false, ..CastOptions::default() };
    let is_exact = match (array.data_type(), to) {
        (from, to) if from == to => return Ok(array.clone()),
        // Zones are mere labels here, since all times are stored in UTC.
        (A::Timestamp(from, zone), A::Timestamp(unit, _)) if from <= unit => {
            let same_zone = A::Timestamp(*unit, zone.clone());
            let scaled = arrow_cast::cast_with_options(array, &same_zone, &exactly)?;
            return Ok(make_array(scaled.to_data().into_builder().data_type(to.clone()).build()?));
        }
        (A::Decimal128(_, from), A::Decimal128(_, scale)) => from == scale,
        (from, A::Int32 | A::Int64) => from.is_integer(),
        (A::Float32, A::Float64)
        | (A::Date32, A::Timestamp(_, None))
        | (A::Time32(_), A::Time64(TimeUnit::Microsecond))
        | (A::Utf8 | A::Binary, A::Utf8 | A::Binary) => true,
        _ => false,
    };
    match is_exact {
        true => Ok(arrow_cast::cast_with_options(array, to, &exactly)?),
        false => Err(Error::invalid(format!("it is stored as {}", array.data_type()))),
    }
}

/// The values of a column that was added after the file was written.
fn absent(column: &NestedField, rows: usize) -> Result<ArrayRef> {
    let Some(default) = &column.initial_default else {
        return Ok(new_null_array(&arrow_type(&column.field_type)?, rows));
    };
    let row = default_row(&column.field_type, default).ok_or_else(|| {
        Error::invalid(format!("the default of column {} is not supported", column.name))
    })?;
    Ok(arrow_select::take::take(&row, &UInt32Array::from_value(0, rows), None)?)
}

/// A column's default as one row, unless it is of a type that we cannot convert.
pub fn default_row(ty: &Type, default: &Literal) -> Option<ArrayRef> {
    if let PrimitiveType::Binary | PrimitiveType::Fixed(_) = ty.as_primitive_type()? {
        return None;
    }
    let json = default.clone().try_into_json(ty).ok()?;
    let text = StringArray::from(vec![json.as_str().map_or_else(|| json.to_string(), Into::into)]);
    arrow_cast::cast(&text, &arrow_type(ty).ok()?).ok().filter(|row| row.is_valid(0))
}
