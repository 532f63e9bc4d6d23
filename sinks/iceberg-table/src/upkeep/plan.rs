//! Which files are worth rewriting. No I/O happens here.
//!
//! A row is rewritten only into a file ten times the size of the one that it was in, apart from a
//! partition's last pass. So the times that it is rewritten grow with the logarithm of the rows.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use iceberg::spec::{DataFileFormat, FormatVersion};

use crate::manifests::live_count;
use crate::revision::MAX_JOINED_BYTES;
use crate::{Inventory, LiveFile, Scan, Table};

const GROWTH: u64 = 10;
/// A last pass leaves up to two files alone, if each is over this many times all smaller ones.
const DWARFS: u64 = 4;
/// The percentage of deleted rows, or the number of delete files that it shares with others, at
/// which a file is rewritten. The second pair holds in a last pass.
const WORN: [(u64, usize); 2] = [(30, 10), (5, 1)];
const MAX_JOB_FILES: usize = 1000;
/// The most that one commit joins.
const MAX_MANIFEST_BYTES: i64 = 8 * MAX_JOINED_BYTES;

/// What compaction aims at.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The size of a full file.
    pub target_bytes: u64,
    /// The most rows of a job, unless one file has more.
    pub max_rows: u64,
    /// A partition that has had no new file since this time gets its last pass.
    pub quiet_since_ms: i64,
}

impl Limits {
    pub(super) fn is_small(&self, rows: u64, bytes: u64) -> bool {
        bytes < self.target_bytes / 6 * 5 && rows < self.max_rows / 6 * 5
    }
}

/// Files of one partition that are to be rewritten together.
#[derive(Clone)]
pub struct Job(pub Vec<Scan>);

impl Job {
    /// About the rows that it will write.
    pub fn rows(&self) -> u64 {
        self.0.iter().map(|scan| live(scan).0).sum()
    }

    /// The size of its files.
    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|scan| scan.file.bytes).sum()
    }
}

/// The jobs that a snapshot calls for, those with the most files first. No job has a spared file.
pub fn jobs(
    table: &Table,
    inventory: &Inventory,
    limits: Limits,
    is_spared: &dyn Fn(&str) -> bool,
) -> Vec<Job> {
    let metadata = &table.metadata;
    // A file whose snapshot has expired has none, and so counts as older than any time.
    let added_ms = |file: &Arc<LiveFile>| {
        metadata.snapshot_by_id(file.added_by).map(|snapshot| snapshot.timestamp_ms())
    };
    // After an upgrade to v3, files get their row ids only with the next commit.
    let is_usable = |Scan { file, .. }: &&Scan| {
        file.format == DataFileFormat::Parquet
            && (file.first_row_id.is_some() || metadata.format_version() < FormatVersion::V3)
            && !is_spared(&file.location)
    };
    let mut jobs = Vec::new();
    for scans in inventory.scans().chunk_by(|a, b| Arc::ptr_eq(&a.of_partition, &b.of_partition)) {
        let files = scans.iter().flat_map(|scan| scan.own.iter().chain([&scan.file]));
        let mut files = files.chain(&*scans[0].of_partition).chain(&*scans[0].global);
        let is_quiet = files.all(|file| added_ms(file) < Some(limits.quiet_since_ms));
        jobs.extend(of_partition(scans.iter().filter(is_usable).collect(), limits, is_quiet));
    }
    jobs.sort_by_key(|job| std::cmp::Reverse(job.0.len()));
    jobs
}

fn of_partition(mut scans: Vec<&Scan>, limits: Limits, is_quiet: bool) -> Vec<Job> {
    scans.sort_by_cached_key(|scan| live(scan));
    let is_worn = |scan: &Scan| {
        let (percent, files) = WORN[usize::from(is_quiet)];
        let rows = scan.file.rows;
        let shared = scan.deletes().filter(|deletes| deletes.scope().is_none());
        (rows - live(scan).0) * 100 >= rows * percent || shared.take(files).count() == files
    };
    let (small, full): (Vec<&Scan>, Vec<&Scan>) =
        scans.into_iter().partition(|scan| limits.is_small(live(scan).0, live(scan).1));
    let (rows, bytes): (Vec<u64>, Vec<u64>) = small.iter().map(|scan| live(scan)).unzip();
    let merged = match is_quiet {
        _ if bytes.iter().sum::<u64>() >= limits.target_bytes => small.len(),
        true => last_pass(&rows),
        false => tier(&rows),
    };
    let (merged, rest) = small.split_at(if merged > 1 { merged } else { 0 });
    let chosen = merged.iter().chain(rest.iter().chain(&full).filter(|scan| is_worn(scan)));

    let (mut jobs, mut size) = (Vec::<Job>::new(), (0, 0));
    for &scan in chosen {
        let (rows, bytes) = live(scan);
        let has_room = size.0 + rows <= limits.max_rows && size.1 < limits.target_bytes;
        if !jobs.last().is_some_and(|job| has_room && job.0.len() < MAX_JOB_FILES) {
            jobs.push(Job(Vec::new()));
            size = (0, 0);
        }
        size = (size.0 + rows, size.1 + bytes);
        jobs.last_mut().into_iter().for_each(|job| job.0.push(scan.clone()));
    }
    jobs.retain(|job| job.0.len() > 1 || is_worn(&job.0[0]));
    // Rows that came in order stay in order.
    jobs.iter_mut()
        .for_each(|job| job.0.sort_by_key(|s| (s.file.sequence_number, s.file.location.clone())));
    jobs
}

/// The rows of a file that its own delete files leave, and about their bytes.
fn live(Scan { file, own, .. }: &Scan) -> (u64, u64) {
    let rows = file.rows.saturating_sub(own.iter().map(|deletes| deletes.rows).sum());
    (rows, (u128::from(file.bytes) * u128::from(rows) / u128::from(file.rows.max(1))) as u64)
}

/// How many of these rising sizes, from the first, add up to ten times the largest of them.
fn tier(sizes: &[u64]) -> usize {
    let sums = sizes.iter().scan(0, |sum, size| {
        *sum += size;
        Some(*sum >= GROWTH * size.max(&1))
    });
    sums.zip(1..).filter(|(is_enough, _)| *is_enough).last().map_or(0, |(_, count)| count)
}

/// How many of these rising sizes, from the first, a last pass merges.
fn last_pass(sizes: &[u64]) -> usize {
    let dwarfs_the_rest = |&at: &usize| sizes[at] > DWARFS * sizes[..at].iter().sum::<u64>();
    sizes.len() - (0..sizes.len()).rev().take(2).take_while(dwarfs_the_rest).count()
}

/// The locations of the small manifests that are worth joining.
pub fn manifests_to_join(inventory: &Inventory) -> HashSet<String> {
    let mut kinds = HashMap::<_, Vec<_>>::new();
    for (manifest, _) in &inventory.manifests {
        if manifest.manifest_length < MAX_JOINED_BYTES / 2 {
            kinds.entry((manifest.content, manifest.partition_spec_id)).or_default().push(manifest);
        }
    }
    let (mut chosen, mut bytes) = (HashSet::new(), 0);
    for mut manifests in kinds.into_values() {
        manifests.sort_by_key(|manifest| live_count(manifest));
        let counts: Vec<u64> = manifests.iter().map(|manifest| live_count(manifest)).collect();
        let all_bytes: i64 = manifests.iter().map(|manifest| manifest.manifest_length).sum();
        let count = if all_bytes > 2 * MAX_JOINED_BYTES { counts.len() } else { tier(&counts) };
        for manifest in &manifests[..count] {
            bytes += manifest.manifest_length;
            chosen.extend((bytes <= MAX_MANIFEST_BYTES).then(|| manifest.manifest_path.clone()));
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_merged_only_into_one_ten_times_the_largest() {
        assert_eq!(tier(&[5; 9]), 0);
        assert_eq!(tier(&[[5; 10].as_slice(), &[50; 8]].concat()), 10);
        assert_eq!(tier(&[[5; 10].as_slice(), &[50; 9], &[5000]].concat()), 19);
    }

    #[test]
    fn a_last_pass_leaves_three_files_at_most_and_spares_the_large_for_a_few_late_rows() {
        assert_eq!(last_pass(&[10, 100, 1000, 1000]), 4);
        assert_eq!(last_pass(&[1, 1, 1000]), 2);
        assert_eq!(last_pass(&[1, 10, 100, 1000]), 2);
        assert_eq!(last_pass(&[1, 10, 100]), 1);
    }

    #[test]
    fn rewrites_grow_with_the_logarithm_of_the_commits() {
        let (mut sizes, mut rewritten) = (Vec::new(), 0);
        for _ in 0..10_000 {
            sizes.insert(0, 1);
            let merged: u64 = sizes.drain(..tier(&sizes)).sum();
            sizes.extend((merged > 0).then_some(merged));
            sizes.sort_unstable();
            rewritten += merged;
            assert!(sizes.len() < 40);
        }
        assert!(rewritten <= 4 * 10_000, "{rewritten}");
    }
}
