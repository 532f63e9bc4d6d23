//! Rows picked from many batches, copied into growing columns.
//!
//! Arrow's own kernels cost an allocation for each column and call, which for a handful of rows is
//! many times the copy. Gathering from many batches at once instead finds them gone from the cache.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Int32Array, Int64Array, RecordBatch, StringArray,
    UInt32Array, make_array,
};
use arrow_buffer::{
    BooleanBuffer, Buffer, NullBuffer, NullBufferBuilder, OffsetBuffer, ScalarBuffer,
};
use arrow_schema::{ArrowError, DataType, SchemaRef};
use arrow_select::concat::concat;
use arrow_select::take::take;

type Arrow<T> = Result<T, ArrowError>;

/// A batch, taken apart once for all the piles that pick from it.
pub(super) struct Stock(Vec<(Source, Option<NullBuffer>)>);

enum Source {
    Bits(BooleanBuffer),
    Four(ScalarBuffer<i32>),
    Eight(ScalarBuffer<i64>),
    Bytes(ScalarBuffer<i32>, Buffer),
    Other(ArrayRef),
}

impl Stock {
    pub(super) fn new(batch: &RecordBatch) -> Self {
        let columns = batch.columns().iter().map(|column| {
            let data = column.to_data();
            let buffer = |at: usize| data.buffers()[at].clone();
            let start = data.offset();
            let rows = data.len();
            let source = match Values::new(column.data_type(), 0, 0) {
                Values::Bits(_) => Source::Bits(column.as_boolean().values().clone()),
                Values::Four(_) => Source::Four(ScalarBuffer::new(buffer(0), start, rows)),
                Values::Eight(_) => Source::Eight(ScalarBuffer::new(buffer(0), start, rows)),
                Values::Bytes(..) => {
                    Source::Bytes(ScalarBuffer::new(buffer(0), start, rows + 1), buffer(1))
                }
                Values::Other(_) => Source::Other(column.clone()),
            };
            (source, column.nulls().cloned())
        });
        Self(columns.collect())
    }
}

pub(super) struct Pile {
    schema: SchemaRef,
    /// Empty while it has no rows.
    columns: Vec<(Values, NullBufferBuilder)>,
    rows: usize,
    bytes: usize,
    /// The rows that it had when it was last taken, and each column's bytes.
    last_size: (usize, Vec<usize>),
}

enum Values {
    Bits(Vec<bool>),
    Four(Vec<i32>),
    Eight(Vec<i64>),
    /// Arrow's offsets, and the bytes.
    Bytes(Vec<i32>, Vec<u8>),
    Other(Vec<ArrayRef>),
}

impl Pile {
    pub(super) fn new(schema: SchemaRef) -> Self {
        let last_size = (0, vec![0; schema.fields().len()]);
        Self { schema, columns: Vec::new(), rows: 0, bytes: 0, last_size }
    }

    /// The bytes of its values. Its columns may have room for as many again.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds rows of a batch that has the pile's types.
    pub(super) fn add(&mut self, stock: &Stock, picks: &[u32]) -> Arrow<()> {
        if picks.is_empty() {
            return Ok(());
        }
        if self.columns.is_empty() {
            let (rows, sizes) = &self.last_size;
            let columns = self.schema.fields().iter().zip(sizes).map(|(field, bytes)| {
                (
                    Values::new(field.data_type(), rows + rows / 8, bytes + bytes / 8),
                    NullBufferBuilder::new(*rows),
                )
            });
            self.columns = columns.collect();
        }
        self.rows += picks.len();
        for ((values, valid), (source, nulls)) in self.columns.iter_mut().zip(&stock.0) {
            match nulls {
                Some(nulls) => {
                    picks.iter().for_each(|&row| valid.append(nulls.is_valid(row as usize)))
                }
                None => valid.append_n_non_nulls(picks.len()),
            }
            self.bytes += values.add(source, picks)?;
        }
        Ok(())
    }

    /// Takes all its rows, if it has any.
    pub(super) fn take(&mut self) -> Arrow<Option<RecordBatch>> {
        if self.rows == 0 {
            return Ok(None);
        }
        let sizes = self.columns.iter().map(|(values, _)| match values {
            Values::Bytes(_, bytes) => bytes.len(),
            _ => 0,
        });
        (self.last_size, self.rows, self.bytes) = ((self.rows, sizes.collect()), 0, 0);
        let columns = self.columns.drain(..).zip(self.schema.fields());
        let columns = columns
            .map(|((values, mut valid), field)| values.finish(field.data_type(), valid.finish()));
        RecordBatch::try_new(self.schema.clone(), columns.collect::<Arrow<_>>()?).map(Some)
    }
}

impl Values {
    fn new(ty: &DataType, rows: usize, bytes: usize) -> Self {
        match (ty, ty.primitive_width()) {
            (DataType::Boolean, _) => Self::Bits(Vec::with_capacity(rows)),
            (DataType::Utf8 | DataType::Binary, _) => {
                let mut offsets = Vec::with_capacity(rows + 1);
                offsets.push(0);
                Self::Bytes(offsets, Vec::with_capacity(bytes))
            }
            (_, Some(4)) => Self::Four(Vec::with_capacity(rows)),
            (_, Some(8)) => Self::Eight(Vec::with_capacity(rows)),
            _ => Self::Other(Vec::new()),
        }
    }

    /// Returns the bytes added.
    fn add(&mut self, source: &Source, picks: &[u32]) -> Arrow<usize> {
        let rows = picks.iter().map(|&row| row as usize);
        let (width, more) = match (self, source) {
            (Self::Bits(own), Source::Bits(bits)) => {
                own.extend(rows.map(|row| bits.value(row)));
                (1, 0)
            }
            (Self::Four(own), Source::Four(values)) => {
                own.extend(rows.map(|row| values[row]));
                (4, 0)
            }
            (Self::Eight(own), Source::Eight(values)) => {
                own.extend(rows.map(|row| values[row]));
                (8, 0)
            }
            (Self::Bytes(own_offsets, own), Source::Bytes(offsets, bytes)) => {
                let before = own.len();
                // A pile is taken at a small size, and no batch comes near 2 GiB.
                own_offsets.extend(rows.map(|row| {
                    own.extend_from_slice(&bytes[offsets[row] as usize..offsets[row + 1] as usize]);
                    own.len() as i32
                }));
                (4, own.len() - before)
            }
            (Self::Other(own), Source::Other(array)) => {
                let taken = take(array, &UInt32Array::from(picks.to_vec()), None)?;
                own.push(taken.clone());
                (0, taken.get_array_memory_size())
            }
            _ => return Err(ArrowError::SchemaError("rows of another type came to a pile".into())),
        };
        Ok(width * picks.len() + more)
    }

    fn finish(self, ty: &DataType, nulls: Option<NullBuffer>) -> Arrow<ArrayRef> {
        let numbers = match self {
            Self::Bits(bits) => {
                let bits = BooleanBuffer::collect_bool(bits.len(), |row| bits[row]);
                return Ok(Arc::new(BooleanArray::new(bits, nulls)));
            }
            Self::Four(values) => Int32Array::try_new(values.into(), nulls)?.into_data(),
            Self::Eight(values) => Int64Array::try_new(values.into(), nulls)?.into_data(),
            Self::Bytes(offsets, bytes) => {
                let array =
                    BinaryArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls)?;
                return Ok(match ty {
                    DataType::Utf8 => Arc::new(StringArray::try_from_binary(array)?),
                    _ => Arc::new(array),
                });
            }
            Self::Other(arrays) => {
                return concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>());
            }
        };
        Ok(make_array(numbers.into_builder().data_type(ty.clone()).build()?))
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::types::Int32Type;
    use arrow_array::*;
    use arrow_select::take::take_record_batch;

    use super::*;

    #[test]
    fn a_pile_holds_what_arrow_would_take() {
        let some = || (0..9).map(|n: i32| (n % 3 != 0).then_some(n));
        let columns: [ArrayRef; 8] = [
            Arc::new(some().map(|n| Some(n? % 2 == 0)).collect::<BooleanArray>()),
            Arc::new(some().collect::<Date32Array>()),
            Arc::new(some().map(|n| Some(n? as f32 / 3.0)).collect::<Float32Array>()),
            Arc::new(TimestampMicrosecondArray::from_iter_values(0..9).with_timezone("+00:00")),
            Arc::new(some().map(|n| Some("é".repeat(n? as usize))).collect::<StringArray>()),
            Arc::new(some().map(|n| Some(vec![0xff; n? as usize])).collect::<BinaryArray>()),
            Arc::new(some().map(|n| n.map(i128::from)).collect::<Decimal128Array>()),
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(
                some().map(|n| n.map(|n| [Some(n)])),
            )),
        ];
        let batch =
            RecordBatch::try_from_iter(columns.map(|column| ("x", column))).unwrap().slice(1, 8);
        let mut pile = Pile::new(batch.schema());
        let stock = Stock::new(&batch);
        for picks in [vec![0, 1, 2, 5, 7], vec![6, 3, 3]] {
            picks.chunks(2).for_each(|picks| pile.add(&stock, picks).unwrap());
            assert_eq!(
                pile.take().unwrap(),
                take_record_batch(&batch, &UInt32Array::from(picks)).ok()
            );
        }
        pile.add(&stock, &[]).unwrap();
        assert_eq!((pile.bytes(), pile.take().unwrap()), (0, None));
    }
}
