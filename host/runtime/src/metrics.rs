//! The metrics of the worker and of each connector, with a bound on the values of their labels.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use frazil_api::MetricKind::{Counter, Gauge, Maximum};
use frazil_api::{DiskBudget, MemoryBudget, Metric, Sample};
use rustix::time::{ClockId, clock_gettime};

use crate::lag::Lag;
use crate::status::{State, Status};

/// A connector's label has so many values, and then one for all others.
const MAX_LABEL_VALUES: usize = 100;
const OTHER: &str = "_other";

pub(crate) fn of_worker(memory: &MemoryBudget, disk: &DiskBudget) -> Vec<Sample> {
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    let resident =
        Metric::new("process_resident_memory_bytes", Gauge, "The memory that the process takes.");
    let samples = [
        Metric::new("frazil_build_info", Gauge, "Always 1, with the version.")
            .is(1.0)
            .of("version", env!("CARGO_PKG_VERSION")),
        Metric::new("frazil_memory_budget_bytes", Gauge, "What all buffers may take.")
            .is(memory.limit() as f64),
        Metric::new("frazil_memory_used_bytes", Gauge, "What they take or have reserved.")
            .is(memory.used() as f64),
        Metric::new("frazil_disk_used_bytes", Gauge, "Spill files and key indexes.")
            .is(disk.used() as f64),
        Metric::new("process_cpu_seconds", Counter, "User and system time.")
            .is(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9),
    ];
    samples
        .into_iter()
        .chain(crate::memory::resident_bytes().map(|bytes| resident.is(bytes as f64)))
        .collect()
}

pub(crate) fn of_connector(status: &Status, lags: BTreeMap<Arc<str>, Lag>) -> Vec<Sample> {
    let tally = status.tally;
    let has_failed = matches!(status.state, State::Failed(_));
    let waiting = Metric::new("frazil_connector_waiting", Gauge, "1 while something holds it up.");
    let mut samples = vec![waiting.is(u8::from(!status.waiting_for.is_empty()).into())];
    for (name, is_so) in [
        ("running", status.state == State::Running),
        ("paused", status.state == State::Paused),
        ("stopped", status.state == State::Stopped),
        ("failed", has_failed),
    ] {
        let state = Metric::new("frazil_connector_state", Gauge, "1 for the state that it is in.");
        samples.push(state.is(u8::from(is_so).into()).of("state", name));
    }
    for (name, help, count) in [
        ("frazil_records_read", "Records read, those read again included.", tally.read),
        ("frazil_read_bytes", "The size of their keys and values.", tally.bytes),
        ("frazil_tombstones_skipped", "Records without a value that had no use.", tally.tombstones),
        ("frazil_records_rejected", "Records rejected and tolerated.", tally.rejected),
    ] {
        samples.push(Metric::new(name, Counter, help).is(count as f64));
    }
    // A connector that has failed has left its group, and measures nothing.
    for (topic, lag) in lags.into_iter().filter(|_| !has_failed) {
        let records = Metric::new("frazil_lag_records", Gauge, "Offsets not read yet.");
        let seconds =
            Metric::new("frazil_lag_seconds", Maximum, "How far behind in time reading is.");
        samples.extend(
            [records.is(lag.records as f64), seconds.is(lag.time.as_secs_f64())]
                .map(|sample| sample.of("topic", &topic)),
        );
    }
    samples
}

/// The values that each label has been given. They stay, so that no count moves between series.
#[derive(Default)]
pub(crate) struct Labels(BTreeMap<&'static str, BTreeSet<String>>);

impl Labels {
    /// Makes one sample of those that then have the same labels.
    pub(crate) fn bound(&mut self, samples: Vec<Sample>) -> impl Iterator<Item = Sample> + use<> {
        let mut folded = BTreeMap::<_, Sample>::new();
        for mut sample in samples {
            for (label, value) in &mut sample.labels {
                let known = self.0.entry(label).or_default();
                known.extend((known.len() < MAX_LABEL_VALUES).then(|| value.clone()));
                if !known.contains(value) {
                    OTHER.clone_into(value);
                }
            }
            let more = sample.value;
            let is_maximum = sample.metric.kind == Maximum;
            let same = folded.entry((sample.metric.name, sample.labels.clone()));
            same.and_modify(|own| {
                own.value = if is_maximum { own.value.max(more) } else { own.value + more }
            })
            .or_insert(sample);
        }
        folded.into_values()
    }
}
