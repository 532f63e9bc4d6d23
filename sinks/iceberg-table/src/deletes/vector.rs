//! Deletion vectors, and the Puffin file around them.

use roaring::{RoaringBitmap, RoaringTreemap};
use serde_json::{Value, json};

use crate::{Error, Result};

const PUFFIN_MAGIC: &[u8] = b"PFA1";
const VECTOR_MAGIC: &[u8] = &[0xd1, 0xd3, 0x39, 0x64];
/// The field id of a row's position.
const POSITION_ID: i32 = 2_147_483_645;

/// A Puffin file in the making.
pub(super) struct Puffin {
    bytes: Vec<u8>,
    blobs: Vec<Value>,
}

impl Puffin {
    pub(super) fn new() -> Self {
        Self { bytes: PUFFIN_MAGIC.into(), blobs: Vec::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Adds the vector of a data file, and returns its offset and length.
    pub(super) fn add(&mut self, data_file: &str, positions: &RoaringBitmap) -> (i64, i64) {
        let mut body = VECTOR_MAGIC.to_vec();
        let mut positions = positions.clone();
        let cardinality = positions.len().to_string();
        positions.optimize();
        let wide = RoaringTreemap::from_bitmaps([(0, positions)]);
        wide.serialize_into(&mut body).expect("a vector takes all that is written to it");

        let offset = self.bytes.len();
        self.bytes.extend((body.len() as u32).to_be_bytes());
        self.bytes.extend_from_slice(&body);
        self.bytes.extend(crc32fast::hash(&body).to_be_bytes());
        let length = self.bytes.len() - offset;
        self.blobs.push(json!({
            "type": "deletion-vector-v1",
            "fields": [POSITION_ID],
            "snapshot-id": -1,
            "sequence-number": -1,
            "offset": offset,
            "length": length,
            "properties": {"referenced-data-file": data_file, "cardinality": cardinality},
        }));
        (offset as i64, length as i64)
    }

    pub(super) fn finish(self) -> Vec<u8> {
        let properties = json!({"created-by": format!("frazil {}", env!("CARGO_PKG_VERSION"))});
        let footer = json!({"blobs": self.blobs, "properties": properties}).to_string();
        let size = (footer.len() as u32).to_le_bytes();
        let flags = [0; 4];
        [&self.bytes, PUFFIN_MAGIC, footer.as_bytes(), &size, &flags, PUFFIN_MAGIC].concat()
    }
}

/// The positions in a blob that fit into 32 bits.
pub(super) fn parse(blob: &[u8]) -> Result<RoaringBitmap> {
    let checked = blob.get(4..).and_then(<[u8]>::split_last_chunk).and_then(|(body, checksum)| {
        body.strip_prefix(VECTOR_MAGIC).filter(|_| crc32fast::hash(body).to_be_bytes() == *checksum)
    });
    let wide = checked.and_then(|vector| RoaringTreemap::deserialize_from(vector).ok());
    let wide = wide.ok_or_else(|| Error::invalid("its deletion vector is damaged"))?;
    let low = wide.bitmaps().find(|(high, _)| *high == 0);
    Ok(low.map(|(_, positions)| positions.clone()).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_is_read_back_unless_any_byte_of_it_is_damaged() {
        let mut puffin = Puffin::new();
        let positions = (5..900).chain([70_000]).collect();
        let (offset, length) = puffin.add("a.parquet", &positions);
        let blob = &puffin.finish()[offset as usize..][..length as usize];
        assert_eq!(parse(blob).unwrap(), positions);
        for at in 4..blob.len() {
            let mut damaged = blob.to_vec();
            damaged[at] ^= 1;
            assert!(parse(&damaged).is_err() && parse(&blob[..at]).is_err());
        }
    }
}
