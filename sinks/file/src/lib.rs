//! The file sink: Parquet or JSON Lines in a folder or a bucket, exactly once.
//!
//! Writers put their files in a staging folder. A commit is one small file in a numbered [`log`],
//! which lists them with the connector's offsets, and which only one worker can create. The files
//! are then moved into place, by that worker or by whoever reads the log next.
//!
//! This crate knows nothing of Kafka, Avro or Iceberg.

mod config;
mod file;
mod json;
mod log;
mod session;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use frazil_api::{
    Claim, Context, Error, Key, OffsetChange, Plugin, Refused, Result, Settings, Sink, SinkPlugin,
    SinkSession, StoredOffsets, async_trait,
};

use crate::config::FileConfig;
use crate::log::Log;
use crate::session::Session;

/// The plugin behind `connector.class=file`.
pub struct FilePlugin;

impl Plugin for FilePlugin {
    fn names(&self) -> &'static [&'static str] {
        &["file"]
    }

    fn keys(&self) -> &'static [Key] {
        config::KEYS
    }
}

impl SinkPlugin for FilePlugin {
    fn configure(&self, settings: &Settings, context: &Context) -> Result<Box<dyn Sink>, Refused> {
        let config = FileConfig::read(settings, context)?;
        let log = Log::new(&config.storage, &config.path, context.connector());
        Ok(Box::new(FileSink(Arc::new(Shared { config, log, context: context.clone() }))))
    }
}

/// What stays the same for a connector's whole life.
struct Shared {
    config: FileConfig,
    log: Log,
    context: Context,
}

struct FileSink(Arc<Shared>);

#[async_trait]
impl Sink for FileSink {
    fn commit_interval(&self) -> Duration {
        self.0.config.commit_interval
    }

    fn min_writers(&self) -> usize {
        if self.0.config.is_by_key { usize::MAX } else { 1 }
    }

    async fn claim(&self, claim: &Claim) -> Result<Box<dyn SinkSession>> {
        let head = self.0.log.settled_head().await?;
        head.checkpoint.check(claim)?;
        self.0.log.sweep().await?;
        Ok(Box::new(Session::new(&self.0, claim, head.checkpoint)))
    }

    async fn offsets(&self, claim: &Claim) -> Result<StoredOffsets> {
        Ok(self.0.log.head().await?.checkpoint.offsets(claim))
    }

    async fn alter_offsets(&self, claim: &Claim, change: &OffsetChange) -> Result<()> {
        let head = self.0.log.settled_head().await?;
        let altered = head.checkpoint.clone().altered(claim, change)?;
        match self.0.log.append(&head, &altered, &[]).await? {
            true => Ok(()),
            false => Err(Error::retry("another worker has just committed; try again")),
        }
    }
}

/// The host's remedy for a failure of storage.
fn remedy(error: frazil_storage::Error) -> Error {
    match error.kind {
        frazil_storage::ErrorKind::Invalid => Error::fatal(error),
        _ => Error::retry(error),
    }
}

/// Users' text as the name of one folder, which is neither hidden nor ours.
fn folder_name(text: &str) -> String {
    use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode as encode};
    const FIRST: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
    const OTHERS: &AsciiSet = &FIRST.remove(b'.').remove(b'_');
    match text.split_at(text.ceil_char_boundary(1)) {
        ("", _) => "%".to_owned(),
        (first, others) => encode(first, FIRST).chain(encode(others, OTHERS)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_cannot_leave_its_folder_or_hide() {
        let names = ["a.b_c-d", "../x", "_frazil", "é/", ""].map(folder_name);
        assert_eq!(names, ["a.b_c-d", "%2E.%2Fx", "%5Ffrazil", "%C3%A9%2F", "%"]);
    }
}
