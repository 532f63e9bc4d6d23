//! Open files of either kind of storage.

use std::io::{self, Read, Write};
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::local::LocalFile;
use crate::opened::Opened;
use crate::upload::Upload;
use crate::windows::{Cursor, Windows};
use crate::{Error, Result};

/// A file being written. Dropping it before it is finished leaves nothing.
pub enum NewFile {
    Local(LocalFile),
    Remote(Upload),
}

impl NewFile {
    /// Ends the file, and returns its size. It is durable once the receipt says so. Blocks.
    pub fn finish(&mut self) -> Result<(u64, Receipt)> {
        match self {
            Self::Local(file) => Ok((file.finish()?, Receipt::default())),
            Self::Remote(upload) => upload.finish(),
        }
    }

    /// Gives up its descriptor or its memory until the next write. If it returns false it cannot,
    /// and must be finished instead. Blocks.
    pub fn rest(&mut self) -> Result<bool> {
        match self {
            Self::Local(file) => file.rest().map(|()| true),
            Self::Remote(upload) => Ok(upload.rest()),
        }
    }

    /// The memory that resting would free.
    pub fn memory_size(&self) -> usize {
        match self {
            Self::Local(_) => 0,
            Self::Remote(upload) => upload.memory_size(),
        }
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Local(file) => file.write(bytes),
            Self::Remote(upload) => upload.write(bytes).map_err(io::Error::other),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Local(file) => file.flush(),
            Self::Remote(_) => Ok(()),
        }
    }
}

/// Tells when a finished file has become durable. The default is for one that is already.
#[derive(Clone, Default)]
pub struct Receipt(Option<Shared<BoxFuture<'static, Result<()>>>>);

impl Receipt {
    pub(crate) fn new(upload: BoxFuture<'static, Result<()>>) -> Self {
        Self(Some(upload.shared()))
    }

    pub async fn confirmed(self) -> Result<()> {
        let Some(upload) = self.0 else { return Ok(()) };
        upload.await
    }

    /// The same, but it blocks.
    pub fn confirmed_now(self) -> Result<()> {
        futures::executor::block_on(self.confirmed())
    }
}

/// A file whose parts can be read. That blocks.
#[derive(Clone)]
pub enum Readable {
    Local(Arc<Opened>),
    Remote(Arc<Windows>),
}

impl Readable {
    /// Why its storage has failed, if it has. Parquet's errors do not tell that from a damaged file.
    pub fn outage(&self) -> Option<Error> {
        match self {
            Self::Local(file) => file.outage(),
            Self::Remote(windows) => windows.outage(),
        }
    }
}

impl Length for Readable {
    fn len(&self) -> u64 {
        match self {
            Self::Local(file) => file.size,
            Self::Remote(windows) => windows.size,
        }
    }
}

impl ChunkReader for Readable {
    type T = Box<dyn Read>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(match self {
            Self::Local(file) => Box::new(file.read_from(start)?),
            Self::Remote(windows) => Box::new(Cursor { windows: windows.clone(), position: start }),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        match self {
            Self::Local(file) => file.read(start, length),
            Self::Remote(windows) => Ok(windows.read(start, length)?.slice(..length)),
        }
    }
}
