//! The compare-and-swap that adds files and moves offsets in one snapshot.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use frazil_api::{Error, Offsets, Partition, Result, TopicIds};
use frazil_iceberg_table::data::WrittenFile;
use frazil_iceberg_table::{self as table, Append, Stamp, Table};
use parking_lot::Mutex;

use crate::checkpoint::Checkpoint;
use crate::remedy;
use crate::target::{MAX_ATTEMPTS, Target};

/// What a session holds: all that it may commit for.
pub(crate) struct Hold {
    pub epoch: u64,
    pub partitions: BTreeSet<Partition>,
    pub topic_ids: TopicIds,
}

/// One table's side of a session.
pub(crate) struct Committer {
    pub target: Target,
    /// The table's checkpoint at the claim. Records below it are in the table already.
    pub claimed: Checkpoint,
    /// What the table must still store for our partitions, or else someone got there first.
    expected: Mutex<Checkpoint>,
    flushed: Mutex<Vec<WrittenFile>>,
    /// A commit that has not landed, or not for certain, with the offsets that it reaches.
    pending: tokio::sync::Mutex<Option<(Append, Offsets)>>,
}

impl Committer {
    pub(crate) fn new(target: Target, claimed: Checkpoint) -> Self {
        let expected = Mutex::new(claimed.clone());
        Self { target, claimed, expected, flushed: Mutex::default(), pending: None.into() }
    }

    pub(crate) fn next(&self, partition: &Partition) -> Option<i64> {
        self.expected.lock().next(partition)
    }

    pub(crate) fn add(&self, files: Vec<WrittenFile>) {
        self.flushed.lock().extend(files);
    }

    pub(crate) async fn commit(&self, hold: &Hold, read: Range<&Offsets>) -> Result<()> {
        let mut pending = self.pending.lock().await;
        if pending.is_none() && self.flushed.lock().is_empty() {
            // No data makes no snapshot, but a rollback or a drop should not wait for data.
            return self
                .target
                .load()
                .await?
                .map_or(Ok(()), |table| self.compare(hold, &table).map(drop));
        }
        loop {
            if let Some((append, ends)) = &mut *pending {
                let read = read.start..&*ends;
                land(&self.target, append, |table| {
                    let mut checkpoint = self.compare(hold, table)?;
                    checkpoint.advance(read.clone(), &hold.topic_ids);
                    Ok(Some(checkpoint))
                })
                .await?;
                self.expected.lock().advance(read, &hold.topic_ids);
                let rows: u64 =
                    append.files().iter().map(|file| file.data_file.record_count()).sum();
                tracing::info!(table = %self.target.config.name, rows, files = append.files().len(), "committed");
            }
            let files = std::mem::take(&mut *self.flushed.lock());
            *pending = (!files.is_empty())
                .then(|| (Append::new(&self.target.place.branch, files), read.end.clone()));
            if pending.is_none() {
                return Ok(());
            }
        }
    }

    /// The table's checkpoint, provided that it is what we expect for our partitions.
    fn compare(&self, hold: &Hold, table: &Table) -> Result<Checkpoint> {
        let stored = self.target.place.read(table)?;
        let stored = stored.unwrap_or_else(|| Checkpoint::empty(hold.epoch));
        if stored.epoch != hold.epoch || stored.undoes_change {
            return Err(Error::reread("an operator altered its offsets"));
        }
        stored.check_topics(&hold.topic_ids)?;
        let expected = self.expected.lock();
        match hold.partitions.iter().find(|p| stored.next(p) != expected.next(p)) {
            None => Ok(stored),
            Some(partition) => Err(Error::reread(format!(
                "another worker or a rollback moved its offset for {partition}"
            ))),
        }
    }
}

/// Commits `append` with the checkpoint that `decide` makes, unless that makes none.
///
/// `decide` sees the very metadata whose UUID and branch head the commit asserts, on every attempt.
pub(crate) async fn land(
    target: &Target,
    append: &mut Append,
    decide: impl Fn(&Table) -> Result<Option<Checkpoint>>,
) -> Result<()> {
    for attempt in 0..MAX_ATTEMPTS {
        let table =
            target.load().await?.ok_or_else(|| Error::fatal("is missing from the catalog"))?;
        if append.has_landed_in(&table) {
            return Ok(());
        }
        let Some(checkpoint) = decide(&table)? else { return Ok(()) };
        let stamp = Stamp::next(&table);
        let [summary, properties] = target.place.entries(checkpoint, stamp);
        match append.attempt(&*target.shared.catalog, &table, stamp, summary, properties).await {
            Ok(_) => return Ok(()),
            Err(error) if error.kind == table::ErrorKind::Conflict => {
                tracing::debug!(table = %target.config.name, "{error}");
                let pause_ms = rand::random_range(0..10 << attempt.min(6));
                tokio::time::sleep(Duration::from_millis(pause_ms)).await;
            }
            Err(error) => return Err(remedy(error)),
        }
    }
    Err(Error::retry(format!("the catalog reported {MAX_ATTEMPTS} commit conflicts in a row")))
}
