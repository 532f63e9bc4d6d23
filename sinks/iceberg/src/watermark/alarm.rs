//! Tells the operator of late rows: in the log, and through a webhook.

use std::time::Duration;

use frazil_net::{Tls, http, root_cause};
use serde::Serialize;
use tokio::sync::Semaphore;
use tracing::Instrument;
use url::Url;

use super::late;

const TIMEOUT: Duration = Duration::from_secs(5);
/// The pause before each try.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(5)];
/// Calls beyond these are left out, so that a dead receiver cannot pile them up.
static UNDER_WAY: Semaphore = Semaphore::const_new(100);

/// The body of the webhook's request.
#[derive(Serialize)]
pub(super) struct Alarm {
    pub connector: String,
    pub table: String,
    pub branch: String,
    pub snapshot_id: i64,
    pub watermark: Option<String>,
    pub late_records: late::Summary,
}

impl Alarm {
    pub(super) fn raise(self, webhook: Option<Url>) {
        let rows = self.late_records.count;
        let finalized = self.late_records.partitions.join(" ");
        tracing::warn!(table = %self.table, rows, finalized, "committed late rows, which are behind the watermark");
        let Some(url) = webhook else { return };
        let call = async move {
            if let Err(why) = self.send(&url).await {
                let origin = http::origin(&url);
                tracing::warn!(table = %self.table, "the webhook at {origin} was not told of late rows: {why}");
            }
        };
        tokio::spawn(call.in_current_span());
    }

    async fn send(&self, url: &Url) -> Result<(), String> {
        let _place = UNDER_WAY.try_acquire().map_err(|_| "too many calls are under way")?;
        let client = http::client(&Tls::default(), [url], TIMEOUT)?;
        let mut outcome = Ok(());
        for pause in PAUSES {
            tokio::time::sleep(pause).await;
            outcome = match client.post(url.clone()).json(self).send().await {
                Ok(reply) if reply.status().is_success() => return Ok(()),
                Ok(reply) => Err(format!("it answered {}", reply.status())),
                Err(error) => Err(root_cause(&error)),
            };
        }
        outcome
    }
}
