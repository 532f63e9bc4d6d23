//! What the host lends to a connector's plugins.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use crate::{DiskBudget, MemoryBudget, PerTable, Result};

/// A connector's surroundings. Cloning is cheap.
#[derive(Clone)]
pub struct Context {
    connector: Arc<str>,
    data_dir: PathBuf,
    state: Arc<dyn StateStore>,
    memory: MemoryBudget,
    disk: DiskBudget,
    commit_processors: Vec<PerTable>,
    local_rules: LocalRules,
    runtime: Handle,
}

impl Context {
    /// Makes the context of a connector, with no scratch disk.
    pub fn new(
        connector: &str,
        data_dir: &Path,
        state: Arc<dyn StateStore>,
        memory: MemoryBudget,
        runtime: Handle,
    ) -> Self {
        let disk = DiskBudget::new(data_dir, Some(0));
        Self {
            connector: connector.into(),
            data_dir: data_dir.into(),
            state,
            memory,
            disk,
            commit_processors: Vec::new(),
            local_rules: LocalRules::default(),
            runtime,
        }
    }

    /// Gives the connector a scratch disk.
    #[must_use]
    pub fn with_disk(self, disk: DiskBudget) -> Self {
        Self { disk, ..self }
    }

    /// Gives the connector's sink commit processors to run.
    #[must_use]
    #[doc(hidden)]
    pub fn with_commit_processors(self, commit_processors: Vec<PerTable>) -> Self {
        Self { commit_processors, ..self }
    }

    /// Those that the config names, for a sink that [runs them](crate::Sink::runs_commit_processors).
    pub fn commit_processors(&self) -> &[PerTable] {
        &self.commit_processors
    }

    /// Limits what the connector may do with local files.
    #[must_use]
    #[doc(hidden)]
    pub fn with_local_rules(self, local_rules: LocalRules) -> Self {
        Self { local_rules, ..self }
    }

    /// Those limits. A plugin that writes where its config says must keep to them.
    pub fn local_rules(&self) -> &LocalRules {
        &self.local_rules
    }

    /// The connector's name.
    pub fn connector(&self) -> &str {
        &self.connector
    }

    /// The worker's data folder.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The connector's durable state.
    pub fn state(&self) -> &Arc<dyn StateStore> {
        &self.state
    }

    /// The budget that all the worker's buffers share.
    pub fn memory(&self) -> &MemoryBudget {
        &self.memory
    }

    /// The scratch disk that all the worker's connectors share.
    pub fn disk(&self) -> &DiskBudget {
        &self.disk
    }

    /// Waits for I/O on a task's thread. Async code must await instead.
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.runtime.block_on(future)
    }
}

/// What the operator has said about a worker's local files.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LocalRules {
    /// The only folders that a config may have written, if that is limited.
    pub writable_folders: Option<Vec<PathBuf>>,
    /// Whether the data folder ought to be a volume and is none, so that no data may be kept there.
    pub needs_volume: bool,
    /// Whether the worker is one of a cluster, so that its data folder holds only caches.
    pub is_in_cluster: bool,
}

/// A connector's small durable values. They outlive the connector, as its offsets do.
#[async_trait]
pub trait StateStore: Send + Sync {
    /// Reads a value.
    async fn load(&self, key: &str) -> Result<Option<String>>;

    /// Replaces a value atomically, provided that it is still `expected`, and tells whether it did.
    /// It returns once the value is durable.
    ///
    /// The workers of a cluster share their state. It may also answer false when another key has
    /// changed, so load again and retry.
    async fn swap(&self, key: &str, expected: Option<&str>, value: String) -> Result<bool>;
}

/// A [`StateStore`] that is not durable, for testing plugins.
#[derive(Debug, Default)]
pub struct MemoryState(Mutex<BTreeMap<String, String>>);

#[async_trait]
impl StateStore for MemoryState {
    async fn load(&self, key: &str) -> Result<Option<String>> {
        Ok(self.0.lock().await.get(key).cloned())
    }

    async fn swap(&self, key: &str, expected: Option<&str>, value: String) -> Result<bool> {
        let mut values = self.0.lock().await;
        if values.get(key).map(String::as_str) != expected {
            return Ok(false);
        }
        values.insert(key.into(), value);
        Ok(true)
    }
}
