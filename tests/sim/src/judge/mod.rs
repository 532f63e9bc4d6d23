//! The checks. They follow every commit, every floor and every deletion, as it happens.
//!
//! | Check | Holds |
//! |---|---|
//! | `rows` | A snapshot has just the rows that its offsets call for, and each as its record was |
//! | `keys` | No key has two rows |
//! | `offsets` | They never fall, except on an order |
//! | `floor` | No table lacks a record below it |
//! | `watermark` | It never falls, and no record before it is still to come |
//! | `letters` | A bad record has one dead letter by the time that a table passes it |
//! | `files` | No snapshot names a file that is gone |

mod avro;
mod files;
mod model;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use frazil_api::internal::Bookmark;
use iceberg::spec::{Operation, Snapshot, TableMetadata};
use serde_json::Value;

pub(crate) use self::avro::trust_avro_names;
use self::files::{Files, Row};
use self::model::{Model, checkpoint};
use crate::operator::Order;
use crate::plan::{DEAD_LETTERS, Message, TablePlan};
use crate::world::{Event, World, note, violate};

#[derive(Default)]
pub(crate) struct Judge {
    files: Files,
    /// By snapshot, its model and the files that it names.
    models: BTreeMap<i64, Model>,
    locations: BTreeMap<i64, BTreeSet<String>>,
    /// The partition and offset of each dead letter.
    letters: BTreeSet<(i32, i64)>,
    /// By id.
    pub messages: Vec<Message>,
    pub order: Option<Order>,
    /// By table.
    rollbacks: BTreeMap<String, Rollback>,
}

#[derive(Default)]
struct Rollback {
    /// Whether Frazil has yet to record it.
    is_news: bool,
    /// By a partition's own epoch and its index, the furthest that the table had got.
    reached: BTreeMap<(u64, i32), i64>,
}

impl Judge {
    pub(crate) fn note_rollback(&mut self, table: &str, from: &Snapshot) {
        let model = &self.models[&from.snapshot_id()];
        let rollback = self.rollbacks.entry(table.into()).or_default();
        rollback.is_news = true;
        for (&partition, &next) in &model.next {
            let reached =
                rollback.reached.entry((model.epoch_of(partition), partition)).or_default();
            *reached = next.max(*reached);
        }
    }

    pub(crate) fn has_unrecorded_rollback(&self, table: &str) -> bool {
        self.rollbacks.get(table).is_some_and(|rollback| rollback.is_news)
    }

    /// Whether a rollback has taken a record from the table, which Frazil may then have passed.
    fn has_undone(&self, table: &str, epoch: u64, partition: i32, offset: i64) -> bool {
        let reached =
            self.rollbacks.get(table).and_then(|own| own.reached.get(&(epoch, partition)));
        reached.is_some_and(|&reached| offset < reached)
    }

    pub(crate) fn has_ever_named(&self, location: &str) -> bool {
        self.locations.values().any(|all| all.contains(location))
    }

    pub(crate) fn locations(&self, snapshot: &Snapshot) -> &BTreeSet<String> {
        &self.locations[&snapshot.snapshot_id()]
    }

    pub(crate) fn epoch(&self, snapshot: &Snapshot) -> u64 {
        self.models[&snapshot.snapshot_id()].epoch
    }

    pub(crate) fn has_offsets(snapshot: &Snapshot) -> bool {
        checkpoint(snapshot).is_some()
    }
}

impl World {
    pub(crate) fn check_commit(&mut self, name: &str, before: &TableMetadata) {
        let after = self.tables[name].clone();
        if before.snapshots().any(|own| after.snapshot_by_id(own.snapshot_id()).is_none()) {
            note(Event::Expiry, format_args!("{name} keeps {}", after.snapshots().len()));
        }
        let Some(head) = after
            .current_snapshot()
            .filter(|head| before.snapshot_by_id(head.snapshot_id()).is_none())
        else {
            return;
        };
        let is_rewrite = head.summary().operation == Operation::Replace;
        let stored = checkpoint(head).unwrap_or_default();
        let event = if is_rewrite { Event::Compaction } else { Event::Snapshot };
        note(
            event,
            format_args!(
                "{name} #{} epoch {} {}",
                head.sequence_number(),
                stored["epoch"],
                stored["topics"]
            ),
        );

        let contents = self.judge.files.read(&self.files, head);
        self.judge.locations.insert(head.snapshot_id(), contents.locations);
        let Some(&table) = self.plan.tables.iter().find(|table| table.name == name) else {
            return self.check_letters(&contents.rows);
        };
        let model = self.model_of(head, table);
        self.check_rows(table, &model, &contents.rows);
        self.judge.models.insert(head.snapshot_id(), model);
        self.judge.rollbacks.entry(name.into()).and_modify(|own| own.is_news &= is_rewrite);
    }

    pub(crate) fn check_floor(&self, partition: i32, floor: &Bookmark) {
        let mark: Value = serde_json::from_str(&floor.note).expect("it is JSON");
        for &table in &self.plan.tables {
            let model = self.head_model(table);
            let mut awaited =
                self.never_had(table, &model).filter(|_| mark["epoch"] == model.epoch);
            if let Some((_, offset, _)) =
                awaited.find(|&(own, offset, _)| own == partition && offset < floor.offset)
            {
                violate(
                    "floor",
                    format_args!(
                        "it passes offset {offset} of partition {partition}, which {} lacks",
                        table.name
                    ),
                );
            }
        }
    }

    pub(crate) fn check_deletion(&self, location: &str) {
        let mut snapshots = self.tables.values().flat_map(|table| table.snapshots());
        if snapshots.any(|snapshot| self.judge.locations(snapshot).contains(location)) {
            violate("files", format_args!("{location} is deleted, but a snapshot names it"));
        }
    }

    /// What keeps the connector from having finished, if anything does.
    pub(crate) fn backlog(&self) -> Option<String> {
        let of_tables = self.plan.tables.iter().find_map(|&table| {
            let model = self.head_model(table);
            let (partition, offset, _) = model.awaited(table, &self.topic).next()?;
            Some(format!("{} lacks offset {offset} of partition {partition}", table.name))
        });
        let floor = |partition| self.floors.get(&partition).map_or(0, |floor| floor.offset);
        let lagging = self
            .topic
            .iter()
            .zip(0..)
            .find(|(log, partition)| floor(*partition) < log.len() as i64);
        of_tables.or(lagging
            .map(|(_, partition)| format!("the floor of partition {partition} is not at its end")))
    }

    /// The records that a table has yet to get for the first time.
    fn never_had<'a>(
        &'a self,
        table: TablePlan,
        model: &'a Model,
    ) -> impl Iterator<Item = (i32, i64, &'a Message)> {
        model.awaited(table, &self.topic).filter(move |&(partition, offset, _)| {
            !self.judge.has_undone(table.name, model.epoch_of(partition), partition, offset)
        })
    }

    fn head_model(&self, table: TablePlan) -> Model {
        let head = self.tables.get(table.name).and_then(|metadata| metadata.current_snapshot_id());
        head.map(|head| self.judge.models[&head].clone()).unwrap_or_default()
    }

    fn model_of(&self, snapshot: &Snapshot, table: TablePlan) -> Model {
        let Judge { models, order, letters, .. } = &self.judge;
        let mut model =
            snapshot.parent_snapshot_id().map(|parent| models[&parent].clone()).unwrap_or_default();
        let passed = checkpoint(snapshot).map(|stored| model.advance(&stored, order.as_ref()));
        for (partition, offset) in passed.unwrap_or_default() {
            match &self.topic[partition as usize][offset as usize] {
                Some(message) if table.gets(message) => {
                    model.apply(message, table.is_keyed, self.plan.has_versions)
                }
                Some(Message { fields: None, .. }) if !letters.contains(&(partition, offset)) => {
                    violate(
                        "letters",
                        format_args!(
                            "{} passes offset {offset} of partition {partition}, which has none",
                            table.name
                        ),
                    )
                }
                _ => {}
            }
        }

        let Some(text) = snapshot.summary().additional_properties.get("frazil.watermark") else {
            return model;
        };
        let time_ms =
            chrono::DateTime::parse_from_rfc3339(text).expect("it is a time").timestamp_millis();
        if model.watermark_ms.replace(time_ms) > Some(time_ms) {
            violate("watermark", format_args!("that of {} falls to {text}", table.name));
        }
        if let Some((partition, offset, _)) = self
            .never_had(table, &model)
            .find(|(.., message)| model.epoch == 0 && message.time_ms < time_ms)
        {
            violate(
                "watermark",
                format_args!(
                    "that of {} passes offset {offset} of partition {partition}",
                    table.name
                ),
            );
        }
        model
    }

    fn check_rows(
        &self,
        TablePlan { name, is_keyed, .. }: TablePlan,
        model: &Model,
        rows: &[Arc<Row>],
    ) {
        let mut keys = BTreeSet::new();
        if let Some(row) = rows.iter().find(|row| is_keyed && !keys.insert(&row["key"])) {
            violate("keys", format_args!("{name} has key {} twice", row["key"]));
        }
        let mut ids: Vec<u64> =
            rows.iter().map(|row| row["id"].parse().expect("it is a number")).collect();
        for (row, &id) in rows.iter().zip(&ids) {
            let fields = self.judge.messages[id as usize].fields.iter().flatten();
            let fields =
                fields.map(|(name, value)| (name.clone(), value.to_string().replace('"', "")));
            // Compaction gives the rows of a v3 table their lineage.
            if !fields
                .collect::<Row>()
                .iter()
                .eq(row.iter().filter(|(name, _)| !name.starts_with('_')))
            {
                violate("rows", format_args!("{name} has {row:?}, which is not as its record"));
            }
        }
        ids.sort_unstable();
        let expected = model.ids();
        if ids != expected {
            let count = |all: &[u64], id: &u64| all.iter().filter(|&own| own == id).count();
            let beyond = |a: &[u64], b: &[u64]| {
                Vec::from_iter(a.iter().filter(|id| count(a, id) > count(b, id)).copied())
            };
            violate(
                "rows",
                format_args!(
                    "{name} lacks the ids {:?}, and has too many of {:?}",
                    beyond(&expected, &ids),
                    beyond(&ids, &expected)
                ),
            );
        }
    }

    fn check_letters(&mut self, rows: &[Arc<Row>]) {
        let position =
            |row: &Arc<Row>| Some((row["partition"].parse().ok()?, row["offset"].parse().ok()?));
        let letters: BTreeSet<(i32, i64)> = rows.iter().filter_map(position).collect();
        let is_good = |&(partition, offset): &(i32, i64)| {
            self.topic[partition as usize][offset as usize]
                .as_ref()
                .is_none_or(|own| own.fields.is_some())
        };
        if letters.len() < rows.len()
            || !letters.is_superset(&self.judge.letters)
            || letters.iter().any(is_good)
        {
            violate(
                "letters",
                format_args!(
                    "{DEAD_LETTERS} has doubled, lost or made up one: {letters:?} in {} rows",
                    rows.len()
                ),
            );
        }
        self.judge.letters = letters;
    }
}
