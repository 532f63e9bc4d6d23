//! The connectors of one process, and what an operator can do with them.

mod configs;
mod offsets;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use fail::fail_point;
use frazil_api::{
    Config, ConfigError, DiskBudget, Error, ErrorKind, Maintenance, Offsets, Plugins, Sample, Sink,
};
use futures::future::join_all;
use parking_lot::Mutex;
use tracing::Instrument;

pub use self::configs::Verdict;
pub use self::offsets::OffsetOrder;
use crate::folders::{self, Folder};
use crate::handle::{self, Handle};
use crate::memory::MemoryWatch;
use crate::options::WorkerOptions;
use crate::secrets::Secrets;
use crate::status::{State, Status};
use crate::store::{Order, Store, TargetState};

/// How long a connector that is replaced, restarted or deleted gets for its last commit.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// Why an operation was refused.
#[derive(Debug)]
pub enum WorkerError {
    /// No connector has this name.
    NotFound(String),
    /// The operation does not suit the connector as it is.
    Conflict(String),
    /// These keys of the config are wrong.
    Invalid(Vec<ConfigError>),
    /// The request cannot be carried out as it is.
    Refused(String),
    /// The operation may succeed later.
    Unavailable(String),
}

/// A connector's config and health.
pub struct ConnectorInfo {
    /// Its config as it was given, with its name, and with masks for its secrets.
    pub config: Config,
    /// Its health.
    pub status: Status,
}

type Outcome<T> = Result<T, WorkerError>;

/// Runs connectors side by side. No operation may be cancelled once it has begun.
pub struct Worker {
    plugins: Plugins,
    options: WorkerOptions,
    secrets: Secrets,
    memory: MemoryWatch,
    disk: DiskBudget,
    orders: Store<Order>,
    states: Store<BTreeMap<String, String>>,
    connectors: Mutex<BTreeMap<String, (Order, Arc<Handle>)>>,
    /// Held through each change, so that the stored orders and the running connectors agree.
    changing: tokio::sync::Mutex<()>,
    is_stopping: Mutex<bool>,
    _locks: [File; 2],
}

impl Worker {
    /// Starts the stored connectors. Those in `declared` are created or updated first; each comes
    /// with the state that it starts in, should it be new.
    pub async fn start(
        plugins: Plugins,
        mut options: WorkerOptions,
        declared: Vec<(String, Config, TargetState)>,
    ) -> frazil_api::Result<Self> {
        let lock = folders::lock(&options.data_dir, Folder::Data)?;
        options.data_dir = options.data_dir.canonicalize().map_err(Error::fatal)?;
        let spill_dir = options.spill_dir.clone().unwrap_or_else(|| options.data_dir.join("spill"));
        let spill_lock = folders::lock(&spill_dir, Folder::Spill)?;
        folders::remove_scratch_files(&spill_dir);
        let disk = DiskBudget::new(&spill_dir, options.disk);
        folders::review_cache(&disk);
        let worker = Self {
            orders: Store::open(options.data_dir.join("connectors.json"))?,
            states: Store::open(options.data_dir.join("state.json"))?,
            memory: MemoryWatch::start(options.memory, options.return_free_memory),
            disk,
            connectors: Mutex::default(),
            changing: tokio::sync::Mutex::default(),
            is_stopping: false.into(),
            _locks: [lock, spill_lock],
            secrets: Secrets::of(&plugins),
            plugins,
            options,
        };
        for (name, config, state) in declared {
            let state = worker.orders.entries().get(&name).map_or(state, Order::state);
            let stored =
                async { worker.save(&name, Some(worker.order(&name, config, state)?)).await };
            stored.await.map_err(|error| Error::fatal(format!("connector {name}: {error}")))?;
        }
        for (name, order) in worker.orders.entries() {
            worker.launch(&name, order);
        }
        Ok(worker)
    }

    /// The names of all connectors.
    pub fn names(&self) -> Vec<String> {
        self.connectors.lock().keys().cloned().collect()
    }

    /// A connector's config and health.
    pub fn info(&self, name: &str) -> Outcome<ConnectorInfo> {
        let (order, handle) = self.find(name)?;
        Ok(ConnectorInfo { config: self.secrets.masked(&order.config), status: handle.status() })
    }

    /// The metrics of the process and of all connectors.
    pub fn metrics(&self) -> Vec<Sample> {
        let mut samples = crate::metrics::of_worker(&self.memory.budget, &self.disk);
        let connectors = self.connectors.lock().clone();
        for (name, (_, handle)) in connectors {
            samples.extend(handle.metrics().map(|mut sample| {
                sample.labels.insert(0, ("connector", name.clone()));
                sample
            }));
        }
        samples
    }

    /// What a connector's sink says about each of its targets.
    pub async fn describe_targets(&self, name: &str) -> Outcome<Vec<serde_json::Value>> {
        match self.find(name)?.1.sink.clone() {
            Some(sink) => Ok(sink.describe().await),
            None => Ok(Vec::new()),
        }
    }

    /// The same for the targets of one name, as they are now.
    pub async fn look_at(&self, name: &str, target: &str) -> Outcome<Vec<serde_json::Value>> {
        let found = self.sink(name)?.look_at(target).await;
        let found = found.map_err(|error| WorkerError::Unavailable(error.to_string()))?;
        Some(found).filter(|found| !found.is_empty()).ok_or_else(|| no_table(name, target))
    }

    /// Has a connector's sink do its upkeep now, and gives what that says about each target.
    pub async fn maintain(
        &self,
        name: &str,
        request: &Maintenance,
    ) -> Outcome<Vec<serde_json::Value>> {
        let done = self.sink(name)?.maintain(request).instrument(handle::span(name)).await;
        let done = done.map_err(|error| WorkerError::Unavailable(error.to_string()))?;
        done.ok_or_else(|| no_table(name, request.target.as_deref().unwrap_or_default()))
    }

    /// Creates a connector.
    pub async fn create(&self, name: &str, config: Config, state: TargetState) -> Outcome<()> {
        let _turn = self.turn().await?;
        if self.find(name).is_ok() {
            return Err(WorkerError::Conflict(format!("Connector {name} already exists")));
        }
        self.replace(name, self.order(name, config, state)?).await
    }

    /// Creates a connector or replaces its config. Returns whether it was created.
    pub async fn put(&self, name: &str, config: Config) -> Outcome<bool> {
        let _turn = self.turn().await?;
        self.reconfigure(name, config).await
    }

    /// Sets some keys of a connector's config, and removes those that have no value.
    pub async fn patch(
        &self,
        name: &str,
        changes: BTreeMap<String, Option<String>>,
    ) -> Outcome<()> {
        let _turn = self.turn().await?;
        let mut config = self.find(name)?.0.config;
        for (key, value) in changes {
            match value {
                Some(value) => config.insert(key, value),
                None => config.remove(&key),
            };
        }
        self.reconfigure(name, config).await.map(drop)
    }

    /// Commits, stops and forgets a connector. Its offsets and durable state remain.
    pub async fn delete(&self, name: &str) -> Outcome<()> {
        let _turn = self.turn().await?;
        let (_, handle) = self.find(name)?;
        self.save(name, None).await?;
        handle.stop(STOP_TIMEOUT).await;
        self.connectors.lock().remove(name);
        Ok(())
    }

    /// Pauses, stops or resumes a connector. A pause takes effect after one more commit, and a stop
    /// returns after it.
    pub async fn set_state(&self, name: &str, state: TargetState) -> Outcome<()> {
        let _turn = self.turn().await?;
        let (old, handle) = self.find(name)?;
        let order = Order::new(old.config.clone(), state);
        if [state, old.state()].contains(&TargetState::Stopped) {
            return self.replace(name, order).await;
        }
        self.save(name, Some(order.clone())).await?;
        handle.set_paused(state == TargetState::Paused);
        self.connectors.lock().insert(name.to_owned(), (order, handle));
        Ok(())
    }

    /// The topics that a connector has had records from, since they were last reset.
    pub fn active_topics(&self, name: &str) -> Vec<String> {
        self.find(name).map(|(_, handle)| handle.topics().names()).unwrap_or_default()
    }

    /// Forgets those topics.
    pub fn reset_active_topics(&self, name: &str) {
        self.find(name).iter().for_each(|(_, handle)| handle.topics().reset());
    }

    /// Commits and stops a connector, and starts it again from its stored offsets.
    pub async fn restart(&self, name: &str) -> Outcome<()> {
        let _turn = self.turn().await?;
        let (order, handle) = self.find(name)?;
        handle.stop(STOP_TIMEOUT).await;
        self.launch(name, order);
        Ok(())
    }

    /// Commits what a connector has read, and returns the offsets of this worker's partitions.
    pub async fn commit(&self, name: &str) -> Outcome<Offsets> {
        let (order, handle) = self.find(name)?;
        let refuse =
            |why: &dyn fmt::Display| WorkerError::Conflict(format!("Connector {name} {why}"));
        match handle.status().state {
            State::Failed(trace) => Err(refuse(&format_args!("has failed: {trace}"))),
            State::Stopped => Err(refuse(&"is stopped, and has committed what it had read")),
            _ if order.state() == TargetState::Paused => {
                Err(refuse(&"is paused, and has committed what it had read"))
            }
            _ => handle.commit().await.map_err(|error| match error.kind() {
                ErrorKind::Retry | ErrorKind::Reread => WorkerError::Unavailable(error.to_string()),
                _ => refuse(&format_args!("has failed: {error}")),
            }),
        }
    }

    /// Whether [`Self::shut_down`] has been called.
    pub fn is_stopping(&self) -> bool {
        *self.is_stopping.lock()
    }

    /// Commits and stops every connector. Returns the names of those that could not commit in time.
    pub async fn shut_down(&self, deadline: Duration) -> Vec<String> {
        *self.is_stopping.lock() = true;
        let connectors = self.connectors.lock().clone();
        let stops = connectors.into_iter().map(|(name, (_, handle))| async move {
            (!handle.stop(deadline).await).then_some(name)
        });
        join_all(stops).await.into_iter().flatten().collect()
    }

    async fn turn(&self) -> Outcome<tokio::sync::MutexGuard<'_, ()>> {
        let turn = self.changing.lock().await;
        if self.is_stopping() {
            return Err(WorkerError::Unavailable("The worker is shutting down".into()));
        }
        Ok(turn)
    }

    fn find(&self, name: &str) -> Outcome<(Order, Arc<Handle>)> {
        let found = self.connectors.lock().get(name).cloned();
        let (mut order, handle) =
            found.ok_or_else(|| WorkerError::NotFound(format!("Connector {name} not found")))?;
        // A connector may have paused itself.
        if handle.is_paused() {
            order.pause();
        }
        Ok((order, handle))
    }

    fn sink(&self, name: &str) -> Outcome<Arc<dyn Sink>> {
        let sink = self.find(name)?.1.sink.clone();
        sink.ok_or_else(|| WorkerError::Conflict(format!("Connector {name} has failed")))
    }

    async fn reconfigure(&self, name: &str, config: Config) -> Outcome<bool> {
        let old = self.find(name).ok();
        let state = old.as_ref().map(|(old, _)| old.state()).unwrap_or_default();
        let order = self.order(name, config, state)?;
        if old.as_ref().is_none_or(|(old, handle)| *old != order || handle.has_failed()) {
            self.replace(name, order).await?;
        }
        Ok(old.is_none())
    }

    async fn replace(&self, name: &str, order: Order) -> Outcome<()> {
        self.save(name, Some(order.clone())).await?;
        if let Ok((_, old)) = self.find(name) {
            old.stop(STOP_TIMEOUT).await;
        }
        self.launch(name, order);
        Ok(())
    }

    fn launch(&self, name: &str, order: Order) {
        let pipeline = self.configure(name, &order.config).map_err(Error::fatal);
        let topics = self.find(name).map(|(_, old)| old.topics().clone()).unwrap_or_default();
        let handle = Arc::new(Handle::start(name, pipeline, order.state(), topics, &self.orders));
        self.connectors.lock().insert(name.to_owned(), (order, handle));
    }

    async fn save(&self, name: &str, order: Option<Order>) -> Outcome<()> {
        let name = name.to_owned();
        fail_point!("connector.before-save");
        let saved = self.orders.update(move |orders| match order {
            Some(order) => _ = orders.insert(name, order),
            None => _ = orders.remove(&name),
        });
        saved.await.map_err(|error| WorkerError::Unavailable(error.to_string()))?;
        fail_point!("connector.after-save");
        Ok(())
    }
}

fn no_table(connector: &str, table: &str) -> WorkerError {
    WorkerError::NotFound(format!("Connector {connector} has no table {table}"))
}

impl fmt::Display for WorkerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFound(text)
            | Self::Conflict(text)
            | Self::Refused(text)
            | Self::Unavailable(text) => f.write_str(text),
            Self::Invalid(errors) => {
                let count = errors.len();
                write!(
                    f,
                    "Connector configuration is invalid and contains the following {count} error(s):"
                )?;
                errors.iter().try_for_each(|error| write!(f, "\n{error}"))
            }
        }
    }
}
