//! Config keys, and reading them so that one answer names every mistake.

mod key;
mod settings;

pub use key::{Key, Kind};
pub use settings::{ConfigError, Refused, Settings};

/// A flat config, as Kafka Connect has it.
pub type Config = std::collections::BTreeMap<String, String>;
