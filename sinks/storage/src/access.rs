//! How object stores are reached: what a connector's tables share, and what a catalog grants each.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_net::{Tls, http};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::properties::Checked;
use crate::stores::{self, Bucket, Store};
use crate::{Error, Misconfigured, Properties, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For a whole request, which may carry a part.
const TIMEOUT: Duration = Duration::from_secs(120);
/// A small upload counts as this much, which bounds the requests under way.
const LEAST_UPLOAD_BYTES: usize = 256 << 10;
const MAX_STORES: usize = 64;
/// The least time between two renewals of one table's credentials.
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);

/// A folder for scratch files, with a cap on their size.
pub trait Disk: Send + Sync {
    /// A path that has never been used.
    fn new_path(&self) -> PathBuf;

    /// Asks for room just before so many bytes are written.
    fn reserve(&self, bytes: u64) -> bool;

    /// Gives room back.
    fn release(&self, bytes: u64);
}

/// Counts so many bytes for as long as its result is kept.
pub type Charger = Arc<dyn Fn(usize) -> Box<dyn Send + Sync> + Send + Sync>;
/// An upload's place among the bytes under way.
pub(crate) struct Room {
    _place: OwnedSemaphorePermit,
    _charge: Option<Box<dyn Send + Sync>>,
}

/// What the worker lends to storage.
#[derive(Clone, Default)]
pub struct Surroundings {
    /// Where unfinished uploads can wait.
    pub scratch: Option<Arc<dyn Disk>>,
    /// The bytes that may be on their way to a store.
    pub upload_bytes: usize,
    /// Counts them against the worker's memory.
    pub charge: Option<Charger>,
    /// The only local folders that may be written, if that is limited.
    pub writable_folders: Option<Vec<PathBuf>>,
    /// A store that stands for all buckets, as in a simulation.
    pub store: Option<Arc<dyn Store>>,
}

pub(crate) struct Site {
    pub properties: Properties,
    pub surroundings: Surroundings,
    pub tls: Tls,
    pub part_bytes: usize,
    uploads: Arc<Semaphore>,
    runtime: Option<Handle>,
    http: Mutex<Option<reqwest::Client>>,
    /// They keep the credentials that they have fetched.
    stores: Mutex<HashMap<(Bucket, Properties), Arc<dyn Store>>>,
}

impl Default for Site {
    fn default() -> Self {
        Self::new(&Properties::default(), Surroundings::default()).expect("nothing is set")
    }
}

impl Site {
    pub(crate) fn new(properties: &Properties, mut surroundings: Surroundings) -> Checked<Self> {
        stores::check(properties)?;
        let mut tls = Tls::default();
        if let Some((name, _)) =
            properties.under("ssl.").find(|(name, value)| !tls.set(name, value))
        {
            return Err(Misconfigured::new(
                &format!("ssl.{name}"),
                "is no property of a trust store or key store",
            ));
        }
        let part_bytes = properties.number("s3.multipart.part-size-bytes", 5 << 20, 1 << 30)?;
        let part_bytes = part_bytes.unwrap_or(8 << 20) as usize;
        surroundings.upload_bytes = surroundings.upload_bytes.max(part_bytes);
        Ok(Self {
            properties: properties.clone(),
            uploads: Semaphore::new(surroundings.upload_bytes).into(),
            runtime: Handle::try_current().ok(),
            http: Mutex::default(),
            stores: Mutex::default(),
            surroundings,
            tls,
            part_bytes,
        })
    }

    pub(crate) fn store(
        &self,
        bucket: &Bucket,
        properties: &Properties,
    ) -> Result<Arc<dyn Store>, String> {
        let (key, mut stores) = ((bucket.clone(), properties.clone()), self.stores.lock());
        if let Some(store) = self.surroundings.store.as_ref().or(stores.get(&key)) {
            return Ok(store.clone());
        }
        let store = stores::build(bucket, properties, self.http(properties)?)?;
        if stores.len() >= MAX_STORES {
            stores.clear();
        }
        stores.insert(key, store.clone());
        Ok(store)
    }

    /// Has credentials looked up again, since a file of them may have changed.
    pub(crate) fn forget_stores(&self) {
        self.stores.lock().clear();
    }

    fn http(&self, properties: &Properties) -> Result<reqwest::Client, String> {
        let mut slot = self.http.lock();
        let build = |is_plain| {
            let builder = http::builder(&self.tls.or_public(), is_plain)?.http1_only();
            http::build(builder.connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT))
        };
        let is_plain = properties.get("s3.endpoint").is_some_and(|url| url.starts_with("http:"));
        // Credentials may come over TLS even if the store does not, so the system's CAs come first.
        let client = slot.clone().map_or_else(|| build(false).or_else(|_| build(is_plain)), Ok)?;
        Ok(slot.insert(client).clone())
    }

    /// Blocks until so many more bytes may be under way.
    pub(crate) fn room_for_upload(&self, bytes: usize) -> Room {
        let charge = self.surroundings.charge.as_ref().map(|charge| charge(bytes));
        let bytes = bytes.clamp(LEAST_UPLOAD_BYTES, self.surroundings.upload_bytes) as u32;
        let room = futures::executor::block_on(self.uploads.clone().acquire_many_owned(bytes));
        Room { _place: room.expect("it is never closed"), _charge: charge }
    }

    /// Starts work that goes on whether or not its result is awaited.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        let task = self.runtime.as_ref().map(|runtime| runtime.spawn(work));
        let outcome = async move {
            let task =
                task.ok_or_else(|| Error::invalid("an object store needs an async runtime"))?;
            task.await.map_err(Error::unavailable)?
        };
        outcome.boxed()
    }

    /// Does work on the runtime, and blocks until it is done.
    pub(crate) fn wait<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        futures::executor::block_on(self.spawn(work))
    }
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
    /// The catalog's defaults and overrides for all tables.
    general: [Properties; 2],
    /// With when they came, by the two clocks.
    latest: Mutex<(Vended, Instant, i64)>,
    ask: Ask,
    last_asked: tokio::sync::Mutex<Option<Instant>>,
}

impl Grant {
    pub fn new(general: [Properties; 2], ask: Ask) -> Self {
        let latest = Mutex::new((Vended::default(), Instant::now(), 0));
        Self { general, latest, ask, last_asked: None.into() }
    }

    pub fn update(&self, vended: Vended) {
        *self.latest.lock() = (vended, Instant::now(), chrono::Utc::now().timestamp_millis());
    }

    /// Asks the catalog again, unless it has answered since then. Returns whether it has by now.
    pub(crate) async fn renew(&self, then: Instant) -> bool {
        let (mut last_asked, is_newer) =
            (self.last_asked.lock().await, || self.latest.lock().1 > then);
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
        let (now, now_ms, since_ms) =
            (Instant::now(), chrono::Utc::now().timestamp_millis(), self.latest.lock().2);
        let properties = self.merged(own, location);
        let ends = properties.0.iter().filter(|(name, _)| name.contains("token-expires-at"));
        let end_ms = ends.filter_map(|(_, value)| value.parse::<i64>().ok()).min();
        let is_due = end_ms
            .is_some_and(|end_ms| now_ms - since_ms >= end_ms.saturating_sub(since_ms) / 5 * 4);
        if is_due && self.renew(now).await { self.merged(own, location) } else { properties }
    }

    fn merged(&self, own: &Properties, location: &str) -> Properties {
        let (Vended { config, storage_credentials }, ..) = &*self.latest.lock();
        // A prefix may spell the scheme otherwise, or be nothing but a scheme.
        let (plain, all) = (
            |text: &str| text.replacen("s3a:", "s3:", 1).replacen("s3n:", "s3:", 1),
            storage_credentials.iter().flatten(),
        );
        let fitting = all.filter(|found| {
            plain(location).starts_with(&plain(found.prefix.trim_end_matches('/')))
        });
        let closest = fitting.max_by_key(|found| found.prefix.len()).map(|found| &found.config);
        let mut merged = Properties::default();
        for layer in
            [&self.general[0], own, &self.general[1]].into_iter().chain(config).chain(closest)
        {
            if layer.get("s3.access-key-id").is_some() {
                merged.0.retain(|name, _| !name.starts_with("s3.session-token"));
            }
            merged.0.extend(layer.0.clone());
        }
        merged
    }
}
