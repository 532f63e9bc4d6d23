//! The folders that a worker has to itself.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use frazil_api::{DiskBudget, Error, Result};

const MAX_CACHE_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

pub(crate) enum Folder {
    Data,
    Spill,
}

/// Creates a folder, and keeps other workers out of it for as long as the result lives.
pub(crate) fn lock(path: &Path, folder: Folder) -> Result<File> {
    let (kind, lock_name) = match folder {
        Folder::Data => ("data", "lock"),
        Folder::Spill => ("spill", "spill.lock"),
    };
    let unusable = |why: String| {
        Error::fatal(format!("cannot use the {kind} folder {}: {why}", path.display()))
    };
    let lock = fs::create_dir_all(path).and_then(|()| File::create(path.join(lock_name)));
    let lock = lock.map_err(|error| unusable(error.to_string()))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(fs::TryLockError::WouldBlock) => {
            Err(unusable(format!("another worker has locked it; give each its own --{kind}-dir")))
        }
        Err(error) => Err(unusable(error.to_string())),
    }
}

/// Removes what a killed worker has left. The folder may hold other files too.
pub(crate) fn remove_scratch_files(folder: &Path) {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| DiskBudget::is_scratch_file(path)) {
        if let Err(error) = fs::remove_file(&path) {
            tracing::warn!("cannot remove {}: {error}", path.display());
        }
    }
}

/// Removes the cache files that nobody has changed for long, and counts the others.
pub(crate) fn review_cache(disk: &DiskBudget) {
    for entry in fs::read_dir(disk.cache_folder()).into_iter().flatten().flatten() {
        let Ok(file) = entry.metadata() else { continue };
        let age = file.modified().ok().and_then(|time| time.elapsed().ok());
        if age < Some(MAX_CACHE_AGE) || fs::remove_file(entry.path()).is_err() {
            disk.count(file.len());
        }
    }
}
