//! One table that a connector writes: loading it, creating it, and changing its schema.

use std::sync::Arc;

use arrow_schema::Fields;
use fail::fail_point;
use frazil_api::{Error, Result};
use frazil_iceberg_table::data::Layout;
use frazil_iceberg_table::{self as table, NewTable, Table};
use iceberg::spec::{FormatVersion, Schema};
use iceberg::{TableRequirement, TableUpdate};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::checkpoint::Place;
use crate::config::TableConfig;
use crate::schema::{self, Projection};
use crate::{Shared, remedy};

/// Losing this many races in a row is reported, and then tried again.
pub(crate) const MAX_ATTEMPTS: u32 = 10;

pub(crate) struct Target {
    pub shared: Arc<Shared>,
    pub config: TableConfig,
    pub place: Place,
    seen: Mutex<Seen>,
    /// Tasks take turns at changing the table, so that one change serves them all.
    changing: tokio::sync::Mutex<()>,
}

struct Seen {
    /// Once known, it must never change.
    uuid: Option<Uuid>,
    table: Option<(Table, Arc<Layout>)>,
}

impl Target {
    pub(crate) fn new(shared: &Arc<Shared>, config: &TableConfig, uuid: Option<Uuid>) -> Self {
        Self {
            place: Place::new(shared.context.connector(), &config.branch),
            shared: shared.clone(),
            config: config.clone(),
            seen: Mutex::new(Seen { uuid, table: None }),
            changing: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) fn uuid(&self) -> Option<Uuid> {
        self.seen.lock().uuid
    }

    /// How files were to be written when the table was last seen.
    pub(crate) fn layout(&self) -> Option<Arc<Layout>> {
        self.seen.lock().table.as_ref().map(|(_, layout)| layout.clone())
    }

    /// Names the table in an error.
    pub(crate) fn blame(&self, error: Error) -> Error {
        error.context(format_args!("table {}", self.config.name))
    }

    /// Loads the table. Fails if it has been dropped or replaced since it was first seen.
    pub(crate) async fn load(&self) -> Result<Option<Table>> {
        let was_known = self.uuid().is_some();
        match self.shared.catalog.load(&self.config.name).await.map_err(remedy)? {
            Some(table) => self.observe(&table).map(|()| Some(table)),
            None if was_known => Err(replaced("is missing from the catalog")),
            None => Ok(None),
        }
    }

    /// Takes note of a version of the table, so that new files follow it.
    pub(crate) fn observe(&self, table: &Table) -> Result<()> {
        let mut seen = self.seen.lock();
        let uuid = table.metadata.uuid();
        if *seen.uuid.get_or_insert(uuid) != uuid {
            return Err(replaced(&format!("was dropped and recreated, with the new UUID {uuid}")));
        }
        let layout = Layout::new(table, &self.shared.config.write_properties).map_err(remedy)?;
        let unchanged = seen.table.take().map(|(_, old)| old).filter(|old| old.is_like(&layout));
        seen.table = Some((table.clone(), unchanged.unwrap_or_else(|| layout.into())));
        Ok(())
    }

    /// Creates or evolves the table as needed for rows with these fields.
    ///
    /// Fails with a `Record` error, and changes nothing, if no such row can be stored.
    pub(crate) async fn fit(&self, fields: &Fields) -> Result<(Arc<Layout>, Projection)> {
        let _turn = self.changing.lock().await;
        let mut is_fresh = false;
        for _ in 0..2 * MAX_ATTEMPTS {
            let seen = self.seen.lock().table.clone();
            let evolved =
                seen.as_ref().map(|(table, _)| self.evolved(table, fields)).transpose()?;
            let changed = match (seen, evolved.flatten()) {
                (Some((_, layout)), None) => match Projection::new(fields, layout.schema()) {
                    Ok(projection) if is_fresh || projection.left_out.is_empty() => {
                        return Ok((layout, projection));
                    }
                    Err(why) if is_fresh => return Err(Error::record(why)),
                    // The table may have gained what is missing since we last saw it.
                    _ => None,
                },
                // Someone else may have made the change already.
                _ if !is_fresh => None,
                (Some((table, _)), Some(schema)) => {
                    Projection::new(fields, &schema).map_err(Error::record)?;
                    self.change_schema(&table, schema).await?
                }
                (None, _) => self.create(fields).await?,
            };
            match changed {
                Some(table) => self.observe(&table)?,
                None => _ = self.load().await?,
            }
            is_fresh = true;
        }
        Err(Error::retry("other writers keep changing its schema"))
    }

    fn evolved(&self, table: &Table, fields: &Fields) -> Result<Option<Schema>> {
        if !self.shared.config.evolve_schema {
            return Ok(None);
        }
        let metadata = &table.metadata;
        let (current, version) = (metadata.current_schema(), metadata.format_version());
        schema::evolved(current, metadata.last_column_id(), fields, version).map_err(Error::record)
    }

    async fn create(&self, fields: &Fields) -> Result<Option<Table>> {
        let config = &self.shared.config;
        if !config.auto_create {
            return Err(Error::fatal(
                "does not exist; create it, or set iceberg.tables.auto-create-enabled=true",
            ));
        }
        if fields.is_empty() {
            return Err(Error::record("the record has no field that could be its first column"));
        }
        let mut properties = config.create_properties.clone();
        properties.insert("frazil.created-by".into(), self.shared.context.connector().into());
        let is_v3 = properties.get("format-version").is_some_and(|version| version == "3");
        let version = if is_v3 { FormatVersion::V3 } else { FormatVersion::V2 };
        let refused = |why: String| Error::fatal(format!("cannot be created: {why}"));
        let schema = schema::initial(fields, &self.config.id_columns, version).map_err(refused)?;
        let spec = self.config.partition_by.bind(&schema);
        let spec = spec.map_err(|why| refused(format!("partition-by: {why}")))?.into_unbound();

        let definition = NewTable { schema, spec, properties };
        fail_point!("table.before-create");
        let created = self.shared.catalog.create(&self.config.name, &definition).await;
        fail_point!("table.after-create");
        self.unless_lost(created, "created the table")
    }

    /// A commit of its own, before any file uses the new field ids, which may yet lose a race.
    async fn change_schema(&self, table: &Table, schema: Schema) -> Result<Option<Table>> {
        let metadata = &table.metadata;
        let requirements = vec![
            TableRequirement::UuidMatch { uuid: metadata.uuid() },
            TableRequirement::CurrentSchemaIdMatch {
                current_schema_id: metadata.current_schema_id(),
            },
            TableRequirement::LastAssignedFieldIdMatch {
                last_assigned_field_id: metadata.last_column_id(),
            },
        ];
        // The id -1 means the schema just added.
        let updates = vec![
            TableUpdate::AddSchema { schema },
            TableUpdate::SetCurrentSchema { schema_id: -1 },
        ];
        fail_point!("schema.before-commit");
        let changed = self.shared.catalog.commit(&table.name, requirements, updates).await;
        fail_point!("schema.after-commit");
        self.unless_lost(changed, "changed the schema")
    }

    fn unless_lost(&self, result: table::Result<Table>, deed: &str) -> Result<Option<Table>> {
        match result {
            Ok(table) => {
                tracing::info!(table = %self.config.name, "{deed}");
                Ok(Some(table))
            }
            Err(error) if error.kind == table::ErrorKind::Conflict => Ok(None),
            Err(error) => Err(remedy(error)),
        }
    }
}

fn replaced(what: &str) -> Error {
    Error::discontinuity(format!("{what}, and its offsets are gone unless you restore it"))
}
