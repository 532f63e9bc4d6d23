//! What Debezium's events say about its initial snapshot, whose rows come in no order of time.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Int64Array};
use frazil_api::Rows;

use super::clock::event_times;

pub(super) const SOURCE_TIME: &str = "source.ts_ms";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Snapshot,
    /// The snapshot's last row of one source table.
    EndOfTable,
    /// Its very last row, or anything after that.
    Streaming,
}

pub(super) struct Events {
    ops: ArrayRef,
    marks: Option<ArrayRef>,
    times: Int64Array,
}

impl Events {
    /// Gives none if the rows are not from Debezium.
    pub(super) fn of(rows: &Rows<'_>) -> Option<Self> {
        rows.field(SOURCE_TIME)?;
        let marks = rows.field("source.snapshot");
        let times = event_times(rows, SOURCE_TIME);
        Some(Self { ops: rows.field("op")?, marks, times })
    }

    /// A row's phase, and its time in the source.
    pub(super) fn at(&self, row: usize) -> (Phase, i64) {
        let phase = match self.marks.as_ref().and_then(|marks| word(marks, row)) {
            Some("last" | "incremental") => Phase::Streaming,
            Some("last_in_data_collection") => Phase::EndOfTable,
            Some("true" | "first" | "first_in_data_collection") => Phase::Snapshot,
            _ if word(&self.ops, row) == Some("r") => Phase::Snapshot,
            _ => Phase::Streaming,
        };
        (phase, if self.times.is_valid(row) { self.times.value(row) } else { 0 })
    }
}

fn word(words: &ArrayRef, row: usize) -> Option<&str> {
    words.as_string_opt::<i32>().filter(|words| words.is_valid(row)).map(|words| words.value(row))
}
