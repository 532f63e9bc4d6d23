//! What the records of a round ask for, in 48 bytes each.

use std::sync::Arc;

use arrow_array::{Array, Int64Array};
use frazil_api::Charge;
use frazil_iceberg_table::data::WrittenFile;
use frazil_iceberg_table::{LiveFile, RowKey};
use parking_lot::{Mutex, MutexGuard};

use super::TableKey;

/// The version of a change or a row that has none. It is below all others.
pub(crate) const NO_VERSION: i64 = i64::MIN;

/// The version of a row, given the version column if there is one.
pub(crate) fn version_at(versions: Option<&Int64Array>, row: usize) -> i64 {
    versions.filter(|versions| versions.is_valid(row)).map_or(NO_VERSION, |all| all.value(row))
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    pub key: RowKey,
    /// It rises as records are read, and so with a partition's offsets. It is never 0.
    pub order: u64,
    pub version: i64,
    pub kind: Kind,
    /// Where its row is, if it has one.
    pub place: RowPlace,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Row,
    /// A row with placeholders, in the columns that have this number in the [`Gaps`](super::Gaps).
    Partial(u32),
    Delete,
    /// Its key means nothing.
    Truncate,
}

/// A row in a file. What a file's number refers to depends on who holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowPlace {
    pub file: u32,
    pub row: u32,
}

impl RowPlace {
    /// The place of a row that is in no file.
    pub(crate) const NOWHERE: Self = Self { file: u32::MAX, row: 0 };

    pub(crate) fn is_in_a_file(self) -> bool {
        self.file != Self::NOWHERE.file
    }
}

impl Change {
    /// Whether it loses to the version that its key has. One without a version never does.
    pub(super) fn is_stale(&self, version: i64) -> bool {
        self.version != NO_VERSION && self.version < version
    }

    /// Whether this truncate removes what has such a version and order. Stored rows have order 0.
    pub(super) fn removes(&self, version: i64, order: u64) -> bool {
        match self.version {
            NO_VERSION => order < self.order,
            own => (version, order) < (own, self.order),
        }
    }
}

/// One table's changes since its last commit.
pub(crate) struct Changes {
    pub key: Arc<TableKey>,
    list: Mutex<Vec<Change>>,
    /// The files of their rows, by number.
    pub(super) files: Vec<Arc<LiveFile>>,
    /// Those of the files that hold partial rows. They are never committed.
    pub(super) staged: Vec<WrittenFile>,
    /// The ids of the columns that each [`Kind::Partial`] stands for.
    pub(super) gaps: Vec<Vec<i32>>,
    charges: Vec<Charge>,
}

impl Changes {
    /// The tags of the files' rows must be their changes' positions in `list`.
    pub(crate) fn new(
        key: Arc<TableKey>,
        mut list: Vec<Change>,
        files: &mut [WrittenFile],
        mut staged: Vec<WrittenFile>,
        gaps: Vec<Vec<i32>>,
        charge: Charge,
    ) -> Self {
        let numbered = (0..).zip(files.iter_mut().chain(&mut staged)).map(|(number, file)| {
            for (row, tag) in (0..).zip(file.take_tags()) {
                list[tag as usize].place = RowPlace { file: number, row };
            }
            Arc::new(file.live())
        });
        let files = numbered.collect();
        Self { key, list: list.into(), files, staged, gaps, charges: vec![charge] }
    }

    /// Adds those of another writer or a later round, which must have the same key.
    pub(crate) fn append(&mut self, mut more: Self) {
        let list = self.list.get_mut();
        let first_file = self.files.len() as u32;
        list.reserve_exact(more.list.get_mut().len());
        list.extend(more.list.into_inner().into_iter().map(|mut change| {
            change.place.file = change.place.file.saturating_add(first_file);
            change
        }));
        self.files.append(&mut more.files);
        self.staged.append(&mut more.staged);
        self.charges.append(&mut more.charges);
        if more.gaps.len() > self.gaps.len() {
            self.gaps = more.gaps;
        }
    }

    /// The memory that they are charged with.
    pub(crate) fn bytes(&self) -> usize {
        self.charges.iter().map(Charge::bytes).sum()
    }

    /// Each key's changes together, in their order.
    pub(super) fn sorted(&self) -> MutexGuard<'_, Vec<Change>> {
        let mut list = self.list.lock();
        list.sort_unstable_by(|a, b| {
            a.key.0.cmp(&b.key.0).then_with(|| (a.key.1, a.order).cmp(&(b.key.1, b.order)))
        });
        list
    }

    pub(super) fn last_order(&self) -> u64 {
        self.list.lock().iter().map(|change| change.order).max().unwrap_or_default()
    }
}
