//! Renames topics with a regular expression.

use std::collections::HashMap;
use std::sync::Arc;

use frazil_api::{Batch, Key, Kind, Refused, Rejects, Result, Settings, Transform};

use crate::java::pattern::{Pattern, Piece};
use crate::shared::{Configure, config};

const REGEX: Key =
    Key::new("regex", Kind::String, "A topic is renamed if all of its name matches this.")
        .required();
const REPLACEMENT: Key = Key::new(
    "replacement",
    Kind::String,
    "The new name. `$1` and `${name}` stand for groups, and a backslash escapes.",
)
.required();

/// An earlier transform can make new names without end.
const MAX_CACHED: usize = 10_000;

#[derive(Clone)]
pub(crate) struct RegexRouter {
    pattern: Pattern,
    replacement: Vec<Piece>,
    renamed: HashMap<Arc<str>, Arc<str>>,
}

impl Configure for RegexRouter {
    const KEYS: &'static [Key] = &[REGEX, REPLACEMENT];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        let pattern = config::parsed(settings, &REGEX, Pattern::parse);
        let text = config::maybe_empty(settings, &REPLACEMENT);
        let pattern = pattern?;
        let replacement = pattern.replacement(text?);
        let replacement = replacement.map_err(|error| settings.refuse(REPLACEMENT.name, error))?;
        Ok(Self { pattern, replacement, renamed: HashMap::new() })
    }
}

impl Transform for RegexRouter {
    fn apply(&mut self, batch: Batch, _: &mut dyn Rejects) -> Result<Vec<Batch>> {
        if self.renamed.len() >= MAX_CACHED {
            self.renamed.clear();
        }
        let topic = self.renamed.entry(batch.topic().clone()).or_insert_with_key(|topic| {
            self.pattern.replace(topic, &self.replacement).map_or_else(|| topic.clone(), Arc::from)
        });
        Ok(vec![batch.with_topic(topic.clone())])
    }

    fn takes_tombstones(&self) -> bool {
        true
    }
}
