//! The predicates, which choose the records that a transform applies to.

use arrow_array::BooleanArray;
use frazil_api::{Batch, Key, Kind, Predicate, Refused, Result, Settings};

use crate::java::pattern::Pattern;
use crate::shared::{Configure, config};

const NAME: Key =
    Key::new("name", Kind::String, "The header that a record must have, with any value.")
        .required();
const PATTERN: Key =
    Key::new("pattern", Kind::String, "A regular expression that all of the topic must match.")
        .required();

#[derive(Clone)]
pub(crate) struct HasHeaderKey(String);

impl Configure for HasHeaderKey {
    const KEYS: &'static [Key] = &[NAME];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        Ok(Self(settings.required(&NAME)?.to_owned()))
    }
}

impl Predicate for HasHeaderKey {
    fn test(&mut self, batch: &Batch) -> Result<BooleanArray> {
        let has_it = |row: usize| batch.headers(row).any(|(name, _)| name == self.0.as_bytes());
        Ok(BooleanArray::from((0..batch.len()).map(has_it).collect::<Vec<bool>>()))
    }
}

#[derive(Clone)]
pub(crate) struct RecordIsTombstone;

impl Configure for RecordIsTombstone {
    const KEYS: &'static [Key] = &[];

    fn configure(_: &Settings) -> Result<Self, Refused> {
        Ok(Self)
    }
}

impl Predicate for RecordIsTombstone {
    fn test(&mut self, batch: &Batch) -> Result<BooleanArray> {
        Ok(BooleanArray::from(vec![batch.is_tombstones(); batch.len()]))
    }
}

#[derive(Clone)]
pub(crate) struct TopicNameMatches(Pattern);

impl Configure for TopicNameMatches {
    const KEYS: &'static [Key] = &[PATTERN];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        config::parsed(settings, &PATTERN, Pattern::parse).map(Self)
    }
}

impl Predicate for TopicNameMatches {
    fn test(&mut self, batch: &Batch) -> Result<BooleanArray> {
        Ok(BooleanArray::from(vec![self.0.matches(batch.topic()); batch.len()]))
    }
}
