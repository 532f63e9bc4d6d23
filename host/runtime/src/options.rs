//! How a worker is set up.

use std::path::PathBuf;

use frazil_api::{Config, ConfigError, LocalRules, Plugins};

use crate::catalog;
use crate::cluster::ClusterOptions;

/// Fills in the placeholders of a config's value, or says why it cannot.
type Resolver = Box<dyn Fn(&str) -> Result<String, String> + Send + Sync>;

/// Says why a connector must not set the key of this name.
pub type Veto = Box<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// A worker's settings.
pub struct WorkerOptions {
    /// The folder of its durable state. One worker at a time may use it.
    pub data_dir: PathBuf,
    /// The bytes that the whole process may take.
    pub memory: usize,
    /// Has the allocator give free memory back. It is called when the process nears that cap.
    pub return_free_memory: fn(),
    /// The folder of scratch files, if not `spill` in the data folder. One worker at a time may
    /// use it.
    pub spill_dir: Option<PathBuf>,
    /// The bytes that those files may take. Without it, a fifth of the volume stays free.
    pub disk: Option<u64>,
    /// Settings for every connector that does not have its own.
    pub defaults: Config,
    /// Fills in a value's placeholders whenever a connector starts. Configs are stored with them.
    pub resolver: Resolver,
    /// The keys that are the worker's alone.
    pub veto: Veto,
    /// What connectors may do with local files.
    pub local_rules: LocalRules,
    /// Set in distributed mode.
    pub cluster: Option<ClusterOptions>,
}

impl WorkerOptions {
    /// Options with no defaults, no placeholders and no further limits.
    pub fn new(data_dir: PathBuf, memory: usize) -> Self {
        let resolver = Box::new(|text: &str| Ok(text.to_owned()));
        let local_rules = LocalRules::default();
        Self {
            data_dir,
            memory,
            return_free_memory: || {},
            spill_dir: None,
            disk: None,
            defaults: Config::new(),
            resolver,
            veto: Box::new(|_| None),
            local_rules,
            cluster: None,
        }
    }

    /// A connector's config with the defaults, and with its placeholders filled in.
    pub fn effective(
        &self,
        plugins: &Plugins,
        config: &Config,
    ) -> Result<Config, Vec<ConfigError>> {
        let mut all = self.defaults.clone();
        for converter in ["key.converter", "value.converter"] {
            // As in Connect, a connector that names a converter also says how it is set up.
            let named = config.get(converter).map(|name| name.trim()).filter(|n| !n.is_empty());
            let plugin = named.and_then(|name| catalog::find(&plugins.converters, name));
            if plugin.is_some_and(|(_, plugin)| !plugin.shares_settings()) {
                all.retain(|key, _| !key.starts_with(converter));
            }
        }
        all.extend(config.clone());
        let vetoes = config.keys().filter_map(|key| Some(ConfigError::new(key, (self.veto)(key)?)));
        let mut errors: Vec<ConfigError> = vetoes.collect();
        for (key, value) in all.iter_mut().filter(|(key, _)| *key != "name") {
            match (self.resolver)(value) {
                Ok(filled) => *value = filled,
                Err(why) => errors.push(ConfigError::new(key, why)),
            }
        }
        if errors.is_empty() { Ok(all) } else { Err(errors) }
    }
}
