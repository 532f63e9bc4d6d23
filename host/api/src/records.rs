//! Records as the source delivers them: bytes, and where they came from.

use std::ops::Range;
use std::sync::Arc;

use crate::internal::Arrival;
use crate::{Exchange, Partition};

/// The half of a record that a converter reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// The record's key.
    Key,
    /// The record's value.
    Value,
}

/// One record, as a source adds it to a [`RecordsBuilder`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The number of its partition.
    pub partition: i32,
    /// Its offset in that partition.
    pub offset: i64,
    /// Its timestamp, in milliseconds since 1970.
    pub timestamp: Option<i64>,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value; a tombstone has none.
    pub value: Option<&'a [u8]>,
}

impl<'a> Record<'a> {
    /// Makes a record with no key and no timestamp.
    pub fn new(partition: i32, offset: i64, value: Option<&'a [u8]>) -> Self {
        Self { partition, offset, timestamp: None, key: None, value }
    }
}

/// Position, timestamp and headers of the records that one fetch took from one topic.
///
/// A record's *index* here identifies it all along the chain.
#[derive(Debug, Default)]
pub struct Origins {
    topic: Arc<str>,
    partitions: Vec<i32>,
    offsets: Vec<i64>,
    timestamps: Vec<Option<i64>>,
    key_hashes: Vec<u64>,
    /// In the order of their records.
    headers: Vec<Header>,
    header_bytes: Vec<u8>,
    arrival: Option<Arrival>,
}

#[derive(Debug)]
struct Header {
    record: usize,
    name: Range<usize>,
    value: Option<Range<usize>>,
}

impl Origins {
    /// The topic's name in the source.
    pub fn topic(&self) -> &Arc<str> {
        &self.topic
    }

    /// The partition number of each record.
    pub fn partitions(&self) -> &[i32] {
        &self.partitions
    }

    /// The offset of each record. Within a partition they rise.
    pub fn offsets(&self) -> &[i64] {
        &self.offsets
    }

    /// The timestamp of each record, in milliseconds since 1970.
    pub fn timestamps(&self) -> &[Option<i64>] {
        &self.timestamps
    }

    /// The partition of one record.
    pub fn partition(&self, index: usize) -> Partition {
        Partition::new(self.topic.clone(), self.partitions[index])
    }

    /// Set if the records have come through the repartition topic. A sink must then go by its
    /// offsets there to tell which of them it has.
    #[doc(hidden)]
    pub fn arrival(&self) -> Option<&Arrival> {
        self.arrival.as_ref()
    }

    /// A hash of one record's key, or of its partition if it has no key.
    pub(crate) fn key_hash(&self, index: usize) -> u64 {
        self.key_hashes[index]
    }

    /// The names and values of one record's headers, in order.
    pub fn headers(&self, index: usize) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let first = self.headers.partition_point(|header| header.record < index);
        let bytes = |range: &Range<usize>| &self.header_bytes[range.clone()];
        self.headers[first..]
            .iter()
            .take_while(move |header| header.record == index)
            .map(move |header| (bytes(&header.name), header.value.as_ref().map(bytes)))
    }

    /// The value of a record's last header of that name.
    pub fn header(&self, index: usize, name: &str) -> Option<&[u8]> {
        let named = self.headers(index).filter(|(found, _)| *found == name.as_bytes());
        named.last()?.1
    }
}

/// The records that one fetch took from one topic. Keys and values stay in the source's buffers.
#[derive(Debug)]
pub struct Records<'a> {
    origins: Arc<Origins>,
    keys: Vec<Option<&'a [u8]>>,
    values: Vec<Option<&'a [u8]>>,
}

impl<'a> Records<'a> {
    /// The number of records.
    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Whether there are no records.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Where the records came from.
    pub fn origins(&self) -> &Arc<Origins> {
        &self.origins
    }

    /// The key or the value of each record.
    pub fn payloads(&self, part: Part) -> &[Option<&'a [u8]>] {
        match part {
            Part::Key => &self.keys,
            Part::Value => &self.values,
        }
    }
}

/// Gathers [`Records`].
#[derive(Debug)]
pub struct RecordsBuilder<'a> {
    origins: Origins,
    keys: Vec<Option<&'a [u8]>>,
    values: Vec<Option<&'a [u8]>>,
}

impl<'a> RecordsBuilder<'a> {
    /// Starts an empty list with room for `capacity` records.
    pub fn new(topic: Arc<str>, capacity: usize) -> Self {
        let origins = Origins {
            topic,
            partitions: Vec::with_capacity(capacity),
            offsets: Vec::with_capacity(capacity),
            timestamps: Vec::with_capacity(capacity),
            key_hashes: Vec::with_capacity(capacity),
            ..Origins::default()
        };
        Self { origins, keys: Vec::with_capacity(capacity), values: Vec::with_capacity(capacity) }
    }

    /// Adds a record with its headers.
    #[inline]
    pub fn push<'h>(
        &mut self,
        record: Record<'a>,
        headers: impl IntoIterator<Item = (&'h [u8], Option<&'h [u8]>)>,
    ) {
        for (name, value) in headers {
            let header = Header {
                record: self.values.len(),
                name: self.store(name),
                value: value.map(|value| self.store(value)),
            };
            self.origins.headers.push(header);
        }
        self.origins.partitions.push(record.partition);
        self.origins.offsets.push(record.offset);
        self.origins.timestamps.push(record.timestamp);
        self.origins.key_hashes.push(record.key.map_or(record.partition as u64, Exchange::hash));
        self.keys.push(record.key);
        self.values.push(record.value);
    }

    /// Ends the list.
    pub fn finish(self) -> Records<'a> {
        Records { origins: Arc::new(self.origins), keys: self.keys, values: self.values }
    }

    /// Ends a list of records that have come through the repartition topic.
    #[doc(hidden)]
    pub fn arrive(mut self, arrival: Arrival) -> Records<'a> {
        self.origins.arrival = Some(arrival);
        self.finish()
    }

    fn store(&mut self, bytes: &[u8]) -> Range<usize> {
        let start = self.origins.header_bytes.len();
        self.origins.header_bytes.extend_from_slice(bytes);
        start..self.origins.header_bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_header_of_a_name_wins_and_stays_with_its_record() {
        let mut builder = RecordsBuilder::new("t".into(), 3);
        builder.push(Record::new(0, 0, None), []);
        let twice: [(&[u8], Option<&[u8]>); 2] = [(b"h", Some(b"1")), (b"h", Some(b"2"))];
        builder.push(Record::new(0, 1, None), twice);
        builder.push(Record::new(0, 2, None), [(b"other".as_slice(), None)]);
        let records = builder.finish();

        let found: Vec<_> = (0..3).map(|index| records.origins().header(index, "h")).collect();
        assert_eq!(found, [None, Some(b"2".as_slice()), None]);
    }
}
