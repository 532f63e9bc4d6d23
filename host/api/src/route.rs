//! Where a transform wants a batch to go.

use std::num::NonZeroUsize;
use std::sync::Arc;

/// A destination for a [`Batch`](crate::Batch), which takes the place of the one in the config.
///
/// To route record by record, split the batch and give each part its own route. What a route
/// leaves unset comes from the config.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Route {
    /// The sink's name for the destination, such as `namespace.table`.
    pub table: Arc<str>,
    /// The branch of that table.
    pub branch: Option<Arc<str>>,
    /// How the rows are spread over writers.
    pub distribution: Option<Distribution>,
    /// The most writers that they are spread over.
    pub parallelism: Option<NonZeroUsize>,
}

impl Route {
    /// A route that sets only the table.
    pub fn to(table: impl Into<Arc<str>>) -> Self {
        Self { table: table.into(), branch: None, distribution: None, parallelism: None }
    }
}

/// How rows are spread over a worker's writers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Distribution {
    /// The sink decides from the volume that it sees.
    #[default]
    Auto,
    /// Each task writes what it has read.
    Forward,
    /// The writers take turns.
    RoundRobin,
    /// Rows with the same key go to the same writer.
    Hash,
    /// Each writer gets a range of the sort key.
    Range,
}
