//! The stages between source and sink.

use std::ops::Range;

use arrow_array::BooleanArray;

use crate::{Batch, Error, Records, Result};

/// Makes one instance of a stage for each task, so that stages need no locks.
pub type PerTask<T> = Box<dyn Fn() -> Box<T> + Send + Sync>;

/// Turns bytes into Arrow batches.
pub trait Converter: Send {
    /// Decodes the records in `range`, or as many from its start as fit in memory comfortably.
    ///
    /// Each record with a payload becomes a row or is passed to `rejects`. An outage is a
    /// [`Retry`](crate::ErrorKind::Retry) error, never a rejection. The host may offer the same
    /// records again.
    fn convert(
        &mut self,
        records: &Records<'_>,
        range: Range<usize>,
        rejects: &mut dyn Rejects,
    ) -> Result<Converted>;
}

/// What a [`Converter`] made of some records.
#[derive(Debug)]
#[non_exhaustive]
pub struct Converted {
    /// One batch for each schema.
    pub batches: Vec<Batch>,
    /// The index after the last record that was handled. At least one record always is.
    pub end: usize,
}

impl Converted {
    /// Reports that the records before `end` gave `batches`.
    pub fn new(batches: Vec<Batch>, end: usize) -> Self {
        Self { batches, end }
    }
}

/// Changes, drops or renames records.
pub trait Transform: Send {
    /// Transforms one batch. The host may offer the same records again, and expects the same
    /// result. It may give [tombstones](Batch::into_tombstones) whatever the sink takes.
    fn apply(&mut self, batch: Batch, rejects: &mut dyn Rejects) -> Result<Vec<Batch>>;

    /// Whether it is to get [tombstones](Batch::is_tombstones) too. If not, they pass it by.
    fn takes_tombstones(&self) -> bool {
        false
    }
}

/// Chooses the records that a transform applies to.
pub trait Predicate: Send {
    /// For each row, whether it holds. The batch may be one of [tombstones](Batch::is_tombstones).
    fn test(&mut self, batch: &Batch) -> Result<BooleanArray>;
}

/// Where a stage reports the records that it cannot handle.
pub trait Rejects {
    /// Reports the record at `index` in its [`Origins`](crate::Origins).
    ///
    /// If this returns an error, the connector does not tolerate bad records: pass it on at once.
    /// Otherwise leave the record out and go on.
    fn reject(&mut self, index: usize, reason: Error) -> Result<()>;
}

/// Tolerates everything and keeps a list.
impl Rejects for Vec<(usize, Error)> {
    fn reject(&mut self, index: usize, reason: Error) -> Result<()> {
        self.push((index, reason));
        Ok(())
    }
}
