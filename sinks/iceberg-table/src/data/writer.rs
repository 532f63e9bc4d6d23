//! Writes batches into files of the target size, one open file for each busy partition.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use iceberg::spec::Struct;

use super::file::OpenFile;
use super::{Layout, WrittenFile};
use crate::Result;

/// An open file costs a descriptor, and an encoder for each column. So a partition's rows wait as
/// Arrow until there are this many bytes of them, and a quiet partition is written in one go.
const OPEN_FILE_AT_BYTES: usize = 4 << 20;
/// A partition has gone quiet once this many bytes of rows have all gone to others. In a stream
/// ordered by time that is the usual fate of a partition, long before the commit.
const QUIET_AFTER_BYTES: u64 = 16 << 20;
/// A quiet partition's row group is written out, and its memory freed, unless it is below this.
const MIN_ROW_GROUP_BYTES: usize = 4 << 20;

/// Writes the batches of one table and layout. Its methods block.
pub struct DataWriter {
    layout: Arc<Layout>,
    partitions: HashMap<Struct, PartitionWriter>,
    written: Vec<WrittenFile>,
    memory_size: usize,
    /// The bytes of rows taken so far.
    clock: u64,
}

#[derive(Default)]
struct PartitionWriter {
    waiting: Vec<RecordBatch>,
    file: Option<Box<OpenFile>>,
    memory_size: usize,
    last_used: u64,
}

impl DataWriter {
    /// Makes a writer. It holds nothing until it gets rows.
    pub fn new(layout: Arc<Layout>) -> Self {
        Self { layout, partitions: HashMap::new(), written: Vec::new(), memory_size: 0, clock: 0 }
    }

    /// The layout of its files.
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// Takes rows in the layout's Arrow schema. After an error the writer must be dropped.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let before = self.clock;
        self.clock += batch.get_array_memory_size() as u64;
        for (key, rows) in self.layout.partitioner.split(batch)? {
            let partition = self.partitions.entry(key.clone()).or_default();
            self.memory_size -= partition.memory_size;
            partition.memory_size += rows.get_array_memory_size();
            partition.last_used = self.clock;
            partition.waiting.push(rows);
            if partition.file.is_some() || partition.memory_size >= OPEN_FILE_AT_BYTES {
                partition.encode(&self.layout, &key, &mut self.written)?;
            }
            self.memory_size += partition.memory_size;
        }
        if before / QUIET_AFTER_BYTES != self.clock / QUIET_AFTER_BYTES {
            self.end_quiet_row_groups()?;
        }
        Ok(())
    }

    fn end_quiet_row_groups(&mut self) -> Result<()> {
        for partition in self.partitions.values_mut() {
            if let Some(file) = &mut partition.file
                && self.clock - partition.last_used >= QUIET_AFTER_BYTES
                && file.row_group_size() >= MIN_ROW_GROUP_BYTES
            {
                file.end_row_group()?;
                self.memory_size -= partition.memory_size;
                partition.memory_size = file.memory_size();
                self.memory_size += partition.memory_size;
            }
        }
        Ok(())
    }

    /// The bytes that it holds in memory.
    pub fn memory_size(&self) -> usize {
        self.memory_size
    }

    /// Frees at least `bytes`, or all, by finishing the largest partitions' files early.
    pub fn shrink(&mut self, bytes: usize) -> Result<()> {
        let goal = self.memory_size.saturating_sub(bytes);
        let mut by_size: Vec<_> = self.partitions.drain().collect();
        by_size.sort_by_key(|(_, partition)| partition.memory_size);
        while let Some((key, mut partition)) = by_size.pop_if(|_| self.memory_size > goal) {
            self.memory_size -= partition.memory_size;
            partition.encode(&self.layout, &key, &mut self.written)?;
            self.written.extend(partition.file.map(|file| file.close()).transpose()?);
        }
        self.partitions.extend(by_size);
        Ok(())
    }

    /// Makes every row durable, and returns the files.
    pub fn finish(mut self) -> Result<Vec<WrittenFile>> {
        self.shrink(usize::MAX)?;
        Ok(self.written)
    }
}

impl PartitionWriter {
    fn encode(
        &mut self,
        layout: &Arc<Layout>,
        key: &Struct,
        written: &mut Vec<WrittenFile>,
    ) -> Result<()> {
        let limit = layout.properties.target_file_bytes.min(layout.properties.row_group_bytes);
        for batch in self.waiting.drain(..) {
            // Sizes are checked between steps, which must be small beside the limits.
            let steps = (batch.get_array_memory_size() / (limit / 8).max(1)).max(1);
            let step = batch.num_rows().div_ceil(steps);
            for start in (0..batch.num_rows()).step_by(step) {
                let mut file = match self.file.take() {
                    Some(file) => file,
                    None => Box::new(OpenFile::create(layout, key)?),
                };
                file.write(&batch.slice(start, step.min(batch.num_rows() - start)))?;
                if file.is_full() {
                    written.push(file.close()?);
                } else {
                    self.file = Some(file);
                }
            }
        }
        self.memory_size = self.file.as_ref().map_or(0, |file| file.memory_size());
        Ok(())
    }
}
