//! A local file that is open for Parquet's reader.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::reader::ChunkReader;

use crate::{Error, Result, local};

pub struct Opened {
    file: File,
    path: PathBuf,
    pub size: u64,
    outage: Mutex<Option<Error>>,
}

impl Opened {
    pub(crate) fn new(path: PathBuf, location: &str) -> Result<Self> {
        let file = File::open(&path).map_err(|error| {
            let failed = local::failed("read", &path, &error);
            match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => {
                    failed.blaming(location)
                }
                _ => failed,
            }
        })?;
        let size = file.metadata().map_err(|error| local::failed("read", &path, &error))?.len();
        Ok(Self { file, path, size, outage: Mutex::default() })
    }

    pub(crate) fn outage(&self) -> Option<Error> {
        self.outage.lock().clone()
    }

    pub(crate) fn read(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.file.get_bytes(start, length).inspect_err(|error| self.note_cause(error))
    }

    pub(crate) fn read_from(self: &Arc<Self>, start: u64) -> Result<Reader, ParquetError> {
        let inner = self.file.get_read(start).inspect_err(|error| self.note_cause(error))?;
        Ok(Reader { inner, of: self.clone() })
    }

    fn note_cause(&self, error: &ParquetError) {
        if let ParquetError::External(cause) = error
            && let Some(cause) = cause.downcast_ref::<io::Error>()
        {
            self.note(cause);
        }
    }

    /// An interrupted call is repeated, and only a damaged file leads to an invalid position.
    fn note(&self, error: &io::Error) {
        let is_outage =
            !matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::InvalidInput);
        if is_outage && error.raw_os_error().is_some() {
            *self.outage.lock() = Some(local::failed("read", &self.path, error));
        }
    }
}

pub(crate) struct Reader {
    inner: BufReader<File>,
    of: Arc<Opened>,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect_err(|error| self.of.note(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ErrorKind, Storage};

    #[test]
    fn a_failed_read_is_an_outage_and_a_short_file_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let short = folder.path().join("short");
        std::fs::write(&short, b"ab").unwrap();
        // A folder can be opened, but not read.
        let outage = Some(ErrorKind::Unavailable);
        for (path, expected) in [(folder.path(), outage), (short.as_path(), None)] {
            let open = || Storage::default().open(path.to_str().unwrap(), 8, 1).unwrap();
            let [at_once, in_steps] = [open(), open()];
            assert!(at_once.get_bytes(0, 8).is_err());
            assert!(in_steps.get_read(0).unwrap().read_exact(&mut [0; 8]).is_err());
            for file in [at_once, in_steps] {
                assert_eq!(file.outage().map(|error| error.kind), expected);
            }
        }
    }

    #[test]
    fn a_missing_file_is_a_culprit_and_one_whose_storage_fails_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let unreadable = folder.path().to_str().unwrap();
        let missing = format!("file://{unreadable}/missing");
        let error = Storage::default().open(&missing, 8, 1).err().unwrap();
        assert_eq!(error.culprit.as_deref(), Some(missing.as_str()));

        let file = Storage::default().open(unreadable, 8, 1).unwrap();
        assert!(file.get_bytes(0, 8).is_err());
        assert_eq!(file.outage().unwrap().culprit, None);
    }
}
