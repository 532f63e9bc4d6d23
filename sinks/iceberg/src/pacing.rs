//! Stretches the commit interval while other writers contend for the tables.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

const MAX_DOUBLINGS: u32 = 3;

#[derive(Default)]
pub(crate) struct Pacing {
    doublings: AtomicU32,
    /// The most conflicts that one commit of this round has met.
    conflicts: AtomicU32,
    /// How long the last attempt took from its table's load to its answer, in milliseconds.
    attempt_ms: AtomicU32,
}

impl Pacing {
    pub(crate) fn note_conflicts(&self, in_a_row: u32) {
        self.conflicts.fetch_max(in_a_row, Relaxed);
    }

    pub(crate) fn note_attempt(&self, took: Duration) {
        self.attempt_ms.store(took.as_millis() as u32, Relaxed);
    }

    pub(crate) fn commit_time(&self) -> Duration {
        Duration::from_millis(self.attempt_ms.load(Relaxed).into())
    }

    /// One conflict is chance, and changes nothing.
    pub(crate) fn end_round(&self) {
        let before = self.doublings.load(Relaxed);
        let now = match self.conflicts.swap(0, Relaxed) {
            0 => before.saturating_sub(1),
            1 => before,
            _ => MAX_DOUBLINGS.min(before + 1),
        };
        if now > before {
            tracing::warn!(
                "the catalog is contended, so commits come {} times as far apart",
                1 << now
            );
        }
        self.doublings.store(now, Relaxed);
    }

    pub(crate) fn stretched(&self, interval: Duration) -> Duration {
        interval * (1 << self.doublings.load(Relaxed))
    }

    /// Writers that have collided must not stay in step.
    pub(crate) fn next_interval(&self, interval: Duration) -> Duration {
        match self.stretched(interval) {
            same if same == interval => same,
            longer => longer.mul_f64(rand::random_range(0.9..1.1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_doubles_under_contention_and_then_recovers() {
        let pacing = Pacing::default();
        let seconds = [1, 2, 9, 2, 2, 1, 0, 0, 0, 0].map(|conflicts| {
            pacing.note_conflicts(conflicts);
            pacing.end_round();
            pacing.stretched(Duration::from_secs(1)).as_secs()
        });
        assert_eq!(seconds, [1, 2, 4, 8, 8, 8, 4, 2, 1, 1]);
    }
}
