//! The watermark: a time before which the table has all its rows.
//!
//! It is a commit processor like any other, and knows tables only through the plugin API.
//!
//! | Step | Module |
//! |---|---|
//! | A row's event time | [`clock`], and [`debezium`] for change events |
//! | What a commit's times add up to | [`times`], [`late`] |
//! | Each source partition's frontier, as the table stores it | [`frontiers`] |
//! | Rows that are under way between workers | [`transit`] |
//! | The least of them all, and who holds it | [`verdict`] |

mod alarm;
mod clock;
mod debezium;
mod frontiers;
mod late;
#[cfg(test)]
mod tests;
mod times;
mod transit;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use frazil_api::{Commit, CommitProcessor, Entries, Grain, Outlook, Result, TableState};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use url::Url;

pub(crate) use self::clock::KAFKA_TIMESTAMP;
use self::clock::floor;
use self::frontiers::{Frontiers, Silences};
use self::times::EventTimes;
use self::transit::Transit;
use self::verdict::Verdict;
use crate::time::{parse_time, time_text};

const WATERMARK: &str = "frazil.watermark";
const FINALIZED_THROUGH: &str = "frazil.finalized-through";
const VALID_THROUGH: &str = "kafka.connect.valid-through-ts";
const EVENT_TIME: &str = "frazil.event-time";
const LATE_RECORDS: &str = "frazil.late-records";
/// It takes the place of a watermark that no longer holds, since summaries cannot unsay a key.
const NEVER: &str = "0001-01-01T00:00:00.000Z";

#[derive(Clone)]
pub(crate) struct Options {
    pub field: Option<String>,
    pub policy: Policy,
    pub window: usize,
    pub lateness_ms: i64,
    pub idle: Duration,
    pub max_future_ms: i64,
    pub follows_wall_clock: bool,
    pub ignored_connectors: Vec<String>,
    pub webhook: Option<Url>,
}

/// The statistic of a commit's event times that a frontier follows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Policy {
    None,
    Min,
    /// From 0 to 1.
    Rank(f64),
}

pub(crate) struct Watermark {
    connector: String,
    known: Arc<Known>,
    status: Mutex<Status>,
}

/// What accumulators go by.
struct Known {
    options: Options,
    table: Mutex<Sighting>,
}

/// The table as it was last observed.
#[derive(Clone, Default)]
struct Sighting {
    /// Missing if it depends on the records.
    field: Option<Arc<str>>,
    /// That of its time partitions, if they go by the event time.
    grain: Option<Grain>,
    watermark: Option<i64>,
    finalized_through: Option<i64>,
}

#[derive(Default)]
struct Status {
    /// The table's name and branch.
    table: (String, String),
    /// With the watermark for which it was worked out.
    verdict: Option<(Option<i64>, Verdict)>,
    silences: Silences,
    late_records: u64,
}

impl Watermark {
    pub(crate) fn new(connector: &str, options: Options) -> Self {
        let known = Arc::new(Known { options, table: Mutex::default() });
        Self { connector: connector.to_owned(), known, status: Mutex::default() }
    }

    fn sight(&self, table: &dyn TableState) -> Sighting {
        let named = self.known.options.field.as_deref();
        let partition = table.time_partition();
        let is_by_event_time =
            |(column, _): &(&str, _)| named.is_none_or(|named| named.eq_ignore_ascii_case(column));
        let time = |key| table.kept(key).filter(|text| *text != NEVER).and_then(parse_time);
        Sighting {
            field: named.or(partition.map(|(column, _)| column)).map(Into::into),
            grain: partition.filter(is_by_event_time).map(|(_, grain)| grain),
            watermark: time(WATERMARK),
            finalized_through: time(FINALIZED_THROUGH),
        }
    }

    /// The frontiers of the other connectors that hold the watermark, if they have any.
    fn others<'a>(&self, table: &'a dyn TableState) -> Result<Vec<(&'a str, Option<Frontiers>)>> {
        let ignored = &self.known.options.ignored_connectors;
        let mut names = table.connectors();
        names.retain(|name| *name != self.connector && ignored.iter().all(|other| other != name));
        names.into_iter().map(|name| Ok((name, Frontiers::stored(table, name)?))).collect()
    }

    /// Who holds the watermark, as far as the table alone tells.
    fn stored_verdict(&self, table: &dyn TableState) -> Result<Verdict> {
        let mut verdict = Verdict::default();
        let own = (&*self.connector, Frontiers::stored(table, &self.connector)?);
        for (name, frontiers) in [own].into_iter().chain(self.others(table)?) {
            verdict.add(name, frontiers.as_ref(), None);
        }
        Ok(verdict)
    }
}

impl CommitProcessor for Watermark {
    type Accumulator = EventTimes;

    fn accumulator(&self) -> EventTimes {
        EventTimes::new(self.known.clone())
    }

    fn process(
        &self,
        commit: &Commit<'_>,
        rows: &EventTimes,
        source: &[&EventTimes],
    ) -> Result<Entries> {
        let options = &self.known.options;
        let table = commit.table;
        let mut entries = Entries::default();
        if options.policy == Policy::None {
            return Ok(entries);
        }
        let Sighting { grain, watermark: published, finalized_through, .. } = self.sight(table);
        let stored = Frontiers::stored(table, commit.connector)?;
        let is_reset = commit.empties_table
            || stored.as_ref().is_some_and(|stored| stored.epoch != commit.epoch);
        let published = published.filter(|_| !is_reset);
        let stored = match stored {
            Some(stored) if !is_reset => stored,
            earlier => {
                let mut anew = Frontiers::new(commit.epoch);
                anew.transit = earlier.and_then(|own| own.transit).map(Transit::without_times);
                anew
            }
        };
        // Frontiers follow the rows as they are read, wherever those are written.
        let read = rows.forwarded.as_deref().unwrap_or(rows);
        let source: Vec<_> = source
            .iter()
            .flat_map(|&all| all.forwarded.as_deref().into_iter().chain([all]))
            .collect();
        let mut own =
            stored.advanced(commit, options, read, &source, &mut self.status.lock().silences)?;

        let alone = |own: &Frontiers| {
            let mut verdict = Verdict::default();
            verdict.add(commit.connector, Some(own), Some(commit));
            verdict
        };
        own.transit = None;
        own.mark = own.mark.max(alone(&own).watermark(commit, options));
        let has_forwarded = rows.forwarded.is_some();
        let marks = [stored.mark, own.mark];
        own.transit = Transit::after(stored.transit.as_ref(), commit, has_forwarded, marks)?;
        let mut verdict = alone(&own);
        for (name, frontiers) in self.others(table)? {
            entries.watched_topics.extend(frontiers.iter().flat_map(Frontiers::topic_names));
            verdict.add(name, frontiers.as_ref(), Some(commit));
        }
        let watermark = published.max(verdict.watermark(commit, options));

        let boundary =
            |time: Option<i64>| time.map(|time| floor(time, grain.unwrap_or(Grain::Hour)));
        entries.is_due = boundary(watermark) > boundary(published)
            || own.transit != stored.transit
            || own.has_news_for(&stored, commit, boundary);
        entries.kept.insert(Frontiers::key(commit.connector), own.text());
        let finalized = watermark.zip(grain).map(|(time, grain)| floor(time, grain));
        // Coarser partitions may have come since, but the earlier ones stay complete.
        let earlier = finalized_through.filter(|_| published.is_some());
        for (key, time) in [
            (WATERMARK, watermark),
            (VALID_THROUGH, watermark),
            (FINALIZED_THROUGH, finalized.max(earlier)),
        ] {
            let text = time.map(time_text).or(table.last_kept(key).map(|_| NEVER.into()));
            entries.kept.extend(text.map(|text| (key.to_owned(), text)));
        }
        entries.summary.extend(rows.summary().map(|text| (EVENT_TIME.into(), text)));
        if let Some(field) = rows.field().filter(|_| rows.has_only_nulls()) {
            tracing::warn!(
                table = table.name(),
                "no row of this commit has a time in {field}; if that lasts, check event-time-field"
            );
        }
        let late = rows.late(published, grain, commit.rejected);
        entries.summary.extend(late.map(|late| (LATE_RECORDS.into(), json!(late).to_string())));

        self.status.lock().verdict = (!commit.positions.is_empty()).then_some((watermark, verdict));
        Ok(entries)
    }

    fn observe(&self, table: &dyn TableState) {
        if self.known.options.policy == Policy::None {
            return;
        }
        let (sighting, mut status) = (self.sight(table), self.status.lock());
        status.table = (table.name(), table.branch().to_owned());
        if status.verdict.as_ref().is_none_or(|(of, _)| *of != sighting.watermark) {
            status.verdict =
                self.stored_verdict(table).ok().map(|verdict| (sighting.watermark, verdict));
        }
        *self.known.table.lock() = sighting;
    }

    fn committed(&self, snapshot_id: i64, summary: &BTreeMap<String, String>) {
        let late = summary.get(LATE_RECORDS).and_then(|text| serde_json::from_str(text).ok());
        let Some(late @ late::Summary { count: 1.., .. }) = late else { return };
        let mut status = self.status.lock();
        status.late_records += late.count;
        let (table, branch) = status.table.clone();
        let alarm = alarm::Alarm {
            connector: self.connector.clone(),
            watermark: summary.get(WATERMARK).cloned(),
            late_records: late,
            table,
            branch,
            snapshot_id,
        };
        alarm.raise(self.known.options.webhook.clone());
    }

    fn describe(&self, outlook: Outlook<'_>) -> Map<String, Value> {
        let (status, Sighting { field, watermark, finalized_through, .. }) =
            (self.status.lock(), self.known.table.lock().clone());
        let described = json!({
            "time": watermark.map(time_text),
            "finalized_through": finalized_through.map(time_text),
            "event_time_field": field.or(status.silences.field.clone()),
            "late_records": status.late_records,
            "held_by": status.verdict.as_ref().and_then(|(_, verdict)| verdict.held_by(&self.connector, outlook)),
        });
        let is_on = self.known.options.policy != Policy::None;
        [("watermark".to_owned(), if is_on { described } else { Value::Null })]
            .into_iter()
            .collect()
    }
}
