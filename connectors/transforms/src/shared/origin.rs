//! Columns that say where each row came from.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, Int64Array};
use frazil_api::Batch;

pub(crate) fn partitions(batch: &Batch) -> ArrayRef {
    Arc::new(Int32Array::from_iter_values(of_rows(batch, batch.origins().partitions())))
}

pub(crate) fn offsets(batch: &Batch) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(of_rows(batch, batch.origins().offsets())))
}

/// As numbers of milliseconds.
pub(crate) fn timestamps(batch: &Batch) -> ArrayRef {
    Arc::new(of_rows(batch, batch.origins().timestamps()).collect::<Int64Array>())
}

fn of_rows<T: Copy>(batch: &Batch, of_records: &[T]) -> impl Iterator<Item = T> {
    batch.indexes().iter().map(move |&index| of_records[index as usize])
}
