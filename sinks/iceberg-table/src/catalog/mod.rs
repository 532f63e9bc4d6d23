//! Catalogs: the one place where a change to a table becomes visible, atomically.

mod rest;
mod sql;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use iceberg::spec::{Schema, SortOrder, UnboundPartitionSpec};
use iceberg::{TableIdent, TableRequirement, TableUpdate};

use self::rest::RestCatalog;
use self::sql::SqlCatalog;
use crate::{Misconfigured, Properties, Result, Storage, Surroundings, Table};

const ALTERNATIVES: &str = "use `rest`, or `jdbc` on PostgreSQL or SQLite";

/// Describes the catalog that these properties name, which is first asked on first use.
pub fn catalog(
    name: &str,
    properties: &Properties,
    surroundings: Surroundings,
) -> Result<Arc<dyn Catalog>, Misconfigured> {
    let key = if properties.get("catalog-impl").is_some() { "catalog-impl" } else { "type" };
    let kind = properties
        .get(key)
        .ok_or_else(|| Misconfigured::new(key, format!("must be set; {ALTERNATIVES}")))?;
    let storage = Storage::new(properties, surroundings)?;
    let hint = match kind.to_lowercase().as_str() {
        "rest" | "org.apache.iceberg.rest.restcatalog" => {
            return Ok(Arc::new(RestCatalog::new(properties, storage)?));
        }
        "jdbc" | "org.apache.iceberg.jdbc.jdbccatalog" => {
            return Ok(Arc::new(SqlCatalog::new(name, properties, storage)?));
        }
        other if other.contains("glue") || other.contains("s3tables") => {
            ". Glue and S3 Tables have REST endpoints, such as https://glue.<region>.amazonaws.com/iceberg, \
             which take rest.sigv4-enabled=true"
        }
        other if ["hive", "nessie", "bigquery"].iter().any(|name| other.contains(name)) => {
            ". Its current versions have a REST endpoint"
        }
        _ => "",
    };
    Err(Misconfigured::new(key, format!("`{kind}` is not supported; {ALTERNATIVES}{hint}")))
}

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
