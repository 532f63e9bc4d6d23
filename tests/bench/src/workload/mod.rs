//! The workloads. Each has schemas and a generator, and `events` has a decoder for the floor.

mod clock;
mod events;
mod evolving;
mod fanout;
mod nested;
mod skewed;
mod sorted;
mod strings;
pub(crate) mod upsert;
mod wide;

use arrow_array::RecordBatch;
use clap::ValueEnum;

use crate::Result;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Workload {
    /// Web events of about 217 bytes.
    Events,
    /// The same events, in five versions of their schema that take turns.
    Evolving,
    /// The same events, each naming one of 200 tables.
    Fanout,
    /// The same events, shuffled over 1,000 days.
    Sorted,
    /// The same events, with users drawn by Zipf's law.
    Skewed,
    /// The same events with keys, and then updates and deletes of them.
    Upsert,
    /// Rows of 300 nullable columns, of about 1,300 bytes.
    Wide,
    /// Orders with a list of lines, a map and decimals, of about 285 bytes.
    Nested,
}

impl Workload {
    /// The versions of the workload's Avro schema, oldest first.
    pub(crate) fn schemas(self) -> Vec<String> {
        match self {
            Self::Events | Self::Sorted | Self::Skewed | Self::Upsert => {
                vec![events::schema(events::FIELDS)]
            }
            Self::Evolving => evolving::VERSIONS.into_iter().map(events::schema).collect(),
            Self::Fanout => vec![fanout::schema()],
            Self::Wide => vec![wide::schema()],
            Self::Nested => vec![nested::SCHEMA.to_owned()],
        }
    }

    /// A generator that will be asked for `records` records. It takes an id for each schema.
    pub(crate) fn generator(
        self,
        schema_ids: &[u32],
        seed: u64,
        records: usize,
    ) -> Result<Box<dyn Generator>> {
        let given = schema_ids.len();
        let needed = self.schemas().len();
        if given != needed {
            return Err(format!("{given} schema ids were given for {needed} schemas").into());
        }
        let generator: Box<dyn Generator> = match self {
            Self::Events => {
                Box::new(events::EventGenerator::new(schema_ids, &[events::FIELDS], seed, records))
            }
            Self::Evolving => Box::new(events::EventGenerator::new(
                schema_ids,
                &evolving::VERSIONS,
                seed,
                records,
            )),
            Self::Fanout => Box::new(fanout::FanoutGenerator::new(schema_ids[0], seed, records)?),
            Self::Sorted => Box::new(sorted::ShuffledGenerator::new(schema_ids[0], seed, records)),
            Self::Skewed => Box::new(skewed::SkewedGenerator::new(schema_ids[0], seed, records)?),
            Self::Upsert => return Err("the workload `upsert` needs `load-changes`".into()),
            Self::Wide => Box::new(wide::WideGenerator::new(schema_ids[0], seed, records)),
            Self::Nested => Box::new(nested::OrderGenerator::new(schema_ids[0], seed, records)),
        };
        Ok(generator)
    }

    /// A decoder with room for `rows` records.
    pub(crate) fn decoder(self, rows: usize) -> Result<Box<dyn Decoder>> {
        match self {
            Self::Events => Ok(Box::new(events::EventDecoder::new(rows))),
            _ => Err("only the workload `events` has a floor".into()),
        }
    }
}

pub(crate) trait Generator {
    /// Replaces what `payload` holds with the next record, framed.
    fn write_next(&mut self, payload: &mut Vec<u8>);
}

/// Builds one batch, with code written for one schema.
pub(crate) trait Decoder {
    /// Adds a framed record. Gives none if it is malformed, and must not be used after that.
    fn append(&mut self, payload: &[u8]) -> Option<()>;

    fn finish(self: Box<Self>) -> Result<RecordBatch>;
}

/// The schema of a record, from the JSON of each of its fields.
fn record_schema(name: &str, fields: impl Iterator<Item = String>) -> String {
    let fields = fields.collect::<Vec<_>>().join(", ");
    let head = r#""type": "record", "namespace": "frazil.bench""#;
    format!(r#"{{{head}, "name": "{name}", "fields": [{fields}]}}"#)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The driver's default record counts rest on these sizes.
    #[test]
    fn records_are_of_the_stated_sizes() {
        check_mean_size(Workload::Events, 217);
        check_mean_size(Workload::Evolving, 217);
        check_mean_size(Workload::Fanout, 222);
        check_mean_size(Workload::Sorted, 217);
        check_mean_size(Workload::Skewed, 216);
        check_mean_size(Workload::Wide, 1313);
        check_mean_size(Workload::Nested, 285);
    }

    #[track_caller]
    fn check_mean_size(workload: Workload, expected: usize) {
        let records = 5_000;
        let schema_ids = vec![1; workload.schemas().len()];
        let mut generator = workload.generator(&schema_ids, 1, records).unwrap();
        let mut payload = Vec::new();
        let mut bytes = 0_usize;
        for _ in 0..records {
            generator.write_next(&mut payload);
            bytes += payload.len();
        }
        let mean = bytes / records;
        assert!(mean.abs_diff(expected) <= expected / 50, "{mean} bytes");
    }
}
