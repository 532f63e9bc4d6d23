//! Puts a batch's columns where the table has them, and finds the rows that do not fit.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, ListArray, MapArray, RecordBatch, StructArray, UInt32Array, make_array,
    new_null_array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields};
use frazil_iceberg_table::data::arrow_type;
use frazil_iceberg_table::read::default_row;
use iceberg::spec::{NestedField, SchemaRef, StructType, Type};

use super::convert::{Conversion, conversion};
use super::mapper::Binding;
use super::placing::Pick;
use super::types::{as_union, describe, map_members};

/// The most memory that one struct's absent columns may take in one batch.
const MAX_FILLER_BYTES: usize = 512 << 20;

/// By row, why it cannot be stored.
pub(crate) type Misfits = BTreeMap<usize, Misfit>;

#[derive(Clone)]
pub(crate) struct Misfit {
    /// The id of the column that cannot hold the value.
    pub column: i32,
    pub why: Arc<str>,
}

/// The way from one batch schema to one table schema, worked out once.
pub(crate) struct Projection {
    root: Members,
    schema: SchemaRef,
    binding: Binding,
}

struct Members {
    fields: Fields,
    sources: Vec<Source>,
}

enum Source {
    Field(Pick, Column),
    Null,
    /// The column's write default, as one row.
    Default(ArrayRef),
}

struct Column {
    shape: Shape,
    /// Why a null does not fit, for a required column.
    if_null: Option<Misfit>,
}

enum Shape {
    Value {
        convert: Conversion,
        if_inexact: Misfit,
    },
    Struct(Members),
    /// A value of one type, as a union with this one branch.
    Branch(Fields, Members),
    List(FieldRef, Box<Column>),
    Map(FieldRef, Members),
}

impl Projection {
    /// Fails if no row with these fields could be stored.
    pub(super) fn new(
        fields: &Fields,
        schema: &SchemaRef,
        binding: Binding,
    ) -> Result<Self, String> {
        let root = Planner { schema, binding: &binding }.members(fields, schema.as_struct())?;
        Ok(Self { root, schema: schema.clone(), binding })
    }

    /// The batch's fields that the table has no column for.
    pub(crate) fn left_out(&self) -> &[String] {
        &self.binding.left_out
    }

    /// Whether the two, which must be for one batch schema, give the same rows.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.schema.as_struct() == other.schema.as_struct() && self.binding == other.binding
    }

    /// All rows in the table's schema. The misfits hold nonsense and must be filtered out.
    pub(crate) fn apply(&self, batch: &RecordBatch) -> Result<(RecordBatch, Misfits), ArrowError> {
        let (rows, misfits) = self.root.apply(&batch.clone().into())?;
        Ok((rows.into(), misfits))
    }
}

struct Planner<'a> {
    schema: &'a SchemaRef,
    binding: &'a Binding,
}

impl Planner<'_> {
    fn members(&self, fields: &Fields, columns: &StructType) -> Result<Members, String> {
        let sources =
            columns.fields().iter().map(|column| match self.binding.picks.get(&column.id) {
                Some(&pick) => Ok(Source::Field(pick, self.column(pick.field(fields), column)?)),
                None => self.absent(column),
            });
        let sources = sources.collect::<Result<_, _>>()?;
        Ok(Members { fields: children(&columns.clone().into())?, sources })
    }

    fn absent(&self, column: &NestedField) -> Result<Source, String> {
        let name = self.name(column);
        match &column.write_default {
            Some(value) => {
                default_row(&column.field_type, value).map(Source::Default).ok_or_else(|| {
                    format!("field {name} is missing, and its default is not supported")
                })
            }
            None if column.required => Err(format!("field {name} is missing, but required")),
            None => Ok(Source::Null),
        }
    }

    fn column(&self, field: &Field, column: &NestedField) -> Result<Column, String> {
        let (name, ty) = (self.name(column), &*column.field_type);
        let mismatch = || {
            format!(
                "field {name} is {}, but its column is {ty}, and Iceberg cannot change that; with \
                 iceberg.tables.on-incompatible-change=new-column it gets a column of its own",
                describe(field)
            )
        };
        let misfit = |why: String| Misfit { column: column.id, why: why.into() };
        let union = as_union(ty, field);
        let shape = match (union.as_ref().unwrap_or(field).data_type(), ty) {
            (DataType::Struct(fields), Type::Struct(columns)) => match union {
                Some(_) => Shape::Branch(fields.clone(), self.members(fields, columns)?),
                None => Shape::Struct(self.members(fields, columns)?),
            },
            (DataType::List(item), Type::List(list)) => Shape::List(
                children(ty)?[0].clone(),
                self.column(item, &list.element_field)?.into(),
            ),
            (DataType::Map(entry, _), Type::Map(map)) => {
                let (key, value) = map_members(entry)?;
                let pick = |position| Pick { position, branch: None };
                let sources = vec![
                    Source::Field(pick(0), self.column(key, &map.key_field)?),
                    Source::Field(pick(1), self.column(value, &map.value_field)?),
                ];
                let entry = children(ty)?[0].clone();
                let (key, value) = map_members(&entry)?;
                let fields = vec![key.clone(), value.clone()].into();
                Shape::Map(entry, Members { fields, sources })
            }
            (_, Type::Primitive(primitive)) => {
                let to = arrow_type(ty).map_err(|error| error.to_string())?;
                Shape::Value {
                    convert: conversion(field, primitive, &to).ok_or_else(mismatch)?,
                    if_inexact: misfit(format!(
                        "field {name}: the value does not fit {ty} exactly"
                    )),
                }
            }
            _ => return Err(mismatch()),
        };
        let if_null =
            column.required.then(|| misfit(format!("field {name} is null, but required")));
        Ok(Column { shape, if_null })
    }

    fn name(&self, column: &NestedField) -> String {
        self.schema.name_by_field_id(column.id).unwrap_or(&column.name).to_owned()
    }
}

/// The Arrow fields directly inside a nested type.
fn children(ty: &Type) -> Result<Fields, String> {
    Ok(match arrow_type(ty).map_err(|error| error.to_string())? {
        DataType::Struct(fields) => fields,
        DataType::List(only) | DataType::Map(only, _) => vec![only].into(),
        _ => Fields::empty(),
    })
}

impl Members {
    fn apply(&self, input: &StructArray) -> Result<(StructArray, Misfits), ArrowError> {
        let mut misfits = Misfits::new();
        let absent =
            self.sources.iter().zip(&self.fields).filter(|(s, _)| !matches!(s, Source::Field(..)));
        let filler_bytes: usize = absent.map(|(_, field)| width(field.data_type())).sum();
        if filler_bytes.saturating_mul(input.len()) > MAX_FILLER_BYTES {
            return Err(ArrowError::MemoryError(format!(
                "the nulls for the columns that its records lack would take over {} MiB; drop \
                 those columns from the table",
                MAX_FILLER_BYTES >> 20
            )));
        }
        let mut columns = Vec::with_capacity(self.sources.len());
        for (source, field) in self.sources.iter().zip(&self.fields) {
            columns.push(match source {
                Source::Null => new_null_array(field.data_type(), input.len()),
                Source::Default(row) => {
                    arrow_select::take::take(row, &UInt32Array::from_value(0, input.len()), None)?
                }
                Source::Field(Pick { position, branch }, column) => {
                    let values = input.column(*position);
                    let values = branch.map_or(values, |at| values.as_struct().column(at));
                    let (array, found) = column.apply(values)?;
                    // Under a null struct there are only fillers.
                    for (row, why) in found.into_iter().filter(|(row, _)| input.is_valid(*row)) {
                        misfits.entry(row).or_insert(why);
                    }
                    array
                }
            });
        }
        let fields = self.fields.clone();
        let nulls = input.nulls().cloned();
        Ok((StructArray::try_new_with_length(fields, columns, nulls, input.len())?, misfits))
    }
}

impl Column {
    fn apply(&self, input: &ArrayRef) -> Result<(ArrayRef, Misfits), ArrowError> {
        let nulls = input.nulls().cloned();
        let (output, mut misfits): (ArrayRef, Misfits) = match &self.shape {
            Shape::Value { convert, if_inexact } => {
                let output = convert(input)?;
                let mut misfits = Misfits::new();
                if output.null_count() > input.null_count() {
                    let lost = null_rows(output.nulls()).filter(|&row| input.is_valid(row));
                    misfits.extend(lost.map(|row| (row, if_inexact.clone())));
                }
                (output, misfits)
            }
            Shape::Struct(members) => {
                let (output, misfits) = members.apply(input.as_struct())?;
                (Arc::new(output), misfits)
            }
            Shape::Branch(branch, members) => {
                let union = StructArray::try_new(branch.clone(), vec![input.clone()], nulls)?;
                let (output, misfits) = members.apply(&union)?;
                (Arc::new(output), misfits)
            }
            Shape::List(field, item) => {
                let offsets = input.as_list::<i32>().offsets();
                let (items, misfits) = item.apply(input.as_list::<i32>().values())?;
                let output = ListArray::try_new(field.clone(), offsets.clone(), items, nulls)?;
                (Arc::new(output), owners(misfits, offsets, input))
            }
            Shape::Map(field, members) => {
                let offsets = input.as_map().offsets();
                let (entries, misfits) = members.apply(input.as_map().entries())?;
                let output =
                    MapArray::try_new(field.clone(), offsets.clone(), entries, nulls, false)?;
                (Arc::new(output), owners(misfits, offsets, input))
            }
        };
        match &self.if_null {
            Some(why) if output.null_count() > 0 => {
                misfits.extend(null_rows(input.nulls()).map(|row| (row, why.clone())));
                // Arrow takes no nulls in a required column, not even in rows about to go.
                Ok((make_array(output.to_data().into_builder().nulls(None).build()?), misfits))
            }
            _ => Ok((output, misfits)),
        }
    }
}

/// The bytes that one null of this type takes.
fn width(ty: &DataType) -> usize {
    match ty {
        DataType::Struct(fields) => fields.iter().map(|field| width(field.data_type())).sum(),
        DataType::FixedSizeBinary(size) => size.unsigned_abs() as usize,
        other => other.primitive_width().unwrap_or(4),
    }
}

fn null_rows(nulls: Option<&NullBuffer>) -> impl Iterator<Item = usize> {
    let validity = nulls.into_iter().flatten().enumerate();
    validity.filter(|(_, is_valid)| !is_valid).map(|(row, _)| row)
}

/// From the items that do not fit to the lists that hold them.
fn owners(items: Misfits, offsets: &OffsetBuffer<i32>, lists: &ArrayRef) -> Misfits {
    let rows = items.into_iter().filter_map(|(item, why)| {
        let row = offsets.partition_point(|&start| start as usize <= item).checked_sub(1)?;
        (row < lists.len() && lists.is_valid(row)).then_some((row, why))
    });
    rows.collect()
}
