//! The workloads. Each is a folder with a schema, a generator, and a decoder for the floor.

mod events;
mod strings;

use arrow_array::RecordBatch;
use clap::ValueEnum;

use crate::Result;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Workload {
    /// Web events of about 217 bytes.
    Events,
}

impl Workload {
    pub(crate) fn schema(self) -> &'static str {
        match self {
            Self::Events => events::SCHEMA,
        }
    }

    /// A generator that will be asked for `records` records.
    pub(crate) fn generator(self, schema_id: u32, seed: u64, records: usize) -> Box<dyn Generator> {
        match self {
            Self::Events => Box::new(events::EventGenerator::new(schema_id, seed, records)),
        }
    }

    /// A decoder with room for `rows` records.
    pub(crate) fn decoder(self, rows: usize) -> Box<dyn Decoder> {
        match self {
            Self::Events => Box::new(events::EventDecoder::new(rows)),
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
