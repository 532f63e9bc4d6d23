//! What a worker makes of configs: checking them, and telling which plugins and keys there are.

use frazil_api::{Config, Context, Key, Kind};

use super::{Outcome, Worker, WorkerError};
use crate::catalog::{self, Definition, PluginInfo};
use crate::pipeline::Pipeline;
use crate::secrets;

/// What validation says of one key.
pub struct Verdict {
    /// The key.
    pub definition: Definition,
    /// Its value as it was given, or a mask for a secret.
    pub value: Option<String>,
    /// What is wrong with it.
    pub errors: Vec<String>,
}

impl Worker {
    /// All plugins that a config can name.
    pub fn plugins(&self) -> Vec<PluginInfo> {
        catalog::list(&self.plugins)
    }

    /// The plugin of that name.
    pub fn plugin(&self, name: &str) -> Option<PluginInfo> {
        catalog::named(&self.plugins, name)
    }

    /// The keys of all the plugins that a config names.
    pub fn definitions(&self, config: &Config) -> Vec<Definition> {
        catalog::definitions(&self.plugins, config)
    }

    /// Checks a config as for a new connector, and changes nothing.
    pub fn validate(&self, config: &Config) -> Vec<Verdict> {
        let name = config.get("name").map_or("", |name| name.trim());
        let errors = match self.checked(name, config.clone()) {
            Err(WorkerError::Invalid(errors)) => errors,
            _ => Vec::new(),
        };
        let mut definitions = self.definitions(config);
        for error in &errors {
            if definitions.iter().all(|known| known.name != error.key) {
                let name = error.key.clone();
                let key = Key::new("", Kind::String, "");
                definitions.push(Definition { name, group: "Other".into(), key });
            }
        }
        let mut shown = self.secrets.masked(config);
        let verdicts = definitions.into_iter().map(|definition| {
            let own = errors.iter().filter(|error| error.key == definition.name);
            let errors = own.map(|error| error.message.clone()).collect();
            Verdict { value: shown.remove(&definition.name), errors, definition }
        });
        verdicts.collect()
    }

    /// The config as it is to be stored, if it is right.
    pub(super) fn checked(&self, name: &str, mut config: Config) -> Outcome<Config> {
        let stored = self.shelf.order(name).map(|order| order.config);
        self.secrets.unmask(&mut config, stored.as_ref()).map_err(WorkerError::Invalid)?;
        config.insert("name".into(), name.into());
        self.configure(name, &config)?;
        Ok(config)
    }

    pub(super) fn configure(&self, name: &str, config: &Config) -> Outcome<Pipeline> {
        let state = self.shelf.state_of(name);
        let runtime = tokio::runtime::Handle::current();
        let context =
            Context::new(name, &self.options.data_dir, state, self.memory.budget.clone(), runtime)
                .with_disk(self.disk.clone())
                .with_local_rules(self.options.local_rules.clone());
        let effective =
            self.options.effective(&self.plugins, config).map_err(WorkerError::Invalid)?;
        self.secrets.hide_all(&effective);
        let pipeline = Pipeline::configure(&self.plugins, effective.clone(), config, &context);
        pipeline.map_err(|mut errors| {
            // A message may quote a part of the value, and a provider's is not for the asker's eyes.
            for error in &mut errors {
                let given = config.get(&error.key).or(self.options.defaults.get(&error.key));
                if let Some((_, filled)) =
                    given.zip(effective.get(&error.key)).filter(|(a, b)| a != b)
                {
                    let parts = filled.split(',').map(str::trim).filter(|part| !part.is_empty());
                    error.message = parts.fold(error.message.clone(), |text, part| {
                        text.replace(part, secrets::MASK)
                    });
                }
            }
            WorkerError::Invalid(errors)
        })
    }
}
