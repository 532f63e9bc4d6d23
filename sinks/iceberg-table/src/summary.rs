//! The standard counts in a snapshot's summary.

use std::collections::HashMap;

use iceberg::spec::Summary;

use crate::{LiveFile, Role};

/// What each count is of, and the word for those that a snapshot takes away.
const NAMES: [(&str, &str); 6] = [
    ("data-files", "deleted"),
    ("records", "deleted"),
    ("files-size", "removed"),
    ("delete-files", "removed"),
    ("position-deletes", "removed"),
    ("equality-deletes", "removed"),
];

/// Some files, counted in the order of [`NAMES`].
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Counts([u64; 6]);

impl Counts {
    pub(crate) fn add(&mut self, file: &LiveFile) {
        let LiveFile { rows, bytes, .. } = *file;
        let more = match file.role {
            Role::Data => [1, rows, bytes, 0, 0, 0],
            Role::Positions(_) | Role::Vector(..) => [0, 0, bytes, 1, rows, 0],
            Role::Equality(_) => [0, 0, bytes, 1, 0, rows],
        };
        self.0.iter_mut().zip(more).for_each(|(count, more)| *count += more);
    }

    pub(crate) fn has_data(&self) -> bool {
        self.0[0] > 0
    }

    pub(crate) fn has_deletes(&self) -> bool {
        self.0[3] > 0
    }
}

/// A total that the parent lacks cannot be known.
pub(crate) fn entries(
    added: Counts,
    removed: Counts,
    parent: Option<&Summary>,
) -> HashMap<String, String> {
    let mut entries = HashMap::new();
    for (((name, verb), added), removed) in NAMES.into_iter().zip(added.0).zip(removed.0) {
        for (verb, count) in [("added", added), (verb, removed)] {
            entries.extend((count > 0).then(|| (format!("{verb}-{name}"), count.to_string())));
        }
        let key = format!("total-{name}");
        let before = match parent {
            Some(parent) => parent.additional_properties.get(&key).and_then(|n| n.parse().ok()),
            None => Some(0_u64),
        };
        let total = before.and_then(|before| before.checked_add(added)?.checked_sub(removed));
        entries.extend(total.map(|total| (key, total.to_string())));
    }
    entries
}
