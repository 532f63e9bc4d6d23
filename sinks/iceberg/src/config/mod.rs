//! The sink's settings, checked without any I/O.

mod catalog;
mod existing;
mod keyed;
mod keys;
mod maintenance;
mod names;
mod options;
mod partition_by;
mod routing;
mod sort_by;
mod spill;
mod spread;
mod watermark;

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;
use std::time::Duration;

use frazil_api::internal::REPARTITION_DRAIN;
use frazil_api::{Key, Refused, Settings};
use frazil_iceberg_table::data::WriteProperties;
use iceberg::TableIdent;
use parking_lot::Mutex;

pub(crate) use self::catalog::catalog;
pub(crate) use self::existing::Existing;
use self::existing::TakeoverConfig;
pub(crate) use self::keyed::{DEBEZIUM_PLACEHOLDER, Input, Keyed, OnTruncate};
pub(crate) use self::keys::KEYS;
use self::keys::*;
use self::maintenance::MaintenanceConfig;
pub(crate) use self::names::{derived_name, table_name};
pub(crate) use self::options::TableConfig;
use self::options::TableOptions;
pub(crate) use self::partition_by::{PartitionBy, field_name};
pub(crate) use self::routing::{Routing, Segment, Template};
pub(crate) use self::sort_by::SortBy;
pub(crate) use self::spill::spilling;
pub(crate) use self::spread::Spread;
use crate::schema::Rules;

pub(crate) const APACHE_CLASS: &str = "org.apache.iceberg.connect.IcebergSinkConnector";
pub(crate) const TABULAR_CLASS: &str = "io.tabular.iceberg.connect.IcebergSinkConnector";
const MAX_INTERVAL_MS: u64 = 7 * 24 * 3600 * 1000;

pub(crate) struct SinkConfig {
    pub routing: Routing,
    pub options: TableOptions,
    /// Whether all tables with keys get records that say so when a row is deleted.
    pub has_only_delete_events: bool,
    /// Whether the source reads the repartition topic alone.
    pub is_draining: bool,
    pub max_tables: usize,
    retired: Vec<String>,
    pub dead_letter_table: Option<TableIdent>,
    pub auto_create: bool,
    pub evolve_spec: bool,
    pub rules: Rules,
    pub create_properties: HashMap<String, String>,
    pub write_properties: HashMap<String, String>,
    pub commit_interval: Duration,
    pub commit_bytes: Option<u64>,
    pub maintenance: MaintenanceConfig,
    pub existing_rows: Existing,
    pub takeover: TakeoverConfig,
}

impl SinkConfig {
    pub(crate) fn read(settings: &Settings) -> Result<Self, Refused> {
        let class = settings.text(&foreign("connector.class")).unwrap_or_default();
        let is_apache = is_apache(class);
        let of_class = |key: Key| if is_apache { with_apache_default(key) } else { key };

        let foreign_keys = check_foreign_keys(settings);
        let routing = Routing::read(settings);
        let listed = routing.as_ref().ok().and_then(Routing::listed);
        let dead_letter_table =
            settings.parse(&DEAD_LETTER_TABLE, |text| match table_name(text)? {
                name if listed.iter().flatten().any(|listed| *listed == name) => Err(format!(
                    "{name} is in iceberg.tables; dead letters need a table of their own"
                )),
                name => Ok(name),
            });
        let of_letters = dead_letter_table.clone().ok().flatten();
        let all = listed.map(|listed| listed.into_iter().chain(of_letters).collect::<Vec<_>>());
        let options = TableOptions::read(settings, all.as_deref());
        let max_tables = settings.number(&MAX_TABLES, 1..=1_000_000);
        let auto_create = settings.boolean(&of_class(AUTO_CREATE));
        let rules = rules(settings, &of_class(EVOLVE_SCHEMA));
        let interval_ms = settings.number(&of_class(COMMIT_INTERVAL), 1..=MAX_INTERVAL_MS);
        let commit_interval = interval_ms.map(Duration::from_millis);
        let commit_bytes = maintenance::optional(settings, &COMMIT_BYTES, 1..=1 << 50);
        let maintenance = MaintenanceConfig::read(settings, commit_interval.unwrap_or_default());
        let create_properties = properties(settings, &AUTO_CREATE_PROPS);
        let write_properties = properties(settings, &WRITE_PROPS);
        let existing_rows = Existing::read(settings);
        let takeover = TakeoverConfig::read(settings, class == TABULAR_CLASS);
        let retired = settings.list(&RETIRED);
        if all.is_some() && !retired.is_empty() {
            return Err(
                settings.refuse(RETIRED.name, "remove the table from iceberg.tables instead")
            );
        }
        let options = options?;
        let create_properties = create_properties?;
        let is_v1 = create_properties.get("format-version").is_some_and(|version| version == "1");
        if is_v1 && options.all_keyed().next().is_some() {
            let key = AUTO_CREATE_PROPS.fill("format-version");
            return Err(settings.refuse(&key, "upserts need deletes, so it must be 2 or 3"));
        }
        foreign_keys?;
        let has_only_delete_events = options.all_keyed().all(|keyed| keyed.input != Input::Rows);
        Ok(Self {
            routing: routing?,
            has_only_delete_events,
            // The source refuses any other word, and a config names each mistake once.
            is_draining: settings
                .text(&REPARTITION_DRAIN)
                .is_some_and(|on| on.eq_ignore_ascii_case("true")),
            options,
            max_tables: max_tables? as usize,
            retired: retired.into_iter().map(Into::into).collect(),
            dead_letter_table: dead_letter_table?,
            auto_create: auto_create?,
            evolve_spec: !is_apache,
            rules: rules?,
            create_properties,
            write_properties: write_properties?,
            commit_interval: commit_interval?,
            commit_bytes: commit_bytes?,
            maintenance: maintenance?,
            existing_rows: existing_rows?,
            takeover: takeover?,
        })
    }

    pub(crate) fn is_retired(&self, table: &TableIdent) -> bool {
        self.retired.iter().any(|pattern| names::selects(pattern, table))
    }
}

fn rules(settings: &Settings, evolve: &Key) -> Result<Rules, Refused> {
    let [evolve, drop_unused, ignore_case, force_optional] =
        [evolve, &DROP_UNUSED, &IGNORE_CASE, &FORCE_OPTIONAL].map(|key| settings.boolean(key));
    let new_column = settings.choice(&ON_INCOMPATIBLE, &[("reject", false), ("new-column", true)]);
    if drop_unused? && !evolve? {
        let needs = format!("needs {}=true", EVOLVE_SCHEMA.name);
        return Err(settings.refuse(DROP_UNUSED.name, needs));
    }
    Ok(Rules {
        evolve: evolve?,
        drop_unused: drop_unused?,
        ignore_case: ignore_case?,
        force_optional: force_optional?,
        new_column: new_column?,
    })
}

/// This covers the Tabular sink, and the short forms that Connect takes.
fn is_apache(class: &str) -> bool {
    class.contains("IcebergSink")
}

fn with_apache_default(key: Key) -> Key {
    let defaults = [(AUTO_CREATE, "false"), (EVOLVE_SCHEMA, "false"), (COMMIT_INTERVAL, "300000")];
    defaults.iter().find(|(own, _)| own.name == key.name).map_or(key, |(_, value)| key.or(value))
}

pub(crate) fn keys_under(class: &str) -> &'static [Key] {
    static OF_APACHE: LazyLock<Vec<Key>> =
        LazyLock::new(|| KEYS.iter().copied().map(with_apache_default).collect());
    if is_apache(class) { &OF_APACHE } else { &KEYS }
}

/// Whether this is the first time that a key is seen, since a form may validate at every keystroke.
fn is_news(name: &str) -> bool {
    static SEEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut seen = SEEN.lock();
    seen.len() < 1000 && seen.insert(name.to_owned())
}

fn check_foreign_keys(settings: &Settings) -> Result<(), Refused> {
    let mut result = settings.refuse_unknown("iceberg.", &[&KEYS, IGNORED, UNSUPPORTED].concat());
    for (name, value) in settings.entries() {
        let is_in = |keys: &[Key]| keys.iter().any(|key| key.capture(name).is_some());
        if is_in(IGNORED) && !is_in(&KEYS) {
            if is_news(name) {
                tracing::info!("{name} has no job in Frazil and is ignored");
            }
        } else if is_in(UNSUPPORTED) && !value.is_empty() && !value.eq_ignore_ascii_case("false") {
            result = Err(settings.refuse(name, "is not supported by this version; remove it"));
        }
    }
    result
}

fn properties(settings: &Settings, key: &Key) -> Result<HashMap<String, String>, Refused> {
    let all: HashMap<String, String> =
        settings.each(key).map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let mut result = Ok(());
    for (name, value) in &all {
        let problem = match WriteProperties::parse(&[(name.clone(), value.clone())].into()) {
            Err(error) => error.to_string(),
            _ if name == "format-version" && !["1", "2", "3"].contains(&value.as_str()) => {
                "must be 1, 2 or 3".to_owned()
            }
            _ if name == "write.format.default" && !value.eq_ignore_ascii_case("parquet") => {
                "only parquet is written".to_owned()
            }
            _ => continue,
        };
        result = Err(settings.refuse(&key.fill(name), problem));
    }
    result.map(|()| all)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn read(entries: &[(&str, &str)]) -> Result<SinkConfig, Vec<String>> {
        let settings =
            Settings::new(entries.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect());
        SinkConfig::read(&settings)
            .map_err(|_| settings.errors().into_iter().map(|e| e.key).collect())
    }

    #[test]
    fn the_most_specific_pattern_wins() {
        let config = read(&[
            ("iceberg.tables", "a.one, a.two, a.three, b.four"),
            ("iceberg.tables.default-commit-branch", "default"),
            ("iceberg.table.a.*.commit-branch", "namespace"),
            ("iceberg.table.a.t*o.commit-branch", "longer"),
            ("iceberg.table.one.commit-branch", "exact"),
        ]);
        let config = config.unwrap();
        let tables = config.routing.listed().unwrap().into_iter();
        let branches: Vec<_> = tables.map(|name| config.options.of(name, None).branch).collect();
        assert_eq!(branches, ["exact", "namespace", "longer", "default"]);
    }

    #[test]
    fn the_apache_class_keeps_its_defaults() {
        let config = read(&[("connector.class", APACHE_CLASS), ("iceberg.tables", "a.b")]).unwrap();
        assert!(!config.auto_create && !config.rules.evolve && !config.evolve_spec);
        assert_eq!(config.commit_interval, Duration::from_secs(300));
    }

    #[test]
    fn no_setting_is_silently_left_unapplied() {
        let wrong = [
            ("iceberg.table.a.c.id-columns", "id"),
            ("iceberg.tables.auto-create-props.format-version", "9"),
            ("iceberg.tables.default-partition-by", "week(at)"),
            ("iceberg.tables.upsert-mode-enabled", "yes"),
            ("iceberg.tabels", "a.b"),
        ];
        let right = [("iceberg.tables", "a.b"), ("iceberg.control.topic", "control")];
        let named = BTreeSet::from_iter(read(&[&wrong[..], &right].concat()).err().unwrap());
        assert_eq!(named, wrong.map(|(key, _)| key.to_owned()).into());
    }
}
