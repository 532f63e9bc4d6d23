//! Forwards each record through the repartition topic once, however often it is read.
//!
//! A task's transaction holds its records, and for each source partition a floor that says how far
//! each target's records have been forwarded. The floor itself stays, so after a crash the records
//! are read again, for the other targets and for the watermark, but are not sent again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_api::internal::{Bookmark, Forward, Forwarder, Repartitioner};
use frazil_api::{Error, Partition, Records, Result};
use tokio::sync::Mutex;

use crate::floor::{self, Forwarded};

/// How long a transaction stays open. Readers of the topic wait for it.
const TRANSACTION_TIME: Duration = Duration::from_secs(1);

/// A stint's bookmarks as the source has them. Whoever writes one holds the lock meanwhile.
pub(crate) type SharedFloors = Arc<Mutex<Floors>>;

pub(crate) struct Floors {
    pub stored: BTreeMap<Partition, Bookmark>,
    /// Set once a transaction may or may not have changed them. Nobody may write them then.
    pub is_in_doubt: bool,
}

impl Floors {
    pub(crate) fn check(&self) -> Result<()> {
        match self.is_in_doubt {
            true => Err(Error::reread("a transaction on the repartition topic has failed")),
            false => Ok(()),
        }
    }
}

/// One task's part.
pub(crate) struct Forwarding {
    /// It is dropped at the first error.
    forwarder: Result<Box<dyn Forwarder>>,
    topic: String,
    floors: SharedFloors,
    /// What earlier stints have forwarded.
    earlier: Arc<BTreeMap<Partition, Forwarded>>,
    /// What the open transaction has, and since when it is open.
    open: Option<(BTreeMap<Partition, Forwarded>, Instant)>,
}

impl Forwarding {
    pub(crate) fn new(
        repartitioner: Arc<dyn Repartitioner>,
        floors: SharedFloors,
        earlier: Arc<BTreeMap<Partition, Forwarded>>,
    ) -> Self {
        let topic = repartitioner.topic().to_owned();
        Self { forwarder: Ok(repartitioner.forwarder()), topic, floors, earlier, open: None }
    }

    /// Sends the forwards of one write.
    pub(crate) fn send(&mut self, records: &Records<'_>, mut forwards: Vec<Forward>) -> Result<()> {
        let origins = records.origins();
        let number = |forward: &Forward| origins.partitions()[forward.index as usize];
        let offset = |forward: &Forward| origins.offsets()[forward.index as usize];
        forwards.sort_unstable();
        forwards.dedup_by(|a, b| is_same_record(a, b) && (a.hash == b.hash || !a.is_divisible));
        for copies in forwards.chunk_by_mut(is_same_record) {
            copies[0].is_divisible &= copies.len() > 1;
        }
        for run in forwards.chunk_by(|a, b| number(a) == number(b) && a.target == b.target) {
            let partition = origins.partition(run[0].index as usize);
            let tag = Forward::tag(&run[0].target);
            let sent = self.earlier.get(&partition).and_then(|marks| marks.get(&tag)).copied();
            let new = &run[run.partition_point(|forward| Some(offset(forward)) < sent)..];
            let Some(last) = new.last() else { continue };
            self.with(|forwarder| {
                new.iter().try_for_each(|forward| forwarder.send(records, forward))
            })?;
            let (marks, _) = self.open.get_or_insert_with(|| (BTreeMap::new(), Instant::now()));
            marks.entry(partition).or_default().insert(tag, offset(last) + 1);
        }
        Ok(())
    }

    pub(crate) fn is_due(&self) -> bool {
        self.open.as_ref().is_some_and(|(_, since)| since.elapsed() >= TRANSACTION_TIME)
    }

    pub(crate) fn commit(&mut self) -> Result<()> {
        let Some((marks, _)) = self.open.take() else { return Ok(()) };
        let floors = self.floors.clone();
        let mut floors = floors.blocking_lock();
        let changed = marks.into_iter().map(|(partition, more)| {
            let floor = floors
                .stored
                .get(&partition)
                .and_then(|old| floor::with_forwarded(old, more, &self.topic));
            Ok((
                partition,
                floor.ok_or_else(|| Error::fatal("a floor is missing, which is a bug"))?,
            ))
        });
        let mut changed = changed.collect::<Result<_>>()?;
        let committed =
            self.with(|forwarder| floors.check().and_then(|()| forwarder.commit(&changed)));
        match committed {
            Ok(()) => floors.stored.append(&mut changed),
            Err(_) => floors.is_in_doubt = true,
        }
        committed
    }

    fn with(&mut self, work: impl FnOnce(&mut dyn Forwarder) -> Result<()>) -> Result<()> {
        let done = work(&mut **self.forwarder.as_mut().map_err(|error| error.clone())?);
        done.inspect_err(|error| self.forwarder = Err(error.clone()))
    }
}

fn is_same_record(a: &Forward, b: &Forward) -> bool {
    a.index == b.index && a.target == b.target
}
