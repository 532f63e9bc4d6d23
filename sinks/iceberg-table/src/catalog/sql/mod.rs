//! A catalog in SQLite or PostgreSQL, in the layout of Iceberg's JDBC catalog.

mod postgres;
mod sqlite;

use std::sync::Arc;

use async_trait::async_trait;
use fail::fail_point;
use iceberg::io::FileIO;
use iceberg::spec::{FormatVersion, TableMetadata, TableMetadataBuilder};
use iceberg::{MetadataLocation, TableIdent, TableRequirement, TableUpdate};
use parking_lot::Mutex;

use self::postgres::Postgres;
use self::sqlite::Sqlite;
use super::{Catalog, NewTable};
use crate::{Error, Misconfigured, Properties, Result, Storage, Table};
use frazil_storage::Checked;

const LAYOUT: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL,
        table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000),
        iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL,
        namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255),
        property_value VARCHAR(1000),
        PRIMARY KEY (catalog_name, namespace, property_key));";

// Statements take the catalog's name, the namespace and the table's name as ?1, ?2 and ?3.
const FIND: &str = "SELECT metadata_location FROM iceberg_tables
    WHERE catalog_name = ?1 AND table_namespace = ?2 AND table_name = ?3";
const ADD_NAMESPACE: &str = "INSERT INTO iceberg_namespace_properties
    (catalog_name, namespace, property_key, property_value) VALUES (?1, ?2, 'exists', 'true')
    ON CONFLICT DO NOTHING";
const INSERT: &str = "INSERT INTO iceberg_tables
    (catalog_name, table_namespace, table_name, metadata_location) VALUES (?1, ?2, ?3, ?4)
    ON CONFLICT DO NOTHING RETURNING table_name";
/// Older databases lack that column. Where it exists, PyIceberg's listings expect it to be set.
const INSERT_WITH_TYPE: &str = "INSERT INTO iceberg_tables
    (catalog_name, table_namespace, table_name, metadata_location, iceberg_type)
    VALUES (?1, ?2, ?3, ?4, 'TABLE') ON CONFLICT DO NOTHING RETURNING table_name";
const SWAP: &str =
    "UPDATE iceberg_tables SET metadata_location = ?4, previous_metadata_location = ?5
    WHERE catalog_name = ?1 AND table_namespace = ?2 AND table_name = ?3 AND metadata_location = ?5
    RETURNING table_name";

#[async_trait]
trait Database: Send + Sync {
    /// Runs one statement as a transaction of its own, and gives the first column of its rows.
    async fn run(&self, statement: &'static str, parameters: &[&str]) -> Result<Vec<String>>;

    /// A query that has a row if the column `iceberg_type` exists.
    fn find_type_column(&self) -> &'static str;
}

/// Several processes may share it.
pub(super) struct SqlCatalog {
    name: String,
    warehouse: String,
    database: Box<dyn Database>,
    storage: Storage,
    /// The metadata file that was last read or written. Such files never change.
    last: Mutex<Option<(String, Arc<TableMetadata>)>>,
}

impl SqlCatalog {
    pub(super) fn new(name: &str, properties: &Properties, storage: Storage) -> Checked<Self> {
        let uri = properties.required("uri")?;
        let database: Box<dyn Database> = match uri
            .strip_prefix("jdbc:")
            .and_then(|uri| uri.split_once(':'))
        {
            Some(("sqlite", path)) => Box::new(Sqlite::new(path, &storage)?),
            Some(("postgresql", rest)) => Box::new(Postgres::new(rest, properties)?),
            _ => {
                let why =
                    "must be jdbc:postgresql://host/database, or jdbc:sqlite: and an absolute path";
                return Err(Misconfigured::new("uri", why));
            }
        };
        let warehouse = properties.required("warehouse")?.trim_end_matches('/').to_owned();
        storage.check(&warehouse).map_err(|error| Misconfigured::new("warehouse", error))?;
        Ok(Self { name: name.to_owned(), warehouse, database, storage, last: Mutex::default() })
    }

    /// Runs a statement with the three values that identify a table, and then these.
    async fn run(
        &self,
        statement: &'static str,
        table: &TableIdent,
        more: &[&str],
    ) -> Result<Vec<String>> {
        let key = [&*self.name, &table.namespace.join("."), &table.name];
        self.database.run(statement, &[&key, more].concat()).await
    }

    async fn current(&self, name: &TableIdent) -> Result<Option<(String, Arc<TableMetadata>)>> {
        let Some(location) = self.run(FIND, name, &[]).await?.pop() else { return Ok(None) };
        if let Some(last) = self.last.lock().clone().filter(|(last, _)| *last == location) {
            return Ok(Some(last));
        }
        // The `iceberg` crate knows how metadata may be compressed, but only through its own I/O.
        let memory = FileIO::new_with_memory();
        memory.new_output(&location)?.write(self.storage.read(&location).await?).await?;
        let metadata = TableMetadata::read_from(&memory, &location).await?;
        Ok(Some(self.last.lock().insert((location, metadata.into())).clone()))
    }

    async fn write(&self, metadata: &TableMetadata, previous: Option<&str>) -> Result<String> {
        let location = match previous.map(str::parse::<MetadataLocation>) {
            Some(Ok(previous)) => previous.with_next_version().try_with_new_metadata(metadata)?,
            // A table registered from elsewhere may number its files differently.
            _ => MetadataLocation::try_new_with_metadata(metadata)?,
        };
        let memory = FileIO::new_with_memory();
        metadata.write_to(&memory, &location).await?;
        let location = location.to_string();
        let bytes = memory.new_input(&location)?.read().await?;
        fail_point!("metadata-file.before-write");
        self.storage.write(&location, bytes).await?;
        fail_point!("metadata-file.after-write");
        Ok(location)
    }

    /// The table, if the row was changed to point at `location`.
    fn outcome(
        &self,
        name: &TableIdent,
        changed_rows: usize,
        location: &str,
        metadata: TableMetadata,
    ) -> Result<Table> {
        if changed_rows == 0 {
            self.storage.discard(location);
            return Err(Error::conflict("another writer changed the catalog first"));
        }
        let metadata = Arc::new(metadata);
        *self.last.lock() = Some((location.to_owned(), metadata.clone()));
        Ok(self.table(name, metadata))
    }

    fn table(&self, name: &TableIdent, metadata: Arc<TableMetadata>) -> Table {
        Table { name: name.clone(), metadata, storage: self.storage.clone() }
    }
}

#[async_trait]
impl Catalog for SqlCatalog {
    async fn load(&self, name: &TableIdent) -> Result<Option<Table>> {
        Ok(self.current(name).await?.map(|(_, metadata)| self.table(name, metadata)))
    }

    async fn create(&self, name: &TableIdent, table: &NewTable) -> Result<Table> {
        let NewTable { schema, spec, sort_order, mut properties } = table.clone();
        let version = match properties.remove("format-version").as_deref() {
            Some("1") => FormatVersion::V1,
            Some("2") | None => FormatVersion::V2,
            Some("3") => FormatVersion::V3,
            Some(other) => return Err(Error::invalid(format!("no format version is {other}"))),
        };
        let folder = format!("{}/{}/{}", self.warehouse, name.namespace.join("/"), name.name);
        let builder =
            TableMetadataBuilder::new(schema, spec, sort_order, folder, version, properties)?;
        let metadata = builder.build()?.metadata;
        let location = self.write(&metadata, None).await?;

        self.database.run(ADD_NAMESPACE, &[&self.name, &name.namespace.join(".")]).await?;
        let has_type = !self.database.run(self.database.find_type_column(), &[]).await?.is_empty();
        let inserted =
            self.run(if has_type { INSERT_WITH_TYPE } else { INSERT }, name, &[&location]).await?;
        self.outcome(name, inserted.len(), &location, metadata)
    }

    async fn commit(
        &self,
        name: &TableIdent,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Table> {
        let (previous, metadata) =
            self.current(name).await?.ok_or_else(|| Error::conflict("the table is gone"))?;
        requirements.iter().try_for_each(|requirement| requirement.check(Some(&metadata)))?;
        if updates.iter().any(|update| matches!(update, TableUpdate::RemoveSnapshots { .. })) {
            check_all_refs_are_known(&metadata, &requirements)?;
        }
        let mut builder = Arc::unwrap_or_clone(metadata).into_builder(Some(previous.clone()));
        for update in updates {
            // No requirement covers sequence numbers, so a commit to another branch shows here.
            let is_snapshot = matches!(update, TableUpdate::AddSnapshot { .. });
            let failure =
                |error| if is_snapshot { Error::conflict(error) } else { Error::from(error) };
            builder = update.apply(builder).map_err(failure)?;
        }
        let metadata = builder.build()?.metadata;
        let location = self.write(&metadata, Some(&previous)).await?;

        let swapped = self.run(SWAP, name, &[&location, &previous]).await?;
        self.outcome(name, swapped.len(), &location, metadata)
    }
}

/// The protocol cannot assert that no tag or branch has been added, but expiry would remove it.
fn check_all_refs_are_known(metadata: &TableMetadata, known: &[TableRequirement]) -> Result<()> {
    let is_known = |name: &String| {
        known.iter().any(|known| matches!(known, TableRequirement::RefSnapshotIdMatch { r#ref, .. } if r#ref == name))
    };
    match crate::table::refs(metadata)?.keys().find(|name| !is_known(name)) {
        Some(name) => Err(Error::conflict(format!("the tag or branch {name} is new"))),
        None => Ok(()),
    }
}
