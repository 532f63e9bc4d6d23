//! Each table's metrics.

use std::time::Duration;

use chrono::Utc;
use frazil_api::MetricKind::{Counter, Gauge, Maximum};
use frazil_api::{Metric, Outlook, Sample};
use frazil_iceberg_table::Table;
use frazil_iceberg_table::data::WrittenFile;

use super::Report;
use crate::Shared;
use crate::time::parse_time;
use crate::upkeep::Run;

/// What this worker has done to a table, and the size that the table last had.
#[derive(Clone, Default)]
pub(super) struct Totals {
    commits: u64,
    commit_time: Duration,
    rows: u64,
    files: u64,
    bytes: u64,
    upkeep_runs: u64,
    upkeep_errors: u64,
    files_rewritten: u64,
    bytes_rewritten: u64,
    snapshots_expired: u64,
    files_deleted: u64,
    /// Data files, bytes and delete files, where the summary has them.
    size: [Option<u64>; 3],
    snapshots: u64,
}

impl Totals {
    pub(super) fn add_commit(&mut self, files: &[WrittenFile], duration: Duration) {
        self.commits += 1;
        self.commit_time += duration;
        self.rows += files.iter().map(WrittenFile::rows).sum::<u64>();
        self.files += files.len() as u64;
        self.bytes += files.iter().map(WrittenFile::bytes).sum::<u64>();
    }

    pub(super) fn add_upkeep(&mut self, run: &Run) {
        self.upkeep_runs += 1;
        self.upkeep_errors += run.errors.len() as u64;
        self.files_rewritten += run.files_rewritten;
        self.bytes_rewritten += run.bytes_rewritten;
        self.snapshots_expired += run.snapshots_expired;
        self.files_deleted +=
            run.files_deleted + run.orphans.as_ref().map_or(0, |orphans| orphans.deleted);
    }

    pub(super) fn note_table(&mut self, table: &Table, branch: &str) {
        let total =
            |key| table.head(branch)?.summary().additional_properties.get(key)?.parse().ok();
        self.size = ["total-data-files", "total-files-size", "total-delete-files"].map(total);
        self.snapshots = table.metadata.snapshots().len() as u64;
    }
}

pub(crate) fn metrics(shared: &Shared) -> Vec<Sample> {
    let reports = shared.reports.all.lock();
    reports.values().filter(|report| report.uuid.is_some()).flat_map(of_table).collect()
}

fn of_table(report: &Report) -> impl Iterator<Item = Sample> {
    let Report { totals, buffering, .. } = report;
    let described = report.processors.clone().unwrap_or_default().describe(Outlook::default());
    let watermark = described.get("watermark").cloned().unwrap_or_default();
    let counters = [
        ("frazil_commits", "Commits of rounds.", totals.commits),
        ("frazil_commit_conflicts", "Attempts to commit that lost a race.", report.conflicts),
        ("frazil_rows_committed", "Rows in committed data files.", totals.rows),
        ("frazil_files_committed", "Data files committed.", totals.files),
        ("frazil_committed_bytes", "The size of those files.", totals.bytes),
        ("frazil_spills", "Times that rows were spilled to disk.", buffering.spills),
        ("frazil_spilled_bytes", "Bytes written to spill files.", buffering.spilled_bytes),
        (
            "frazil_late_records",
            "Rows committed behind the watermark.",
            watermark["late_records"].as_u64().unwrap_or(0),
        ),
        ("frazil_upkeep_runs", "Runs of upkeep.", totals.upkeep_runs),
        ("frazil_upkeep_errors", "Failures in those runs.", totals.upkeep_errors),
        (
            "frazil_upkeep_files_rewritten",
            "Data files that compaction replaced.",
            totals.files_rewritten,
        ),
        ("frazil_upkeep_rewritten_bytes", "The size of those files.", totals.bytes_rewritten),
        ("frazil_upkeep_snapshots_expired", "Snapshots expired.", totals.snapshots_expired),
        ("frazil_upkeep_files_deleted", "Files that upkeep deleted.", totals.files_deleted),
    ];
    let sizes = [
        ("frazil_table_data_files", "Live data files.", totals.size[0]),
        ("frazil_table_size_bytes", "The size of the live files.", totals.size[1]),
        ("frazil_table_delete_files", "Live delete files.", totals.size[2]),
    ];
    let times_ms = [
        (
            "frazil_last_commit_timestamp_seconds",
            "When the connector last committed.",
            report.last_commit.as_ref().and_then(|last| parse_time(&last.time)),
        ),
        (
            "frazil_watermark_delay_seconds",
            "How far the watermark is behind the clock.",
            watermark["time"]
                .as_str()
                .and_then(parse_time)
                .map(|at| Utc::now().timestamp_millis() - at),
        ),
    ];
    let counters = counters
        .into_iter()
        .map(|(name, help, count)| Metric::new(name, Counter, help).is(count as f64));
    let sizes = sizes
        .into_iter()
        .filter_map(|(name, help, size)| Some(Metric::new(name, Gauge, help).is(size? as f64)));
    let times = times_ms.into_iter().filter_map(|(name, help, ms)| {
        Some(Metric::new(name, Maximum, help).is(ms? as f64 / 1000.0))
    });
    let commit_time = Metric::new("frazil_commit_seconds", Counter, "The time that commits took.")
        .is(totals.commit_time.as_secs_f64());
    // The report of each branch counts those of the whole table.
    let snapshots = Metric::new("frazil_table_snapshots", Maximum, "Snapshots in the metadata.")
        .is(totals.snapshots as f64);
    counters
        .chain([commit_time, snapshots])
        .chain(sizes)
        .chain(times)
        .map(|sample| sample.of("table", &report.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_snapshots_of_a_table_are_not_added_up_over_its_branches() {
        let report = Report::default();
        let sample = of_table(&report).find(|own| own.metric.name == "frazil_table_snapshots");
        assert_eq!(sample.unwrap().metric.kind, Maximum);
    }
}
