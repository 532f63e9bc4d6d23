//! How object stores are reached: what a connector's tables share.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use frazil_net::{Tls, http};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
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
type Charger = Arc<dyn Fn(usize) -> Box<dyn Send + Sync> + Send + Sync>;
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
