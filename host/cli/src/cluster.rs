//! The settings of distributed mode and of static membership.

use std::time::Duration;

use frazil_api::{Config, Plugins};
use frazil_runtime::{ClusterOptions, WorkerOptions};

use crate::Failure;
use crate::args::RunArgs;
use crate::worker_file::WorkerFile;

const SESSION_TIMEOUT: &str = "session.timeout.ms";
const STORAGE_KEYS: [&str; 4] = [
    "config.storage.topic",
    "config.storage.replication.factor",
    "status.storage.topic",
    "status.storage.replication.factor",
];

/// How a worker stands to others.
pub(crate) struct Fellowship {
    group: Option<String>,
    instance: Option<String>,
    session_timeout_ms: Option<u32>,
    storage: Config,
}

impl Fellowship {
    pub(crate) fn read(args: &RunArgs, file: &mut WorkerFile) -> Result<Self, String> {
        let given = |flag: &Option<String>| flag.clone().filter(|text| !text.is_empty());
        let group = given(&args.group_id).or(file.take("group.id"));
        let instance = given(&args.instance_id);
        let is_name = |text: &String| {
            text.len() <= 200
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        if let Some(wrong) = group.iter().chain(&instance).find(|name| !is_name(name)) {
            return Err(format!(
                "{wrong:?}: a group id or instance id has up to 200 letters, digits, `.`, `_` or `-`"
            ));
        }
        // A static member's place is to outlast a restart.
        let session_timeout_ms = file.parse(SESSION_TIMEOUT)?.or(instance.as_ref().map(|_| 45_000));
        if session_timeout_ms.is_some_and(|ms| !(2000..=300_000).contains(&ms)) {
            return Err(format!("{SESSION_TIMEOUT}: must be from 2000 to 300000"));
        }
        let keys = STORAGE_KEYS.into_iter().filter(|_| group.is_some());
        let storage = keys.filter_map(|key| Some((key.to_owned(), file.take(key)?))).collect();
        Ok(Self { group, instance, session_timeout_ms, storage })
    }

    /// Adds to a worker's options. The server gives it its address, once it has one.
    pub(crate) fn apply(
        self,
        plugins: &Plugins,
        options: &mut WorkerOptions,
    ) -> Result<(), Failure> {
        if let Some(group) = self.group {
            let defaults = options.effective(plugins, &Config::new());
            let defaults = defaults.map_err(|errors| {
                errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
            })?;
            options.cluster = Some(ClusterOptions {
                journals: frazil_kafka::journals(&group, &defaults, &self.storage)?,
                group,
                worker_id: String::new(),
                is_static: self.instance.is_some(),
                member: self.instance.clone().unwrap_or_default(),
                session_timeout: Duration::from_millis(
                    self.session_timeout_ms.unwrap_or(10_000).into(),
                ),
            });
        }
        let timeout = self.session_timeout_ms.map(|ms| ms.to_string());
        for (property, value) in [("group.instance.id", self.instance), (SESSION_TIMEOUT, timeout)]
        {
            if let Some(value) = value {
                options.defaults.entry(format!("consumer.override.{property}")).or_insert(value);
            }
        }
        Ok(())
    }
}

pub(crate) fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname")
        .ok()
        .or(std::env::var("HOSTNAME").ok());
    name.map_or("localhost".into(), |name| name.trim().to_owned())
}
