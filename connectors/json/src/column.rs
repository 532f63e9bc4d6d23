//! The buffers of one Arrow array, which can be cut back to an earlier row.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, ListArray, MapArray,
    PrimitiveArray, StringArray, StructArray, make_array,
};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Fields};

type Finished<T> = Result<T, ArrowError>;

#[derive(Clone, Copy)]
enum Storage {
    /// Each row has this many bytes. A boolean has one.
    Fixed(usize),
    /// Each row has a range of the bytes.
    Bytes,
    /// Each row has a range of the rows of the only child.
    Items,
    /// Each row has one row of each child.
    Members,
}

pub(crate) struct Column {
    storage: Storage,
    valid: Vec<bool>,
    bytes: MutableBuffer,
    /// Where the first row's range starts, and where each row's ends.
    offsets: Vec<i32>,
    pub children: Vec<Column>,
}

impl Column {
    pub(crate) fn new(data_type: &DataType) -> Self {
        let (storage, children) = match data_type {
            DataType::Struct(fields) => (Storage::Members, Self::all(fields)),
            DataType::List(item) | DataType::Map(item, _) => {
                (Storage::Items, vec![Self::new(item.data_type())])
            }
            DataType::Utf8 | DataType::Binary => (Storage::Bytes, Vec::new()),
            other => (Storage::Fixed(other.primitive_width().unwrap_or(1)), Vec::new()),
        };
        let has_ranges = matches!(storage, Storage::Bytes | Storage::Items);
        let offsets = if has_ranges { vec![0] } else { Vec::new() };
        Self { storage, valid: Vec::new(), bytes: MutableBuffer::new(0), offsets, children }
    }

    pub(crate) fn all(fields: &Fields) -> Vec<Self> {
        fields.iter().map(|field| Self::new(field.data_type())).collect()
    }

    pub(crate) fn rows(&self) -> usize {
        self.valid.len()
    }

    /// The number of columns that it is made of, itself included.
    pub(crate) fn count(&self) -> usize {
        1 + self.children.iter().map(Self::count).sum::<usize>()
    }

    pub(crate) fn push_number<T: ArrowNativeType>(&mut self, value: T) {
        self.bytes.push(value);
        self.valid.push(true);
    }

    pub(crate) fn push_bytes(&mut self, value: &[u8]) {
        self.bytes.extend_from_slice(value);
        self.end_row();
    }

    /// Makes a row of what the children have gained.
    pub(crate) fn end_row(&mut self) {
        self.end_range();
        self.valid.push(true);
    }

    /// Returns the number of columns that it has added to.
    pub(crate) fn push_null(&mut self) -> usize {
        self.end_range();
        self.valid.push(false);
        match self.storage {
            Storage::Fixed(width) => self.bytes.extend_zeros(width),
            Storage::Members => {
                return 1 + self.children.iter_mut().map(Self::push_null).sum::<usize>();
            }
            Storage::Bytes | Storage::Items => {}
        }
        1
    }

    fn end_range(&mut self) {
        // The limits on records and batches keep these far below 2 GiB.
        match self.storage {
            Storage::Bytes => self.offsets.push(self.bytes.len() as i32),
            Storage::Items => self.offsets.push(self.children[0].rows() as i32),
            Storage::Fixed(_) | Storage::Members => {}
        }
    }

    /// Keeps the first rows, and nothing of a row that was begun.
    pub(crate) fn truncate(&mut self, rows: usize) {
        self.valid.truncate(rows);
        self.offsets.truncate(rows + 1);
        let end = self.offsets.last().map_or(rows, |&end| end as usize);
        match self.storage {
            Storage::Fixed(width) => self.bytes.truncate(rows * width),
            Storage::Bytes => self.bytes.truncate(end),
            Storage::Items | Storage::Members => {
                self.children.iter_mut().for_each(|child| child.truncate(end));
            }
        }
    }

    pub(crate) fn finish_all(columns: Vec<Self>, fields: &Fields) -> Finished<Vec<ArrayRef>> {
        let typed = columns.into_iter().zip(fields.iter());
        typed.map(|(column, field)| column.finish(field.data_type())).collect()
    }

    fn finish(self, data_type: &DataType) -> Finished<ArrayRef> {
        let Self { valid, bytes, offsets, mut children, .. } = self;
        let nulls = valid.contains(&false).then(|| NullBuffer::from(valid));
        let ranges = || OffsetBuffer::<i32>::new(offsets.into());
        let array: ArrayRef = match data_type {
            DataType::Boolean => {
                let values: BooleanBuffer = bytes.as_slice().iter().map(|&b| b != 0).collect();
                Arc::new(BooleanArray::new(values, nulls))
            }
            DataType::Utf8 => Arc::new(StringArray::try_new(ranges(), bytes.into(), nulls)?),
            DataType::Binary => Arc::new(BinaryArray::try_new(ranges(), bytes.into(), nulls)?),
            DataType::Struct(fields) => {
                let members = Self::finish_all(children, fields)?;
                Arc::new(StructArray::try_new(fields.clone(), members, nulls)?)
            }
            DataType::List(item) => {
                let items = children.remove(0).finish(item.data_type())?;
                Arc::new(ListArray::try_new(item.clone(), ranges(), items, nulls)?)
            }
            DataType::Map(entry, _) => {
                let entries = children.remove(0).finish(entry.data_type())?.as_struct().clone();
                Arc::new(MapArray::try_new(entry.clone(), ranges(), entries, nulls, false)?)
            }
            DataType::Float32 => primitive::<Float32Type>(bytes, nulls, data_type)?,
            DataType::Float64 => primitive::<Float64Type>(bytes, nulls, data_type)?,
            DataType::Decimal128(..) => primitive::<Decimal128Type>(bytes, nulls, data_type)?,
            DataType::Int32 | DataType::Date32 | DataType::Time32(_) => {
                primitive::<Int32Type>(bytes, nulls, data_type)?
            }
            _ => primitive::<Int64Type>(bytes, nulls, data_type)?,
        };
        Ok(array)
    }
}

/// Makes an array of `data_type`, which is stored as `T` is.
fn primitive<T: ArrowPrimitiveType>(
    bytes: MutableBuffer,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Finished<ArrayRef> {
    let plain = PrimitiveArray::<T>::try_new(bytes.into(), nulls)?;
    Ok(make_array(plain.into_data().into_builder().data_type(data_type.clone()).build()?))
}
