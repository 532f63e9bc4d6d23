//! The entries of a snapshot's summary, and the table properties that are set with it.

use std::collections::HashMap;

use crate::checkpoint::{Checkpoint, property_key};

/// What a snapshot stores beside its files.
#[derive(Clone, Default)]
pub(crate) struct Notes {
    pub checkpoint: Option<Checkpoint>,
    /// By name, the checkpoints of connectors that it takes over from.
    pub of_others: Vec<(String, Checkpoint)>,
    pub summary: HashMap<String, String>,
    pub properties: HashMap<String, String>,
}

impl Notes {
    /// Stores a value in the summary, which follows a rollback, and in a property, which outlives
    /// the snapshot.
    pub(crate) fn set(&mut self, key: &str, branch: &str, value: String) {
        self.properties.insert(property_key(key, branch), value.clone());
        self.summary.insert(key.to_owned(), value);
    }
}
