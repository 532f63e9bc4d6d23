//! Pauses between retries.

use std::time::Duration;

use frazil_api::{Error, ErrorKind, Result};

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(5);

/// Doubles its pause up to a limit, and never gives up: an outage ends when it ends.
#[derive(Default)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub(crate) fn next_pause(&mut self) -> Duration {
        self.0 = (self.0 * 2).clamp(FIRST, LONGEST);
        self.0
    }
}

/// Repeats a call for as long as it fails with an outage.
pub(crate) async fn until_up<T, F: Future<Output = Result<T>>>(
    call: impl Fn() -> F,
    mut on_outage: impl FnMut(&Error),
) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        match call().await {
            Err(error) if error.kind() == ErrorKind::Retry => on_outage(&error),
            other => return other,
        }
        tokio::time::sleep(backoff.next_pause()).await;
    }
}
