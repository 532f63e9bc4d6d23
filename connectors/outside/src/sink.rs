//! An executable as a sink. One process serves all of a session's tasks.
//!
//! It only has to store its rows and one text atomically. The offsets in that text are our matter.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::BooleanArray;
use frazil_api::{
    Batch, Checkpoint, Claim, Context, Error, ErrorKind, Exchange, OffsetChange, Offsets,
    Partition, Progress, Refused, Rejects, Result, Settings, Sink, SinkPlugin, SinkSession,
    SinkWriter, StoredOffsets, async_trait,
};
use parking_lot::{Condvar, Mutex};
use serde::Deserialize;
use serde_json::json;

use crate::child::Child;
use crate::manifest::{Launch, Manifest};
use crate::records::{self, Rejection};

/// Losing this many races in a row discards the round.
const MAX_ATTEMPTS: usize = 20;
/// How long a writer waits for a commit before it lets its task see to other things.
const PATIENCE: Duration = Duration::from_secs(3);

impl SinkPlugin for Manifest {
    fn configure(&self, settings: &Settings, context: &Context) -> Result<Box<dyn Sink>, Refused> {
        let launch = self.launch(settings, context);
        let interval = Self::commit_interval(settings);
        Ok(Box::new(Outside { launch: launch?, interval: interval? }))
    }
}

struct Outside {
    launch: Launch,
    interval: Duration,
}

#[async_trait]
impl Sink for Outside {
    fn commit_interval(&self) -> Duration {
        self.interval
    }

    fn needs_keys(&self) -> bool {
        self.launch.needs_keys
    }

    async fn claim(&self, claim: &Claim) -> Result<Box<dyn SinkSession>> {
        let (launch, claim) = (self.launch.clone(), claim.clone());
        blocking(move || {
            let mut child = launch.start()?;
            let (_, checkpoint) = load(&mut child)?;
            checkpoint.check(&claim)?;
            let line = Mutex::new(Line { child, is_sealed: false });
            let checkpoint = checkpoint.into();
            let with_keys = launch.needs_keys;
            let shared = Shared { claim, checkpoint, with_keys, line, unsealed: Condvar::new() };
            Ok(Box::new(Session(shared.into())) as _)
        })
        .await
    }

    async fn offsets(&self, claim: &Claim) -> Result<StoredOffsets> {
        let launch = self.launch.clone();
        Ok(blocking(move || load(&mut launch.start()?)).await?.1.offsets(claim))
    }

    async fn alter_offsets(&self, claim: &Claim, change: &OffsetChange) -> Result<()> {
        let launch = self.launch.clone();
        let claim = claim.clone();
        let change = change.clone();
        blocking(move || {
            swap(&mut launch.start()?, |stored| stored.altered(&claim, &change)).map(drop)
        })
        .await
    }
}

/// The stored checkpoint, with its very text.
fn load(child: &mut Child) -> Result<(Option<String>, Checkpoint)> {
    #[derive(Deserialize)]
    struct Reply {
        // A reply that forgets it must not pass for a sink that has no offsets.
        #[serde(deserialize_with = "Option::deserialize")]
        checkpoint: Option<String>,
    }
    let (Reply { checkpoint: text }, _) = child.call(&json!({"op": "load"}), &[])?;
    let checkpoint =
        Checkpoint::parse(text.as_deref()).map_err(|why| child.nonsense("load", why))?;
    Ok((text, checkpoint))
}

/// Commits the pending rows with a change of the checkpoint, which is made anew after a lost race.
/// Rows always move it, so without a change there are none.
fn swap(
    child: &mut Child,
    change: impl Fn(Checkpoint) -> Result<Checkpoint>,
) -> Result<Checkpoint> {
    #[derive(Deserialize)]
    struct Reply {
        committed: bool,
    }
    for _ in 0..MAX_ATTEMPTS {
        let (expected, stored) = load(child)?;
        let next = change(stored.clone())?;
        let request = json!({"op": "commit", "expected": expected, "checkpoint": next.to_string()});
        if next == stored || child.call::<Reply>(&request, &[])?.0.committed {
            return Ok(next);
        }
    }
    Err(Error::reread(format!("the plugin has refused {MAX_ATTEMPTS} commits in a row")))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let span = tracing::Span::current();
    tokio::task::spawn_blocking(move || span.in_scope(work)).await.map_err(Error::fatal)?
}

/// The pending rows have gone with the process, so no call can be repeated.
fn after_loss(error: Error) -> Error {
    if error.kind() == ErrorKind::Retry { Error::reread(error) } else { error }
}

struct Shared {
    claim: Claim,
    /// As it was loaded or stored last.
    checkpoint: Mutex<Checkpoint>,
    with_keys: bool,
    line: Mutex<Line>,
    unsealed: Condvar,
}

struct Line {
    child: Child,
    /// Set from a flush until its commit, which must not take rows of the next round along.
    is_sealed: bool,
}

struct Session(Arc<Shared>);

#[async_trait]
impl SinkSession for Session {
    fn epoch(&self) -> u64 {
        self.0.checkpoint.lock().epoch()
    }

    fn progress(&self, partition: &Partition) -> Progress {
        self.0.checkpoint.lock().progress(partition)
    }

    fn writer(&self, _: Exchange) -> Box<dyn SinkWriter> {
        let claimed = self.0.checkpoint.lock().clone();
        Box::new(Writer { shared: self.0.clone(), claimed, taken: BTreeMap::new() })
    }

    async fn commit(&self, read: Range<&Offsets>) -> Result<()> {
        let (shared, ends) = (self.0.clone(), read.end.clone());
        let commit = move || {
            let (mut line, expected) = (shared.line.lock(), shared.checkpoint.lock().clone());
            let stored =
                swap(&mut line.child, |stored| stored.advanced(&expected, &shared.claim, &ends))?;
            (*shared.checkpoint.lock(), line.is_sealed) = (stored, false);
            shared.unsealed.notify_all();
            Ok(())
        };
        blocking(commit).await.map_err(after_loss)
    }
}

struct Writer {
    shared: Arc<Shared>,
    /// What the sink had when the session began.
    claimed: Checkpoint,
    /// How far the plugin has the rows of a write that a bad record then cut short.
    taken: Offsets,
}

impl SinkWriter for Writer {
    fn write(&mut self, batches: &[Batch], rejects: &mut dyn Rejects) -> Result<()> {
        let fresh = batches.iter().map(|batch| self.untaken(self.claimed.unstored(batch)?));
        let mut parts = Batch::in_order(&fresh.collect::<Result<Vec<_>>>()?);
        parts.retain(|part| !part.is_empty());

        let shared = self.shared.clone();
        let mut line = shared.line.lock();
        if !parts.is_empty()
            && shared
                .unsealed
                .wait_while_for(&mut line, |line| line.is_sealed, PATIENCE)
                .timed_out()
        {
            return Err(Error::retry("the plugin's last commit is still to come"));
        }
        for (done, part) in parts.iter().enumerate() {
            if let Err(error) = self.send(&mut line.child, part.clone(), rejects) {
                parts[..done].iter().for_each(|part| self.note_taken(part));
                return Err(after_loss(error));
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.shared.line.lock().is_sealed = true;
        Ok(())
    }
}

impl Writer {
    /// A plugin that rejects any row takes none, so the others are sent again.
    fn send(
        &mut self,
        child: &mut Child,
        mut batch: Batch,
        rejects: &mut dyn Rejects,
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(default)]
            rejected: Vec<Rejection>,
        }
        while !batch.is_empty() {
            let body = records::encode(&batch, self.shared.with_keys)?;
            let (Reply { rejected }, _) = child.call(&records::header("write", &batch), &body)?;
            if rejected.is_empty() {
                break;
            }
            let rest = records::unrejected(&batch, &rejected)
                .map_err(|why| child.nonsense("write", why))?;
            records::report(&batch, rejected, rejects)?;
            batch = batch.filter(&rest)?;
        }
        Ok(())
    }

    fn note_taken(&mut self, batch: &Batch) {
        let origins = batch.origins();
        let records = batch.indexes().iter().map(|&at| at as usize);
        self.taken.extend(records.map(|at| (origins.partition(at), origins.offsets()[at] + 1)));
    }

    fn untaken(&self, batch: Batch) -> Result<Batch> {
        if self.taken.is_empty() {
            return Ok(batch);
        }
        let origins = batch.origins();
        let is_new = batch.indexes().iter().map(|&at| {
            self.taken.get(&origins.partition(at as usize)) <= Some(&origins.offsets()[at as usize])
        });
        batch.filter(&BooleanArray::from(is_new.collect::<Vec<_>>()))
    }
}
