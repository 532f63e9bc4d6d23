//! Deals a connector's tasks and commit times out. Each worker works out its own part, alike.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use frazil_api::internal::stable_hash;

use super::Report;

/// The most that an interval is doubled.
const MAX_DOUBLINGS: u32 = 10;

/// One worker's part of one connector.
pub(crate) struct Share {
    pub tasks: usize,
    /// Missing if it has no tasks.
    pub slot: Option<Slot>,
    /// The tasks that the other workers have, or are about to have.
    pub claimed_by_others: usize,
}

/// When a worker commits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slot {
    /// Where it lies in a cycle, from 0 to 1.
    phase: f64,
    workers: usize,
    /// The median time that their commits take.
    commit_time: Duration,
}

/// The share of the worker `own`, whose last commit took `commit_ms`.
///
/// Workers are ranked by a hash, so that connectors with few tasks land on different ones, and few
/// move when a worker comes or goes.
pub(crate) fn share(
    (connector, tasks): (&str, usize),
    (own, commit_ms): (&str, u32),
    others: &BTreeMap<String, Arc<Report>>,
) -> Share {
    let hash = |member: &str| stable_hash(&format!("{member} {connector}"));
    let (all, mark) = (others.len() + 1, hash(own));
    let rank = others.keys().filter(|other| (hash(other), other.as_str()) < (mark, own)).count();
    let standings = || others.values().filter_map(|report| report.connectors.get(connector));
    let working = standings().filter(|standing| standing.claim > 0);
    let mut times: Vec<u32> =
        working.map(|standing| standing.commit_ms).chain([commit_ms]).collect();
    times.sort_unstable();

    // Connectors that feed one table should not have the same slots either.
    let shift = f64::from(stable_hash(connector) as u8) / 256.0;
    let workers = all.min(tasks);
    let slot = (rank < workers).then(|| Slot {
        phase: (rank as f64 + shift) / workers as f64,
        workers,
        commit_time: Duration::from_millis(times[(times.len() - 1) / 2].into()),
    });
    Share {
        tasks: tasks / all + usize::from(rank < tasks % all),
        slot,
        claimed_by_others: standings().map(|standing| standing.claim).sum(),
    }
}

impl Slot {
    /// The time in which every worker has one turn: `interval`, doubled until their commits fit.
    fn cycle(&self, interval: Duration) -> Duration {
        let needed = self.commit_time.mul_f64(1.25) * self.workers as u32;
        let fits = |times: &u32| self.workers == 1 || interval * *times >= needed;
        interval * (0..MAX_DOUBLINGS).map(|n| 1 << n).find(fits).unwrap_or(1 << MAX_DOUBLINGS)
    }

    /// How long to wait for the turn that is nearest to `wanted` after the last round, which began
    /// `since` ago. A turn that has passed is not made up for, since that time is another's.
    pub(crate) fn wait(
        &self,
        interval: Duration,
        wanted: Duration,
        since: Duration,
        now: SystemTime,
    ) -> Duration {
        let cycle = self.cycle(interval);
        let least = (wanted.max(cycle) - cycle / 2).saturating_sub(since);
        let earliest = (now + least).duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let (cycle, phase) = (cycle.as_millis().max(1), cycle.mul_f64(self.phase).as_millis());
        least + Duration::from_millis(((phase + cycle - earliest % cycle) % cycle) as u64)
    }

    pub(crate) fn warning(&self, interval: Duration) -> Option<String> {
        let cycle = self.cycle(interval);
        (cycle > interval).then(|| {
            format!(
                "the commits of {} workers do not fit into the interval, so each commits every {} \
                 ms; use fewer workers, a longer interval or a faster catalog",
                self.workers,
                cycle.as_millis()
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Standing;

    const MINUTE: Duration = Duration::from_secs(60);

    fn shares(workers: usize, tasks: usize, commit_ms: u32) -> Vec<Share> {
        let standing = Standing { claim: 1, commit_ms, ..Standing::default() };
        let report =
            Arc::new(Report { connectors: [("c".into(), standing)].into(), ..Report::default() });
        let all: BTreeMap<_, _> = (0..workers).map(|n| (format!("w{n}"), report.clone())).collect();
        let of = |own: &String| {
            let mut others = all.clone();
            others.remove(own);
            share(("c", tasks), (own, commit_ms), &others)
        };
        all.keys().map(of).collect()
    }

    /// The seconds until each worker's next turn, in order.
    fn turns(shares: &[Share], since: Duration) -> Vec<f64> {
        let now = UNIX_EPOCH + 100_000 * MINUTE;
        let slots = shares.iter().filter_map(|share| share.slot);
        let mut waits: Vec<_> = slots.map(|slot| slot.wait(MINUTE, MINUTE, since, now)).collect();
        waits.sort();
        waits.iter().map(Duration::as_secs_f64).collect()
    }

    #[test]
    fn the_tasks_add_up_and_differ_by_one_at_most() {
        for (workers, tasks) in [(1, 4), (3, 1), (3, 8), (7, 7), (10, 4)] {
            let counts: Vec<_> = shares(workers, tasks, 0).iter().map(|own| own.tasks).collect();
            assert_eq!(counts.iter().sum::<usize>(), tasks);
            assert!(counts.iter().all(|count| count.abs_diff(tasks / workers) <= 1));
        }
    }

    #[test]
    fn turns_are_evenly_spaced_and_further_apart_than_a_commit_takes() {
        for (commit_ms, spacing) in [(300, 0.6), (500, 1.2), (5000, 9.6)] {
            let turns = turns(&shares(100, 100, commit_ms), Duration::ZERO);
            assert!(turns.windows(2).all(|pair| (pair[1] - pair[0] - spacing).abs() < 0.002));
            assert!(turns[0] >= 50.0 * spacing);
        }
    }

    #[test]
    fn a_worker_that_is_late_waits_for_its_own_turn() {
        let shares = shares(4, 4, 0);
        let late = turns(&shares, 5 * MINUTE);
        let prompt = turns(&shares, Duration::ZERO);
        assert!(late.iter().all(|late| prompt.iter().any(|own| (own - late).abs() % 60.0 < 0.001)));
    }
}
