//! Records that a connector rejected and went past.

use std::fmt;

use crate::{Origins, Part, Records, Result};

/// The stage that rejected a record. It displays under Kafka Connect's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The converter of values.
    ValueConverter,
    /// A transform.
    Transform,
    /// The sink.
    Sink,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ValueConverter => "VALUE_CONVERTER",
            Self::Transform => "TRANSFORMATION",
            Self::Sink => "TASK_PUT",
        })
    }
}

/// A rejected record as the source delivered it, and why it was rejected.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadLetter<'a> {
    /// With the index, its position, timestamp and headers.
    pub origins: &'a Origins,
    /// Its index in `origins`.
    pub index: usize,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value.
    pub value: Option<&'a [u8]>,
    /// The first stage that rejected it.
    pub stage: Stage,
    /// The name of that stage's plugin.
    pub plugin: &'a str,
    /// What is wrong with it.
    pub reason: String,
}

impl<'a> DeadLetter<'a> {
    /// The letter for the record at `index`.
    pub fn new(
        records: &'a Records<'a>,
        index: usize,
        stage: Stage,
        plugin: &'a str,
        reason: String,
    ) -> Self {
        let [key, value] = [Part::Key, Part::Value].map(|part| records.payloads(part)[index]);
        Self { origins: records.origins(), index, key, value, stage, plugin, reason }
    }

    /// The record's offset.
    pub fn offset(&self) -> i64 {
        self.origins.offsets()[self.index]
    }
}

/// Takes one task's dead letters back to the source, at least once.
///
/// After any error the host discards the round.
pub trait DeadLetterQueue: Send {
    /// Starts to deliver letters.
    fn send(&mut self, letters: &[DeadLetter<'_>]) -> Result<()>;

    /// Returns once every letter is durable. The host calls it before each commit.
    fn flush(&mut self) -> Result<()>;
}
