//! Fitting batches to tables: the table's schema for a batch's, and the batch's rows in the table's.
//!
//! | Step | Module |
//! |---|---|
//! | What the table remembers of earlier writers | [`lineage`] |
//! | Which column a field means | [`names`] |
//! | Whether it goes there, given the [`types`] | [`placing`] |
//! | The columns that follow, at every depth | [`mapper`] |
//! | The commit that makes them | [`evolve`] |
//! | The rows in those columns | [`project`], [`convert`] |
//!
//! No I/O happens here.

mod convert;
mod evolve;
mod lineage;
mod mapper;
mod names;
mod placing;
mod project;
#[cfg(test)]
mod tests;
mod types;

use std::collections::HashSet;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StructArray, make_array};
use arrow_buffer::NullBuffer;
use arrow_schema::{Field, FieldRef, Fields};
use iceberg::spec::{FormatVersion, NestedFieldRef, Schema};

pub(crate) use self::convert::{conversion, raw};
pub(crate) use self::evolve::{Fit, fit, fit_as_it_is, initial};
use self::names::aliases;
pub(crate) use self::project::{Misfits, Projection};
pub(crate) use self::types::{is_union, is_uuid, struct_members};
use crate::outline::Outline;

/// The operator's choices about how fields become columns.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rules {
    pub evolve: bool,
    pub drop_unused: bool,
    pub ignore_case: bool,
    pub force_optional: bool,
    /// Whether a field that its column cannot hold goes to a sibling, rather than being rejected.
    pub new_column: bool,
}

impl Rules {
    /// The column that a setting names.
    pub(crate) fn column<'a>(
        self,
        schema: &'a Schema,
        name: &str,
    ) -> Result<&'a NestedFieldRef, String> {
        let in_any_case =
            || schema.field_by_name_case_insensitive(name).filter(|_| self.ignore_case);
        schema.field_by_name(name).or_else(in_any_case).ok_or_else(|| {
            let known: Vec<&str> =
                schema.as_struct().fields().iter().map(|f| f.name.as_str()).collect();
            format!("there is no column {name}; the columns are {}", known.join(", "))
        })
    }

    /// The id of that column in a table. One that has been renamed still goes by its former name.
    pub(crate) fn column_id(self, table: &Outline, name: &str) -> Result<i32, String> {
        let former = table.schemas.iter().rev().filter_map(|old| self.column(old, name).ok());
        let mut former = former.filter(|column| table.schema.field_by_id(column.id).is_some());
        Ok(self.column(&table.schema, name).or_else(|why| former.next().ok_or(why))?.id)
    }

    /// The field at a dotted path, and its values, which are null wherever a record around them is.
    pub(crate) fn field(self, record: &StructArray, path: &str) -> Option<(FieldRef, ArrayRef)> {
        let (name, rest) = path.split_once('.').map_or((path, None), |(a, b)| (a, Some(b)));
        let find = |test: &dyn Fn(&Field) -> bool| record.fields().iter().position(|f| test(f));
        let position = find(&|field| self.is_same(field.name(), name))
            .or_else(|| find(&|field| aliases(field).any(|alias| self.is_same(alias, name))))?;
        let (field, values) = match rest {
            Some(rest) => self.field(record.column(position).as_struct_opt()?, rest)?,
            None => (record.fields()[position].clone(), record.column(position).clone()),
        };
        if record.null_count() == 0 {
            return Some((field, values));
        }
        let nulls = NullBuffer::union(record.nulls(), values.nulls());
        Some((field, make_array(values.to_data().into_builder().nulls(nulls).build().ok()?)))
    }

    pub(crate) fn is_same(self, name: &str, other: &str) -> bool {
        name == other || (self.ignore_case && self.key(name) == self.key(other))
    }

    /// Fails if no table could be made from a record with these fields, whatever the config.
    pub(crate) fn check_first_record(self, writer: &arrow_schema::Schema) -> Result<(), String> {
        if writer.fields().is_empty() {
            return Err("the record has no field that could be its first column".to_owned());
        }
        initial(writer, &[], FormatVersion::V3, self).map(drop)
    }

    /// Equal for names that are the same.
    fn key(self, name: &str) -> String {
        if self.ignore_case { name.to_lowercase() } else { name.to_owned() }
    }

    /// Fails if two fields would go to one column.
    fn check_distinct(self, fields: &Fields) -> Result<(), String> {
        let mut keys = HashSet::new();
        match fields.iter().find(|field| !keys.insert(self.key(field.name()))) {
            None => Ok(()),
            Some(field) => Err(format!(
                "field {} is ambiguous: another differs from it at most in case",
                field.name()
            )),
        }
    }
}

/// A column of `now` that rows written with `then` would leave wrongly empty: one that has taken
/// the name of a column of theirs, or one that has become required.
pub(crate) fn missed_column<'a>(then: &Schema, now: &'a Schema) -> Option<&'a str> {
    let mut columns = now.field_id_to_name_map().iter();
    let missed = columns.find(|&(&id, name)| {
        let Some(column) = now.field_by_id(id) else { return false };
        if let Some(written) = then.field_by_id(id) {
            return column.required && !written.required;
        }
        let is_top_level = now.as_struct().field_by_id(id).is_some();
        then.field_id_by_name(name).is_some_and(|former| now.field_by_id(former).is_none())
            || (is_top_level && column.required && column.initial_default.is_none())
    });
    missed.map(|(_, name)| name.as_str())
}
