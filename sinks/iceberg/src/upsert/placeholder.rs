//! Finds the values that stand for "as it was", in each form that Debezium gives them.

use std::collections::BTreeMap;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::DataType;
use iceberg::spec::Schema;
use parking_lot::Mutex;

use crate::config::DEBEZIUM_PLACEHOLDER;

/// What stands for Debezium's usual placeholder in an array of UUIDs: its version 3 UUID.
const AS_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

/// Numbers the sets of columns that one table's rows have had placeholders in.
#[derive(Default)]
pub(crate) struct Gaps(Mutex<BTreeMap<Vec<i32>, u32>>);

impl Gaps {
    /// For each row that has placeholders, the number of its set.
    pub(crate) fn find(
        &self,
        placeholder: &str,
        rows: &RecordBatch,
        schema: &Schema,
        key_ids: &[i32],
    ) -> BTreeMap<usize, u32> {
        let mut found = BTreeMap::<usize, Vec<i32>>::new();
        for (column, values) in schema.as_struct().fields().iter().zip(rows.columns()) {
            if !key_ids.contains(&column.id) {
                for row in rows_with(placeholder, values) {
                    found.entry(row).or_default().push(column.id);
                }
            }
        }
        let mut numbers = self.0.lock();
        let numbered = found.into_iter().map(|(row, ids)| {
            let next = numbers.len() as u32;
            (row, *numbers.entry(ids).or_insert(next))
        });
        numbered.collect()
    }

    /// The sets, by number.
    pub(crate) fn all(&self) -> Vec<Vec<i32>> {
        let numbers = self.0.lock();
        let mut all: Vec<_> = numbers.iter().collect();
        all.sort_by_key(|(_, number)| **number);
        all.into_iter().map(|(ids, _)| ids.clone()).collect()
    }
}

fn rows_with(placeholder: &str, column: &ArrayRef) -> Vec<usize> {
    let matching = |test: &dyn Fn(usize) -> bool| {
        (0..column.len()).filter(|&row| test(row) && column.is_valid(row)).collect()
    };
    let range = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    match column.data_type() {
        DataType::Utf8 => {
            // An hstore comes as a JSON object.
            let object = format!(r#"{{"{placeholder}":"{placeholder}"}}"#);
            let texts = column.as_string::<i32>().iter().enumerate();
            let is_it = |text: Option<&str>| text == Some(placeholder) || text == Some(&object);
            texts.filter(|(_, text)| is_it(*text)).map(|(row, _)| row).collect()
        }
        DataType::Binary => matching(&|row| is_placeholder(placeholder, column, row)),
        DataType::List(_) => {
            let offsets = column.as_list::<i32>().offsets();
            let items = column.as_list::<i32>().values();
            matching(&|row| match range(offsets, row) {
                only if only.len() == 1 => is_placeholder(placeholder, items, only.start),
                all if all.len() == placeholder.len() => {
                    all.zip(placeholder.bytes()).all(|(item, byte)| is_byte(items, item, byte))
                }
                _ => false,
            })
        }
        DataType::Map(..) => matching(&|row| {
            let entries = range(column.as_map().offsets(), row);
            entries.len() == 1 && is_placeholder(placeholder, column.as_map().keys(), entries.start)
        }),
        _ => Vec::new(),
    }
}

fn is_placeholder(placeholder: &str, values: &ArrayRef, at: usize) -> bool {
    match values.data_type() {
        _ if values.is_null(at) => false,
        DataType::Utf8 => {
            let text = values.as_string::<i32>().value(at);
            text == placeholder || (text == AS_UUID && placeholder == DEBEZIUM_PLACEHOLDER)
        }
        DataType::Binary => values.as_binary::<i32>().value(at) == placeholder.as_bytes(),
        _ => false,
    }
}

fn is_byte(numbers: &ArrayRef, at: usize, byte: u8) -> bool {
    let ints = || numbers.as_primitive_opt::<Int32Type>().map(|ints| ints.value(at).into());
    let number = numbers.as_primitive_opt::<Int64Type>().map(|longs| longs.value(at)).or_else(ints);
    numbers.is_valid(at) && number == Some(byte.cast_signed().into())
}
