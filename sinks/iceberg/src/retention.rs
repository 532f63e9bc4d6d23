//! How long a table keeps its history when several connectors write it: as long as any of them asks.
//!
//! A connector that asks for anything says so in a table property, with its next commit.

use std::time::Duration;

use frazil_api::Result;
use frazil_iceberg_table::Table;
use frazil_iceberg_table::upkeep::Retention;
use serde::{Deserialize, Serialize};

use crate::checkpoint::OFFSETS;
use crate::stored::parse_versioned;
use crate::target::Target;

/// With the connector's name, this is the table property.
const KEY: &str = "frazil.retention.";
const VERSION: u32 = 1;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Terms {
    v: u32,
    snapshot_max_age_ms: Option<i64>,
    snapshot_min_keep: Option<i64>,
    deleted_key_retention_ms: Option<u64>,
}

impl Terms {
    fn own(target: &Target) -> Self {
        let Retention { max_age_ms, min_keep } = target.shared.config.maintenance.retention;
        let versioned = target.config.keyed.as_ref().filter(|keyed| keyed.version_column.is_some());
        Self {
            v: VERSION,
            snapshot_max_age_ms: max_age_ms,
            snapshot_min_keep: min_keep,
            deleted_key_retention_ms: versioned
                .map(|keyed| keyed.deleted_key_retention.as_millis() as u64),
        }
    }

    /// The property that a commit must set, if the table does not have our terms yet.
    pub(crate) fn declaration(target: &Target, table: &Table) -> Option<(String, String)> {
        let key = format!("{KEY}{}", target.shared.context.connector());
        let own = Self::own(target);
        let text = serde_json::to_string(&own).expect("a flat struct serializes");
        let is_news = match table.property(&key) {
            Some(stored) => stored != text,
            None => own != Self { v: VERSION, ..Self::default() },
        };
        is_news.then_some((key, text))
    }

    /// The longest of each, among ours and those of the other connectors that have written the table.
    pub(crate) fn longest(target: &Target, table: &Table) -> Result<Self> {
        let (own, mut terms) =
            (target.shared.context.connector(), Self::own(target).or_defaults(table));
        for name in table.metadata.properties().keys().filter_map(|key| key.strip_prefix(OFFSETS)) {
            // What follows an `@` may be a branch.
            let names = [name, name.rsplit_once('@').map_or(name, |(name, _)| name)];
            let declared = names.iter().find_map(|name| table.property(&format!("{KEY}{name}")));
            if names.contains(&own) {
                continue;
            }
            let other = declared.map(|text| parse_versioned::<Self>(text, VERSION)).transpose();
            let other = other.map_err(|error| error.context(format!("{KEY}{name}")))?;
            let other = other.unwrap_or_default().or_defaults(table);
            terms.snapshot_max_age_ms = terms.snapshot_max_age_ms.max(other.snapshot_max_age_ms);
            terms.snapshot_min_keep = terms.snapshot_min_keep.max(other.snapshot_min_keep);
            terms.deleted_key_retention_ms =
                terms.deleted_key_retention_ms.max(other.deleted_key_retention_ms);
        }
        Ok(terms)
    }

    fn or_defaults(self, table: &Table) -> Self {
        let Retention { max_age_ms, min_keep } = self.of_snapshots().or_defaults(table);
        Self { snapshot_max_age_ms: max_age_ms, snapshot_min_keep: min_keep, ..self }
    }

    pub(crate) fn of_snapshots(self) -> Retention {
        Retention { max_age_ms: self.snapshot_max_age_ms, min_keep: self.snapshot_min_keep }
    }

    pub(crate) fn of_deleted_keys(self) -> Option<Duration> {
        self.deleted_key_retention_ms.map(Duration::from_millis)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written_unchanged() {
        let text = r#"{"v":1,"snapshot-max-age-ms":5,"snapshot-min-keep":null,"deleted-key-retention-ms":7}"#;
        let terms: Terms = parse_versioned(text, VERSION).unwrap();
        assert_eq!(terms.of_deleted_keys(), Some(Duration::from_millis(7)));
        assert_eq!(serde_json::to_string(&terms).unwrap(), text);
    }
}
