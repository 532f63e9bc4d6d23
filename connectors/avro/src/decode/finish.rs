//! Hands the column buffers over to Arrow, without copying them.

use std::mem::take;
use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, FixedSizeBinaryArray,
    ListArray, MapArray, PrimitiveArray, StringArray, StructArray, cast::AsArray, make_array,
    types,
};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType};

use super::column::{Column, Ends, Strings, Values};

type Finished<T> = Result<T, ArrowError>;

/// Empties every column, even after an error, and returns the arrays of those that are kept.
pub(super) fn all(columns: &mut [Column]) -> Finished<Vec<ArrayRef>> {
    let arrays: Finished<Vec<_>> = columns.iter_mut().map(one).collect();
    columns.iter_mut().for_each(|column| column.truncate(0));
    Ok(arrays?.into_iter().flatten().collect())
}

fn one(column: &mut Column) -> Finished<Option<ArrayRef>> {
    let Some(field) = &column.field else { return Ok(None) };
    let data_type = field.data_type();
    let nulls = column.valid.as_mut().map(|valid| NullBuffer::new(bits(valid)));
    let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
    let array: ArrayRef = match (&mut column.values, data_type) {
        (Values::Boolean(values), _) => Arc::new(BooleanArray::new(bits(values), nulls)),
        (Values::Int(values), _) => primitive::<types::Int32Type>(values, nulls, data_type)?,
        (Values::Long(values) | Values::ZonedTimestamp(values) | Values::Unsigned(values), _) => {
            primitive::<types::Int64Type>(values, nulls, data_type)?
        }
        (Values::Float(values), _) => primitive::<types::Float32Type>(values, nulls, data_type)?,
        (Values::Double(values), _) => primitive::<types::Float64Type>(values, nulls, data_type)?,
        (Values::Decimal { values, .. }, _) => {
            primitive::<types::Decimal128Type>(values, nulls, data_type)?
        }
        (Values::Bytes(Strings { ends, bytes }), _) => {
            Arc::new(BinaryArray::try_new(offsets(ends), take(bytes).into(), nulls)?)
        }
        (Values::String(strings) | Values::Rendered(strings, _), _) => {
            let Strings { ends, bytes } = strings;
            Arc::new(StringArray::try_new(offsets(ends), take(bytes).into(), nulls)?)
        }
        (
            Values::Fixed { bytes, .. } | Values::UuidString(bytes),
            DataType::FixedSizeBinary(size),
        ) => Arc::new(FixedSizeBinaryArray::try_new(*size, take(bytes).into(), nulls)?),
        (Values::Struct(members) | Values::Union(members), DataType::Struct(fields)) => {
            Arc::new(StructArray::try_new(fields.clone(), all(members)?, nulls)?)
        }
        (Values::List { ends, item }, DataType::List(field)) => {
            let Some(items) = one(item)? else { return Ok(None) };
            Arc::new(ListArray::try_new(field.clone(), offsets(ends), items, nulls)?)
        }
        (Values::List { ends, item }, DataType::Map(field, _)) => {
            let Some(entries) = one(item)? else { return Ok(None) };
            let entries = entries.as_struct().clone();
            Arc::new(MapArray::try_new(field.clone(), offsets(ends), entries, nulls, false)?)
        }
        _ => return Ok(None),
    };
    let bytes = match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().values().len(),
        DataType::Binary => array.as_binary::<i32>().values().len(),
        _ => 0,
    };
    let (rows_before, bytes_before) = column.usual_size;
    column.usual_size = (array.len().max(rows_before / 4 * 3), bytes.max(bytes_before / 4 * 3));
    Ok(Some(array))
}

/// Makes an array of `data_type`, which is stored as `T` is.
fn primitive<T: ArrowPrimitiveType>(
    values: &mut Vec<T::Native>,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Finished<ArrayRef> {
    let plain = PrimitiveArray::<T>::try_new(take(values).into(), nulls)?;
    Ok(make_array(plain.into_data().into_builder().data_type(data_type.clone()).build()?))
}

/// Arrow's `From` would branch on each value.
fn bits(values: &mut Vec<bool>) -> BooleanBuffer {
    let values = take(values);
    BooleanBuffer::collect_bool(values.len(), |index| values[index])
}

fn offsets(ends: &mut Ends) -> OffsetBuffer<i32> {
    OffsetBuffer::new(take(ends).0.into())
}
