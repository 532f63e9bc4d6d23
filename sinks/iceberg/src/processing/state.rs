//! An Iceberg table as commit processors see it.

use std::cell::OnceCell;

use frazil_api::{Grain, TableState};
use frazil_iceberg_table::Table;
use iceberg::spec::{MAIN_BRANCH, PrimitiveType, Transform};

use crate::checkpoint::{OFFSETS, Place, property_key};

pub(crate) struct Branch<'a> {
    place: &'a Place,
    table: &'a Table,
    is_rolled_back: OnceCell<bool>,
}

impl<'a> Branch<'a> {
    pub(crate) fn new(place: &'a Place, table: &'a Table) -> Self {
        Self { place, table, is_rolled_back: OnceCell::new() }
    }

    fn in_summary(&self, key: &str) -> Option<&'a str> {
        let mut ancestry = self.table.ancestry(&self.place.branch);
        ancestry
            .find_map(|snapshot| Some(snapshot.summary().additional_properties.get(key)?.as_str()))
    }

    /// Properties do not follow a rollback. The offsets tell of one, or fail to be read.
    fn is_rolled_back(&self) -> bool {
        *self.is_rolled_back.get_or_init(|| {
            self.place
                .read(self.table)
                .map_or(true, |stored| stored.is_some_and(|stored| stored.shows_rollback))
        })
    }
}

impl TableState for Branch<'_> {
    fn name(&self) -> String {
        self.table.name.to_string()
    }

    fn branch(&self) -> &str {
        &self.place.branch
    }

    fn kept(&self, key: &str) -> Option<&str> {
        let branch = &self.place.branch;
        let inherited = self.table.inherited(branch, key, &property_key(key, branch))?;
        (self.in_summary(key).is_some() || !self.is_rolled_back()).then_some(inherited)
    }

    fn last_kept(&self, key: &str) -> Option<&str> {
        self.table.property(&property_key(key, &self.place.branch))
    }

    fn connectors(&self) -> Vec<&str> {
        let names = self.table.metadata.properties().keys().filter_map(|key| {
            let name = key.strip_prefix(OFFSETS)?;
            match self.branch() {
                // An `@` is that of another branch's property, unless a summary has it too.
                MAIN_BRANCH => {
                    (!name.contains('@') || self.in_summary(key).is_some()).then_some(name)
                }
                branch => name.strip_suffix(branch)?.strip_suffix('@'),
            }
        });
        let mut names: Vec<&str> = names.collect();
        names.sort_unstable();
        names
    }

    fn time_partition(&self) -> Option<(&str, Grain)> {
        let (metadata, schema) = (&self.table.metadata, self.table.metadata.current_schema());
        let timed = metadata.default_partition_spec().fields().iter().filter_map(|field| {
            let source = schema.field_by_id(field.source_id)?.field_type.as_primitive_type()?;
            let grain = match (field.transform, source) {
                (Transform::Hour, _) => Grain::Hour,
                (Transform::Day, _) | (Transform::Identity, PrimitiveType::Date) => Grain::Day,
                (Transform::Month, _) => Grain::Month,
                (Transform::Year, _) => Grain::Year,
                _ => return None,
            };
            Some((schema.name_by_field_id(field.source_id)?, grain))
        });
        timed.min_by_key(|(_, grain)| *grain)
    }
}
