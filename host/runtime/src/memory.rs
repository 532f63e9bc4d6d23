//! Keeps the process under its memory cap.
//!
//! The budget counts the buffers, and a margin is left for all else. Where that proves too small,
//! as the kernel's own figure shows, the difference is charged to the budget too.

use std::time::Duration;

use frazil_api::MemoryBudget;
use tokio::task::JoinHandle;

/// What the program takes with no buffers at all.
const PROGRAM_BYTES: usize = 32 << 20;
const CHECK_WHEN_LOW: Duration = Duration::from_millis(200);
const CHECK_WHEN_HIGH: Duration = Duration::from_millis(10);

/// Watches until it is dropped.
pub(crate) struct MemoryWatch {
    pub budget: MemoryBudget,
    watch: JoinHandle<()>,
}

impl MemoryWatch {
    pub(crate) fn start(cap: usize, return_free_memory: fn()) -> Self {
        // The other third is for table metadata, and what the allocator has yet to give back.
        let budget = MemoryBudget::new(cap.saturating_sub(PROGRAM_BYTES) / 3 * 2);
        let charged = budget.clone();
        let watch = tokio::spawn(async move {
            while let Some(mut resident) = resident_bytes() {
                // Any sooner, and a busy worker would pay for getting the same pages back.
                if resident > cap / 10 * 9 {
                    return_free_memory();
                    resident = resident_bytes().unwrap_or(resident);
                }
                // It rises from nothing at four fifths of the cap to the whole budget at the cap.
                let danger = resident.saturating_sub(cap / 5 * 4) as f64 / (cap / 5) as f64;
                let _charge = charged.charge((danger.min(1.0) * charged.limit() as f64) as usize);
                tokio::time::sleep(if resident > cap / 2 {
                    CHECK_WHEN_HIGH
                } else {
                    CHECK_WHEN_LOW
                })
                .await;
            }
        });
        Self { budget, watch }
    }
}

impl Drop for MemoryWatch {
    fn drop(&mut self) {
        self.watch.abort();
    }
}

/// Only Linux tells.
pub(crate) fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<usize>().ok()? << 10)
}
