//! A worker's copy of the cluster's configs and durable state, and its compare-and-swap.
//!
//! A writer numbers its record one above the revision that it has seen. Every reader takes a record
//! only if its revision is above the current one, so of two that race, the first in the journal
//! wins everywhere. Each record has a key of its own, or compaction would keep the loser.

use std::collections::BTreeMap;
use std::sync::Arc;

use frazil_api::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;
use uuid::Uuid;

use super::tail::{Contents, Kind, Label, Tail};
use crate::order::Order;

/// No real history is longer, so a record beyond it cannot block all later ones.
const MAX_REVISION: u64 = 1 << 53;

/// What a cluster stores under a name.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(crate) enum Item {
    Connector(Order),
    /// A connector's durable state.
    State(BTreeMap<String, String>),
    /// A logger's level.
    Logger(String),
}

impl Item {
    fn kind(&self) -> Kind {
        match self {
            Self::Connector(_) => Kind::Connector,
            Self::State(_) => Kind::State,
            Self::Logger(_) => Kind::Logger,
        }
    }
}

#[derive(Default)]
pub(super) struct Entries {
    all: BTreeMap<(Kind, String), Entry>,
    /// This worker's records that are under way, with whether each has won.
    awaited: BTreeMap<Uuid, bool>,
}

#[derive(Default)]
struct Entry {
    revision: u64,
    /// Missing once it is deleted. The revision stays, so that no old record can come back.
    item: Option<Item>,
    /// The winner's key.
    label: Option<Label>,
    /// The keys of its records that no longer count, and that nobody has removed yet.
    litter: Vec<Label>,
}

impl Contents for Entries {
    fn apply(&mut self, label: Label, value: Option<Value>) -> Result<(), String> {
        let name = (label.kind, label.name.clone());
        let Some(value) = value else {
            self.all.entry(name).and_modify(|entry| entry.litter.retain(|old| *old != label));
            return Ok(());
        };
        let item = match label.kind {
            _ if value.is_null() => Ok(None),
            Kind::Connector => Order::deserialize(value).map(|own| Some(Item::Connector(own))),
            Kind::State => Deserialize::deserialize(value).map(|own| Some(Item::State(own))),
            Kind::Logger => String::deserialize(value).map(|own| Some(Item::Logger(own))),
            Kind::Cluster | Kind::Worker => return Err("it belongs in another topic".into()),
        };
        let item =
            item.map_err(|_| format!("its value for {:?} has the wrong shape", label.name))?;
        let revision = label.revision.filter(|revision| *revision <= MAX_REVISION);
        let revision = revision.ok_or("it has no usable revision")?;
        let entry = self.all.entry(name).or_default();
        if revision <= entry.revision {
            // Removing a copy of the winner would remove the winner.
            entry.litter.extend(Some(label).filter(|label| entry.label.as_ref() != Some(label)));
            return Ok(());
        }
        label.id.and_then(|id| self.awaited.get_mut(&id)).into_iter().for_each(|won| *won = true);
        entry.litter.extend(entry.label.replace(label));
        (entry.revision, entry.item) = (revision, item);
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) struct Replica(pub(super) Arc<Tail<Entries>>);

impl Replica {
    pub(super) fn new(tail: Arc<Tail<Entries>>) -> Self {
        Self(tail)
    }

    pub(crate) async fn catch_up(&self) -> Result<()> {
        self.0.catch_up().await
    }

    /// It changes whenever records have been read.
    pub(crate) fn position(&self) -> watch::Receiver<Result<i64>> {
        self.0.position()
    }

    pub(crate) fn unreadable(&self) -> u64 {
        self.0.read().unreadable
    }

    pub(crate) fn orders(&self) -> BTreeMap<String, Order> {
        self.collect(|entry| match &entry.item {
            Some(Item::Connector(order)) => Some(order.clone()),
            _ => None,
        })
    }

    /// Each level that was set for the whole cluster, with its revision.
    pub(crate) fn loggers(&self) -> BTreeMap<String, (u64, String)> {
        self.collect(|entry| match &entry.item {
            Some(Item::Logger(level)) => Some((entry.revision, level.clone())),
            _ => None,
        })
    }

    pub(crate) fn order(&self, name: &str) -> Option<Order> {
        match self.current(Kind::Connector, name).1? {
            Item::Connector(order) => Some(order),
            _ => None,
        }
    }

    pub(crate) fn state(&self, connector: &str) -> Option<BTreeMap<String, String>> {
        match self.current(Kind::State, connector).1? {
            Item::State(state) => Some(state),
            _ => None,
        }
    }

    /// Replaces or deletes an item, provided that it is still `old`, and tells whether it was.
    pub(crate) async fn swap(
        &self,
        name: &str,
        old: Option<Item>,
        new: Option<Item>,
    ) -> Result<bool> {
        let Some(kind) = new.as_ref().or(old.as_ref()).map(Item::kind) else { return Ok(true) };
        let (revision, current) = self.current(kind, name);
        if current != old {
            return Ok(false);
        }
        if revision >= MAX_REVISION {
            return Err(Error::fatal(format!(
                "{name:?} has run out of revisions; use another name"
            )));
        }
        let label = Label::unique(kind, name, revision + 1);
        let id = label.id.unwrap_or_default();
        self.0.read().contents.awaited.insert(id, false);
        let written = self.0.write(&label, &new).await;
        let has_won = self.0.read().contents.awaited.remove(&id) == Some(true);
        written.map_err(|error| error.context("the change may yet take effect, as a whole"))?;
        self.sweep((kind, name.to_owned()));
        Ok(has_won)
    }

    fn current(&self, kind: Kind, name: &str) -> (u64, Option<Item>) {
        let read = self.0.read();
        let entry = read.contents.all.get(&(kind, name.to_owned()));
        entry.map(|entry| (entry.revision, entry.item.clone())).unwrap_or_default()
    }

    fn collect<T>(&self, pick: impl Fn(&Entry) -> Option<T>) -> BTreeMap<String, T> {
        let read = self.0.read();
        let all = read.contents.all.iter();
        all.filter_map(|((_, name), entry)| Some((name.clone(), pick(entry)?))).collect()
    }

    /// What is not removed now stays litter, for the next writer.
    fn sweep(&self, name: (Kind, String)) {
        let litter = self.0.read().contents.all.get(&name).map(|entry| entry.litter.clone());
        let tail = self.0.clone();
        tokio::spawn(async move {
            for label in litter.unwrap_or_default() {
                tail.remove(&label).await.ok()?;
            }
            Some(())
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn winner(records: &[(&Label, Option<Value>)]) -> (Option<Item>, usize) {
        let mut entries = Entries::default();
        for (label, value) in records {
            entries.apply((*label).clone(), value.clone()).unwrap();
        }
        let entry = entries.all.into_values().next().unwrap();
        (entry.item, entry.litter.len())
    }

    #[test]
    fn the_first_record_of_the_highest_revision_wins_whatever_compaction_has_removed() {
        let [first, second, rival, late] =
            [1, 2, 2, 1].map(|n| Label::unique(Kind::Logger, "a", n));
        let all = [
            (&first, Some(json!("first"))),
            (&second, Some(json!("second"))),
            (&rival, Some(json!("rival"))),
            (&late, Some(json!("late"))),
            (&first, None),
        ];
        for compacted in [&all[..], &all[1..]] {
            assert_eq!(winner(compacted), (Some(Item::Logger("second".into())), 2));
        }
    }

    #[test]
    fn a_deleted_item_does_not_come_back() {
        let [deleted, late] = [2, 2].map(|n| Label::unique(Kind::Logger, "a", n));
        assert_eq!(winner(&[(&deleted, Some(Value::Null)), (&late, Some(json!("late")))]).0, None);
    }
}
