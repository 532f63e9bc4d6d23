//! Writes batches into files of the target size: at once for busy partitions, at the end for others.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_schema::{DataType, Field, Schema};
use arrow_select::take::take_record_batch;

use super::buffer::{Buffer, BufferCounts, Slice, Spilling};
use super::rolling::{Output, Rolling};
use super::{Layout, WrittenFile};
use crate::{Error, Result};

/// Partitions are judged each time that this many bytes of rows have come.
const REVIEW_BYTES: usize = 4 << 20;
/// An open row group costs an encoder for each column. So the rows of an unsorted table's partition
/// bypass the buffer only once it has this much there, and this share of the latest rows.
const BUSY_BYTES: usize = 8 << 20;
const BUSY_ONE_IN: usize = 16;
/// After this many reviews without rows, a partition is busy no more. In a stream ordered by time
/// that is the usual fate of a partition, long before the commit.
const QUIET_REVIEWS: usize = 4;
/// A buffer with so few partitions, and so much of each, becomes row groups rather than a run.
const MAX_ROW_GROUPS_AT_ONCE: usize = 16;
const MIN_BYTES_FOR_ROW_GROUP: usize = 128 << 10;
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
    /// The partitions whose rows bypass the buffer.
    busy: BTreeSet<u32>,
    buffer: Buffer,
    rows: u64,
    unreviewed_bytes: usize,
    reviews: usize,
    memory_size: usize,
}

struct Partition {
    files: Rolling,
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
            busy: BTreeSet::new(),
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
        let apart = present.into_iter().filter(|number| is_few || self.busy.contains(number));
        let (parts, rest) = split(slice, &apart.collect::<Vec<_>>())?;
        for part in parts.into_iter().chain(rest) {
            self.place(part)?;
        }
        if is_unsorted && self.unreviewed_bytes >= REVIEW_BYTES {
            self.review()?;
        }
        self.measure();
        Ok(())
    }

    /// Takes rows with a number each, which is not stored but [tells](WrittenFile::take_tags) where
    /// the row went. A writer's rows must all have one, or none.
    pub fn write_tagged(&mut self, batch: &RecordBatch, tags: Vec<u32>) -> Result<()> {
        let field = Arc::new(Field::new("", DataType::UInt32, false));
        let schema = Schema::new([&batch.schema_ref().fields()[..], &[field]].concat());
        let tags: ArrayRef = Arc::new(UInt32Array::from(tags));
        self.write(&RecordBatch::try_new(schema.into(), [batch.columns(), &[tags]].concat())?)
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

    /// Frees its largest part. That ends a row group, or moves the buffer into row groups or a run.
    /// If it can do neither, its rows become files early.
    pub fn shrink(&mut self) -> Result<()> {
        self.buffer.counts.preemptions += 1;
        let size = |number: &u32| self.partitions[*number as usize].files.memory_size();
        let largest = self.busy.iter().copied().max_by_key(size);
        if let Some(number) = largest.filter(|number| size(number) > self.buffer.memory_size()) {
            self.calm(number)?;
        } else if self.can_make_row_groups() {
            self.drain(Rolling::rest, &mut || Ok(()))?;
        } else if self.buffer.spill() {
            for partition in &mut self.partitions {
                partition.buffered.take_if(|bytes| *bytes > 0);
            }
        } else {
            self.drain(Rolling::close, &mut || Ok(()))?;
        }
        self.measure();
        Ok(())
    }

    /// Ends every file, and returns them with what it took to make them. They are durable after
    /// [`WrittenFile::all_stored`].
    pub fn finish(self) -> Result<(Vec<WrittenFile>, BufferCounts)> {
        self.finish_in_steps(&mut || Ok(()))
    }

    /// The same, with a call after each step, which may pause or fail.
    pub(crate) fn finish_in_steps(
        mut self,
        pause: &mut dyn FnMut() -> Result<()>,
    ) -> Result<(Vec<WrittenFile>, BufferCounts)> {
        for number in std::mem::take(&mut self.busy) {
            self.partitions[number as usize].files.close(&mut self.output)?;
        }
        self.drain(Rolling::close, pause)?;
        for partition in &mut self.partitions {
            partition.files.close(&mut self.output)?;
        }
        let taken = self.rows;
        let written = self.output.written.iter().map(WrittenFile::rows).sum::<u64>();
        if written != taken {
            return Err(Error::unavailable(format!("its files have {written} rows, not {taken}")));
        }
        Ok((self.output.written, self.buffer.counts))
    }

    /// The rows with their partitions' numbers, and which numbers those are.
    fn number(&mut self, batch: &RecordBatch) -> Result<(Slice, Vec<u32>)> {
        let keys = self.output.layout.partition_keys(batch)?;
        let row_bytes = batch.get_array_memory_size().div_ceil(batch.num_rows());
        let mut numbers = Vec::with_capacity(batch.num_rows());
        let mut present = Vec::new();
        for (rows, key) in keys.runs() {
            let number = self.numbers.get(key).copied().unwrap_or_else(|| {
                let number = self.partitions.len() as u32;
                let values = keys.partition(rows.start);
                self.partitions.push(Partition {
                    files: Rolling::new(values),
                    buffered: Some(0),
                    unreviewed_bytes: 0,
                    last_review: 0,
                });
                self.numbers.insert(key.into(), number);
                number
            });
            let partition = &mut self.partitions[number as usize];
            let bytes = rows.len() * row_bytes;
            let is_busy = self.busy.contains(&number);
            partition.buffered =
                partition.buffered.map(|buffered| buffered + if is_busy { 0 } else { bytes });
            partition.unreviewed_bytes += bytes;
            partition.last_review = self.reviews;
            self.unreviewed_bytes += bytes;
            numbers.resize(rows.end, number);
            if present.len() <= FEW_PARTITIONS || is_busy {
                present.extend(Some(number).filter(|number| !present.contains(number)));
            }
        }
        Ok((Slice { rows: batch.clone(), partitions: numbers.into() }, present))
    }

    fn place(&mut self, slice: Slice) -> Result<()> {
        match slice.only_partition().filter(|number| self.busy.contains(number)) {
            Some(number) => {
                self.partitions[number as usize].files.write(&slice.rows, &mut self.output)
            }
            None => self.buffer.push(slice),
        }
    }

    /// Finds the partitions that have become busy, and those that have gone quiet.
    fn review(&mut self) -> Result<()> {
        let enough = BUSY_BYTES.max(self.output.layout.encoder_bytes());
        let mut now_busy = Vec::new();
        for (number, partition) in (0..).zip(&mut self.partitions) {
            let latest = std::mem::take(&mut partition.unreviewed_bytes);
            if latest * BUSY_ONE_IN >= self.unreviewed_bytes && partition.buffered >= Some(enough) {
                partition.buffered = Some(0);
                now_busy.push(number);
            }
        }
        if !now_busy.is_empty() {
            self.busy.extend(&now_busy);
            for slice in self.buffer.take_from_memory() {
                let (parts, rest) = split(slice, &now_busy)?;
                parts.into_iter().chain(rest).try_for_each(|part| self.place(part))?;
            }
        }

        (self.reviews, self.unreviewed_bytes) = (self.reviews + 1, 0);
        let is_quiet = |number: &u32| {
            self.reviews - self.partitions[*number as usize].last_review > QUIET_REVIEWS
        };
        let quiet: Vec<u32> = self.busy.iter().copied().filter(is_quiet).collect();
        quiet.into_iter().try_for_each(|number| self.calm(number))
    }

    /// Ends a busy partition's row group. Its later rows wait in the buffer, for the same file.
    fn calm(&mut self, number: u32) -> Result<()> {
        self.busy.remove(&number);
        self.partitions[number as usize].files.rest(&mut self.output)
    }

    fn can_make_row_groups(&self) -> bool {
        let buffered =
            self.partitions.iter().filter(|partition| partition.buffered != Some(0)).count();
        self.output.layout.sorter.is_none()
            && !self.buffer.has_runs()
            && buffered <= MAX_ROW_GROUPS_AT_ONCE
            && self.buffer.memory_size() >= buffered * MIN_BYTES_FOR_ROW_GROUP
    }

    /// Empties the buffer into the partitions' files, calling `leave` after the rows of each.
    fn drain(
        &mut self,
        leave: fn(&mut Rolling, &mut Output) -> Result<()>,
        pause: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let Self { buffer, output, partitions, .. } = self;
        buffer.drain(|sorted| {
            let mut current = None;
            for slice in sorted {
                let Slice { rows, partitions: numbers } = slice?;
                let mut start = 0;
                for run in numbers.chunk_by(u32::eq) {
                    let number = run[0] as usize;
                    if let Some(done) = current.replace(number).filter(|&done| done != number) {
                        leave(&mut partitions[done].files, output)?;
                    }
                    partitions[number].files.write(&rows.slice(start, run.len()), output)?;
                    start += run.len();
                }
                pause()?;
            }
            current.map_or(Ok(()), |last| leave(&mut partitions[last].files, output))
        })?;
        partitions.iter_mut().for_each(|partition| partition.buffered = Some(0));
        Ok(())
    }

    fn measure(&mut self) {
        let open =
            self.busy.iter().map(|&number| self.partitions[number as usize].files.memory_size());
        self.memory_size = open.sum::<usize>() + self.buffer.memory_size();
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
