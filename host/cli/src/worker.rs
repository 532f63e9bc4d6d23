//! `frazil run`.

use std::time::Duration;

use frazil_api::{Config, Plugins};
use frazil_runtime::WorkerOptions;

use crate::Failure;
use crate::args::RunArgs;
use crate::files::Files;
use crate::server::{BOOTSTRAP_SERVERS, Server};

const DEFAULT_MEMORY: usize = 1 << 30;

pub(crate) async fn run(args: RunArgs, plugins: Plugins) -> Result<(), Failure> {
    let files = Files::read(&args.files)?;
    let listen = match (args.listen, files.worker.get("listeners")) {
        (Some(address), _) => address,
        (None, Some(listeners)) => listener_address(listeners)?,
        (None, None) => "127.0.0.1:8083".to_owned(),
    };
    let mut defaults = connector_defaults(files.worker);
    defaults.extend(args.bootstrap_servers.map(|brokers| (BOOTSTRAP_SERVERS.to_owned(), brokers)));
    defaults.entry(BOOTSTRAP_SERVERS.into()).or_insert_with(|| "localhost:9092".into());
    let memory = args.memory.or_else(container_share).unwrap_or(DEFAULT_MEMORY);
    let options = WorkerOptions {
        data_dir: args.data_dir,
        memory,
        spill_dir: args.spill_dir,
        disk: args.disk,
        defaults,
    };

    let mut server = Server::start(plugins, options, &listen, files.connectors).await?;
    server.interrupted().await;
    server.stop(Duration::from_millis(args.shutdown_timeout_ms.into())).await
}

/// What a worker's file says for all its connectors, under the keys that a connector would use.
fn connector_defaults(worker: Config) -> Config {
    let mut defaults = Config::new();
    for (key, value) in worker {
        if key == "bootstrap.servers" {
            defaults.insert(BOOTSTRAP_SERVERS.into(), value);
        } else if let Some(property) = key.strip_prefix("consumer.")
            // Connectors that shared a group would each get only some of the partitions.
            && property != "group.id"
        {
            defaults.insert(format!("consumer.override.{property}"), value);
        } else if key.starts_with("value.converter") {
            defaults.insert(key, value);
        } else if key != "listeners" {
            tracing::warn!("the worker setting {key} has no effect in Frazil");
        }
    }
    defaults
}

fn listener_address(listeners: &str) -> Result<String, String> {
    let lower = listeners.to_lowercase();
    match lower.strip_prefix("http://").filter(|address| !address.contains(',')) {
        // To Connect, no host means every interface.
        Some(address) if address.starts_with(':') => Ok(format!("0.0.0.0{address}")),
        Some(address) => Ok(address.trim_end_matches('/').to_owned()),
        None => Err(format!(
            "listeners: `{listeners}` must be one address such as http://localhost:8083"
        )),
    }
}

/// Three quarters of the container's memory limit, if there is one.
fn container_share() -> Option<usize> {
    let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limit: usize =
        files.iter().find_map(|path| std::fs::read_to_string(path).ok())?.trim().parse().ok()?;
    // The older cgroup files spell "no limit" as a number near the largest.
    (limit < usize::MAX / 4).then_some(limit / 4 * 3)
}
