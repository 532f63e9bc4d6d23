//! The worker's files in its data folder: connector configs, and each connector's durable state.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use frazil_api::{Config, Error, Result};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// A connector as the operator last ordered it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Order {
    pub config: Config,
    paused: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    stopped: bool,
    /// It rises whenever every worker is to start the connector anew.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub generation: u64,
    /// The requests so far to commit, and to forget the active topics. Only a cluster counts them.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub commits: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub topic_resets: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// The state that an operator wants a connector in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TargetState {
    /// It reads.
    #[default]
    Running,
    /// It keeps its partitions, and reads nothing.
    Paused,
    /// It has no partitions, so that its offsets can be altered.
    Stopped,
}

impl Order {
    pub(crate) fn new(config: Config, state: TargetState) -> Self {
        Self {
            config,
            paused: state == TargetState::Paused,
            stopped: state == TargetState::Stopped,
            generation: 0,
            commits: 0,
            topic_resets: 0,
        }
    }

    pub(crate) fn restarted(self) -> Self {
        Self { generation: self.generation.wrapping_add(1), ..self }
    }

    pub(crate) fn in_state(self, state: TargetState) -> Self {
        let (paused, stopped) = (state == TargetState::Paused, state == TargetState::Stopped);
        let order = if stopped == self.stopped { self } else { self.restarted() };
        Self { paused, stopped, ..order }
    }

    /// Whether a connector that was started for this order can go on under another.
    pub(crate) fn goes_on_as(&self, other: &Self) -> bool {
        (self.generation, self.stopped, &self.config)
            == (other.generation, other.stopped, &other.config)
    }

    pub(crate) fn state(&self) -> TargetState {
        match (self.stopped, self.paused) {
            (true, _) => TargetState::Stopped,
            (false, true) => TargetState::Paused,
            (false, false) => TargetState::Running,
        }
    }

    /// Pauses it, unless it is stopped.
    pub(crate) fn pause(&mut self) {
        self.paused = !self.stopped;
    }
}

/// A JSON file with one entry for each connector, replaced whole and atomically.
#[derive(Clone)]
pub(crate) struct Store<T> {
    path: PathBuf,
    entries: Arc<Mutex<BTreeMap<String, T>>>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    v: u32,
    connectors: T,
}

impl<T: Clone + Serialize + DeserializeOwned + Send + 'static> Store<T> {
    pub(crate) fn open(path: PathBuf) -> Result<Self> {
        let entries = match fs::read(&path) {
            Ok(bytes) => parse(&bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeMap::new()),
            Err(error) => Err(error.to_string()),
        };
        let entries = entries
            .map_err(|why| Error::fatal(format!("cannot read {}: {why}", path.display())))?;
        Ok(Self { path, entries: Arc::new(entries.into()) })
    }

    pub(crate) fn entries(&self) -> BTreeMap<String, T> {
        self.entries.lock().clone()
    }

    pub(crate) fn get(&self, connector: &str) -> Option<T> {
        self.entries.lock().get(connector).cloned()
    }

    /// Applies a change durably, or not at all. `change` tells whether it has made one.
    pub(crate) async fn update(
        &self,
        change: impl FnOnce(&mut BTreeMap<String, T>) -> bool + Send + 'static,
    ) -> Result<bool> {
        let Self { path, entries } = self.clone();
        let saved = tokio::task::spawn_blocking(move || {
            let mut entries = entries.lock();
            let mut changed = Stored { v: VERSION, connectors: entries.clone() };
            if !change(&mut changed.connectors) {
                return Ok(false);
            }
            replace(&path, &serde_json::to_vec_pretty(&changed)?)?;
            *entries = changed.connectors;
            Ok(true)
        });
        let saved: io::Result<bool> = saved.await.unwrap_or_else(|error| Err(error.into()));
        saved
            .map_err(|error| Error::retry(format!("cannot write {}: {error}", self.path.display())))
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let damaged = |error| format!("it is damaged ({error}); restore it from a backup");
    let json: serde_json::Value = serde_json::from_slice(bytes).map_err(damaged)?;
    if json["v"].as_u64().is_some_and(|version| version > VERSION.into()) {
        return Err("it was written by a newer Frazil; upgrade this one".into());
    }
    Ok(Stored::deserialize(json).map_err(damaged)?.connectors)
}

/// The new file is readable by its owner alone, which suits configs that hold secrets.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_both_files_is_read() {
        let orders = br#"{"v":1,"connectors":{"a":{"config":{"topics":"t"},"paused":true}}}"#;
        let expected = Order::new([("topics".into(), "t".into())].into(), TargetState::Paused);
        assert_eq!(parse::<BTreeMap<String, Order>>(orders).unwrap()["a"], expected);
        let stopped = br#"{"v":1,"connectors":{"config":{},"paused":false,"stopped":true}}"#;
        assert_eq!(parse::<Order>(stopped).unwrap().state(), TargetState::Stopped);
        let state = br#"{"v":1,"connectors":{"a":{"key":"value"}}}"#;
        assert_eq!(parse::<BTreeMap<String, Config>>(state).unwrap()["a"]["key"], "value");
    }

    #[test]
    fn a_newer_or_damaged_file_is_refused() {
        assert!(parse::<Config>(br#"{"v":2}"#).unwrap_err().contains("upgrade"));
        assert!(parse::<Config>(br#"{"v":1,"conn"#).unwrap_err().contains("damaged"));
    }
}
