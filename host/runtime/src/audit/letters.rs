//! Whether each rejected record has its dead letters.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use frazil_api::{
    Audit, Charge, DeadLetter, Finding, MemoryBudget, Part, Partition, Records, Result,
};

use super::replay::Replay;
use crate::pipeline::Pipeline;

/// What one letter takes here.
const LETTER_BYTES: usize = size_of::<u64>() + size_of::<u32>();
const MAX_EXAMPLES: usize = 10;

pub(super) struct Letters {
    places: Vec<Place>,
    rejected: u64,
    examples: Vec<String>,
}

/// The letters in the topic or in the table.
struct Place {
    /// Those in the topic say no more for certain than their records' keys and values.
    is_topic: bool,
    /// A hash of each, in order.
    hashes: Vec<u64>,
    /// At the first of equal hashes, how many of them have been matched with a record.
    matched: Vec<u32>,
    room: usize,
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
            audit.letters(&mut |partition, offset| place.add(of_position(&partition, offset)))?;
            places.push(place.sorted(replay.memory));
        }
        if let Some(topic) = pipeline.source.dead_letter_topic() {
            places.push(read_topic(topic, replay)?.sorted(replay.memory));
        }
        Ok(Self { places, rejected: 0, examples: Vec::new() })
    }

    pub(super) fn has(&self, records: &Records<'_>, index: usize) -> bool {
        let mut filled = self.places.iter().filter(|place| !place.hashes.is_empty());
        filled.any(|place| place.hashes.binary_search(&place.hash(records, index)).is_ok())
    }

    /// Notes a record that must have a letter in each place.
    pub(super) fn expect(&mut self, records: &Records<'_>, letter: &DeadLetter<'_>) {
        self.rejected += 1;
        let lacking = self.places.iter_mut().map(|place| !place.take(records, letter.index));
        let is_lost = lacking.filter(|&lacks| lacks).count() > 0 || self.places.is_empty();
        if is_lost && self.examples.len() < MAX_EXAMPLES {
            let (partition, offset) = (letter.origins.partition(letter.index), letter.offset());
            self.examples
                .push(format!("{partition} offset {offset} is rejected: {}", letter.reason));
        }
    }

    /// Gives none if there is nothing to say.
    pub(super) fn finding(self, is_tolerant: bool) -> Option<Finding> {
        let Self { places, rejected, examples } = self;
        let mut finding = Finding::new("dead letters");
        match (places.is_empty(), rejected, is_tolerant) {
            (false, ..) => {}
            (true, 0, _) => return None,
            (true, _, true) => finding.unchecked.push(format!(
                "rejected records that no dead-letter topic or table keeps: {rejected}"
            )),
            (true, _, false) => finding
                .differences
                .push(format!("records that were passed, although they are rejected: {rejected}")),
        }
        for place in places.iter().filter(|place| place.missing > 0) {
            let name = if place.is_topic { "topic" } else { "table" };
            let text =
                format!("rejected records that the dead-letter {name} lacks: {}", place.missing);
            match place.excuse {
                Some(excuse) => finding.unchecked.push(format!("{text}; {excuse}")),
                None => finding.differences.push(text),
            }
        }
        let tables = places.iter().filter(|place| !place.is_topic);
        let doubled =
            tables.flat_map(|place| place.hashes.windows(2)).filter(|two| two[0] == two[1]).count()
                as u64;
        if doubled > 0 {
            finding
                .differences
                .push(format!("letters that the dead-letter table has more than once: {doubled}"));
        }
        let missing = places.iter().map(|place| place.missing).max().unwrap_or(rejected);
        finding.counts = vec![("rejected", rejected), ("missing", missing), ("doubled", doubled)];
        finding.examples = examples;
        Some(finding)
    }
}

impl Place {
    fn new(is_topic: bool, memory: &MemoryBudget) -> Self {
        let room = memory.limit() / 16 / LETTER_BYTES;
        Self {
            is_topic,
            hashes: Vec::new(),
            matched: Vec::new(),
            room,
            excuse: None,
            missing: 0,
            _charge: None,
        }
    }

    fn add(&mut self, hash: u64) {
        match self.hashes.len() < self.room {
            true => self.hashes.push(hash),
            false => self.excuse = Some("it has more letters than --memory has room for"),
        }
    }

    fn sorted(mut self, memory: &MemoryBudget) -> Self {
        self.hashes.sort_unstable();
        self.hashes.shrink_to_fit();
        let charge = memory.charge(self.hashes.len() * LETTER_BYTES);
        Self { matched: vec![0; self.hashes.len()], _charge: Some(charge), ..self }
    }

    fn hash(&self, records: &Records<'_>, index: usize) -> u64 {
        let origins = records.origins();
        match self.is_topic {
            true => hash([Part::Key, Part::Value].map(|part| records.payloads(part)[index])),
            false => of_position(&origins.partition(index), origins.offsets()[index]),
        }
    }

    /// Matches a record with a letter that no other has been matched with, if there is one.
    fn take(&mut self, records: &Records<'_>, index: usize) -> bool {
        let wanted = self.hash(records, index);
        let first = self.hashes.partition_point(|&own| own < wanted);
        let next =
            self.matched.get(first).and_then(|&taken| self.hashes.get(first + taken as usize));
        let is_found = next == Some(&wanted);
        match is_found {
            true => self.matched[first] += 1,
            false => self.missing += 1,
        }
        is_found
    }
}

fn read_topic(topic: &str, replay: &Replay) -> Result<Place> {
    let mut place = Place::new(true, replay.memory);
    let survey = replay.runtime.block_on(replay.log.survey(&[Arc::from(topic)].into()))?;
    let retained = replay.retained(&survey.partitions(|name, _| name == topic))?;
    if survey.unreadable.contains_key(topic) {
        place.excuse = Some("the connector may not read it");
    } else if retained.values().any(|offsets| offsets.start > 0) {
        place.excuse = Some("retention has deleted some of its letters");
    }
    replay.run("reading dead letters", retained, &mut |records, range| {
        range.clone().for_each(|index| place.add(place.hash(records, index)));
        Ok(range.end)
    })?;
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
