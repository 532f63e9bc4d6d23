//! `fanout`: the records of `events`, with a last field that names one of 200 tables.

use rand::distr::weighted::WeightedIndex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::Result;
use crate::avro::Writer;
use crate::workload::events::{EventGenerator, FIELDS, RECORD_NAME};
use crate::workload::{Generator, record_schema};

const TENANTS: u32 = 200;
const TENANT_FIELD: &str = r#"{"name": "tenant", "type": "string"}"#;

pub(super) fn schema() -> String {
    let fields = FIELDS.iter().map(|field| field.json).chain([TENANT_FIELD]);
    record_schema(RECORD_NAME, fields.map(str::to_owned))
}

pub(super) struct FanoutGenerator {
    events: EventGenerator,
    /// Apart from the events' own, so that those are the same as in `events`.
    random: SmallRng,
    tenants: WeightedIndex<f64>,
}

impl FanoutGenerator {
    pub(super) fn new(schema_id: u32, seed: u64, records: usize) -> Result<Self> {
        // Zipf's law with exponent 1: `t000` gets 17% of the records, and `t199` 0.085%.
        let weights = (1..=TENANTS).map(|rank| 1.0_f64 / f64::from(rank));
        Ok(Self {
            events: EventGenerator::new(&[schema_id], &[FIELDS], seed, records),
            random: SmallRng::seed_from_u64(!seed),
            tenants: WeightedIndex::<f64>::new(weights)?,
        })
    }
}

impl Generator for FanoutGenerator {
    fn write_next(&mut self, payload: &mut Vec<u8>) {
        self.events.write_next(payload);
        let tenant: usize = self.random.sample(&self.tenants);
        Writer::appending(payload).numbered::<10>("t", tenant as u128, 3);
    }
}
