//! Brings the index to a snapshot by comparing files, whatever has happened in between.
//!
//! | A data file that | is |
//! |---|---|
//! | the snapshot lacks | forgotten |
//! | the index lacks | read |
//! | has more deleted rows | given those |
//! | has rows that were deleted, as after a rollback | forgotten and read |

use std::collections::HashMap;
use std::time::Instant;

use arrow_array::Array;
use frazil_iceberg_table::deletes::{self, Positions};
use frazil_iceberg_table::{Result, RowKey, Scan, read};

use super::store::Store;
use super::{Entry, needed};
use crate::schema::raw;
use crate::upsert::graves::{Graves, Link};
use crate::upsert::{RowPlace, View, version_at};

/// Entries that do not fit into memory are set aside in 2 to the power of this many ranges of keys.
const RANGE_BITS: u32 = 10;

/// Returns the snapshot's data files with their ids.
pub(super) fn catch_up(view: &View, store: &mut Store) -> Result<Vec<(u32, Scan)>> {
    let graves = Graves::of(view)?;
    let links = match graves.since(view, store.state.graves.as_ref())? {
        Some(links) => links,
        None => {
            store.write(0, Store::clear)?;
            graves.since(view, None)?.unwrap_or_default()
        }
    };
    let known =
        store.files()?.into_iter().map(|(id, location, signature)| (location, (id, signature)));
    let mut known: HashMap<String, (u32, i64)> = known.collect();
    let is_rebuild = known.is_empty();
    let (mut files, mut changed) = (Vec::new(), Vec::new());
    for scan in view.inventory.scans() {
        match known.remove(&*scan.file.location) {
            Some((id, signature)) if signature == scan.signature() => files.push((id, scan)),
            other => changed.push((other.map(|(id, _)| id), scan)),
        }
    }
    if known.is_empty() && changed.is_empty() && links.is_empty() {
        return Ok(files);
    }

    let began = Instant::now();
    let scans = Vec::from_iter(changed.iter().map(|(_, scan)| scan));
    let deleted = deletes::deleted(&view.table, &scans, view.shared.context.memory().limit() / 4)?;
    let mut unread = Vec::new();
    store.write(0, |store| {
        known.values().try_for_each(|&(id, _)| store.remove_file(id))?;
        for ((id, scan), deleted) in changed.into_iter().zip(deleted) {
            match id {
                Some(id) if store.deleted(id)?.is_subset(&deleted) => {
                    store.put_file(id, &scan.file.location, scan.signature(), &deleted)?;
                    files.push((id, scan));
                }
                _ => {
                    id.map_or(Ok(()), |id| store.remove_file(id))?;
                    unread.push((store.state.next_file_id, scan, deleted));
                    store.state.next_file_id += 1;
                }
            }
        }
        Ok(())
    })?;
    let ids = files.iter().map(|(id, _)| *id).chain(unread.iter().map(|(id, ..)| *id));
    take_in(view, store, &unread, &links, &needed(view, ids))?;
    view.shared.reports.note_index(&view.config, |index| {
        index.files_read += unread.len() as u64;
        if is_rebuild && !unread.is_empty() {
            index.rebuilds += 1;
            index.last_rebuild_ms = Some(began.elapsed().as_millis() as u64);
        }
    });
    files.extend(unread.into_iter().map(|(id, scan, _)| (id, scan)));
    Ok(files)
}

/// A file becomes known only after all its entries are in, so a failure leaves none half read.
fn take_in(
    view: &View,
    store: &mut Store,
    files: &[(u32, Scan, Positions)],
    links: &[Link],
    is_needed: &dyn Fn(&Entry) -> bool,
) -> Result<()> {
    let all_rows: u64 = files.iter().map(|(_, scan, _)| scan.file.rows).sum();
    let deleted_rows: u64 = files.iter().map(|(.., deleted)| deleted.len()).sum();
    let progress = view.shared.reports.progress(&view.config);
    store.write(all_rows - deleted_rows, |store| {
        store.discard_staged()?;
        let memory = view.shared.context.memory();
        let room = memory.charge((memory.limit() / 8).min(all_rows as usize * size_of::<Entry>()));
        let limit = (room.bytes() / size_of::<Entry>()).max(1 << 16);
        let mut intake = Intake { store, entries: Vec::new(), limit, stagings: 0 };
        for link in links {
            for (key, version) in link.read(view)?.1 {
                intake.push(Entry::deleted(key, version, link.time_ms))?;
            }
        }
        let mut done = 0;
        for (id, scan, deleted) in files {
            read_keys(view, *id, scan, deleted, &mut intake, &mut |rows| {
                progress.show(format!("building the key index, {done} of {all_rows} rows"));
                done += rows;
            })?;
        }
        intake.finish(is_needed)?;
        store.state.graves = links.first().cloned().or(store.state.graves.take());
        files.iter().try_for_each(|(id, scan, deleted)| {
            store.put_file(*id, &scan.file.location, scan.signature(), deleted)
        })
    })
}

/// A row with a null in its key has no entry, since no record can name it.
fn read_keys(
    view: &View,
    file: u32,
    scan: &Scan,
    deleted: &Positions,
    intake: &mut Intake<'_>,
    on_batch: &mut dyn FnMut(usize),
) -> Result<()> {
    let (key, mut first) = (&view.key, 0);
    let ids = [key.ids(), key.version.iter().map(|column| column.id).collect()].concat();
    let mut deleted = deleted.iter().peekable();
    for columns in read::columns(&view.table, &scan.file, &ids)? {
        let columns = columns?;
        let (of_key, versions) = columns.split_at(key.columns.len());
        let keys = RowKey::of_rows(key.table, of_key)?;
        let versions = versions.first().map(raw).transpose()?;
        on_batch(keys.len());
        for (at, (row, &key)) in (first..).zip(&keys).enumerate() {
            if deleted.next_if_eq(&row).is_none() && of_key.iter().all(|column| column.is_valid(at))
            {
                let version = version_at(versions.as_ref(), at);
                intake.push(Entry { key, place: RowPlace { file, row }, version })?;
            }
        }
        first += keys.len() as u32;
    }
    Ok(())
}

/// Sorts any number of entries into the store, so that each bucket is written once.
struct Intake<'a> {
    store: &'a Store,
    entries: Vec<Entry>,
    limit: usize,
    stagings: i64,
}

impl Intake<'_> {
    fn push(&mut self, entry: Entry) -> Result<()> {
        self.entries.push(entry);
        if self.entries.len() >= self.limit { self.stage() } else { Ok(()) }
    }

    fn stage(&mut self) -> Result<()> {
        let range = |entry: &Entry| (entry.key.0 >> (64 - RANGE_BITS)).cast_signed();
        self.entries.sort_unstable_by_key(range);
        for entries in self.entries.chunk_by(|a, b| range(a) == range(b)) {
            self.store.stage(range(&entries[0]) << 32 | self.stagings, entries)?;
        }
        self.entries.clear();
        self.stagings += 1;
        Ok(())
    }

    fn finish(mut self, is_needed: &dyn Fn(&Entry) -> bool) -> Result<()> {
        let store = self.store;
        let add = |mut entries: Vec<Entry>| {
            entries.sort_unstable_by_key(|entry| entry.key);
            store.add(&entries, |entry, _| is_needed(entry))
        };
        if self.stagings == 0 {
            return add(self.entries);
        }
        self.stage()?;
        (1..=1 << RANGE_BITS).try_for_each(|end: i64| add(store.unstage(end << 32)?))
    }
}
