//! The text of a time in milliseconds since 1970: ISO 8601, in UTC.

use chrono::{DateTime, SecondsFormat};

/// The start of the year 2. Earlier times are taken for it, so that each has a text.
const EARLIEST_MS: i64 = -62_104_060_800_000;

pub(crate) fn time_text(time: i64) -> String {
    let time = DateTime::from_timestamp_millis(printable(time)).unwrap_or_default();
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}

pub(crate) fn parse_time(text: &str) -> Option<i64> {
    DateTime::parse_from_rfc3339(text).ok().map(|time| time.timestamp_millis())
}

#[inline]
pub(crate) fn printable(time: i64) -> i64 {
    time.max(EARLIEST_MS)
}
