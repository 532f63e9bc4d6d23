//! One error type, with a kind for each remedy.

use std::fmt;

/// The result of a plugin call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the host does about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A service is away. The host shows the message in the status and repeats the call.
    Retry,
    /// The uncommitted work cannot be used. The host discards it and reads again from the
    /// stored offsets.
    Reread,
    /// One record is at fault, and no retry will change that.
    Record,
    /// Only an operator can help. The connector stops.
    Fatal,
}

/// A failure, worded for the operator: the cause and, where there is one, the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    remedy: Option<&'static str>,
    postponed: Option<usize>,
    is_homeless: bool,
}

impl Error {
    /// Makes an error of the given kind.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            remedy: None,
            postponed: None,
            is_homeless: false,
        }
    }

    /// Makes an [`ErrorKind::Retry`] error.
    pub fn retry(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Retry, message)
    }

    /// Makes the [`ErrorKind::Retry`] error of a writer that can take the record at `index` only in
    /// the next round. The host offers those before it again, and ends the round as soon as it can.
    pub fn postponed(index: usize) -> Self {
        Self { postponed: Some(index), ..Self::retry("a record must wait for the next commit") }
    }

    /// The index of the record, if this is a [postponement](Self::postponed).
    #[doc(hidden)]
    pub fn postponed_index(&self) -> Option<usize> {
        self.postponed
    }

    /// Makes an [`ErrorKind::Reread`] error.
    pub fn reread(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Reread, message)
    }

    /// Makes an [`ErrorKind::Record`] error.
    pub fn record(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Record, message)
    }

    /// Makes the [`ErrorKind::Record`] error of a record whose target is absent or retired.
    #[doc(hidden)]
    pub fn homeless(message: impl fmt::Display) -> Self {
        Self { is_homeless: true, ..Self::record(message) }
    }

    /// Whether it was made by [`Self::homeless`].
    #[doc(hidden)]
    pub fn is_homeless(&self) -> bool {
        self.is_homeless
    }

    /// Makes an [`ErrorKind::Fatal`] error.
    pub fn fatal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Fatal, message)
    }

    /// Makes a fatal error for offsets that cannot be followed, and adds the way out.
    pub fn discontinuity(cause: impl fmt::Display) -> Self {
        Self::fatal(cause)
            .with_remedy("to go on, stop the connector, alter or reset its offsets, and resume it")
    }

    /// Ends the message with advice that holds only where a connector meets the error.
    #[doc(hidden)]
    #[must_use]
    pub fn with_remedy(self, remedy: &'static str) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    /// The message without that advice, for a caller that has its own.
    #[doc(hidden)]
    pub fn without_remedy(&self) -> &str {
        &self.message
    }

    /// The remedy that this error calls for.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts a fact, such as the table's name, in front of the message.
    #[must_use]
    pub fn context(self, fact: impl fmt::Display) -> Self {
        Self { message: format!("{fact}: {}", self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.remedy {
            Some(remedy) => write!(f, "{}; {remedy}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::fatal(format_args!("a batch could not be built: {error}"))
    }
}
