//! The way from one task's writer to another's.

use std::any::Any;
use std::hash::BuildHasher;

use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;
use arrow_select::take::take_record_batch;

use crate::{Batch, Error, Result};

/// Rows on their way to another writer of the same session. They are shared, not copied.
#[non_exhaustive]
pub struct Parcel {
    /// The rows.
    pub rows: RecordBatch,
    /// Whatever the receiver needs to know about them.
    pub label: Box<dyn Any + Send>,
}

impl Parcel {
    /// Makes a parcel.
    pub fn new(rows: RecordBatch, label: impl Any + Send) -> Self {
        Self { rows, label: Box::new(label) }
    }
}

/// One writer's end of the queues between the writers of a session.
///
/// Parcels from one writer to another arrive in order, and before the flush of the round in which
/// they were sent. Sending never blocks: the host stops reading while a queue is full. A record
/// cannot be rejected once it is in a parcel, so check rows before sending them.
pub struct Exchange {
    own: usize,
    writers: usize,
    post: Box<dyn Fn(usize, Parcel) + Send>,
}

impl Exchange {
    /// The end of writer `own`. `post` is to deliver a parcel to the writer of that number.
    pub fn new(own: usize, writers: usize, post: impl Fn(usize, Parcel) + Send + 'static) -> Self {
        Self { own, writers: writers.max(1), post: Box::new(post) }
    }

    /// This writer's number, from 0.
    pub fn own(&self) -> usize {
        self.own
    }

    /// The number of writers.
    pub fn writers(&self) -> usize {
        self.writers
    }

    /// Has a writer, which may be this one, [receive](crate::SinkWriter::receive) a parcel.
    pub fn send(&self, to: usize, parcel: Parcel) {
        (self.post)(to % self.writers, parcel);
    }

    /// Sends each row to the writer of its record's key. Records without a key go by partition.
    pub fn send_by_key(&self, batch: &Batch, label: impl Any + Send + Clone) -> Result<()> {
        let hashes = batch.indexes().iter().map(|&index| batch.origins().key_hash(index as usize));
        self.send_by_hash(batch.values(), hashes, label)
    }

    /// Sends each row to the writer of its values in these top-level columns.
    pub fn send_by_columns(
        &self,
        rows: &RecordBatch,
        names: &[&str],
        label: impl Any + Send + Clone,
    ) -> Result<()> {
        let columns = names.iter().map(|&name| {
            let column = rows.column_by_name(name).cloned();
            column
                .ok_or_else(|| Error::fatal(format!("there is no field {name} to repartition by")))
        });
        self.send_by_hash(rows, Self::hash_rows(&columns.collect::<Result<Vec<_>>>()?)?, label)
    }

    /// A hash of each row of these columns. It stays the same when a number's type is widened.
    pub fn hash_rows(columns: &[ArrayRef]) -> Result<Vec<u64>> {
        if columns.is_empty() {
            return Err(Error::fatal("rows cannot be repartitioned by no column"));
        }
        let wide = columns.iter().map(|column| match column.data_type() {
            DataType::Int32 => arrow_cast::cast(column, &DataType::Int64),
            DataType::Float32 => arrow_cast::cast(column, &DataType::Float64),
            _ => Ok(column.clone()),
        });
        let wide: Vec<ArrayRef> = wide.collect::<Result<_, _>>()?;
        let types = wide.iter().map(|column| SortField::new(column.data_type().clone()));
        let rows = RowConverter::new(types.collect())?.convert_columns(&wide)?;
        Ok(rows.iter().map(|row| Self::hash(row.data())).collect())
    }

    /// A hash that all writers agree on. It may change between releases, so never store it.
    #[inline]
    pub fn hash(bytes: &[u8]) -> u64 {
        foldhash::quality::FixedState::default().hash_one(bytes)
    }

    /// Each writer that has any of the rows, with its rows in order. `to` has a writer for each row.
    pub fn split(
        &self,
        rows: &RecordBatch,
        to: impl IntoIterator<Item = usize>,
    ) -> Result<Vec<(usize, RecordBatch)>> {
        let mut picks = vec![Vec::new(); self.writers];
        for (row, writer) in (0..rows.num_rows() as u32).zip(to) {
            picks[writer % self.writers].push(row);
        }
        let parts = picks.into_iter().enumerate().filter(|(_, picks)| !picks.is_empty());
        let parts = parts.map(|(writer, picks)| match picks.len() == rows.num_rows() {
            true => Ok((writer, rows.clone())),
            false => Ok((writer, take_record_batch(rows, &UInt32Array::from(picks))?)),
        });
        parts.collect()
    }

    fn send_by_hash(
        &self,
        rows: &RecordBatch,
        hashes: impl IntoIterator<Item = u64>,
        label: impl Any + Send + Clone,
    ) -> Result<()> {
        for (writer, rows) in self.split(rows, hashes.into_iter().map(|hash| hash as usize))? {
            self.send(writer, Parcel::new(rows, label.clone()));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};

    use arrow_array::cast::AsArray;
    use arrow_array::types::Int32Type;
    use arrow_array::{Int32Array, Int64Array};

    use super::*;
    use crate::{Record, RecordsBuilder};

    /// Each of three writers that gets any rows, with the numbers in their first column.
    fn delivered(send: impl FnOnce(&Exchange)) -> Vec<(usize, Vec<i32>)> {
        let (post, parcels) = mpsc::channel();
        let exchange = Exchange::new(0, 3, move |to, parcel| post.send((to, parcel.rows)).unwrap());
        send(&exchange);
        let numbers =
            |rows: RecordBatch| rows.column(0).as_primitive::<Int32Type>().values().to_vec();
        parcels.try_iter().map(|(to, rows)| (to, numbers(rows))).collect()
    }

    fn repartition(keys: ArrayRef) -> Vec<(usize, Vec<i32>)> {
        let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values(0..keys.len() as i32));
        let rows = RecordBatch::try_from_iter([("n", numbers), ("key", keys)]).unwrap();
        delivered(|exchange| {
            assert!(exchange.send_by_columns(&rows, &["other"], ()).is_err());
            exchange.send_by_columns(&rows, &["key"], ()).unwrap();
        })
    }

    #[test]
    fn a_row_goes_by_the_key_of_its_record_or_else_by_its_partition() {
        let keys: Vec<[u8; 1]> = (0..60_u8).map(|n| [n % 30]).collect();
        let mut records = RecordsBuilder::new("t".into(), 63);
        for (offset, key) in (0..).zip(&keys) {
            records.push(Record { key: Some(key.as_slice()), ..Record::new(0, offset, None) }, []);
        }
        for partition in 0..3 {
            records.push(Record::new(partition, 60, None), []);
        }
        // The first record has no row, so that no row's number is its record's index.
        let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values(1..63));
        let rows = RecordBatch::try_from_iter([("n", numbers)]).unwrap();
        let batch =
            Batch::new(records.finish().origins().clone(), (1..63).collect(), rows).unwrap();

        let parcels = delivered(|exchange| exchange.send_by_key(&batch, ()).unwrap());

        let writer = |n: i32| parcels.iter().find(|(_, numbers)| numbers.contains(&n)).unwrap().0;
        assert!((1..30).all(|n| writer(n) == writer(n + 30)));
        assert!((1..30).any(|n| writer(n) != writer(1)));
        assert_eq!([60, 61, 62].map(writer), [0, 1, 2]);
        assert!(parcels.iter().all(|(_, numbers)| numbers.is_sorted()));
    }

    #[test]
    fn a_key_keeps_its_writer_and_its_order_even_when_its_type_is_widened() {
        let narrow = repartition(Arc::new(Int32Array::from_iter_values((0..60).map(|n| n % 30))));
        let wide = repartition(Arc::new(Int64Array::from_iter_values((0..60).map(|n| n % 30))));
        assert_eq!((narrow.len(), &narrow), (3, &wide));
        for (_, numbers) in narrow {
            assert!(
                numbers.is_sorted() && numbers.iter().all(|n| numbers.contains(&((n + 30) % 60)))
            );
        }
    }
}
