//! Refuses the commit interval of one sink on a connector of another, where it would do nothing.

use frazil_api::{Config, Key, Plugins, Settings};

use crate::catalog;
use crate::pipeline::CLASS;

/// How a sink's key for its interval ends, whether it has dots or dashes.
const ENDING: &str = "commit.interval.ms";

/// Only the connector's `own` config counts, since a worker's defaults serve all its sinks.
pub(crate) fn refuse_foreign(plugins: &Plugins, settings: &Settings, own: &Config) {
    let class = settings.text(&CLASS).unwrap_or_default();
    let Some((name, sink)) = catalog::find(&plugins.sinks, class) else { return };
    let keys = sink.keys_under(name);
    let remedy = match keys.iter().find(|key| is_interval(key)) {
        Some(key) => format!("use {}", key.name),
        None => "remove it".to_owned(),
    };
    let all = plugins.sinks.iter().flat_map(|plugin| plugin.keys());
    let foreign: Vec<&str> = all
        .filter(|key| is_interval(key) && keys.iter().all(|known| known.name != key.name))
        .map(|key| key.name)
        .collect();
    for (key, value) in own {
        if foreign.contains(&key.as_str()) && !value.trim().is_empty() {
            settings.refuse(key, format!("is the key of another sink; {remedy}"));
        }
    }
}

fn is_interval(key: &Key) -> bool {
    key.name.replace('-', ".").ends_with(ENDING)
}
