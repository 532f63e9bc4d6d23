//! The accumulator of event times.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, Int64Array};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::Utc;
use datasketches::tdigest::TDigestMut;
use frazil_api::{Accumulator, Grain, Partition, Rows};
use serde_json::json;

use super::clock::{KAFKA_TIMESTAMP, event_times};
use super::debezium::{Events, Phase, SOURCE_TIME};
use super::late::{self, Stragglers};
use super::{Known, Policy, Sighting};
use crate::time::{printable, time_text};

/// The size of a digest in memory. The stored one is cut down to fit.
const DIGEST_K: u16 = 100;
const MAX_SUMMARY_BYTES: usize = 1000;

pub(crate) struct EventTimes {
    known: Arc<Known>,
    /// By the field that the times are from.
    fields: BTreeMap<Arc<str>, BTreeMap<Partition, Span>>,
    /// Of the times that are in no partition's own digest.
    digest: Option<TDigestMut>,
    stragglers: Stragglers,
    null: u64,
    future: u64,
    /// The offset, phase and source time of each partition's last change event.
    pub(super) last_events: BTreeMap<Partition, (i64, Phase, i64)>,
    /// The source times at which Debezium's snapshot was last seen over, for all and for one table.
    pub(super) snapshot_ended: Option<i64>,
    pub(super) table_ended: Option<i64>,
    /// The rows that have left through the repartition topic. They count only towards frontiers.
    pub(super) forwarded: Option<Box<Self>>,
}

/// One partition's usable times.
#[derive(Clone)]
struct Span {
    count: u64,
    min: i64,
    max: i64,
    /// Only a percentile needs one for each partition.
    digest: Option<TDigestMut>,
}

impl Span {
    const EMPTY: Self = Self { count: 0, min: i64::MAX, max: i64::MIN, digest: None };

    fn merge(&mut self, other: &Self) {
        self.count += other.count;
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        merge_digests(&mut self.digest, &other.digest);
    }

    fn statistic(&self, policy: Policy) -> Option<i64> {
        let ranked = match (policy, &self.digest) {
            (Policy::Rank(rank), Some(digest)) => digest.clone().quantile(rank).ok().flatten(),
            _ => None,
        };
        (self.count > 0).then(|| ranked.map_or(self.min, |time| time.floor() as i64))
    }
}

impl EventTimes {
    pub(super) fn new(known: Arc<Known>) -> Self {
        Self {
            known,
            fields: BTreeMap::new(),
            digest: None,
            stragglers: Stragglers::default(),
            null: 0,
            future: 0,
            last_events: BTreeMap::new(),
            snapshot_ended: None,
            table_ended: None,
            forwarded: None,
        }
    }

    pub(super) fn field(&self) -> Option<Arc<str>> {
        self.fields.keys().next().cloned()
    }

    /// The field that its table's rows would have their times from.
    pub(super) fn expected_field(&self) -> Option<Arc<str>> {
        self.known.table.lock().field.clone()
    }

    pub(super) fn has_only_nulls(&self) -> bool {
        self.null > 0 && self.fields.values().flat_map(BTreeMap::values).all(|span| span.count == 0)
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.fields.values().flat_map(BTreeMap::keys)
    }

    /// The policy's statistic for a partition, over the times from one field or from any.
    pub(super) fn statistic(
        &self,
        of: &Partition,
        field: Option<&str>,
        policy: Policy,
    ) -> Option<i64> {
        let fields =
            self.fields.iter().filter(|(name, _)| field.is_none_or(|field| field == &***name));
        fields.filter_map(|(_, spans)| spans.get(of)?.statistic(policy)).min()
    }

    /// The value of `frazil.event-time`, if there were any rows.
    pub(super) fn summary(&self) -> Option<String> {
        let (field, all) = (self.field()?, self.all());
        let field = &field[..field.floor_char_boundary(100)];
        let mut summary = json!({"v": 1, "field": field, "count": all.count, "null": self.null, "future": self.future});
        let Some(digest) = all.digest.filter(|_| all.count > 0) else {
            return Some(summary.to_string());
        };
        (summary["min"], summary["max"]) = (time_text(all.min).into(), time_text(all.max).into());
        for k in [DIGEST_K, 50, 35, 30, 25, 20, 15, 10] {
            let mut smaller = new_digest(k);
            smaller.merge(&digest);
            summary["t-digest"] = STANDARD.encode(smaller.serialize()).into();
            if summary.to_string().len() < MAX_SUMMARY_BYTES {
                break;
            }
        }
        Some(summary.to_string())
    }

    /// The value of `frazil.late-records`, if there is anything to say.
    pub(super) fn late(
        &self,
        published: Option<i64>,
        grain: Option<Grain>,
        rejected: u64,
    ) -> Option<late::Summary> {
        let estimate = |watermark: i64| {
            let Span { count, digest, .. } = self.all();
            let rank =
                digest.and_then(|mut digest| digest.rank(watermark as f64 - 0.5).ok().flatten());
            (rank.unwrap_or(0.0) * count as f64) as u64
        };
        let mut late =
            published.map(|at| self.stragglers.behind(at, grain, estimate)).unwrap_or_default();
        late.dead_letters = rejected;
        (late.count + rejected > 0).then_some(late)
    }

    fn all(&self) -> Span {
        let mut all = Span { digest: self.digest.clone(), ..Span::EMPTY };
        self.fields.values().flat_map(BTreeMap::values).for_each(|span| all.merge(span));
        all
    }

    fn add_times(
        &mut self,
        field: &Arc<str>,
        of: &Partition,
        times: &Int64Array,
        table: &Sighting,
    ) {
        let options = &self.known.options;
        let latest = Utc::now().timestamp_millis().saturating_add(options.max_future_ms);
        let spans = self.fields.entry(field.clone()).or_default();
        let span = spans.entry(of.clone()).or_insert(Span::EMPTY);
        let digest =
            if options.policy == Policy::Min { &mut self.digest } else { &mut span.digest };
        let digest = digest.get_or_insert_with(|| new_digest(DIGEST_K));
        self.null += times.null_count() as u64;
        let mut sorted = Vec::with_capacity(times.len());
        match times.null_count() {
            0 => sorted.extend(times.values().iter().copied().map(printable)),
            _ => sorted.extend(times.iter().flatten().map(printable)),
        }
        // The digest has to sort them too, and is several times slower at it.
        sorted.sort_unstable();
        let (usable, future) = sorted.split_at(sorted.partition_point(|&time| time <= latest));
        self.future += future.len() as u64;
        let Some((&min, &max)) = usable.first().zip(usable.last()) else { return };
        (span.count, span.min, span.max) =
            (span.count + usable.len() as u64, span.min.min(min), span.max.max(max));
        for &time in usable {
            digest.update(time as f64);
            self.stragglers.add(time, table);
        }
    }

    fn add_events(&mut self, of: Partition, events: &Events, run: Range<usize>, rows: &Rows<'_>) {
        let mut last = None;
        for row in run {
            let (phase, time) = events.at(row);
            match phase {
                Phase::Snapshot => {}
                Phase::EndOfTable => self.table_ended = self.table_ended.max(Some(time)),
                Phase::Streaming => self.snapshot_ended = self.snapshot_ended.max(Some(time)),
            }
            last = Some((rows.origins().offsets()[rows.index(row)], phase, time));
        }
        last.into_iter().for_each(|last| self.note_event(&of, last));
    }

    fn forwarded_mut(&mut self) -> &mut Self {
        self.forwarded.get_or_insert_with(|| Self::new(self.known.clone()).into())
    }

    fn note_event(&mut self, of: &Partition, event: (i64, Phase, i64)) {
        if self.last_events.get(of).is_none_or(|(offset, ..)| *offset < event.0) {
            self.last_events.insert(of.clone(), event);
        }
    }
}

impl Accumulator for EventTimes {
    fn add(&mut self, rows: &Rows<'_>) {
        if self.known.options.policy == Policy::None {
            return;
        }
        let (table, events) = (self.known.table.lock().clone(), Events::of(rows));
        let usual = || if events.is_some() { SOURCE_TIME } else { KAFKA_TIMESTAMP }.into();
        let field = table.field.clone().unwrap_or_else(usual);
        let times = event_times(rows, &field);
        let origins = rows.origins();
        if let Some(arrival) = origins.arrival() {
            // That partition has no frontier, so these count only towards the summaries.
            return self.add_times(&field, &arrival.partition, &times, &table);
        }
        let number = |row: usize| origins.partitions()[rows.index(row)];
        let mut start = 0;
        while start < rows.len() {
            let end =
                (start..rows.len()).find(|&row| number(row) != number(start)).unwrap_or(rows.len());
            let partition = origins.partition(rows.index(start));
            self.add_times(&field, &partition, &times.slice(start, end - start), &table);
            if let Some(events) = &events {
                self.add_events(partition, events, start..end, rows);
            }
            start = end;
        }
    }

    fn add_forwarded(&mut self, rows: &Rows<'_>) {
        self.forwarded_mut().add(rows);
    }

    fn merge(&mut self, other: &Self) {
        other.forwarded.iter().for_each(|forwarded| self.forwarded_mut().merge(forwarded));
        for (field, spans) in &other.fields {
            let own = self.fields.entry(field.clone()).or_default();
            for (partition, span) in spans {
                own.entry(partition.clone()).or_insert(Span::EMPTY).merge(span);
            }
        }
        merge_digests(&mut self.digest, &other.digest);
        self.stragglers.merge(&other.stragglers);
        (self.null, self.future) = (self.null + other.null, self.future + other.future);
        other.last_events.iter().for_each(|(partition, &event)| self.note_event(partition, event));
        self.snapshot_ended = self.snapshot_ended.max(other.snapshot_ended);
        self.table_ended = self.table_ended.max(other.table_ended);
    }
}

fn new_digest(k: u16) -> TDigestMut {
    TDigestMut::new(k).expect("k is at least 10")
}

fn merge_digests(own: &mut Option<TDigestMut>, other: &Option<TDigestMut>) {
    match (own, other) {
        (Some(own), Some(other)) => own.merge(other),
        (none @ None, other) => none.clone_from(other),
        (Some(_), None) => {}
    }
}
