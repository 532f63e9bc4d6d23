//! Fitting batches to tables: the table's schema for a batch's, and the batch's rows in the table's.

mod convert;
mod evolve;
mod project;
#[cfg(test)]
mod tests;

use frazil_api::metadata;
use iceberg::spec::{NestedFieldRef, Schema};

pub(crate) use self::evolve::{evolved, initial};
pub(crate) use self::project::Projection;

/// The column that a setting names.
pub(crate) fn column<'a>(schema: &'a Schema, name: &str) -> Result<&'a NestedFieldRef, String> {
    schema.field_by_name(name).ok_or_else(|| {
        let known: Vec<&str> =
            schema.as_struct().fields().iter().map(|f| f.name.as_str()).collect();
        format!("there is no column {name}; the columns are {}", known.join(", "))
    })
}

fn is_uuid(field: &arrow_schema::Field) -> bool {
    field.metadata().get(metadata::EXTENSION).is_some_and(|name| name == metadata::UUID)
}
