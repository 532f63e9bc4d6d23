//! A catalog in SQLite, in the layout of Iceberg's JDBC catalog.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fail::fail_point;
use iceberg::io::FileIO;
use iceberg::spec::{FormatVersion, TableMetadata, TableMetadataBuilder};
use iceberg::{MetadataLocation, TableIdent, TableRequirement, TableUpdate};
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};

use super::{Catalog, NewTable};
use crate::error::blocking;
use crate::{Error, Result, Storage, Table};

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

// Statements take the catalog's name, the namespace and the table's name as ?1, ?2 and ?3. None
// mentions `iceberg_type`: older databases lack it, and every reader takes null for a table.
const FIND: &str = "SELECT metadata_location FROM iceberg_tables
    WHERE catalog_name = ?1 AND table_namespace = ?2 AND table_name = ?3";
const INSERT: &str = "INSERT OR IGNORE INTO iceberg_tables
    (catalog_name, table_namespace, table_name, metadata_location) VALUES (?1, ?2, ?3, ?4)";
const SWAP: &str = "UPDATE iceberg_tables SET metadata_location = ?4, previous_metadata_location = ?5
    WHERE catalog_name = ?1 AND table_namespace = ?2 AND table_name = ?3 AND metadata_location = ?5";
const ADD_NAMESPACE: &str =
    "INSERT OR IGNORE INTO iceberg_namespace_properties VALUES (?1, ?2, 'exists', 'true')";
/// Where the column exists, Java's view look-ups and PyIceberg's listings expect it to be set.
const MARK_AS_TABLE: &str = "UPDATE iceberg_tables SET iceberg_type = 'TABLE'
    WHERE catalog_name = ?1 AND table_namespace = ?2 AND table_name = ?3";
const HAS_TYPE_COLUMN: &str =
    "SELECT 1 FROM pragma_table_info('iceberg_tables') WHERE name = 'iceberg_type'";

/// A catalog in a SQLite file, which several processes may share.
pub struct SqlCatalog {
    name: String,
    warehouse: String,
    path: PathBuf,
    connection: Arc<Mutex<Option<Connection>>>,
    storage: Storage,
    /// The metadata file that was last read or written. Such files never change.
    last: Mutex<Option<(String, Arc<TableMetadata>)>>,
}

impl SqlCatalog {
    /// Describes the catalog `name` in the database at `path`, which is opened on first use.
    pub fn new(name: &str, path: PathBuf, warehouse: &str) -> Result<Self> {
        let storage = Storage::default();
        storage.check(warehouse)?;
        let warehouse = warehouse.trim_end_matches('/').to_owned();
        let (connection, last) = Default::default();
        Ok(Self { name: name.to_owned(), warehouse, path, connection, storage, last })
    }

    /// Runs `work` with the three values that identify a table.
    async fn query<T: Send + 'static>(
        &self,
        table: &TableIdent,
        work: impl FnOnce(&mut Connection, [&str; 3]) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let key = [self.name.clone(), table.namespace.join("."), table.name.clone()];
        let (connection, path) = (self.connection.clone(), self.path.clone());
        blocking(move || {
            let mut slot = connection.lock();
            let result = slot.take().map_or_else(|| open(&path), Ok).and_then(|mut connection| {
                let value = work(&mut connection, key.each_ref().map(String::as_str))?;
                *slot = Some(connection);
                Ok(value)
            });
            result.map_err(|e| Error::unavailable(format!("the catalog {}: {e}", path.display())))
        })
        .await
    }

    async fn current(&self, name: &TableIdent) -> Result<Option<(String, Arc<TableMetadata>)>> {
        let found =
            self.query(name, |db, key| db.query_row(FIND, key, |row| row.get(0)).optional());
        let Some(location): Option<String> = found.await? else { return Ok(None) };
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

        let new = location.clone();
        let inserted = self.query(name, move |db, key @ [catalog, namespace, table]| {
            let transaction = db.transaction()?;
            transaction.execute(ADD_NAMESPACE, [catalog, namespace])?;
            let inserted = transaction.execute(INSERT, [catalog, namespace, table, &new])?;
            if inserted == 1 && transaction.prepare(HAS_TYPE_COLUMN)?.exists([])? {
                transaction.execute(MARK_AS_TABLE, key)?;
            }
            transaction.commit().map(|()| inserted)
        });
        self.outcome(name, inserted.await?, &location, metadata)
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

        let new = location.clone();
        let swapped = self.query(name, move |db, [catalog, namespace, table]| {
            db.execute(SWAP, [catalog, namespace, table, &new, &previous])
        });
        self.outcome(name, swapped.await?, &location, metadata)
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

fn open(path: &std::path::Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    // Anything less can undo the last commit in a power cut.
    connection.pragma_update(None, "synchronous", "EXTRA")?;
    connection.execute_batch(LAYOUT)?;
    Ok(connection)
}
