//! Small kernels that Arrow lacks.

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, StringArray, make_array};
use arrow_schema::{DataType, Field, TimeUnit};
use arrow_select::nullif::nullif;
use frazil_api::{Error, Result, metadata};

/// The most bytes that an array of strings can hold.
const MAX_TEXT_BYTES: usize = i32::MAX as usize;

pub(crate) fn is_uuid(field: &Field) -> bool {
    let extension = field.metadata().get(metadata::EXTENSION);
    field.data_type() == &DataType::FixedSizeBinary(16)
        && extension.is_some_and(|name| name == metadata::UUID)
}

/// Connect's `Timestamp`.
pub(crate) fn timestamp_type() -> DataType {
    DataType::Timestamp(TimeUnit::Millisecond, Some("+00:00".into()))
}

/// Whether Connect has it as a `Date`, `Time` or `Timestamp`. Other times are plain numbers there.
pub(crate) fn is_connect_time(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Date32
            | DataType::Time32(TimeUnit::Millisecond)
            | DataType::Timestamp(TimeUnit::Millisecond, Some(_))
    )
}

/// Integers, or the numbers that dates and times are stored as.
pub(crate) fn integers(values: &dyn Array) -> Option<Int64Array> {
    match values.data_type() {
        DataType::Int32 | DataType::Date32 | DataType::Time32(_) => {
            let narrow = retyped(values, DataType::Int32).ok()?;
            Some(narrow.as_primitive::<Int32Type>().unary::<_, Int64Type>(i64::from))
        }
        DataType::Int64 | DataType::Time64(_) | DataType::Timestamp(..) => {
            let wide = retyped(values, DataType::Int64).ok()?;
            Some(wide.as_primitive::<Int64Type>().clone())
        }
        _ => None,
    }
}

/// The same numbers as another type of the same width, without a copy.
pub(crate) fn retyped(values: &dyn Array, data_type: DataType) -> Result<ArrayRef> {
    Ok(make_array(values.to_data().into_builder().data_type(data_type).build()?))
}

/// Makes `values` null wherever `other` is.
pub(crate) fn null_where(values: ArrayRef, other: &dyn Array) -> Result<ArrayRef> {
    match other.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => Ok(nullif(values.as_ref(), &BooleanArray::new(!nulls.inner(), None))?),
        None => Ok(values),
    }
}

/// One text for every row.
pub(crate) fn repeated(text: &str, rows: usize) -> Result<StringArray> {
    check_size(text.len().saturating_mul(rows))?;
    Ok(StringArray::new_repeated(text, rows))
}

/// What `write` writes for each row in which `source` is not null.
pub(crate) fn strings(
    source: &dyn Array,
    mut write: impl FnMut(&mut String, usize),
) -> Result<StringArray> {
    let mut strings = StringBuilder::with_capacity(source.len(), source.len() * 16);
    let (nulls, mut text) = (source.nulls(), String::new());
    for row in 0..source.len() {
        if nulls.is_some_and(|nulls| nulls.is_null(row)) {
            strings.append_null();
            continue;
        }
        text.clear();
        write(&mut text, row);
        check_size(strings.values_slice().len() + text.len())?;
        strings.append_value(&text);
    }
    Ok(strings.finish())
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_TEXT_BYTES {
        return Err(Error::fatal("a transform would make more than 2 GiB of text for one batch"));
    }
    Ok(())
}
