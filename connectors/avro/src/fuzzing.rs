//! What the fuzz targets run. Each gives the number of things that it has accepted.

use std::sync::Arc;

use arrow_array::Array;
use frazil_api::{Converter, Part, Record, RecordsBuilder};

use crate::converter::AvroConverter;
use crate::decode::Decoder;
use crate::framing::{SchemaId, header_name};
use crate::schema::Schema;

const PREFIX: [u8; 5] = [0, 0, 0, 0, 1];

/// The first line is a schema, and the others are those that it refers to.
pub fn schema(input: &[u8]) -> usize {
    let text = String::from_utf8_lossy(input);
    let (root, others) = text.split_once('\n').unwrap_or((&text, ""));
    let parsed = Schema::parse(root, &others.lines().map(str::to_owned).collect::<Vec<_>>());
    parsed.is_ok_and(|own| Decoder::new(&own.into(), SchemaId::Number(1)).is_ok()).into()
}

/// The first line is a schema. Records follow, each after a byte with its length. A bad one must not
/// harm its neighbours.
pub fn datums(input: &[u8]) -> usize {
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let Ok(schema) = Schema::parse(&text, &[]).map(Arc::new) else { return 0 };
    let mut rest = parts.next().unwrap_or_default();
    let datums = std::iter::from_fn(|| {
        let length = usize::from(*rest.split_off_first()?);
        rest.split_off(..length.min(rest.len()))
    });
    let payloads: Vec<Vec<u8>> = datums.take(8).map(|datum| [&PREFIX, datum].concat()).collect();
    let together = convert(&schema, &payloads, None);
    let alone: Vec<_> = payloads.chunks(1).flat_map(|one| convert(&schema, one, None)).collect();
    assert!(together == alone, "a record's row depends on its neighbours");
    together.len()
}

/// A header that names the schema, unless it is empty, and after a line break a record of one text.
pub fn framing(input: &[u8]) -> usize {
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    let header = parts.next().filter(|own| !own.is_empty());
    let payload = parts.next().unwrap_or_default();
    let schema = Schema::parse(r#""string""#, &[]).expect("it is a schema");
    convert(&schema.into(), &[payload.to_vec()], header).len()
}

/// The row of each record that is not rejected.
fn convert(
    schema: &Arc<Schema>,
    payloads: &[Vec<u8>],
    header: Option<&[u8]>,
) -> Vec<arrow_array::RecordBatch> {
    let mut records = RecordsBuilder::new("t".into(), payloads.len());
    for (payload, offset) in payloads.iter().zip(0..) {
        let header = header.map(|value| (header_name(Part::Value).as_bytes(), Some(value)));
        records.push(Record::new(0, offset, Some(payload)), header);
    }
    let records = records.finish();
    let mut converter = AvroConverter::new(Part::Value, |_| Ok(schema.clone()));
    let mut next = 0;
    let mut rows = Vec::new();
    let mut rejected = Vec::new();
    while next < records.len() {
        let converted = converter.convert(&records, next..records.len(), &mut rejected);
        let converted = converted.expect("bad records are only rejected");
        for batch in &converted.batches {
            batch
                .values()
                .columns()
                .iter()
                .for_each(|column| column.to_data().validate_full().expect("it is valid"));
            rows.extend((0..batch.len()).map(|row| batch.values().slice(row, 1)));
        }
        next = converted.end;
    }
    assert_eq!(rows.len() + rejected.len(), records.len(), "each is either taken or rejected");
    rows
}

#[test]
fn the_targets_reach_their_parsers() {
    assert_eq!(
        [schema(b"[\"A\"]\n{\"type\":\"fixed\",\"name\":\"A\",\"size\":1}"), schema(b"[\"A\"]")],
        [1, 0]
    );
    assert_eq!(datums(b"\"string\"\n\x02\x02a\x02\x04a\x02\x02\xff\x01\x00"), 2);
    assert_eq!(
        [framing(b"\n\0\0\0\0\x01\x02a"), framing(b"\0\0\0\0\x01\n\x02a"), framing(b"\n\x02a")],
        [1, 1, 0]
    );
}
