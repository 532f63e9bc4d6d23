//! What a run takes of memory and disk.

use std::fs;
use std::path::Path;

use crate::Result;

#[derive(Default)]
pub(crate) struct Disk {
    pub files: u64,
    pub bytes: u64,
}

/// All that is under a folder.
pub(crate) fn on_disk(folder: &Path) -> Result<Disk> {
    let mut total = Disk::default();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        let more = match metadata.is_dir() {
            true => on_disk(&entry.path())?,
            false => Disk { files: 1, bytes: metadata.len() },
        };
        total.files += more.files;
        total.bytes += more.bytes;
    }
    Ok(total)
}

pub(crate) fn peak_rss_mib() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.ok_or("the kernel does not tell the peak RSS")?.trim().parse::<f64>()? / 1024.0)
}
