//! Puts compacted files in the place of their inputs, on whatever snapshot the branch has by now.
//!
//! Rows that have died since they were read die in the new files too. That includes all rows of an
//! input that is gone: whether they were deleted or moved, they must not come back through us.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Compacted;
use super::compact::Numbers;
use crate::data::Layout;
use crate::deletes::{self, NewDeletes, Positions};
use crate::{Inventory, LiveFile, Result, Revision, Role, Scan, Table};

/// The memory for equality deletes that another writer has added during a rewrite.
const EQUALITY_BYTES: usize = 16 << 20;

/// What a rewrite does.
#[derive(Clone, Copy, Default)]
pub struct Replaced {
    /// The data files that it removes.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// The data files that it adds.
    pub new_files: u64,
    /// Their size.
    pub new_bytes: u64,
    /// Their rows.
    pub new_rows: u64,
    /// The delete files that it removes.
    pub delete_files: u64,
    /// The jobs that it leaves out, because too much has happened to their inputs.
    pub abandoned: u64,
}

/// The revision of a draft that has the files of all these jobs. It also removes the delete files
/// that reach no data file any more. Blocks.
pub fn replace(
    table: &Table,
    layout: &Layout,
    parent: Inventory,
    jobs: &[Compacted],
) -> Result<(Revision, Replaced)> {
    let scans = parent.scans().into_iter().map(|scan| (scan.file.location.clone(), scan));
    let mut scans: HashMap<Arc<str>, Scan> = scans.collect();
    let mut revision = Revision::default();
    let mut replaced = Replaced::default();
    let mut deleted = Vec::new();
    for job in jobs {
        let is_seen = |(scan, _): &(Scan, _)| scans.contains_key(&scan.file.location);
        // An input that a partial inventory lacks may just not have been read.
        let is_known = !parent.is_partial() || job.inputs.iter().all(is_seen);
        let died = if is_known { job.died(table, &scans)? } else { None };
        let Some(dead) = died.and_then(|died| job.remap(&died)) else {
            revision.omitted.extend(job.outputs.iter().map(|(file, _)| file.location.clone()));
            replaced.abandoned += 1;
            continue;
        };
        for Scan { file, own, .. } in
            job.inputs.iter().filter_map(|(s, _)| scans.remove(&s.file.location))
        {
            (replaced.files, replaced.bytes) = (replaced.files + 1, replaced.bytes + file.bytes);
            revision
                .removed
                .extend([file].into_iter().chain(own.into_iter().filter(|_| parent.is_partial())));
        }
        for ((file, _), dead) in job.outputs.iter().zip(dead) {
            replaced.new_files += 1;
            replaced.new_bytes += file.bytes;
            replaced.new_rows += file.rows;
            deleted.extend((!dead.is_empty()).then_some((file, dead)));
        }
    }
    if !parent.is_partial() {
        revision.removed.extend(dangling(&parent, &scans));
    }
    replaced.delete_files = revision.removed.len() as u64 - replaced.files;
    revision.deletes =
        NewDeletes::write(table, layout, deleted.iter().map(|(f, dead)| (*f, dead)))?;
    revision.parent = parent;
    Ok((revision, replaced))
}

impl Compacted {
    /// The numbers of the rows that have died since, or none if the job is not worth committing.
    fn died(&self, table: &Table, scans: &HashMap<Arc<str>, Scan>) -> Result<Option<Positions>> {
        let (mut died, mut first) = (Positions::new(), 0);
        for (then, deleted) in &self.inputs {
            let rows = (then.file.rows - deleted.len()) as u32;
            match scans.get(&then.file.location) {
                None => _ = died.insert_range(first..first + rows),
                Some(now) if now.signature() == then.signature() => {}
                Some(now) => {
                    let now = deletes::deleted(table, &[now], EQUALITY_BYTES)?.remove(0);
                    if !deleted.is_subset(&now) {
                        return Ok(None);
                    }
                    died.extend(
                        (now - deleted).iter().map(|row| first + row - deleted.rank(row) as u32),
                    );
                }
            }
            first += rows;
        }
        Ok((2 * died.len() <= u64::from(first)).then_some(died))
    }

    /// The positions of those rows in each new file, if they are known.
    fn remap(&self, died: &Positions) -> Option<Vec<Positions>> {
        let each = self.outputs.iter().map(|(_, numbers)| match numbers {
            _ if died.is_empty() => Some(Positions::new()),
            Numbers::Consecutive(range) => {
                Some(died.range(range.clone()).map(|number| number - range.start).collect())
            }
            Numbers::Each(numbers) => {
                let dead = (0..).zip(numbers).filter(|(_, number)| died.contains(**number));
                Some(dead.map(|(row, _)| row).collect())
            }
            Numbers::Unknown => None,
        });
        each.collect()
    }
}

/// The delete files that reach none of these data files.
fn dangling(inventory: &Inventory, scans: &HashMap<Arc<str>, Scan>) -> Vec<Arc<LiveFile>> {
    // Whatever shared deletes reach a partition's files reach its oldest.
    let mut oldest = HashMap::<_, &Scan>::new();
    for scan in scans.values() {
        let known = oldest.entry(Arc::as_ptr(&scan.of_partition)).or_insert(scan);
        if scan.file.sequence_number < known.file.sequence_number {
            *known = scan;
        }
    }
    let shared = oldest.into_values().flat_map(|scan| {
        let all = scan.of_partition.iter().chain(&*scan.global);
        all.filter(|deletes| deletes.reaches(&scan.file))
    });
    let needed: HashSet<_> = shared.map(Arc::as_ptr).collect();
    let is_dangling = |file: &&Arc<LiveFile>| match file.scope() {
        Some(of) => !scans.contains_key(of),
        None => file.role != Role::Data && !needed.contains(&Arc::as_ptr(file)),
    };
    inventory.files().filter(is_dangling).cloned().collect()
}
