//! The tasks of one stint, the queues between them, and the barrier that ends a round.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use frazil_api::internal::Membership;
use frazil_api::{
    Charge, Error, Exchange, MemoryBudget, Offsets, Parcel, Part, Records, Result, SinkSession,
};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{oneshot, watch};

use crate::chain::Chain;
use crate::forwarding::Forwarding;
use crate::pipeline::Pipeline;
use crate::status::Board;
use crate::task::Task;

/// What one task's reader gets of the budget for its queues, and the least that it can do with.
pub(crate) const READER_BYTES: usize = 16 << 20;
pub(crate) const MIN_READER_BYTES: usize = 2 << 20;
/// The parcels that may wait for one task, unless the budget is small.
const INBOX_BYTES: usize = 8 << 20;

type Reply<T> = oneshot::Sender<Result<T>>;

/// Parcels and orders share one queue, so an order comes after all parcels sent before it.
pub(crate) enum Command {
    Receive(Parcel, Postage),
    /// Read no more until `Resume`, and send the round's last parcels.
    HandOver(Reply<()>),
    /// Flush the writer, and answer with the offsets that the task has read up to.
    Flush(Reply<Offsets>),
    Resume,
    /// Stop or go on reading, apart from any round.
    Hold(bool),
    Dismiss,
}

/// The queue of each task.
pub(crate) struct Inboxes {
    queues: Vec<(mpsc::Sender<Command>, Arc<AtomicUsize>)>,
    limit: usize,
    memory: MemoryBudget,
    /// Whether the round is to end early.
    pub is_round_full: watch::Sender<bool>,
    /// The bytes read in this round, and those at which it is to end.
    round_bytes: (AtomicU64, Option<u64>),
}

/// Counts a parcel against its queue and the budget until it is dropped.
pub(crate) struct Postage(Charge, Arc<AtomicUsize>);

impl Drop for Postage {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.bytes(), Relaxed);
    }
}

impl Inboxes {
    /// Whether a task must stop reading. A queue can thus overshoot by what each has in hand.
    ///
    /// Its own queue may be fuller than the others, or their parcels would keep it from ever reading.
    pub(crate) fn must_hold(&self, task: usize) -> bool {
        let limit = |id| if id == task { 2 * self.limit } else { self.limit };
        self.queues.iter().enumerate().any(|(id, (_, bytes))| bytes.load(Relaxed) > limit(id))
    }

    /// Counts records that have been read, and asks for the round to end if they are enough.
    pub(crate) fn count(&self, records: &Records<'_>) {
        let (read, Some(limit)) = &self.round_bytes else { return };
        let payloads = [Part::Key, Part::Value].into_iter().flat_map(|part| records.payloads(part));
        let bytes = payloads.flatten().map(|payload| payload.len() as u64).sum();
        if read.fetch_add(bytes, Relaxed) + bytes >= *limit {
            self.is_round_full.send_replace(true);
        }
    }

    fn post(&self, to: usize, parcel: Parcel) {
        let (queue, bytes) = &self.queues[to];
        let charge = self.memory.charge(parcel.rows.get_array_memory_size());
        bytes.fetch_add(charge.bytes(), Relaxed);
        // A task is gone only once the stint is over.
        let _ = queue.send(Command::Receive(parcel, Postage(charge, bytes.clone())));
    }

    fn tell_all(&self, command: impl Fn() -> Command) {
        self.queues.iter().for_each(|(queue, _)| _ = queue.send(command()));
    }

    /// Sends the command at once, and gives a future of the answers.
    fn ask_all<T>(&self, command: fn(Reply<T>) -> Command) -> impl Future<Output = Result<Vec<T>>> {
        let answers = self.queues.iter().map(|(queue, _)| {
            let (reply, answer) = oneshot::channel();
            let _ = queue.send(command(reply));
            async { answer.await.map_err(|_| Error::fatal("a task has stopped"))? }
        });
        futures::future::try_join_all(answers.collect::<Vec<_>>())
    }
}

/// Dropping it stops the tasks, and discards whatever they hold.
pub(crate) struct Crew {
    inboxes: Arc<Inboxes>,
    failures: UnboundedReceiver<Error>,
    /// For each task, how far it has read.
    pub positions: Vec<Arc<Mutex<Offsets>>>,
}

impl Crew {
    pub(crate) fn start(
        pipeline: &Pipeline,
        membership: &dyn Membership,
        session: &dyn SinkSession,
        forwarding: impl Fn() -> Option<Forwarding>,
        (size, starts): (usize, &Offsets),
        board: &Board,
    ) -> Result<Self> {
        let readers = size.min(starts.len());
        let memory = pipeline.memory.clone();
        let reserved = memory.reserve(readers * MIN_READER_BYTES, readers * READER_BYTES);
        let reserved = Arc::new(reserved.ok_or_else(|| {
            Error::retry(format!(
                "the worker has no memory left for {readers} more tasks; raise --memory or lower \
                 tasks.max"
            ))
        })?);

        let (queues, receivers): (Vec<_>, Vec<_>) = (0..size).map(|_| mpsc::channel()).unzip();
        let inboxes = Arc::new(Inboxes {
            queues: queues.into_iter().map(|queue| (queue, Arc::default())).collect(),
            limit: INBOX_BYTES.min(memory.limit() / 16 / size.max(1)),
            memory,
            is_round_full: watch::Sender::new(false),
            round_bytes: (0.into(), pipeline.sink.commit_bytes()),
        });
        let (failure_sender, failures) = unbounded_channel();
        let mut crew = Self { inboxes: inboxes.clone(), failures, positions: Vec::new() };
        for (id, commands) in receivers.into_iter().enumerate() {
            let share = starts.iter().skip(id).step_by(size);
            let positions: Offsets = share.map(|(p, &start)| (p.clone(), start)).collect();
            let reader =
                (id < readers).then(|| membership.reader(&positions, reserved.bytes() / readers));
            let post = inboxes.clone();
            let exchange = Exchange::new(id, size, move |to, parcel| post.post(to, parcel));
            crew.positions.push(Arc::new(Mutex::new(positions)));
            let task = Task {
                id,
                chain: Chain::new(pipeline, session.writer(exchange), forwarding(), id, board),
                positions: crew.positions[id].clone(),
                commands,
                inboxes: inboxes.clone(),
                failures: failure_sender.clone(),
                board: board.clone(),
                _reserved: reserved.clone(),
            };
            task.spawn(reader.transpose()?)?;
        }
        tracing::info!(partitions = starts.len(), tasks = size, "reading");
        Ok(crew)
    }

    /// Waits until a task fails. Dropping the future loses nothing.
    pub(crate) async fn failure(&mut self) -> Error {
        self.failures.recv().await.unwrap_or_else(|| Error::fatal("the tasks have stopped"))
    }

    /// Waits until the round is to end early.
    pub(crate) fn round_full(&self) -> impl Future<Output = ()> + use<> {
        let mut is_full = self.inboxes.is_round_full.subscribe();
        async move { _ = is_full.wait_for(|&is_full| is_full).await }
    }

    /// Stops or resumes reading.
    pub(crate) fn hold(&self, hold: bool) {
        self.inboxes.tell_all(|| Command::Hold(hold));
    }

    /// Has the writers flush every record before the returned offsets, and none after them.
    ///
    /// Once all have handed over, the round's parcels are all in the queues. No task resumes before
    /// each queue has its `Flush` behind them, so no parcel of the next round can come between.
    pub(crate) async fn flush(&self) -> Result<Offsets> {
        self.inboxes.ask_all(Command::HandOver).await?;
        self.inboxes.round_bytes.0.store(0, Relaxed);
        self.inboxes.is_round_full.send_replace(false);
        let flushed = self.inboxes.ask_all(Command::Flush);
        self.inboxes.tell_all(|| Command::Resume);
        Ok(flushed.await?.into_iter().flatten().collect())
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.inboxes.tell_all(|| Command::Dismiss);
    }
}
