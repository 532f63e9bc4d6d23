//! The settings of upkeep.

use std::ops::RangeInclusive;
use std::time::Duration;

use frazil_api::{Key, Kind, Refused, Settings};
use frazil_iceberg_table::upkeep::Retention;

const MAX_MS: u64 = 100 * 366 * 24 * 3600 * 1000;

pub(super) const ENABLED: Key = Key::new(
    "iceberg.maintenance.enabled",
    Kind::Boolean,
    "Compacts files, merges manifests and expires snapshots. Unless set, it is on for the tables \
     that Frazil created outside the buckets of S3 Tables, and for no others.",
);
pub(super) const INTERVAL: Key =
    Key::new("iceberg.maintenance.interval-ms", Kind::Number, "The time between runs.")
        .or("300000");
pub(super) const QUIET: Key = Key::new(
    "iceberg.maintenance.quiet-ms",
    Kind::Number,
    "A partition that has had no new file for so long gets its last pass. The default is three \
     upkeep intervals or five commit intervals, whichever is longer.",
);
pub(super) const CPU_PERCENT: Key = Key::new(
    "iceberg.maintenance.cpu-percent",
    Kind::Number,
    "The share of one core that scheduled upkeep may take on a worker.",
)
.or("25");
pub(super) const SNAPSHOT_MAX_AGE: Key = Key::new(
    "iceberg.maintenance.snapshot-max-age-ms",
    Kind::Number,
    "Older snapshots expire. If the table's `history.expire.max-snapshot-age-ms` is set too, the \
     longer holds; if neither is, 5 days.",
);
pub(super) const SNAPSHOT_MIN_KEEP: Key = Key::new(
    "iceberg.maintenance.snapshot-min-keep",
    Kind::Number,
    "So many snapshots of each branch are kept at any age. If the table's \
     `history.expire.min-snapshots-to-keep` is set too, the higher holds; if neither is, 100.",
);
pub(super) const ORPHAN_MIN_AGE: Key = Key::new(
    "iceberg.maintenance.orphan-min-age-ms",
    Kind::Number,
    "A file that no snapshot reaches is an orphan at this age. Files that have waited three \
     quarters of it for their commit are written again.",
)
.or("259200000");
pub(super) const DELETE_ORPHANS: Key = Key::new(
    "iceberg.maintenance.delete-orphans",
    Kind::Boolean,
    "Deletes orphans. When false, they are only reported.",
)
.or("false");

pub(crate) struct MaintenanceConfig {
    pub is_enabled: Option<bool>,
    pub interval: Duration,
    pub quiet: Duration,
    pub cpu_percent: u32,
    pub retention: Retention,
    pub orphan_min_age: Duration,
    pub deletes_orphans: bool,
}

impl MaintenanceConfig {
    pub(super) fn read(settings: &Settings, commit_interval: Duration) -> Result<Self, Refused> {
        let is_enabled = settings.text(&ENABLED).map(|_| settings.boolean(&ENABLED)).transpose();
        let interval = settings.number(&INTERVAL, 100..=MAX_MS).map(Duration::from_millis);
        let quiet = optional(settings, &QUIET, 0..=MAX_MS);
        let cpu_percent = settings.number(&CPU_PERCENT, 1..=100);
        let max_age_ms = optional(settings, &SNAPSHOT_MAX_AGE, 0..=MAX_MS);
        let min_keep = optional(settings, &SNAPSHOT_MIN_KEEP, 1..=1_000_000_000);
        let orphan_min_age = settings.number(&ORPHAN_MIN_AGE, 1000..=MAX_MS);
        let deletes_orphans = settings.boolean(&DELETE_ORPHANS);
        Ok(Self {
            is_enabled: is_enabled?,
            interval: interval?,
            quiet: quiet?.map_or((3 * interval?).max(5 * commit_interval), Duration::from_millis),
            cpu_percent: cpu_percent? as u32,
            retention: Retention {
                max_age_ms: max_age_ms?.map(u64::cast_signed),
                min_keep: min_keep?.map(u64::cast_signed),
            },
            orphan_min_age: Duration::from_millis(orphan_min_age?),
            deletes_orphans: deletes_orphans?,
        })
    }
}

/// A whole number that need not be set.
pub(super) fn optional(
    settings: &Settings,
    key: &Key,
    range: RangeInclusive<u64>,
) -> Result<Option<u64>, Refused> {
    settings.text(key).map(|_| settings.number(key, range)).transpose()
}
