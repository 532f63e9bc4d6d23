//! The sink's hold on a set of partitions.

use std::ops::Range;
use std::sync::Arc;

use frazil_api::{
    Checkpoint, Claim, Error, ErrorKind, Exchange, Offsets, Partition, Progress, Result,
    SinkSession, SinkWriter, async_trait,
};
use parking_lot::Mutex;

use crate::Shared;
use crate::file::Finished;
use crate::log::{MAX_AGE, Staged};
use crate::writer::Writer;

/// Losing this many races in a row discards the round.
const MAX_ATTEMPTS: usize = 20;

pub(crate) struct Session {
    shared: Arc<Shared>,
    claim: Claim,
    /// As it was loaded or stored last.
    checkpoint: Mutex<Checkpoint>,
    flushed: Arc<Mutex<Vec<Finished>>>,
}

impl Session {
    pub(crate) fn new(shared: &Arc<Shared>, claim: &Claim, checkpoint: Checkpoint) -> Self {
        let (shared, claim) = (shared.clone(), claim.clone());
        Self { shared, claim, checkpoint: checkpoint.into(), flushed: Arc::default() }
    }

    async fn publish(&self, mut files: Vec<Finished>, ends: &Offsets) -> Result<()> {
        let (log, expected) = (&self.shared.log, self.checkpoint.lock().clone());
        let staged: Vec<Staged> = files.iter().map(|file| file.staged.clone()).collect();
        for _ in 0..MAX_ATTEMPTS {
            let head = log.settled_head().await?;
            let next = head.checkpoint.clone().advanced(&expected, &self.claim, ends)?;
            if files.is_empty() && next == head.checkpoint {
                return Ok(());
            }
            if files.iter().any(|file| file.age() > MAX_AGE) {
                return Err(Error::reread("its files have waited too long to be committed"));
            }
            files.iter_mut().for_each(Finished::keep);
            if log.append(&head, &next, &staged).await? {
                *self.checkpoint.lock() = next;
                tracing::info!(files = files.len(), "committed");
                return Ok(());
            }
        }
        Err(Error::reread(format!("other workers have won {MAX_ATTEMPTS} commits in a row")))
    }
}

#[async_trait]
impl SinkSession for Session {
    fn epoch(&self) -> u64 {
        self.checkpoint.lock().epoch()
    }

    fn progress(&self, partition: &Partition) -> Progress {
        self.checkpoint.lock().progress(partition)
    }

    fn writer(&self, exchange: Exchange) -> Box<dyn SinkWriter> {
        Box::new(Writer::new(&self.shared, self.checkpoint.lock().clone(), exchange, &self.flushed))
    }

    /// After an outage the log alone tells whether the commit was made, and a new claim reads it.
    async fn commit(&self, read: Range<&Offsets>) -> Result<()> {
        let files = std::mem::take(&mut *self.flushed.lock());
        self.publish(files, read.end).await.map_err(|error| match error.kind() {
            ErrorKind::Retry => Error::reread(error),
            _ => error,
        })
    }
}
