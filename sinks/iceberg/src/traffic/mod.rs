//! What the writers of a table must agree on, so that they spread its rows alike.

mod sketch;

use std::collections::HashMap;

use self::sketch::Sketch;
pub(crate) use self::sketch::{Ranges, Sampler};

/// What all writers have seen of one table.
#[derive(Default)]
pub(crate) struct Traffic {
    /// By the signature of their keys.
    pub sketches: HashMap<String, Sketch>,
    /// For this round's partitions under `auto`, whether any task has forwarded them.
    pub choices: HashMap<Box<[u8]>, bool>,
}
