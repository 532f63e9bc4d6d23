//! How a worker is set up.

use std::path::PathBuf;

use frazil_api::{Config, ConfigError, LocalRules};

/// Fills in the placeholders of a config's value, or says why it cannot.
pub type Resolver = Box<dyn Fn(&str) -> Result<String, String> + Send + Sync>;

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
    /// It is applied whenever a connector starts. Configs are stored with their placeholders.
    pub resolver: Resolver,
    /// What connectors may do with local files.
    pub local_rules: LocalRules,
}

impl WorkerOptions {
    /// Options with no defaults, no placeholders and no further limits.
    pub fn new(data_dir: PathBuf, memory: usize) -> Self {
        let (resolver, local_rules) =
            (Box::new(|text: &str| Ok(text.to_owned())), LocalRules::default());
        Self {
            data_dir,
            memory,
            return_free_memory: || {},
            spill_dir: None,
            disk: None,
            defaults: Config::new(),
            resolver,
            local_rules,
        }
    }

    /// A connector's config with the defaults, and with its placeholders filled in.
    pub fn effective(&self, config: &Config) -> Result<Config, Vec<ConfigError>> {
        let (mut all, mut errors) = (self.defaults.clone(), Vec::new());
        all.extend(config.clone());
        for (key, value) in all.iter_mut().filter(|(key, _)| *key != "name") {
            match (self.resolver)(value) {
                Ok(filled) => *value = filled,
                Err(why) => errors.push(ConfigError::new(key, why)),
            }
        }
        if errors.is_empty() { Ok(all) } else { Err(errors) }
    }
}
