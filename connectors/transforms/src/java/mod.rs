//! Reading and writing text as Java and Connect do.

pub(crate) mod date;
pub(crate) mod number;
pub(crate) mod path;
pub(crate) mod pattern;
pub(crate) mod text;

use std::fmt::{Display, Write};

/// Appends to a string, which cannot fail.
fn push(out: &mut String, value: impl Display) {
    let _ = write!(out, "{value}");
}
