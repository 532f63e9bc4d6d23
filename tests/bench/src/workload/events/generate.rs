//! Makes the records of `events`. Every value is drawn uniformly.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::avro::Writer;
use crate::workload::Generator;

/// 2026-01-01T12:00:00Z.
const START_MICROS: i64 = 1_767_268_800_000_000;
/// However many records there are, they span three days, and so touch four daily partitions.
const SPAN_MICROS: i64 = 3 * 24 * 3600 * 1_000_000;
const MAX_LATENESS_MICROS: i64 = 5_000_000;

const USERS: u32 = 1_000_000;
const URLS: u32 = 10_000_000;
const KINDS: [&str; 5] = ["view", "click", "scroll", "search", "purchase"];
const COUNTRIES: [&str; 6] = ["US", "DE", "IN", "BR", "JP", "GB"];

pub(crate) struct EventGenerator {
    schema_id: u32,
    random: SmallRng,
    now_micros: i64,
    step_micros: i64,
    referrers: Vec<String>,
    agents: Vec<String>,
}

impl EventGenerator {
    pub(crate) fn new(schema_id: u32, seed: u64, records: usize) -> Self {
        let browser = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome";
        Self {
            schema_id,
            random: SmallRng::seed_from_u64(seed),
            now_micros: START_MICROS,
            step_micros: SPAN_MICROS / records.max(1) as i64,
            referrers: (0..300).map(|site| format!("https://site{site:03}.example.org/")).collect(),
            agents: (100..140).map(|major| format!("{browser}/{major} Safari/537.36")).collect(),
        }
    }
}

impl Generator for EventGenerator {
    fn write_next(&mut self, payload: &mut Vec<u8>) {
        self.now_micros += self.step_micros;
        let random = &mut self.random;
        let event_id: u128 = random.random();
        let lateness: i64 = random.random_range(0..MAX_LATENESS_MICROS);
        let user: u32 = random.random_range(0..USERS);
        let item: u32 = random.random_range(0..URLS);
        let duration: i64 = random.random_range(0..60_000);
        let cents: u32 = random.random_range(1..50_000);
        let has_referrer = random.random_bool(0.5);
        let has_amount = random.random_bool(0.2);
        let is_bot = random.random_bool(0.05);

        let mut record = Writer::framed(payload, self.schema_id);
        record.numbered::<16>("", event_id, 32);
        record.long(self.now_micros - lateness);
        record.long(i64::from(user));
        record.numbered::<10>("sess-", u128::from(user), 7);
        record.string(pick(random, &KINDS));
        record.numbered::<10>("https://shop.example.com/catalog/item/", u128::from(item), 7);
        record.presence(has_referrer);
        if has_referrer {
            record.string(pick(random, &self.referrers));
        }
        record.string(pick(random, &COUNTRIES));
        record.string(pick(random, &self.agents));
        record.long(duration);
        record.presence(has_amount);
        if has_amount {
            record.double(f64::from(cents) / 100.0);
        }
        record.boolean(is_bot);
    }
}

fn pick<'a, T: AsRef<str>>(random: &mut SmallRng, values: &'a [T]) -> &'a str {
    let index: usize = random.random_range(0..values.len());
    values[index].as_ref()
}
