//! One object or folder in an object store.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::multipart::PartId;
use object_store::path::Path;
use object_store::{
    Error as StoreError, MultipartId, ObjectMeta, ObjectStoreExt, PutMode, PutPayload,
};

use crate::access::Site;
use crate::stores::{Bucket, Store};
use crate::{Error, Result};
use crate::{Listed, Storage};

const LISTED_AT_ONCE: usize = 1000;

#[derive(Clone)]
pub(crate) struct Object {
    storage: Storage,
    location: String,
    bucket: Bucket,
    path: Path,
}

impl Object {
    pub(crate) fn new(storage: &Storage, location: &str) -> Result<Self> {
        let unusable =
            |why: &str| Error::invalid(format!("cannot use the location {location}: {why}"));
        let (bucket, key) = Bucket::of(location).ok_or_else(|| {
            unusable("it must be an absolute local path, or start with s3://, gs:// or abfss:// and a bucket")
        })?;
        let path =
            Path::parse(key).map_err(|_| unusable("a part of its path is empty, `.` or `..`"))?;
        Ok(Self { storage: storage.clone(), location: location.to_owned(), bucket, path })
    }

    pub(crate) fn site(&self) -> &Site {
        &self.storage.site
    }

    pub(crate) async fn read(&self) -> Result<Option<Bytes>> {
        let path = &self.path;
        self.call("read", |store| async move {
            unless_missing(async { store.get(path).await?.bytes().await }.await)
        })
        .await
    }

    pub(crate) async fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        let (path, range) = (&self.path, &range);
        self.call("read", |store| async move { store.get_range(path, range.clone()).await }).await
    }

    pub(crate) async fn write(&self, bytes: PutPayload) -> Result<()> {
        let (path, bytes) = (&self.path, &bytes);
        self.call("write", |store| async move { store.put(path, bytes.clone()).await.map(drop) })
            .await
    }

    pub(crate) async fn write_if_absent(&self, bytes: PutPayload) -> Result<bool> {
        let (path, bytes) = (&self.path, &bytes);
        self.call("write", |store| async move {
            match store.put_opts(path, bytes.clone(), PutMode::Create.into()).await {
                Err(StoreError::AlreadyExists { .. }) => Ok(false),
                other => other.map(|_| true),
            }
        })
        .await
    }

    pub(crate) async fn rename(&self, to: &Self) -> Result<()> {
        let (from, to) = (&self.path, &to.path);
        self.call(
            "move",
            |store| async move { unless_missing(store.rename(from, to).await).map(drop) },
        )
        .await
    }

    pub(crate) async fn delete(&self) -> Result<bool> {
        let path = &self.path;
        Ok(self
            .call("delete", |store| async move { unless_missing(store.delete(path).await) })
            .await?
            .is_some())
    }

    pub(crate) async fn find(&self) -> Result<Option<Listed>> {
        let path = &self.path;
        let found = self
            .call("read", |store| async move { unless_missing(store.head(path).await) })
            .await?;
        Ok(found.map(|found| self.listed(found)))
    }

    pub(crate) async fn start_upload(&self) -> Result<MultipartId> {
        let path = &self.path;
        self.call("write", |store| async move { store.create_multipart(path).await }).await
    }

    pub(crate) async fn write_part(
        &self,
        id: &MultipartId,
        number: usize,
        bytes: PutPayload,
    ) -> Result<PartId> {
        let (path, bytes) = (&self.path, &bytes);
        self.call(
            "write",
            |store| async move { store.put_part(path, id, number, bytes.clone()).await },
        )
        .await
    }

    pub(crate) async fn complete_upload(&self, id: &MultipartId, parts: Vec<PartId>) -> Result<()> {
        let (path, parts) = (&self.path, &parts);
        self.call("write", |store| async move {
            store.complete_multipart(path, id, parts.clone()).await.map(drop)
        })
        .await
    }

    pub(crate) async fn abort_upload(&self, id: &MultipartId) -> Result<()> {
        let path = &self.path;
        self.call("delete", |store| async move { store.abort_multipart(path, id).await }).await
    }

    /// Blocks.
    pub(crate) fn list(
        &self,
        is_wanted: &dyn Fn(&str) -> bool,
        visit: &mut dyn FnMut(Listed),
    ) -> Result<()> {
        let folder = self.clone();
        let mut stream = self.site().wait(async move {
            let store = folder.store().await.map_err(|why| folder.failed("list", why))?;
            let all = store.list(Some(&folder.path));
            Ok(all
                .map_err(move |error| folder.failed("list", describe(&error)))
                .chunks(LISTED_AT_ONCE)
                .boxed())
        })?;
        loop {
            let page;
            (page, stream) = self.site().wait(async move { Ok(stream.into_future().await) })?;
            let Some(page) = page else { return Ok(()) };
            for found in page {
                let found = found?;
                if found.location.filename().is_some_and(is_wanted) {
                    visit(self.listed(found));
                }
            }
        }
    }

    fn listed(&self, found: ObjectMeta) -> Listed {
        let location = format!("{}/{}", self.bucket.url, found.location);
        Listed { location, bytes: found.size, modified: found.last_modified.into() }
    }

    /// Makes a request, and once more if the catalog has newer credentials than those refused.
    async fn call<T, F>(&self, action: &str, request: impl Fn(Arc<dyn Store>) -> F) -> Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let store = self.store().await.map_err(|why| self.failed(action, why))?;
        let began = std::time::Instant::now();
        let outcome = match (request(store).await, &self.storage.grant) {
            (Err(error), Some(grant)) if is_refusal(&error) && grant.renew(began).await => {
                request(self.store().await.map_err(|why| self.failed(action, why))?).await
            }
            (outcome, _) => outcome,
        };
        if outcome.as_ref().is_err_and(is_refusal) {
            self.site().forget_stores();
        }
        outcome.map_err(|error| {
            let failed = self.failed(action, describe(&error));
            if is_missing(&error) { failed.blaming(&self.location) } else { failed }
        })
    }

    async fn store(&self) -> Result<Arc<dyn Store>, String> {
        let own = &self.site().properties;
        match &self.storage.grant {
            Some(grant) => {
                self.site().store(&self.bucket, &grant.properties(own, &self.location).await)
            }
            None => self.site().store(&self.bucket, own),
        }
    }

    /// A new file is named by its bucket alone, so that one outage makes one message.
    fn failed(&self, action: &str, why: String) -> Error {
        let place = if action == "write" { &self.bucket.url } else { &self.location };
        Error::unavailable(format!("storage cannot {action} {place}: {why}"))
    }
}

fn unless_missing<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(error) if is_missing(&error) => Ok(None),
        other => other.map(Some),
    }
}

fn is_missing(error: &StoreError) -> bool {
    matches!(error, StoreError::NotFound { .. }) && !error.to_string().contains("NoSuchBucket")
}

/// S3 answers an expired token with 400.
fn is_refusal(error: &StoreError) -> bool {
    let text = error.to_string();
    matches!(error, StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. })
        || ["ExpiredToken", "InvalidToken", "400 Bad Request"]
            .iter()
            .any(|code| text.contains(code))
}

/// A store's answer may repeat the credentials, so only its code and message are kept.
fn describe(error: &StoreError) -> String {
    let cause = frazil_net::root_cause(error);
    let element = |name: &str| Some(cause.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let text = match (element("Code"), element("Message")) {
        (Some(code), message) => format!("{code}: {}", message.unwrap_or_default()),
        _ => cause.split('<').next().unwrap_or_default().to_owned(),
    };
    let is_denied =
        matches!(error, StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. });
    let remedy = if is_denied { "; check the credentials and their rights" } else { "" };
    format!("{}{remedy}", text.trim().chars().take(300).collect::<String>())
}
