//! The worker's files in its data folder: connector configs, and each connector's durable state.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use frazil_api::{Error, Result};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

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
    use frazil_api::Config;

    use super::*;
    use crate::order::{Order, TargetState};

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
