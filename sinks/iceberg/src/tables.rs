//! The tables of a session, which records may add to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use frazil_api::{Error, Result};
use iceberg::TableIdent;
use parking_lot::Mutex;

use crate::Shared;
use crate::commit::Hold;
use crate::committer::Committer;
use crate::processing::Harvest;
use crate::target::Target;

/// Where no table is created, this many names of missing ones may come in a round at no cost to
/// the tables that exist.
const MAX_MISSING: usize = 10_000;

/// Shared by a session and its writers.
pub(crate) struct Tables {
    pub shared: Arc<Shared>,
    pub hold: Hold,
    pub dead_letters: Option<Arc<Committer>>,
    /// The changes of keys that this round has taken, and the next number in their order.
    pub round_changes: AtomicUsize,
    pub next_order: AtomicU64,
    /// What the writers have gathered about all tables since the last commit.
    pub harvest: Mutex<Harvest>,
    /// By name and branch.
    all: Mutex<BTreeMap<(TableIdent, String), Arc<Committer>>>,
}

impl Tables {
    pub(crate) fn new(
        shared: Arc<Shared>,
        hold: Hold,
        known: Vec<Committer>,
        dead_letters: Option<Committer>,
    ) -> Self {
        let keyed = known.into_iter().map(|committer| {
            let config = &committer.target.config;
            ((config.name.clone(), config.branch.clone()), Arc::new(committer))
        });
        Self {
            shared,
            hold,
            dead_letters: dead_letters.map(Arc::new),
            round_changes: 0.into(),
            next_order: 1.into(),
            harvest: Mutex::default(),
            all: Mutex::new(keyed.collect()),
        }
    }

    /// The table that a record goes to, without any I/O. Fails if the record must be rejected.
    pub(crate) fn find(&self, name: TableIdent, branch: Option<&str>) -> Result<Arc<Committer>> {
        let config = &self.shared.config;
        let table = config.options.of(name, branch);
        let key = (table.name.clone(), table.branch.clone());
        let mut all = self.all.lock();
        if let Some(known) = all.get(&key) {
            return Ok(known.clone());
        }
        let refuse = |why: &str| Err(Error::record(format!("table {} {why}", table.name)));
        if config.dead_letter_table.as_ref() == Some(&table.name) {
            return refuse("is for dead letters alone");
        }
        if config.is_retired(&table.name) {
            return Err(Error::homeless(format_args!(
                "table {} is in iceberg.tables.retired",
                table.name
            )));
        }
        let spare = if config.auto_create { 0 } else { MAX_MISSING };
        if all.len() >= config.max_tables + spare {
            return refuse(&format!(
                "would be one more than the {} that iceberg.tables.max-count allows; mend the \
                 routing, retire tables or raise the limit",
                config.max_tables
            ));
        }
        let committer = Arc::new(Committer::new(Target::new(&self.shared, table, None), None));
        all.insert(key, committer.clone());
        Ok(committer)
    }

    /// The tables that take part in a round, the dead letters aside.
    pub(crate) fn active(&self) -> Vec<Arc<Committer>> {
        self.all.lock().values().filter(|committer| is_active(committer)).cloned().collect()
    }

    /// Forgets the names that led to no table, unless a writer still has them in hand.
    pub(crate) fn forget_missing(&self) {
        self.all.lock().retain(|_, committer| {
            let is_kept =
                Arc::strong_count(committer) > 1 || is_active(committer) || committer.is_unready();
            if !is_kept {
                self.shared.reports.forget(&committer.target.config);
            }
            is_kept
        });
    }
}

fn is_active(committer: &Committer) -> bool {
    committer.claimed().is_some() || committer.is_set_aside()
}
