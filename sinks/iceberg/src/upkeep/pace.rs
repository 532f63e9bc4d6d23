//! Keeps upkeep behind ingestion: within its shares of CPU and memory, and at a low priority.

use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_api::Charge;
use frazil_iceberg_table::data::Spilling;
use frazil_iceberg_table::upkeep::Governor;
use frazil_iceberg_table::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::Shared;

/// Work and rest alternate about this often.
const SLICE: Duration = Duration::from_millis(20);

/// Time spent waiting counts as work, so the share of CPU is an upper bound.
#[derive(Clone)]
pub(super) struct Pace {
    percent: u32,
    working_since: Arc<Mutex<Instant>>,
}

impl Pace {
    pub(super) fn new(percent: u32) -> Self {
        Self { percent, working_since: Arc::new(Instant::now().into()) }
    }

    /// Rests as long as the work since the last rest calls for.
    pub(super) async fn rest(&self) {
        tokio::time::sleep(self.take_rest(Duration::ZERO)).await;
    }

    fn take_rest(&self, least_work: Duration) -> Duration {
        let mut since = self.working_since.lock();
        let Some(work) = Some(since.elapsed()).filter(|work| *work >= least_work) else {
            return Duration::ZERO;
        };
        let rest = work * (100 - self.percent) / self.percent;
        *since = Instant::now() + rest;
        rest
    }

    /// Does work on a thread of its own, which ends soon after the future is dropped.
    pub(super) async fn behind_ingestion<T: Send + 'static>(
        &self,
        shared: &Arc<Shared>,
        work: impl FnOnce(&mut dyn Governor) -> T + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let span = tracing::Span::current();
        let mut governed =
            Governed { shared: shared.clone(), pace: self.clone(), reply, _held: None };
        let thread = std::thread::Builder::new().name("upkeep".into()).stack_size(16 << 20);
        let spawned = thread.spawn(move || {
            // Elsewhere this would slow the whole process.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::nice(10);
            let done = span.in_scope(|| work(&mut governed));
            _ = governed.reply.send(done);
        });
        spawned.map_err(|error| Error::unavailable(format!("cannot start a thread: {error}")))?;
        answer.await.map_err(|_| Error::invalid("compaction has failed, which is a bug"))
    }
}

struct Governed<T> {
    shared: Arc<Shared>,
    pace: Pace,
    reply: oneshot::Sender<T>,
    _held: Option<Charge>,
}

impl<T> Governor for Governed<T> {
    fn room(&self) -> usize {
        self.shared.context.memory().limit() / 6
    }

    fn spilling(&self) -> Option<Spilling> {
        self.shared.spilling.clone()
    }

    fn proceed(&mut self, held_bytes: usize) -> Result<()> {
        self._held = Some(self.shared.context.memory().charge(held_bytes));
        std::thread::sleep(self.pace.take_rest(SLICE));
        match self.reply.is_closed() {
            true => Err(Error::unavailable("the connector has stopped")),
            false => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quarter_of_a_core_rests_three_times_as_long_as_it_works() {
        let pace = Pace::new(25);
        let minute = Duration::from_secs(60);
        *pace.working_since.lock() -= minute;
        assert_eq!(pace.take_rest(SLICE).as_secs() / 60, 3);
        assert_eq!(pace.take_rest(SLICE), Duration::ZERO);
    }
}
