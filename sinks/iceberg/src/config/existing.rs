//! The settings for tables that something else has written before.

use frazil_api::{Key, Kind, Refused, Settings};

use super::keys::foreign;

pub(super) const EXISTING_ROWS: Key = Key::new(
    "iceberg.tables.existing-rows",
    Kind::String,
    "For a table that already holds the topic from another connector: `fail`, `adopt` that one's \
     offsets, `replace` the rows, or `keep` them and write them again. The last two also allow a \
     rewind of the offsets.",
)
.or("fail");
pub(super) const CHECK: Key = Key::new(
    "iceberg.takeover.check",
    Kind::Boolean,
    "Before going on from the offsets of the Apache or Tabular sink, makes sure that its tables \
     have all the records before them.",
)
.or("true");
pub(super) const CONTROL_TOPIC: Key =
    Key::new("iceberg.control.topic", Kind::String, "That sink's control topic. It is only read.")
        .or("control-iceberg");
pub(super) const CONTROL_GROUP: Key = Key::new(
    "iceberg.control.group-id",
    Kind::String,
    "The group in which the Tabular sink has kept its offsets. Under its class name the default is \
     `cg-control-<name>`.",
);

/// What becomes of rows that another connector has written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Existing {
    Fail,
    Adopt,
    Replace,
    Keep,
}

impl Existing {
    pub(super) fn read(settings: &Settings) -> Result<Self, Refused> {
        let choices = [
            ("fail", Self::Fail),
            ("adopt", Self::Adopt),
            ("replace", Self::Replace),
            ("keep", Self::Keep),
        ];
        settings.choice(&EXISTING_ROWS, &choices)
    }
}

pub(crate) struct TakeoverConfig {
    pub is_checked: bool,
    pub control_topic: String,
    /// Where the old sink has its offsets, if not in the connector's own group.
    pub group: Option<String>,
}

impl TakeoverConfig {
    pub(super) fn read(settings: &Settings, is_tabular: bool) -> Result<Self, Refused> {
        let name = settings.text(&foreign("name")).unwrap_or_default();
        let group = settings.text(&CONTROL_GROUP).map(Into::into);
        Ok(Self {
            is_checked: settings.boolean(&CHECK)?,
            control_topic: settings.required(&CONTROL_TOPIC)?.to_owned(),
            group: group.or_else(|| is_tabular.then(|| format!("cg-control-{name}"))),
        })
    }
}
