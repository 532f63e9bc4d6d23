//! What the fuzz target runs.

use std::collections::BTreeMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StructArray};
use frazil_api::{Converter, Part, Record, RecordsBuilder};

use crate::converter::{JsonConverter, Schemas};
use crate::envelope::Envelopes;

/// One value. The order of a struct's members is left out, since it follows the first such record.
#[derive(PartialEq)]
enum Value {
    Null,
    Members(BTreeMap<String, Value>),
    Items(Vec<Value>),
    Other(ArrayRef),
}

impl Value {
    fn of(array: &dyn Array, row: usize) -> Self {
        if array.is_null(row) {
            Self::Null
        } else if let Some(members) = array.as_struct_opt() {
            let each = members.fields().iter().zip(members.columns());
            Self::Members(each.map(|(own, all)| (own.name().clone(), Self::of(all, row))).collect())
        } else if let Some(items) = array.as_list_opt::<i32>().map(|lists| lists.value(row)) {
            Self::Items((0..items.len()).map(|item| Self::of(&items, item)).collect())
        } else {
            Self::Other(array.slice(row, 1))
        }
    }
}

/// Each line is a record, which is read with its envelope's schema and then as plain JSON. A bad
/// one must not harm its neighbours. Gives the number of records that each way has accepted.
pub fn records(input: &[u8]) -> [usize; 2] {
    let lines: Vec<&[u8]> = input.split(|&byte| byte == b'\n').take(8).collect();
    [Schemas::Enveloped(Envelopes::new(true)), Schemas::Inferred].map(|schemas| {
        let together = convert(&schemas, &lines);
        let alone: Vec<_> = lines.chunks(1).flat_map(|one| convert(&schemas, one)).collect();
        assert!(together == alone, "a record's row depends on its neighbours");
        together.len()
    })
}

/// In the order of the records, the row of each that is not rejected.
fn convert(schemas: &Schemas, payloads: &[&[u8]]) -> Vec<Value> {
    let mut records = RecordsBuilder::new("t".into(), payloads.len());
    for (payload, offset) in payloads.iter().zip(0..) {
        records.push(Record::new(0, offset, Some(payload)), []);
    }
    let records = records.finish();
    let mut converter = JsonConverter::new(Part::Value, schemas.clone());
    let (mut next, mut rows, mut rejected) = (0, Vec::new(), Vec::new());
    while next < records.len() {
        let converted = converter.convert(&records, next..records.len(), &mut rejected);
        let converted = converted.expect("bad records are only rejected");
        for batch in &converted.batches {
            let values = StructArray::from(batch.values().clone());
            values.to_data().validate_full().expect("it is valid");
            let indexes = batch.indexes().iter().enumerate();
            rows.extend(indexes.map(|(row, &index)| (index, Value::of(&values, row))));
        }
        next = converted.end;
    }
    assert_eq!(rows.len() + rejected.len(), records.len(), "each is either taken or rejected");
    rows.sort_by_key(|(index, _)| *index);
    rows.into_iter().map(|(_, row)| row).collect()
}

#[test]
fn the_target_reaches_its_parser() {
    let enveloped = r#"{"schema":{"type":"int32"},"payload":1}"#;
    assert_eq!(records(format!("{enveloped}\n{{\"a\":1}}\n{{\"a\":").as_bytes()), [1, 2]);
}

#[test]
fn records_may_share_the_order_of_their_members() {
    let lines = [r#"{"a":[{"x":1,"y":2}],"b":3}"#, r#"{"b":4,"a":[{"y":5,"x":6}]}"#];
    assert_eq!(records(lines.join("\n").as_bytes()), [0, 2]);
}
