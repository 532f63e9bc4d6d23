//! The table that a connector creates for its first record.

use frazil_iceberg_table::NewTable;
use iceberg::spec::PrimitiveType::{
    Date, Long, Timestamp, TimestampNs, Timestamptz, TimestamptzNs,
};
use iceberg::spec::{FormatVersion, Schema};

use crate::config::TableConfig;
use crate::schema::{self, Rules};
use crate::stored::{KAFKA_KEY, PARTITION_BY, SORT_BY};
use crate::upsert::{is_ordinal, kafka_key_property};
use crate::watermark::KAFKA_TIMESTAMP;
use crate::{Shared, applied};

/// The table property that names the connector which created it.
pub(crate) const CREATED_BY: &str = "frazil.created-by";

/// The table, and the key of the property with its first writer's trace.
pub(crate) fn define(
    shared: &Shared,
    table: &TableConfig,
    rules: Rules,
    writer: &arrow_schema::Schema,
) -> Result<(NewTable, Option<String>), String> {
    let TableConfig { id_columns, partition_by, sort_by, .. } = table;
    let is_partitioned = !partition_by.0.is_empty();
    let is_sorted = !sort_by.0.is_empty();

    let mut properties = shared.config.create_properties.clone();
    let is_v3 = properties.get("format-version").is_some_and(|version| version == "3");
    let version = if is_v3 { FormatVersion::V3 } else { FormatVersion::V2 };
    let kafka_key = writer.metadata().get(KAFKA_KEY);
    let kafka_key: Option<Vec<String>> =
        kafka_key.map(|all| all.split(',').map(Into::into).collect());
    let id_columns = kafka_key.as_ref().unwrap_or(id_columns);
    let (schema, trace) = schema::initial(writer, id_columns, version, rules)?;
    if let Some(name) = table.keyed.as_ref().and_then(|keyed| keyed.version_column.as_ref()) {
        let column = rules.column(&schema, name).map_err(|why| format!("version-column: {why}"))?;
        if !column.field_type.as_primitive_type().is_some_and(is_ordinal) {
            return Err(format!("version-column: {name} is not a whole number, a date or a time"));
        }
    }
    if let Some(name) = table.watermark.as_ref().and_then(|options| options.field.as_ref()) {
        check_event_time(name, &schema, rules).map_err(|why| format!("event-time-field: {why}"))?;
    }
    properties.extend(kafka_key.map(kafka_key_property));
    let spec = partition_by.bind(&schema, rules).map_err(|why| format!("partition-by: {why}"))?;
    let sort_order = sort_by.bind(1, &schema, |name| Ok(rules.column(&schema, name)?.id));
    let sort_order = sort_order.map_err(|why| format!("sort-by: {why}"))?;

    let connector = shared.context.connector();
    properties.insert(CREATED_BY.into(), connector.into());
    properties.extend(trace.clone());
    properties
        .extend(is_partitioned.then(|| applied::property(PARTITION_BY, connector, partition_by)));
    properties.extend(is_sorted.then(|| applied::property(SORT_BY, connector, sort_by)));
    let table = NewTable { schema, spec: spec.into_unbound(), sort_order, properties };
    Ok((table, trace.map(|(key, _)| key)))
}

/// Debezium's envelope may have a field that the table has no column for.
fn check_event_time(name: &str, schema: &Schema, rules: Rules) -> Result<(), String> {
    match rules.column(schema, name).map(|column| column.field_type.as_primitive_type().cloned()) {
        Ok(Some(Long | Date | Timestamp | Timestamptz | TimestampNs | TimestamptzNs)) => Ok(()),
        Ok(_) => Err(format!("{name} is not a timestamp, a date or a long")),
        Err(_) if name == KAFKA_TIMESTAMP || name.starts_with("source.ts_") => Ok(()),
        Err(why) => Err(why.to_string()),
    }
}
