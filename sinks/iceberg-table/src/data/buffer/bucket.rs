//! The rows of a buffer that are in memory. They stay in the batches that they came in.

use arrow_array::RecordBatch;
use arrow_row::Rows;
use arrow_select::interleave::interleave_record_batch;

use super::sizes::RowSizes;
use super::{SLICE_BYTES, Slice, Sorted};
use crate::Result;
use crate::data::Layout;

/// The bytes of a sort key that an entry holds itself.
const PREFIX_BYTES: usize = 12;
/// The headers of an array's buffers, and their rounding.
const UNREPORTED_BYTES_PER_ARRAY: usize = 256;

#[derive(Default)]
pub(super) struct Bucket {
    slices: Vec<Slice>,
    /// With what sorting them will take.
    memory_size: usize,
}

/// One row. Most comparisons end at the prefix, which is its partition and the start of its key.
#[derive(Clone, Copy)]
struct Entry {
    prefix: [u64; 2],
    slice: u32,
    row: u32,
}

impl Bucket {
    pub(super) fn push(&mut self, slice: Slice, layout: &Layout) -> Result<()> {
        let keys = layout.sorter.as_ref().map_or(Ok(0), |sorter| sorter.key_bytes(&slice.rows))?;
        let per_row = size_of::<u32>() + size_of::<Entry>();
        self.memory_size += slice.rows.num_columns() * UNREPORTED_BYTES_PER_ARRAY;
        self.memory_size +=
            slice.rows.get_array_memory_size() + slice.rows.num_rows() * per_row + keys;
        self.slices.push(slice);
        Ok(())
    }

    pub(super) fn memory_size(&self) -> usize {
        self.memory_size
    }

    pub(super) fn into_slices(self) -> Vec<Slice> {
        self.slices
    }

    pub(super) fn sorted(&self, layout: &Layout) -> Result<Sorted<'_>> {
        // A slice that is large would make a run's frame too large to merge in little memory.
        let is_ready = |slice: &Slice| {
            slice.only_partition().is_some()
                && slice.rows.get_array_memory_size() <= 2 * SLICE_BYTES
        };
        if layout.sorter.is_none() && self.slices.iter().all(is_ready) {
            let mut slices: Vec<&Slice> = self.slices.iter().collect();
            slices.sort_by_key(|slice| slice.partitions[0]);
            return Ok(Box::new(slices.into_iter().cloned().map(Ok)));
        }
        let entries = self.entries(layout)?;
        let batches: Vec<&RecordBatch> = self.slices.iter().map(|slice| &slice.rows).collect();
        let sizes: Vec<RowSizes> = batches.iter().map(|rows| RowSizes::of(rows)).collect();
        let mut start = 0;
        Ok(Box::new(std::iter::from_fn(move || {
            let mut bytes = 0;
            let fitting = entries[start..].iter().take_while(|entry| {
                let has_room = bytes < SLICE_BYTES;
                bytes += sizes[entry.slice as usize].get(entry.row as usize);
                has_room
            });
            let chosen = &entries[start..start + fitting.count()];
            start += chosen.len();
            (!chosen.is_empty()).then(|| gather(&batches, chosen))
        })))
    }

    fn entries(&self, layout: &Layout) -> Result<Vec<Entry>> {
        let mut entries = Vec::with_capacity(self.slices.iter().map(|s| s.rows.num_rows()).sum());
        let (mut all_keys, mut longest) = (Vec::<Rows>::new(), 0);
        for (number, slice) in (0..).zip(&self.slices) {
            let keys = layout.sort_keys(&slice.rows)?;
            for (row, partition) in (0..).zip(slice.partitions.iter()) {
                let key = keys.as_ref().map_or(&[][..], |keys| keys.row(row as usize).data());
                let mut prefix = [0; 4 + PREFIX_BYTES];
                let length = key.len().min(PREFIX_BYTES);
                prefix[..4].copy_from_slice(&partition.to_be_bytes());
                prefix[4..4 + length].copy_from_slice(&key[..length]);
                let prefix = u128::from_be_bytes(prefix);
                entries.push(Entry {
                    prefix: [(prefix >> 64) as u64, prefix as u64],
                    slice: number,
                    row,
                });
                longest = longest.max(key.len());
            }
            all_keys.extend(keys);
        }
        let arrival = |entry: &Entry| (entry.slice, entry.row);
        if longest <= PREFIX_BYTES {
            entries
                .sort_unstable_by_key(|entry| (entry.prefix[0], entry.prefix[1], arrival(entry)));
        } else {
            let key = |entry: &Entry| all_keys[entry.slice as usize].row(entry.row as usize);
            entries.sort_unstable_by(|a, b| {
                a.prefix
                    .cmp(&b.prefix)
                    .then_with(|| (key(a), arrival(a)).cmp(&(key(b), arrival(b))))
            });
        }
        Ok(entries)
    }
}

fn gather(batches: &[&RecordBatch], entries: &[Entry]) -> Result<Slice> {
    // Arrow's cost rises with the number of batches that it is given, so it gets only those in use.
    let mut used = Vec::new();
    let mut places = vec![usize::MAX; batches.len()];
    let picks = entries.iter().map(|entry| {
        let place = &mut places[entry.slice as usize];
        if *place == usize::MAX {
            *place = used.len();
            used.push(batches[entry.slice as usize]);
        }
        (*place, entry.row as usize)
    });
    let picks: Vec<(usize, usize)> = picks.collect();
    let partitions = entries.iter().map(|entry| (entry.prefix[0] >> 32) as u32).collect();
    Ok(Slice { rows: interleave_record_batch(&used, &picks)?, partitions })
}
