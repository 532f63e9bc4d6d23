//! About how many bytes each row of a batch takes.

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;

/// Rows up to this much above the mean can be taken for average ones.
const TOLERATED_BYTES: usize = 2048;

/// Sorting can bring all the large rows together, so the mean is not always enough.
pub(super) enum RowSizes {
    About(usize),
    Each(Vec<usize>),
}

impl RowSizes {
    pub(super) fn of(batch: &RecordBatch) -> Self {
        let mut sizes = vec![1; batch.num_rows()];
        batch.columns().iter().for_each(|column| add(column, &mut sizes));
        let mean = sizes.iter().sum::<usize>() / sizes.len().max(1);
        if sizes.iter().all(|&size| size <= mean + TOLERATED_BYTES) {
            Self::About(mean)
        } else {
            Self::Each(sizes)
        }
    }

    #[inline]
    pub(super) fn get(&self, row: usize) -> usize {
        match self {
            Self::About(mean) => *mean,
            Self::Each(sizes) => sizes[row],
        }
    }
}

fn add(column: &dyn Array, sizes: &mut [usize]) {
    let mut add_ranges = |offsets: &[i32], items: Option<&dyn Array>| {
        let item_sizes = items.map(|items| {
            let mut item_sizes = vec![0; items.len()];
            add(items, &mut item_sizes);
            item_sizes
        });
        for (size, ends) in sizes.iter_mut().zip(offsets.windows(2)) {
            let range = ends[0] as usize..ends[1] as usize;
            *size += 4 + item_sizes.as_ref().map_or(range.len(), |all| all[range].iter().sum());
        }
    };
    let width = match column.data_type() {
        DataType::Utf8 => return add_ranges(column.as_string::<i32>().offsets(), None),
        DataType::Binary => return add_ranges(column.as_binary::<i32>().offsets(), None),
        DataType::List(_) => {
            return add_ranges(
                column.as_list::<i32>().offsets(),
                Some(column.as_list::<i32>().values()),
            );
        }
        DataType::Map(..) => {
            return add_ranges(column.as_map().offsets(), Some(column.as_map().entries()));
        }
        DataType::Struct(_) => {
            return column.as_struct().columns().iter().for_each(|member| add(member, sizes));
        }
        DataType::FixedSizeBinary(size) => size.unsigned_abs() as usize,
        other => other.primitive_width().unwrap_or(1),
    };
    sizes.iter_mut().for_each(|size| *size += width);
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::builder::{ListBuilder, StringBuilder};
    use arrow_array::{ArrayRef, Int64Array};

    use super::*;

    #[test]
    fn a_large_row_is_told_from_its_neighbours_at_any_depth() {
        let mut lists = ListBuilder::new(StringBuilder::new());
        for length in [1, 2, 10_000, 3] {
            lists.append_value([Some("x".repeat(length)), None]);
        }
        let columns: [ArrayRef; 2] =
            [Arc::new(lists.finish()), Arc::new(Int64Array::from(vec![0; 4]))];
        let batch = RecordBatch::try_from_iter(columns.map(|column| ("x", column))).unwrap();
        let sizes = RowSizes::of(&batch.slice(1, 3));
        assert_eq!([0, 1, 2].map(|row| sizes.get(row)), [23, 10_021, 24]);
    }
}
