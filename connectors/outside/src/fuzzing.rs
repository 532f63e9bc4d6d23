//! What the fuzz target runs.

use std::sync::Arc;

use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, DictionaryArray, ListArray, RecordBatch, StringArray};
use frazil_api::{Batch, Record, RecordsBuilder};
use serde_json::Value;

use crate::manifest::Description;
use crate::{child, transform};

/// Reads the input as a whole message. Then it frames the first line as a header and the rest as a
/// body, so that their lengths are right. Tells if that is taken as a description or a transform's reply.
pub fn reply(input: &[u8]) -> bool {
    _ = child::read_reply::<Value>(input);
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    let parts = [(); 2].map(|()| parts.next().unwrap_or_default());
    let lengths = parts.map(|part| (part.len() as u32).to_le_bytes());
    let message = [lengths.as_flattened(), &parts.concat()].concat();

    let is_description =
        child::read_reply(&*message).is_ok_and(|(header, _)| Description::read(header).is_ok());
    let Ok((header, body)) = child::read_reply(&*message) else { return is_description };
    let made = transform::result(&batch(), &header, body);
    let columns = made.iter().flatten().flat_map(|made| made.values().columns());
    columns.for_each(|column| column.to_data().validate_full().expect("it is valid"));
    is_description || made.is_ok_and(|made| made.is_some())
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
fn the_seeds_are_taken_until_they_are_cut_short() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fuzz/seeds/plugin-reply");
    for seed in std::fs::read_dir(folder).unwrap() {
        let seed = std::fs::read(seed.unwrap().path()).unwrap();
        assert_eq!([reply(&seed), reply(&seed[..seed.len() / 2])], [true, false]);
    }
}
