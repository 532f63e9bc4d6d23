//! What the host lends to a connector's plugins.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use crate::Result;

/// A connector's surroundings. Cloning is cheap.
#[derive(Clone)]
pub struct Context {
    connector: Arc<str>,
    data_dir: PathBuf,
    state: Arc<dyn StateStore>,
    memory: MemoryBudget,
    runtime: Handle,
}

impl Context {
    /// Makes the context of a connector.
    pub fn new(
        connector: &str,
        data_dir: &Path,
        state: Arc<dyn StateStore>,
        memory: MemoryBudget,
        runtime: Handle,
    ) -> Self {
        Self { connector: connector.into(), data_dir: data_dir.into(), state, memory, runtime }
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

    /// Waits for I/O on a task's thread. Async code must await instead.
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.runtime.block_on(future)
    }
}

/// A connector's small durable values. They outlive the connector, as its offsets do.
#[async_trait]
pub trait StateStore: Send + Sync {
    /// Reads a value.
    async fn load(&self, key: &str) -> Result<Option<String>>;

    /// Replaces a value atomically, and returns once it is durable.
    async fn save(&self, key: &str, value: String) -> Result<()>;
}

/// A [`StateStore`] that is not durable, for testing plugins.
#[derive(Debug, Default)]
pub struct MemoryState(Mutex<BTreeMap<String, String>>);

#[async_trait]
impl StateStore for MemoryState {
    async fn load(&self, key: &str) -> Result<Option<String>> {
        Ok(self.0.lock().await.get(key).cloned())
    }

    async fn save(&self, key: &str, value: String) -> Result<()> {
        self.0.lock().await.insert(key.into(), value);
        Ok(())
    }
}

/// The bytes that a worker's writers may buffer between them. Clones share one total.
#[derive(Clone, Debug)]
pub struct MemoryBudget(Arc<Totals>);

#[derive(Debug)]
struct Totals {
    limit: usize,
    used: AtomicUsize,
    accounts: AtomicUsize,
}

impl MemoryBudget {
    /// Makes a budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Totals { limit, used: 0.into(), accounts: 0.into() }))
    }

    /// The size of the budget in bytes.
    pub fn limit(&self) -> usize {
        self.0.limit
    }

    /// Opens the account of one holder of buffers.
    pub fn account(&self) -> MemoryAccount {
        self.0.accounts.fetch_add(1, Relaxed);
        MemoryAccount { totals: self.0.clone(), held: 0 }
    }
}

/// One holder's part of a [`MemoryBudget`]. Dropping it returns the bytes.
#[derive(Debug)]
pub struct MemoryAccount {
    totals: Arc<Totals>,
    held: usize,
}

impl MemoryAccount {
    /// Reports the bytes held now, and returns how many of them the holder should free.
    ///
    /// Only those who hold more than an equal share are asked to.
    pub fn report(&mut self, held: usize) -> usize {
        let Totals { limit, used, accounts } = &*self.totals;
        used.fetch_add(held, Relaxed);
        let used = used.fetch_sub(self.held, Relaxed) - self.held;
        self.held = held;
        let share = limit / accounts.load(Relaxed);
        used.saturating_sub(*limit).min(held.saturating_sub(share))
    }
}

impl Drop for MemoryAccount {
    fn drop(&mut self) {
        self.totals.used.fetch_sub(self.held, Relaxed);
        self.totals.accounts.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_holder_above_its_share_must_free_memory() {
        let budget = MemoryBudget::new(100);
        let (mut large, mut small) = (budget.account(), budget.account());
        assert_eq!(large.report(90), 0);
        assert_eq!(small.report(30), 0);
        assert_eq!(large.report(90), 20);
        drop(small);
        assert_eq!(large.report(90), 0);
    }
}
