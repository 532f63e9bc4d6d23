//! The entries of a range of keys, packed so that they fill one page of the store.
//!
//! A row of the store for each key would cost more than all the rest of an upsert.

use frazil_iceberg_table::RowKey;

use crate::upsert::{NO_VERSION, RowPlace};

/// What SQLite keeps within a page of 4 KiB.
const MAX_BYTES: usize = 4050;

/// A row of a key, or the version that a deleted key had.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Entry {
    pub key: RowKey,
    /// For a deleted key there is no file, and the row is the time of its death in seconds.
    pub place: RowPlace,
    pub version: i64,
}

impl Entry {
    pub(crate) fn deleted(key: RowKey, version: i64, time_ms: i64) -> Self {
        Self {
            key,
            version,
            place: RowPlace { row: (time_ms / 1000 + 1) as u32, ..RowPlace::NOWHERE },
        }
    }

    /// A deleted key's version stays beside its new row, since a rollback may take that away again.
    pub(super) fn outlasts(&self, new: &Self) -> bool {
        !self.place.is_in_a_file() && new.place.is_in_a_file()
    }

    /// Whether it is for a deleted key whose version counts, given the earliest time that does.
    pub(super) fn is_remembered(&self, since_ms: i64) -> bool {
        self.version != NO_VERSION && i64::from(self.place.row) * 1000 >= since_ms
    }
}

/// The number that orders the buckets of the store.
pub(super) fn rank(key: RowKey) -> i64 {
    (key.0 >> 1).cast_signed()
}

#[derive(Clone, Copy)]
pub(super) struct Packing {
    pub has_versions: bool,
}

impl Packing {
    pub(super) fn entry_bytes(self) -> usize {
        if self.has_versions { 32 } else { 24 }
    }

    /// Cuts sorted entries into the fewest buckets of about one size. No rank is in two of them.
    pub(super) fn split(self, mut entries: &[Entry]) -> impl Iterator<Item = &[Entry]> {
        let buckets = entries.len().div_ceil(MAX_BYTES / self.entry_bytes()).max(1);
        let size = entries.len().div_ceil(buckets);
        std::iter::from_fn(move || {
            let last = rank(entries[..size.min(entries.len())].last()?.key);
            entries.split_off(..entries.partition_point(|entry| rank(entry.key) <= last))
        })
    }

    /// The entries, and then their checksum.
    pub(super) fn pack(self, entries: &[Entry], bytes: &mut Vec<u8>) {
        bytes.clear();
        bytes.resize(entries.len() * self.entry_bytes(), 0);
        for (entry, bytes) in entries.iter().zip(bytes.chunks_exact_mut(self.entry_bytes())) {
            let place = u64::from(entry.place.file) << 32 | u64::from(entry.place.row);
            let words = [entry.key.0, entry.key.1, place, entry.version.cast_unsigned()];
            for (word, bytes) in words.into_iter().zip(bytes.as_chunks_mut().0) {
                *bytes = word.to_le_bytes();
            }
        }
        bytes.extend(crc32fast::hash(bytes).to_le_bytes());
    }

    /// Adds the entries to a list. Gives none if the bytes are damaged.
    pub(super) fn unpack(self, bytes: &[u8], entries: &mut Vec<Entry>) -> Option<()> {
        let (words, _) = checked(bytes)?.as_chunks();
        entries.extend(words.chunks_exact(self.entry_bytes() / 8).map(|words| {
            let word = |at: usize| u64::from_le_bytes(words[at]);
            Entry {
                key: RowKey(word(0), word(1)),
                place: RowPlace { file: (word(2) >> 32) as u32, row: word(2) as u32 },
                version: if self.has_versions { word(3).cast_signed() } else { NO_VERSION },
            }
        }));
        Some(())
    }
}

/// The bytes before a checksum, if it is theirs.
pub(super) fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (body, checksum) = bytes.split_last_chunk()?;
    (crc32fast::hash(body).to_le_bytes() == *checksum).then_some(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_keep_their_entries_and_never_part_a_key() {
        let packing = Packing { has_versions: true };
        let entry = |n: u64| Entry::deleted(RowKey(n / 50 * 2, n), -(n as i64), 0);
        let entries = (0..1000).map(entry).collect::<Vec<_>>();
        let mut read = Vec::new();
        for bucket in packing.split(&entries) {
            let mut bytes = Vec::new();
            packing.pack(bucket, &mut bytes);
            assert!(bucket.len() % 50 == 0 && packing.unpack(&bytes[1..], &mut read).is_none());
            packing.unpack(&bytes, &mut read).unwrap();
        }
        assert_eq!(read, entries);
    }
}
