//! One table that a connector writes: loading it, creating it, and changing its definition.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use arrow_schema::Schema as BatchSchema;
use fail::fail_point;
use frazil_api::{Charge, Error, ErrorKind, Processors, Result};
use frazil_iceberg_table::data::Layout;
use frazil_iceberg_table::{self as table, Inventory, Table};
use iceberg::{TableIdent, TableUpdate};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::checkpoint::Place;
use crate::config::TableConfig;
use crate::notes::Notes;
use crate::outline::{Change, Outline, Subject};
use crate::schema::{self, Fit, Projection, Rules};
use crate::stored::KAFKA_KEY;
use crate::upsert::{TableKey, graves, kafka_key_property};
use crate::{Shared, definition, processing, sort_order, spec};

/// Losing this many races in a row is reported, and then tried again.
pub(crate) const MAX_ATTEMPTS: u32 = 10;

pub(crate) struct Target {
    pub shared: Arc<Shared>,
    pub config: TableConfig,
    pub place: Place,
    pub processors: Processors,
    rules: Rules,
    auto_create: bool,
    seen: Mutex<Seen>,
    /// Tasks take turns at changing the table, so that one change serves them all.
    changing: tokio::sync::Mutex<()>,
    /// Ingestion and upkeep take turns at committing, so that neither makes the other lose a race.
    pub committing: tokio::sync::Mutex<()>,
    /// The files of the branch when they were last needed.
    inventory: Mutex<(Inventory, Option<Charge>)>,
}

/// A table whose files cannot be written still has offsets, and may be mended.
type View = (Arc<Outline>, Result<Arc<Layout>>);

#[derive(Default)]
struct Seen {
    /// Once known, it must never change.
    uuid: Option<Uuid>,
    view: Option<View>,
    /// For a table with keys, its key if it has one yet, or why it cannot have one.
    key: Option<Result<Arc<TableKey>, String>>,
    at: Option<Instant>,
    /// Whether a round has passed without a look at the table.
    is_stale: bool,
    /// Whether `partition-by` and `sort-by` need no more attention.
    has_options: bool,
    /// The fields that the log has named as left out.
    left_out: HashSet<String>,
}

impl Target {
    pub(crate) fn new(shared: &Arc<Shared>, config: TableConfig, uuid: Option<Uuid>) -> Self {
        Self {
            place: Place::new(shared.context.connector(), &config.branch),
            processors: shared
                .reports
                .processors(&config, || processing::processors(shared, &config)),
            shared: shared.clone(),
            rules: shared.config.rules,
            auto_create: shared.config.auto_create,
            seen: Mutex::new(Seen { uuid, ..Seen::default() }),
            changing: tokio::sync::Mutex::default(),
            committing: tokio::sync::Mutex::default(),
            inventory: Mutex::default(),
            config,
        }
    }

    /// The table of dead letters, which is ours to make whatever the config says of the others.
    pub(crate) fn of_dead_letters(shared: &Arc<Shared>, name: &TableIdent) -> Self {
        let plain = Self::new(shared, shared.config.options.of_dead_letters(name.clone()), None);
        Self { rules: Rules { evolve: true, ..Rules::default() }, auto_create: true, ..plain }
    }

    pub(crate) fn uuid(&self) -> Option<Uuid> {
        self.seen.lock().uuid
    }

    /// How files were to be written when the table was last seen.
    pub(crate) fn layout(&self) -> Option<Arc<Layout>> {
        self.seen.lock().view.as_ref().and_then(|(_, layout)| layout.clone().ok())
    }

    /// The key of upserts when the table was last seen. Fails if it can take none.
    pub(crate) fn key(&self) -> Result<Option<Arc<TableKey>>> {
        self.seen.lock().key.clone().transpose().map_err(|why| self.unusable(why))
    }

    /// The versions of deleted keys, for a snapshot that adds none.
    pub(crate) fn deleted_keys(&self, table: &Table, is_emptied: bool) -> Notes {
        match self.config.keyed.iter().any(|keyed| keyed.version_column.is_some()) {
            true => graves::carried(table, &self.place.branch, is_emptied),
            false => Notes::default(),
        }
    }

    /// The files of the branch in this version of the table: all of them if it has keys, and
    /// otherwise as many as fit into an eighth of the memory budget.
    pub(crate) async fn inventory(&self, table: &Table) -> Result<Inventory> {
        let (earlier, memory) = (self.inventory.lock().0.clone(), self.shared.context.memory());
        let room = if self.config.keyed.is_some() { usize::MAX } else { memory.limit() / 8 };
        let now = earlier.at_head(table, &self.config.branch, room).await;
        let now = now.map_err(|error| self.remedy(error))?;
        let charge = memory.charge(now.memory_size());
        *self.inventory.lock() = (now.clone(), Some(charge));
        Ok(now)
    }

    /// Frees an inventory that only upkeep has needed, unless it is small.
    pub(crate) fn release_inventory(&self) {
        let (mut kept, small) = (self.inventory.lock(), self.shared.context.memory().limit() / 64);
        let is_short = self.shared.context.memory().is_exceeded();
        if self.config.keyed.is_none()
            && (is_short || kept.0.is_partial() || kept.0.memory_size() > small)
        {
            *kept = Default::default();
        }
    }

    pub(crate) fn seen_at(&self) -> Option<Instant> {
        self.seen.lock().at
    }

    /// Has the table loaded again before it next gets rows.
    pub(crate) fn mark_stale(&self) {
        self.seen.lock().is_stale = true;
    }

    /// Names the table in an error, and notes it as the table's last.
    pub(crate) fn blame(&self, error: Error) -> Error {
        self.shared.reports.note_error(&self.config, &error);
        error.context(format_args!("table {}", self.config.name))
    }

    /// The host's remedy for an error of the table layer. A table that refuses us stops the
    /// connector only if there is no other, since it may be mended while the others go on.
    pub(crate) fn remedy(&self, error: table::Error) -> Error {
        let is_alone = !self.shared.config.routing.has_several_tables();
        match error.kind {
            table::ErrorKind::Invalid if is_alone => Error::fatal(error),
            table::ErrorKind::Lost => Error::reread(error),
            _ => Error::retry(error),
        }
    }

    /// Loads the table. Fails if it has been dropped or replaced since it was first seen.
    pub(crate) async fn load(&self) -> Result<Option<Table>> {
        let was_known = self.uuid().is_some();
        match self.shared.catalog.load(&self.config.name).await.map_err(|e| self.remedy(e))? {
            Some(table) => self.observe(&table).map(|()| Some(table)),
            None if was_known => Err(self.replaced("is missing from the catalog")),
            None => Ok(None),
        }
    }

    /// Loads a table that must exist.
    pub(crate) async fn load_existing(&self) -> Result<Table> {
        self.load().await?.ok_or_else(|| Error::fatal("is missing from the catalog"))
    }

    /// Takes note of a version of the table, so that new files follow it.
    pub(crate) fn observe(&self, table: &Table) -> Result<()> {
        let layout = Layout::new(table, &self.shared.config.write_properties);
        let outline = Arc::new(Outline::of(&table.metadata));
        let mut seen = self.seen.lock();
        let uuid = outline.uuid;
        if *seen.uuid.get_or_insert(uuid) != uuid {
            return Err(
                self.replaced(&format!("was dropped and recreated, with the new UUID {uuid}"))
            );
        }
        self.shared.reports.note_table(&self.config, &self.place, table);
        let old = seen.view.take().and_then(|(_, old)| old.ok());
        let layout = match layout.map_err(|error| self.remedy(error)) {
            Ok(new) => Ok(old.filter(|old| old.is_like(&new)).unwrap_or_else(|| new.into())),
            Err(error) if error.kind() == ErrorKind::Retry => Err(error),
            Err(error) => return Err(error),
        };
        seen.key =
            TableKey::of(&outline, &self.config, self.rules).map(|k| k.map(Arc::new)).transpose();
        seen.view = Some((outline, layout));
        (seen.at, seen.is_stale) = (Some(Instant::now()), false);
        Ok(())
    }

    /// Loads the table, or creates it for rows of this schema.
    pub(crate) async fn load_or_create(&self, writer: &BatchSchema) -> Result<Table> {
        for _ in 0..MAX_ATTEMPTS {
            if let Some(table) = self.load().await? {
                return Ok(table);
            }
            if let Some(table) = self.create(writer).await? {
                return Ok(table);
            }
        }
        Err(Error::retry("the catalog neither creates it nor has it"))
    }

    /// Creates or evolves the table as needed for rows of this schema.
    ///
    /// Fails with a `Record` error, and changes nothing, if no such row can be stored.
    pub(crate) async fn fit(&self, writer: &BatchSchema) -> Result<(Arc<Layout>, Projection)> {
        let _turn = self.changing.lock().await;
        let mut is_fresh = false;
        for _ in 0..2 * MAX_ATTEMPTS {
            // Anything but a perfect fit needs a fresh look: someone may have mended the table.
            let decide = |(outline, layout): View| Ok((layout?, self.decide(&outline, writer)?));
            let has_changed = match self.view().map(decide) {
                Some(Ok((layout, Fit::Ready(projection))))
                    if is_fresh || projection.left_out().is_empty() =>
                {
                    self.warn_of(projection.left_out());
                    return Ok((layout, projection));
                }
                Some(Ok((_, Fit::First(change)))) if is_fresh => self.apply(change).await?,
                Some(Err(error)) if is_fresh => return Err(error),
                _ => false,
            };
            if !has_changed {
                self.load_or_create(writer).await?;
            }
            is_fresh = true;
        }
        Err(Error::retry("other writers keep changing it"))
    }

    /// Applies changed options if it can. Any trouble comes up again with the first rows.
    pub(crate) async fn try_options(&self) {
        for _option in ["sort-by", "partition-by"] {
            if let Some(Ok(Some(change))) =
                self.view().map(|(outline, _)| self.option_change(&outline))
            {
                let _ = self.apply(change).await;
            }
        }
    }

    fn view(&self) -> Option<View> {
        let seen = self.seen.lock();
        seen.view.clone().filter(|_| !seen.is_stale)
    }

    fn decide(&self, outline: &Outline, writer: &BatchSchema) -> Result<Fit> {
        let key =
            TableKey::of(outline, &self.config, self.rules).map_err(|why| self.unusable(why))?;
        if self.shared.is_audit {
            return schema::fit_as_it_is(outline, writer, self.rules).map(Fit::Ready);
        }
        let offered = writer.metadata().get(KAFKA_KEY).filter(|_| key.is_none());
        Ok(match schema::fit(outline, writer, self.rules)? {
            Fit::Ready(_) if let Some(names) = offered => {
                Fit::First(self.key_change(outline, names.split(',').map(Into::into).collect())?)
            }
            ready @ Fit::Ready(_) => self.option_change(outline)?.map_or(ready, Fit::First),
            change => change,
        })
    }

    /// Makes the Kafka key that of a table which has none, provided that it has these columns.
    pub(crate) async fn adopt_kafka_key(&self, names: Vec<String>) -> Result<()> {
        let _turn = self.changing.lock().await;
        let outline = Outline::of(&self.load_existing().await?.metadata);
        let has_columns = names.iter().all(|name| self.rules.column_id(&outline, name).is_ok());
        if has_columns
            && self.key()?.is_none()
            && !self.apply(self.key_change(&outline, names)?).await?
        {
            return Err(Error::retry("another writer has just changed it"));
        }
        Ok(())
    }

    fn key_change(&self, outline: &Outline, names: Vec<String>) -> Result<Change> {
        let config = TableConfig { id_columns: names.clone(), ..self.config.clone() };
        TableKey::of(outline, &config, self.rules).map_err(|why| self.unusable(why))?;
        let mut change = outline.change(Subject::Properties);
        let (key, value) = kafka_key_property(names);
        change.set_property(key, value);
        Ok(change)
    }

    fn option_change(&self, outline: &Outline) -> Result<Option<Change>> {
        let mut seen = self.seen.lock();
        if seen.has_options {
            return Ok(None);
        }
        let connector = self.shared.context.connector();
        let config = &self.config;
        let mut change = sort_order::change(outline, connector, &config.sort_by, self.rules)?;
        if change.is_none() && self.shared.config.evolve_spec {
            change = spec::change(outline, connector, &config.partition_by, self.rules)?;
        }
        seen.has_options = change.is_none();
        Ok(change)
    }

    fn warn_of(&self, left_out: &[String]) {
        let mut seen = self.seen.lock();
        let news = left_out.iter().filter(|&field| seen.left_out.insert(field.clone()));
        let table = &self.config.name;
        let fields = news.cloned().collect::<Vec<_>>().join(", ");
        let why = if self.rules.evolve {
            "their columns were dropped"
        } else {
            "schema evolution is off"
        };
        if !fields.is_empty() {
            tracing::warn!(%table, fields, "leaving out fields, because {why}");
        }
    }

    /// Gives none if someone else was first.
    async fn create(&self, writer: &BatchSchema) -> Result<Option<Table>> {
        if self.shared.is_audit {
            return Err(Error::homeless("does not exist"));
        }
        if !self.auto_create {
            let why = "does not exist; create it, or set iceberg.tables.auto-create-enabled=true";
            return Err(self.unusable(why));
        }
        let TableConfig { partition_by, id_columns, sort_by, spread, .. } = &self.config;
        let checked =
            spread.check(!partition_by.0.is_empty(), !id_columns.is_empty(), !sort_by.0.is_empty());
        if self.config.keyed.is_none() {
            checked.map_err(Error::fatal)?;
        }
        self.rules.check_first_record(writer).map_err(Error::record)?;
        let defined = definition::define(&self.shared, &self.config, self.rules, writer);
        let (definition, trace_key) =
            defined.map_err(|why| self.unusable(format!("cannot be created: {why}")))?;
        fail_point!("table.before-create");
        let created = self.shared.catalog.create(&self.config.name, &definition).await;
        fail_point!("table.after-create");
        if let Err(error) = &created
            && error.kind == table::ErrorKind::Invalid
        {
            return Err(self.unusable(format!("cannot be created: {error}")));
        }
        let Some(table) = self.unless_lost(created)? else { return Ok(None) };
        tracing::info!(table = %self.config.name, "created the table");

        let is_renumbered =
            table.metadata.current_schema().as_struct() != definition.schema.as_struct();
        if let Some(key) = trace_key.filter(|_| is_renumbered) {
            // The trace is by field id, and this catalog has chosen others than we foresaw.
            let mut change = Outline::of(&table.metadata).change(Subject::Properties);
            change.updates.push(TableUpdate::RemoveProperties { removals: vec![key] });
            self.apply(change).await?;
        }
        Ok(Some(table))
    }

    /// A commit of its own, before any file uses its new ids, which may yet lose a race. Returns
    /// whether it won.
    async fn apply(&self, Change { subject, requirements, updates }: Change) -> Result<bool> {
        let name = &self.config.name;
        let commit = self.shared.catalog.commit(name, requirements, updates);
        let changed = match subject {
            Subject::Schema => {
                fail_point!("schema.before-commit");
                let changed = commit.await;
                fail_point!("schema.after-commit");
                changed.inspect(|_| tracing::info!(table = %name, "changed the schema"))
            }
            Subject::Spec => {
                fail_point!("spec.before-commit");
                let changed = commit.await;
                fail_point!("spec.after-commit");
                changed.inspect(|_| tracing::info!(table = %name, "changed the partitioning"))
            }
            Subject::SortOrder => {
                commit.await.inspect(|_| tracing::info!(table = %name, "changed the sort order"))
            }
            Subject::Properties => commit.await,
        };
        Ok(self.unless_lost(changed)?.is_some())
    }

    fn unless_lost(&self, result: table::Result<Table>) -> Result<Option<Table>> {
        match result {
            Ok(table) => self.observe(&table).map(|()| Some(table)),
            Err(error) if error.kind == table::ErrorKind::Conflict => Ok(None),
            Err(error) => Err(self.remedy(error)),
        }
    }

    /// The fault is a record's if it has named the table, and the config's if that has.
    pub(crate) fn unusable(&self, why: impl std::fmt::Display) -> Error {
        if self.shared.config.routing.is_open() { Error::record(why) } else { Error::fatal(why) }
    }

    fn replaced(&self, what: &str) -> Error {
        let retire = match self.shared.config.routing.is_open() {
            true => "; if it is not needed any more, add it to iceberg.tables.retired",
            false => "",
        };
        Error::discontinuity(format!(
            "{what}, and its offsets are gone unless you restore it{retire}"
        ))
    }
}
