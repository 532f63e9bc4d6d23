//! One task's writer, with a file under way for each topic and, in Parquet, for each schema.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use frazil_api::{
    Batch, Checkpoint, Error, ErrorKind, Exchange, MemoryAccount, Parcel, Rejects, Result,
    SinkWriter,
};
use parking_lot::Mutex;

use crate::config::Format;
use crate::file::{self, Finished, OpenFile};
use crate::{Shared, folder_name};

/// Beyond this many, the file that has had no rows for longest is finished.
const MAX_OPEN_FILES: usize = 64;
const MAX_FOLDER_BYTES: usize = 255;

pub(crate) struct Writer {
    shared: Arc<Shared>,
    /// What the sink had when the session began.
    claimed: Checkpoint,
    exchange: Exchange,
    /// The latest to get rows comes last.
    open: Vec<(Destination, OpenFile)>,
    finished: Vec<Finished>,
    flushed: Arc<Mutex<Vec<Finished>>>,
    account: MemoryAccount,
}

/// What the rows of one file have in common.
#[derive(Clone, PartialEq)]
struct Destination {
    topic: Arc<str>,
    schema: Option<SchemaRef>,
}

impl Writer {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        claimed: Checkpoint,
        exchange: Exchange,
        flushed: &Arc<Mutex<Vec<Finished>>>,
    ) -> Self {
        let account = shared.context.memory().account();
        let flushed = flushed.clone();
        Self {
            shared: shared.clone(),
            claimed,
            exchange,
            open: vec![],
            finished: vec![],
            flushed,
            account,
        }
    }

    fn destination(&self, batch: &Batch) -> Destination {
        let is_typed = self.shared.config.format == Format::Parquet;
        Destination {
            topic: batch.topic().clone(),
            schema: is_typed.then(|| batch.values().schema()),
        }
    }

    fn check(&self, to: &Destination) -> Result<()> {
        if self.open.iter().any(|(open, _)| open == to) {
            return Ok(());
        }
        if folder_name(&to.topic).len() > MAX_FOLDER_BYTES {
            return Err(Error::record(
                "its topic's name is too long for a folder; shorten it with RegexRouter",
            ));
        }
        to.schema.as_ref().map_or(Ok(()), |schema| file::check_for_parquet(schema))
    }

    fn append(&mut self, to: Destination, rows: &RecordBatch) -> Result<()> {
        let mut file = match self.open.iter().position(|(open, _)| *open == to) {
            Some(at) => self.open.remove(at).1,
            None => OpenFile::create(
                &self.shared,
                folder_name(&to.topic),
                self.exchange.own(),
                to.schema.clone(),
            )?,
        };
        if file.write(rows)? >= self.shared.config.max_bytes {
            self.finished.push(file.finish()?);
        } else {
            self.open.push((to, file));
        }
        if self.open.len() > MAX_OPEN_FILES {
            self.finished.push(self.open.remove(0).1.finish()?);
        }
        self.relieve()
    }

    fn memory_size(&self) -> usize {
        self.open.iter().map(|(_, file)| file.memory_size()).sum()
    }
}

impl SinkWriter for Writer {
    fn write(&mut self, batches: &[Batch], rejects: &mut dyn Rejects) -> Result<()> {
        let mut accepted = Vec::new();
        for batch in batches {
            let batch = self.claimed.unstored(batch)?;
            match self.check(&self.destination(&batch)) {
                Ok(()) => accepted.push(batch),
                Err(reason) => batch
                    .indexes()
                    .iter()
                    .try_for_each(|&at| rejects.reject(at as usize, reason.clone()))?,
            }
        }
        accepted.retain(|batch| !batch.is_empty());
        if self.shared.config.format == Format::JsonLines {
            accepted = Batch::in_order(&accepted);
        }
        let written = accepted.iter().try_for_each(|batch| match self.shared.config.is_by_key {
            true => self.exchange.send_by_key(batch, self.destination(batch)),
            false => self.append(self.destination(batch), batch.values()),
        });
        // Some rows may be in a file by now, so the call must not be repeated.
        written.map_err(
            |error| if error.kind() == ErrorKind::Retry { Error::reread(error) } else { error },
        )
    }

    fn receive(&mut self, Parcel { rows, label, .. }: Parcel) -> Result<()> {
        let to = label.downcast().map_err(|_| Error::fatal("a parcel has lost its label"))?;
        self.append(*to, &rows)
    }

    fn relieve(&mut self) -> Result<()> {
        while self.account.report(self.memory_size()) > 0 {
            let Some(at) = (0..self.open.len()).max_by_key(|&at| self.open[at].1.memory_size())
            else {
                break;
            };
            if !self.open[at].1.end_row_group()? {
                self.finished.push(self.open.remove(at).1.finish()?);
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        for (_, file) in self.open.drain(..) {
            self.finished.push(file.finish()?);
        }
        self.account.report(0);
        self.finished.iter().try_for_each(Finished::await_durable)?;
        self.flushed.lock().append(&mut self.finished);
        Ok(())
    }
}
