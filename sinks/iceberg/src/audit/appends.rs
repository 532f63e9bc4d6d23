//! Judges a table without keys, in which each content must be as often as in the records.

use super::Judge;
use super::coverage::Doubts;
use super::entry::{Entry, Kind};
use super::tally::Tally;

/// So many missing rows and rows of no record are kept, to be paired up as changed ones.
const MAX_STRAYS: usize = 4096;

#[derive(Default)]
pub(super) struct Appends {
    group: Group,
    missing: Vec<Entry>,
    unexplained: Vec<Entry>,
}

/// The entries with one content.
#[derive(Default)]
struct Group {
    records: u64,
    lettered: u64,
    in_doubt: u64,
    rows: u64,
    record: Option<Entry>,
    row: Option<Entry>,
}

impl Judge for Appends {
    fn add(&mut self, entry: Entry, _: &Tally) {
        let group = &mut self.group;
        if entry.kind == Kind::Stored {
            (group.rows, group.row) = (group.rows + 1, Some(entry));
        } else {
            group.lettered += u64::from(entry.is_lettered);
            group.in_doubt += u64::from(entry.is_in_doubt && !entry.is_lettered);
            (group.records, group.record) = (group.records + 1, Some(entry));
        }
    }

    fn end_key(&mut self, tally: &mut Tally) {
        let Group { records, lettered, in_doubt, rows, record, row } =
            std::mem::take(&mut self.group);
        let lacking = (records - lettered).saturating_sub(rows);
        let surplus = rows.saturating_sub(records);
        match (record, row) {
            (Some(record), _) if in_doubt > 0 && lacking <= in_doubt && lacking + surplus > 0 => {
                tally.counts.undecided += lacking + surplus;
                tally.mention(&record, |_| format!("has {rows} rows, which may be right"));
            }
            (Some(record), _) if lacking > 0 => {
                tally.counts.missing += lacking;
                keep(&mut self.missing, record);
            }
            (Some(record), _) if surplus > 0 => {
                tally.counts.doubled += surplus;
                tally.mention(&record, |_| format!("has {rows} rows"));
            }
            (None, Some(row)) => {
                tally.counts.unexplained += rows;
                keep(&mut self.unexplained, row);
            }
            _ => {}
        }
    }

    /// A missing row and a row of no record are one changed row if half their columns agree.
    fn end_table(&mut self, tally: &mut Tally) {
        let Self { missing, mut unexplained, .. } = std::mem::take(self);
        // Where the rows may rightly be there, a likeness proves nothing.
        let Doubts { unread_records, lacks_letters, strangers, .. } = tally.doubts;
        let may_pair = unread_records == 0 && !(lacks_letters && strangers.is_some());
        for record in missing {
            let likeness =
                |row: &Entry| row.cells.iter().zip(&record.cells).filter(|(a, b)| a == b).count();
            let likest =
                unexplained.iter().map(likeness).enumerate().max_by_key(|(_, alike)| *alike);
            match likest.filter(|(_, alike)| may_pair && 2 * alike >= record.cells.len()) {
                Some((at, _)) => {
                    let row = unexplained.swap_remove(at);
                    tally.counts.missing -= 1;
                    tally.counts.unexplained -= 1;
                    tally.counts.changed += 1;
                    tally.mention(&record, |tally| tally.difference(&record.cells, &row));
                }
                None => tally.mention(&record, |_| "has no row".into()),
            }
        }
        if unread_records == 0 {
            unexplained.iter().for_each(|row| tally.mention(row, |_| "is of no record".into()));
        }
    }
}

fn keep(strays: &mut Vec<Entry>, entry: Entry) {
    strays.extend((strays.len() < MAX_STRAYS).then_some(entry));
}
