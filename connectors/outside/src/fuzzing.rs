//! What the fuzz target runs.

use std::sync::Arc;

use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, DictionaryArray, ListArray, RecordBatch, StringArray};
use frazil_api::{Batch, Record, RecordsBuilder};

use crate::{child, records, transform};

/// The first line is the header of a transform's reply. Its body is the request's, with the bytes
/// that the rest of the input sets. Tells if the reply is taken.
pub fn reply(input: &[u8]) -> bool {
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    let Ok(header) = child::parse(parts.next().unwrap_or_default()) else { return false };
    let batch = batch();
    let mut body = records::encode(&batch, false).expect("it is a batch").concat();
    for &[high, low, byte] in parts.next().unwrap_or_default().as_chunks().0 {
        let at = usize::from(u16::from_be_bytes([high, low])) % body.len();
        body[at] = byte;
    }
    let made = transform::result(&batch, &header, body);
    let columns = made.iter().flatten().flat_map(|made| made.values().columns());
    columns.for_each(|column| column.to_data().validate_full().expect("it is valid"));
    made.is_ok()
}

fn batch() -> Batch {
    let mut records = RecordsBuilder::new("t".into(), 2);
    (0..2).for_each(|offset| records.push(Record::new(0, offset, None), []));
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1), None]), None]);
    let columns: [(&str, ArrayRef); 3] = [
        ("text", Arc::new(StringArray::from(vec![Some("é"), None]))),
        ("list", Arc::new(lists)),
        ("choice", Arc::new(["a", "b"].into_iter().collect::<DictionaryArray<Int32Type>>())),
    ];
    let values = RecordBatch::try_from_iter(columns).expect("they are of one length");
    Batch::new(records.finish().origins().clone(), vec![0, 1], values).expect("it is a batch")
}

#[test]
fn the_target_reaches_its_parsers() {
    assert_eq!([&b"{}"[..], b"{}\n\0\x07\x7f", b"[]"].map(reply), [true, false, false]);
}
