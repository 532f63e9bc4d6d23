//! The watermark on a table in memory, under seeded streams and orders of commits.

use std::time::SystemTime;

use arrow_array::{ArrayRef, RecordBatch, TimestampMillisecondArray};
use base64::Engine;
use datasketches::tdigest::TDigestMut;
use frazil_api::{
    Accumulator, Batch, Partition, Position, Record, RecordsBuilder, Rows, Survey, SurveyedTopic,
};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

const START: i64 = 1_700_000_000_000;
const MINUTE: i64 = 60_000;

#[derive(Default)]
struct Memory {
    kept: BTreeMap<String, String>,
    connectors: Vec<&'static str>,
}

impl TableState for Memory {
    fn name(&self) -> String {
        "a.b".into()
    }

    fn branch(&self) -> &str {
        "main"
    }

    fn kept(&self, key: &str) -> Option<&str> {
        self.kept.get(key).map(String::as_str)
    }

    fn kept_by(&self, _: &str, key: &str) -> Option<&str> {
        self.kept(key)
    }

    fn last_kept(&self, key: &str) -> Option<&str> {
        self.kept(key)
    }

    fn connectors(&self) -> Vec<&str> {
        self.connectors.clone()
    }

    fn time_partition(&self) -> Option<(&str, Grain)> {
        Some(("at", Grain::Hour))
    }
}

fn options(policy: Policy, lateness_ms: i64) -> Options {
    Options {
        field: None,
        policy,
        window: 3,
        lateness_ms,
        idle: Duration::from_secs(300),
        max_future_ms: 60 * MINUTE,
        follows_wall_clock: false,
        ignored_connectors: Vec::new(),
        webhook: None,
    }
}

/// The owner of one partition. Each connector reads a topic of its own name.
struct Worker {
    processor: Watermark,
    partition: Partition,
    times: Vec<i64>,
    next: usize,
    /// What it has read and not yet committed.
    round: Option<(EventTimes, std::ops::Range<usize>)>,
}

impl Worker {
    fn new(connector: &str, index: i32, options: Options, times: Vec<i64>, table: &Memory) -> Self {
        let processor = Watermark::new(connector, options);
        processor.observe(table);
        Self { processor, partition: Partition::new(connector, index), times, next: 0, round: None }
    }

    /// Two writers take the rows.
    fn read(&mut self, count: usize) {
        let range = self.next..self.times.len().min(self.next + count);
        let mut all = self.processor.accumulator();
        for half in
            [range.start..range.start + range.len() / 2, range.start + range.len() / 2..range.end]
        {
            let mut records = RecordsBuilder::new(self.partition.topic.clone(), 0);
            half.clone().for_each(|at| {
                records.push(Record::new(self.partition.index, at as i64, None), [])
            });
            let times: ArrayRef =
                Arc::new(TimestampMillisecondArray::from(self.times[half.clone()].to_vec()));
            let values = RecordBatch::try_from_iter([("at", times)]).unwrap();
            let batch = Batch::new(
                records.finish().origins().clone(),
                (0..half.len() as u32).collect(),
                values,
            );
            let mut own = self.processor.accumulator();
            own.add(&Rows::new(&batch.unwrap(), None));
            all.merge(&own);
        }
        self.round = Some((all, range));
    }

    /// Returns the entries, and the rows that were in truth late.
    fn commit(&mut self, table: &mut Memory, survey: &Survey) -> (Entries, u64) {
        let (rows, range) = self.round.take().unwrap();
        let late =
            self.times[range.clone()].iter().filter(|&&time| Some(time) < published(table)).count();
        let quiet_for = Duration::from_secs(if range.is_empty() { 300 } else { 0 });
        let positions =
            [(self.partition.clone(), Position::new(range.end as i64, quiet_for))].into();
        let mut commit = Commit::new(&self.partition.topic, 0, table);
        (commit.positions, commit.survey) = (&positions, Some(survey));
        let entries = self.processor.process(&commit, &rows, &[&rows]).unwrap();
        table.kept.extend(entries.kept.clone());
        self.processor.observe(table);
        self.next = range.end;
        (entries, late as u64)
    }
}

fn published(table: &Memory) -> Option<i64> {
    table.kept(WATERMARK).and_then(parse_time)
}

fn survey(workers: &[Worker], of: &str) -> Survey {
    let mut survey = Survey::new(SystemTime::now());
    for Worker { partition, times, .. } in workers {
        let topic: &mut SurveyedTopic = survey.topics.entry(partition.topic.clone()).or_default();
        topic.is_subscribed = *partition.topic == *of;
        topic.ends.push(Some(times.len() as i64));
    }
    survey
}

fn summary(entries: &Entries, key: &str) -> Value {
    entries.summary.get(key).map(|text| serde_json::from_str(text).unwrap()).unwrap_or_default()
}

/// Five partitions of two connectors are read and committed in a random order, with restarts.
/// Returns the rows that were late.
fn drain(seed: u64, options: &Options, disorder: i64) -> u64 {
    let mut random = StdRng::seed_from_u64(seed);
    let mut table = Memory { connectors: vec!["a", "b"], ..Memory::default() };
    let mut workers =
        [("a", 0), ("a", 1), ("a", 2), ("b", 0), ("b", 1)].map(|(connector, index)| {
            let step = random.random_range(1..10 * MINUTE);
            let times = (0..random.random_range(0..200))
                .map(|n| START + n * step - random.random_range(0..=disorder));
            Worker::new(connector, index, options.clone(), times.collect(), &table)
        });
    let mut all_late = 0;
    for _ in 0..600 {
        let chosen = random.random_range(0..workers.len());
        let before = published(&table);
        let survey = survey(&workers, &workers[chosen].partition.topic);
        let worker = &mut workers[chosen];
        match (&worker.round, random.random_range(0..10)) {
            (_, 0) => {
                (worker.processor, worker.round) =
                    (Watermark::new(&worker.partition.topic, options.clone()), None);
                worker.processor.observe(&table);
            }
            (None, _) => worker.read(random.random_range(1..30)),
            (Some(_), _) => {
                let (entries, late) = worker.commit(&mut table, &survey);
                assert_eq!(
                    summary(&entries, LATE_RECORDS)["count"].as_u64().unwrap_or(0),
                    late,
                    "seed {seed}"
                );
                assert!(published(&table) >= before, "seed {seed}");
                all_late += late;
            }
        }
    }
    assert!(published(&table).is_some(), "seed {seed}");
    all_late
}

#[test]
fn it_never_goes_back_and_counts_each_late_row_in_any_order_of_commits() {
    let policies = [Policy::Min, Policy::Rank(0.2)].into_iter().cycle();
    let late: u64 = (0..20)
        .zip(policies)
        .map(|(seed, policy)| drain(seed, &options(policy, 0), 600 * MINUTE))
        .sum();
    assert!(late > 0);
}

#[test]
fn with_min_and_disorder_within_the_lateness_no_row_is_late() {
    for seed in 0..20 {
        assert_eq!(
            drain(seed, &options(Policy::Min, 600 * MINUTE), 600 * MINUTE),
            0,
            "seed {seed}"
        );
    }
}

#[test]
fn an_idle_mark_counts_only_while_the_source_confirms_it() {
    let mut table = Memory { connectors: vec!["a"], ..Memory::default() };
    let streams = [vec![START], (0..9).map(|hour| START + hour * 60 * MINUTE).collect()];
    let options = Options { window: 1, ..options(Policy::Min, 0) };
    let mut workers = [0, 1]
        .map(|at| Worker::new("a", at, options.clone(), streams[at as usize].clone(), &table));
    let mut step = |workers: &mut [Worker], chosen: usize| {
        let survey = survey(workers, "a");
        workers[chosen].read(1);
        workers[chosen].commit(&mut table, &survey);
        published(&table).map(|time| (time - START) / MINUTE)
    };
    let reached = [0, 1, 1, 0, 1].map(|chosen| step(&mut workers, chosen));
    assert_eq!(reached, [None, Some(0), Some(0), Some(60), Some(120)]);

    workers[0].times.push(START);
    assert_eq!(step(&mut workers, 1), Some(120));
    let described = workers[1].processor.describe(Outlook::default());
    assert_eq!(described["watermark"]["held_by"]["partition"], 0);
}

#[test]
fn the_statistics_of_many_rows_fit_into_a_kilobyte_and_many_late_ones_are_estimated() {
    let mut table = Memory::default();
    let mut random = StdRng::seed_from_u64(1);
    let times: Vec<i64> =
        (0..200_000).map(|_| START + random.random_range(0..100 * MINUTE)).collect();
    let mut workers = [Worker::new("a", 0, options(Policy::Min, 0), times, &table)];
    workers[0].read(200_000);
    table.kept.insert(WATERMARK.into(), time_text(START + 10 * MINUTE));
    let survey = survey(&workers, "a");
    let (entries, late) = workers[0].commit(&mut table, &survey);

    assert!(entries.summary[EVENT_TIME].len() < 1000);
    let digest = base64::engine::general_purpose::STANDARD
        .decode(summary(&entries, EVENT_TIME)["t-digest"].as_str().unwrap());
    let median = TDigestMut::deserialize(&digest.unwrap()).unwrap().quantile(0.5).unwrap().unwrap();
    assert!((median as i64 - START - 50 * MINUTE).abs() < 2 * MINUTE);
    let counted = summary(&entries, LATE_RECORDS);
    assert!(
        counted["estimated"] == true
            && counted["count"].as_u64().unwrap().abs_diff(late) < late / 20
    );
}

#[test]
fn version_1_of_the_frontiers_is_read_and_written_unchanged() {
    let text = r#"{"v":1,"epoch":2,"mark":5,"snapshot-ended":4,"topics":{"t":{"id":"A","partitions":[{"recent":[7,5],"idle-at":9},{},{"snapshot":3}]}},"transit":{"arrived":5,"next":9,"awaited":{"0":40},"later":{"0":50,"1":7}}}"#;
    let table =
        Memory { kept: [("frazil.frontiers.c".into(), text.into())].into(), ..Memory::default() };
    assert_eq!(Frontiers::stored(&table, "c").unwrap().unwrap().text(), text);
}
