//! The change that a writer's schema calls for in a table, if any.

use std::collections::HashSet;

use frazil_api::{Error, Result};
use iceberg::spec::{FormatVersion, NestedFieldRef, Schema};
use iceberg::{TableRequirement, TableUpdate};

use super::lineage::{Lineage, ROOT};
use super::mapper::{Mapped, Mapper};
use super::{Projection, Rules};
use crate::outline::{Change, Outline, Subject};

/// What it takes to write a batch to a table.
pub(crate) enum Fit {
    Ready(Projection),
    First(Change),
}

/// The schema of a new table, and its writer's trace as a property.
pub(crate) fn initial(
    writer: &arrow_schema::Schema,
    id_columns: &[String],
    version: FormatVersion,
    rules: Rules,
) -> Mapped<(Schema, Option<(String, String)>)> {
    let lineage = Lineage::blank(writer);
    let mut mapper = Mapper::new(rules, version, &lineage);
    let columns = mapper.new_members(writer.fields())?;
    let plain = build(columns.clone(), &HashSet::new())?;
    for name in id_columns {
        let column = rules.column(&plain, name).map_err(|why| format!("id-columns: {why}"))?;
        mapper.identifiers.insert(column.id);
    }
    let columns = columns.iter().map(|column| mapper.require_identifiers(column)).collect();
    let schema = build(columns, &mapper.identifiers).map_err(|why| format!("id-columns: {why}"))?;
    Ok((schema, lineage.key.clone().map(|key| (key, mapper.trace.to_json()))))
}

/// Fails with a `Record` error if no row of this writer could be stored, whatever were changed.
pub(crate) fn fit(table: &Outline, writer: &arrow_schema::Schema, rules: Rules) -> Result<Fit> {
    let lineage = Lineage::new(table, writer)?;
    let mut mapper = Mapper::new(rules, table.version, &lineage);
    mapper.last_id = table.last_column_id;
    mapper.identifiers = table.schema.identifier_field_ids().collect();
    mapper.pinned = &mapper.identifiers | &table.source_ids;
    let current = table.schema.as_struct();
    let merged = mapper.merge_struct(ROOT, current, writer.fields(), "").map_err(Error::record)?;
    let Mapper { binding, trace, identifiers, .. } = mapper;

    let mut change = if rules.evolve && merged != *current {
        let schema = build(merged.fields().to_vec(), &identifiers).map_err(Error::record)?;
        Projection::new(writer.fields(), &schema.clone().into(), binding).map_err(Error::record)?;
        check_partition_names(table, &schema)?;
        schema_change(table, schema)
    } else {
        let projection = Projection::new(writer.fields(), &table.schema, binding);
        let projection = projection.map_err(Error::record)?;
        let is_recorded = lineage.key.is_none() || lineage.own.as_ref() == Some(&trace);
        if !rules.evolve || is_recorded || lineage.is_full() {
            return Ok(Fit::Ready(projection));
        }
        table.change(Subject::Properties)
    };
    if let Some(key) = lineage.key {
        change.set_property(key, trace.to_json());
    }
    Ok(Fit::First(change))
}

/// How rows of this writer go into the table without any change to it.
pub(crate) fn fit_as_it_is(
    table: &Outline,
    writer: &arrow_schema::Schema,
    rules: Rules,
) -> Result<Projection> {
    for rules in [rules, Rules { evolve: false, ..rules }] {
        if let Fit::Ready(projection) = fit(table, writer, rules)? {
            return Ok(projection);
        }
    }
    Err(Error::record("the table would have to change for it"))
}

/// Iceberg lets a column have a partition field's name only if that field is the column itself.
fn check_partition_names(table: &Outline, schema: &Schema) -> Result<()> {
    let mut fields = table.specs.iter().flat_map(|spec| spec.fields());
    let clash = fields.find(|field| {
        let is_new = |id| table.schema.field_id_by_name(&field.name) != Some(id);
        schema.field_id_by_name(&field.name).is_some_and(|id| is_new(id) && id != field.source_id)
    });
    clash.map_or(Ok(()), |field| {
        let name = &field.name;
        Err(Error::record(format!("field {name} has a partition field's name; rename one of them")))
    })
}

fn schema_change(table: &Outline, schema: Schema) -> Change {
    let mut change = table.change(Subject::Schema);
    let last_assigned_field_id = table.last_column_id;
    change.requirements.push(TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id });
    let identifiers = |schema: &Schema| schema.identifier_field_ids().collect::<HashSet<_>>();
    let earlier = table.schemas.iter().find(|earlier| {
        earlier.as_struct() == schema.as_struct() && identifiers(earlier) == identifiers(&schema)
    });
    // The id -1 means the schema just added, and catalogs do not add one that they have.
    let schema_id = earlier.map_or(-1, |earlier| earlier.schema_id());
    change.updates.extend(earlier.is_none().then_some(TableUpdate::AddSchema { schema }));
    change.updates.push(TableUpdate::SetCurrentSchema { schema_id });
    change
}

fn build(fields: Vec<NestedFieldRef>, identifiers: &HashSet<i32>) -> Mapped<Schema> {
    let builder =
        Schema::builder().with_fields(fields).with_identifier_field_ids(identifiers.clone());
    builder.build().map_err(|error| error.message().to_owned())
}
