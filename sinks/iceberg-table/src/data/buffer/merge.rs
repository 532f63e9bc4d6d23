//! The k-way merge of sorted rows.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use arrow_array::RecordBatch;
use arrow_row::Rows;
use arrow_select::interleave::interleave_record_batch;
use fail::fail_point;

use super::sizes::RowSizes;
use super::{SLICE_BYTES, Slice, Sorted};
use crate::Result;
use crate::data::Layout;

/// Of rows that tie, those of an earlier source come first.
pub(super) fn merge<'a>(mut sources: Vec<Sorted<'a>>, layout: &'a Layout) -> Result<Sorted<'a>> {
    if sources.len() == 1 {
        return Ok(sources.remove(0));
    }
    let mut heap = BinaryHeap::new();
    for (rank, source) in sources.iter_mut().enumerate() {
        heap.extend(Cursor::next(source, rank, layout)?);
    }
    let mut merge = Merge { sources, heap, layout, slices: 0 };
    Ok(Box::new(std::iter::from_fn(move || merge.next().transpose())))
}

struct Merge<'a> {
    sources: Vec<Sorted<'a>>,
    heap: BinaryHeap<Box<Cursor>>,
    layout: &'a Layout,
    /// The number passed on so far.
    slices: usize,
}

/// The next row of one source.
struct Cursor {
    rank: usize,
    slice: Slice,
    keys: Option<Rows>,
    row: usize,
    sizes: RowSizes,
    /// The merged slice that last took rows of this one, and this one's place among its batches.
    place: Option<(usize, usize)>,
}

impl Merge<'_> {
    fn next(&mut self) -> Result<Option<Slice>> {
        let mut batches = Vec::new();
        let mut picks = Vec::new();
        let mut partitions = Vec::new();
        let mut bytes = 0;
        while let Some(mut cursor) = self.heap.peek_mut().filter(|_| bytes < SLICE_BYTES) {
            let place = match cursor.place {
                Some((slice, place)) if slice == self.slices => place,
                _ => {
                    batches.push(cursor.slice.rows.clone());
                    cursor.place.insert((self.slices, batches.len() - 1)).1
                }
            };
            picks.push((place, cursor.row));
            partitions.push(cursor.slice.partitions[cursor.row]);
            bytes += cursor.sizes.get(cursor.row);
            if cursor.row + 1 < cursor.slice.rows.num_rows() {
                cursor.row += 1;
                continue;
            }
            match Cursor::next(&mut self.sources[cursor.rank], cursor.rank, self.layout)? {
                Some(next) => *cursor = next,
                None => _ = PeekMut::pop(cursor),
            }
        }
        if picks.is_empty() {
            return Ok(None);
        }
        fail_point!("spill.mid-merge");
        self.slices += 1;
        let rows = interleave_record_batch(&batches.iter().collect::<Vec<&RecordBatch>>(), &picks)?;
        Ok(Some(Slice { rows, partitions: partitions.into() }))
    }
}

impl Cursor {
    fn next(source: &mut Sorted<'_>, rank: usize, layout: &Layout) -> Result<Option<Box<Self>>> {
        let Some(slice) = source.next().transpose()? else { return Ok(None) };
        let sizes = RowSizes::of(&slice.rows);
        let keys = layout.sort_keys(&slice.rows)?;
        Ok(Some(Box::new(Self { rank, slice, keys, row: 0, sizes, place: None })))
    }

    fn key(&self) -> &[u8] {
        self.keys.as_ref().map_or(&[], |keys| keys.row(self.row).data())
    }
}

/// Reversed, since the heap has its greatest on top.
impl Ord for Cursor {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_partition = other.slice.partitions[other.row].cmp(&self.slice.partitions[self.row]);
        by_partition.then_with(|| (other.key(), other.rank).cmp(&(self.key(), self.rank)))
    }
}

impl PartialOrd for Cursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cursor {}
