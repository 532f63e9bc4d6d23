//! What a snapshot must hold, worked out from its parent, its offsets and the topic alone.

use std::collections::BTreeMap;

use iceberg::spec::Snapshot;
use serde_json::Value;

use crate::operator::Order;
use crate::plan::{CONNECTOR, Message, TOPIC, TablePlan};
use crate::world::{Topic, violate};

#[derive(Clone, Default)]
pub(super) struct Model {
    pub epoch: u64,
    pub next: BTreeMap<i32, i64>,
    /// By partition, the last epoch whose order has moved it.
    moves: BTreeMap<i32, u64>,
    /// The id of each row of a table without keys.
    appended: Vec<u64>,
    /// By key, its version, and the id of its row unless that is deleted.
    keys: BTreeMap<u64, (u64, Option<u64>)>,
    pub watermark_ms: Option<i64>,
}

/// The connector's offsets in a snapshot's summary.
pub(super) fn checkpoint(snapshot: &Snapshot) -> Option<Value> {
    let text =
        snapshot.summary().additional_properties.get(&format!("frazil.offsets.{CONNECTOR}"))?;
    Some(serde_json::from_str(text).expect("it is JSON"))
}

impl Model {
    /// Moves on to a checkpoint. Gives the partition and offset of each record that is passed.
    pub(super) fn advance(&mut self, checkpoint: &Value, order: Option<&Order>) -> Vec<(i32, i64)> {
        let next: BTreeMap<i32, i64> =
            serde_json::from_value(checkpoint["topics"][TOPIC]["next"].clone()).unwrap_or_default();
        let epoch = checkpoint["epoch"].as_u64().expect("it has an epoch");
        if epoch != self.epoch {
            let order = order.filter(|_| epoch > self.epoch).unwrap_or_else(|| {
                violate(
                    "offsets",
                    format_args!("the epoch goes from {} to {epoch} without an order", self.epoch),
                )
            });
            if order.is_reset {
                (self.appended, self.keys) = Default::default();
            }
            (self.epoch, self.watermark_ms) = (epoch, None);
            self.next.extend(&order.starts);
            self.moves.extend(order.starts.keys().map(|&partition| (partition, epoch)));
        }
        if let Some((partition, at)) =
            self.next.iter().find(|(partition, at)| next.get(partition) < Some(at))
        {
            violate(
                "offsets",
                format_args!("partition {partition} falls from {at} in {checkpoint}"),
            );
        }
        let passed = next.iter().flat_map(|(&partition, &end)| {
            (self.next(partition)..end).map(move |at| (partition, at))
        });
        let passed = passed.collect();
        self.next = next;
        passed
    }

    pub(super) fn next(&self, partition: i32) -> i64 {
        self.next.get(&partition).copied().unwrap_or(0)
    }

    /// The epoch since which a partition's offsets have been left alone.
    pub(super) fn epoch_of(&self, partition: i32) -> u64 {
        self.moves.get(&partition).copied().unwrap_or(0)
    }

    pub(super) fn apply(&mut self, message: &Message, is_keyed: bool, has_versions: bool) {
        if !is_keyed {
            return self.appended.push(message.id);
        }
        let (version, id) = self.keys.entry(message.key).or_default();
        if !has_versions || message.version >= *version {
            (*version, *id) = (message.version, (!message.is_delete).then_some(message.id));
        }
    }

    /// The ids of its rows, in order.
    pub(super) fn ids(&self) -> Vec<u64> {
        let mut ids: Vec<u64> = self
            .keys
            .values()
            .filter_map(|(_, id)| *id)
            .chain(self.appended.iter().copied())
            .collect();
        ids.sort_unstable();
        ids
    }

    /// The records for the table that it has yet to get, each with its partition and offset.
    pub(super) fn awaited<'a>(
        &'a self,
        table: TablePlan,
        topic: &'a Topic,
    ) -> impl Iterator<Item = (i32, i64, &'a Message)> {
        let all = topic.iter().zip(0..).flat_map(|(log, partition)| {
            let rest = log.iter().zip(0..).skip(self.next(partition) as usize);
            rest.filter_map(move |(message, offset)| Some((partition, offset, message.as_ref()?)))
        });
        all.filter(move |(.., message)| table.gets(message))
    }
}
