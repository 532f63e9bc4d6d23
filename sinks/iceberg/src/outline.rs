//! A table's metadata without its snapshots, and changes that are made on the strength of it.

use std::collections::{BTreeMap, HashSet};

use iceberg::spec::{FormatVersion, PartitionSpecRef, SchemaRef, SortOrderRef, TableMetadata};
use iceberg::{TableRequirement, TableUpdate};
use uuid::Uuid;

use crate::stored::{KAFKA_KEY, NAME_MAPPING, PARTITION_BY, SORT_BY, WRITER_PREFIX};

/// The properties that decide how a table is changed. A table may have many others.
const KEPT_PROPERTIES: [&str; 5] = [WRITER_PREFIX, NAME_MAPPING, PARTITION_BY, SORT_BY, KAFKA_KEY];

/// Small enough to be kept for each of thousands of tables.
pub(crate) struct Outline {
    pub uuid: Uuid,
    pub version: FormatVersion,
    pub schema: SchemaRef,
    /// All that the table remembers, the oldest first.
    pub schemas: Vec<SchemaRef>,
    pub last_column_id: i32,
    pub spec: PartitionSpecRef,
    pub specs: Vec<PartitionSpecRef>,
    pub last_partition_id: i32,
    pub sort_order: SortOrderRef,
    pub sort_orders: Vec<SortOrderRef>,
    pub properties: BTreeMap<String, String>,
    /// The columns that some spec or sort order is made from.
    pub source_ids: HashSet<i32>,
}

impl Outline {
    pub(crate) fn of(metadata: &TableMetadata) -> Self {
        let mut schemas: Vec<_> = metadata.schemas_iter().cloned().collect();
        schemas.sort_by_key(|schema| schema.schema_id());
        let specs: Vec<_> = metadata.partition_specs_iter().cloned().collect();
        let partitioned = specs.iter().flat_map(|spec| spec.fields()).map(|field| field.source_id);
        let sorted = metadata.sort_orders_iter().flat_map(|order| &order.fields);
        let is_kept = |key: &str| KEPT_PROPERTIES.iter().any(|prefix| key.starts_with(prefix));
        let properties = metadata.properties().iter().filter(|(key, _)| is_kept(key));
        Self {
            uuid: metadata.uuid(),
            version: metadata.format_version(),
            schema: metadata.current_schema().clone(),
            last_column_id: metadata.last_column_id(),
            spec: metadata.default_partition_spec().clone(),
            last_partition_id: metadata.last_partition_id(),
            sort_order: metadata.default_sort_order().clone(),
            sort_orders: metadata.sort_orders_iter().cloned().collect(),
            properties: properties.map(|(key, value)| (key.clone(), value.clone())).collect(),
            source_ids: partitioned.chain(sorted.map(|field| field.source_id)).collect(),
            schemas,
            specs,
        }
    }

    /// Starts a change that lands only on this table with this schema.
    pub(crate) fn change(&self, subject: Subject) -> Change {
        let requirements = vec![
            TableRequirement::UuidMatch { uuid: self.uuid },
            TableRequirement::CurrentSchemaIdMatch { current_schema_id: self.schema.schema_id() },
        ];
        Change { subject, requirements, updates: Vec::new() }
    }
}

/// A commit without a snapshot.
pub(crate) struct Change {
    pub subject: Subject,
    pub requirements: Vec<TableRequirement>,
    pub updates: Vec<TableUpdate>,
}

#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Schema,
    Spec,
    SortOrder,
    Properties,
}

impl Change {
    pub(crate) fn set_property(&mut self, key: String, value: String) {
        self.updates.push(TableUpdate::SetProperties { updates: [(key, value)].into() });
    }
}
