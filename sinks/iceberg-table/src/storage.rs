//! The files of tables. Each is written once, under a new name, and is durable when that returns.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::error::blocking;
use crate::{Error, Result};

/// Reads and writes the files of tables on the local file system.
#[derive(Clone, Debug, Default)]
pub struct Storage(());

/// A file that was found in a folder.
#[derive(Clone, Debug)]
pub struct Listed {
    /// Where it is.
    pub location: String,
    /// Its size.
    pub bytes: u64,
    /// When it was last written.
    pub modified: SystemTime,
}

impl Listed {
    /// Whether it has not been written to for so long.
    pub fn is_older_than(&self, age: Duration) -> bool {
        self.modified.elapsed().is_ok_and(|own| own >= age)
    }
}

impl Storage {
    /// Fails if files at `location` cannot be reached with this storage.
    pub fn check(&self, location: &str) -> Result<()> {
        local_path(location).map(drop)
    }

    /// Reads a whole file.
    pub async fn read(&self, location: &str) -> Result<Bytes> {
        let path = local_path(location)?;
        blocking(move || fs::read(&path).map(Bytes::from).map_err(|e| failed("read", &path, &e)))
            .await
    }

    /// Reads a whole file, if it exists. Blocks.
    pub fn read_now(&self, location: &str) -> Result<Option<Bytes>> {
        let path = local_path(location)?;
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(|bytes| Some(bytes.into())).map_err(|e| failed("read", &path, &e)),
        }
    }

    /// Reads a part of a file, or as much of it as there is. Blocks.
    pub(crate) fn read_range(&self, location: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let (mut file, path, mut bytes) = (self.open(location)?, local_path(location)?, Vec::new());
        file.seek(SeekFrom::Start(range.start))
            .and_then(|_| file.take(range.end - range.start).read_to_end(&mut bytes))
            .map_err(|error| failed("read", &path, &error))?;
        Ok(bytes)
    }

    /// Writes a new file.
    pub async fn write(&self, location: &str, bytes: Bytes) -> Result<()> {
        let (storage, location) = (self.clone(), location.to_owned());
        blocking(move || storage.write_now(&location, &bytes)).await
    }

    /// Writes a new file. Blocks.
    pub fn write_now(&self, location: &str, bytes: &[u8]) -> Result<()> {
        let mut file = self.create(location)?;
        file.write_all(bytes).map_err(|error| failed("write", &file.path, &error))?;
        file.finish().map(drop)
    }

    /// Removes a file that no table refers to. A failure leaves an orphan, which harms nothing.
    pub fn discard(&self, location: &str) {
        if let Ok(path) = local_path(location) {
            let _ = fs::remove_file(path);
        }
    }

    /// Removes a file, and returns whether it was there. Blocks.
    pub fn delete(&self, location: &str) -> Result<bool> {
        let path = local_path(location)?;
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true).map_err(|error| failed("delete", &path, &error)),
        }
    }

    /// Describes a file, if it exists. Blocks.
    pub fn find(&self, location: &str) -> Result<Option<Listed>> {
        let path = local_path(location)?;
        let found = fs::symlink_metadata(&path).and_then(|file| {
            Ok(Listed {
                location: location.to_owned(),
                bytes: file.len(),
                modified: file.modified()?,
            })
        });
        match found {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found.map(Some).map_err(|error| failed("read", &path, &error)),
        }
    }

    /// Visits the files at any depth of a folder whose names pass a test. Blocks.
    pub(crate) fn list(
        &self,
        folder: &str,
        is_wanted: &dyn Fn(&str) -> bool,
        visit: &mut dyn FnMut(Listed),
    ) -> Result<()> {
        let path = local_path(folder)?;
        let entries = match fs::read_dir(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            entries => entries.map_err(|error| failed("list", &path, &error))?,
        };
        for entry in entries {
            let entry = entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?)));
            let (name, kind) = entry.map_err(|error| failed("list", &path, &error))?;
            let Some(name) = name.to_str() else { continue };
            let location = || format!("{}/{name}", folder.trim_end_matches('/'));
            if kind.is_dir() {
                self.list(&location(), is_wanted, visit)?;
            } else if kind.is_file() && is_wanted(name) {
                self.find(&location())?.into_iter().for_each(&mut *visit);
            }
        }
        Ok(())
    }

    /// Opens a file to read parts of it. Blocks.
    pub(crate) fn open(&self, location: &str) -> Result<File> {
        let path = local_path(location)?;
        File::open(&path).map_err(|error| failed("read", &path, &error))
    }

    /// Starts a new file. Blocks.
    pub(crate) fn create(&self, location: &str) -> Result<NewFile> {
        let path = local_path(location)?;
        let file = create_folder(path.parent().unwrap_or(&path))
            .and_then(|()| File::create_new(&path))
            .map_err(|error| failed("create", &path, &error))?;
        Ok(NewFile { writer: Some(buffered(file)), path, is_finished: false })
    }
}

/// A file being written. Dropping it before it is finished removes it.
pub(crate) struct NewFile {
    /// Missing while the file rests.
    writer: Option<BufWriter<File>>,
    path: PathBuf,
    is_finished: bool,
}

impl NewFile {
    /// Makes the file and its name durable, and returns its size. Blocks.
    pub(crate) fn finish(&mut self) -> Result<u64> {
        let mut sync = || {
            self.flush()?;
            self.writer()?.get_ref().sync_all()?;
            sync_parent(&self.path)?;
            // By its name, since a file that has rested for long may have been taken for an orphan.
            fs::metadata(&self.path)
        };
        let size = sync().map_err(|error| failed("write", &self.path, &error))?.len();
        self.is_finished = true;
        Ok(size)
    }

    /// Closes the descriptor until the next write, so that thousands of files can be under way.
    /// The data is synced first, since a later descriptor would not be told of a failure. Blocks.
    pub(crate) fn rest(&mut self) -> Result<()> {
        let Some(mut writer) = self.writer.take() else { return Ok(()) };
        let synced = writer.flush().and_then(|()| writer.get_ref().sync_data());
        synced.map_err(|error| failed("write", &self.path, &error))
    }

    fn writer(&mut self) -> io::Result<&mut BufWriter<File>> {
        Ok(match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(buffered(File::options().append(true).open(&self.path)?)),
        })
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.as_mut().map_or(Ok(()), Write::flush)
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        if !self.is_finished {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn buffered(file: File) -> BufWriter<File> {
    BufWriter::with_capacity(64 << 10, file)
}

/// Like other Iceberg writers, this takes a `file:` location literally, with no percent-decoding.
fn local_path(location: &str) -> Result<PathBuf> {
    let path = ["file://", "file:"].iter().find_map(|scheme| location.strip_prefix(scheme));
    match path.unwrap_or(location) {
        path if path.starts_with('/') => Ok(path.into()),
        _ => Err(Error::invalid(format!(
            "cannot use the location {location}: only absolute paths on the local file system \
             are supported"
        ))),
    }
}

/// Creates a folder and its parents so that their names survive a power cut.
fn create_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    if let Some(parent) = folder.parent() {
        create_folder(parent)?;
    }
    match fs::create_dir(folder) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => sync_parent(folder),
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

fn failed(action: &str, path: &Path, error: &io::Error) -> Error {
    Error::unavailable(format!("storage cannot {action} {}: {error}", path.display()))
}
