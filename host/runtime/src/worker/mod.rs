//! The connectors of one process, and what an operator can do with them.

mod attendance;
mod configs;
mod offsets;
mod orders;
mod overview;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use frazil_api::{
    Config, ConfigError, DiskBudget, Error, ErrorKind, Maintenance, Offsets, Plugins, Sample, Sink,
};
use futures::future::join_all;
use parking_lot::Mutex;
use tracing::Instrument;

use self::attendance::Attendance;
pub use self::configs::Verdict;
pub use self::offsets::OffsetOrder;
use crate::audit::Verification;
use crate::cluster::Cluster;
use crate::connector::Goal;
use crate::folders::{self, Folder};
use crate::handle::{self, ConnectorHandle};
use crate::memory::MemoryWatch;
use crate::options::WorkerOptions;
use crate::order::{Order, TargetState};
use crate::secrets::Secrets;
use crate::shelf::Shelf;
use crate::status::{State, Status};

/// Long enough for a verification to notice that its client has left.
const AWAIT_CANCELLED: Duration = Duration::from_secs(2);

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

impl WorkerError {
    pub(crate) fn unavailable(error: Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// A connector's config and health.
pub struct ConnectorInfo {
    /// Its config as it was given, with its name, and with masks for its secrets.
    pub config: Config,
    /// Its health on all workers together.
    pub status: Status,
    /// Its health on each, in the order of their tasks. A worker that is not named is this one.
    pub parts: Vec<(Option<String>, Status)>,
}

type Outcome<T> = Result<T, WorkerError>;

/// Runs connectors side by side. No operation may be cancelled once it has begun.
pub struct Worker {
    plugins: Plugins,
    options: WorkerOptions,
    secrets: Secrets,
    memory: MemoryWatch,
    disk: DiskBudget,
    shelf: Shelf,
    /// Set in distributed mode.
    attendance: Option<Attendance>,
    /// With the order that each was last brought into line with.
    connectors: Mutex<BTreeMap<String, (Order, Arc<ConnectorHandle>)>>,
    /// Held through each change, so that the stored orders and the running connectors agree.
    changing: tokio::sync::Mutex<()>,
    /// Held by the one verification that may run.
    verifying: Arc<tokio::sync::Mutex<()>>,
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
    ) -> frazil_api::Result<Arc<Self>> {
        let lock = folders::lock(&options.data_dir, Folder::Data)?;
        options.data_dir = options.data_dir.canonicalize().map_err(Error::fatal)?;
        let spill_dir = options.spill_dir.clone().unwrap_or_else(|| options.data_dir.join("spill"));
        let spill_lock = folders::lock(&spill_dir, Folder::Spill)?;
        folders::remove_scratch_files(&spill_dir);
        let disk = DiskBudget::new(&spill_dir, options.disk);
        folders::review_cache(&disk);
        let mut shelf = Shelf::in_folder(&options.data_dir)?;
        let mut attendance = None;
        if let Some(cluster) = options.cluster.clone() {
            if !shelf.orders().is_empty() {
                tracing::warn!(
                    "the data folder has connectors, which a cluster does not run; post them to it"
                );
            }
            let cluster = Cluster::enter(cluster).await?;
            (shelf, options.local_rules.is_in_cluster) =
                (Shelf::Shared(cluster.replica.clone()), true);
            attendance = Some(Attendance::new(cluster));
        }
        let worker = Arc::new(Self {
            shelf,
            attendance,
            memory: MemoryWatch::start(options.memory, options.return_free_memory),
            disk,
            connectors: Mutex::default(),
            changing: tokio::sync::Mutex::default(),
            verifying: Arc::default(),
            is_stopping: false.into(),
            _locks: [lock, spill_lock],
            secrets: Secrets::of(&plugins),
            plugins,
            options,
        });
        for (name, config, state) in declared {
            let stored = worker.declare(&name, config, state).await;
            stored.map_err(|error| Error::fatal(format!("connector {name}: {error}")))?;
        }
        worker.align_all().await;
        worker.attend();
        Ok(worker)
    }

    /// The names of all connectors.
    pub fn names(&self) -> Vec<String> {
        self.shelf.orders().into_keys().collect()
    }

    /// The metrics of the process and of all connectors.
    pub fn metrics(&self) -> Vec<Sample> {
        let mut samples = crate::metrics::of_worker(&self.memory.budget, &self.disk);
        samples.extend(self.attendance.iter().flat_map(Attendance::metrics));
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
        let found = found.map_err(WorkerError::unavailable)?;
        Some(found).filter(|found| !found.is_empty()).ok_or_else(|| no_table(name, target))
    }

    /// Has a connector's sink do its upkeep now, and gives what that says about each target.
    pub async fn maintain(
        &self,
        name: &str,
        request: &Maintenance,
    ) -> Outcome<Vec<serde_json::Value>> {
        let done = self.sink(name)?.maintain(request).instrument(handle::span(name)).await;
        let done = done.map_err(WorkerError::unavailable)?;
        done.ok_or_else(|| no_table(name, request.target.as_deref().unwrap_or_default()))
    }

    /// Starts to compare a connector's targets with its topics. The connector may be in any state.
    pub async fn verify(&self, name: &str) -> Outcome<Verification> {
        let pipeline = self.configure(name, &self.find(name)?.0.config)?;
        let turn = tokio::time::timeout(AWAIT_CANCELLED, self.verifying.clone().lock_owned()).await;
        let busy = "The worker is verifying a connector already; wait until that has ended";
        let turn = turn.map_err(|_| WorkerError::Conflict(busy.into()))?;
        let started = handle::span(name).in_scope(|| Verification::start(pipeline, turn));
        started.map_err(WorkerError::unavailable)
    }

    /// Commits what a connector has read, and returns the offsets of this worker's partitions,
    /// or of the whole cluster's.
    pub async fn commit(&self, name: &str) -> Outcome<Offsets> {
        let (order, handle) = self.find(name)?;
        let refuse =
            |why: &dyn fmt::Display| WorkerError::Conflict(format!("Connector {name} {why}"));
        match self.info(name)?.status.state {
            State::Failed(trace) => Err(refuse(&format_args!("has failed: {trace}"))),
            State::Stopped => Err(refuse(&"is stopped, and has committed what it had read")),
            _ if order.state() == TargetState::Paused => {
                Err(refuse(&"is paused, and has committed what it had read"))
            }
            _ if self.attendance.is_some() => self.commit_everywhere(name).await,
            _ => handle.commit().await.map_err(|error| match error.kind() {
                ErrorKind::Retry | ErrorKind::Reread => WorkerError::unavailable(error),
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
            (!handle.stop(Goal::Stop, deadline).await).then_some(name)
        });
        let unfinished = join_all(stops).await.into_iter().flatten().collect();
        self.sign_off().await;
        unfinished
    }

    async fn turn(&self) -> Outcome<tokio::sync::MutexGuard<'_, ()>> {
        let turn = self.changing.lock().await;
        self.check_running().map(|()| turn)
    }

    fn check_running(&self) -> Outcome<()> {
        match self.is_stopping() {
            true => Err(WorkerError::Unavailable("The worker is shutting down".into())),
            false => Ok(()),
        }
    }

    fn find(&self, name: &str) -> Outcome<(Order, Arc<ConnectorHandle>)> {
        let found = self.connectors.lock().get(name).cloned();
        let (mut order, handle) = found.ok_or_else(|| match self.shelf.order(name) {
            Some(_) => WorkerError::Unavailable(format!("Connector {name} has yet to start here")),
            None => not_found(name),
        })?;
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
}

fn not_found(connector: &str) -> WorkerError {
    WorkerError::NotFound(format!("Connector {connector} not found"))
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
