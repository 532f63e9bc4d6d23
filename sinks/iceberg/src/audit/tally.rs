//! What a comparison has found in one table, and the words for it.

use frazil_api::Partition;
use frazil_api::internal::Finding;
use iceberg::spec::MAIN_BRANCH;

use super::coverage::Doubts;
use super::entry::{Entry, Kind, UNKNOWN};
use super::subject::Subject;

const MAX_EXAMPLES: usize = 20;

pub(super) struct Tally<'a> {
    pub subject: &'a Subject,
    pub doubts: Doubts,
    /// By their numbers.
    pub partitions: &'a [Partition],
    pub counts: Counts,
    examples: Vec<String>,
}

#[derive(Default)]
pub(super) struct Counts {
    pub records: u64,
    pub rows: u64,
    pub missing: u64,
    pub doubled: u64,
    pub changed: u64,
    /// Rows of no record.
    pub unexplained: u64,
    /// Mismatches that the table's history may explain.
    pub undecided: u64,
}

impl<'a> Tally<'a> {
    pub(super) fn new(subject: &'a Subject, doubts: Doubts, partitions: &'a [Partition]) -> Self {
        Self { subject, doubts, partitions, counts: Counts::default(), examples: Vec::new() }
    }

    /// Notes an example, which is made of where the record or row is and of these words.
    pub(super) fn mention(&mut self, entry: &Entry, words: impl FnOnce(&Self) -> String) {
        if self.examples.len() < MAX_EXAMPLES {
            self.examples.push(format!("{} {}", self.place(entry), words(self)));
        }
    }

    pub(super) fn place(&self, entry: &Entry) -> String {
        let (source, at) = (entry.source as usize, entry.at);
        match (entry.kind, &self.subject.files) {
            (Kind::Stored, Some(files)) => format!("row {at} of {}", files[source]),
            _ => format!("{} offset {at}", self.partitions[source]),
        }
    }

    /// Says in which columns a row is not as these cells have it.
    pub(super) fn difference(&self, cells: &[u64], row: &Entry) -> String {
        let columns = self.subject.table.metadata.current_schema().as_struct().fields();
        let pairs = columns.iter().zip(cells.iter().zip(&row.cells));
        let differing = pairs.filter(|(_, (own, stored))| **own != UNKNOWN && own != stored);
        let names: Vec<&str> = differing.map(|(column, _)| column.name.as_str()).collect();
        format!("differs in {} from {}", names.join(", "), self.place(row))
    }

    pub(super) fn finding(self) -> Finding {
        let Self { subject, doubts, counts, .. } = self;
        let Counts { records, rows, missing, doubled, changed, unexplained, undecided } = counts;
        let config = &subject.target.config;
        let branch = if config.branch == MAIN_BRANCH {
            String::new()
        } else {
            format!("@{}", config.branch)
        };
        let mut finding = Finding::new(format!("{}{branch}", config.name));
        finding.counts = vec![
            ("records", records),
            ("rows", rows),
            ("missing", missing),
            ("doubled", doubled),
            ("changed", changed),
            ("unexplained", unexplained),
            ("undecided", undecided),
        ];
        finding.examples = self.examples;

        let is_keyed = subject.key.is_some();
        // Each record that could not be read accounts for one row at most.
        let surplus = unexplained + if is_keyed { 0 } else { doubled };
        let of_unread = (surplus <= doubts.unread_records)
            .then_some("they may be of records that could not be read");
        let of_others = doubts.strangers.filter(|_| doubts.has_other_sources);
        let of_letters =
            doubts.lacks_letters.then_some("they may have been rejected, and no letter tells");
        let kinds = [
            (missing, "records whose rows are missing", of_letters),
            (
                doubled,
                "rows that are there too often",
                of_unread.or(of_others).filter(|_| !is_keyed),
            ),
            (changed, "rows that differ from their records", of_letters.filter(|_| is_keyed)),
            (unexplained, "rows of no record", of_unread.or(doubts.strangers)),
            (
                undecided,
                "rows that are missing or not as their records",
                Some(
                    "other writers, moves of the offsets, rejections, truncates or unread records may \
                     explain them",
                ),
            ),
            (
                subject.unplaced,
                "records from partitions of which the table has no offset",
                Some("it may be younger than they are"),
            ),
        ];
        let in_transit = doubts.is_in_transit.then_some(
            "records may be under way in the repartition topic, so try again when none come",
        );
        for (count, what, excuse) in kinds {
            finding.note(count, what, excuse.or(in_transit));
        }
        finding.unchecked.extend(doubts.unread);
        finding
    }
}
