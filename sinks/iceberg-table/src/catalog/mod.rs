//! Catalogs: the one place where a change to a table becomes visible, atomically.

mod rest;
mod sql;

use std::collections::HashMap;

use async_trait::async_trait;
use iceberg::spec::{Schema, SortOrder, UnboundPartitionSpec};
use iceberg::{TableIdent, TableRequirement, TableUpdate};

pub use self::rest::RestCatalog;
pub use self::sql::SqlCatalog;
use crate::{Result, Table};

/// An Iceberg catalog.
#[async_trait]
pub trait Catalog: Send + Sync {
    /// Loads a table, if it exists.
    async fn load(&self, name: &TableIdent) -> Result<Option<Table>>;

    /// Creates a table, and its namespace if that is missing.
    ///
    /// The catalog assigns the field ids: use the schema that comes back. If the table exists, this
    /// fails with a [`Conflict`](crate::ErrorKind::Conflict).
    async fn create(&self, name: &TableIdent, table: &NewTable) -> Result<Table>;

    /// Applies `updates` if `requirements` hold. Never retries, and never rebases.
    async fn commit(
        &self,
        name: &TableIdent,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Table>;
}

/// The definition of a table to create.
#[derive(Clone, Debug)]
pub struct NewTable {
    /// Its schema.
    pub schema: Schema,
    /// Its partitioning, by the field ids of `schema`.
    pub spec: UnboundPartitionSpec,
    /// Its sort order, by the same ids.
    pub sort_order: SortOrder,
    /// Its properties. `format-version` among them chooses the format; the default is 2.
    pub properties: HashMap<String, String>,
}
