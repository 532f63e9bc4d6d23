//! The settings of spilling, on the worker's scratch disk.

use std::path::PathBuf;
use std::sync::Arc;

use frazil_api::{DiskBudget, Refused, Settings};
use frazil_iceberg_table::data::{Codec, Disk, Spilling};

use super::keys::{SPILL, SPILL_CODEC, SPILL_FAN_IN, SPILL_MAX_RUNS};

pub(crate) fn spilling(
    settings: &Settings,
    disk: &DiskBudget,
) -> Result<Option<Spilling>, Refused> {
    let is_enabled = settings.boolean(&SPILL);
    let codecs = [("lz4", Codec::Lz4), ("zstd", Codec::Zstd), ("none", Codec::None)];
    let codec = settings.choice(&SPILL_CODEC, &codecs);
    let max_runs = settings.number(&SPILL_MAX_RUNS, 1..=1_000_000);
    let fan_in = settings.number(&SPILL_FAN_IN, 2..=1024);
    let disk = Arc::new(WorkerDisk(disk.clone()));
    let spilling =
        Spilling { disk, codec: codec?, max_runs: max_runs? as usize, fan_in: fan_in? as usize };
    Ok(is_enabled?.then_some(spilling))
}

pub(super) struct WorkerDisk(pub DiskBudget);

impl Disk for WorkerDisk {
    fn new_path(&self) -> PathBuf {
        self.0.new_path()
    }

    fn reserve(&self, bytes: u64) -> bool {
        self.0.reserve(bytes)
    }

    fn release(&self, bytes: u64) {
        self.0.release(bytes);
    }
}
