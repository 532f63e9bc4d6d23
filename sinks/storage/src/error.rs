//! Errors, sorted by what is known about a table or a file afterwards.

use std::sync::Arc;
use std::{fmt, io};

use parquet::errors::ParquetError;

/// The result of an operation on a file or a table.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What an [`Error`] means for the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Someone else changed the table first. Nothing was written; reload and decide again.
    Conflict,
    /// The catalog or the storage failed. A commit may have landed, or may still land.
    Unavailable,
    /// New files cannot be committed, so their rows must be written again.
    Lost,
    /// The request is wrong, and repeating it will not help.
    Invalid,
}

/// A failure, worded for the operator.
#[derive(Clone, Debug)]
pub struct Error {
    /// What it means for the caller.
    pub kind: ErrorKind,
    /// The location of the file that is at fault, if one is damaged or gone while its storage works.
    pub culprit: Option<Arc<str>>,
    message: String,
}

impl Error {
    /// Makes an [`ErrorKind::Conflict`] error.
    pub fn conflict(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    /// Makes an [`ErrorKind::Unavailable`] error.
    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// Makes an [`ErrorKind::Lost`] error.
    pub fn lost(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Lost, message)
    }

    /// Makes an [`ErrorKind::Invalid`] error.
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Names its [culprit](Self::culprit).
    #[must_use]
    pub fn blaming(self, location: &str) -> Self {
        Self { culprit: Some(location.into()), ..self }
    }

    /// Why a file could not be written: its storage has failed, or its rows cannot be encoded.
    pub fn of_parquet(location: &str, error: ParquetError) -> Self {
        let of_storage = match &error {
            ParquetError::External(cause) => cause.downcast_ref::<io::Error>(),
            _ => None,
        };
        let Some(cause) = of_storage else {
            return Self::invalid(format!("cannot encode {location}: {error}"));
        };
        match cause.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            Some(own) => own.clone(),
            None => Self::unavailable(format!("storage cannot write {location}: {cause}")),
        }
    }

    fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, culprit: None, message: message.to_string() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

#[cfg(feature = "iceberg")]
impl From<iceberg::Error> for Error {
    fn from(error: iceberg::Error) -> Self {
        match error.kind() {
            iceberg::ErrorKind::CatalogCommitConflicts => Self::conflict(error),
            _ => Self::invalid(error),
        }
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::invalid(error)
    }
}

/// Runs work that blocks, off the async threads. A panic in it is passed on.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let span = tracing::Span::current();
    let job = tokio::task::spawn_blocking(move || span.in_scope(work));
    match job.await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(cancelled)) => Err(Error::unavailable(cancelled)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failed_write_is_an_outage() {
        let of = |cause: ParquetError| Error::of_parquet("/a", cause);
        let of_store = of(io::Error::other(Error::unavailable("no bucket")).into());
        assert_eq!((of_store.kind, &*of_store.message), (ErrorKind::Unavailable, "no bucket"));
        let full = io::Error::from(io::ErrorKind::StorageFull);
        assert_eq!(of(full.into()).kind, ErrorKind::Unavailable);
        let of_arrow = arrow_schema::ArrowError::DivideByZero;
        assert_eq!(of(of_arrow.into()).kind, ErrorKind::Invalid);
    }
}
