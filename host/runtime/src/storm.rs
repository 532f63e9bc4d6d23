//! Notices that a connector has been rejecting most of its records for a while.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::connector::Goal;
use crate::order::Order;
use crate::rejects::Policy;
use crate::shelf::Shelf;
use crate::status::{Board, Subject, Tally};

/// Fewer rejections than this prove nothing, whatever their share.
const MIN_REJECTED: u64 = 10;
const CHECK_EVERY: Duration = Duration::from_millis(250);

/// Warns of a storm, and pauses the connector if the policy says so.
pub(crate) struct StormGuard {
    pub connector: String,
    pub policy: Policy,
    pub goal: watch::Sender<Goal>,
    pub shelf: Shelf,
    pub board: Board,
}

impl StormGuard {
    pub(crate) async fn run(self) -> Infallible {
        if !self.policy.is_tolerant {
            return std::future::pending().await;
        }
        let anew = || StormWatch::new(self.policy.storm_window, Instant::now(), self.board.tally());
        let mut watch = anew();
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            if *self.goal.borrow() != Goal::Run {
                watch = anew();
                continue;
            }
            match watch.check(Instant::now(), self.board.tally()) {
                None => {}
                Some(Weather::Calm) => self.board.withdraw(Subject::Storm),
                Some(Weather::Storm { rejected, read }) => self.react(rejected, read).await,
            }
        }
    }

    async fn react(&self, rejected: u64, read: u64) {
        let remedy = match self.policy.pauses_in_storm {
            true => "the connector was paused, so fix the cause and resume it",
            false => "the log and the dead letters say why",
        };
        let text = format!("most records are being rejected ({rejected} of {read}); {remedy}");
        self.board.warn(Subject::Storm, text);
        if !self.policy.pauses_in_storm {
            return;
        }
        let pause = |mut order: Option<Order>| {
            order.iter_mut().for_each(Order::pause);
            Ok(order)
        };
        let saved = self.shelf.change(&self.connector, pause);
        if let Err(error) = saved.await {
            tracing::warn!("the pause will not outlast a restart: {error}");
        }
        self.goal.send_if_modified(|goal| {
            let was_running = *goal == Goal::Run;
            if was_running {
                *goal = Goal::Pause;
            }
            was_running
        });
    }
}

/// Judges the records window by window.
struct StormWatch {
    window: Duration,
    /// When the current window began, and the counts at that time.
    start: (Instant, Tally),
}

/// The verdict on a window in which records were read.
#[derive(Debug, PartialEq)]
enum Weather {
    Calm,
    Storm { rejected: u64, read: u64 },
}

impl StormWatch {
    fn new(window: Duration, now: Instant, tally: Tally) -> Self {
        Self { window, start: (now, tally) }
    }

    /// Gives a verdict if a window has just ended.
    fn check(&mut self, now: Instant, tally: Tally) -> Option<Weather> {
        let (began, before) = self.start;
        let read = tally.read - before.read;
        let rejected = tally.rejected - before.rejected;
        let is_mostly_bad = 2 * rejected > read;
        // A window starts with its first record. A trickle of bad ones keeps it open.
        if read == 0 {
            self.start.0 = now;
            return None;
        }
        if now - began < self.window || (is_mostly_bad && rejected < MIN_REJECTED) {
            return None;
        }
        self.start = (now, tally);
        Some(if is_mostly_bad { Weather::Storm { rejected, read } } else { Weather::Calm })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_needs_a_whole_window_a_majority_and_ten_rejections() {
        let start = Instant::now();
        let mut watch = StormWatch::new(Duration::from_secs(10), start, Tally::default());
        let storm = |rejected, read| Some(Weather::Storm { rejected, read });
        for (seconds, read, rejected, expected) in [
            (20, 0, 0, None),
            (21, 100, 100, None),
            (30, 200, 100, Some(Weather::Calm)),
            (40, 209, 109, None),
            (41, 211, 110, storm(10, 11)),
            (60, 211, 110, None),
            (70, 212, 110, Some(Weather::Calm)),
        ] {
            let tally = Tally { read, bytes: 0, rejected, tombstones: 0 };
            let now = start + Duration::from_secs(seconds);
            assert_eq!(watch.check(now, tally), expected, "at {seconds} s");
        }
    }
}
