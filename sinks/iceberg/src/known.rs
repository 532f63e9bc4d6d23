//! The tables that a connector is known to have: by its config, its ledger and its witnesses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use frazil_api::Result;
use frazil_iceberg_table::Table;
use iceberg::TableIdent;

use crate::checkpoint::{Checkpoint, Place};
use crate::config::{SinkConfig, TableConfig, table_name};
use crate::ledger::{KnownTable, Ledger};
use crate::target::Target;
use crate::{Shared, side_by_side};

/// The tables that exist, as the ledger lists them.
pub(crate) fn known_tables<'a>(targets: impl IntoIterator<Item = &'a Target>) -> Vec<KnownTable> {
    let known =
        targets.into_iter().map(|target| Some(KnownTable::new(&target.config, target.uuid()?)));
    known.flatten().collect()
}

/// How a table and its branch are named in bookmarks, and in the records forwarded for them.
pub(crate) fn witness_of(table: &TableConfig) -> String {
    format!("{}@{}", table.name, table.branch)
}

/// The name and the branch, for a table that a record has named. No such name has an `@`.
pub(crate) fn parse_witness(witness: &str) -> Option<(&str, &str)> {
    witness.split_once('@')
}

/// The table that a witness names, if the config allows it. A listed name may have an `@`.
pub(crate) fn table_of(config: &SinkConfig, witness: &str) -> Option<TableConfig> {
    let Some(listed) = config.routing.listed() else {
        let (name, branch) = parse_witness(witness)?;
        return Some(config.options.of(table_name(name).ok()?, Some(branch)));
    };
    let alike = listed.into_iter().filter(|name| witness.starts_with(&name.to_string()));
    alike.map(|name| config.options.of(name, None)).find(|table| witness_of(table) == witness)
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
    let witnessed = witnesses.iter().filter_map(|text| Some((parse_witness(text)?, None)));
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

#[cfg(test)]
mod tests {
    use frazil_api::Settings;

    use super::*;

    /// The name and branch of the witness's table, under a config of this one entry.
    fn found((key, value): (&str, &str), witness: &str) -> Option<String> {
        let settings = Settings::new([(key.to_owned(), value.to_owned())].into());
        let table = table_of(&SinkConfig::read(&settings).unwrap(), witness)?;
        Some(format!("{} on {}", table.name, table.branch))
    }

    #[test]
    fn a_witness_leads_back_to_a_table_or_branch_with_an_at_sign() {
        let listed = ("iceberg.tables", "a.x, a.x@y");
        assert_eq!(found(listed, "a.x@y@main").unwrap(), "a.x@y on main");
        assert_eq!(found(listed, "a.x@main").unwrap(), "a.x on main");
        assert_eq!(found(listed, "a.x@audit"), None);
        let named = ("iceberg.tables.name-pattern", "a.{topic}");
        assert_eq!(found(named, "a.x@y@z").unwrap(), "a.x on y@z");
    }
}
