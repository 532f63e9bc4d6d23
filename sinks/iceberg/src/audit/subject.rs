//! One table of an audit: the entries of its rows, and of the records for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use frazil_api::internal::Meter;
use frazil_api::{Claim, Error, Origins, Partition, Result};
use frazil_iceberg_table::data::values;
use frazil_iceberg_table::{LiveFile, RowKey, Table, deletes, read};

use super::Floors;
use super::coverage::Coverage;
use super::entry::{Entry, Hashes, Kind, UNKNOWN};
use super::files::Files;
use super::sorter::Sorter;
use crate::schema::raw;
use crate::target::Target;
use crate::upsert::{self, TableKey, version_at};
use crate::write::Outcome;

/// Each change is held against each.
const MAX_TRUNCATES: usize = 10_000;

pub(super) struct Subject {
    number: u32,
    pub target: Arc<Target>,
    pub table: Table,
    pub coverage: Coverage,
    pub key: Option<Arc<TableKey>>,
    /// Its data files, once they have been read.
    pub files: Option<Vec<Arc<str>>>,
    pub truncates: Vec<Entry>,
    /// The records for it from partitions of which it has no offset.
    pub unplaced: u64,
}

impl Subject {
    pub(super) fn new(
        number: usize,
        target: Arc<Target>,
        table: Table,
        claim: &Claim,
        floors: &Floors,
    ) -> Result<Self> {
        let coverage = Coverage::of(&target, &table, claim, floors)?;
        let key = target.key()?;
        Ok(Self {
            number: number as u32,
            target,
            table,
            coverage,
            key,
            files: None,
            truncates: Vec::new(),
            unplaced: 0,
        })
    }

    /// Adds the entries of the table's rows, unless it has.
    pub(super) fn scan(&mut self, sorter: &mut Sorter, meter: &Meter) -> Result<()> {
        if self.files.is_some() {
            return Ok(());
        }
        let files = Files::list(&self.target, &self.table)?;
        let mut number = 0;
        meter.begin("reading rows", files.scans.iter().map(|scan| scan.file.rows).sum());
        files.visit(|file, deleted| {
            number += 1;
            self.scan_file(number - 1, file, deleted, sorter, meter)
        })?;
        self.files = Some(files.scans.iter().map(|scan| scan.file.location.clone()).collect());
        Ok(())
    }

    fn scan_file(
        &self,
        source: u32,
        file: &LiveFile,
        deleted: &deletes::Positions,
        sorter: &mut Sorter,
        meter: &Meter,
    ) -> Result<()> {
        let schema = self.table.metadata.current_schema();
        let mut positions = 0..;
        let batches = read::rows(&self.table, file, schema.as_struct().fields(), None);
        for rows in batches.map_err(Error::fatal)? {
            let rows = rows.map_err(Error::fatal)?;
            let hashes = Hashes::of(&rows)?;
            let mut keys = None;
            let mut versions = None;
            if let Some(key) = &self.key {
                let column = |ids: &[i32]| values(schema, ids, &rows).map_err(Error::fatal);
                keys =
                    Some(RowKey::of_rows(key.table, &column(&key.ids())?).map_err(Error::fatal)?);
                let ids = Vec::from_iter(key.version.as_ref().map(|version| version.id));
                versions = column(&ids)?.first().map(raw).transpose()?;
            }
            for (row, position) in
                (0..rows.num_rows()).zip(&mut positions).filter(|(_, at)| !deleted.contains(*at))
            {
                let entry = Entry {
                    table: self.number,
                    key: keys.as_ref().map_or_else(|| hashes.of_row(row), |keys| keys[row]),
                    source,
                    at: position.into(),
                    kind: Kind::Stored,
                    version: version_at(versions.as_ref(), row),
                    cells: hashes.cells(row),
                    ..Entry::default()
                };
                sorter.push(|to| entry.write(self.key.is_some(), to))?;
            }
            meter.advance(rows.num_rows() as u64)?;
        }
        Ok(())
    }

    /// Adds the entries of the records that the table answers for.
    pub(super) fn take(
        &mut self,
        outcome: &Outcome,
        fetch: &Fetch,
        sorter: &mut Sorter,
    ) -> Result<()> {
        let hashes = Hashes::of(&outcome.rows)?;
        let gaps = outcome.table.gaps.all();
        let columns = self.table.metadata.current_schema().as_struct().fields();
        for (number, index) in outcome.indexes.iter().enumerate() {
            let partition = fetch.origins.partition(*index as usize);
            let at = fetch.origins.offsets()[*index as usize];
            let stretch =
                self.coverage.stretches.get(&partition).filter(|own| own.offsets.contains(&at));
            let Some((stretch, &source)) = stretch.zip(fetch.partitions.get(&partition)) else {
                continue;
            };
            if !stretch.has_start {
                self.unplaced += 1;
                continue;
            }
            let has_letter = fetch.lettered.binary_search(index).is_ok();
            let is_lettered = has_letter && !fetch.rejected.contains(&(*index as usize));
            let is_in_doubt = stretch.is_jumped(at) || (has_letter && !is_lettered);
            let mut entry = Entry {
                table: self.number,
                source,
                at,
                is_lettered,
                is_in_doubt,
                ..Entry::default()
            };
            let Some(change) = outcome.changes.get(number) else {
                (entry.key, entry.cells) = (hashes.of_row(number), hashes.cells(number));
                sorter.push(|to| entry.write(false, to))?;
                continue;
            };
            (entry.key, entry.version) = (change.key, change.version);
            match change.kind {
                upsert::Kind::Row => entry.cells = hashes.cells(change.place.row as usize),
                upsert::Kind::Partial(set) => {
                    let cells = hashes.cells(change.place.row as usize).into_iter().zip(columns);
                    let is_left_out = |id| gaps[set as usize].contains(id);
                    entry.cells = cells
                        .map(|(cell, column)| if is_left_out(&column.id) { UNKNOWN } else { cell })
                        .collect();
                }
                upsert::Kind::Delete => entry.kind = Kind::Delete,
                upsert::Kind::Truncate if self.truncates.len() >= MAX_TRUNCATES => {
                    return Err(Error::fatal(format!(
                        "its topics have over {MAX_TRUNCATES} truncates"
                    )));
                }
                upsert::Kind::Truncate => {
                    self.truncates.push(entry);
                    continue;
                }
            }
            sorter.push(|to| entry.write(true, to))?;
        }
        Ok(())
    }
}

/// The records that outcomes were made of.
pub(super) struct Fetch<'a> {
    pub origins: &'a Origins,
    /// The indexes of those that have a dead letter.
    pub lettered: &'a [u32],
    /// Those that some table rejects now.
    pub rejected: &'a BTreeSet<usize>,
    /// The number of each of the connector's partitions.
    pub partitions: &'a BTreeMap<Partition, u32>,
}
