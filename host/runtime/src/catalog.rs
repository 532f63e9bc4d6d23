//! A worker's plugins by name, and the definitions of the keys that a config can have.

use std::sync::Arc;

use frazil_api::{Config, Key, Plugin, Plugins};

use crate::pipeline::{CLASS, KEYS};

/// What a plugin is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It can be a connector's class.
    Sink,
    /// It decodes keys or values.
    Converter,
    /// It changes records.
    Transform,
    /// It chooses records for a transform.
    Predicate,
}

/// One plugin under one of its names.
#[derive(Clone, Copy, Debug)]
pub struct PluginInfo {
    /// What it is for.
    pub role: Role,
    /// The name.
    pub name: &'static str,
    /// Its version, if it has one of its own.
    pub version: Option<&'static str>,
    /// Its own settings.
    pub keys: &'static [Key],
}

impl PluginInfo {
    fn new(role: Role, name: &'static str, plugin: &dyn Plugin) -> Self {
        Self { role, name, version: plugin.version(), keys: plugin.keys_under(name) }
    }
}

/// The plugin that a config means, with its name for it. Like Connect, this also takes a class
/// without its package, and without the ending that tells its kind.
pub(crate) fn find<'a, P: Plugin + ?Sized>(
    plugins: &'a [Arc<P>],
    wanted: &str,
) -> Option<(&'static str, &'a P)> {
    let is_alias = |name: &str| {
        let ending = name.rsplit_once('.').and_then(|(_, class)| class.strip_prefix(wanted));
        !wanted.is_empty() && matches!(ending, Some("" | "Connector" | "Converter"))
    };
    let all = || plugins.iter().flat_map(|p| p.names().iter().map(move |name| (*name, &**p)));
    all().find(|(name, _)| *name == wanted).or_else(|| all().find(|(name, _)| is_alias(name)))
}

/// Every plugin under each of its class names, and under its first name.
pub(crate) fn list(plugins: &Plugins) -> Vec<PluginInfo> {
    let each = all(plugins).flat_map(|(role, plugin)| {
        let names = plugin.names().iter().enumerate().filter(|(at, n)| *at == 0 || n.contains('.'));
        names.map(move |(_, name)| PluginInfo::new(role, name, plugin))
    });
    each.collect()
}

/// The plugin of any kind that has this name.
pub(crate) fn named(plugins: &Plugins, name: &str) -> Option<PluginInfo> {
    let sink = find(&plugins.sinks, name).map(|(n, p)| PluginInfo::new(Role::Sink, n, p));
    sink.or(find(&plugins.converters, name).map(|(n, p)| PluginInfo::new(Role::Converter, n, p)))
        .or(find(&plugins.transforms, name).map(|(n, p)| PluginInfo::new(Role::Transform, n, p)))
        .or(find(&plugins.predicates, name).map(|(n, p)| PluginInfo::new(Role::Predicate, n, p)))
}

fn all(plugins: &Plugins) -> impl Iterator<Item = (Role, &dyn Plugin)> {
    (plugins.sinks.iter().map(|plugin| (Role::Sink, &**plugin as &dyn Plugin)))
        .chain(plugins.converters.iter().map(|plugin| (Role::Converter, &**plugin as _)))
        .chain(plugins.transforms.iter().map(|plugin| (Role::Transform, &**plugin as _)))
        .chain(plugins.predicates.iter().map(|plugin| (Role::Predicate, &**plugin as _)))
}

/// A key under its full name.
#[derive(Clone, Debug)]
pub struct Definition {
    /// The full name.
    pub name: String,
    /// The part of a form that it belongs in.
    pub group: String,
    /// Its type, default and meaning.
    pub key: Key,
}

/// The keys of all the plugins that a config names. One with a placeholder stands as it is filled.
pub(crate) fn definitions(plugins: &Plugins, config: &Config) -> Vec<Definition> {
    let text = |key: &str| config.get(key).map_or("", |text| text.trim());
    let keys_of = |key: &str| named(plugins, text(key)).map_or(&[][..], |plugin| plugin.keys);
    let default_converter = plugins.converters.first().map_or(&[][..], |plugin| plugin.keys());
    let of_values = match text("value.converter") {
        "" => default_converter,
        _ => keys_of("value.converter"),
    };
    let mut groups = vec![
        ("Common".to_owned(), String::new(), KEYS),
        ("Common".to_owned(), String::new(), plugins.source.keys()),
        ("Sink".to_owned(), String::new(), keys_of(CLASS.name)),
        ("Value converter".to_owned(), "value.converter.".to_owned(), of_values),
        ("Key converter".to_owned(), "key.converter.".to_owned(), keys_of("key.converter")),
    ];
    for (title, list) in [("Transforms", "transforms"), ("Predicates", "predicates")] {
        for alias in text(list).split(',').map(str::trim) {
            let keys = keys_of(&format!("{list}.{alias}.type"));
            groups.push((format!("{title}: {alias}"), format!("{list}.{alias}."), keys));
        }
    }
    for name in text("commit.processors").split(',').map(str::trim) {
        let processor = find(&plugins.commit_processors, name);
        let keys = processor.map_or(&[][..], |(name, plugin)| plugin.keys_under(name));
        let prefix = format!("commit.processors.{name}.");
        groups.push((format!("Commit processors: {name}"), prefix, keys));
    }

    let mut found: Vec<Definition> = Vec::new();
    for (group, prefix, keys) in groups {
        for key in keys {
            let is_own = |name: &&String| {
                name.strip_prefix(&prefix).is_some_and(|name| key.capture(name).is_some())
            };
            let names = match key.name.contains('<') {
                true => config.keys().filter(is_own).cloned().collect(),
                false => vec![format!("{prefix}{}", key.name)],
            };
            found.extend(names.into_iter().map(|name| Definition {
                name,
                group: group.clone(),
                key: *key,
            }));
        }
    }
    let mut seen = std::collections::BTreeSet::new();
    found.retain(|definition| seen.insert(definition.name.clone()));
    found
}
