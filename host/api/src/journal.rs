//! Where the workers of a cluster keep what they share.

use async_trait::async_trait;

use crate::Result;
use crate::internal::Reader;

/// A log with one order for all, of which only each key's last record need be kept.
#[async_trait]
pub trait Journal: Send + Sync {
    /// Its name, for messages.
    fn name(&self) -> &str;

    /// Creates it if need be, and reads it from its start.
    async fn open(&self) -> Result<Box<dyn Reader>>;

    /// The offset after its last record.
    async fn end(&self) -> Result<i64>;

    /// Adds a record, at most once, and gives its offset. One without a value removes its key.
    /// After an error, the record may yet be added.
    async fn append(&self, key: &[u8], value: Option<&[u8]>) -> Result<i64>;
}
