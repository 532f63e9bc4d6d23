//! Whether each rejected record has its dead letters.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use frazil_api::internal::{Audit, Finding, Source};
use frazil_api::{Charge, DeadLetter, MemoryBudget, Part, Partition, Records, Result};

use super::replay::Replay;
use crate::pipeline::Pipeline;

/// What one letter takes here.
const LETTER_BYTES: usize = size_of::<u64>() + size_of::<[u32; 2]>();
const MAX_EXAMPLES: usize = 10;

pub(super) struct Letters {
    places: Vec<Place>,
    is_tolerant: bool,
    rejected: u64,
    /// Rejected records without a letter that no table need have judged.
    pub passed_over: u64,
    examples: Vec<String>,
}

/// Each letter serves one record in each of these ways.
#[derive(Clone, Copy)]
enum Use {
    /// It shows that a record has once been rejected.
    Alibi,
    /// It is the letter of a record that is rejected now.
    Receipt,
}

/// The letters in the topic or in the table.
struct Place {
    /// Those in the topic say no more for certain than their records' keys and values.
    is_topic: bool,
    /// A hash of each, in order.
    hashes: Vec<u64>,
    /// At the first of equal hashes, how many of them have been put to each use.
    used: Vec<[u32; 2]>,
    room: usize,
    has_overflowed: bool,
    /// Why it may lack letters that were sent.
    excuse: Option<&'static str>,
    missing: u64,
    _charge: Option<Charge>,
}

impl Letters {
    pub(super) fn load(
        pipeline: &Pipeline,
        audit: &mut dyn Audit,
        replay: &Replay,
    ) -> Result<Self> {
        let mut places = Vec::new();
        if pipeline.sink.keeps_dead_letters() {
            let mut place = Place::new(false, replay.memory);
            place.excuse = audit
                .letters(&mut |partition, offset| place.add(of_position(&partition, offset)))?;
            places.push(place.sorted(replay.memory));
        }
        if let Some(topic) = pipeline.source.dead_letter_topic() {
            places.push(read_topic(&*pipeline.source, topic, replay)?.sorted(replay.memory));
        }
        let is_tolerant = pipeline.policy.is_tolerant;
        Ok(Self { places, is_tolerant, rejected: 0, passed_over: 0, examples: Vec::new() })
    }

    /// Whether a letter has been read for every record that was ever rejected and passed.
    pub(super) fn is_complete(&self) -> bool {
        match self.places.is_empty() {
            true => !self.is_tolerant,
            false => self.places.iter().any(|place| place.excuse().is_none()),
        }
    }

    /// Whether a record has a letter that no other has claimed.
    pub(super) fn claim(&mut self, records: &Records<'_>, index: usize) -> bool {
        // The topic may have a like record's letter, so a complete table has the last word.
        let is_sure = self.places.iter().any(|place| !place.is_topic && place.excuse().is_none());
        let heard = self.places.iter_mut().filter(|place| !(is_sure && place.is_topic));
        let filled = heard.filter(|place| !place.hashes.is_empty());
        filled.map(|place| usize::from(place.take(records, index, Use::Alibi))).sum::<usize>() > 0
    }

    /// Notes a record that must have a letter in each place.
    pub(super) fn expect(&mut self, records: &Records<'_>, letter: &DeadLetter<'_>) {
        self.rejected += 1;
        let mut is_lost = self.places.is_empty();
        for place in &mut self.places {
            if !place.take(records, letter.index, Use::Receipt) {
                (place.missing, is_lost) = (place.missing + 1, true);
            }
        }
        if is_lost && self.examples.len() < MAX_EXAMPLES {
            let partition = letter.origins.partition(letter.index);
            let offset = letter.offset();
            self.examples
                .push(format!("{partition} offset {offset} is rejected: {}", letter.reason));
        }
    }

    /// Gives none if there is nothing to say.
    pub(super) fn finding(self) -> Option<Finding> {
        let Self { places, is_tolerant, rejected, passed_over, examples } = self;
        let mut finding = Finding::new("dead letters");
        let unkept = if places.is_empty() { rejected } else { 0 };
        finding.note(
            unkept,
            "rejected records that were passed",
            is_tolerant.then_some("no dead-letter topic or table keeps them"),
        );
        finding.note(
            passed_over,
            "rejected records without a letter",
            Some("the offsets may have begun after them, or have been moved over them"),
        );
        for place in &places {
            let name = if place.is_topic { "topic" } else { "table" };
            finding.note(
                place.missing,
                &format!("rejected records that the dead-letter {name} lacks"),
                place.excuse(),
            );
            finding.note(
                place.doubled(),
                "letters that the dead-letter table has more than once",
                place.excuse,
            );
            let read = if place.has_overflowed { place.hashes.len() as u64 } else { 0 };
            finding.note(
                read,
                &format!("letters of the {name} beyond the first"),
                Some("raise --memory"),
            );
        }
        let missing = places.iter().map(|place| place.missing).max().unwrap_or(unkept);
        let doubled = places.iter().map(Place::doubled).sum();
        finding.counts = vec![("rejected", rejected), ("missing", missing), ("doubled", doubled)];
        finding.examples = examples;
        (!places.is_empty() || rejected + passed_over > 0).then_some(finding)
    }
}

impl Place {
    fn new(is_topic: bool, memory: &MemoryBudget) -> Self {
        let room = memory.limit() / 16 / LETTER_BYTES;
        Self {
            is_topic,
            hashes: Vec::new(),
            used: Vec::new(),
            has_overflowed: false,
            room,
            excuse: None,
            missing: 0,
            _charge: None,
        }
    }

    fn add(&mut self, hash: u64) {
        match self.hashes.len() < self.room {
            true => self.hashes.push(hash),
            false => self.has_overflowed = true,
        }
    }

    fn excuse(&self) -> Option<&'static str> {
        self.excuse.or(self.has_overflowed.then_some("not all its letters have been read"))
    }

    /// The topic is written at least once, so it has none.
    fn doubled(&self) -> u64 {
        self.hashes.windows(2).filter(|two| two[0] == two[1] && !self.is_topic).count() as u64
    }

    fn sorted(mut self, memory: &MemoryBudget) -> Self {
        self.hashes.sort_unstable();
        self.hashes.shrink_to_fit();
        let charge = memory.charge(self.hashes.len() * LETTER_BYTES);
        Self { used: vec![[0; 2]; self.hashes.len()], _charge: Some(charge), ..self }
    }

    fn hash(&self, records: &Records<'_>, index: usize) -> u64 {
        let origins = records.origins();
        match self.is_topic {
            true => hash([Part::Key, Part::Value].map(|part| records.payloads(part)[index])),
            false => of_position(&origins.partition(index), origins.offsets()[index]),
        }
    }

    /// Uses a letter of a record, if it has one that has not been used so.
    fn take(&mut self, records: &Records<'_>, index: usize, how: Use) -> bool {
        let wanted = self.hash(records, index);
        let first = self.hashes.partition_point(|&own| own < wanted);
        let Some(used) = self.used.get_mut(first).map(|both| &mut both[how as usize]) else {
            return false;
        };
        let is_found = self.hashes.get(first + *used as usize) == Some(&wanted);
        *used += u32::from(is_found);
        is_found
    }
}

fn read_topic(source: &dyn Source, topic: &str, replay: &Replay) -> Result<Place> {
    let mut place = Place::new(true, replay.memory);
    let survey = replay.runtime.block_on(replay.log.survey(&[Arc::from(topic)].into()))?;
    let retained = replay.retained(&survey.partitions(|name, _| name == topic))?;
    if survey.unreadable.contains_key(topic) {
        place.excuse = Some("the connector may not read it");
    } else if retained.values().any(|offsets| offsets.start > 0) {
        place.excuse = Some("retention has deleted some of its letters");
    }
    let gaps = replay.run("reading dead letters", retained, &mut |records, range| {
        let own =
            range.clone().filter(|&index| !source.is_foreign_letter(records.origins(), index));
        own.for_each(|index| place.add(place.hash(records, index)));
        Ok(range.end)
    })?;
    if gaps.values().any(|&count| count > 0)
        && replay.runtime.block_on(replay.log.may_compact(topic))?
    {
        place.excuse = Some("compaction may have removed some of its letters");
    }
    Ok(place)
}

fn of_position(partition: &Partition, offset: i64) -> u64 {
    hash((partition, offset))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
