//! A hash that stands for a row's values in some columns.

use std::hash::{Hash, Hasher};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow_schema::DataType;
use siphasher::sip128::SipHasher24;
use uuid::Uuid;

use crate::{Error, Result};

/// 128 bits of SipHash-2-4, keyed with the table's UUID. It stays the same when a column is widened.
///
/// These are stored with tables, so the way in which they are made must never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowKey(pub u64, pub u64);

impl RowKey {
    /// The key of each row of these columns, which must be of one length.
    pub fn of_rows(table: Uuid, columns: &[ArrayRef]) -> Result<Vec<Self>> {
        let views: Vec<_> = columns.iter().map(Column::of).collect::<Result<_>>()?;
        let hasher = SipHasher24::new_with_key(table.as_bytes());
        let mut bytes = Vec::new();
        let keys = (0..columns.first().map_or(0, |column| column.len())).map(|row| {
            bytes.clear();
            views.iter().for_each(|view| view.append(row, &mut bytes));
            let hash = hasher.hash(&bytes);
            Self(hash.h1, hash.h2)
        });
        Ok(keys.collect())
    }

    /// Its stored form.
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0) << 64 | u128::from(self.1)).to_le_bytes()
    }

    /// Reads its stored form.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let whole = u128::from_le_bytes(bytes);
        Self((whole >> 64) as u64, whole as u64)
    }
}

impl Hash for RowKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.1);
    }
}

struct Column(View, Option<NullBuffer>);

impl Column {
    fn of(column: &ArrayRef) -> Result<Self> {
        Ok(Self(View::of(column)?, column.nulls().cloned()))
    }

    #[inline]
    fn append(&self, row: usize, bytes: &mut Vec<u8>) {
        let is_valid = self.1.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        bytes.push(is_valid.into());
        if is_valid {
            self.0.append(row, bytes);
        }
    }
}

enum View {
    Bits(BooleanBuffer),
    Ints(ScalarBuffer<i32>),
    Longs(ScalarBuffer<i64>),
    Floats(ScalarBuffer<f32>),
    Decimals(ScalarBuffer<i128>),
    /// Arrow's offsets, and the bytes.
    Bytes(ScalarBuffer<i32>, Buffer),
    Fixed(usize, Buffer),
    Members(Vec<Column>),
    /// Arrow's offsets, and the items of lists or the entries of maps.
    Items(ScalarBuffer<i32>, Box<Column>),
}

impl View {
    fn of(column: &ArrayRef) -> Result<Self> {
        let data = column.to_data();
        let buffer = |at: usize| data.buffers()[at].clone();
        let start = data.offset();
        let rows = data.len();
        Ok(match (column.data_type(), column.data_type().primitive_width()) {
            (DataType::Boolean, _) => Self::Bits(column.as_boolean().values().clone()),
            (DataType::Float32, _) => Self::Floats(ScalarBuffer::new(buffer(0), start, rows)),
            (DataType::Utf8 | DataType::Binary, _) => {
                Self::Bytes(ScalarBuffer::new(buffer(0), start, rows + 1), buffer(1))
            }
            (DataType::FixedSizeBinary(_), _) => {
                let values = column.as_fixed_size_binary();
                Self::Fixed(values.value_length().unsigned_abs() as usize, values.values().clone())
            }
            (DataType::Struct(_), _) => Self::Members(
                column.as_struct().columns().iter().map(Column::of).collect::<Result<_>>()?,
            ),
            (DataType::List(_) | DataType::Map(..), _) => {
                let items = Column::of(&make_array(data.child_data()[0].clone()))?;
                Self::Items(ScalarBuffer::new(buffer(0), start, rows + 1), items.into())
            }
            (_, Some(4)) => Self::Ints(ScalarBuffer::new(buffer(0), start, rows)),
            (_, Some(8)) => Self::Longs(ScalarBuffer::new(buffer(0), start, rows)),
            (DataType::Decimal128(..), _) => {
                Self::Decimals(ScalarBuffer::new(buffer(0), start, rows))
            }
            (other, _) => return Err(Error::invalid(format!("{other} cannot be part of a key"))),
        })
    }

    #[inline]
    fn append(&self, row: usize, bytes: &mut Vec<u8>) {
        match self {
            Self::Bits(bits) => bytes.push(bits.value(row).into()),
            Self::Ints(values) => bytes.extend(i64::from(values[row]).to_le_bytes()),
            Self::Longs(values) => bytes.extend(values[row].to_le_bytes()),
            Self::Floats(values) => bytes.extend(f64::from(values[row]).to_le_bytes()),
            Self::Decimals(values) => bytes.extend(values[row].to_le_bytes()),
            Self::Bytes(offsets, values) => {
                bytes.extend((offsets[row + 1] - offsets[row]).to_le_bytes());
                bytes.extend_from_slice(&values[offsets[row] as usize..offsets[row + 1] as usize]);
            }
            Self::Fixed(size, values) => bytes.extend_from_slice(&values[row * size..][..*size]),
            Self::Members(members) => members.iter().for_each(|own| own.append(row, bytes)),
            Self::Items(offsets, items) => {
                bytes.extend((offsets[row + 1] - offsets[row]).to_le_bytes());
                (offsets[row]..offsets[row + 1])
                    .for_each(|item| items.append(item as usize, bytes));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{
        BinaryArray, BooleanArray, Date32Array, Decimal128Array, FixedSizeBinaryArray, Int32Array,
        Int64Array, StringArray, Time64MicrosecondArray, TimestampMicrosecondArray,
        TimestampNanosecondArray,
    };

    use super::*;

    fn keys<const N: usize>(columns: [ArrayRef; N]) -> Vec<RowKey> {
        RowKey::of_rows(Uuid::from_u128(1), &columns).unwrap()
    }

    fn texts<const N: usize>(texts: [Option<&str>; N]) -> ArrayRef {
        Arc::new(StringArray::from(texts.to_vec()))
    }

    #[test]
    fn a_key_is_made_as_it_always_was_and_outlasts_widening() {
        let narrow =
            keys([Arc::new(Int32Array::from(vec![0, -7]).slice(1, 1)), texts([Some("é")])]);
        assert_eq!(narrow, keys([Arc::new(Int64Array::from(vec![-7])), texts([Some("é")])]));
        assert_eq!(narrow, [RowKey(4310418441881324599, 12900788924321811887)]);
    }

    fn fixed(bytes: &[u8]) -> ArrayRef {
        Arc::new(FixedSizeBinaryArray::try_from_iter(std::iter::once(bytes)).unwrap())
    }

    /// The value is that of another implementation of SipHash, over the layout in the docs.
    #[test]
    fn each_type_of_key_keeps_its_hash() {
        let decimals = Decimal128Array::from(vec![-12345_i128]).with_precision_and_scale(9, 2);
        let uuid: Vec<u8> = (0..16).collect();
        let row = keys([
            Arc::new(BooleanArray::from(vec![true])),
            Arc::new(Int32Array::from(vec![-1])),
            Arc::new(Int64Array::from(vec![-2])),
            Arc::new(decimals.unwrap()),
            Arc::new(Date32Array::from(vec![-3])),
            Arc::new(Time64MicrosecondArray::from(vec![4])),
            Arc::new(TimestampMicrosecondArray::from(vec![5])),
            Arc::new(TimestampMicrosecondArray::from(vec![6]).with_timezone_utc()),
            Arc::new(TimestampNanosecondArray::from(vec![7])),
            Arc::new(TimestampNanosecondArray::from(vec![8]).with_timezone_utc()),
            texts([Some("é")]),
            fixed(&uuid),
            fixed(b"abc"),
            Arc::new(BinaryArray::from_iter_values([[0_u8, 255]])),
            texts([None]),
        ]);
        assert_eq!(row, [RowKey(1401763362839533354, 9546783947296718267)]);
    }

    #[test]
    fn neither_a_boundary_between_columns_nor_a_null_is_lost() {
        let mut all = keys([
            texts([Some("ab"), Some("a"), Some(""), None]),
            texts([Some(""), Some("b"), None, Some("")]),
        ]);
        all.sort();
        all.dedup();
        assert_eq!(all.len(), 4);
    }
}
