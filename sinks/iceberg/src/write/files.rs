//! One writer's buffers and open files, for each table that has had rows in this round.

use arrow_array::RecordBatch;
use frazil_api::{MemoryAccount, Result};
use frazil_iceberg_table::data::{DataWriter, Spilling, WrittenFile};

use super::{FastMap, Lane};

/// A table is inactive once this many rows have all gone to others.
const INACTIVE_AFTER_ROWS: u64 = 100_000;
/// An inactive table gives way before an active one of up to this many times its size.
const INACTIVE_WEIGHT: usize = 4;
/// Freeing less than this would only make tiny runs and files.
const MIN_FREED_BYTES: usize = 1 << 20;

pub(super) struct Files {
    memory: MemoryAccount,
    spilling: Option<Spilling>,
    /// By table and layout. Rows of an old layout may still arrive after those of a new one.
    open: FastMap<([usize; 2], Purpose), Open>,
    held_bytes: usize,
    /// The most that any one table will need in order to make its files, up to half the share.
    working_bytes: usize,
    rows: u64,
}

/// What becomes of files. Rows for different purposes never share one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Purpose {
    Appends,
    Upserts,
    /// They only keep partial rows until the commit completes them.
    Staging,
}

struct Open {
    purpose: Purpose,
    lane: Lane,
    writer: DataWriter,
    last_row: u64,
}

impl Files {
    pub(super) fn new(memory: MemoryAccount, spilling: Option<Spilling>) -> Self {
        Self {
            memory,
            spilling,
            open: FastMap::default(),
            held_bytes: 0,
            working_bytes: 0,
            rows: 0,
        }
    }

    /// This writer's share of the budget.
    pub(super) fn share(&self) -> usize {
        self.memory.share()
    }

    pub(super) fn write(&mut self, lane: &Lane, rows: &RecordBatch) -> Result<()> {
        self.write_with(lane, Purpose::Appends, rows, |writer| writer.write(rows))
    }

    pub(super) fn write_tagged(
        &mut self,
        lane: &Lane,
        purpose: Purpose,
        rows: &RecordBatch,
        tags: Vec<u32>,
    ) -> Result<()> {
        self.write_with(lane, purpose, rows, |writer| writer.write_tagged(rows, tags))
    }

    fn write_with(
        &mut self,
        lane: &Lane,
        purpose: Purpose,
        rows: &RecordBatch,
        write: impl FnOnce(&mut DataWriter) -> frazil_iceberg_table::Result<()>,
    ) -> Result<()> {
        self.rows += rows.num_rows() as u64;
        let open = self.open.entry((lane.key().0, purpose)).or_insert_with(|| {
            let quarter = (self.memory.share() / 4).max(MIN_FREED_BYTES);
            let spilling = self.spilling.clone().map(|spilling| spilling.within(quarter));
            let writer = DataWriter::new(lane.layout.clone(), quarter, spilling);
            Open { purpose, lane: lane.clone(), writer, last_row: 0 }
        });
        open.last_row = self.rows;
        self.held_bytes -= open.writer.memory_size();
        let written = write(&mut open.writer);
        self.held_bytes += open.writer.memory_size();
        self.working_bytes =
            self.working_bytes.max(open.writer.working_size()).min(self.memory.share() / 2);
        written.map_err(|error| lane.lost(error))
    }

    /// `other_bytes` are what the rest of the writer holds.
    pub(super) fn keep_within_budget(&mut self, other_bytes: usize) -> Result<()> {
        let floor = MIN_FREED_BYTES.max(self.share() / 8);
        while self.memory.report(self.held_bytes + self.working_bytes + other_bytes) > 0
            && self.held_bytes >= floor
        {
            let weight = |open: &&mut Open| {
                let is_inactive = self.rows - open.last_row >= INACTIVE_AFTER_ROWS;
                open.writer.memory_size() * if is_inactive { INACTIVE_WEIGHT } else { 1 }
            };
            let Some(Open { lane, writer, .. }) = self.open.values_mut().max_by_key(weight) else {
                break;
            };
            self.held_bytes -= writer.memory_size();
            let _turn = turn(&self.memory, writer);
            writer.shrink().map_err(|error| lane.lost(error))?;
            self.held_bytes += writer.memory_size();
        }
        Ok(())
    }

    /// Finishes all files, and passes on those of each lane and purpose.
    pub(super) fn flush(
        &mut self,
        mut take: impl FnMut(&Lane, Purpose, Vec<WrittenFile>) -> Result<()>,
    ) -> Result<()> {
        let mut all: Vec<Open> = std::mem::take(&mut self.open).into_values().collect();
        all.sort_by_key(|open| (open.lane.layout.schema().schema_id(), open.last_row));
        for Open { lane, purpose, writer, .. } in all {
            self.held_bytes -= writer.memory_size();
            let turn = turn(&self.memory, &writer);
            let (files, counts) = writer.finish().map_err(|error| lane.lost(error))?;
            drop(turn);
            let target = &lane.table.target;
            target.shared.reports.count(&target.config, counts);
            take(&lane, purpose, files)?;
            self.memory.report(self.held_bytes + self.working_bytes);
        }
        self.working_bytes = 0;
        self.memory.report(0);
        Ok(())
    }
}

/// Writers that need more room to work than they have kept free take turns, and use each other's.
fn turn<'a>(memory: &'a MemoryAccount, writer: &DataWriter) -> Option<impl Drop + use<'a>> {
    (writer.working_size() > memory.share() / 2).then(|| memory.take_turn())
}
