//! Sorts a fetch's records by writer schema, into one batch for each.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use frazil_api::{Batch, Converted, Converter, Error, ErrorKind, Part, Records, Rejects, Result};

use crate::decode::{Decoder, Utf8Check};
use crate::framing::{self, SchemaId};
use crate::schema::Schema;

/// One call stops at the record that takes its batches past this size.
const MAX_BATCH_BYTES: usize = 32 << 20;
const MAX_DECODERS: usize = 1000;

pub(crate) struct AvroConverter<L> {
    part: Part,
    look_up: L,
    groups: BTreeMap<SchemaId, Group>,
}

/// The records of one schema.
struct Group {
    decoder: Decoder,
    indexes: Vec<u32>,
}

impl<L: Fn(SchemaId) -> Result<Arc<Schema>> + Send> AvroConverter<L> {
    pub(crate) fn new(part: Part, look_up: L) -> Self {
        Self { part, look_up, groups: BTreeMap::new() }
    }

    /// Appends records to their groups, and returns the index after the last one handled.
    fn gather(
        &mut self,
        records: &Records<'_>,
        range: Range<usize>,
        utf8: Utf8Check,
        rejected: &mut Vec<(usize, Error)>,
    ) -> Result<usize> {
        let payloads = records.payloads(self.part);
        let origins = records.origins();
        let header_name = framing::header_name(self.part);
        let mut spent = 0;
        for index in range.clone() {
            if spent >= MAX_BATCH_BYTES {
                return Ok(index);
            }
            let Some(payload) = payloads[index] else { continue };
            let framed = framing::unframe(payload, origins.header(index, header_name));
            let appended = framed.and_then(|(id, datum)| {
                let group = self.group(id)?;
                group.decoder.append(datum, utf8, &mut spent).map_err(|error| error.context(id))?;
                group.indexes.push(index as u32);
                Ok(())
            });
            match appended {
                Err(error) if error.kind() == ErrorKind::Record => rejected.push((index, error)),
                other => other?,
            }
        }
        Ok(range.end)
    }

    #[inline]
    fn group(&mut self, id: SchemaId) -> Result<&mut Group> {
        Ok(match self.groups.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let decoder = Decoder::new(&(self.look_up)(id)?, id).map_err(|e| e.context(id))?;
                new.insert(Group { decoder, indexes: Vec::new() })
            }
        })
    }

    /// Empties every group, even after an error. Batches come in the order of their first records.
    fn drain(&mut self, records: &Records<'_>) -> Result<Vec<Batch>> {
        let used = self.groups.values_mut().filter(|group| !group.indexes.is_empty());
        let batches: Vec<Result<Batch>> = used
            .map(|group| {
                let indexes = take(&mut group.indexes);
                Batch::new(records.origins().clone(), indexes, group.decoder.finish()?)
            })
            .collect();
        let mut batches: Vec<Batch> = batches.into_iter().collect::<Result<_>>()?;
        batches.sort_by_key(|batch| batch.indexes()[0]);
        Ok(batches)
    }
}

impl<L: Fn(SchemaId) -> Result<Arc<Schema>> + Send> Converter for AvroConverter<L> {
    fn convert(
        &mut self,
        records: &Records<'_>,
        range: Range<usize>,
        rejects: &mut dyn Rejects,
    ) -> Result<Converted> {
        if self.groups.len() > MAX_DECODERS {
            self.groups.clear();
        }
        let mut utf8 = Utf8Check::PerBatch;
        loop {
            let mut rejected = Vec::new();
            let end = self.gather(records, range.clone(), utf8, &mut rejected);
            let batches = self.drain(records);
            let end = end?;
            if batches.is_err() && utf8 == Utf8Check::PerBatch {
                // Some string is not UTF-8. Only a slower pass can tell whose.
                utf8 = Utf8Check::PerString;
                continue;
            }
            for (index, reason) in rejected {
                rejects.reject(index, reason)?;
            }
            return Ok(Converted::new(batches?, end));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use frazil_api::{Record, RecordsBuilder};

    use super::*;

    fn look_up(id: SchemaId) -> Result<Arc<Schema>> {
        let text = match id {
            SchemaId::Number(1) => r#""long""#,
            SchemaId::Number(2) => r#""string""#,
            SchemaId::Number(3) => r#"["null", {"type": "fixed", "name": "f", "size": 1048576}]"#,
            _ => return Err(Error::record("unknown")),
        };
        Ok(Arc::new(Schema::parse(text, &[]).unwrap()))
    }

    fn records<'a>(payloads: impl IntoIterator<Item = Option<&'a [u8]>>) -> Records<'a> {
        let mut builder = RecordsBuilder::new("t".into(), 0);
        for (offset, payload) in payloads.into_iter().enumerate() {
            builder.push(Record::new(0, offset as i64, payload), []);
        }
        builder.finish()
    }

    const LONG: Option<&[u8]> = Some(&[0, 0, 0, 0, 1, 2]);
    const TEXT: Option<&[u8]> = Some(&[0, 0, 0, 0, 2, 2, b'a']);

    #[test]
    fn interleaved_schemas_give_one_batch_each() {
        let records = records([TEXT, LONG].repeat(500));
        let converted =
            AvroConverter::new(Part::Value, look_up).convert(&records, 0..1000, &mut vec![]);
        let shapes: Vec<_> =
            converted.unwrap().batches.iter().map(|b| (b.indexes()[0], b.len())).collect();
        assert_eq!(shapes, [(0, 500), (1, 500)]);
    }

    #[test]
    fn bad_records_are_named_and_their_neighbours_kept() {
        // Each half of `é` is a record of its own, so the column as a whole is valid UTF-8.
        let first_half = [0, 0, 0, 0, 2, 2, 0xc3];
        let second_half = [0, 0, 0, 0, 2, 2, 0xa9];
        let unknown = [0, 0, 0, 0, 9];
        let records =
            records([TEXT, Some(&first_half[..]), Some(&second_half), None, Some(&unknown), TEXT]);
        let mut rejected = Vec::new();
        let converted = AvroConverter::new(Part::Value, look_up)
            .convert(&records, 0..6, &mut rejected)
            .unwrap();

        assert_eq!(converted.batches[0].indexes(), [0, 5]);
        let indexes: Vec<usize> = rejected.iter().map(|(index, _)| *index).collect();
        assert_eq!(indexes, [1, 2, 4]);
        assert_eq!(rejected[0].1.to_string(), "schema id 2: field value: the string is not UTF-8");
    }

    #[test]
    fn an_outage_rejects_nothing_and_leaves_no_rows_behind() {
        let is_down = AtomicBool::new(true);
        let mut converter = AvroConverter::new(Part::Value, |id| match id {
            SchemaId::Number(2) if is_down.load(Ordering::Relaxed) => Err(Error::retry("down")),
            id => look_up(id),
        });
        let records = records([LONG, TEXT]);
        let mut rejected = Vec::new();
        let error = converter.convert(&records, 0..2, &mut rejected).unwrap_err();
        assert_eq!((error.kind(), rejected.len()), (ErrorKind::Retry, 0));

        is_down.store(false, Ordering::Relaxed);
        let batches = converter.convert(&records, 0..2, &mut rejected).unwrap().batches;
        assert_eq!(batches.iter().map(Batch::len).collect::<Vec<_>>(), [1, 1]);
    }

    #[test]
    fn small_records_that_decode_large_are_taken_a_few_at_a_time() {
        let records = records([Some(&[0, 0, 0, 0, 3, 0][..]); 5000]);
        let converted =
            AvroConverter::new(Part::Value, look_up).convert(&records, 0..5000, &mut vec![]);
        assert_eq!(converted.unwrap().end, 32);
    }
}
