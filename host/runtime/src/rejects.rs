//! What becomes of bad records: the connector stops at the first, or goes past them all.

use std::collections::BTreeMap;
use std::time::Duration;

use frazil_api::{
    DeadLetter, Error, Key, Kind, Origins, Records, Refused, Rejects, Result, Settings, Stage,
};

pub(crate) const TOLERANCE: Key = Key::new(
    "errors.tolerance",
    Kind::String,
    "With `none`, a bad record stops the connector, after the records before it are committed. \
     With `all`, it goes to the dead-letter topic and table, or is dropped if there is neither.",
)
.or("none");
pub(crate) const LOG: Key = Key::new(
    "errors.log.enable",
    Kind::Boolean,
    "Logs the position and reason of every rejected record, and not just a task's first in each \
     commit interval. Payloads are never logged.",
)
.or("false");
pub(crate) const STORM_WINDOW: Key = Key::new(
    "errors.storm.window.ms",
    Kind::Number,
    "The status warns when most records, and at least 10, are rejected over this time.",
)
.or("60000");
pub(crate) const STORM_PAUSE: Key =
    Key::new("errors.storm.pause", Kind::Boolean, "Also pauses the connector then.").or("false");

/// A reason can quote names from the record, and must still fit into a header.
const MAX_REASON_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub is_tolerant: bool,
    pub logs_each: bool,
    pub storm_window: Duration,
    pub pauses_in_storm: bool,
}

impl Policy {
    pub(crate) fn read(settings: &Settings) -> Result<Self, Refused> {
        let is_tolerant = settings.choice(&TOLERANCE, &[("none", false), ("all", true)]);
        let logs_each = settings.boolean(&LOG);
        let window_ms = settings.number(&STORM_WINDOW, 1000..=24 * 3600 * 1000);
        let pauses_in_storm = settings.boolean(&STORM_PAUSE);
        settings.refuse_unknown("errors.storm.", &[STORM_WINDOW, STORM_PAUSE])?;
        Ok(Self {
            is_tolerant: is_tolerant?,
            logs_each: logs_each?,
            storm_window: Duration::from_millis(window_ms?),
            pauses_in_storm: pauses_in_storm?,
        })
    }
}

/// A stage, with the name of its plugin.
pub(crate) type Culprit = (Stage, &'static str);

/// The records that one pass down the chain has rejected.
pub(crate) struct Rejected {
    is_tolerant: bool,
    by_index: BTreeMap<usize, (Culprit, String)>,
}

impl Rejected {
    pub(crate) fn new(policy: Policy) -> Self {
        Self { is_tolerant: policy.is_tolerant, by_index: BTreeMap::new() }
    }

    /// Where one stage reports.
    pub(crate) fn by(&mut self, culprit: Culprit) -> impl Rejects {
        Reporter { rejected: self, culprit }
    }

    /// If bad records are not tolerated, the first one's index and the error that names it.
    pub(crate) fn stopper(&self, origins: &Origins) -> Option<(usize, Error)> {
        let (&index, (_, reason)) =
            self.by_index.first_key_value().filter(|_| !self.is_tolerant)?;
        let partition = origins.partition(index);
        let offset = origins.offsets()[index];
        let error = Error::record(format!(
            "{partition} offset {offset}: {reason}; nothing was skipped, so fix the cause and \
             restart the connector, or set errors.tolerance=all and a dead-letter topic or table"
        ));
        Some((index, error))
    }

    /// One letter for each record, in their order.
    pub(crate) fn into_letters<'a>(self, records: &'a Records<'a>) -> Vec<DeadLetter<'a>> {
        let letters = self.by_index.into_iter().map(|(index, ((stage, plugin), reason))| {
            DeadLetter::new(records, index, stage, plugin, reason)
        });
        letters.collect()
    }
}

struct Reporter<'a> {
    rejected: &'a mut Rejected,
    culprit: Culprit,
}

impl Rejects for Reporter<'_> {
    fn reject(&mut self, index: usize, reason: Error) -> Result<()> {
        // Several tables may each have a reason to reject one record.
        let (_, text) =
            self.rejected.by_index.entry(index).or_insert((self.culprit, String::new()));
        if !text.is_empty() {
            text.push_str("; ");
        }
        text.push_str(&reason.to_string());
        text.truncate(text.floor_char_boundary(MAX_REASON_BYTES));
        if self.rejected.is_tolerant { Ok(()) } else { Err(reason) }
    }
}
