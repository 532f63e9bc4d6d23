//! Rows that wait for their files, in memory and then on disk.
//!
//! One buffer holds all the partitions of a table, and orders them by partition and sort key. So a
//! spill is one large run however many partitions there are, and the merge needs one open file.

mod bucket;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod merge;
mod run;
mod sizes;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::ScalarBuffer;
use fail::fail_point;
pub use frazil_storage::Disk;
use serde::Serialize;

use self::bucket::Bucket;
pub use self::run::Codec;
use self::run::Run;
use super::Layout;
use crate::Result;

/// Sorted rows are passed on, and stored in runs, about this many bytes at a time.
const SLICE_BYTES: usize = 512 << 10;

/// Where and how rows are spilled.
#[derive(Clone)]
pub struct Spilling {
    /// The place of the runs.
    pub disk: Arc<dyn Disk>,
    /// Their compression.
    pub codec: Codec,
    /// The most that one buffer may have.
    pub max_runs: usize,
    /// The most that one merge reads, 2 at least.
    pub fan_in: usize,
}

impl Spilling {
    /// Lowers the fan-in so that a merge takes about this much memory at most.
    #[must_use]
    pub fn within(self, bytes: usize) -> Self {
        Self { fan_in: self.fan_in.min(bytes / (2 * SLICE_BYTES)).max(2), ..self }
    }
}

/// What a shortage of memory has cost.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct BufferCounts {
    /// The runs written from memory.
    pub spills: u64,
    /// The bytes written to runs, by merges too.
    pub spilled_bytes: u64,
    /// The merges of runs, into files or into a longer run.
    pub merges: u64,
    /// The times that memory had to be given up, by any means.
    pub preemptions: u64,
    /// The times that rows became files early, because a run met a limit or could not be written.
    pub fallbacks: u64,
}

impl std::ops::AddAssign for BufferCounts {
    fn add_assign(&mut self, more: Self) {
        self.spills += more.spills;
        self.spilled_bytes += more.spilled_bytes;
        self.merges += more.merges;
        self.preemptions += more.preemptions;
        self.fallbacks += more.fallbacks;
    }
}

/// One row or more, each with the number of its partition.
#[derive(Clone)]
pub(super) struct Slice {
    pub rows: RecordBatch,
    pub partitions: ScalarBuffer<u32>,
}

impl Slice {
    pub(super) fn only_partition(&self) -> Option<u32> {
        let first = self.partitions[0];
        self.partitions.iter().all(|&number| number == first).then_some(first)
    }
}

/// Slices in the order of partition and sort key. Rows that tie keep the order they came in.
pub(super) type Sorted<'a> = Box<dyn Iterator<Item = Result<Slice>> + 'a>;

pub(super) struct Buffer {
    layout: Arc<Layout>,
    spilling: Option<Spilling>,
    /// The oldest first. The bucket's rows are newer than all of them.
    runs: Vec<Run>,
    bucket: Bucket,
    total_bytes: usize,
    pub counts: BufferCounts,
}

impl Buffer {
    pub(super) fn new(layout: Arc<Layout>, spilling: Option<Spilling>) -> Self {
        let (runs, bucket) = (Vec::new(), Bucket::default());
        Self { layout, spilling, runs, bucket, total_bytes: 0, counts: BufferCounts::default() }
    }

    pub(super) fn push(&mut self, slice: Slice) -> Result<()> {
        self.bucket.push(slice, &self.layout)
    }

    /// Takes out the rows in memory, in the order that they came in.
    pub(super) fn take_from_memory(&mut self) -> Vec<Slice> {
        std::mem::take(&mut self.bucket).into_slices()
    }

    pub(super) fn has_runs(&self) -> bool {
        !self.runs.is_empty()
    }

    pub(super) fn memory_size(&self) -> usize {
        self.bucket.memory_size()
    }

    /// The memory that all its rows would take.
    pub(super) fn total_bytes(&self) -> usize {
        self.total_bytes + self.memory_size()
    }

    /// The memory that a merge takes: for each run, a slice in hand and one being passed on.
    pub(super) fn merge_size(&self) -> usize {
        let fan_in = self.spilling.as_ref().map_or(0, |spilling| spilling.fan_in);
        2 * SLICE_BYTES * (1 + self.runs.len().min(fan_in))
    }

    /// Moves the rows in memory to a run. Returns false, and keeps them, if that cannot be done.
    pub(super) fn spill(&mut self) -> bool {
        let Some(spilling) = &self.spilling else { return false };
        let written = match self.runs.len() < spilling.max_runs {
            true => self.bucket.sorted(&self.layout).and_then(|rows| Run::write(rows, spilling)),
            false => Ok(Err(format!("it has {} runs already", spilling.max_runs))),
        };
        // Whatever keeps the rows from being sorted will come up again when they become files.
        match written.unwrap_or_else(|error| Err(error.to_string())) {
            Ok(run) => {
                self.counts.spills += 1;
                self.counts.spilled_bytes += run.bytes();
                self.total_bytes += std::mem::take(&mut self.bucket).memory_size();
                self.runs.push(run);
                true
            }
            Err(why) => {
                self.fall_back(&why);
                false
            }
        }
    }

    /// Passes on all rows, and is empty afterwards. `write` is called once, unless the disk has no
    /// room for a merge pass: then the runs of that pass get a call, and so files, of their own.
    pub(super) fn drain(&mut self, mut write: impl FnMut(Sorted<'_>) -> Result<()>) -> Result<()> {
        let layout = self.layout.clone();
        let bucket = std::mem::take(&mut self.bucket);
        let mut runs = std::mem::take(&mut self.runs);
        self.total_bytes = 0;
        if !runs.is_empty() {
            fail_point!("spill.before-merge");
            self.counts.merges += 1;
        }
        let mut next = 0;
        while let Some(spilling) = self.spilling.clone().filter(|s| runs.len() > s.fan_in) {
            // Neighbours are merged, so that ties keep their order, and no more of them than needed.
            let count = spilling.fan_in.min(runs.len() - spilling.fan_in + 1);
            next = if next + count > runs.len() { 0 } else { next };
            self.counts.merges += 1;
            let written = Run::write(merged(&runs[next..next + count], &layout)?, &spilling)?;
            match written {
                Ok(run) => {
                    self.counts.spilled_bytes += run.bytes();
                    runs.splice(next..next + count, [run]);
                    next += 1;
                }
                Err(why) => {
                    self.fall_back(&why);
                    write(merged(&runs[..spilling.fan_in], &layout)?)?;
                    runs.drain(..spilling.fan_in);
                    next = 0;
                }
            }
        }
        let mut sources: Vec<Sorted<'_>> = runs.iter().map(Run::read).collect();
        sources.push(bucket.sorted(&layout)?);
        write(merge::merge(sources, &layout)?)
    }

    fn fall_back(&mut self, why: &str) {
        if self.counts.fallbacks == 0 {
            tracing::warn!("writing smaller files, because a buffer cannot spill: {why}");
        }
        self.counts.fallbacks += 1;
    }
}

fn merged<'a>(runs: &'a [Run], layout: &'a Layout) -> Result<Sorted<'a>> {
    merge::merge(runs.iter().map(Run::read).collect(), layout)
}
