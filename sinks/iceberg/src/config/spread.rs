//! The options `distribution-mode` and `write-parallelism`.

use std::num::NonZeroUsize;

use frazil_api::{Distribution, Route};

pub(super) const MODES: [(&str, Distribution); 6] = [
    ("auto", Distribution::Auto),
    ("forward", Distribution::Forward),
    ("none", Distribution::Forward),
    ("round-robin", Distribution::RoundRobin),
    ("hash", Distribution::Hash),
    ("range", Distribution::Range),
];

/// How some rows are to be spread over the writers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Spread {
    pub mode: Distribution,
    pub parallelism: Option<NonZeroUsize>,
}

impl Spread {
    pub(crate) fn mode_name(self) -> &'static str {
        MODES.iter().find(|(_, mode)| *mode == self.mode).map_or("unknown", |(name, _)| name)
    }

    /// With what a transform's route sets in the place of this.
    pub(crate) fn under(self, route: Option<&Route>) -> Self {
        let Some(route) = route else { return self };
        Self {
            mode: route.distribution.unwrap_or(self.mode),
            parallelism: route.parallelism.or(self.parallelism),
        }
    }

    /// Fails if the changes of one key could reach several writers. Under `forward` they do, unless
    /// each key stays on one of the source's partitions.
    pub(crate) fn check_keyed(self, tasks: usize, stays_on_partition: bool) -> Result<(), String> {
        match self.mode {
            Distribution::Auto | Distribution::Hash => Ok(()),
            Distribution::Forward if stays_on_partition => Ok(()),
            _ if tasks == 1 => Ok(()),
            _ => Err(format!(
                "under distribution-mode {}, the upserts of one key could reach several writers; \
                 use auto or hash",
                self.mode_name()
            )),
        }
    }

    /// Fails if a table with these features cannot be spread so.
    pub(crate) fn check(
        self,
        is_partitioned: bool,
        has_identifiers: bool,
        is_sorted: bool,
    ) -> Result<(), String> {
        let needs = match self.mode {
            Distribution::Hash if !is_partitioned && !has_identifiers => {
                "partition-by or id-columns"
            }
            Distribution::Range if !is_partitioned && !is_sorted => "sort-by or partition-by",
            _ => return Ok(()),
        };
        Err(format!(
            "distribution-mode {} has no key to go by; set {needs}, or choose another mode",
            self.mode_name()
        ))
    }
}
