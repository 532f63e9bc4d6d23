//! Reads fixed stretches of partitions, outside any group.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use frazil_api::internal::{Fetch, Log, Meter};
use frazil_api::{Error, ErrorKind, MemoryBudget, Partition, Records, Result};
use tokio::runtime::Handle;

use crate::backoff::Backoff;
use crate::crew::{MIN_READER_BYTES, READER_BYTES};

const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// It gives up after so long without progress.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) type Stretches = BTreeMap<Partition, Range<i64>>;

/// Takes records from the start of a range, and returns the index after the last taken.
type Take<'a> = dyn FnMut(&Records<'_>, Range<usize>) -> Result<usize> + 'a;

pub(super) struct Replay<'a> {
    pub log: &'a dyn Log,
    pub memory: &'a MemoryBudget,
    pub runtime: &'a Handle,
    pub meter: &'a Meter,
}

impl Replay<'_> {
    /// The offsets that these partitions hold.
    pub(super) fn retained(&self, partitions: &BTreeSet<Partition>) -> Result<Stretches> {
        if partitions.is_empty() {
            return Ok(Stretches::new());
        }
        let bounds = self.runtime.block_on(self.log.bounds(partitions))?;
        Ok(bounds.into_iter().map(|(partition, own)| (partition, own.earliest..own.end)).collect())
    }

    /// Passes on each record of the stretches once. Returns how many of their offsets had none.
    pub(super) fn run(
        &self,
        step: &'static str,
        mut left: Stretches,
        take: &mut Take,
    ) -> Result<BTreeMap<Partition, u64>> {
        left.retain(|_, offsets| !offsets.is_empty());
        let mut gaps: BTreeMap<_, _> =
            left.iter().map(|(p, own)| (p.clone(), own.end.abs_diff(own.start))).collect();
        if left.is_empty() {
            return Ok(gaps);
        }
        self.meter.begin(step, gaps.values().sum());
        let reserved = self.memory.reserve(MIN_READER_BYTES, READER_BYTES);
        let reserved = reserved.ok_or_else(|| {
            Error::fatal("the worker has no memory left to read with; raise --memory")
        })?;
        let starts = left.iter().map(|(partition, own)| (partition.clone(), own.start)).collect();
        let mut reader = self.log.reader(&starts, reserved.bytes())?;
        let mut moved_at = Instant::now();
        while let Some((waiting, _)) = left.iter().find(|(_, offsets)| !offsets.is_empty()) {
            let mut obstacle = Error::retry(format!("no records of {waiting} come"));
            let passed = match reader.poll(POLL_TIMEOUT) {
                Ok(fetch) => self.take_fetch(&fetch, &mut left, &mut gaps, take)?,
                Err(error) if error.kind() == ErrorKind::Retry => {
                    obstacle = error;
                    0
                }
                Err(error) => return Err(error),
            };
            self.meter.advance(passed)?;
            if passed > 0 {
                moved_at = Instant::now();
            } else if moved_at.elapsed() > PATIENCE {
                return Err(obstacle);
            }
        }
        Ok(gaps)
    }

    /// Takes the records that are in the stretches. Returns how many offsets it has passed.
    fn take_fetch(
        &self,
        fetch: &Fetch<'_>,
        left: &mut Stretches,
        gaps: &mut BTreeMap<Partition, u64>,
        take: &mut Take,
    ) -> Result<u64> {
        let mut passed = 0;
        for records in &fetch.records {
            for (partition, run) in runs(records) {
                let Some((own, gaps)) = left.get_mut(&partition).zip(gaps.get_mut(&partition))
                else {
                    continue;
                };
                let offsets = &records.origins().offsets()[run.clone()];
                let wanted = offsets.partition_point(|&offset| offset < own.end);
                self.take_all(records, run.start..run.start + wanted, take)?;
                *gaps = gaps.saturating_sub(wanted as u64);
                passed += pass(own, offsets[offsets.len() - 1] + 1);
            }
        }
        for (partition, end) in &fetch.ends {
            passed += left.get_mut(partition).map_or(0, |own| pass(own, *end));
        }
        Ok(passed)
    }

    /// Waits out a short outage of a stage.
    fn take_all(
        &self,
        records: &Records<'_>,
        mut rest: Range<usize>,
        take: &mut Take,
    ) -> Result<()> {
        let mut backoff = Backoff::default();
        let mut moved_at = Instant::now();
        while !rest.is_empty() {
            match take(records, rest.clone()) {
                Ok(end) => (rest.start, moved_at) = (end, Instant::now()),
                Err(error) if error.kind() == ErrorKind::Retry && moved_at.elapsed() < PATIENCE => {
                    self.meter.advance(0)?;
                    std::thread::sleep(backoff.next_pause());
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// The indexes of each run of records from one partition.
fn runs<'a>(records: &'a Records<'_>) -> impl Iterator<Item = (Partition, Range<usize>)> + 'a {
    let (origins, mut end) = (records.origins(), 0);
    origins.partitions().chunk_by(i32::eq).map(move |run| {
        end += run.len();
        (origins.partition(end - 1), end - run.len()..end)
    })
}

/// Takes the offsets before `next` off a stretch, and counts them.
fn pass(left: &mut Range<i64>, next: i64) -> u64 {
    let next = next.clamp(left.start, left.end);
    next.abs_diff(std::mem::replace(&mut left.start, next))
}
