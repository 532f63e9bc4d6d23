//! A sorted run on disk: compressed frames of Arrow IPC, one for each slice.
//!
//! A run never outlives its process. So the file holds nothing but the frames, and their sizes,
//! checksums and row counts stay in memory, where damage to the file cannot reach them.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, DataType, Field, Schema};
use fail::fail_point;

use super::{Disk, Slice, Sorted, Spilling};
use crate::{Error, Result};

/// How runs are compressed.
#[derive(Clone, Copy, Debug)]
pub enum Codec {
    /// Not at all.
    None,
    /// Quickly.
    Lz4,
    /// To about half the size of that, at twice its cost.
    Zstd,
}

/// Dropping it removes the file.
pub(super) struct Run {
    path: PathBuf,
    frames: Vec<Frame>,
    codec: Codec,
    disk: Arc<dyn Disk>,
}

struct Frame {
    stored_bytes: usize,
    plain_bytes: usize,
    checksum: u32,
    rows: usize,
}

impl Run {
    /// The inner error says why the disk did not take the rows, and the outer one is theirs.
    pub(super) fn write(rows: Sorted<'_>, spilling: &Spilling) -> Result<Result<Self, String>> {
        let Spilling { disk, codec, .. } = spilling.clone();
        let mut run = Self { path: disk.new_path(), frames: Vec::new(), codec, disk };
        let failed =
            |run: &Self, error| Ok(Err(format!("cannot write {}: {error}", run.path.display())));
        // The rows may be confidential.
        let mut file =
            match File::options().write(true).create_new(true).mode(0o600).open(&run.path) {
                Ok(file) => file,
                Err(error) => return failed(&run, error),
            };
        for slice in rows {
            if let Err(error) = run.append(&mut file, &slice?) {
                return failed(&run, error);
            }
        }
        Ok(Ok(run))
    }

    pub(super) fn bytes(&self) -> u64 {
        self.frames.iter().map(|frame| frame.stored_bytes as u64).sum()
    }

    pub(super) fn read(&self) -> Sorted<'_> {
        let mut file = None;
        Box::new(self.frames.iter().map(move |frame| {
            self.read_frame(&mut file, frame).map_err(|error| {
                Error::unavailable(format!(
                    "the spill run {} is damaged: {error}",
                    self.path.display()
                ))
            })
        }))
    }

    fn append(&mut self, file: &mut File, slice: &Slice) -> io::Result<()> {
        fail_point!("spill.write", |_| Err(io::ErrorKind::StorageFull.into()));
        let plain = encode(slice).map_err(io::Error::other)?;
        let plain_bytes = plain.len();
        let stored = match self.codec {
            Codec::None => plain,
            Codec::Lz4 => lz4_flex::compress(&plain),
            Codec::Zstd => zstd::bulk::compress(&plain, 1)?,
        };
        if !self.disk.reserve(stored.len() as u64) {
            return Err(io::Error::other("the spill folder is at its limit, which --disk sets"));
        }
        let stored_bytes = stored.len();
        let checksum = crc32fast::hash(&stored);
        self.frames.push(Frame {
            stored_bytes,
            plain_bytes,
            checksum,
            rows: slice.rows.num_rows(),
        });
        file.write_all(&stored)
    }

    fn read_frame(&self, file: &mut Option<File>, frame: &Frame) -> io::Result<Slice> {
        let file = match file {
            Some(file) => file,
            none => none.insert(File::open(&self.path)?),
        };
        let mut stored = Vec::with_capacity(frame.stored_bytes);
        file.take(frame.stored_bytes as u64).read_to_end(&mut stored)?;
        if stored.len() != frame.stored_bytes || crc32fast::hash(&stored) != frame.checksum {
            return Err(io::Error::other("a checksum does not match"));
        }
        let plain = match self.codec {
            Codec::None => stored,
            Codec::Lz4 => {
                lz4_flex::decompress(&stored, frame.plain_bytes).map_err(io::Error::other)?
            }
            Codec::Zstd => zstd::bulk::decompress(&stored, frame.plain_bytes)?,
        };
        let slice = decode(plain).map_err(io::Error::other)?;
        slice
            .filter(|slice| slice.rows.num_rows() == frame.rows)
            .ok_or_else(|| io::Error::other("rows are missing"))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        self.disk.release(self.bytes());
    }
}

/// The partition numbers go first, as one more column.
fn encode(slice: &Slice) -> Result<Vec<u8>, ArrowError> {
    let numbers: ArrayRef = Arc::new(UInt32Array::new(slice.partitions.clone(), None));
    let field = Arc::new(Field::new("", DataType::UInt32, false));
    let schema = Schema::new([&[field], &slice.rows.schema_ref().fields()[..]].concat());
    let batch = RecordBatch::try_new(schema.into(), [&[numbers], slice.rows.columns()].concat())?;
    let room = Vec::with_capacity(batch.get_array_memory_size() + 4096);
    let mut writer = StreamWriter::try_new(room, batch.schema_ref())?;
    writer.write(&batch)?;
    writer.into_inner()
}

fn decode(bytes: Vec<u8>) -> Result<Option<Slice>, ArrowError> {
    let batch = StreamDecoder::new().decode(&mut Buffer::from_vec(bytes))?;
    Ok(batch.map(|mut rows| {
        let partitions = rows.remove_column(0).as_primitive::<UInt32Type>().values().clone();
        Slice { rows, partitions }
    }))
}
