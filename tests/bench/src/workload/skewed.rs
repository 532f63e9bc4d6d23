//! `skewed`: the records of `events`, with a few users far busier than the rest.

use rand::distr::weighted::WeightedIndex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::Result;
use crate::workload::Generator;
use crate::workload::events::{EventGenerator, FIELDS, USERS};

pub(super) struct SkewedGenerator {
    events: EventGenerator,
    /// Apart from the events' own, so that their other values are the same as in `events`.
    random: SmallRng,
    users: WeightedIndex<f64>,
}

impl SkewedGenerator {
    pub(super) fn new(schema_id: u32, seed: u64, records: usize) -> Result<Self> {
        // Zipf's law with exponent 1: user 0 gets 7% of the records, and the first 750 get half.
        // The busy ids are neighbours, so key ranges of equal width would not share the load.
        let weights = (1..=USERS).map(|rank| 1.0_f64 / f64::from(rank));
        Ok(Self {
            events: EventGenerator::new(&[schema_id], &[FIELDS], seed, records),
            random: SmallRng::seed_from_u64(!seed),
            users: WeightedIndex::<f64>::new(weights)?,
        })
    }
}

impl Generator for SkewedGenerator {
    fn write_next(&mut self, payload: &mut Vec<u8>) {
        let user: usize = self.random.sample(&self.users);
        self.events.write_altered(payload, |event| event.user = user as u32);
    }
}
