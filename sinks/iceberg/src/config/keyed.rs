//! The options of tables whose rows are replaced and deleted by key.

use std::time::Duration;

use frazil_api::{Refused, Settings};
use iceberg::TableIdent;

use super::keys::{
    CDC_FIELD, CDC_FORMAT, DELETED_KEY_RETENTION, ON_TRUNCATE, UNAVAILABLE_VALUE, UPSERT_MODE,
    VERSION_COLUMN,
};
use super::options::{Reach, Values, one_of};

pub(crate) const DEBEZIUM_PLACEHOLDER: &str = "__debezium_unavailable_value";
/// The column that keeps a version from Debezium's envelope.
const STORED_VERSION: &str = "_version";
const MAX_RETENTION_MS: u64 = 10 * 366 * 24 * 3600 * 1000;

#[derive(Clone)]
pub(crate) struct Keyed {
    pub input: Input,
    pub on_truncate: OnTruncate,
    /// The column that holds each row's version.
    pub version_column: Option<String>,
    /// The field of Debezium's envelope that it is filled from, if it is not one of the row.
    pub version_source: Option<String>,
    pub deleted_key_retention: Duration,
    pub placeholder: Option<String>,
}

impl Keyed {
    /// Whether a delete event says what version it has. Debezium's `before` may have zeros in the
    /// place of values, so a version from there is not believed.
    pub(crate) fn has_versioned_deletes(&self) -> bool {
        match (&self.input, &self.version_column) {
            (Input::Field(op), Some(version)) => op != "_cdc.op" || version.starts_with("_cdc."),
            _ => self.version_source.is_some(),
        }
    }
}

/// How a record says what is to happen to its row.
#[derive(Clone, PartialEq)]
pub(crate) enum Input {
    /// It does not: all but tombstones are upserts.
    Rows,
    /// In this field.
    Field(String),
    Debezium,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnTruncate {
    Fail,
    Skip,
    Apply,
}

pub(super) struct KeyedOptions {
    upsert: Values<bool>,
    field: Values<String>,
    is_debezium: Values<bool>,
    on_truncate: Values<OnTruncate>,
    version: Values<String>,
    retention: Duration,
    placeholder: Option<String>,
}

impl KeyedOptions {
    pub(super) fn read(
        settings: &Settings,
        tables: Option<&[TableIdent]>,
    ) -> Result<Self, Refused> {
        let text = |text: &str| Ok(text.to_owned());
        let booleans = one_of(&[("true", true), ("false", false)]);
        let formats = one_of(&[("debezium", true), ("none", false)]);
        let choices = one_of(&[
            ("fail", OnTruncate::Fail),
            ("skip", OnTruncate::Skip),
            ("apply", OnTruncate::Apply),
        ]);
        let upsert = Values::read(settings, &UPSERT_MODE, tables, booleans);
        let field = Values::read(settings, &CDC_FIELD, tables, text);
        let is_debezium = Values::read(settings, &CDC_FORMAT, tables, formats);
        let on_truncate = Values::read(settings, &ON_TRUNCATE, tables, choices);
        let version = Values::read(settings, &VERSION_COLUMN, tables, text);
        let retention_ms = settings.number(&DELETED_KEY_RETENTION, 1000..=MAX_RETENTION_MS);
        Ok(Self {
            upsert: upsert?,
            field: field?,
            is_debezium: is_debezium?,
            on_truncate: on_truncate?,
            version: version?,
            retention: Duration::from_millis(retention_ms?),
            placeholder: settings.text(&UNAVAILABLE_VALUE).map(Into::into),
        })
    }

    /// Gives none for an append-only table.
    pub(super) fn of(&self, table: &TableIdent) -> Option<Keyed> {
        if self.upsert.specific(table, Reach::Any) == Some(false) {
            return None;
        }
        let input = match self.field(table) {
            _ if self.is_debezium(table) => Input::Debezium,
            Some(field) => Input::Field(field),
            None => self.upsert.of(table, Reach::Any)?.then_some(Input::Rows)?,
        };
        let mut version_column = self.version.of(table, Reach::Any).filter(|name| !name.is_empty());
        let version_source =
            version_column.take_if(|name| input == Input::Debezium && name.starts_with("source."));
        let usual = (input != Input::Rows).then(|| DEBEZIUM_PLACEHOLDER.to_owned());
        Some(Keyed {
            on_truncate: self.on_truncate.of(table, Reach::Any).unwrap_or(OnTruncate::Fail),
            version_column: version_source
                .as_ref()
                .map(|_| STORED_VERSION.into())
                .or(version_column),
            deleted_key_retention: self.retention,
            placeholder: self.placeholder.clone().or(usual),
            version_source,
            input,
        })
    }

    /// Whether two options each claim to say what the table's records mean.
    pub(super) fn is_ambiguous(&self, table: &TableIdent) -> bool {
        self.is_debezium(table) && self.field(table).is_some() && self.of(table).is_some()
    }

    fn is_debezium(&self, table: &TableIdent) -> bool {
        self.is_debezium.of(table, Reach::Any) == Some(true)
    }

    fn field(&self, table: &TableIdent) -> Option<String> {
        self.field.of(table, Reach::Any).filter(|name| !name.is_empty())
    }
}
