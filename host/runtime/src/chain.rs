//! One task's converter, transforms, writer and dead letters.

use std::ops::Range;

use fail::fail_point;
use frazil_api::internal::DeadLetterQueue;
use frazil_api::{DeadLetter, Error, ErrorKind, Part, Records, Result, SinkWriter, Stage};

use crate::forwarding::Forwarding;
use crate::pipeline::Pipeline;
use crate::rejects::{Policy, Rejected};
use crate::stages::{Prepared, Stages};
use crate::status::{Board, Tally};

pub(crate) struct Chain {
    stages: Stages,
    /// With the name of its plugin.
    writer: (&'static str, Box<dyn SinkWriter>),
    queue: Option<Box<dyn DeadLetterQueue>>,
    forwarding: Option<Forwarding>,
    policy: Policy,
    has_logged_this_round: bool,
    board: Board,
}

/// Why records did not pass.
pub(crate) enum Refusal {
    /// The record at this index is bad, and that is not tolerated. Nothing was taken.
    BadRecord(usize, Error),
    /// Nothing was taken.
    Failed(Error),
    /// Some of the records may have been taken.
    Spoiled(Error),
}

impl Chain {
    pub(crate) fn new(
        pipeline: &Pipeline,
        writer: Box<dyn SinkWriter>,
        forwarding: Option<Forwarding>,
        task: usize,
        board: &Board,
    ) -> Self {
        Self {
            stages: Stages::new(pipeline),
            writer: (pipeline.sink_name, writer),
            queue: pipeline.source.dead_letter_queue(task),
            forwarding,
            policy: pipeline.policy,
            has_logged_this_round: false,
            board: board.clone(),
        }
    }

    /// Takes the records from the start of `range`, and returns the index after the last taken.
    pub(crate) fn pass(
        &mut self,
        records: &Records<'_>,
        range: Range<usize>,
    ) -> Result<usize, Refusal> {
        let mut rejected = Rejected::new(self.policy);
        let prepared = self.stages.prepare(records, range.clone(), &mut rejected);
        let written =
            prepared.map_err(Refusal::Failed).and_then(|Prepared { batches, end, emptied }| {
                let (name, writer) = &mut self.writer;
                match writer.write(&batches, &mut rejected.by((Stage::Sink, name))) {
                    Ok(()) => Ok((end, emptied)),
                    Err(error) if error.kind() == ErrorKind::Retry => Err(Refusal::Failed(error)),
                    Err(error) => Err(Refusal::Spoiled(error)),
                }
            });
        let (end, emptied) = match (written, rejected.stopper(records.origins())) {
            (Err(_), Some((index, error))) => return Err(Refusal::BadRecord(index, error)),
            // A stage has gone on after it was told not to.
            (Ok(_), Some((_, error))) => return Err(Refusal::Spoiled(error)),
            (written, None) => written?,
        };

        let letters = rejected.into_letters(records);
        self.deliver(&letters).map_err(Refusal::Spoiled)?;
        if let Some(forwarding) = &mut self.forwarding {
            forwarding.send(records, self.writer.1.take_forwards()).map_err(Refusal::Spoiled)?;
        }
        if records.origins().arrival().is_some() {
            // They were counted where they were first read.
            self.board.count(Tally { rejected: letters.len() as u64, ..Tally::default() });
            return Ok(end);
        }
        let values = &records.payloads(Part::Value)[range.start..end];
        let skipped = values.iter().filter(|value| value.is_none() && !self.stages.has_tombstones);
        let payloads = values.iter().chain(&records.payloads(Part::Key)[range.start..end]);
        self.board.topics().note(records.origins().topic());
        self.board.count(Tally {
            bytes: payloads.flatten().map(|payload| payload.len() as u64).sum(),
            read: values.len() as u64,
            tombstones: (skipped.count() + emptied) as u64,
            rejected: letters.len() as u64,
        });
        Ok(end)
    }

    pub(crate) fn writer(&mut self) -> &mut dyn SinkWriter {
        &mut *self.writer.1
    }

    /// Does what must not wait for the next records.
    pub(crate) fn tend(&mut self) -> Result<()> {
        self.commit_if_due()?;
        self.writer.1.relieve()
    }

    pub(crate) fn commit_if_due(&mut self) -> Result<()> {
        match self.forwarding.as_ref().is_some_and(Forwarding::is_due) {
            true => self.commit_forwards(),
            false => Ok(()),
        }
    }

    /// Ends the round's reading. Finishing the files may take longer than a transaction may last.
    pub(crate) fn hand_over(&mut self) -> Result<()> {
        self.commit_forwards()?;
        self.writer.1.hand_over()
    }

    /// Makes the rows and the dead letters so far durable.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.has_logged_this_round = false;
        self.writer.1.flush()?;
        self.flush_letters()
    }

    /// No record that a transaction has passed is ever forwarded, so its letter must be in first.
    fn commit_forwards(&mut self) -> Result<()> {
        if self.forwarding.is_some() {
            self.flush_letters()?;
        }
        self.forwarding.iter_mut().try_for_each(Forwarding::commit)
    }

    fn flush_letters(&mut self) -> Result<()> {
        if let Some(queue) = &mut self.queue {
            fail_point!("dead-letters.before-flush");
            queue.flush()?;
            fail_point!("dead-letters.after-flush");
        }
        Ok(())
    }

    fn deliver(&mut self, letters: &[DeadLetter<'_>]) -> Result<()> {
        if letters.is_empty() {
            return Ok(());
        }
        for letter in letters {
            if self.policy.logs_each || !std::mem::replace(&mut self.has_logged_this_round, true) {
                let partition = letter.origins.partition(letter.index);
                let offset = letter.offset();
                tracing::warn!("rejected {partition} offset {offset}: {}", letter.reason);
            }
        }
        if let Some(queue) = &mut self.queue {
            queue.send(letters)?;
        }
        self.writer.1.keep_dead_letters(letters)
    }
}
