//! The storage properties and credentials that a REST catalog grants one table.

use std::time::{Duration, Instant};

use chrono::Utc;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::{Properties, Result};

/// The least time between two renewals of one table's credentials.
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);

/// What a REST catalog says about all its tables. A connector's own properties lie between the two.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ServerConfig {
    pub defaults: Properties,
    pub overrides: Properties,
}

/// What a REST catalog says about a table's storage.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Vended {
    config: Option<Properties>,
    storage_credentials: Option<Vec<Credentials>>,
}

#[derive(Clone, Deserialize)]
struct Credentials {
    prefix: String,
    config: Properties,
}

pub(crate) type Ask = Box<dyn Fn() -> BoxFuture<'static, Result<Vended>> + Send + Sync>;

/// One table's storage properties from its catalog, kept current.
pub struct Grant {
    general: ServerConfig,
    latest: Mutex<Answer>,
    ask: Ask,
    last_asked: tokio::sync::Mutex<Option<Instant>>,
}

/// What the catalog has said, with when it did by the two clocks.
struct Answer {
    vended: Vended,
    at: Instant,
    at_ms: i64,
}

impl Grant {
    pub fn new(general: ServerConfig, ask: Ask) -> Self {
        let none = Answer { vended: Vended::default(), at: Instant::now(), at_ms: 0 };
        Self { general, latest: Mutex::new(none), ask, last_asked: None.into() }
    }

    pub fn update(&self, vended: Vended) {
        let at_ms = Utc::now().timestamp_millis();
        *self.latest.lock() = Answer { vended, at: Instant::now(), at_ms };
    }

    /// Asks the catalog again, unless it has answered since then. Returns whether it has by now.
    pub(crate) async fn renew(&self, then: Instant) -> bool {
        let mut last_asked = self.last_asked.lock().await;
        let is_newer = || self.latest.lock().at > then;
        if !is_newer() && last_asked.is_none_or(|at| at.elapsed() >= RENEWAL_PAUSE) {
            match (self.ask)().await {
                Ok(vended) => self.update(vended),
                Err(error) => tracing::warn!("cannot renew the storage credentials: {error}"),
            }
            *last_asked = Some(Instant::now());
        }
        is_newer()
    }

    /// The properties for a location. Credentials are renewed after four fifths of their life.
    pub(crate) async fn properties(&self, own: &Properties, location: &str) -> Properties {
        let now = Instant::now();
        let now_ms = Utc::now().timestamp_millis();
        let since_ms = self.latest.lock().at_ms;
        let properties = self.merged(own, location);
        let ends = properties.0.iter().filter(|(name, _)| name.contains("token-expires-at"));
        let end_ms = ends.filter_map(|(_, value)| value.parse::<i64>().ok()).min();
        let is_due = end_ms
            .is_some_and(|end_ms| now_ms - since_ms >= end_ms.saturating_sub(since_ms) / 5 * 4);
        if is_due && self.renew(now).await { self.merged(own, location) } else { properties }
    }

    fn merged(&self, own: &Properties, location: &str) -> Properties {
        let latest = self.latest.lock();
        let Vended { config, storage_credentials } = &latest.vended;
        // A prefix may spell the scheme otherwise, or be nothing but a scheme.
        let plain = |text: &str| text.replacen("s3a:", "s3:", 1).replacen("s3n:", "s3:", 1);
        let fitting = storage_credentials.iter().flatten().filter(|found| {
            plain(location).starts_with(&plain(found.prefix.trim_end_matches('/')))
        });
        let closest = fitting.max_by_key(|found| found.prefix.len()).map(|found| &found.config);
        let mut merged = Properties::default();
        let ServerConfig { defaults, overrides } = &self.general;
        for layer in [defaults, own, overrides].into_iter().chain(config).chain(closest) {
            if layer.get("s3.access-key-id").is_some() {
                merged.0.retain(|name, _| !name.starts_with("s3.session-token"));
            }
            merged.0.extend(layer.0.clone());
        }
        merged
    }
}
