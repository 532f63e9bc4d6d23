//! The catalog's database as a SQLite file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::{Connection, params_from_iter};

use super::{Database, LAYOUT};
use crate::{Error, Misconfigured, Result, Storage, blocking};
use frazil_storage::Checked;

pub(super) struct Sqlite {
    path: PathBuf,
    connection: Arc<Mutex<Option<Connection>>>,
}

impl Sqlite {
    pub(super) fn new(path: &str, storage: &Storage) -> Checked<Self> {
        let path = Path::new(path.trim_start_matches("file:"));
        if !path.is_absolute() {
            return Err(Misconfigured::new("uri", "must be jdbc:sqlite: and an absolute path"));
        }
        storage.check_path(path).map_err(|error| Misconfigured::new("uri", error))?;
        Ok(Self { path: path.into(), connection: Arc::default() })
    }
}

#[async_trait]
impl Database for Sqlite {
    async fn run(&self, statement: &'static str, parameters: &[&str]) -> Result<Vec<String>> {
        let parameters: Vec<String> = parameters.iter().map(ToString::to_string).collect();
        let connection = self.connection.clone();
        let path = self.path.clone();
        blocking(move || {
            let mut slot = connection.lock();
            let result = slot.take().map_or_else(|| open(&path), Ok).and_then(|connection| {
                let rows = connection
                    .prepare(statement)?
                    .query_map(params_from_iter(parameters), |row| row.get(0))?
                    .collect::<Result<_, _>>()?;
                *slot = Some(connection);
                Ok(rows)
            });
            result.map_err(|e| Error::unavailable(format!("the catalog {}: {e}", path.display())))
        })
        .await
    }

    fn find_type_column(&self) -> &'static str {
        "SELECT name FROM pragma_table_info('iceberg_tables') WHERE name = 'iceberg_type'"
    }
}

fn open(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    // Anything less can undo the last commit in a power cut.
    connection.pragma_update(None, "synchronous", "EXTRA")?;
    connection.execute_batch(LAYOUT)?;
    Ok(connection)
}
