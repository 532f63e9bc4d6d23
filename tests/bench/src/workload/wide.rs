//! `wide`: 300 nullable columns, ten for each pairing of ten kinds of value and three densities.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::avro::Writer;
use crate::workload::clock::Clock;
use crate::workload::{Generator, record_schema};

const COLUMNS: usize = 300;

/// The share of a column's rows that have a value.
const DENSITIES: [f64; 3] = [0.9, 0.5, 0.1];

const KINDS: [Kind; 10] = [
    Kind::Long,
    Kind::Int,
    Kind::Double,
    Kind::Float,
    Kind::Boolean,
    Kind::RepetitiveString,
    Kind::UniqueString,
    Kind::Bytes,
    Kind::Timestamp,
    Kind::Date,
];

#[derive(Clone, Copy)]
enum Kind {
    Long,
    Int,
    Double,
    Float,
    Boolean,
    RepetitiveString,
    UniqueString,
    Bytes,
    Timestamp,
    Date,
}

pub(super) fn schema() -> String {
    let fields = columns().enumerate().map(|(index, (kind, _))| {
        let avro_type = kind.avro_type();
        format!(r#"{{"name": "c{index:03}", "type": ["null", {avro_type}], "default": null}}"#)
    });
    record_schema("Wide", fields)
}

pub(super) struct WideGenerator {
    schema_id: u32,
    random: SmallRng,
    clock: Clock,
}

impl WideGenerator {
    pub(super) fn new(schema_id: u32, seed: u64, records: usize) -> Self {
        Self { schema_id, random: SmallRng::seed_from_u64(seed), clock: Clock::new(records) }
    }
}

impl Generator for WideGenerator {
    fn write_next(&mut self, payload: &mut Vec<u8>) {
        let now_micros = self.clock.tick();
        let mut record = Writer::framed(payload, self.schema_id);
        for (kind, density) in columns() {
            let is_present = self.random.random_bool(density);
            record.presence(is_present);
            if is_present {
                kind.write_value(&mut record, &mut self.random, now_micros);
            }
        }
    }
}

/// Each column's kind and density.
fn columns() -> impl Iterator<Item = (Kind, f64)> {
    KINDS.into_iter().cycle().zip(DENSITIES.into_iter().cycle()).take(COLUMNS)
}

impl Kind {
    fn avro_type(self) -> &'static str {
        match self {
            Self::Long => r#""long""#,
            Self::Int => r#""int""#,
            Self::Double => r#""double""#,
            Self::Float => r#""float""#,
            Self::Boolean => r#""boolean""#,
            Self::RepetitiveString | Self::UniqueString => r#""string""#,
            Self::Bytes => r#""bytes""#,
            Self::Timestamp => r#"{"type": "long", "logicalType": "timestamp-micros"}"#,
            Self::Date => r#"{"type": "int", "logicalType": "date"}"#,
        }
    }

    fn write_value(self, record: &mut Writer<'_>, random: &mut SmallRng, now_micros: i64) {
        match self {
            Self::Long => record.long(random.random_range(0..1_000_000_000_000_i64)),
            Self::Int => record.long(random.random_range(0..10_000_i64)),
            Self::Double => record.double(random.random::<f64>()),
            Self::Float => record.float(random.random::<f32>()),
            Self::Boolean => record.boolean(random.random_bool(0.5)),
            Self::RepetitiveString => {
                let label: u32 = random.random_range(0..100);
                record.numbered::<10>("label-", u128::from(label), 2);
            }
            Self::UniqueString => record.numbered::<16>("", u128::from(random.random::<u64>()), 16),
            Self::Bytes => record.bytes(&random.random::<u64>().to_le_bytes()),
            Self::Timestamp => {
                let age_micros: i64 = random.random_range(0..3_600_000_000_i64);
                record.long(now_micros - age_micros);
            }
            Self::Date => record.long(random.random_range(17_000..20_000_i64)),
        }
    }
}
