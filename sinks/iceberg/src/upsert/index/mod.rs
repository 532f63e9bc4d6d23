//! The key index: for each key, the file and the position of its row. All of it blocks.
//!
//! It is a cache of the table. Whenever it is opened it [catches up](catch_up) with one snapshot.
//! An entry counts only while its file is live and its row is not deleted, so that files can go
//! without a search for their entries.

mod bucket;
mod catch_up;
mod store;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use fail::fail_point;
use frazil_iceberg_table::deletes::Positions;
use frazil_iceberg_table::{Result, Role, RowKey, Scan};

pub(super) use self::bucket::Entry;
use self::bucket::{Packing, rank};
use self::store::Store;
use super::graves::{Link, forgotten_before_ms};
use super::{NO_VERSION, RowPlace, View};

type Fast = foldhash::fast::RandomState;

pub(super) struct Index {
    store: Store,
    /// By id, each live data file, with its deleted rows once they have been needed.
    files: HashMap<u32, (Scan, Option<Positions>), Fast>,
    /// The last bucket that was read, and the ranks that are known to belong to it.
    bucket: (Vec<Entry>, std::ops::RangeInclusive<i64>),
    remembered_since_ms: i64,
}

/// What one of our own commits changes in the index.
pub(super) struct Update {
    /// The state of the index that it was made for.
    generation: u64,
    /// They take the place of the others with their keys, except for those that outlast them.
    entries: Vec<Entry>,
    new_entries: usize,
    /// The id, location and deleted rows of each file that is new or has changed.
    files: Vec<(u32, Arc<str>, Positions)>,
    graves: Option<Link>,
}

impl Index {
    /// Waits for other users of the index, and brings it to the view's snapshot.
    pub(super) fn open(view: &View) -> Result<Self> {
        let mut store = open_store(view)?;
        let mut files = catch_up::catch_up(view, &mut store);
        if store.is_broken() {
            drop(store);
            store = open_store(view)?;
            files = catch_up::catch_up(view, &mut store);
        }
        report(view, &store);
        Ok(Self {
            files: files?.into_iter().map(|(id, scan)| (id, (scan, None))).collect(),
            bucket: (Vec::new(), -1..=-1),
            remembered_since_ms: forgotten_before_ms(view),
            store,
        })
    }

    /// Catches up, unless that would be to build an index which no commit has needed yet.
    pub(super) fn refresh(view: &View) -> Result<()> {
        let is_in_use = open_store(view)?.state.next_file_id > 0;
        is_in_use.then(|| Self::open(view)).transpose().map(drop)
    }

    /// Files that it does not have yet can take ids from this one on.
    pub(super) fn next_file_id(&self) -> u32 {
        self.store.state.next_file_id
    }

    /// The file of a place that it has given.
    pub(super) fn scan(&self, id: u32) -> &Scan {
        &self.files[&id].0
    }

    pub(super) fn deleted(&mut self, id: u32) -> Result<&Positions> {
        match &mut self.files.get_mut(&id).expect("it is a live file").1 {
            Some(deleted) => Ok(deleted),
            unread => Ok(unread.insert(self.store.deleted(id)?)),
        }
    }

    /// Lists the rows of a key, and returns its version. It is quickest for keys in order.
    pub(super) fn look_up(&mut self, key: RowKey, rows: &mut Vec<RowPlace>) -> Result<i64> {
        if !self.bucket.1.contains(&rank(key)) {
            self.bucket.1 = rank(key)..=self.store.bucket(rank(key), &mut self.bucket.0)?;
        }
        rows.clear();
        let mut at = self.bucket.0.partition_point(|entry| entry.key < key);
        let mut version = NO_VERSION;
        while let Some(&entry) = self.bucket.0.get(at).filter(|entry| entry.key == key) {
            let is_grave =
                !entry.place.is_in_a_file() && entry.is_remembered(self.remembered_since_ms);
            let is_row = self.is_live(entry.place)?;
            rows.extend(is_row.then_some(entry.place));
            if is_row || is_grave {
                version = version.max(entry.version);
            }
            at += 1;
        }
        Ok(version)
    }

    /// Visits the entry of every row of the table.
    pub(super) fn each_row<T>(&mut self, mut visit: impl FnMut(&Entry) -> T) -> Result<()> {
        let (mut entries, mut next) = (Vec::new(), Some(0));
        while let Some(rank) = next {
            next = self.store.bucket(rank, &mut entries)?.checked_add(1);
            for entry in &entries {
                self.is_live(entry.place)?.then(|| visit(entry));
            }
        }
        Ok(())
    }

    fn is_live(&mut self, RowPlace { file, row }: RowPlace) -> Result<bool> {
        Ok(self.files.contains_key(&file) && !self.deleted(file)?.contains(row))
    }

    /// Notes what a commit will have changed, should it land.
    pub(super) fn plan(
        &self,
        entries: Vec<Entry>,
        new_entries: usize,
        files: Vec<(u32, Arc<str>, Positions)>,
        graves: Option<Link>,
    ) -> Update {
        Update { generation: self.store.state.generation, entries, new_entries, files, graves }
    }

    /// Takes in a commit that has made the view's snapshot, unless the index has moved meanwhile.
    pub(super) fn update(view: &View, update: Update) -> Result<()> {
        let mut store = open_store(view)?;
        if store.state.generation != update.generation {
            return Ok(());
        }
        let scans = view.inventory.scans();
        let scans: HashMap<_, _> = scans.iter().map(|scan| (&scan.file.location, scan)).collect();
        let written = store.write(update.new_entries as u64, |store| {
            for (id, location, deleted) in &update.files {
                store.state.next_file_id = store.state.next_file_id.max(id + 1);
                match scans.get(location) {
                    Some(scan) => store.put_file(*id, location, scan.signature(), deleted)?,
                    None => store.remove_file(*id)?,
                }
            }
            fail_point!("key-index.mid-write");
            store.state.graves = update.graves;
            let is_needed = needed(view, store.files()?.into_iter().map(|(id, ..)| id));
            store.add(&update.entries, |old, new| {
                new.is_none_or(|new| old.outlasts(new)) && is_needed(old)
            })
        });
        report(view, &store);
        written
    }
}

/// Tells the entries that are still of use, given the ids of the live files.
fn needed<I: Iterator<Item = u32>>(view: &View, files: I) -> impl Fn(&Entry) -> bool + use<I> {
    let (files, since_ms) = (files.collect::<HashSet<u32, Fast>>(), forgotten_before_ms(view));
    move |entry| match entry.place.is_in_a_file() {
        true => files.contains(&entry.place.file),
        false => entry.is_remembered(since_ms),
    }
}

/// Connectors that write one branch with one key share its index.
fn open_store(view: &View) -> Result<Store> {
    let (key, branch) = (&view.key, &view.config.branch);
    let column = |text: &str| Arc::new(StringArray::from(vec![text])) as ArrayRef;
    let hashes = RowKey::of_rows(key.table, &[column(branch), column(&key.signature())])?;
    let name = format!("{}-{:016x}", key.table, hashes[0].0);
    Store::open(view.shared.context.disk(), &name, Packing { has_versions: key.version.is_some() })
}

fn report(view: &View, store: &Store) {
    let rows = view.inventory.files().map(|file| match file.role {
        Role::Data => file.rows.cast_signed(),
        Role::Equality(_) => 0,
        _ => -file.rows.cast_signed(),
    });
    let keys = rows.sum::<i64>().max(0).cast_unsigned();
    let bytes = store.bytes();
    view.shared.reports.note_index(&view.config, |index| (index.keys, index.bytes) = (keys, bytes));
}
