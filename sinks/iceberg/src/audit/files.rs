//! The data files of a table, each with the rows that have been deleted from it.

use frazil_api::{Charge, Error, Result};
use frazil_iceberg_table::deletes::{self, Positions};
use frazil_iceberg_table::{Inventory, LiveFile, Scan, Table};

use crate::target::Target;

/// The deletes of so many files are in memory at a time.
const FILES_AT_ONCE: usize = 64;

pub(super) struct Files<'a> {
    table: &'a Table,
    pub scans: Vec<Scan>,
    room_for_deletes: usize,
    _charge: Charge,
}

impl<'a> Files<'a> {
    pub(super) fn list(target: &Target, table: &'a Table) -> Result<Self> {
        let context = &target.shared.context;
        let inventory = Inventory::default();
        let memory = context.memory();
        let inventory = inventory.at_head(table, &target.place.branch, memory.limit() / 8);
        let inventory = context.block_on(inventory).map_err(Error::fatal)?;
        if inventory.is_partial() {
            return Err(Error::fatal(
                "it has more files than --memory has room for; compact it first",
            ));
        }
        Ok(Self {
            table,
            scans: inventory.scans(),
            room_for_deletes: memory.limit() / 16,
            _charge: memory.charge(inventory.memory_size()),
        })
    }

    /// Goes through them in the order of `scans`.
    pub(super) fn visit(
        &self,
        mut visit: impl FnMut(&LiveFile, &Positions) -> Result<()>,
    ) -> Result<()> {
        for some in Vec::from_iter(&self.scans).chunks(FILES_AT_ONCE) {
            let deleted = deletes::deleted(self.table, some, self.room_for_deletes);
            for (scan, deleted) in some.iter().zip(deleted.map_err(Error::fatal)?) {
                visit(&scan.file, &deleted)?;
            }
        }
        Ok(())
    }
}
