//! Plays a round's changes on one snapshot, and works out the files that make the next one.

use std::collections::BTreeMap;
use std::sync::Arc;

use frazil_iceberg_table::data::Layout;
use frazil_iceberg_table::deletes::{NewDeletes, Positions};
use frazil_iceberg_table::{LiveFile, Result, Revision, RowKey, Scan};

use super::fill::{self, Patch};
use super::graves::Graves;
use super::index::{Entry, Index, Update};
use super::{Change, Changes, Kind, NO_VERSION, RowPlace, View};
use crate::notes::Notes;
use crate::report::ChangeCounts;

/// Dead rows are sorted into their files' sets this many at a time.
const MAX_UNSORTED: usize = 1 << 20;

pub(super) struct Resolution {
    pub revision: Revision,
    pub notes: Notes,
    /// Missing if the index has nothing to gain from one.
    pub update: Option<Update>,
    pub counts: ChangeCounts,
}

/// Gives none if a partial row has nothing to be completed from. Blocks.
pub(super) fn resolve(view: &View, changes: &Changes) -> Result<Option<Resolution>> {
    let (index, list) = (Index::open(view)?, changes.sorted());
    let truncates = list.iter().filter(|change| change.kind == Kind::Truncate).copied().collect();
    let mut play = Play::new(view, changes, index, truncates)?;
    play.entries.reserve_exact(list.len());
    play.truncate()?;
    let mut stored = Vec::new();
    for of_key in list.chunk_by(|a, b| a.key == b.key) {
        if !play.key(of_key, &mut stored)? {
            return Ok(None);
        }
    }
    play.finish().map(Some)
}

/// Here a file's number is its id in the index. The round's files follow those that it has.
struct Play<'a> {
    view: &'a View,
    changes: &'a Changes,
    index: Index,
    truncates: Vec<Change>,
    /// Whether no stored row is left.
    is_emptied: bool,
    graves: Graves,
    dead: Dead,
    /// What the index is to have for each key that has changed.
    entries: Vec<Entry>,
    new_entries: usize,
    patches: Vec<Patch>,
    buried: Vec<(RowKey, i64)>,
    counts: ChangeCounts,
}

/// The row that a key has at some point of the round.
struct Current {
    place: RowPlace,
    /// For a partial row, where each of its missing columns has its value.
    sources: Vec<(i32, RowPlace)>,
}

impl<'a> Play<'a> {
    fn new(
        view: &'a View,
        changes: &'a Changes,
        index: Index,
        truncates: Vec<Change>,
    ) -> Result<Self> {
        Ok(Self {
            is_emptied: truncates.iter().any(|truncate| truncate.version == NO_VERSION),
            counts: ChangeCounts { truncates: truncates.len() as u64, ..ChangeCounts::default() },
            graves: Graves::of(view)?,
            dead: Dead::default(),
            entries: Vec::new(),
            new_entries: 0,
            patches: Vec::new(),
            buried: Vec::new(),
            view,
            changes,
            index,
            truncates,
        })
    }

    fn is_removed(&self, version: i64, order: u64) -> bool {
        self.truncates.iter().any(|truncate| truncate.removes(version, order))
    }

    /// Kills the stored rows that a truncate with a version reaches.
    fn truncate(&mut self) -> Result<()> {
        let newest = self.truncates.iter().map(|truncate| truncate.version).max();
        if self.is_emptied {
            self.graves = Graves::none(self.view);
        } else if let Some(newest) = newest {
            let dead = &mut self.dead;
            self.index.each_row(|row| (row.version <= newest).then(|| dead.add(row.place)))?;
        }
        self.graves.truncated = self.graves.truncated.max(newest.filter(|&v| v != NO_VERSION));
        Ok(())
    }

    /// Plays the changes of one key. Returns false if it ends as a row that cannot be completed.
    fn key(&mut self, changes: &[Change], stored: &mut Vec<RowPlace>) -> Result<bool> {
        let key = changes[0].key;
        let mut version = self.index.look_up(key, stored)?;
        if self.is_removed(version, 0) {
            version = NO_VERSION;
            stored.clear();
        }
        let mut current = stored.last().map(|&place| Current { place, sources: Vec::new() });
        let mut has_changed = false;
        for change in changes.iter().filter(|change| change.kind != Kind::Truncate) {
            let first_file = self.index.next_file_id();
            let place =
                RowPlace { file: change.place.file.saturating_add(first_file), ..change.place };
            let is_stale =
                change.is_stale(self.graves.truncated.unwrap_or(NO_VERSION).max(version));
            let is_void = (change.version != NO_VERSION || self.is_emptied)
                && self.is_removed(change.version, change.order);
            if is_stale || is_void {
                self.counts.stale += u64::from(!is_void);
                self.dead.extend((change.kind == Kind::Row).then_some(place));
                continue;
            }
            (version, has_changed) = (version.max(change.version), true);
            let before = current.take();
            self.dead
                .extend(before.iter().filter(|row| row.sources.is_empty()).map(|row| row.place));
            current = match change.kind {
                Kind::Row => Some(Current { place, sources: Vec::new() }),
                Kind::Partial(gaps) => {
                    let source =
                        |&id: &i32| (id, before.as_ref().map_or(RowPlace::NOWHERE, |b| b.of(id)));
                    let sources = self.changes.gaps[gaps as usize].iter().map(source).collect();
                    Some(Current { place, sources })
                }
                _ => None,
            };
            *if current.is_some() { &mut self.counts.upserts } else { &mut self.counts.deletes } +=
                1;
        }
        if has_changed {
            // A table that was once appended to may have a key several times.
            self.dead.extend(stored.iter().rev().skip(1).copied());
            self.new_entries += usize::from(stored.is_empty());
            return Ok(self.settle(key, version, current));
        }
        Ok(true)
    }

    fn settle(&mut self, key: RowKey, version: i64, row: Option<Current>) -> bool {
        let Some(Current { place, sources }) = row else {
            self.buried.extend((version != NO_VERSION).then_some((key, version)));
            self.entries.push(Entry::deleted(key, version, chrono::Utc::now().timestamp_millis()));
            return true;
        };
        let is_whole = place.is_in_a_file() && sources.iter().all(|(_, from)| from.is_in_a_file());
        if !sources.is_empty() {
            self.patches.push(Patch { entry: self.entries.len() as u32, place, sources });
        }
        self.entries.push(Entry { key, place, version });
        is_whole
    }

    fn finish(mut self) -> Result<Resolution> {
        let View { table, shared, config, inventory, .. } = self.view;
        let index = &mut self.index;
        let layout = Arc::new(Layout::new(table, &shared.config.write_properties)?);
        let first_file = index.next_file_id();
        let mut new_files = self.changes.files.clone();
        let file = |id: u32| match id.checked_sub(first_file) {
            Some(number) => self.changes.files[number as usize].clone(),
            None => index.scan(id).file.clone(),
        };
        let mut revision = Revision { parent: inventory.clone(), ..Revision::default() };
        revision.files = fill::complete(self.view, &layout, self.patches, &file)?;
        for written in &mut revision.files {
            let file = first_file + new_files.len() as u32;
            for (row, entry) in (0..).zip(written.take_tags()) {
                self.entries[entry as usize].place = RowPlace { file, row };
            }
            new_files.push(written.live().into());
        }

        let mut changed = BTreeMap::new();
        for (id, file) in (first_file..).zip(new_files) {
            changed.insert(id, (Scan::alone(file), Positions::new()));
        }
        for (id, dead) in self.dead.finish() {
            if id < first_file {
                changed.insert(id, (index.scan(id).clone(), index.deleted(id)?.clone()));
            }
            changed.entry(id).and_modify(|(_, deleted)| *deleted |= dead);
        }
        let mut deleted: Vec<(&LiveFile, &Positions)> = Vec::new();
        for (&id, (Scan { file, own, .. }, positions)) in &changed {
            revision.removed.extend(own.iter().cloned());
            match positions.len() {
                0 => {}
                dead if dead < file.rows => deleted.push((file, positions)),
                _ if id < first_file => revision.removed.push(file.clone()),
                _ => _ = revision.omitted.insert(file.location.clone()),
            }
        }
        revision.deletes = NewDeletes::write(table, &layout, deleted)?;
        if self.is_emptied {
            revision.removed = inventory.files().cloned().collect();
        }
        if !self.truncates.is_empty() {
            let now =
                chrono::Utc::now().timestamp_millis().max(table.metadata.last_updated_ms() + 1);
            revision.tag = Some(format!("frazil-before-truncate-{now}"));
        }

        if !self.buried.is_empty() {
            self.graves.add(self.view, &self.buried)?;
        }
        let is_news = self.graves != Graves::of(self.view)?;
        let notes = if is_news { self.graves.notes(&config.branch) } else { Notes::default() };
        let files =
            changed.into_iter().map(|(id, (scan, dead))| (id, scan.file.location.clone(), dead));
        let update = (!self.is_emptied).then(|| {
            index.plan(self.entries, self.new_entries, files.collect(), self.graves.newest)
        });
        Ok(Resolution { revision, notes, update, counts: self.counts })
    }
}

impl Current {
    /// Where the value of a column is.
    fn of(&self, column: i32) -> RowPlace {
        self.sources.iter().find(|(id, _)| *id == column).map_or(self.place, |(_, place)| *place)
    }
}

/// The rows that the round kills.
#[derive(Default)]
struct Dead {
    unsorted: Vec<u64>,
    by_file: BTreeMap<u32, Positions>,
}

impl Dead {
    fn add(&mut self, place: RowPlace) {
        if place.is_in_a_file() {
            self.unsorted.push(u64::from(place.file) << 32 | u64::from(place.row));
        }
        if self.unsorted.len() >= MAX_UNSORTED {
            self.sort();
        }
    }

    fn extend(&mut self, places: impl IntoIterator<Item = RowPlace>) {
        places.into_iter().for_each(|place| self.add(place));
    }

    fn sort(&mut self) {
        self.unsorted.sort_unstable();
        for of_file in self.unsorted.chunk_by(|a, b| a >> 32 == b >> 32) {
            let rows: Positions = of_file.iter().map(|&place| place as u32).collect();
            *self.by_file.entry((of_file[0] >> 32) as u32).or_default() |= rows;
        }
        self.unsorted.clear();
    }

    fn finish(mut self) -> BTreeMap<u32, Positions> {
        self.sort();
        self.by_file
    }
}
