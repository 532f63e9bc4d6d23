//! The time at which each record of a workload happens.

/// 2026-01-01T12:00:00Z.
const START_MICROS: i64 = 1_767_268_800_000_000;
/// However many records there are, they span three days, and so touch four daily partitions.
const SPAN_MICROS: i64 = 3 * 24 * 3600 * 1_000_000;

pub(super) struct Clock {
    now_micros: i64,
    step_micros: i64,
}

impl Clock {
    pub(super) fn new(records: usize) -> Self {
        Self { now_micros: START_MICROS, step_micros: SPAN_MICROS / records.max(1) as i64 }
    }

    /// The time of the next record, in microseconds since 1970.
    pub(super) fn tick(&mut self) -> i64 {
        self.now_micros += self.step_micros;
        self.now_micros
    }
}
