//! `sorted`: the records of `events`, with times that are shuffled uniformly over 1,000 days.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::workload::Generator;
use crate::workload::events::{EventGenerator, FIELDS};

/// 2026-01-01T00:00:00Z. Starting at midnight makes each day one whole partition.
const START_MICROS: i64 = 1_767_225_600_000_000;
const SPAN_MICROS: i64 = 1_000 * 24 * 3600 * 1_000_000;

pub(super) struct ShuffledGenerator {
    events: EventGenerator,
    /// Apart from the events' own, so that their other values are the same as in `events`.
    random: SmallRng,
}

impl ShuffledGenerator {
    pub(super) fn new(schema_id: u32, seed: u64, records: usize) -> Self {
        Self {
            events: EventGenerator::new(&[schema_id], &[FIELDS], seed, records),
            random: SmallRng::seed_from_u64(!seed),
        }
    }
}

impl Generator for ShuffledGenerator {
    fn write_next(&mut self, payload: &mut Vec<u8>) {
        let elapsed: i64 = self.random.random_range(0..SPAN_MICROS);
        self.events.write_altered(payload, |event| event.micros = START_MICROS + elapsed);
    }
}
