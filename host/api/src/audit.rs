//! Comparing what a sink holds with the records that it has had.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Batch, Error, Offsets, Partition, Rejects, Result};

/// A fixed version of each of a sink's targets. It changes none of them.
///
/// The host calls these methods in their order, on a thread that may block.
pub trait Audit: Send {
    /// Reads the targets' rows.
    fn scan(&mut self, meter: &Meter) -> Result<()>;

    /// Names the record of each dead letter that the sink [keeps](crate::Sink::keeps_dead_letters).
    /// Gives the reason, if there is one, for which it may rightly lack a letter or have one twice.
    fn letters(&mut self, visit: &mut dyn FnMut(Partition, i64)) -> Result<Option<&'static str>>;

    /// The offsets up to which the targets answer for the records.
    fn ends(&self) -> Offsets;

    /// Works out the rows of records as a writer would. `lettered` has, in order, the indexes of
    /// those that have a dead letter. After an error, nothing of these batches may have been taken.
    fn take(
        &mut self,
        batches: &[Batch],
        lettered: &[u32],
        rejects: &mut dyn Rejects,
    ) -> Result<()>;

    /// Whether some target must have judged this record, so that it cannot have been passed over.
    fn has_judged(&self, partition: &Partition, offset: i64) -> bool;

    /// Compares the two, and gives a finding for each target. Unless the host `has_all_letters`, a
    /// record may have had a dead letter although it was not `lettered`.
    fn finish(
        self: Box<Self>,
        read: &BTreeMap<Partition, Reading>,
        has_all_letters: bool,
        meter: &Meter,
    ) -> Result<Vec<Finding>>;
}

/// What an audit has read of one partition.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reading {
    /// The offsets that it has gone through.
    pub offsets: Range<i64>,
    /// Those that the partition held at the time.
    pub retained: Range<i64>,
    /// How many of the former had no record, if compaction may have removed one there.
    pub compacted: u64,
}

/// What an audit has found about one target.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Finding {
    /// The target's name.
    pub name: String,
    /// Its figures, with their names.
    pub counts: Vec<(&'static str, u64)>,
    /// A sentence for each way in which it is certainly wrong.
    pub differences: Vec<String>,
    /// A sentence for each thing that could not be checked.
    pub unchecked: Vec<String>,
    /// Some of the records and rows that those are about.
    pub examples: Vec<String>,
}

impl Finding {
    /// Starts one with nothing amiss.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Says that there are so many of `what`, if there are any. That is a difference unless it has
    /// an excuse.
    pub fn note(&mut self, count: u64, what: &str, excuse: Option<&str>) {
        match excuse {
            _ if count == 0 => {}
            Some(excuse) => self.unchecked.push(format!("{what}: {count}; {excuse}")),
            None => self.differences.push(format!("{what}: {count}")),
        }
    }
}

/// Shows how far long work has come, and tells it when to stop.
#[derive(Debug, Default)]
pub struct Meter {
    /// The step, how much of it is done, and how much there is.
    state: Mutex<(&'static str, u64, u64)>,
    is_cancelled: AtomicBool,
}

impl Meter {
    /// Starts a step of about so many units.
    pub fn begin(&self, step: &'static str, total: u64) {
        *self.state() = (step, 0, total);
    }

    /// Counts units as done. Fails if the work is to stop.
    pub fn advance(&self, units: u64) -> Result<()> {
        self.state().1 += units;
        match self.is_cancelled.load(Relaxed) {
            true => Err(Error::fatal("it was cancelled")),
            false => Ok(()),
        }
    }

    /// The step, its units that are done, and all of them.
    pub fn read(&self) -> (&'static str, u64, u64) {
        *self.state()
    }

    /// Has the work stop soon.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    fn state(&self) -> MutexGuard<'_, (&'static str, u64, u64)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
