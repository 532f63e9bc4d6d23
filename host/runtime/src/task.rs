//! One task: a thread that reads, converts, transforms and writes.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use frazil_api::{Error, ErrorKind, Offsets, Origins, Reader, Records, Result};
use parking_lot::Mutex;
use tokio::sync::{mpsc::UnboundedSender, oneshot};

use crate::backoff::Backoff;
use crate::chain::{Chain, Refusal};
use crate::status::{Board, Wait};

/// How long an idle task may take to notice a command.
const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// Room for the deepest nesting that converters allow. Only the part in use takes memory.
const STACK_BYTES: usize = 16 << 20;

pub(crate) enum Command {
    /// Flush the writer, and answer with the offsets that the flushed records reach.
    Flush(oneshot::Sender<Result<Offsets>>),
    /// Stop or resume reading.
    Hold(bool),
}

pub(crate) struct Task {
    pub id: usize,
    pub chain: Chain,
    /// The writer has every record before these offsets, and none after.
    pub positions: Arc<Mutex<Offsets>>,
    pub board: Board,
}

struct Running {
    task: Task,
    commands: mpsc::Receiver<Command>,
    is_held: bool,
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
    /// Starts the thread, which ends when the result is dropped. If the task has to stop reading
    /// before that, it sends the reason to `failures`.
    pub(crate) fn spawn(
        self,
        reader: Box<dyn Reader>,
        failures: UnboundedSender<Error>,
    ) -> Result<mpsc::Sender<Command>> {
        let (sender, commands) = mpsc::channel();
        let thread =
            std::thread::Builder::new().name(format!("task-{}", self.id)).stack_size(STACK_BYTES);
        let span = tracing::Span::current();
        let running = Running { task: self, commands, is_held: false, spoiled: None };
        thread
            .spawn(move || span.in_scope(|| running.run(reader, &failures)))
            .map_err(|error| Error::fatal(format!("cannot start a task: {error}")))?;
        Ok(sender)
    }
}

impl Running {
    fn run(mut self, mut reader: Box<dyn Reader>, failures: &UnboundedSender<Error>) {
        let error = match unless_panic(|| Ok(self.read(&mut *reader))).unwrap_or_else(Halt::Spoiled)
        {
            Halt::Dismissed => return,
            Halt::Failed(error) => error,
            Halt::Spoiled(error) => self.spoil(error),
        };
        let _ = failures.send(error);
        while let Ok(command) = self.commands.recv() {
            if let Command::Flush(reply) = command {
                let _ = reply.send(self.flush());
            }
        }
    }

    fn flush(&mut self) -> Result<Offsets> {
        if let Some(error) = &self.spoiled {
            return Err(error.clone());
        }
        let _wait = self.task.board.wait(Some(self.task.id), "the sink to finish its files");
        unless_panic(|| self.task.chain.flush()).map_err(|error| self.spoil(error))?;
        Ok(self.task.positions.lock().clone())
    }

    /// Makes every later flush fail, with an error that asks for no retry.
    fn spoil(&mut self, error: Error) -> Error {
        let error = if error.kind() == ErrorKind::Retry { Error::reread(error) } else { error };
        self.spoiled.insert(error).clone()
    }

    fn read(&mut self, reader: &mut dyn Reader) -> Halt {
        let mut outage = None;
        loop {
            if let Err(halt) =
                self.obey(Duration::ZERO).and_then(|()| self.step(reader, &mut outage))
            {
                return halt;
            }
        }
    }

    fn step(&mut self, reader: &mut dyn Reader, outage: &mut Option<Wait>) -> Result<(), Halt> {
        let fetch = match reader.poll(POLL_TIMEOUT) {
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
        }
        for (partition, end) in fetch.ends {
            // More records may have followed within the same fetch.
            self.task
                .positions
                .lock()
                .entry(partition)
                .and_modify(|position| *position = end.max(*position));
        }
        Ok(())
    }

    /// Passes records down the chain, waiting out outages. If one is bad and that is not
    /// tolerated, the writer gets those before it and no others.
    fn take(&mut self, records: &Records<'_>) -> Result<(), Halt> {
        let mut rest = 0..records.len();
        let mut first_bad = None;
        let mut backoff = Backoff::default();
        let wait = self.task.board.wait(Some(self.task.id), "the converter or the sink to answer");
        while !rest.is_empty() {
            match self.task.chain.pass(records, rest.clone()) {
                Ok(end) => {
                    self.task.advance(records.origins(), rest.start..end);
                    rest.start = end;
                }
                Err(Refusal::BadRecord(index, error)) if rest.contains(&index) => {
                    (rest.end, first_bad) = (index, Some(error));
                }
                Err(Refusal::Failed(error)) if error.kind() == ErrorKind::Retry => {
                    wait.because(&error);
                    self.obey(backoff.next_pause())?;
                }
                Err(Refusal::Failed(error)) => return Err(Halt::Failed(error)),
                Err(Refusal::BadRecord(_, error) | Refusal::Spoiled(error)) => {
                    return Err(Halt::Spoiled(error));
                }
            }
        }
        first_bad.map_or(Ok(()), |error| Err(Halt::Failed(error)))
    }

    /// Carries out commands for `pause`, and for as long after as the task is held.
    fn obey(&mut self, pause: Duration) -> Result<(), Halt> {
        let until = Instant::now() + pause;
        loop {
            let timeout =
                if self.is_held { Duration::MAX } else { until - Instant::now().min(until) };
            match self.commands.recv_timeout(timeout) {
                Ok(Command::Hold(hold)) => self.is_held = hold,
                Ok(Command::Flush(reply)) => {
                    let flushed = self.flush();
                    let _ = reply.send(flushed.clone());
                    flushed.map_err(Halt::Spoiled)?;
                }
                Err(RecvTimeoutError::Timeout) => return Ok(()),
                Err(RecvTimeoutError::Disconnected) => return Err(Halt::Dismissed),
            }
        }
    }
}

impl Task {
    fn advance(&mut self, origins: &Origins, range: Range<usize>) {
        let partitions = origins.partitions();
        for index in range.clone() {
            if index + 1 == range.end || partitions[index + 1] != partitions[index] {
                self.positions
                    .lock()
                    .insert(origins.partition(index), origins.offsets()[index] + 1);
            }
        }
    }
}

fn unless_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(crate::panicked(&*panic)))
}
