//! What a seed asks of Frazil: its connector, its workers and its records.

use std::time::Duration;

use frazil_api::Config;
use rand::seq::IndexedRandom;
use rand::{random_bool, random_range};
use serde_json::{Map, Value, json};

pub(crate) const CONNECTOR: &str = "c";
pub(crate) const TOPIC: &str = "t";
pub(crate) const NAMESPACE: &str = "lake";
pub(crate) const DEAD_LETTERS: &str = "letters";
/// Over four times the longest freeze, as Frazil assumes.
pub(crate) const ORPHAN_AGE: Duration = Duration::from_secs(16);
const LONG_SEED_EVERY: u64 = 33;
const KINDS: [&str; 2] = ["a", "b"];
const KEYS_PER_PARTITION: u64 = 4;

#[derive(Debug)]
pub(crate) struct Plan {
    pub workers: usize,
    pub partitions: usize,
    pub is_cluster: bool,
    pub tables: Vec<TablePlan>,
    /// If so, a key's records go to any partition.
    pub has_versions: bool,
    pub has_dead_letters: bool,
    /// The share of requests that fail while faults last.
    pub bad_luck: f64,
    /// Whether they last until files are old enough to be orphans.
    is_long: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct TablePlan {
    pub name: &'static str,
    /// The only kind of records that it gets, if it does not get all.
    pub kind: Option<&'static str>,
    pub is_keyed: bool,
}

/// A record of the topic.
#[derive(Clone)]
pub(crate) struct Message {
    pub id: u64,
    pub time_ms: i64,
    pub key: u64,
    pub version: u64,
    pub is_delete: bool,
    /// None if its bytes are no JSON.
    pub fields: Option<Map<String, Value>>,
    pub bytes: Vec<u8>,
}

impl TablePlan {
    pub(crate) fn gets(&self, message: &Message) -> bool {
        message
            .fields
            .as_ref()
            .is_some_and(|fields| self.kind.is_none_or(|kind| fields["kind"] == kind))
    }
}

impl Plan {
    pub(crate) fn draw(seed: u64) -> Self {
        let log = TablePlan { name: "log", kind: None, is_keyed: false };
        let mirror = TablePlan { name: "mirror", kind: None, is_keyed: true };
        let routed = KINDS.map(|kind| TablePlan { name: kind, kind: Some(kind), is_keyed: false });
        Self {
            workers: random_range(2..=3),
            partitions: random_range(1..=4),
            is_cluster: random_bool(0.5),
            tables: any(&[vec![log], vec![mirror], vec![log, mirror], routed.into()]),
            has_versions: random_bool(0.5),
            has_dead_letters: random_bool(0.3),
            bad_luck: any(&[0.0, 0.03, 0.1, 0.25]),
            is_long: seed % LONG_SEED_EVERY == 1,
        }
    }

    pub(crate) fn faults_last(&self) -> Duration {
        if self.is_long { 2 * ORPHAN_AGE } else { Duration::from_secs(7) }
    }

    pub(crate) fn config(&self) -> Config {
        let mut config = Config::new();
        let mut set = |key: &str, value: &str| _ = config.insert(key.into(), value.into());
        set("connector.class", "iceberg");
        set("tasks.max", any(&["2", "3", "4"]));
        set("value.converter.schemas.enable", "false");
        set("iceberg.control.commit.interval-ms", any(&["300", "600"]));
        set("iceberg.tables.auto-create-props.format-version", any(&["2", "2", "3"]));
        // Setting up zstd for each tiny file would only make a seed longer.
        set("iceberg.tables.write-props.write.parquet.compression-codec", "uncompressed");
        set("iceberg.tables.default-partition-by", any(&["", "", "kind", "bucket(key, 2)"]));
        set("iceberg.tables.default-sort-by", any(&["", "", "key"]));
        set("iceberg.tables.default-watermark-idle-ms", "1000");
        set("iceberg.maintenance.enabled", &(self.is_long || random_bool(0.67)).to_string());
        set("iceberg.maintenance.interval-ms", any(&["400", "1500"]));
        set("iceberg.maintenance.quiet-ms", any(&["0", "60000"]));
        set("iceberg.maintenance.cpu-percent", "100");
        set("iceberg.maintenance.snapshot-max-age-ms", any(&["0", "2000"]));
        set("iceberg.maintenance.snapshot-min-keep", any(&["1", "4"]));
        set("iceberg.maintenance.orphan-min-age-ms", &ORPHAN_AGE.as_millis().to_string());
        set("iceberg.maintenance.delete-orphans", "true");
        if self.has_dead_letters {
            set("errors.tolerance", "all");
            set("errors.deadletterqueue.table.name", &format!("{NAMESPACE}.{DEAD_LETTERS}"));
        }
        let is_routed = self.tables[0].kind.is_some();
        // Only in a cluster does every worker hear of the tables that records name.
        if is_routed && self.is_cluster && random_bool(0.5) {
            set("iceberg.tables.name-pattern", &format!("{NAMESPACE}.{{field:kind}}"));
            return config;
        }
        let names = self.tables.iter().map(|table| format!("{NAMESPACE}.{}", table.name));
        set("iceberg.tables", &names.collect::<Vec<_>>().join(","));
        for TablePlan { name, kind, is_keyed } in &self.tables {
            let option = |option| format!("iceberg.table.{NAMESPACE}.{name}.{option}");
            if let Some(kind) = kind {
                set("iceberg.tables.route-field", "kind");
                set(&option("route-regex"), kind);
            }
            if *is_keyed {
                set(&option("id-columns"), "key");
                set(&option("cdc-field"), "op");
                set(&option("version-column"), if self.has_versions { "version" } else { "" });
            }
        }
        config
    }

    /// The next record of a partition. Now and then one has a field that none had before.
    pub(crate) fn message(&self, id: u64, partition: usize) -> Message {
        let home = if self.has_versions { random_range(0..self.partitions) } else { partition };
        let key = home as u64 * KEYS_PER_PARTITION + random_range(0..KEYS_PER_PARTITION);
        let version = (id + random_range(0..20)) * 100_000 + id;
        let is_delete = random_bool(0.2);
        let op = if is_delete { "d" } else { "u" };
        let mut value =
            json!({"id": id, "key": key, "kind": any(&KINDS), "op": op, "version": version});
        if random_bool(0.03) {
            value[format!("field_{}", id / 50)] = id.into();
        }
        let fields =
            value.as_object().cloned().filter(|_| !(self.has_dead_letters && random_bool(0.05)));
        let bytes = if fields.is_some() { value.to_string().into() } else { b"{".to_vec() };
        Message {
            id,
            time_ms: chrono::Utc::now().timestamp_millis(),
            key,
            version,
            is_delete,
            fields,
            bytes,
        }
    }
}

pub(crate) fn any<T: Clone>(choices: &[T]) -> T {
    choices.choose(&mut rand::rng()).expect("there is a choice").clone()
}
