//! Which columns are worth a dictionary.
//!
//! Parquet builds one for every column, and gives up only when it is full. For values that are
//! nearly all different, that takes an eighth of a worker's time and makes small files larger.

use std::collections::HashSet;
use std::hash::BuildHasher;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;

/// The values of each column that an estimate rests on.
const SAMPLE_SIZE: usize = 1024;
/// With this many repeats among them, a column needs no closer look.
const MANY_REPEATS: usize = 64;

/// Beyond this many, an index is hardly shorter than a compressed value of up to eight bytes.
const MAX_SMALL_VALUES: usize = 1 << 14;

/// For the top-level columns of plain values, how many different values they seem to have.
#[derive(Default)]
pub(super) struct Variety {
    columns: Vec<Estimate>,
    /// Whether there were rows enough for a whole sample.
    pub is_settled: bool,
}

struct Estimate {
    name: String,
    distinct: usize,
    value_bytes: usize,
}

impl Variety {
    pub(super) fn of<'a>(batches: impl Iterator<Item = &'a RecordBatch> + Clone) -> Self {
        let Some(schema) = batches.clone().next().map(RecordBatch::schema) else {
            return Self::default();
        };
        let columns = schema.fields().iter().enumerate().filter_map(|(position, field)| {
            estimate(field.name(), batches.clone().map(|batch| &**batch.column(position)))
        });
        let columns = columns.collect();
        Self {
            columns,
            is_settled: batches.map(RecordBatch::num_rows).sum::<usize>() >= SAMPLE_SIZE,
        }
    }

    /// The columns whose dictionary would hardly be used twice in so many rows, or would overflow.
    pub(super) fn too_varied(
        &self,
        rows: usize,
        dictionary_bytes: usize,
    ) -> impl Iterator<Item = &str> {
        let is_too_varied = move |column: &&Estimate| {
            let most = if column.value_bytes <= 8 {
                MAX_SMALL_VALUES
            } else {
                dictionary_bytes / column.value_bytes
            };
            column.distinct >= rows.min(most).max(SAMPLE_SIZE)
        };
        self.columns.iter().filter(is_too_varied).map(|column| column.name.as_str())
    }
}

/// Among n values drawn from d different ones, about n² / 2d are repeats.
fn estimate<'a>(name: &str, arrays: impl Iterator<Item = &'a dyn Array>) -> Option<Estimate> {
    let hasher = foldhash::fast::FixedState::default();
    let mut seen = HashSet::with_capacity_and_hasher(SAMPLE_SIZE, hasher.clone());
    let (mut count, mut bytes) = (0, 0);
    for array in arrays {
        let data = array.to_data();
        let value = |row: usize| match array.data_type() {
            DataType::Utf8 => Some(array.as_string::<i32>().value(row).as_bytes()),
            DataType::Binary => Some(array.as_binary::<i32>().value(row)),
            DataType::FixedSizeBinary(_) => Some(array.as_fixed_size_binary().value(row)),
            other => {
                let width = other.primitive_width()?;
                data.buffers()[0].get((data.offset() + row) * width..)?.get(..width)
            }
        };
        for row in (0..array.len()).filter(|&row| array.is_valid(row)).take(SAMPLE_SIZE - count) {
            let value = value(row)?;
            seen.insert(hasher.hash_one(value));
            (count, bytes) = (count + 1, bytes + value.len());
            if count - seen.len() >= MANY_REPEATS {
                return None;
            }
        }
        if count == SAMPLE_SIZE {
            break;
        }
    }
    let distinct = count * count / (2 * (count - seen.len() + 1));
    Some(Estimate {
        name: name.to_owned(),
        distinct,
        value_bytes: bytes.checked_div(count)?.max(1),
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{ArrayRef, Int64Array, StringArray};

    use super::*;

    #[test]
    fn a_column_loses_its_dictionary_only_where_that_would_not_pay() {
        let texts = |distinct| -> ArrayRef {
            Arc::new(StringArray::from_iter_values(
                (0..2000).map(|n| format!("{:20}", n % distinct)),
            ))
        };
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..2000));
        // A sample of the last has 24 repeats, as 21,000 values drawn at random would.
        let columns = [("id", ids), ("few", texts(300)), ("some", texts(1000))];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let variety = Variety::of([batch.slice(0, 500), batch.slice(500, 1500)].iter());
        let too_varied = |rows| variety.too_varied(rows, 1 << 20).collect::<Vec<_>>();
        assert_eq!([too_varied(1_000_000), too_varied(2000)], [vec!["id"], vec!["id", "some"]]);
    }
}
