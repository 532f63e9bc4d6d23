//! Makes the records of `nested`. Every value is drawn uniformly.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::avro::Writer;
use crate::workload::Generator;
use crate::workload::clock::Clock;

const STATUSES: i64 = 4;
const CUSTOMERS: u32 = 1_000_000;
const PRODUCTS: u32 = 100_000;
const MAX_LINES: usize = 8;
const ATTRIBUTES: [&str; 4] = ["channel", "campaign", "device", "warehouse"];

pub(crate) struct OrderGenerator {
    schema_id: u32,
    random: SmallRng,
    clock: Clock,
}

impl OrderGenerator {
    pub(crate) fn new(schema_id: u32, seed: u64, records: usize) -> Self {
        Self { schema_id, random: SmallRng::seed_from_u64(seed), clock: Clock::new(records) }
    }
}

impl Generator for OrderGenerator {
    fn write_next(&mut self, payload: &mut Vec<u8>) {
        let random = &mut self.random;
        let order_id: u128 = random.random();
        let status: i64 = random.random_range(0..STATUSES);
        let customer: u32 = random.random_range(0..CUSTOMERS);
        let lines: usize = random.random_range(1..=MAX_LINES);
        let attributes: usize = random.random_range(0..=ATTRIBUTES.len());

        let mut record = Writer::framed(payload, self.schema_id);
        record.numbered::<16>("", order_id, 32);
        record.long(self.clock.tick());
        record.long(status);
        record.long(i64::from(customer));
        record.numbered::<10>("customer-", u128::from(customer), 7);
        let mut total_cents = 0_i64;
        record.entries(lines, |record, _| total_cents += write_line(record, random));
        record.decimal(total_cents);
        record.entries(attributes, |record, index| {
            let value: u32 = random.random_range(0..100);
            record.string(ATTRIBUTES[index]);
            record.numbered::<10>("value-", u128::from(value), 2);
        });
    }
}

/// Returns what the line costs, in cents.
fn write_line(record: &mut Writer<'_>, random: &mut SmallRng) -> i64 {
    let product: u32 = random.random_range(0..PRODUCTS);
    let quantity: i64 = random.random_range(1..=5);
    let price_cents: i64 = random.random_range(100..50_000);
    let discount_cents = random.random_bool(0.25).then_some(price_cents / 10);

    record.numbered::<10>("sku-", u128::from(product), 6);
    record.numbered::<10>("Product number ", u128::from(product), 6);
    record.long(quantity);
    record.decimal(price_cents);
    record.optional(discount_cents, Writer::decimal);
    quantity * (price_cents - discount_cents.unwrap_or(0))
}
