//! The records: a topic of events, as a converter would deliver them.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use frazil_api::{Batch, Offsets, Partition, Record, RecordsBuilder};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::Result;

pub(crate) const TOPIC: &str = "events";
pub(crate) const PARTITION_BY: &str = "day(ts), region";
pub(crate) const REGIONS: i64 = 48;

const ROWS_PER_REGION: i64 = 10;
pub(crate) const SOURCE_PARTITIONS: i64 = 8;
const KINDS: [&str; 5] = ["view", "click", "search", "cart", "purchase"];

/// The events' ids count from 0, and are dealt out to the source partitions in turn.
pub(crate) struct Events {
    random: StdRng,
    sent: i64,
}

impl Events {
    pub(crate) fn new() -> Self {
        Self { random: StdRng::seed_from_u64(1), sent: 0 }
    }

    pub(crate) fn sent(&self) -> i64 {
        self.sent
    }

    /// The next offset of each source partition.
    pub(crate) fn ends(&self) -> Offsets {
        let end = |index: i64| (self.sent + SOURCE_PARTITIONS - 1 - index) / SOURCE_PARTITIONS;
        (0..SOURCE_PARTITIONS).map(|n| (Partition::new(TOPIC, n as i32), end(n))).collect()
    }

    /// The events of so many regions in these seconds since 1970.
    pub(crate) fn batch(&mut self, regions: i64, seconds: Range<i64>) -> Result<Batch> {
        let (first, rows) = (self.sent, regions * ROWS_PER_REGION);
        self.sent += rows;
        let ids = || first..first + rows;

        let mut records = RecordsBuilder::new(TOPIC.into(), rows as usize);
        for id in ids() {
            let partition = id % SOURCE_PARTITIONS;
            let offset = id / SOURCE_PARTITIONS;
            records.push(Record::new(partition as i32, offset, None), []);
        }

        let start = seconds.start * 1_000_000;
        let span = (seconds.end - seconds.start) * 1_000_000;
        let random = &mut self.random;
        let times = (0..rows).map(|row| start + span * row / rows);
        let times = TimestampMicrosecondArray::from_iter_values(times).with_timezone("+00:00");
        let places: Vec<_> = ids().map(|id| format!("region-{:02}", id % regions)).collect();
        let users: Vec<i64> = ids().map(|_| random.random_range(0..1_000_000_i64)).collect();
        let kinds: Vec<&str> = ids().map(|_| KINDS[random.random_range(0..KINDS.len())]).collect();
        let urls: Vec<_> =
            ids().map(|_| format!("/products/{}", random.random_range(0..10_000_u32))).collect();
        let amounts: Vec<f64> =
            ids().map(|_| f64::from(random.random_range(0..100_000_u32)) / 100.0).collect();
        let columns: [(&str, ArrayRef); 7] = [
            ("id", Arc::new(Int64Array::from_iter_values(ids()))),
            ("ts", Arc::new(times)),
            ("region", Arc::new(StringArray::from(places))),
            ("user_id", Arc::new(Int64Array::from(users))),
            ("kind", Arc::new(StringArray::from(kinds))),
            ("url", Arc::new(StringArray::from(urls))),
            ("amount", Arc::new(Float64Array::from(amounts))),
        ];
        let values = RecordBatch::try_from_iter(columns)?;
        Ok(Batch::new(records.finish().origins().clone(), (0..rows as u32).collect(), values)?)
    }
}
