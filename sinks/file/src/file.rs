//! One file in the staging folder, in either format.

use std::io::Write;
use std::time::{Duration, SystemTime};

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use frazil_api::{Error, Result};
use frazil_storage::{NewFile, Receipt, Storage};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use uuid::Uuid;

use crate::log::Staged;
use crate::{Shared, json, remedy};

const ROW_GROUP_BYTES: usize = 64 << 20;

/// Dropping it leaves nothing.
pub(crate) struct OpenFile {
    encoder: Encoder,
    done: Finished,
}

enum Encoder {
    Parquet(Box<ArrowWriter<NewFile>>),
    /// With the bytes so far.
    JsonLines(Box<NewFile>, u64),
}

/// Dropping it removes the file, unless a commit may name it.
pub(crate) struct Finished {
    pub staged: Staged,
    location: String,
    receipt: Receipt,
    created_at: SystemTime,
    /// Missing once the file is to stay.
    storage: Option<Storage>,
}

/// Fails if records of this schema must be rejected.
pub(crate) fn check_for_parquet(schema: &Schema) -> Result<()> {
    match ArrowSchemaConverter::new().convert(schema) {
        Ok(columns) if columns.num_columns() > 0 => Ok(()),
        Ok(_) => Err(Error::record("it has no field with a type, and Parquet needs one")),
        Err(error) => Err(Error::record(format!("Parquet cannot hold it: {error}"))),
    }
}

impl OpenFile {
    /// It is in Parquet if it has a schema.
    pub(crate) fn create(
        shared: &Shared,
        folder: String,
        writer: usize,
        schema: Option<SchemaRef>,
    ) -> Result<Self> {
        let ending = if schema.is_some() { "parquet" } else { "jsonl" };
        let name = format!("w{writer}-{}.{ending}", Uuid::now_v7().simple());
        let storage = shared.config.storage.clone();
        let location = shared.log.staged_at(&name);
        let file = storage.create(&location).map_err(remedy)?;
        let encoder = match schema {
            None => Encoder::JsonLines(file.into(), 0),
            Some(schema) => {
                let properties = WriterProperties::builder()
                    .set_compression(Compression::ZSTD(ZstdLevel::default()));
                let writer = ArrowWriter::try_new(file, schema, Some(properties.build()));
                Encoder::Parquet(writer.map_err(|error| failed(&location, error))?.into())
            }
        };
        let staged = Staged { folder, name };
        let created_at = SystemTime::now();
        let done = Finished {
            staged,
            location,
            receipt: Receipt::default(),
            created_at,
            storage: Some(storage),
        };
        Ok(Self { encoder, done })
    }

    /// Returns about the size that the file would have if it ended now.
    pub(crate) fn write(&mut self, rows: &RecordBatch) -> Result<u64> {
        let failed = |error| failed(&self.done.location, error);
        match &mut self.encoder {
            Encoder::Parquet(writer) => {
                writer.write(rows).map_err(failed)?;
                if writer.in_progress_size() >= ROW_GROUP_BYTES {
                    writer.flush().map_err(failed)?;
                }
                Ok((writer.bytes_written() + writer.in_progress_size()) as u64)
            }
            Encoder::JsonLines(file, size) => {
                let lines = json::lines(rows)?;
                file.write_all(&lines).map_err(|error| failed(error.into()))?;
                *size += lines.len() as u64;
                Ok(*size)
            }
        }
    }

    pub(crate) fn memory_size(&self) -> usize {
        match &self.encoder {
            Encoder::Parquet(writer) => writer.memory_size() + writer.inner().memory_size(),
            Encoder::JsonLines(file, _) => file.memory_size(),
        }
    }

    /// Writes out the rows that it holds, and returns whether there were any.
    pub(crate) fn end_row_group(&mut self) -> Result<bool> {
        match &mut self.encoder {
            Encoder::Parquet(writer) if writer.in_progress_rows() > 0 => {
                writer.flush().map(|()| true).map_err(|error| failed(&self.done.location, error))
            }
            _ => Ok(false),
        }
    }

    pub(crate) fn finish(self) -> Result<Finished> {
        let Self { encoder, mut done } = self;
        let finished = match encoder {
            Encoder::Parquet(mut writer) => {
                // Parquet's `into_inner` would make mere text of a failure of the last write.
                writer.finish().map_err(|error| failed(&done.location, error))?;
                writer.inner_mut().finish()
            }
            Encoder::JsonLines(mut file, _) => file.finish(),
        };
        (_, done.receipt) = finished.map_err(remedy)?;
        Ok(done)
    }
}

impl Finished {
    pub(crate) fn await_durable(&self) -> Result<()> {
        self.receipt.clone().confirmed_now().map_err(remedy)
    }

    pub(crate) fn age(&self) -> Duration {
        self.created_at.elapsed().unwrap_or_default()
    }

    pub(crate) fn keep(&mut self) {
        self.storage = None;
    }
}

impl Drop for Finished {
    fn drop(&mut self) {
        if let Some(storage) = &self.storage {
            storage.discard_after(&self.location, self.receipt.clone());
        }
    }
}

fn failed(location: &str, error: ParquetError) -> Error {
    remedy(frazil_storage::Error::of_parquet(location, error))
}
