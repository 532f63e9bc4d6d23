//! The files of one partition, one after another as each reaches the target size.

use std::sync::Arc;

use arrow_array::RecordBatch;
use iceberg::spec::Struct;

use super::file::OpenFile;
use super::{Layout, WrittenFile};
use crate::Result;

/// Where finished files go, and how they are made.
pub(super) struct Output {
    pub layout: Arc<Layout>,
    /// The size at which a row group ends. It waits in memory until then.
    pub row_group_bytes: usize,
    pub written: Vec<WrittenFile>,
}

pub(super) struct Rolling {
    partition: Struct,
    file: Option<Box<OpenFile>>,
}

impl Rolling {
    pub(super) fn new(partition: Struct) -> Self {
        Self { partition, file: None }
    }

    pub(super) fn write(&mut self, batch: &RecordBatch, output: &mut Output) -> Result<()> {
        // Sizes are checked between steps, which must be small beside the limits.
        let limit = output.layout.properties.target_file_bytes.min(output.row_group_bytes);
        let steps = (batch.get_array_memory_size() / (limit / 8).max(1)).max(1);
        let step = batch.num_rows().div_ceil(steps).max(1);
        for start in (0..batch.num_rows()).step_by(step) {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(OpenFile::create(&output.layout, &self.partition)?.into()),
            };
            let rows = batch.slice(start, step.min(batch.num_rows() - start));
            file.write(&rows, output.row_group_bytes)?;
            if file.is_full() {
                self.close(output)?;
            }
        }
        Ok(())
    }

    pub(super) fn close(&mut self, output: &mut Output) -> Result<()> {
        output.written.extend(self.file.take().map(|file| file.close()).transpose()?);
        Ok(())
    }

    /// Frees the memory and the descriptor of the open file, which later rows continue.
    pub(super) fn rest(&mut self, output: &mut Output) -> Result<()> {
        let is_resting = self.file.as_mut().map_or(Ok(true), |file| file.rest())?;
        if is_resting { Ok(()) } else { self.close(output) }
    }

    pub(super) fn memory_size(&self) -> usize {
        self.file.as_ref().map_or(0, |file| file.memory_size())
    }
}
