//! Files on the local file system. All of it blocks.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;

use crate::Listed;
use crate::{Error, Result};

pub(crate) fn read(path: &Path) -> Result<Option<Bytes>> {
    unless_missing(fs::read(path).map(Bytes::from)).map_err(|error| failed("read", path, &error))
}

pub(crate) fn read_range(path: &Path, range: Range<u64>) -> Result<Vec<u8>> {
    let mut file = File::open(path).map_err(|error| failed("read", path, &error))?;
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(range.start))
        .and_then(|_| file.take(range.end - range.start).read_to_end(&mut bytes))
        .map_err(|error| failed("read", path, &error))?;
    Ok(bytes)
}

pub(crate) fn write(path: PathBuf, bytes: &[u8]) -> Result<()> {
    let mut file = LocalFile::create(path)?;
    file.write_all(bytes).map_err(|error| failed("write", &file.path, &error))?;
    file.finish().map(drop)
}

/// A link gets its name in one step, and fails where a rename would replace.
pub(crate) fn write_if_absent(path: &Path, bytes: &[u8]) -> Result<bool> {
    let draft = path.with_file_name(format!(".{}", uuid::Uuid::new_v4()));
    write(draft.clone(), bytes)?;
    let linked = fs::hard_link(&draft, path).and_then(|()| sync_parent(path));
    let _ = fs::remove_file(draft);
    match linked {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        other => other.map(|()| true).map_err(|error| failed("write", path, &error)),
    }
}

pub(crate) fn rename(from: &Path, to: &Path) -> Result<()> {
    let moved = create_folder(to.parent().unwrap_or(to))
        .and_then(|()| unless_missing(fs::rename(from, to)))
        .and_then(|_| sync_parent(to));
    moved.map_err(|error| failed("write", to, &error))
}

pub(crate) fn delete(path: &Path) -> Result<bool> {
    let removed = unless_missing(fs::remove_file(path));
    Ok(removed.map_err(|error| failed("delete", path, &error))?.is_some())
}

pub(crate) fn find(path: &Path, location: &str) -> Result<Option<Listed>> {
    let found = fs::symlink_metadata(path).and_then(|file| {
        Ok(Listed { location: location.to_owned(), bytes: file.len(), modified: file.modified()? })
    });
    unless_missing(found).map_err(|error| failed("read", path, &error))
}

pub(crate) fn list(
    path: &Path,
    folder: &str,
    is_wanted: &dyn Fn(&str) -> bool,
    visit: &mut dyn FnMut(Listed),
) -> Result<()> {
    let entries =
        unless_missing(fs::read_dir(path)).map_err(|error| failed("list", path, &error))?;
    for entry in entries.into_iter().flatten() {
        let entry = entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?)));
        let (name, kind) = entry.map_err(|error| failed("list", path, &error))?;
        let Some(name) = name.to_str() else { continue };
        let location = || format!("{}/{name}", folder.trim_end_matches('/'));
        if kind.is_dir() {
            list(&path.join(name), &location(), is_wanted, visit)?;
        } else if kind.is_file() && is_wanted(name) {
            find(&path.join(name), &location())?.into_iter().for_each(&mut *visit);
        }
    }
    Ok(())
}

/// Whether a path, which need not exist, lies in one of these folders once links are followed.
pub(crate) fn is_within(path: &Path, folders: &[PathBuf]) -> bool {
    let real = |path: &Path| {
        // A link that leads nowhere is there too, and must not be passed over.
        let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
        let rest = path.strip_prefix(existing).ok()?;
        let is_plain = rest.components().all(|part| matches!(part, Component::Normal(_)));
        Some(existing.canonicalize().ok()?.join(rest)).filter(|_| is_plain)
    };
    real(path).is_some_and(|path| {
        folders.iter().filter_map(|folder| real(folder)).any(|folder| path.starts_with(folder))
    })
}

/// A file being written. Dropping it before it is finished removes it.
pub struct LocalFile {
    /// Missing while the file rests.
    writer: Option<BufWriter<File>>,
    path: PathBuf,
    is_finished: bool,
}

impl LocalFile {
    pub(crate) fn create(path: PathBuf) -> Result<Self> {
        let file = create_folder(path.parent().unwrap_or(&path))
            .and_then(|()| File::create_new(&path))
            .map_err(|error| failed("create", &path, &error))?;
        Ok(Self { writer: Some(buffered(file)), path, is_finished: false })
    }

    /// Makes the file and its name durable, and returns its size.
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
    /// The data is synced first, since a later descriptor would not be told of a failure.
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

impl Write for LocalFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.as_mut().map_or(Ok(()), Write::flush)
    }
}

impl Drop for LocalFile {
    fn drop(&mut self) {
        if !self.is_finished {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn buffered(file: File) -> BufWriter<File> {
    BufWriter::with_capacity(64 << 10, file)
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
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

pub(crate) fn failed(action: &str, path: &Path, error: &io::Error) -> Error {
    Error::unavailable(format!("storage cannot {action} {}: {error}", path.display()))
}
