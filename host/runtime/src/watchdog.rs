//! Notices a partition that has records to read and yet does not move.
//!
//! A reader cannot always tell: an unreachable leader, a revoked right or an open transaction all
//! look to it like a quiet topic.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_api::internal::{Bounds, Membership};
use frazil_api::{Error, Offsets, Partition, Result};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tracing::Instrument;

use crate::status::Board;

const CHECK_EVERY: Duration = Duration::from_secs(10);
/// Under a backlog a task serves its partitions in turn, so each may rest for a while.
const STALLED_AFTER: Duration = Duration::from_secs(30);

/// Watches until it is dropped.
pub(crate) struct Watchdog(JoinHandle<()>);

impl Watchdog {
    pub(crate) fn start(
        membership: Arc<dyn Membership>,
        tasks: Vec<Arc<Mutex<Offsets>>>,
        board: Board,
    ) -> Self {
        let watch = async move {
            let mut behind = Behind::default();
            let mut _posted = None;
            loop {
                tokio::time::sleep(CHECK_EVERY).await;
                let positions: Offsets =
                    tasks.iter().flat_map(|task| task.lock().clone()).collect();
                let bounds = membership.bounds(&positions.keys().cloned().collect()).await;
                let checked =
                    bounds.and_then(|bounds| behind.check(Instant::now(), positions, &bounds));
                _posted = checked.err().map(|error| board.trouble(None, &error));
            }
        };
        Self(tokio::spawn(watch.in_current_span()))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// For each partition with unread records, its position and since when it has had it.
#[derive(Default)]
struct Behind(BTreeMap<Partition, (i64, Instant)>);

impl Behind {
    fn check(
        &mut self,
        now: Instant,
        positions: Offsets,
        bounds: &BTreeMap<Partition, Bounds>,
    ) -> Result<()> {
        let behind =
            positions.into_iter().filter(|(p, at)| bounds.get(p).is_some_and(|b| *at < b.end));
        let behind = behind.map(|(partition, at)| {
            let unmoved = self.0.get(&partition).filter(|(before, _)| *before == at);
            (partition, unmoved.copied().unwrap_or((at, now)))
        });
        self.0 = behind.collect();
        match self.0.iter().find(|(_, (_, since))| now - *since >= STALLED_AFTER) {
            None => Ok(()),
            Some((partition, (at, _))) => Err(Error::retry(format!(
                "{partition} has unread records but stays at offset {at}; unless another cause is \
                 shown, check its leader, the right to read it, and open transactions"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_partition_that_is_behind_and_unmoved_for_long_is_reported() {
        let start = Instant::now();
        let mut behind = Behind::default();
        let partition = Partition::new("t", 0);
        let is_stalled =
            [(0, 5, 5), (60, 5, 5), (70, 5, 9), (90, 6, 9), (110, 6, 9), (120, 6, 9), (130, 9, 9)]
                .map(|(seconds, at, end)| {
                    let bounds = [(partition.clone(), Bounds::new(0, end, 0))].into();
                    behind
                        .check(
                            start + Duration::from_secs(seconds),
                            [(partition.clone(), at)].into(),
                            &bounds,
                        )
                        .is_err()
                });
        assert_eq!(is_stalled, [false, false, false, false, false, true, false]);
    }
}
