//! Judges a table with keys, in which each key must be as its changes have left it.
//!
//! Kafka orders only the changes within a partition. So each partition's are played on their own,
//! and the key may be as any of them has left it, unless versions rule that out.

use super::Judge;
use super::coverage::Doubts;
use super::entry::{Entry, Kind, UNKNOWN};
use super::tally::Tally;
use crate::config::OnTruncate;
use crate::upsert::NO_VERSION;

#[derive(Default)]
pub(super) struct Keys {
    key: Key,
    /// Whether some key has had changes on several partitions.
    has_shared_keys: bool,
}

/// The entries of one key.
#[derive(Default)]
struct Key {
    all: Play,
    /// The same without the changes that have dead letters.
    unlettered: Play,
    rows: u64,
    row: Option<Entry>,
}

/// The changes of one key.
#[derive(Default)]
struct Play {
    /// One for each partition.
    endings: Vec<Ending>,
    /// Whether the key may have no row, whatever those say.
    may_be_absent: bool,
    /// Whether a truncate of another partition may or may not have come after them.
    meets_truncate: bool,
    /// Whether what has become of it depends on things that are not on record.
    is_loose: bool,
    has_unversioned_delete: bool,
    /// Whether its last row has left out values that no earlier change has given.
    has_orphan: bool,
}

/// What one partition's changes have left.
struct Ending {
    /// The last that has applied.
    change: Entry,
    /// Its cells, with those that it takes from the row before. None if the row is gone.
    cells: Option<Vec<u64>>,
    version: i64,
}

impl Judge for Keys {
    fn add(&mut self, entry: Entry, tally: &Tally) {
        let key = &mut self.key;
        if entry.kind == Kind::Stored {
            (key.rows, key.row) = (key.rows + 1, Some(entry));
            return;
        }
        if !entry.is_lettered {
            key.unlettered.add(entry.clone(), tally);
        }
        key.all.add(entry, tally);
    }

    /// Where keys are shared between partitions, a change that could not be read may have been the
    /// last of any key.
    fn end_table(&mut self, tally: &mut Tally) {
        if self.has_shared_keys && tally.doubts.unread_records > 0 {
            tally.counts.undecided += std::mem::take(&mut tally.counts.missing)
                + std::mem::take(&mut tally.counts.changed);
        }
    }

    fn end_key(&mut self, tally: &mut Tally) {
        let Key { mut all, mut unlettered, rows, row } = std::mem::take(&mut self.key);
        self.has_shared_keys |= all.endings.len() > 1;
        [&mut all, &mut unlettered].into_iter().for_each(|play| play.end(tally));
        if let Some(row) = row.as_ref().filter(|_| rows > 1) {
            tally.counts.doubled += rows - 1;
            tally.counts.unexplained += u64::from(all.endings.is_empty());
            let example = all.endings.last().map_or(row, |last| &last.change);
            return tally.mention(example, |_| format!("has {rows} rows with its key"));
        }
        if all.allows(row.as_ref()) || unlettered.allows(row.as_ref()) {
            return;
        }
        if let Some(row) =
            row.as_ref().filter(|row| all.resembles(row) || unlettered.resembles(row))
        {
            tally.counts.undecided += 1;
            return tally.mention(row, |_| "has values that its changes leave open".into());
        }
        let Some(Ending { change, cells, version }) = unlettered.endings.last() else {
            tally.counts.unexplained += rows;
            let unforeseen = row.filter(|_| tally.doubts.unread_records == 0);
            return unforeseen
                .iter()
                .for_each(|row| tally.mention(row, |_| "is of no record".into()));
        };
        // Another writer's row, or a change that could not be read, may have had a higher version.
        let Doubts { unread_records, strangers, has_other_sources, .. } = tally.doubts;
        let may_have_lost = *version != NO_VERSION
            && match &row {
                Some(row) => row.version > *version && (unread_records > 0 || strangers.is_some()),
                None => unread_records > 0,
            };
        let may_be_gone = row.is_none()
            && (unlettered.has_orphan || all.meets_truncate || may_have_unread_truncate(tally));
        let is_excused = all.is_loose || may_have_lost || may_be_gone || has_other_sources;
        *match &row {
            _ if is_excused => &mut tally.counts.undecided,
            None => &mut tally.counts.missing,
            Some(_) => &mut tally.counts.changed,
        } += 1;
        tally.mention(change, |tally| match (cells, &row) {
            (Some(cells), Some(row)) => tally.difference(cells, row),
            (None, Some(row)) => {
                format!("has been deleted or truncated, but {} has its key", tally.place(row))
            }
            (_, None) => "has no row".into(),
        });
    }
}

impl Play {
    fn add(&mut self, change: Entry, tally: &Tally) {
        self.is_loose |= change.is_in_doubt;
        let mut before = self.endings.pop_if(|ending| ending.change.source == change.source);
        before.take_if(|ending| is_truncated(&ending.change, change.at, tally));
        let version = before.as_ref().map_or(NO_VERSION, |ending| ending.version);
        if change.version != NO_VERSION && change.version < version {
            self.is_loose |=
                before.iter().any(|ending| ending.cells.is_none()) && may_forget(tally);
            return self.endings.extend(before);
        }
        let earlier = before.and_then(|ending| ending.cells);
        self.has_orphan = change.cells.contains(&UNKNOWN) && (earlier.is_none() || self.has_orphan);
        self.has_unversioned_delete |= change.kind == Kind::Delete && change.version == NO_VERSION;
        let cells = change.cells.iter().enumerate().map(|(column, &cell)| match &earlier {
            Some(earlier) if cell == UNKNOWN => earlier[column],
            _ => cell,
        });
        let cells = (change.kind == Kind::Write).then(|| cells.collect());
        self.endings.push(Ending { cells, version: version.max(change.version), change });
    }

    /// Applies the truncates that follow the changes, and leaves the endings that can be the last.
    fn end(&mut self, tally: &Tally) {
        let truncates = &tally.subject.truncates;
        let is_shared = self.endings.len() > 1;
        for ending in &mut self.endings {
            let is_barred = |own: &Entry| own.version > ending.version;
            if is_truncated(&ending.change, i64::MAX, tally) {
                (ending.cells, ending.version) = (None, NO_VERSION);
                self.may_be_absent = true;
            } else if truncates.iter().any(is_barred) {
                ending.cells = None;
            } else if is_shared && ending.cells.is_some() {
                // It may have been completed from another partition's row.
                ending.cells = Some(ending.change.cells.clone());
            }
            for truncate in truncates {
                let is_unordered = truncate.version == NO_VERSION
                    && (is_shared || truncate.source != ending.change.source);
                let is_versioned = ending.version != NO_VERSION;
                self.meets_truncate |= is_unordered;
                self.may_be_absent |= is_versioned && truncate.version == ending.version;
                self.is_loose |= truncate.is_in_doubt || (is_unordered && is_versioned);
            }
        }
        let highest = self.endings.iter().map(|ending| ending.version).max();
        let is_deleted =
            |ending: &Ending| Some(ending.version) == highest && ending.cells.is_none();
        self.is_loose |= is_shared
            && highest > Some(NO_VERSION)
            && self.endings.iter().any(is_deleted)
            && may_forget(tally);
        self.may_be_absent |=
            is_shared && self.has_unversioned_delete && highest > Some(NO_VERSION);
        self.endings.retain(|ending| Some(ending.version) == highest);
    }

    fn allows(&self, row: Option<&Entry>) -> bool {
        let mut cells = self.endings.iter().map(|ending| ending.cells.as_deref());
        let Some(row) = row else {
            return self.may_be_absent || self.endings.is_empty() || cells.any(|own| own.is_none());
        };
        cells.flatten().any(|own| own == row.cells)
    }

    /// Whether it has the row's values as far as it knows them.
    fn resembles(&self, row: &Entry) -> bool {
        let mut cells = self.endings.iter().filter_map(|ending| ending.cells.as_deref());
        cells.any(|own| own.iter().zip(&row.cells).all(|(&a, &b)| a == UNKNOWN || a == b))
    }
}

/// Whether a truncate without a version lies between a change and this offset of its partition.
fn is_truncated(change: &Entry, until: i64, tally: &Tally) -> bool {
    let mut unversioned = tally.subject.truncates.iter().filter(|own| own.version == NO_VERSION);
    unversioned.any(|own| own.source == change.source && (change.at..until).contains(&own.at))
}

/// What retention has deleted of one partition may be younger than what is left of another.
fn may_have_unread_truncate(tally: &Tally) -> bool {
    let keyed = tally.subject.target.config.keyed.as_ref();
    keyed.is_some_and(|keyed| keyed.on_truncate == OnTruncate::Apply)
        && tally.doubts.unread_records > 0
        && tally.partitions.len() > 1
}

/// Whether the table is old enough to have forgotten the version of a deleted key.
fn may_forget(tally: &Tally) -> bool {
    let retention =
        tally.subject.target.config.keyed.as_ref().map(|keyed| keyed.deleted_key_retention);
    retention.is_some_and(|retention| {
        i128::from(tally.subject.coverage.age_ms()) > retention.as_millis() as i128
    })
}
