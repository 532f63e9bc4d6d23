//! `frazil verify`: reads a connector's records again, for its sink to compare with what it holds.
//!
//! Beside a running connector, the order matters. Floors are read before the targets are taken, and
//! dead letters after, so that the floors cannot be ahead of the targets nor the letters behind.

mod letters;
mod replay;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use frazil_api::internal::{Audit, Finding, Meter, Reading};
use frazil_api::{Error, Partition, Records, Result, Stage};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use self::letters::Letters;
use self::replay::Replay;
use crate::floor;
use crate::pipeline::Pipeline;
use crate::rejects::{Policy, Rejected};
use crate::stages::Stages;
use crate::task::{STACK_BYTES, unless_panic};
use crate::visit::Visit;

/// A comparison under way, on a thread of its own. Dropping it cancels it.
pub struct Verification {
    meter: Arc<Meter>,
    outcome: oneshot::Receiver<Result<Vec<Finding>>>,
}

impl Verification {
    /// `turn` is dropped when the work is over.
    pub(crate) fn start(pipeline: Pipeline, turn: impl Send + 'static) -> Result<Self> {
        let meter = Arc::new(Meter::default());
        let (reply, outcome) = oneshot::channel();
        meter.begin("loading the offsets", 0);
        let own_meter = meter.clone();
        let runtime = Handle::current();
        let span = tracing::Span::current();
        let work = move || {
            let _contexts = (runtime.enter(), span.enter());
            let findings = unless_panic(|| verify(&pipeline, &runtime, &own_meter));
            drop((pipeline, turn));
            let _ = reply.send(findings);
        };
        let thread = std::thread::Builder::new().name("verify".into()).stack_size(STACK_BYTES);
        thread
            .spawn(work)
            .map_err(|error| Error::fatal(format!("cannot start a thread: {error}")))?;
        Ok(Self { meter, outcome })
    }

    /// The step that it is at, the units of it that are done, and all of them.
    pub fn progress(&self) -> (&'static str, u64, u64) {
        self.meter.read()
    }

    /// Waits for its end, once. Dropping the future loses nothing.
    pub async fn findings(&mut self) -> Result<Vec<Finding>> {
        (&mut self.outcome).await.map_err(|_| Error::fatal("the verification has stopped"))?
    }
}

impl Drop for Verification {
    fn drop(&mut self) {
        self.meter.cancel();
    }
}

fn verify(pipeline: &Pipeline, runtime: &Handle, meter: &Meter) -> Result<Vec<Finding>> {
    let Visit { log, claim, bookmarks } =
        runtime.block_on(async { Visit::new(pipeline.source.visit().await?).await })?;
    let floors = bookmarks.iter().filter_map(|(p, at)| Some((p.clone(), floor::position(at)?)));
    let mut audit = runtime.block_on(pipeline.sink.audit(&claim, &floors.collect()))?;
    audit.scan(meter)?;

    let replay = Replay { log: &*log, memory: &pipeline.memory, runtime, meter };
    let mut letters = Letters::load(pipeline, &mut *audit, &replay)?;
    let (mut read, ends) = (BTreeMap::new(), audit.ends());
    for (partition, retained) in replay.retained(&claim.partitions)? {
        let end = ends.get(&partition).copied().unwrap_or_default();
        let mut reading = Reading::default();
        reading.offsets = retained.start..end.min(retained.end);
        reading.retained = retained;
        read.insert(partition, reading);
    }

    let mut rehearsal = Rehearsal {
        pipeline,
        stages: Stages::new(pipeline),
        audit: &mut *audit,
        letters: &mut letters,
        lettered: Vec::new(),
    };
    let wanted = read.iter().map(|(partition, own)| (partition.clone(), own.offsets.clone()));
    let gaps = replay.run("reading records", wanted.collect(), &mut |records, range| {
        rehearsal.pass(records, range)
    })?;
    note_compaction(&mut read, gaps, &replay)?;

    let mut findings = audit.finish(&read, letters.is_complete(), meter)?;
    findings.extend(letters.finding());
    Ok(findings)
}

/// Transactions leave gaps too, so only a topic's settings can tell.
fn note_compaction(
    read: &mut BTreeMap<Partition, Reading>,
    gaps: BTreeMap<Partition, u64>,
    replay: &Replay,
) -> Result<()> {
    let gaps: Vec<_> = gaps.into_iter().filter(|(_, count)| *count > 0).collect();
    for of_topic in gaps.chunk_by(|a, b| a.0.topic == b.0.topic) {
        if replay.runtime.block_on(replay.log.may_compact(&of_topic[0].0.topic))? {
            for (partition, count) in of_topic {
                read.entry(partition.clone()).or_default().compacted = *count;
            }
        }
    }
    Ok(())
}

/// A task's chain, with the audit in the place of its writer.
struct Rehearsal<'a> {
    pipeline: &'a Pipeline,
    stages: Stages,
    audit: &'a mut dyn Audit,
    letters: &'a mut Letters,
    /// The records not yet taken that have claimed a letter, which a second try would not find.
    lettered: Vec<u32>,
}

impl Rehearsal<'_> {
    /// Takes the records from the start of `range`, and returns the index after the last taken.
    fn pass(&mut self, records: &Records<'_>, range: Range<usize>) -> Result<usize> {
        let mut rejected = Rejected::new(Policy { is_tolerant: true, ..self.pipeline.policy });
        let prepared = self.stages.prepare(records, range.clone(), &mut rejected)?;
        let first = self.lettered.last().map_or(range.start, |&last| last as usize + 1);
        let claiming = (first..prepared.end).filter(|&index| self.letters.claim(records, index));
        self.lettered.extend(claiming.map(|index| index as u32));
        let culprit = (Stage::Sink, self.pipeline.sink_name);
        self.audit.take(&prepared.batches, &self.lettered, &mut rejected.by(culprit))?;
        for letter in rejected.into_letters(records) {
            if self.audit.has_judged(&letter.origins.partition(letter.index), letter.offset()) {
                self.letters.expect(records, &letter);
            } else if self.lettered.binary_search(&(letter.index as u32)).is_err() {
                self.letters.passed_over += 1;
            }
        }
        self.lettered.retain(|&index| index as usize >= prepared.end);
        Ok(prepared.end)
    }
}
