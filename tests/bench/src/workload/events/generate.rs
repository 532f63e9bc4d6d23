//! Makes events. Every value is drawn uniformly, and is the same whichever fields are written.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::fields::Field;
use crate::avro::Writer;
use crate::workload::Generator;
use crate::workload::clock::Clock;

const MAX_LATENESS_MICROS: i64 = 5_000_000;

pub(crate) const USERS: u32 = 1_000_000;
const URLS: u32 = 10_000_000;
const KINDS: [&str; 5] = ["view", "click", "scroll", "search", "purchase"];
const COUNTRIES: [&str; 6] = ["US", "DE", "IN", "BR", "JP", "GB"];

pub(crate) struct Event<'a> {
    pub id: u128,
    pub micros: i64,
    pub user: u32,
    pub item: u32,
    pub duration: i64,
    pub amount: Option<f64>,
    pub is_bot: bool,
    pub kind: &'a str,
    pub referrer: Option<&'a str>,
    pub country: &'a str,
    pub agent: &'a str,
}

pub(crate) struct EventGenerator {
    /// The schema id and fields of each version.
    versions: Vec<(u32, &'static [Field])>,
    written: usize,
    random: SmallRng,
    clock: Clock,
    referrers: Vec<String>,
    agents: Vec<String>,
}

impl EventGenerator {
    /// A generator whose `versions`, each with the id at the same position, take turns.
    pub(crate) fn new(
        schema_ids: &[u32],
        versions: &[&'static [Field]],
        seed: u64,
        records: usize,
    ) -> Self {
        let browser = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome";
        Self {
            versions: schema_ids.iter().copied().zip(versions.iter().copied()).collect(),
            written: 0,
            random: SmallRng::seed_from_u64(seed),
            clock: Clock::new(records),
            referrers: (0..300).map(|site| format!("https://site{site:03}.example.org/")).collect(),
            agents: (100..140).map(|major| format!("{browser}/{major} Safari/537.36")).collect(),
        }
    }

    /// Like `write_next`, but lets `alter` change the event before it is written.
    pub(crate) fn write_altered(
        &mut self,
        payload: &mut Vec<u8>,
        alter: impl FnOnce(&mut Event<'_>),
    ) {
        let (schema_id, fields) = self.versions[self.written % self.versions.len()];
        self.written += 1;
        let mut event = self.draw();
        alter(&mut event);
        let mut record = Writer::framed(payload, schema_id);
        for field in fields {
            (field.write)(&event, &mut record);
        }
    }

    fn draw(&mut self) -> Event<'_> {
        let random = &mut self.random;
        let id: u128 = random.random();
        let lateness: i64 = random.random_range(0..MAX_LATENESS_MICROS);
        let user: u32 = random.random_range(0..USERS);
        let item: u32 = random.random_range(0..URLS);
        let duration: i64 = random.random_range(0..60_000);
        let cents: u32 = random.random_range(1..50_000);
        let has_referrer = random.random_bool(0.5);
        let has_amount = random.random_bool(0.2);
        let is_bot = random.random_bool(0.05);
        Event {
            id,
            micros: self.clock.tick() - lateness,
            user,
            item,
            duration,
            amount: has_amount.then_some(f64::from(cents) / 100.0),
            is_bot,
            kind: pick(random, &KINDS),
            referrer: if has_referrer { Some(pick(random, &self.referrers)) } else { None },
            country: pick(random, &COUNTRIES),
            agent: pick(random, &self.agents),
        }
    }
}

impl Generator for EventGenerator {
    fn write_next(&mut self, payload: &mut Vec<u8>) {
        self.write_altered(payload, |_| {});
    }
}

fn pick<'a, T: AsRef<str>>(random: &mut SmallRng, values: &'a [T]) -> &'a str {
    let index: usize = random.random_range(0..values.len());
    values[index].as_ref()
}
