//! The catalog of an audit.

use std::collections::HashMap;
use std::sync::Arc;

use frazil_api::async_trait;
use frazil_iceberg_table::{Catalog, Error, NewTable, Result, Table};
use iceberg::{TableIdent, TableRequirement, TableUpdate};
use parking_lot::Mutex;

/// It always gives a table as it first found it, and changes none.
pub(super) struct Frozen {
    catalog: Arc<dyn Catalog>,
    seen: Mutex<HashMap<TableIdent, Table>>,
}

impl Frozen {
    pub(super) fn new(catalog: Arc<dyn Catalog>) -> Self {
        Self { catalog, seen: Mutex::default() }
    }
}

#[async_trait]
impl Catalog for Frozen {
    async fn load(&self, name: &TableIdent) -> Result<Option<Table>> {
        if let Some(table) = self.seen.lock().get(name) {
            return Ok(Some(table.clone()));
        }
        let found = self.catalog.load(name).await?;
        Ok(found.map(|table| self.seen.lock().entry(name.clone()).or_insert(table).clone()))
    }

    async fn create(&self, _: &TableIdent, _: &NewTable) -> Result<Table> {
        Err(Error::invalid("it does not exist"))
    }

    async fn commit(
        &self,
        _: &TableIdent,
        _: Vec<TableRequirement>,
        _: Vec<TableUpdate>,
    ) -> Result<Table> {
        Err(Error::invalid("it would have to change for these records"))
    }
}
