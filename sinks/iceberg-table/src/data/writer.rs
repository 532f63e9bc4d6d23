//! Writes batches into files of the target size: at once for busy partitions, at the end for others.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::take::take_record_batch;
use iceberg::spec::Struct;

use super::buffer::{Buffer, BufferCounts, Slice, Spilling};
use super::rolling::{Output, Rolling};
use super::{Layout, WrittenFile};
use crate::{Error, Result};

/// Partitions are judged each time that this many bytes of rows have come.
const REVIEW_BYTES: usize = 4 << 20;
/// An open file costs a descriptor, and an encoder for each column. So a partition of an unsorted
/// table gets one only when it has buffered this much, and has this share of the latest rows.
const BUSY_BYTES: usize = 8 << 20;
const BUSY_ONE_IN: usize = 16;
const MAX_OPEN_FILES: usize = 32;
/// After this many reviews without rows, a partition's row group is written out, unless it is
/// small. In a stream ordered by time that is the usual fate of a partition, long before the commit.
const QUIET_REVIEWS: usize = 4;
const MIN_ROW_GROUP_BYTES: usize = 4 << 20;
/// A batch with no more partitions than this is split, so that its parts never need sorting.
const FEW_PARTITIONS: usize = 4;

/// Writes the batches of one table and layout. Its methods block.
///
/// A partition's rows keep their order, except as the sort order demands. After an error the writer
/// must be dropped.
pub struct DataWriter {
    output: Output,
    /// Partitions are numbered as they first come.
    numbers: HashMap<Box<[u8]>, u32, foldhash::fast::RandomState>,
    partitions: Vec<Partition>,
    /// By number, the busy partitions, whose rows bypass the buffer.
    streams: BTreeMap<u32, Rolling>,
    buffer: Buffer,
    rows: u64,
    unreviewed_bytes: usize,
    reviews: usize,
    memory_size: usize,
}

struct Partition {
    values: Struct,
    /// Its bytes in the buffer's memory, unless some of its rows are on disk.
    buffered: Option<usize>,
    unreviewed_bytes: usize,
    last_review: usize,
}

impl DataWriter {
    /// Makes a writer, which holds nothing until it gets rows. It ends a row group at
    /// `max_row_group_bytes`, if the table does not ask for less.
    pub fn new(
        layout: Arc<Layout>,
        max_row_group_bytes: usize,
        spilling: Option<Spilling>,
    ) -> Self {
        let row_group_bytes = layout.properties.row_group_bytes.min(max_row_group_bytes);
        Self {
            buffer: Buffer::new(layout.clone(), spilling),
            output: Output { layout, row_group_bytes, written: Vec::new() },
            numbers: HashMap::default(),
            partitions: Vec::new(),
            streams: BTreeMap::new(),
            rows: 0,
            unreviewed_bytes: 0,
            reviews: 0,
            memory_size: 0,
        }
    }

    /// Takes rows in the layout's Arrow schema.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.rows += batch.num_rows() as u64;
        let (slice, present) = self.number(batch)?;
        let is_unsorted = self.output.layout.sorter.is_none();
        let is_few = is_unsorted && present.len() <= FEW_PARTITIONS;
        let apart =
            present.into_iter().filter(|number| is_few || self.streams.contains_key(number));
        let (parts, rest) = split(slice, &apart.collect::<Vec<_>>())?;
        for part in parts.into_iter().chain(rest) {
            match part.only_partition().and_then(|number| self.streams.get_mut(&number)) {
                Some(stream) => stream.write(&part.rows, &mut self.output)?,
                None => self.buffer.push(part)?,
            }
        }
        if is_unsorted && self.unreviewed_bytes >= REVIEW_BYTES {
            self.review()?;
        }
        self.measure();
        Ok(())
    }

    /// The bytes that it holds in memory, and that [`Self::shrink`] can free.
    pub fn memory_size(&self) -> usize {
        self.memory_size
    }

    /// About the bytes that it will need on top of those to turn its buffer into files.
    pub fn working_size(&self) -> usize {
        let Output { layout, row_group_bytes, .. } = &self.output;
        match self.buffer.total_bytes() {
            0 => 0,
            bytes => {
                layout.encoder_bytes()
                    + (bytes / 2).min(*row_group_bytes)
                    + self.buffer.merge_size()
            }
        }
    }

    /// Frees its largest part: ends a row group, or spills the buffer. If that cannot spill, its
    /// rows become files early.
    pub fn shrink(&mut self) -> Result<()> {
        self.buffer.counts.preemptions += 1;
        let files = self.streams.values_mut().filter_map(|stream| stream.file.as_mut());
        match files.max_by_key(|file| file.memory_size()) {
            Some(file) if file.memory_size() > self.buffer.memory_size() => file.end_row_group()?,
            _ if self.buffer.spill() => {
                for partition in &mut self.partitions {
                    partition.buffered.take_if(|bytes| *bytes > 0);
                }
            }
            _ => self.drain()?,
        }
        self.measure();
        Ok(())
    }

    /// Makes every row durable, and returns the files with what it took to make them.
    pub fn finish(mut self) -> Result<(Vec<WrittenFile>, BufferCounts)> {
        for mut stream in std::mem::take(&mut self.streams).into_values() {
            stream.close(&mut self.output)?;
        }
        self.drain()?;
        let (taken, written) =
            (self.rows, self.output.written.iter().map(WrittenFile::rows).sum::<u64>());
        if written != taken {
            return Err(Error::unavailable(format!("its files have {written} rows, not {taken}")));
        }
        Ok((self.output.written, self.buffer.counts))
    }

    /// The rows with their partitions' numbers, and which numbers those are.
    fn number(&mut self, batch: &RecordBatch) -> Result<(Slice, Vec<u32>)> {
        let keys = self.output.layout.partition_keys(batch)?;
        let row_bytes = batch.get_array_memory_size().div_ceil(batch.num_rows());
        let (mut numbers, mut present) = (Vec::with_capacity(batch.num_rows()), Vec::new());
        for (rows, key) in keys.runs() {
            let number = self.numbers.get(key).copied().unwrap_or_else(|| {
                let (number, values) = (self.partitions.len() as u32, keys.partition(rows.start));
                self.partitions.push(Partition {
                    values,
                    buffered: Some(0),
                    unreviewed_bytes: 0,
                    last_review: 0,
                });
                self.numbers.insert(key.into(), number);
                number
            });
            let (partition, bytes) =
                (&mut self.partitions[number as usize], rows.len() * row_bytes);
            partition.buffered = partition.buffered.map(|buffered| buffered + bytes);
            partition.unreviewed_bytes += bytes;
            partition.last_review = self.reviews;
            self.unreviewed_bytes += bytes;
            numbers.resize(rows.end, number);
            if present.len() <= FEW_PARTITIONS || self.streams.contains_key(&number) {
                present.extend(Some(number).filter(|number| !present.contains(number)));
            }
        }
        Ok((Slice { rows: batch.clone(), partitions: numbers.into() }, present))
    }

    /// Opens files for the partitions that have become busy, and rests those that have gone quiet.
    fn review(&mut self) -> Result<()> {
        let enough = BUSY_BYTES.max(self.output.layout.encoder_bytes());
        let mut busy = Vec::new();
        for (number, partition) in (0..).zip(&mut self.partitions) {
            let has_share = std::mem::take(&mut partition.unreviewed_bytes) * BUSY_ONE_IN
                >= self.unreviewed_bytes;
            if has_share
                && partition.buffered >= Some(enough)
                && !self.streams.contains_key(&number)
            {
                self.streams.insert(number, Rolling::new(partition.values.clone()));
                busy.push(number);
            }
        }
        let buffered = if busy.is_empty() { Vec::new() } else { self.buffer.take_from_memory() };
        for slice in buffered {
            let (parts, rest) = split(slice, &busy)?;
            for part in parts {
                if let Some(stream) = self.streams.get_mut(&part.partitions[0]) {
                    stream.write(&part.rows, &mut self.output)?;
                }
            }
            rest.map_or(Ok(()), |rest| self.buffer.push(rest))?;
        }

        (self.reviews, self.unreviewed_bytes) = (self.reviews + 1, 0);
        let quiet_for = |number: &u32| self.reviews - self.partitions[*number as usize].last_review;
        for (_, stream) in self.streams.iter_mut().filter(|(n, _)| quiet_for(n) > QUIET_REVIEWS) {
            if let Some(file) = &mut stream.file
                && file.row_group_size() >= MIN_ROW_GROUP_BYTES
            {
                file.end_row_group()?;
            }
        }
        let mut open: Vec<_> = self.streams.iter_mut().filter(|(_, s)| s.file.is_some()).collect();
        open.sort_by_key(|(number, _)| quiet_for(number));
        open.into_iter()
            .skip(MAX_OPEN_FILES)
            .try_for_each(|(_, stream)| stream.close(&mut self.output))
    }

    /// Turns the buffer into files, with one open at a time.
    fn drain(&mut self) -> Result<()> {
        let Self { buffer, output, partitions, .. } = self;
        buffer.drain(|sorted| {
            let mut current: Option<(u32, Rolling)> = None;
            for slice in sorted {
                let Slice { rows, partitions: numbers } = slice?;
                let mut start = 0;
                for run in numbers.chunk_by(u32::eq) {
                    if let Some((_, mut done)) = current.take_if(|(number, _)| *number != run[0]) {
                        done.close(output)?;
                    }
                    let new = || (run[0], Rolling::new(partitions[run[0] as usize].values.clone()));
                    current
                        .get_or_insert_with(new)
                        .1
                        .write(&rows.slice(start, run.len()), output)?;
                    start += run.len();
                }
            }
            current.map_or(Ok(()), |(_, mut last)| last.close(output))
        })?;
        partitions.iter_mut().for_each(|partition| partition.buffered = Some(0));
        Ok(())
    }

    fn measure(&mut self) {
        let streams: usize = self.streams.values().map(Rolling::memory_size).sum();
        self.memory_size = streams + self.buffer.memory_size();
    }
}

/// The rows of each of these partitions that has any, and the rest, if any.
fn split(slice: Slice, partitions: &[u32]) -> Result<(Vec<Slice>, Option<Slice>)> {
    if partitions.is_empty() {
        return Ok((Vec::new(), Some(slice)));
    }
    if let Some(only) = slice.only_partition() {
        return Ok(if partitions.contains(&only) {
            (vec![slice], None)
        } else {
            (Vec::new(), Some(slice))
        });
    }
    let mut picks = vec![Vec::new(); partitions.len() + 1];
    for (row, number) in (0_u32..).zip(slice.partitions.iter()) {
        picks[partitions.iter().position(|apart| apart == number).unwrap_or(partitions.len())]
            .push(row);
    }
    let take = |picks: Vec<u32>| {
        let partitions = picks.iter().map(|&row| slice.partitions[row as usize]).collect();
        Ok(Slice { rows: take_record_batch(&slice.rows, &UInt32Array::from(picks))?, partitions })
    };
    let rest = picks.pop().filter(|picks| !picks.is_empty()).map(take).transpose()?;
    let parts = picks.into_iter().filter(|picks| !picks.is_empty()).map(take);
    Ok((parts.collect::<Result<_>>()?, rest))
}
