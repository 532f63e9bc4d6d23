//! Applies `partition-by` to a table that exists, once for each change of the option.

use frazil_api::{Error, Result};
use frazil_iceberg_table::data::check_partitioning;
use iceberg::spec::{FormatVersion, PartitionField, Transform, UnboundPartitionSpec};
use iceberg::{TableRequirement, TableUpdate};

use crate::applied;
use crate::config::{PartitionBy, field_name};
use crate::outline::{Change, Outline, Subject};
use crate::schema::Rules;
use crate::stored::PARTITION_BY;

/// A partition field's source column and transform.
type Term = (i32, Transform);

/// The change that applies `wanted`, unless it is what the connector applied last.
pub(crate) fn change(
    table: &Outline,
    connector: &str,
    wanted: &PartitionBy,
    rules: Rules,
) -> Result<Option<Change>> {
    let (key, value) = applied::property(PARTITION_BY, connector, wanted);
    let last = applied::last(table, PARTITION_BY, connector)?;
    if last == wanted.to_string() {
        return Ok(None);
    }
    let refused = |why| Error::fatal(format!("partition-by cannot be applied: {why}"));
    let wanted = terms(table, wanted, rules).map_err(refused)?;
    let current = table.spec.fields().iter().map(term).filter(|(_, by)| *by != Transform::Void);
    let current: Vec<Term> = current.collect();
    // Removing the option takes back our own partitioning, but not one that someone else has set.
    let is_ours = || {
        let last = PartitionBy::parse(&last).and_then(|last| terms(table, &last, rules));
        last.is_ok_and(|last| is_same_set(&last, &current))
    };
    let mut change = match wanted == current || (wanted.is_empty() && !is_ours()) {
        true => table.change(Subject::Properties),
        false => spec_change(table, &wanted).map_err(refused)?,
    };
    let default_spec_id = table.spec.spec_id();
    change.requirements.push(TableRequirement::DefaultSpecIdMatch { default_spec_id });
    change.set_property(key, value);
    Ok(Some(change))
}

fn term(field: &PartitionField) -> Term {
    (field.source_id, field.transform)
}

fn is_same_set(these: &[Term], those: &[Term]) -> bool {
    these.len() == those.len() && these.iter().all(|term| those.contains(term))
}

fn terms(table: &Outline, by: &PartitionBy, rules: Rules) -> Result<Vec<Term>, String> {
    by.0.iter().map(|(name, transform)| Ok((rules.column_id(table, name)?, *transform))).collect()
}

fn spec_change(table: &Outline, wanted: &[Term]) -> Result<Change, String> {
    let fields = fields(table, wanted);
    let mut change = table.change(Subject::Spec);
    // The id -1 means the spec just added, and catalogs do not add one that they have.
    let mut spec_id = -1;
    if let Some(earlier) = table.specs.iter().find(|earlier| earlier.fields() == fields) {
        spec_id = earlier.spec_id();
    } else {
        let invalid = |error: iceberg::Error| error.message().to_owned();
        let unbound = fields.into_iter().map(PartitionField::into_unbound);
        let builder = UnboundPartitionSpec::builder().add_partition_fields(unbound);
        let next_id = table.specs.iter().map(|spec| spec.spec_id() + 1).max().unwrap_or(0);
        let spec = builder.map_err(invalid)?.with_spec_id(next_id).build();
        let bound = spec.clone().bind(table.schema.clone()).map_err(invalid)?;
        check_partitioning(&bound, &table.schema).map_err(|error| error.to_string())?;
        change.updates.push(TableUpdate::AddSpec { spec });
    }
    change.updates.push(TableUpdate::SetDefaultSpec { spec_id });
    change.requirements.push(TableRequirement::LastAssignedPartitionIdMatch {
        last_assigned_partition_id: table.last_partition_id,
    });
    Ok(change)
}

/// A field that the table has had keeps its id and name, and a new one shares neither.
fn fields(table: &Outline, wanted: &[Term]) -> Vec<PartitionField> {
    let is_v1 = table.version == FormatVersion::V1;
    let known = || table.specs.iter().flat_map(|spec| spec.fields());
    let mut fields: Vec<PartitionField> = Vec::new();
    if is_v1 {
        // Its fields go by position, so none is removed: one that is not wanted becomes void.
        fields.extend(table.spec.fields().iter().map(
            |field| match wanted.contains(&term(field)) {
                true => field.clone(),
                false => PartitionField { transform: Transform::Void, ..field.clone() },
            },
        ));
    }
    let mut field_id = table.last_partition_id;
    for &(source_id, transform) in wanted {
        let is_it = |field: &&PartitionField| term(field) == (source_id, transform);
        if !is_v1 && let Some(earlier) = known().find(is_it) {
            fields.push(earlier.clone());
        } else if !fields.iter().any(|field| is_it(&field)) {
            field_id += 1;
            let column = table.schema.name_by_field_id(source_id).unwrap_or_default();
            let mut name = field_name(column, transform);
            let is_column = table.schemas.iter().any(|old| old.field_by_name(&name).is_some());
            if known().any(|field| field.name == name)
                || fields.iter().any(|field| field.name == name)
                || (is_column && transform != Transform::Identity)
            {
                name = format!("{name}_{field_id}");
            }
            fields.push(PartitionField { source_id, field_id, name, transform });
        }
    }
    fields
}
