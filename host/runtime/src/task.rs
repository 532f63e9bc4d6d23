//! One task: a thread that reads, converts, transforms and writes.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use frazil_api::internal::{Arrival, Reader};
use frazil_api::{Charge, Error, ErrorKind, Offsets, Origins, Records, Result};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use crate::backoff::Backoff;
use crate::chain::{Chain, Refusal};
use crate::crew::{Command, Inboxes};
use crate::status::{Board, Wait};

/// How long an idle task may take to notice a command.
const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// The same for a task that has just had parcels, and the time between looks at a full queue.
const BRISK_TIMEOUT: Duration = Duration::from_millis(2);
/// Room for the deepest nesting that converters allow. Only the part in use takes memory.
pub(crate) const STACK_BYTES: usize = 16 << 20;

pub(crate) struct Task {
    pub id: usize,
    pub chain: Chain,
    /// The writers have every record before these offsets, and none after.
    pub positions: Arc<Mutex<Offsets>>,
    pub commands: mpsc::Receiver<Command>,
    pub inboxes: Arc<Inboxes>,
    /// Where it says why it has to stop reading.
    pub failures: UnboundedSender<Error>,
    pub board: Board,
    /// The readers' memory, which is in use until the last task has ended.
    pub _reserved: Arc<Charge>,
}

struct Running {
    task: Task,
    is_held: bool,
    is_at_barrier: bool,
    /// Whether its writer takes no more in this round.
    awaits_flush: bool,
    last_parcel: Option<Instant>,
    /// Why the writer no longer matches the positions.
    spoiled: Option<Error>,
}

/// Why a task reads no more.
enum Halt {
    /// Its stint is over.
    Dismissed,
    /// What it has written can still be committed.
    Failed(Error),
    /// Its writer no longer matches its positions, so the round must be discarded.
    Spoiled(Error),
}

impl Task {
    /// Starts the thread, which runs until it is dismissed. Without a reader, it only writes.
    pub(crate) fn spawn(self, reader: Option<Box<dyn Reader>>) -> Result<()> {
        let thread =
            std::thread::Builder::new().name(format!("task-{}", self.id)).stack_size(STACK_BYTES);
        let span = tracing::Span::current();
        let running = Running {
            task: self,
            is_held: false,
            is_at_barrier: false,
            awaits_flush: false,
            last_parcel: None,
            spoiled: None,
        };
        let spawned = thread.spawn(move || span.in_scope(|| running.run(reader)));
        spawned.map(drop).map_err(|error| Error::fatal(format!("cannot start a task: {error}")))
    }
}

impl Running {
    /// A task that reads no more still takes parcels and flushes, so that the round can commit.
    fn run(mut self, mut reader: Option<Box<dyn Reader>>) {
        loop {
            let served = unless_panic(|| Ok(self.serve(reader.take())));
            let error = match served.unwrap_or_else(Halt::Spoiled) {
                Halt::Dismissed => return,
                Halt::Failed(error) => error,
                Halt::Spoiled(error) => self.spoil(error),
            };
            let _ = self.task.failures.send(error);
        }
    }

    /// Does work that leaves the writer useless if it fails.
    fn with_chain(&mut self, work: impl FnOnce(&mut Chain) -> Result<()>) -> Result<()> {
        match &self.spoiled {
            Some(error) => Err(error.clone()),
            None => unless_panic(|| work(&mut self.task.chain)).map_err(|error| self.spoil(error)),
        }
    }

    /// Makes every later flush fail, with an error that asks for no retry.
    fn spoil(&mut self, error: Error) -> Error {
        let error = if error.kind() == ErrorKind::Retry { Error::reread(error) } else { error };
        self.spoiled.insert(error).clone()
    }

    fn serve(&mut self, mut reader: Option<Box<dyn Reader>>) -> Halt {
        let mut outage = None;
        loop {
            let served = match &mut reader {
                None => self.obey(POLL_TIMEOUT),
                Some(_) if self.task.inboxes.must_hold(self.task.id) => self.obey(BRISK_TIMEOUT),
                Some(reader) => {
                    self.obey(Duration::ZERO).and_then(|()| self.step(&mut **reader, &mut outage))
                }
            };
            if let Err(halt) = served {
                return halt;
            }
        }
    }

    fn step(&mut self, reader: &mut dyn Reader, outage: &mut Option<Wait>) -> Result<(), Halt> {
        let is_receiving = self.last_parcel.is_some_and(|at| at.elapsed() < POLL_TIMEOUT);
        let fetch = match reader.poll(if is_receiving { BRISK_TIMEOUT } else { POLL_TIMEOUT }) {
            Ok(fetch) => fetch,
            Err(error) if error.kind() == ErrorKind::Retry => {
                *outage = Some(self.task.board.trouble(Some(self.task.id), &error));
                return self.obey(POLL_TIMEOUT);
            }
            Err(error) => return Err(Halt::Failed(error)),
        };
        *outage = None;
        for records in &fetch.records {
            self.take(records)?;
            self.task.inboxes.count(records);
        }
        // A stream of parcels must not keep a transaction open.
        self.with_chain(Chain::commit_if_due).map_err(Halt::Spoiled)?;
        for (partition, end) in fetch.ends {
            // More records may have followed within the same fetch.
            if let Some(position) = self.task.positions.lock().get_mut(&partition) {
                *position = end.max(*position);
                self.task.board.lag().note(&partition, *position, None);
            }
        }
        Ok(())
    }

    /// Passes records down the chain, waiting out outages. If one is bad and that is not
    /// tolerated, the writer gets those before it and no others.
    fn take(&mut self, records: &Records<'_>) -> Result<(), Halt> {
        let mut rest = 0..records.len();
        let (mut first_bad, mut postponed) = (None, usize::MAX);
        let mut backoff = Backoff::default();
        let wait = self.task.board.wait(Some(self.task.id), "the converter or the sink to answer");
        while !rest.is_empty() {
            let end = if postponed > rest.start { rest.end.min(postponed) } else { rest.end };
            match self.task.chain.pass(records, rest.start..end) {
                Ok(end) => {
                    self.task.advance(records.origins(), rest.start..end);
                    rest.start = end;
                }
                Err(Refusal::BadRecord(index, error)) if rest.contains(&index) => {
                    (rest.end, first_bad) = (index, Some(error));
                }
                Err(Refusal::Failed(error)) if error.kind() == ErrorKind::Retry => {
                    match error.postponed_index() {
                        Some(index) if index > rest.start && index < end => postponed = index,
                        Some(_) => self.await_next_round()?,
                        None => {
                            wait.because(&error);
                            self.obey(backoff.next_pause())?;
                        }
                    }
                }
                Err(Refusal::Failed(error)) => return Err(Halt::Failed(error)),
                Err(Refusal::BadRecord(_, error) | Refusal::Spoiled(error)) => {
                    return Err(Halt::Spoiled(error));
                }
            }
        }
        first_bad.map_or(Ok(()), |error| Err(Halt::Failed(error)))
    }

    fn await_next_round(&mut self) -> Result<(), Halt> {
        self.awaits_flush = true;
        self.task.inboxes.is_round_full.send_replace(true);
        self.obey(Duration::ZERO)
    }

    fn must_wait(&self) -> bool {
        self.is_held || self.is_at_barrier || self.awaits_flush
    }

    /// Carries out commands for `pause`, and for as long after as the task must not read.
    fn obey(&mut self, pause: Duration) -> Result<(), Halt> {
        let until = Instant::now() + pause;
        loop {
            let was_sound = self.spoiled.is_none();
            let left = until.saturating_duration_since(Instant::now());
            let timeout = if self.must_wait() { POLL_TIMEOUT } else { left.min(POLL_TIMEOUT) };
            let command = self.task.commands.recv_timeout(timeout).ok();
            let has_rested = command.is_none() && left <= POLL_TIMEOUT;
            match command {
                Some(Command::Dismiss) => return Err(Halt::Dismissed),
                Some(command) => self.carry_out(command),
                None => _ = self.with_chain(Chain::tend),
            }
            // Parcels that never stop coming must not keep a task from its own partitions.
            let is_done = has_rested || Instant::now() > until + BRISK_TIMEOUT;
            match &self.spoiled {
                Some(error) if was_sound => return Err(Halt::Spoiled(error.clone())),
                _ if is_done && !self.must_wait() => return Ok(()),
                _ => {}
            }
        }
    }

    fn carry_out(&mut self, command: Command) {
        match command {
            Command::Receive(parcel, _postage) => {
                _ = self.with_chain(|chain| chain.writer().receive(parcel));
                self.last_parcel = Some(Instant::now());
            }
            Command::HandOver(reply) => {
                (self.is_at_barrier, self.awaits_flush) = (true, false);
                _ = reply.send(self.with_chain(Chain::hand_over));
            }
            Command::Flush(reply) => {
                let _wait =
                    self.task.board.wait(Some(self.task.id), "the sink to finish its files");
                let flushed = self.with_chain(Chain::flush);
                _ = reply.send(flushed.map(|()| self.task.positions.lock().clone()));
            }
            Command::Resume => self.is_at_barrier = false,
            Command::Hold(hold) => self.is_held = hold,
            Command::Dismiss => {}
        }
    }
}

impl Task {
    fn advance(&mut self, origins: &Origins, range: Range<usize>) {
        if let Some(Arrival { partition, offsets, .. }) = origins.arrival() {
            // Their timestamps are those of their source, and say nothing of this topic's lag.
            self.board.lag().note(partition, offsets[range.end - 1] + 1, None);
            self.positions.lock().insert(partition.clone(), offsets[range.end - 1] + 1);
            return;
        }
        let partitions = origins.partitions();
        for index in range.clone() {
            if index + 1 == range.end || partitions[index + 1] != partitions[index] {
                let partition = origins.partition(index);
                let next = origins.offsets()[index] + 1;
                self.board.lag().note(&partition, next, origins.timestamps()[index]);
                self.positions.lock().insert(partition, next);
            }
        }
    }
}

pub(crate) fn unless_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(crate::panicked(&*panic)))
}
