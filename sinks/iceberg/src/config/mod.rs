//! The sink's settings, checked without any I/O.

mod catalog;
mod keys;
mod partition_by;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use frazil_api::{Key, Refused, Settings};
use frazil_iceberg_table::data::WriteProperties;
use iceberg::TableIdent;
use iceberg::spec::MAIN_BRANCH;

pub(crate) use self::catalog::catalog;
pub(crate) use self::keys::KEYS;
use self::keys::*;
pub(crate) use self::partition_by::PartitionBy;

pub(crate) const APACHE_CLASS: &str = "org.apache.iceberg.connect.IcebergSinkConnector";
const MAX_INTERVAL_MS: u64 = 7 * 24 * 3600 * 1000;

pub(crate) struct SinkConfig {
    pub tables: Vec<TableConfig>,
    pub auto_create: bool,
    pub evolve_schema: bool,
    pub create_properties: HashMap<String, String>,
    pub write_properties: HashMap<String, String>,
    pub commit_interval: Duration,
}

#[derive(Clone)]
pub(crate) struct TableConfig {
    pub name: TableIdent,
    pub branch: String,
    pub partition_by: PartitionBy,
    pub id_columns: Vec<String>,
}

impl SinkConfig {
    pub(crate) fn read(settings: &Settings) -> Result<Self, Refused> {
        let is_apache = settings.entries().any(|entry| entry == ("connector.class", APACHE_CLASS));
        let or_apache = |key: Key, default| if is_apache { key.or(default) } else { key };

        let foreign_keys = check_foreign_keys(settings);
        let tables = tables(settings);
        let auto_create = settings.boolean(&or_apache(AUTO_CREATE, "false"));
        let evolve_schema = settings.boolean(&or_apache(EVOLVE_SCHEMA, "false"));
        let interval_ms =
            settings.number(&or_apache(COMMIT_INTERVAL, "300000"), 1..=MAX_INTERVAL_MS);
        let create_properties = properties(settings, &AUTO_CREATE_PROPS);
        let write_properties = properties(settings, &WRITE_PROPS);
        foreign_keys?;
        Ok(Self {
            tables: tables?,
            auto_create: auto_create?,
            evolve_schema: evolve_schema?,
            create_properties: create_properties?,
            write_properties: write_properties?,
            commit_interval: Duration::from_millis(interval_ms?),
        })
    }
}

fn check_foreign_keys(settings: &Settings) -> Result<(), Refused> {
    let mut result = settings.refuse_unknown("iceberg.", &[KEYS, IGNORED, UNSUPPORTED].concat());
    for (name, value) in settings.entries() {
        let is_in = |keys: &[Key]| keys.iter().any(|key| key.capture(name).is_some());
        if is_in(IGNORED) {
            tracing::info!("{name} has no job in Frazil and is ignored");
        } else if is_in(UNSUPPORTED) && !value.is_empty() && !value.eq_ignore_ascii_case("false") {
            result = Err(settings.refuse(name, "is not supported by this version; remove it"));
        }
    }
    result
}

fn tables(settings: &Settings) -> Result<Vec<TableConfig>, Refused> {
    let names = table_names(settings);
    let listed = names.as_deref().ok();
    let partition_by = TableValues::read(settings, &PARTITION_BY, listed, PartitionBy::parse);
    let branch = TableValues::read(settings, &COMMIT_BRANCH, listed, |text| Ok(text.to_owned()));
    let id_columns = TableValues::read(settings, &ID_COLUMNS, listed, |text| {
        Ok(text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(Into::into).collect())
    });
    let (partition_by, branch, id_columns) = (partition_by?, branch?, id_columns?);
    let tables = names?.into_iter().map(|name| TableConfig {
        branch: branch.of(&name).filter(|branch| !branch.is_empty()).unwrap_or(MAIN_BRANCH.into()),
        partition_by: partition_by.of(&name).unwrap_or_default(),
        id_columns: id_columns.of(&name).unwrap_or_default(),
        name,
    });
    Ok(tables.collect())
}

fn table_names(settings: &Settings) -> Result<Vec<TableIdent>, Refused> {
    let texts: BTreeSet<&str> = settings.list(&TABLES).into_iter().collect();
    if texts.is_empty() {
        return Err(settings.refuse(TABLES.name, "must name a table, as namespace.table"));
    }
    let names = texts.into_iter().map(table_name).collect::<Result<_, _>>();
    names.map_err(|why| settings.refuse(TABLES.name, why))
}

/// Names become folders and URL segments, so they hold nothing that means something there.
fn table_name(text: &str) -> Result<TableIdent, String> {
    let is_illegal = |character: char| character.is_control() || "/\\?#%".contains(character);
    let is_legal =
        text.len() <= 255 && !text.contains(is_illegal) && !text.split('.').any(str::is_empty);
    TableIdent::from_strs(text.split('.')).ok().filter(|_| is_legal).ok_or_else(|| {
        format!("`{text}` must be namespace.table, within 255 bytes and without / \\ ? # %")
    })
}

/// The values of one per-table option, by the patterns that select them.
struct TableValues<T> {
    default: Option<T>,
    specific: Vec<(String, T)>,
}

impl<T: Clone> TableValues<T> {
    fn read(
        settings: &Settings,
        option: &TableOption,
        tables: Option<&[TableIdent]>,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<Self, Refused> {
        let default = settings.parse(&option.default, parse);
        let specific = settings.each(&option.specific).map(|(pattern, text)| {
            let refuse = |why| settings.refuse(&option.specific.fill(pattern), why);
            if tables.is_some_and(|tables| !tables.iter().any(|table| selects(pattern, table))) {
                return Err(refuse(format!("{pattern} matches no table in iceberg.tables")));
            }
            Ok((pattern.to_owned(), parse(text).map_err(refuse)?))
        });
        let specific: Vec<Result<_, Refused>> = specific.collect();
        Ok(Self { default: default?, specific: specific.into_iter().collect::<Result<_, _>>()? })
    }

    fn of(&self, table: &TableIdent) -> Option<T> {
        let matching = self.specific.iter().filter(|(pattern, _)| selects(pattern, table));
        let best = matching
            .max_by_key(|(pattern, _)| (!pattern.contains('*'), pattern.replace('*', "").len()));
        best.map(|(_, value)| value).or(self.default.as_ref()).cloned()
    }
}

/// Like the Apache sink, this also takes a table's name without its namespace.
fn selects(pattern: &str, table: &TableIdent) -> bool {
    let name = table.to_string();
    let mut pieces = pattern.split('*');
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back());
    let Some(last) = last else { return pattern == name || pattern == table.name };
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle
        .and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)))
        .is_some()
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
        let branches: Vec<_> =
            config.unwrap().tables.into_iter().map(|table| table.branch).collect();
        assert_eq!(branches, ["exact", "namespace", "longer", "default"]);
    }

    #[test]
    fn the_apache_class_keeps_its_defaults() {
        let config = read(&[("connector.class", APACHE_CLASS), ("iceberg.tables", "a.b")]).unwrap();
        assert!(!config.auto_create && !config.evolve_schema);
        assert_eq!(config.commit_interval, Duration::from_secs(300));
    }

    #[test]
    fn no_setting_is_silently_left_unapplied() {
        let wrong = [
            ("iceberg.table.a.c.id-columns", "id"),
            ("iceberg.tables.auto-create-props.format-version", "9"),
            ("iceberg.tables.default-partition-by", "week(at)"),
            ("iceberg.tables.upsert-mode-enabled", "true"),
            ("iceberg.tabels", "a.b"),
        ];
        let right = [("iceberg.tables", "a.b"), ("iceberg.control.topic", "control")];
        let named = BTreeSet::from_iter(read(&[&wrong[..], &right].concat()).err().unwrap());
        assert_eq!(named, wrong.map(|(key, _)| key.to_owned()).into());
    }

    #[test]
    fn a_table_name_cannot_leave_the_warehouse() {
        for name in ["orders", "a..b", "a./etc/x", "../a.b", "a.b?c", "a.b\0"] {
            assert!(table_name(name).is_err(), "{name}");
        }
    }
}
