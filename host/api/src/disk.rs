//! The scratch disk that all of a worker's connectors share.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const EXTENSION: &str = "run";

/// A folder for files that need not outlast the process, and a cap on their size.
///
/// Clones share one total.
#[derive(Clone, Debug)]
pub struct DiskBudget {
    folder: Arc<Path>,
    limit: Option<u64>,
    used: Arc<AtomicU64>,
}

impl DiskBudget {
    /// Without a `limit`, files may grow for as long as a fifth of the volume stays free.
    pub fn new(folder: &Path, limit: Option<u64>) -> Self {
        Self { folder: folder.into(), limit, used: Arc::default() }
    }

    /// A path that has never been used.
    pub fn new_path(&self) -> PathBuf {
        self.folder.join(format!("{}.{}", uuid::Uuid::now_v7(), EXTENSION))
    }

    /// Whether a path is named as [`Self::new_path`] names them. The host removes those at start-up.
    #[doc(hidden)]
    pub fn is_scratch_file(path: &Path) -> bool {
        let stem = path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
        path.extension().is_some_and(|found| found == EXTENSION)
            && uuid::Uuid::try_parse(stem).is_ok()
    }

    /// The folder of files that are worth keeping for the next process, but can be made again. At
    /// start-up the host counts them against the cap, and removes those unchanged for a week.
    pub fn cache_folder(&self) -> PathBuf {
        self.folder.join("cache")
    }

    /// Counts bytes that are on the disk already, even beyond the cap.
    pub fn count(&self, bytes: u64) {
        self.used.fetch_add(bytes, Relaxed);
    }

    /// Asks for room just before writing so many bytes. If granted, [release](Self::release) it
    /// when the file is gone.
    pub fn reserve(&self, bytes: u64) -> bool {
        let limit = self.limit.unwrap_or(u64::MAX);
        let add = |used: u64| used.checked_add(bytes).filter(|&total| total <= limit);
        (self.limit.is_some() || self.spare_bytes() >= bytes)
            && self.used.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    /// The bytes that are counted.
    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// Gives room back.
    pub fn release(&self, bytes: u64) {
        _ = self.used.fetch_update(Relaxed, Relaxed, |used| Some(used.saturating_sub(bytes)));
    }

    fn spare_bytes(&self) -> u64 {
        rustix::fs::statvfs(&*self.folder).map_or(0, |volume| {
            volume.f_bavail.saturating_sub(volume.f_blocks / 5).saturating_mul(volume.f_frsize)
        })
    }
}
