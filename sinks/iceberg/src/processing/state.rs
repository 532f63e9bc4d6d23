//! An Iceberg table as commit processors see it.

use frazil_api::{Grain, TableState};
use frazil_iceberg_table::Table;
use iceberg::spec::{PrimitiveType, Transform};

use crate::checkpoint::{Place, connectors, property_key};

pub(crate) struct Branch<'a> {
    place: &'a Place,
    table: &'a Table,
}

impl<'a> Branch<'a> {
    pub(crate) fn new(place: &'a Place, table: &'a Table) -> Self {
        Self { place, table }
    }

    fn in_summary(&self, key: &str) -> Option<&'a str> {
        let mut ancestry = self.table.ancestry(&self.place.branch);
        ancestry
            .find_map(|snapshot| Some(snapshot.summary().additional_properties.get(key)?.as_str()))
    }

    /// Properties do not follow a rollback. A connector's offsets tell of one, or fail to be read.
    fn kept_at(&self, place: &Place, key: &str) -> Option<&'a str> {
        self.in_summary(key).or_else(|| {
            let inherited =
                self.table.inherited(&place.branch, key, &property_key(key, &place.branch))?;
            place
                .read(self.table)
                .ok()?
                .is_none_or(|stored| !stored.shows_rollback)
                .then_some(inherited)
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
        self.kept_at(self.place, key)
    }

    fn kept_by(&self, connector: &str, key: &str) -> Option<&str> {
        self.kept_at(&Place::new(connector, &self.place.branch), key)
    }

    fn last_kept(&self, key: &str) -> Option<&str> {
        self.table.property(&property_key(key, &self.place.branch))
    }

    fn connectors(&self) -> Vec<&str> {
        let is_retired = |name: &str| {
            let stored = Place::new(name, self.branch()).last(self.table);
            stored.is_some_and(|stored| stored.is_handed_over())
        };
        let mut names = connectors(self.table, self.branch());
        names.retain(|name| !is_retired(name));
        names
    }

    fn time_partition(&self) -> Option<(&str, Grain)> {
        let metadata = &self.table.metadata;
        let schema = self.table.metadata.current_schema();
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
