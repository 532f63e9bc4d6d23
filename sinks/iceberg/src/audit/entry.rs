//! What an audit keeps of one record or one row.

use arrow_array::RecordBatch;
use frazil_api::{Error, Result};
use frazil_iceberg_table::RowKey;
use uuid::Uuid;

/// The hash of a cell whose value is not known. No value has it.
pub(super) const UNKNOWN: u64 = 0;

/// Its stored form sorts by table and key. The records of a key come first, each partition's in order.
#[derive(Clone, Debug, Default)]
pub(super) struct Entry {
    pub table: u32,
    /// In a table without keys, the hash of the whole row.
    pub key: RowKey,
    /// The number of its partition, or of a row's file.
    pub source: u32,
    /// Its offset, or its position in that file.
    pub at: i64,
    pub kind: Kind,
    /// Whether the record has a dead letter, so that it may have been rejected in its day.
    pub is_lettered: bool,
    /// Whether the offsets have jumped over the record, or its letter may be for another table.
    pub is_in_doubt: bool,
    pub version: i64,
    /// A hash for each column. In a table without keys, only their last 16 bits are kept.
    pub cells: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Kind {
    /// A record that has a row.
    #[default]
    Write,
    Delete,
    /// A row that the table has.
    Stored,
}

impl Entry {
    pub(super) fn write(&self, is_keyed: bool, to: &mut Vec<u8>) {
        to.extend(self.table.to_be_bytes());
        to.extend(self.key.to_bytes());
        to.push((self.kind == Kind::Stored).into());
        to.extend(self.source.to_be_bytes());
        to.extend(self.at.to_be_bytes());
        let flags = [self.kind == Kind::Delete, self.is_lettered, self.is_in_doubt, is_keyed];
        to.push(flags.into_iter().rev().fold(0, |all, flag| all << 1 | u8::from(flag)));
        to.extend(is_keyed.then_some(self.version.to_le_bytes()).into_iter().flatten());
        self.cells.iter().for_each(|cell| to.extend(&cell.to_le_bytes()[..width(is_keyed)]));
    }

    pub(super) fn read(mut bytes: &[u8]) -> Option<Self> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        let bytes = &mut bytes;
        let table = u32::from_be_bytes(take(bytes)?);
        let key = RowKey::from_bytes(take(bytes)?);
        let is_stored = take(bytes)? == [1];
        let source = u32::from_be_bytes(take(bytes)?);
        let at = i64::from_be_bytes(take(bytes)?);
        let [flags] = take(bytes)?;
        let [is_delete, is_lettered, is_in_doubt, is_keyed] =
            [1, 2, 4, 8].map(|bit| flags & bit != 0);
        let version = if is_keyed { i64::from_le_bytes(take(bytes)?) } else { 0 };
        let cells = bytes
            .chunks(width(is_keyed))
            .map(|cell| cell.iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte)));
        let kind = match (is_stored, is_delete) {
            (true, _) => Kind::Stored,
            (_, true) => Kind::Delete,
            _ => Kind::Write,
        };
        Some(Self {
            table,
            key,
            source,
            at,
            kind,
            is_lettered,
            is_in_doubt,
            version,
            cells: cells.collect(),
        })
    }
}

fn width(is_keyed: bool) -> usize {
    if is_keyed { size_of::<u64>() } else { size_of::<u16>() }
}

/// The hashes of a batch's values, by column and row.
pub(super) struct Hashes(Vec<Vec<RowKey>>);

impl Hashes {
    pub(super) fn of(rows: &RecordBatch) -> Result<Self> {
        // Each column has a hash function of its own, so that their sum can stand for the row.
        let columns = rows.columns().iter().zip(0..).map(|(column, number)| {
            RowKey::of_rows(Uuid::from_u128(number), std::slice::from_ref(column))
        });
        Ok(Self(columns.collect::<Result<_, _>>().map_err(Error::fatal)?))
    }

    pub(super) fn of_row(&self, row: usize) -> RowKey {
        let add = |sum: RowKey, cell: RowKey| {
            RowKey(sum.0.wrapping_add(cell.0), sum.1.wrapping_add(cell.1))
        };
        self.0.iter().map(|column| column[row]).fold(RowKey::default(), add)
    }

    pub(super) fn cells(&self, row: usize) -> Vec<u64> {
        self.0.iter().map(|column| column[row].0.max(UNKNOWN + 1)).collect()
    }
}
