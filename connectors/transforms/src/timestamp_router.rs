//! Renames topics after the timestamps of their records.

use std::collections::HashMap;

use frazil_api::{Batch, Error, Key, Kind, Refused, Rejects, Result, Settings, Transform};

use crate::java::date::{self, DatePattern};
use crate::shared::{Configure, config};

const TOPIC_FORMAT: Key = Key::new(
    "topic.format",
    Kind::String,
    "The new name, in which `${topic}` and `${timestamp}` are filled in.",
)
.or("${topic}-${timestamp}");
const TIMESTAMP_FORMAT: Key = Key::new(
    "timestamp.format",
    Kind::String,
    "The `SimpleDateFormat` pattern of `${timestamp}`, in UTC.",
)
.or("yyyyMMdd");

#[derive(Clone)]
pub(crate) struct TimestampRouter {
    template: String,
    pattern: DatePattern,
}

/// The rows that get one name.
struct Group {
    topic: String,
    rows: Vec<u32>,
}

impl Configure for TimestampRouter {
    const KEYS: &'static [Key] = &[TOPIC_FORMAT, TIMESTAMP_FORMAT];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        let pattern = config::parsed(settings, &TIMESTAMP_FORMAT, DatePattern::parse);
        Ok(Self { template: settings.required(&TOPIC_FORMAT)?.to_owned(), pattern: pattern? })
    }
}

impl Transform for TimestampRouter {
    fn apply(&mut self, batch: Batch, rejects: &mut dyn Rejects) -> Result<Vec<Batch>> {
        let mut parts = Vec::new();
        for Group { topic, rows } in self.groups(&batch, rejects)? {
            parts.push(batch.select(&rows)?.with_topic(topic));
        }
        Ok(parts)
    }

    fn takes_tombstones(&self) -> bool {
        true
    }
}

impl TimestampRouter {
    /// A name is worked out once for each run of rows from the same day, hour or other grain.
    fn groups(&self, batch: &Batch, rejects: &mut dyn Rejects) -> Result<Vec<Group>> {
        let template = self.template.replace("${topic}", batch.topic());
        let grain = self.pattern.grain();
        let (mut groups, mut numbers) = (Vec::<Group>::new(), HashMap::<String, usize>::new());
        let (mut period, mut current) = (0_i64..0, 0_usize);
        for (row, &index) in batch.indexes().iter().enumerate() {
            let millis = batch.origins().timestamps()[index as usize];
            if !millis.is_some_and(|millis| period.contains(&millis)) {
                let Some((millis, moment)) = millis.zip(millis.and_then(date::moment)) else {
                    let reason =
                        "it has no usable timestamp to route by; have its producer set one";
                    rejects.reject(index as usize, Error::record(reason))?;
                    continue;
                };
                let mut text = String::new();
                self.pattern.write(&mut text, moment);
                let topic = template.replace("${timestamp}", &text);
                current = *numbers.entry(topic).or_insert_with_key(|topic| {
                    groups.push(Group { topic: topic.clone(), rows: Vec::new() });
                    groups.len() - 1
                });
                let start = millis - millis.rem_euclid(grain);
                period = start..start + grain;
            }
            groups[current].rows.push(row as u32);
        }
        Ok(groups)
    }
}
