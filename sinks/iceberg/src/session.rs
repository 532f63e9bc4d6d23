//! The sink's hold on a set of partitions, across all its tables.

use std::ops::Range;
use std::sync::Arc;

use frazil_api::{
    ErrorKind, Offsets, Partition, Progress, Result, SinkSession, SinkWriter, async_trait,
};
use futures::future::join_all;

use crate::Shared;
use crate::claim::known_tables;
use crate::commit::{Committer, Hold};
use crate::ledger::{Ledger, OffsetChange};
use crate::writer::Writer;

pub(crate) struct Session {
    shared: Arc<Shared>,
    hold: Hold,
    committers: Vec<Arc<Committer>>,
    /// Where an operator last ordered partitions to start.
    ordered_starts: Offsets,
    ledger: tokio::sync::Mutex<Ledger>,
}

impl Session {
    pub(crate) fn new(
        shared: Arc<Shared>,
        hold: Hold,
        committers: Vec<Arc<Committer>>,
        ledger: Ledger,
    ) -> Self {
        let ordered_starts = ledger.change.as_ref().map(OffsetChange::starts).unwrap_or_default();
        Self { shared, hold, committers, ordered_starts, ledger: ledger.into() }
    }

    /// Every table is known before any gets this round's rows, so that a restart finds them all.
    async fn record_tables(&self) -> Result<()> {
        let mut ledger = self.ledger.lock().await;
        let tables = known_tables(self.committers.iter().map(|committer| &committer.target));
        if tables != ledger.tables {
            let mut updated = ledger.clone();
            updated.tables = tables;
            updated.save(&**self.shared.context.state()).await?;
            *ledger = updated;
        }
        Ok(())
    }
}

#[async_trait]
impl SinkSession for Session {
    fn epoch(&self) -> u64 {
        self.hold.epoch
    }

    fn progress(&self, partition: &Partition) -> Progress {
        let mut progress = Progress::default();
        for committer in &self.committers {
            let ordered = self.ordered_starts.get(partition).copied();
            progress.add_target(committer.next(partition).or(ordered));
        }
        for committer in &self.committers {
            // Every record goes to every table. So one that is behind the others lacks records,
            // be it restored from a backup or back in the config after an absence.
            let until = committer.claimed.replay_until(partition).max(progress.highest);
            if let (Some(next), Some(until)) = (committer.next(partition), until)
                && next < until
            {
                progress.add_replay(next, until);
            }
        }
        progress
    }

    fn writer(&self) -> Box<dyn SinkWriter> {
        Box::new(Writer::new(&self.shared.context, &self.committers))
    }

    async fn commit(&self, read: Range<&Offsets>) -> Result<()> {
        self.record_tables().await?;
        let commits = self.committers.iter().map(|committer| async {
            let committed = committer.commit(&self.hold, read.clone()).await;
            committed.map_err(|error| committer.target.blame(error))
        });
        // One table's trouble does not hold up the others. The gravest decides what happens next.
        let errors = join_all(commits).await.into_iter().filter_map(Result::err);
        let gravest = errors.max_by_key(|error| match error.kind() {
            ErrorKind::Retry => 0,
            ErrorKind::Reread => 1,
            _ => 2,
        });
        gravest.map_or(Ok(()), Err)
    }
}
