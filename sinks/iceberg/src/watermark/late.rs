//! Counts the rows that are behind the watermark.
//!
//! The watermark may advance between a row's arrival and its commit. So rows behind the one that is
//! known are counted at once, and of the others the earliest are kept until the commit decides.

use std::collections::BTreeSet;

use frazil_api::Grain;
use serde::{Deserialize, Serialize};

use super::Sighting;
use super::clock::{HOUR_MS, floor};
use crate::time::time_text;

const MAX_KEPT: usize = 4096;
const MAX_PARTITIONS: usize = 20;

/// The value of `frazil.late-records`.
#[derive(Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Summary {
    v: u32,
    pub count: u64,
    /// The starts of the finalized partitions that have had rows.
    pub partitions: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    more_partitions: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    estimated: bool,
    pub dead_letters: u64,
}

impl Default for Summary {
    fn default() -> Self {
        Self {
            v: 1,
            count: 0,
            partitions: Vec::new(),
            more_partitions: false,
            estimated: false,
            dead_letters: 0,
        }
    }
}

#[derive(Default)]
pub(super) struct Stragglers {
    late: u64,
    /// The starts of the first few partitions that have had any rows.
    partitions: BTreeSet<i64>,
    /// The hour of the last row, whose partition need not be worked out again.
    last_hour: std::ops::Range<i64>,
    /// All other times that are below the cutoff.
    earliest: Vec<i64>,
    cutoff: Option<i64>,
}

impl Stragglers {
    #[inline]
    pub(super) fn add(&mut self, time: i64, table: &Sighting) {
        if let Some(grain) = table.grain.filter(|_| !self.last_hour.contains(&time)) {
            let start = floor(time, Grain::Hour);
            self.last_hour = start..start + HOUR_MS;
            let is_full = self.partitions.len() > MAX_PARTITIONS;
            if !is_full || self.partitions.last() > Some(&time) {
                self.partitions.insert(floor(time, grain));
                self.trim();
            }
        }
        if Some(time) < table.watermark {
            self.late += 1;
        } else if self.cutoff.is_none_or(|cutoff| time < cutoff) {
            self.earliest.push(time);
            self.trim();
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.late += other.late;
        self.partitions.extend(&other.partitions);
        self.earliest.extend(&other.earliest);
        self.cutoff = self.cutoff.into_iter().chain(other.cutoff).min();
        self.trim();
    }

    /// `estimate` gives about the number of all rows before a time.
    pub(super) fn behind(
        &self,
        watermark: i64,
        grain: Option<Grain>,
        estimate: impl Fn(i64) -> u64,
    ) -> Summary {
        let more = self.earliest.iter().filter(|&&time| time < watermark);
        let counted = self.late + more.count() as u64;
        let estimated = self.cutoff.is_some_and(|cutoff| cutoff < watermark);
        let mut starts = self.partitions.clone();
        starts.retain(|&start| grain.is_some_and(|grain| start < floor(watermark, grain)));
        Summary {
            count: if estimated { counted.max(estimate(watermark)) } else { counted },
            more_partitions: starts.len() > MAX_PARTITIONS,
            partitions: starts.into_iter().take(MAX_PARTITIONS).map(time_text).collect(),
            estimated,
            ..Summary::default()
        }
    }

    #[inline]
    fn trim(&mut self) {
        while self.partitions.len() > MAX_PARTITIONS + 1 {
            self.partitions.pop_last();
        }
        if self.earliest.len() > 2 * MAX_KEPT {
            let first_cut = *self.earliest.select_nth_unstable(MAX_KEPT).1;
            self.cutoff = Some(self.cutoff.map_or(first_cut, |cutoff| cutoff.min(first_cut)));
            self.earliest.truncate(MAX_KEPT);
        }
    }
}
