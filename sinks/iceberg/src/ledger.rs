//! The connector's durable list of the tables it has written, and of an operator's last order.

use std::collections::{BTreeMap, BTreeSet};

use fail::fail_point;
use frazil_api::{Offsets, Partition, Result, StateStore, TopicIds};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::config::TableConfig;
use crate::stored::parse_versioned;

const KEY: &str = "iceberg-tables";
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    v: u32,
    pub tables: Vec<KnownTable>,
    pub change: Option<Order>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct KnownTable {
    pub name: String,
    pub branch: String,
    pub uuid: Uuid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Order {
    pub epoch: u64,
    /// Whether some table may not have adopted it yet.
    pub is_pending: bool,
    pub topic_ids: TopicIds,
    starts: BTreeMap<String, BTreeMap<i32, i64>>,
    /// The tables that it empties, and those in which it takes over from other connectors.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<KnownTable>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taken_over: Vec<KnownTable>,
}

impl Default for Ledger {
    fn default() -> Self {
        Self { v: VERSION, tables: Vec::new(), change: None }
    }
}

impl Ledger {
    pub(crate) async fn load(store: &dyn StateStore) -> Result<Self> {
        Self::parse(store.load(KEY).await?.as_deref())
    }

    /// Changes the stored ledger, and gives the result. A cluster's workers share it.
    pub(crate) async fn update(store: &dyn StateStore, change: impl Fn(&mut Self)) -> Result<Self> {
        loop {
            let stored = store.load(KEY).await?;
            let before = Self::parse(stored.as_deref())?;
            let mut ledger = before.clone();
            change(&mut ledger);
            if ledger == before {
                return Ok(ledger);
            }
            let text = serde_json::to_string(&ledger).expect("maps with simple keys serialize");
            fail_point!("known-tables.before-save");
            if store.swap(KEY, stored.as_deref(), text).await? {
                fail_point!("known-tables.after-save");
                return Ok(ledger);
            }
        }
    }

    /// Follows one worker's list from `before` to `now`, and keeps what others have added.
    pub(crate) fn list(&mut self, before: &[KnownTable], now: &[KnownTable]) {
        let (before, now): (BTreeSet<_>, BTreeSet<_>) =
            (before.iter().collect(), now.iter().collect());
        let kept =
            self.tables.iter().filter(|known| now.contains(known) || !before.contains(known));
        let all = now.iter().copied().chain(kept);
        let by_name: BTreeMap<_, _> =
            all.map(|known| ((&known.name, &known.branch), known)).collect();
        self.tables = by_name.into_values().cloned().collect();
    }

    fn parse(text: Option<&str>) -> Result<Self> {
        let parse =
            |text| parse_versioned(text, VERSION).map_err(|e| e.context("the known tables"));
        text.map_or_else(|| Ok(Self::default()), parse)
    }

    pub(crate) fn uuid(&self, table: &TableConfig) -> Option<Uuid> {
        let name = table.name.to_string();
        let known =
            self.tables.iter().find(|known| known.name == name && known.branch == table.branch);
        known.map(|known| known.uuid)
    }
}

impl KnownTable {
    pub(crate) fn new(table: &TableConfig, uuid: Uuid) -> Self {
        Self { name: table.name.to_string(), branch: table.branch.clone(), uuid }
    }
}

impl Order {
    pub(crate) fn new(epoch: u64, offsets: &Offsets, topic_ids: &TopicIds) -> Self {
        let mut starts = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (partition, &offset) in offsets {
            starts.entry(partition.topic.to_string()).or_default().insert(partition.index, offset);
        }
        let topic_ids = topic_ids.clone();
        let replaced = Vec::new();
        let taken_over = Vec::new();
        Self { epoch, is_pending: true, topic_ids, starts, replaced, taken_over }
    }

    pub(crate) fn starts(&self) -> Offsets {
        let by_topic = self.starts.iter().flat_map(|(topic, starts)| {
            starts
                .iter()
                .map(move |(&index, &offset)| (Partition::new(topic.as_str(), index), offset))
        });
        by_topic.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written_unchanged() {
        let sample = r#"{"v":1,"tables":[{"name":"a.b","branch":"main","uuid":"00000000-0000-4000-8000-000000000001"}],"change":{"epoch":1,"is-pending":false,"topic-ids":{"t":"A"},"starts":{"t":{"3":40}}}}"#;
        let ledger: Ledger = parse_versioned(sample, VERSION).unwrap();
        assert_eq!(ledger.change.as_ref().unwrap().starts(), [(Partition::new("t", 3), 40)].into());
        assert_eq!(serde_json::to_string(&ledger).unwrap(), sample);
    }

    #[test]
    fn a_pending_order_of_version_1_is_read_and_written_unchanged() {
        let sample = r#"{"v":1,"tables":[],"change":{"epoch":1,"is-pending":true,"topic-ids":{},"starts":{},"replaced":[{"name":"a.b","branch":"main","uuid":"00000000-0000-4000-8000-000000000001"}],"taken-over":[{"name":"a.c","branch":"audit","uuid":"00000000-0000-4000-8000-000000000002"}]}}"#;
        let ledger: Ledger = parse_versioned(sample, VERSION).unwrap();
        assert_eq!(serde_json::to_string(&ledger).unwrap(), sample);
    }
}
