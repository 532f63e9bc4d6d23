//! The object store.

use std::fmt;

use chrono::Utc;
use frazil_api::async_trait;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::*;

use crate::plan::ORPHAN_AGE;
use crate::world::{Event, note, world};

pub(crate) const BUCKET: &str = "s3://bucket";

#[derive(Debug)]
pub(super) struct SimStore;

pub(crate) fn path_of(location: &str) -> Path {
    Path::parse(location.strip_prefix(BUCKET).expect("it is in the bucket")).expect("it is a path")
}

/// The store in memory answers at once.
async fn ask<T, F: Future<Output = Result<T>>>(
    what: &str,
    serve: impl FnOnce(InMemory) -> F,
) -> Result<T> {
    let serve = || {
        let files = world().files.clone();
        serve(files).now_or_never().expect("it does not wait")
    };
    super::request(what, 0.1, serve)
        .await
        .map_err(|why| Error::Generic { store: "store", source: why.into() })?
}

fn unused<T>() -> Result<T> {
    Err(Error::NotSupported { source: "a sink with small files has no use for it".into() })
}

impl fmt::Display for SimStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(BUCKET)
    }
}

#[async_trait]
impl ObjectStore for SimStore {
    async fn put_opts(
        &self,
        path: &Path,
        bytes: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        ask("put", async |files| files.put_opts(path, bytes, options).await).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        ask("get", async |files| files.get_opts(path, options).await).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let delete = |path: Path| {
            ask("delete", async move |files| {
                let location = format!("{BUCKET}/{path}");
                let found = files.head(&path).await;
                let is_old = found.is_ok_and(|file| file.last_modified + ORPHAN_AGE < Utc::now());
                // Only a search for orphans finds an old file that was never committed.
                let is_orphan = is_old
                    && matches!(path.extension(), Some("parquet" | "avro"))
                    && !world().judge.has_ever_named(&location);
                note(if is_orphan { Event::OrphanDeleted } else { Event::FileDeleted }, &path);
                world().check_deletion(&location);
                files.delete(&path).await.map(|()| path)
            })
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let prefix = prefix.cloned();
        ask("list", async move |files| Ok(files.list(prefix.as_ref())))
            .into_stream()
            .try_flatten()
            .boxed()
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        unused()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        unused()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unused()
    }
}

#[async_trait]
impl MultipartStore for SimStore {
    async fn create_multipart(&self, _: &Path) -> Result<MultipartId> {
        unused()
    }

    async fn put_part(&self, _: &Path, _: &MultipartId, _: usize, _: PutPayload) -> Result<PartId> {
        unused()
    }

    async fn complete_multipart(
        &self,
        _: &Path,
        _: &MultipartId,
        _: Vec<PartId>,
    ) -> Result<PutResult> {
        unused()
    }

    async fn abort_multipart(&self, _: &Path, _: &MultipartId) -> Result<()> {
        unused()
    }
}
