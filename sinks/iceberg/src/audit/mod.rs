//! Compares tables with the records that they answer for. `docs/verify.md` has the rules.
//!
//! Each row and each record becomes an entry of hashes. Sorting brings together those with the
//! same key, or the same content in a table without keys, and a judge then goes through them.
//!
//! | Step | Module |
//! |---|---|
//! | One version of each table | [`frozen`], [`files`] |
//! | The offsets that it answers for | [`coverage`] |
//! | The entries | [`subject`], [`entry`], [`sorter`] |
//! | The judges | [`appends`], [`keys`] |
//! | What they have found | [`tally`] |

mod appends;
mod coverage;
mod entry;
mod files;
mod frozen;
mod keys;
mod sorter;
mod subject;
mod tally;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use frazil_api::internal::{Audit, Finding, Meter, Reading};
use frazil_api::{Batch, Charge, Claim, Error, Offsets, Partition, Rejects, Result, SurveyedTopic};

use self::appends::Appends;
use self::coverage::{Doubts, Stretch};
use self::entry::{Entry, Kind};
use self::files::Files;
use self::frozen::Frozen;
use self::keys::Keys;
use self::sorter::Sorter;
use self::subject::{Fetch, Subject};
use self::tally::Tally;
use crate::commit::Hold;
use crate::committer::Committer;
use crate::ledger::Ledger;
use crate::tables::Tables;
use crate::target::Target;
use crate::write::Rehearsal;
use crate::{Shared, dead_letters, known};

const MAX_SORT_BYTES: usize = 64 << 20;

/// By partition, the epoch and the offset of its floor.
pub(crate) type Floors = BTreeMap<Partition, (u64, i64)>;

/// Goes through one table's entries, in order.
trait Judge {
    fn add(&mut self, entry: Entry, tally: &Tally);

    /// Hears that the entries since the last call are all those with their key.
    fn end_key(&mut self, tally: &mut Tally);

    /// Lets go of all that it has kept, since many tables may follow.
    fn end_table(&mut self, tally: &mut Tally);
}

pub(crate) struct Auditor {
    shared: Arc<Shared>,
    claim: Claim,
    floors: Floors,
    /// The number of each partition.
    partitions: BTreeMap<Partition, u32>,
    /// Where the earliest table begins in each.
    starts: Offsets,
    /// The records before that, or before the start of each of their own tables, which have come
    /// through the transforms and have no letter.
    early: u64,
    rehearsal: Rehearsal,
    subjects: Vec<Subject>,
    /// The number of each subject, by the address of its target.
    numbers: BTreeMap<usize, usize>,
    /// The ends of the repartition topic's partitions whose floors are not there.
    unpassed: Offsets,
    /// The records without a letter whose tables are absent or retired, and the reason for one.
    homeless: (u64, String),
    sorter: Sorter,
    _charge: Charge,
}

impl Auditor {
    pub(crate) async fn open(of_sink: &Shared, claim: &Claim, floors: &Floors) -> Result<Self> {
        let catalog = Arc::new(Frozen::new(of_sink.catalog.clone()));
        let context = &of_sink.context;
        let shared = Arc::new(Shared {
            is_audit: true,
            ..Shared::new(of_sink.config.clone(), catalog, context)
        });
        let passed = repartition_topic(&shared, claim).await?.floors;
        let targets =
            known::targets(&shared, &Ledger::load(&**context.state()).await?, &claim.witnesses);
        let loaded = known::load_all(&targets).await?;
        let mut committers = Vec::new();
        let mut subjects = Vec::new();
        for (target, table) in targets.into_iter().zip(loaded) {
            let Some(table) = table else { continue };
            let stored = target.place.read(&table).map_err(|error| target.blame(error))?;
            // A writer leaves out the records before the offsets that it has claimed.
            let committer = Committer::new(target, Some(stored.unwrap_or_default().at_start()));
            let subject =
                Subject::new(subjects.len(), committer.target.clone(), table, claim, floors);
            subjects.push(subject.map_err(|error| committer.target.blame(error))?);
            committers.push(committer);
        }
        if subjects.is_empty() {
            return Err(Error::fatal("it has no table yet"));
        }
        let ends = repartition_topic(&shared, claim).await?.ends.into_iter().zip(0..);
        let topic = shared.config.options.repartition_topic.clone().unwrap_or_default();
        let ends = ends
            .map(|(end, index)| (Partition::new(topic.clone(), index), end.unwrap_or(i64::MAX)));
        let unpassed =
            ends.filter(|(own, end)| passed.get(&own.index).unwrap_or(&0) < end).collect();
        let tables = Arc::new(Tables::new(shared.clone(), Hold::default(), committers, None));
        let room = MAX_SORT_BYTES.min(context.memory().limit() / 8);
        let start = |partition| {
            let placed = stretches(&subjects, partition).filter(|own| own.has_start);
            placed.map(|own| own.offsets.start).min()
        };
        let starts = claim.partitions.iter().filter_map(|own| Some((own.clone(), start(own)?)));
        Ok(Self {
            starts: starts.collect(),
            early: 0,
            claim: claim.clone(),
            floors: floors.clone(),
            partitions: claim.partitions.iter().cloned().zip(0..).collect(),
            rehearsal: Rehearsal::new(&tables),
            numbers: subjects.iter().map(|own| Arc::as_ptr(&own.target).addr()).zip(0..).collect(),
            sorter: Sorter::new(context.disk().clone(), room),
            _charge: context.memory().charge(room),
            homeless: Default::default(),
            unpassed,
            subjects,
            shared,
        })
    }

    /// The number of a table. One that only a record has named becomes a subject now.
    fn number(&mut self, target: &Arc<Target>) -> Result<usize> {
        let address = Arc::as_ptr(target).addr();
        if !self.numbers.contains_key(&address) {
            let number = self.subjects.len();
            let table = self.shared.context.block_on(target.load_existing())?;
            self.subjects.push(Subject::new(
                number,
                target.clone(),
                table,
                &self.claim,
                &self.floors,
            )?);
            self.numbers.insert(address, number);
        }
        Ok(self.numbers[&address])
    }
}

impl Audit for Auditor {
    fn scan(&mut self, meter: &Meter) -> Result<()> {
        self.subjects.iter_mut().try_for_each(|subject| {
            subject.scan(&mut self.sorter, meter).map_err(|error| subject.target.blame(error))
        })
    }

    fn letters(&mut self, visit: &mut dyn FnMut(Partition, i64)) -> Result<Option<&'static str>> {
        let Some(name) = &self.shared.config.dead_letter_table else { return Ok(None) };
        let target = Target::of_dead_letters(&self.shared, name);
        let visit = &mut |topic: &str, index, offset| visit(Partition::new(topic, index), offset);
        visit_letters(&target, visit).map_err(|error| target.blame(error))?;
        let is_altered = self.subjects.iter().any(|subject| subject.coverage.epoch() > 0);
        Ok(match self.shared.config.options.repartition_topic {
            Some(_) => {
                Some("with a repartition topic, only the dead-letter topic is sure to have all")
            }
            None => is_altered.then_some("the offsets have been altered"),
        })
    }

    fn ends(&self) -> Offsets {
        let end = |partition| stretches(&self.subjects, partition).map(|own| own.offsets.end).max();
        self.partitions.keys().filter_map(|own| Some((own.clone(), end(own)?))).collect()
    }

    fn take(
        &mut self,
        batches: &[Batch],
        lettered: &[u32],
        rejects: &mut dyn Rejects,
    ) -> Result<()> {
        let Some(any) = batches.first() else { return Ok(()) };
        let mut reasons = Vec::new();
        let (outcomes, left_out) = self.rehearsal.play(batches, &mut reasons)?;
        let is_early = |index: &&u32| {
            let (origins, at) = (any.origins(), **index as usize);
            let is_before_all =
                Some(&origins.offsets()[at]) < self.starts.get(&origins.partition(at));
            (is_before_all || left_out.contains(index)) && lettered.binary_search(index).is_err()
        };
        self.early += batches.iter().flat_map(Batch::indexes).filter(is_early).count() as u64;
        let rejected: BTreeSet<usize> = reasons.iter().map(|(index, _)| *index).collect();
        for (index, reason) in reasons {
            // The table may have been added since, or have taken the record before it was retired.
            if reason.is_homeless() && lettered.binary_search(&(index as u32)).is_err() {
                self.homeless = (self.homeless.0 + 1, reason.to_string());
            } else {
                rejects.reject(index, reason)?;
            }
        }
        for outcome in outcomes {
            let target = &outcome.table.target;
            // The entries so far have been taken, so there can be no second try.
            let number = self.number(target).map_err(|error| target.blame(Error::fatal(error)))?;
            let fetch = Fetch {
                origins: any.origins(),
                lettered,
                rejected: &rejected,
                partitions: &self.partitions,
            };
            self.subjects[number].take(&outcome, &fetch, &mut self.sorter)?;
        }
        Ok(())
    }

    fn has_judged(&self, partition: &Partition, offset: i64) -> bool {
        stretches(&self.subjects, partition)
            .any(|own| own.has_start && own.offsets.contains(&offset) && !own.is_jumped(offset))
    }

    fn finish(
        mut self: Box<Self>,
        read: &BTreeMap<Partition, Reading>,
        has_all_letters: bool,
        meter: &Meter,
    ) -> Result<Vec<Finding>> {
        self.scan(meter)?;
        let partitions: Vec<Partition> = self.partitions.keys().cloned().collect();
        let cases = self.subjects.iter().map(|subject| {
            let judge: Box<dyn Judge> = match subject.key {
                Some(_) => Box::<Keys>::default(),
                None => Box::<Appends>::default(),
            };
            let doubts = Doubts {
                lacks_letters: !has_all_letters,
                ..subject.coverage.doubts(read, &self.unpassed)
            };
            (judge, Tally::new(subject, doubts, &partitions))
        });
        let (mut cases, mut last): (Vec<_>, _) = (cases.collect(), None);
        meter.begin("comparing", self.sorter.len());
        self.sorter.drain(&mut |bytes| {
            let entry = Entry::read(bytes).filter(|entry| (entry.table as usize) < cases.len());
            let entry =
                entry.ok_or_else(|| Error::fatal("a file in the spill folder is damaged"))?;
            if let Some((table, _)) = last
                .replace((entry.table, entry.key))
                .filter(|&last| last != (entry.table, entry.key))
            {
                let (judge, tally) = &mut cases[table as usize];
                judge.end_key(tally);
                if table != entry.table {
                    judge.end_table(tally);
                }
            }
            let (judge, tally) = &mut cases[entry.table as usize];
            match entry.kind {
                Kind::Stored => tally.counts.rows += 1,
                _ => tally.counts.records += 1,
            }
            judge.add(entry, tally);
            meter.advance(1)
        })?;
        if let Some((judge, tally)) = last.map(|(table, _)| &mut cases[table as usize]) {
            judge.end_key(tally);
            judge.end_table(tally);
        }
        let findings = cases.into_iter().map(|(_, tally)| tally.finding());
        let (count, reason) = self.homeless;
        let mut others = Finding::new("other tables");
        others.unchecked.push(format!("records whose tables are absent or retired: {count}"));
        others.examples.push(reason);
        let mut earlier = Finding::new("earlier records");
        earlier.note(
            self.early,
            "records from before the start of their tables",
            Some("the connector has begun after them, or has dropped them"),
        );
        let remarks = [(count > 0).then_some(others), (self.early > 0).then_some(earlier)];
        Ok(findings.chain(remarks.into_iter().flatten()).collect())
    }
}

fn stretches<'a>(
    subjects: &'a [Subject],
    partition: &'a Partition,
) -> impl Iterator<Item = &'a Stretch> {
    subjects.iter().filter_map(|subject| subject.coverage.stretches.get(partition))
}

/// Gives the position of each of the connector's letters that the table has now.
fn visit_letters(target: &Target, visit: &mut dyn FnMut(&str, i32, i64)) -> Result<()> {
    let Some(table) = target.shared.context.block_on(target.load())? else { return Ok(()) };
    let reader = dead_letters::Reader::new(target, &table)?;
    Files::list(target, &table)?.visit(|file, deleted| reader.visit(file, deleted, visit))
}

/// It has no partitions if there is none.
async fn repartition_topic(shared: &Shared, claim: &Claim) -> Result<SurveyedTopic> {
    let Some((topic, log)) =
        shared.config.options.repartition_topic.as_ref().zip(claim.log.as_ref())
    else {
        return Ok(SurveyedTopic::default());
    };
    Ok(log.survey(&[topic.clone()].into()).await?.topics.remove(topic).unwrap_or_default())
}
