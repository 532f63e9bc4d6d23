//! Rejecting rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray};
use frazil_api::{Batch, Error, Rejects, Result};

use super::Column;

/// Rejects every row for one reason, and gives what is left: nothing.
pub(crate) fn reject_all(
    batch: &Batch,
    reason: &Error,
    rejects: &mut dyn Rejects,
) -> Result<Vec<Batch>> {
    for &index in batch.indexes() {
        rejects.reject(index as usize, reason.clone())?;
    }
    Ok(Vec::new())
}

/// The bad rows of a batch, each with the first reason that was found.
#[derive(Default)]
pub(crate) struct Faults(BTreeMap<usize, Error>);

impl Faults {
    /// Blames one row's value. `problem` continues a sentence that starts with the field's name.
    pub(crate) fn blame(&mut self, row: usize, column: &Column, problem: &str) {
        let reason = || Error::record(format!("field {} {problem}", column.name()));
        self.0.entry(row).or_insert_with(reason);
    }

    /// Blames every value that is not null.
    pub(crate) fn blame_values(&mut self, column: &Column, problem: &str) {
        for row in (0..column.values.len()).filter(|&row| column.values.is_valid(row)) {
            self.blame(row, column, problem);
        }
    }

    /// Makes an array of the type `A` from the rows that are not null, and blames those for which
    /// `convert` has nothing.
    pub(crate) fn convert<A: Array + FromIterator<Option<T>> + 'static, T>(
        &mut self,
        column: &Column,
        problem: &str,
        convert: impl Fn(usize) -> Option<T>,
    ) -> ArrayRef {
        let nulls = column.values.nulls();
        let values = (0..column.values.len()).map(|row| {
            if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                return None;
            }
            let value = convert(row);
            if value.is_none() {
                self.blame(row, column, problem);
            }
            value
        });
        Arc::new(values.collect::<A>())
    }

    /// Rejects the bad rows. If there were any, says for each row whether it is good.
    pub(crate) fn report(
        self,
        batch: &Batch,
        rejects: &mut dyn Rejects,
    ) -> Result<Option<BooleanArray>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let mut is_good = vec![true; batch.len()];
        for (row, reason) in self.0 {
            rejects.reject(batch.indexes()[row] as usize, reason)?;
            is_good[row] = false;
        }
        Ok(Some(BooleanArray::from(is_good)))
    }
}
