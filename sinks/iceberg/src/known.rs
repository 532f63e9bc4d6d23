//! The tables that a connector is known to have: by its config, its ledger and its witnesses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use frazil_api::Result;
use frazil_iceberg_table::Table;
use iceberg::TableIdent;

use crate::checkpoint::{Checkpoint, Place};
use crate::config::{TableConfig, table_name};
use crate::ledger::{KnownTable, Ledger};
use crate::target::Target;
use crate::{Shared, side_by_side};

/// The tables that exist, as the ledger lists them.
pub(crate) fn known_tables<'a>(targets: impl IntoIterator<Item = &'a Target>) -> Vec<KnownTable> {
    let known =
        targets.into_iter().map(|target| Some(KnownTable::new(&target.config, target.uuid()?)));
    known.flatten().collect()
}

/// No name that records can choose has an `@`.
pub(crate) fn witness_of(table: &TableConfig) -> String {
    format!("{}@{}", table.name, table.branch)
}

/// The tables that the config lists. If it lists none, those that records are known to have named.
pub(crate) fn targets(
    shared: &Arc<Shared>,
    ledger: &Ledger,
    witnesses: &BTreeSet<String>,
) -> Vec<Target> {
    let config = &shared.config;
    if let Some(listed) = config.routing.listed() {
        let tables = listed.into_iter().map(|name| config.options.of(name, None));
        return tables
            .map(|table| Target::new(shared, table.clone(), ledger.uuid(&table)))
            .collect();
    }
    let witnessed = witnesses.iter().filter_map(|text| Some((text.split_once('@')?, None)));
    let known = ledger.tables.iter().map(|t| ((t.name.as_str(), t.branch.as_str()), Some(t.uuid)));
    let is_wanted = |name: &TableIdent| {
        !config.is_retired(name) && config.dead_letter_table.as_ref() != Some(name)
    };
    let all: BTreeMap<_, _> = witnessed.chain(known).collect();
    let targets = all.into_iter().filter_map(|((name, branch), uuid)| {
        let name = table_name(name).ok().filter(is_wanted)?;
        Some(Target::new(shared, config.options.of(name, Some(branch)), uuid))
    });
    targets.collect()
}

pub(crate) async fn load_all(targets: &[Target]) -> Result<Vec<Option<Table>>> {
    let loads = targets.iter().map(async |target| target.load().await.map_err(|e| target.blame(e)));
    side_by_side(loads.collect()).await.into_iter().collect()
}

pub(crate) fn read_all(
    targets: &[Target],
    tables: &[Option<Table>],
    read: fn(&Place, &Table) -> Result<Option<Checkpoint>>,
) -> Result<Vec<Option<Checkpoint>>> {
    let each = targets.iter().zip(tables).map(|(target, table)| {
        let stored = table.as_ref().map_or(Ok(None), |table| read(&target.place, table));
        stored.map_err(|error| target.blame(error))
    });
    each.collect()
}

pub(crate) fn newest_epoch(ledger: &Ledger, stored: &[Option<Checkpoint>]) -> u64 {
    let epochs = stored.iter().flatten().map(|checkpoint| checkpoint.epoch);
    epochs.chain(ledger.change.as_ref().map(|change| change.epoch)).max().unwrap_or(0)
}
