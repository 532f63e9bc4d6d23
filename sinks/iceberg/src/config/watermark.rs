//! The options of each table's watermark.

use std::ops::RangeInclusive;
use std::time::Duration;

use frazil_api::{Kind, Refused, Settings};
use iceberg::TableIdent;
use url::Url;

use super::keys::{TableOption, table_option};
use super::options::{Reach, Values, one_of};
use crate::watermark::{Options, Policy};

const MAX_MS: u64 = 100 * 366 * 24 * 3600 * 1000;

pub(super) const FIELD: TableOption = table_option!(
    "event-time-field",
    Kind::String,
    "The column with a row's event time, a field of Debezium's envelope such as `source.ts_ms`, or \
     `kafka-timestamp`. The default is the source of the table's time partition, else Debezium's \
     source time, else the Kafka timestamp."
);
pub(super) const POLICY: TableOption = table_option!(
    "watermark-policy",
    Kind::String,
    "The statistic of event times that a partition's frontier follows: `min` (the default), or a \
     percentile up to `p50`, such as `p1`. With `none`, there is no watermark."
);
pub(super) const WINDOW: TableOption = table_option!(
    "watermark-window-commits",
    Kind::Number,
    "A frontier is the least statistic of so many commits with records, up to 100. The default is 3."
);
pub(super) const LATENESS: TableOption = table_option!(
    "watermark-lateness-ms",
    Kind::Number,
    "How far a frontier stays behind its statistic. The default is 0."
);
pub(super) const IDLE: TableOption = table_option!(
    "watermark-idle-ms",
    Kind::Number,
    "A partition that is read to its end and has been quiet for so long stops holding the \
     watermark. The default is 300000."
);
pub(super) const MAX_FUTURE: TableOption = table_option!(
    "watermark-max-future-ms",
    Kind::Number,
    "An event time further ahead of the clock is only counted. The default is 3600000."
);
pub(super) const WALL_CLOCK: TableOption = table_option!(
    "watermark-wall-clock",
    Kind::Boolean,
    "While all partitions are idle, the watermark follows the clock. The default is false."
);
pub(super) const IGNORED_CONNECTORS: TableOption = table_option!(
    "watermark-ignored-connectors",
    Kind::List,
    "Other connectors that have written the table, and are not to hold its watermark."
);
pub(super) const WEBHOOK: TableOption = table_option!(
    "late-webhook-url",
    Kind::Password,
    "Gets a POST after each commit with late rows."
);

pub(super) struct WatermarkOptions {
    field: Values<String>,
    policy: Values<Policy>,
    window: Values<u64>,
    lateness_ms: Values<u64>,
    idle_ms: Values<u64>,
    max_future_ms: Values<u64>,
    wall_clock: Values<bool>,
    ignored: Values<Vec<String>>,
    webhook: Values<Url>,
}

impl WatermarkOptions {
    pub(super) fn read(
        settings: &Settings,
        tables: Option<&[TableIdent]>,
    ) -> Result<Self, Refused> {
        let field = Values::read(settings, &FIELD, tables, |text| Ok(text.to_owned()));
        let policy = Values::read(settings, &POLICY, tables, policy);
        let window = Values::read(settings, &WINDOW, tables, number(1..=100));
        let [lateness_ms, idle_ms, max_future_ms] = [LATENESS, IDLE, MAX_FUTURE]
            .map(|option| Values::read(settings, &option, tables, number(0..=MAX_MS)));
        let wall_clock = Values::read(
            settings,
            &WALL_CLOCK,
            tables,
            one_of(&[("true", true), ("false", false)]),
        );
        let ignored = Values::read(settings, &IGNORED_CONNECTORS, tables, |text| {
            Ok(text.split(',').map(|name| name.trim().to_owned()).collect())
        });
        let webhook = Values::read(settings, &WEBHOOK, tables, frazil_net::http::url);
        Ok(Self {
            field: field?,
            policy: policy?,
            window: window?,
            lateness_ms: lateness_ms?,
            idle_ms: idle_ms?,
            max_future_ms: max_future_ms?,
            wall_clock: wall_clock?,
            ignored: ignored?,
            webhook: webhook?,
        })
    }

    pub(super) fn of(&self, table: &TableIdent) -> Options {
        let number =
            |values: &Values<u64>, default| values.of(table, Reach::Any).unwrap_or(default);
        Options {
            field: self.field.of(table, Reach::Any).filter(|name| !name.is_empty()),
            policy: self.policy.of(table, Reach::Any).unwrap_or(Policy::Min),
            window: number(&self.window, 3) as usize,
            lateness_ms: number(&self.lateness_ms, 0).cast_signed(),
            idle: Duration::from_millis(number(&self.idle_ms, 300_000)),
            max_future_ms: number(&self.max_future_ms, 3_600_000).cast_signed(),
            follows_wall_clock: self.wall_clock.of(table, Reach::Any).unwrap_or(false),
            ignored_connectors: self.ignored.of(table, Reach::Any).unwrap_or_default(),
            webhook: self.webhook.of(table, Reach::Any),
        }
    }
}

fn policy(text: &str) -> Result<Policy, String> {
    let percent = text.strip_prefix(['p', 'P']).and_then(|number| number.parse::<f64>().ok());
    match percent {
        Some(percent) if percent > 0.0 && percent <= 50.0 => Ok(Policy::Rank(percent / 100.0)),
        _ => one_of(&[("min", Policy::Min), ("none", Policy::None)])(text)
            .map_err(|why| format!("{why}, or a percentile above p0 and up to p50, such as p1")),
    }
}

fn number(range: RangeInclusive<u64>) -> impl Fn(&str) -> Result<u64, String> {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            format!("`{text}` is not a whole number from {} to {}", range.start(), range.end())
        })
    }
}
