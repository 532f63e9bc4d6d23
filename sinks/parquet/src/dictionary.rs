//! A column chunk's dictionary, and whether it pays.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::packing;
use crate::values::Values;

/// The values that tell how many different ones a column has.
const SAMPLE: usize = 1024;
/// Beyond this many, an index is hardly shorter than a compressed number.
const MAX_SMALL_VALUES: usize = 1 << 14;

pub(crate) struct Dictionary<V> {
    /// In the order in which they first came.
    pub entries: V,
    /// The open page's values.
    indexes: Vec<u32>,
    table: HashTable<u32>,
    hasher: RandomState,
}

impl<V: Values> Dictionary<V> {
    pub(crate) fn new(entries: V) -> Self {
        let table = HashTable::with_capacity(SAMPLE);
        Self { entries, indexes: Vec::new(), table, hasher: RandomState::default() }
    }

    #[inline]
    pub(crate) fn push(&mut self, value: &V::Value) {
        let Self { entries, indexes, table, hasher } = self;
        let hash = |value: &V::Value| {
            let mut state = hasher.build_hasher();
            state.write(V::bytes_of(value));
            state.finish()
        };
        let own_hash = hash(value);
        let is_it = |&index: &u32| V::bytes_of(entries.get(index as usize)) == V::bytes_of(value);
        let index = table.find(own_hash, is_it).copied().unwrap_or_else(|| {
            let index = entries.len() as u32;
            entries.push(value);
            table.insert_unique(own_hash, index, |&index| hash(entries.get(index as usize)));
            index
        });
        indexes.push(index);
    }

    /// The open page's values.
    pub(crate) fn page(&self) -> impl ExactSizeIterator<Item = &V::Value> {
        self.indexes.iter().map(|&index| self.entries.get(index as usize))
    }

    /// The same, each of them once.
    pub(crate) fn distinct_in_page(&self) -> impl Iterator<Item = &V::Value> {
        let mut is_used = vec![false; self.entries.len()];
        self.indexes.iter().for_each(|&index| is_used[index as usize] = true);
        self.entries.iter().zip(is_used).filter_map(|(value, is_used)| is_used.then_some(value))
    }

    /// Ends the page.
    pub(crate) fn put_indexes(&mut self, out: &mut Vec<u8>) {
        out.push(self.width() as u8);
        packing::put_runs(&self.indexes, self.width(), out);
        self.indexes.clear();
    }

    /// During the first page, whether its last `added` values have completed a sample that foretells
    /// too many different ones. Among n values drawn from d, about n² / 2d are repeats.
    pub(crate) fn is_too_varied(&self, added: usize, most_bytes: usize) -> bool {
        let count = self.indexes.len();
        if count < SAMPLE || count - added >= SAMPLE {
            return false;
        }
        let distinct = self.indexes[..SAMPLE].iter().max().map_or(0, |&last| last as usize + 1);
        let most = match self.entries.size() / self.entries.len() {
            ..=8 => MAX_SMALL_VALUES,
            value_bytes => most_bytes / value_bytes,
        };
        SAMPLE * SAMPLE / (2 * (SAMPLE - distinct + 1)) >= most.max(SAMPLE) && !self.has_paid()
    }

    /// During the first page, whether it has more than halved the values. If not, going without it
    /// cannot take much more memory.
    pub(crate) fn has_paid(&self) -> bool {
        let size = |value: &V::Value| V::bytes_of(value).len() + 1;
        self.page().map(size).sum::<usize>() > 2 * self.entries.iter().map(size).sum::<usize>()
    }

    pub(crate) fn page_size(&self) -> usize {
        (self.indexes.len() * self.width() as usize).div_ceil(8)
    }

    pub(crate) fn memory_size(&self) -> usize {
        let indexes = self.indexes.capacity() * size_of::<u32>();
        self.entries.memory_size() + indexes + self.table.allocation_size()
    }

    fn width(&self) -> u32 {
        packing::width(self.entries.len().saturating_sub(1) as u64).max(1)
    }
}
