//! A sample of a table's recent sort keys, and the ranges that share them out evenly.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

/// The rounds with rows that the ranges are drawn from.
const ROUNDS: usize = 3;
/// One task keeps from half this many to this many keys of a round.
const MAX_SAMPLES: usize = 2048;
/// The start of a key makes as good a boundary as all of it.
const MAX_KEY_BYTES: usize = 128;
/// A partition is split if it has this part of one writer's share of the rows.
const HOT_ONE_IN: usize = 4;

/// The hash of a row's partition, and its sort key.
pub(crate) type Keyed<'a> = (u64, &'a [u8]);

struct Sample {
    partition: u64,
    key: Box<[u8]>,
    /// The number of rows that it stands for.
    weight: usize,
}

/// Keeps rows at random gaps, which double whenever it is full.
#[derive(Default)]
pub(crate) struct Sampler {
    kept: Vec<(u64, Box<[u8]>)>,
    doublings: u32,
    /// The rows to pass before the next is kept.
    skip: usize,
}

impl Sampler {
    pub(crate) fn add(&mut self, rows: &[Keyed<'_>]) {
        while let Some(&(partition, key)) = rows.get(self.skip) {
            self.kept.push((partition, key[..key.len().min(MAX_KEY_BYTES)].into()));
            if self.kept.len() >= MAX_SAMPLES {
                self.kept.retain(|_| rand::random());
                self.doublings += 1;
            }
            self.skip += rand::random_range(1..2_usize << self.doublings);
        }
        self.skip -= rows.len();
    }

    fn into_samples(self) -> impl Iterator<Item = Sample> {
        let weight = 1 << self.doublings;
        self.kept.into_iter().map(move |(partition, key)| Sample { partition, key, weight })
    }
}

#[derive(Default)]
pub(crate) struct Sketch {
    earlier: VecDeque<Vec<Sample>>,
    latest: Vec<Sample>,
    round: u64,
    /// By the number of writers. They hold for one whole round, or files would overlap.
    ranges: HashMap<usize, Arc<Ranges>>,
}

impl Sketch {
    pub(crate) fn add(&mut self, sampler: Sampler) {
        self.latest.extend(sampler.into_samples());
    }

    pub(crate) fn is_recent(&self, round: u64) -> bool {
        self.round + ROUNDS as u64 >= round
    }

    /// The ranges of a round. With no earlier one to go by, the first rows must do.
    pub(crate) fn ranges(
        &mut self,
        round: u64,
        writers: usize,
        first_rows: &[Keyed<'_>],
    ) -> Arc<Ranges> {
        if round > self.round && !self.latest.is_empty() {
            self.earlier.truncate(ROUNDS - 1);
            self.earlier.push_front(std::mem::take(&mut self.latest));
            self.ranges.clear();
        }
        self.round = round;
        let ranges = self.ranges.entry(writers).or_insert_with(|| {
            let mut first = Sampler::default();
            first.add(if self.earlier.is_empty() { first_rows } else { &[] });
            let first: Vec<Sample> = first.into_samples().collect();
            Ranges::new(self.earlier.iter().flatten().chain(&first).collect(), writers).into()
        });
        ranges.clone()
    }
}

/// The first key of each range but the first, or none to keep a partition whole.
type Boundaries = Option<Vec<Box<[u8]>>>;

pub(crate) struct Ranges {
    sampled: HashMap<u64, Boundaries, foldhash::fast::RandomState>,
    /// For new partitions, which are taken to be like those that had most of the rows.
    others: Boundaries,
}

impl Ranges {
    fn new(mut samples: Vec<&Sample>, writers: usize) -> Self {
        samples.sort_by(|a, b| a.key.cmp(&b.key));
        let total = weight(&samples);
        let of_all = boundaries(&samples, writers);
        samples.sort_by_key(|sample| sample.partition);
        let mut hot_weight = 0;
        let sampled = samples.chunk_by(|a, b| a.partition == b.partition).map(|own| {
            let is_hot = weight(own) * writers * HOT_ONE_IN >= total;
            hot_weight += if is_hot { weight(own) } else { 0 };
            (own[0].partition, is_hot.then(|| boundaries(own, writers)))
        });
        Self { sampled: sampled.collect(), others: (2 * hot_weight >= total).then_some(of_all) }
    }

    /// A number for the row's writer, to be taken modulo the number of writers.
    pub(crate) fn place(&self, partition: u64, key: &[u8]) -> u64 {
        let boundaries = self.sampled.get(&partition).unwrap_or(&self.others).as_deref();
        let range = boundaries.unwrap_or_default().partition_point(|first| **first <= *key);
        // Partitions start at different writers, so that those left whole are spread.
        (partition >> 1) + range as u64
    }
}

fn weight(samples: &[&Sample]) -> usize {
    samples.iter().map(|sample| sample.weight).sum()
}

/// Equal keys must stay together, so each goes to the range that holds the middle of its rows.
fn boundaries(sorted: &[&Sample], writers: usize) -> Vec<Box<[u8]>> {
    let total = weight(sorted);
    let mut before = 0;
    let mut firsts = Vec::new();
    for equal in sorted.chunk_by(|a, b| a.key == b.key) {
        let range = (before + weight(equal) / 2) * writers / total;
        firsts.resize(range.max(firsts.len()), equal[0].key.clone());
        before += weight(equal);
    }
    firsts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loads(sketch: &mut Sketch, round: u64, rows: &[Keyed<'_>]) -> [usize; 4] {
        let ranges = sketch.ranges(round, 4, &rows[..100]);
        let mut sampler = Sampler::default();
        let mut loads = [0; 4];
        rows.chunks(777).for_each(|rows| sampler.add(rows));
        sketch.add(sampler);
        rows.iter()
            .for_each(|(partition, key)| loads[ranges.place(*partition, key) as usize % 4] += 1);
        loads
    }

    #[test]
    fn zipf_keys_are_shared_evenly_once_a_round_has_been_seen() {
        let keys = (0..100_000).map(|n| (1e6_f64.powf(f64::from(n) / 1e5) as u32).to_be_bytes());
        let keys: Vec<[u8; 4]> = keys.collect();
        let rows: Vec<Keyed<'_>> = keys.iter().map(|key| (8, &key[..])).collect();
        let mut sketch = Sketch::default();
        // The first rows are all alike here, and the ranges must not change within the round.
        assert!(loads(&mut sketch, 0, &rows).contains(&100_000));
        assert!(loads(&mut sketch, 0, &rows).contains(&100_000));
        let loads = loads(&mut sketch, 1, &rows);
        assert!(loads.iter().all(|&load| load < 25_000 * 3 / 2), "{loads:?}");
    }

    #[test]
    fn a_partition_with_few_rows_stays_whole() {
        let keys: Vec<[u8; 2]> = (0..1000_u16).map(u16::to_be_bytes).collect();
        let rows = keys.iter().zip(0..).map(|(key, n)| (u64::from(n % 100 == 0), &key[..]));
        let ranges = Sketch::default().ranges(0, 2, &rows.collect::<Vec<_>>());
        let places = |partition| [&keys[0], &keys[999]].map(|key| ranges.place(partition, key));
        assert_eq!([places(0), places(1)], [[0, 1], [0, 0]]);
    }
}
