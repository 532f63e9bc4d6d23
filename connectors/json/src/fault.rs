//! What is wrong with a record, and in which field.

use std::fmt;

/// Names come from the record, so a message shows only this much of each.
const MAX_NAME_BYTES: usize = 100;

pub(crate) type Checked<T> = Result<T, Fault>;

/// It names fields, but never quotes their values.
#[derive(Debug)]
pub(crate) struct Fault {
    /// The innermost field comes first.
    path: Vec<String>,
    cause: String,
}

impl Fault {
    #[cold]
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self { path: Vec::new(), cause: cause.to_string() }
    }

    /// Adds the field that encloses those named so far.
    #[cold]
    pub(crate) fn within(mut self, name: &str) -> Self {
        self.path.push(shortened(name).to_owned());
        self
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            let names: Vec<&str> = self.path.iter().rev().map(String::as_str).collect();
            write!(f, "field {}: ", names.join("."))?;
        }
        f.write_str(&self.cause)
    }
}

pub(crate) fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}
