//! What a commit processor is told.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Entries;
use crate::{Partition, Survey};

/// One attempt to commit to one table.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Commit<'a> {
    /// The connector's name.
    pub connector: &'a str,
    /// The number of times that an operator has altered its offsets.
    pub epoch: u64,
    /// Whether the commit removes all rows, so that the table can be filled again.
    pub empties_table: bool,
    /// The table as it is before the commit.
    pub table: &'a dyn TableState,
    /// The partitions that this worker has. A commit that only stores offsets has none.
    pub positions: &'a BTreeMap<Partition, Position>,
    /// What the source said just before the commit, unless it did not answer.
    pub survey: Option<&'a Survey>,
    /// The topic through which the table gets its rows, if it does. `positions` then tell how far
    /// the other topics have been forwarded, and how far this one has been written.
    pub repartition_topic: Option<&'a str>,
    /// Whether a record's topic decides which tables it can reach.
    pub goes_by_topic: bool,
    /// The records that this worker has rejected since the table's last commit.
    pub rejected: u64,
    /// The processor's last entries, if they were not [due](Entries::is_due) and so not committed.
    pub withheld: Option<&'a Entries>,
}

impl<'a> Commit<'a> {
    /// Describes a commit that has no partitions, and knows nothing of the source.
    pub fn new(connector: &'a str, epoch: u64, table: &'a dyn TableState) -> Self {
        static NONE: BTreeMap<Partition, Position> = BTreeMap::new();
        let (survey, withheld) = (None, None);
        Self {
            connector,
            epoch,
            empties_table: false,
            table,
            positions: &NONE,
            survey,
            repartition_topic: None,
            goes_by_topic: false,
            rejected: 0,
            withheld,
        }
    }
}

/// How far a commit takes one partition.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Position {
    /// The table will have all its records before this offset.
    pub next: i64,
    /// The least time for which the partition has had no new record.
    pub quiet_for: Duration,
}

impl Position {
    /// Makes a position.
    pub fn new(next: i64, quiet_for: Duration) -> Self {
        Self { next, quiet_for }
    }
}

/// One branch of one version of a table.
pub trait TableState {
    /// The table's name.
    fn name(&self) -> String;

    /// The branch's name.
    fn branch(&self) -> &str;

    /// The [kept](Entries::kept) value that goes with the rows of the branch.
    fn kept(&self, key: &str) -> Option<&str>;

    /// The same for a value that another connector keeps.
    fn kept_by(&self, connector: &str, key: &str) -> Option<&str>;

    /// The value that was last kept for the branch, even if a rollback has undone that commit.
    fn last_kept(&self, key: &str) -> Option<&str>;

    /// The connectors that have committed to the branch.
    fn connectors(&self) -> Vec<&str>;

    /// The path of the column by whose time the table is most finely partitioned, and how finely.
    fn time_partition(&self) -> Option<(&str, Grain)>;
}

/// How things stand when the operator asks about a table.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Outlook<'a> {
    /// Whether the connector is reading on this worker, and so neither paused nor without partitions.
    pub is_reading: bool,
    /// What the source has just said, unless it did not answer or was not asked.
    pub survey: Option<&'a Survey>,
}

/// The length of a time partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Grain {
    /// An hour.
    Hour,
    /// A day in UTC.
    Day,
    /// A month.
    Month,
    /// A year.
    Year,
}
