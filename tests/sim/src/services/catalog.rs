//! The catalog, which checks a commit's requirements as a REST catalog does.

use std::sync::Arc;
use std::time::Duration;

use frazil_api::async_trait;
use frazil_iceberg_table::{
    Catalog, Error, NewTable, Properties, Result, Storage, Surroundings, Table,
};
use iceberg::spec::{FormatVersion, TableMetadata, TableMetadataBuilder};
use iceberg::{TableIdent, TableRequirement, TableUpdate};
use rand::{random_bool, random_range};

use super::store::{BUCKET, SimStore};
use super::{NO_ANSWER, request};
use crate::machine;
use crate::world::{Event, World, note, world};

/// Below a quarter of the orphan age, as Frazil assumes.
const LATEST_MS: u64 = 1500;

pub(crate) struct SimCatalog(Storage);

/// A request whose sender has given up on it.
pub(crate) struct LateCommit {
    due: Duration,
    table: String,
    requirements: Vec<TableRequirement>,
    updates: Vec<TableUpdate>,
}

impl SimCatalog {
    /// Its storage uses the runtime that this is called in.
    pub(crate) fn new() -> Self {
        let surroundings =
            Surroundings { store: Some(Arc::new(SimStore)), ..Surroundings::default() };
        Self(
            Storage::new(&Properties::default(), surroundings)
                .unwrap_or_else(|_| unreachable!("nothing is set")),
        )
    }

    fn table(&self, name: &TableIdent, metadata: Arc<TableMetadata>) -> Table {
        Table { name: name.clone(), metadata, storage: self.0.clone() }
    }
}

#[async_trait]
impl Catalog for SimCatalog {
    async fn load(&self, name: &TableIdent) -> Result<Option<Table>> {
        let found = request("load", 0.2, || world().tables.get(&name.name).cloned()).await;
        Ok(found.map_err(Error::unavailable)?.map(|metadata| self.table(name, metadata)))
    }

    async fn create(&self, name: &TableIdent, table: &NewTable) -> Result<Table> {
        let NewTable { schema, spec, sort_order, mut properties } = table.clone();
        let is_v3 = properties.remove("format-version").is_some_and(|version| version == "3");
        let version = if is_v3 { FormatVersion::V3 } else { FormatVersion::V2 };
        let folder = format!("{BUCKET}/{}", name.name);
        let new = Arc::new(
            TableMetadataBuilder::new(schema, spec, sort_order, folder, version, properties)?
                .build()?
                .metadata,
        );
        let stored = request("create", 1.0, || {
            world().tables.entry(name.name.clone()).or_insert(new.clone()).clone()
        })
        .await;
        match Arc::ptr_eq(&stored.map_err(Error::unavailable)?, &new) {
            true => Ok(self.table(name, new)),
            false => Err(Error::conflict("it exists")),
        }
    }

    async fn commit(
        &self,
        name: &TableIdent,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Table> {
        if random_bool(world().bad_luck / 2.0) {
            let due = machine::now()
                + Duration::from_millis(random_range(0..LATEST_MS).min(random_range(0..LATEST_MS)));
            world().late_commits.push(LateCommit {
                due,
                table: name.name.clone(),
                requirements,
                updates,
            });
            super::travel().await;
            return Err(Error::unavailable(NO_ANSWER));
        }
        let committed =
            request("commit", 1.0, || world().commit(&name.name, &requirements, updates)).await;
        Ok(self.table(name, committed.map_err(Error::unavailable)??))
    }
}

impl World {
    pub(crate) fn commit(
        &mut self,
        table: &str,
        requirements: &[TableRequirement],
        updates: Vec<TableUpdate>,
    ) -> Result<Arc<TableMetadata>> {
        let before = self.tables[table].clone();
        let after =
            requirements.iter().try_for_each(|own| own.check(Some(&before))).and_then(|()| {
                let builder = (*before).clone().into_builder(None);
                updates
                    .into_iter()
                    .try_fold(builder, |builder, update| update.apply(builder))?
                    .build()
            });
        let after = after
            .map_err(Error::conflict)
            .inspect_err(|why| note(Event::Conflict, format_args!("{table}: {why}")))?;
        self.tables.insert(table.into(), after.metadata.into());
        self.check_commit(table, &before);
        Ok(self.tables[table].clone())
    }

    pub(crate) fn land_late_commits(&mut self) {
        let due: Vec<_> =
            self.late_commits.extract_if(.., |late| late.due <= machine::now()).collect();
        for LateCommit { table, requirements, updates, .. } in due {
            let has_landed = self.commit(&table, &requirements, updates).is_ok();
            note(
                if has_landed { Event::LateCommitLanded } else { Event::LateCommitRefused },
                table,
            );
        }
    }
}
