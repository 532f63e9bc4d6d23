//! The options that can differ from table to table.

use std::num::NonZeroUsize;
use std::sync::Arc;

use frazil_api::internal::REPARTITION_TOPIC;
use frazil_api::{Distribution, Key, Refused, Settings};
use iceberg::TableIdent;
use iceberg::spec::MAIN_BRANCH;

use super::keyed::{Keyed, KeyedOptions, OnTruncate};
use super::keys::{
    CDC_FIELD, COMMIT_BRANCH, DISTRIBUTION, ID_COLUMNS, KEYS, PARALLELISM, PARTITION_BY, SORT_BY,
    TableOption, foreign,
};
use super::names::selects;
use super::spread::MODES;
use super::watermark::WatermarkOptions;
use super::{PartitionBy, SortBy, Spread};

/// One branch of one table, and how it is to be written.
#[derive(Clone)]
pub(crate) struct TableConfig {
    pub name: TableIdent,
    pub branch: String,
    pub partition_by: PartitionBy,
    pub sort_by: SortBy,
    pub id_columns: Vec<String>,
    pub spread: Spread,
    /// The topic through which its rows come, if they do.
    pub repartition_topic: Option<Arc<str>>,
    /// Missing for an append-only table.
    pub keyed: Option<Keyed>,
    /// Missing for the table of dead letters, which has no commit processors.
    pub watermark: Option<crate::watermark::Options>,
}

pub(crate) struct TableOptions {
    partition_by: Values<PartitionBy>,
    sort_by: Values<SortBy>,
    mode: Values<Distribution>,
    parallelism: Values<NonZeroUsize>,
    branch: Values<String>,
    id_columns: Values<Vec<String>>,
    keyed: KeyedOptions,
    watermark: WatermarkOptions,
    pub tasks: usize,
    pub repartition_topic: Option<Arc<str>>,
    /// A table for each way in which the options can combine, as far as that can be foreseen.
    samples: Vec<TableIdent>,
}

impl TableOptions {
    /// `tables` are all that the connector can write, if the config says.
    pub(super) fn read(
        settings: &Settings,
        tables: Option<&[TableIdent]>,
    ) -> Result<Self, Refused> {
        let partition_by = Values::read(settings, &PARTITION_BY, tables, PartitionBy::parse);
        let branch = Values::read(settings, &COMMIT_BRANCH, tables, |text| Ok(text.to_owned()));
        let id_columns = Values::read(settings, &ID_COLUMNS, tables, |text| {
            let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
            Ok(names.map(Into::into).collect())
        });
        let sort_by = Values::read(settings, &SORT_BY, tables, SortBy::parse);
        let mode = Values::read(settings, &DISTRIBUTION, tables, one_of(&MODES));
        let tasks = settings.text(&foreign("tasks.max"));
        let tasks: usize = tasks.and_then(|tasks| tasks.parse().ok()).unwrap_or(1);
        let parallelism = Values::read(settings, &PARALLELISM, tables, |text| {
            let count = text.parse().ok().filter(|count: &NonZeroUsize| count.get() <= tasks);
            count.ok_or_else(|| {
                format!("`{text}` is not a whole number from 1 to tasks.max, which is {tasks}")
            })
        });
        let keyed = KeyedOptions::read(settings, tables);
        let watermark = WatermarkOptions::read(settings, tables);
        let (mode, parallelism) = (mode?, parallelism?);
        let mode_of = |scope| mode.scopes().find(|(own, _)| *own == scope).map(|(_, mode)| *mode);
        let is_forward = |scope| mode_of(scope).or(mode_of(None)) == Some(Distribution::Forward);
        if let Some((scope, _)) = parallelism.scopes().find(|(scope, _)| is_forward(*scope)) {
            let key = scope
                .map_or(PARALLELISM.default.name.into(), |table| PARALLELISM.specific.fill(table));
            return Err(
                settings.refuse(&key, "under forward, every task writes; remove it, or set another distribution-mode beside it")
            );
        }
        let options = Self {
            partition_by: partition_by?,
            sort_by: sort_by?,
            branch: branch?,
            id_columns: id_columns?,
            keyed: keyed?,
            watermark: watermark?,
            samples: tables.map_or_else(|| samples(settings), Into::into),
            mode,
            parallelism,
            repartition_topic: settings.text(&REPARTITION_TOPIC).map(Into::into),
            tasks,
        };
        options.samples.iter().try_for_each(|table| options.check_keyed(settings, table))?;
        Ok(options)
    }

    /// How the connector's tables with keys are written.
    pub(crate) fn all_keyed(&self) -> impl Iterator<Item = Keyed> {
        self.samples.iter().filter_map(|table| self.keyed.of(table))
    }

    fn check_keyed(&self, settings: &Settings, table: &TableIdent) -> Result<(), Refused> {
        let TableConfig { keyed, spread, id_columns, repartition_topic, .. } =
            self.of(table.clone(), None);
        if self.keyed.is_ambiguous(table) {
            let remedy = "cdc-format=debezium takes the operation from the envelope; remove one";
            return Err(settings.refuse(CDC_FIELD.default.name, remedy));
        }
        let Some(keyed) = keyed else { return Ok(()) };
        if repartition_topic.is_some() && keyed.on_truncate == OnTruncate::Apply {
            let why = "a truncate has no order among the partitions of that topic, so on-truncate \
                       cannot be apply for a `hash` table";
            return Err(settings.refuse(REPARTITION_TOPIC.name, why));
        }
        let stays_on_partition = id_columns.is_empty() && keyed.version_column.is_none();
        spread.check_keyed(self.tasks, stays_on_partition).map_err(|why| {
            let own = self.mode.best(table, Reach::Any).map(|(pattern, _)| pattern);
            let key = own.map(|pattern| DISTRIBUTION.specific.fill(pattern));
            settings.refuse(key.as_deref().unwrap_or(DISTRIBUTION.default.name), why)
        })
    }

    /// The most writers that any table asks for.
    pub(crate) fn max_parallelism(&self) -> usize {
        self.parallelism.scopes().map(|(_, count)| count.get()).max().unwrap_or(1)
    }

    /// A table's options. A `branch` takes the place of the one in the config.
    pub(crate) fn of(&self, name: TableIdent, branch: Option<&str>) -> TableConfig {
        self.resolve(name, branch, Reach::Any)
    }

    pub(crate) fn is_repartition_topic(&self, name: &str) -> bool {
        self.repartition_topic.as_deref() == Some(name)
    }

    /// The options of the dead-letter table, whose columns are unlike those of all others.
    pub(crate) fn of_dead_letters(&self, name: TableIdent) -> TableConfig {
        self.resolve(name, None, Reach::ByName)
    }

    fn resolve(&self, name: TableIdent, branch: Option<&str>, reach: Reach) -> TableConfig {
        let branch = branch.map(Into::into).or_else(|| self.branch.of(&name, reach));
        let mode = self.mode.of(&name, reach).unwrap_or_default();
        let is_repartitioned = mode == Distribution::Hash && reach == Reach::Any;
        TableConfig {
            repartition_topic: self.repartition_topic.clone().filter(|_| is_repartitioned),
            branch: branch.filter(|branch| !branch.is_empty()).unwrap_or(MAIN_BRANCH.into()),
            partition_by: self.partition_by.of(&name, reach).unwrap_or_default(),
            sort_by: self.sort_by.of(&name, reach).unwrap_or_default(),
            spread: Spread { mode, parallelism: self.parallelism.of(&name, reach) },
            id_columns: self.id_columns.of(&name, reach).unwrap_or_default(),
            keyed: self.keyed.of(&name).filter(|_| reach == Reach::Any),
            watermark: (reach == Reach::Any).then(|| self.watermark.of(&name)),
            name,
        }
    }
}

/// A name that no pattern is meant for, and one for each pattern.
fn samples(settings: &Settings) -> Vec<TableIdent> {
    let specific = KEYS.iter().filter(|key| key.name.starts_with("iceberg.table."));
    let patterns = specific.flat_map(|key| settings.each(key)).map(|(pattern, _)| pattern);
    let names = patterns.chain(["*"]).map(|pattern| match pattern.replace('*', "?") {
        name if name.contains('.') => name,
        name => format!("?.{name}"),
    });
    names.filter_map(|name| TableIdent::from_strs(name.split('.')).ok()).collect()
}

/// A parser of these words, in any case.
pub(super) fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        found.map(|(_, value)| *value).ok_or_else(|| {
            let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
            format!("`{text}` is not one of: {}", words.join(", "))
        })
    }
}

/// Which values of an option reach a table.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    Any,
    /// Neither the default nor a pattern with `*`.
    ByName,
}

/// The values of one option, by the patterns that select them.
pub(super) struct Values<T> {
    default: Option<T>,
    specific: Vec<(String, T)>,
}

impl<T: Clone> Values<T> {
    pub(super) fn read(
        settings: &Settings,
        option: &TableOption,
        tables: Option<&[TableIdent]>,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Self, Refused> {
        let default = settings.parse(&option.default, &parse);
        let values = Self::without_default(settings, &option.specific, tables, parse);
        Ok(Self { default: default?, ..values? })
    }

    pub(super) fn without_default(
        settings: &Settings,
        key: &Key,
        tables: Option<&[TableIdent]>,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Self, Refused> {
        let specific = settings.each(key).map(|(pattern, text)| {
            let refuse = |why| settings.refuse(&key.fill(pattern), why);
            if tables.is_some_and(|tables| !tables.iter().any(|table| selects(pattern, table))) {
                return Err(refuse(format!("{pattern} matches no table in iceberg.tables")));
            }
            Ok((pattern.to_owned(), parse(text).map_err(refuse)?))
        });
        let specific: Vec<Result<_, Refused>> = specific.collect();
        Ok(Self { default: None, specific: specific.into_iter().collect::<Result<_, _>>()? })
    }

    /// Each value with its pattern, or none for the default.
    fn scopes(&self) -> impl Iterator<Item = (Option<&str>, &T)> {
        let specific = self.specific.iter().map(|(pattern, value)| (Some(pattern.as_str()), value));
        self.default.iter().map(|value| (None, value)).chain(specific)
    }

    pub(super) fn of(&self, table: &TableIdent, reach: Reach) -> Option<T> {
        self.specific(table, reach).or_else(|| self.default.clone().filter(|_| reach == Reach::Any))
    }

    /// The value that is set for the table, and not just by default.
    pub(super) fn specific(&self, table: &TableIdent, reach: Reach) -> Option<T> {
        self.best(table, reach).map(|(_, value)| value.clone())
    }

    fn best(&self, table: &TableIdent, reach: Reach) -> Option<&(String, T)> {
        let matching = self.specific.iter().filter(|(pattern, _)| {
            (reach == Reach::Any || !pattern.contains('*')) && selects(pattern, table)
        });
        matching.max_by_key(|(pattern, _)| (!pattern.contains('*'), pattern.replace('*', "").len()))
    }
}
