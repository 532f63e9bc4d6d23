//! `upsert`: one event for each key, and then updates and deletes of keys drawn uniformly.
//!
//! Time runs on as in `events`, so most updates move their row to a later day.

use std::iter;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::avro::Writer;
use crate::workload::events::fields::EVENT_ID;
use crate::workload::events::{EventGenerator, FIELDS, USERS};
use crate::workload::record_schema;

const TOMBSTONE_SHARE: f64 = 0.1;

pub(crate) fn key_schema() -> String {
    record_schema("EventKey", iter::once(EVENT_ID.json.to_owned()))
}

/// Which key each record changes, and the rows that result. It encodes nothing, so it is cheap to
/// replay for a topic that already holds records.
pub(crate) struct History {
    random: SmallRng,
    records: usize,
    /// The `user_id` in the row of each key, if the key has a row.
    users: Vec<Option<u32>>,
}

impl History {
    /// The history of at least one key, after `records` records.
    pub(crate) fn after(records: usize, keys: usize, seed: u64) -> Self {
        let random = SmallRng::seed_from_u64(!seed);
        let mut history = Self { random, records: 0, users: vec![None; keys] };
        for _ in 0..records {
            history.advance();
        }
        history
    }

    pub(crate) fn rows(&self) -> usize {
        self.users.iter().flatten().count()
    }

    /// Each update draws a new user, so this tells whether a table kept the last changes.
    pub(crate) fn user_id_sum(&self) -> u64 {
        self.users.iter().flatten().map(|&user| u64::from(user)).sum()
    }

    /// Makes the next change, and returns the number of its key.
    fn advance(&mut self) -> usize {
        let keys = self.users.len();
        let is_loading = self.records < keys;
        let number: usize =
            if is_loading { self.records } else { self.random.random_range(0..keys) };
        let has_row = is_loading || !self.random.random_bool(TOMBSTONE_SHARE);
        let user: u32 = self.random.random_range(0..USERS);
        self.users[number] = has_row.then_some(user);
        self.records += 1;
        number
    }
}

/// One record. Its key and value are framed, and a tombstone has no value.
pub(crate) struct Change<'a> {
    pub key_number: usize,
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

pub(crate) struct ChangeEncoder {
    key_schema_id: u32,
    events: EventGenerator,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl ChangeEncoder {
    /// An encoder that will be asked for `records` records.
    pub(crate) fn new(key_schema_id: u32, schema_id: u32, seed: u64, records: usize) -> Self {
        let events = EventGenerator::new(&[schema_id], &[FIELDS], seed, records);
        Self { key_schema_id, events, key: Vec::new(), value: Vec::new() }
    }

    /// Advances `history` by one record, and encodes that.
    pub(crate) fn encode_next(&mut self, history: &mut History) -> Change<'_> {
        let key_number = history.advance();
        let user = history.users[key_number];
        // As random as the ids of `events`, so that they neither compress nor arrive in order.
        let id: u128 = SmallRng::seed_from_u64(key_number as u64).random();
        Writer::framed(&mut self.key, self.key_schema_id).numbered::<16>("", id, 32);
        // A tombstone's event is drawn too, so that the clock keeps the pace of `events`.
        self.events.write_altered(&mut self.value, |event| {
            event.id = id;
            event.user = user.unwrap_or(0);
        });
        let value = user.is_some().then_some(self.value.as_slice());
        Change { key_number, key: self.key.as_slice(), value }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::avro::Reader;

    #[test]
    fn a_replayed_history_tells_what_the_records_leave() {
        let (keys, records) = (5_000_usize, 10_000_usize);
        let mut history = History::after(0, keys, 1);
        let mut encoder = ChangeEncoder::new(2, 1, 1, records);
        let mut table: HashMap<Vec<u8>, i64> = HashMap::new();
        let mut tombstones = 0_usize;
        for sent in 1..=records {
            let change = encoder.encode_next(&mut history);
            let id = Reader::framed(change.key).unwrap().bytes().unwrap();
            if let Some(value) = change.value {
                let mut event = Reader::framed(value).unwrap();
                assert_eq!(event.bytes(), Some(id));
                let _micros = event.long().unwrap();
                let user = event.long().unwrap();
                table.insert(id.to_vec(), user);
            } else {
                table.remove(id);
                tombstones += 1;
            }
            if sent == keys {
                assert_eq!(table.len(), keys);
            }
        }
        assert!((400..600).contains(&tombstones), "{tombstones} tombstones");

        let replayed = History::after(records, keys, 1);
        assert_eq!(replayed.rows(), table.len());
        assert_eq!(replayed.user_id_sum() as i64, table.values().sum::<i64>());
    }
}
