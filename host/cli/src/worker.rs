//! `frazil run`.

use std::time::Duration;

use frazil_api::{Config, Plugins};
use frazil_rest_api::{Certificate, Credentials};
use frazil_runtime::{WorkerOptions, secrets};

use crate::args::RunArgs;
use crate::files::Files;
use crate::providers::Providers;
use crate::server::{BOOTSTRAP_SERVERS, Door, Server};
use crate::{Failure, allocator, container};

pub(crate) const DEFAULT_LISTEN: &str = "127.0.0.1:8083";
const DEFAULT_MEMORY: usize = 1 << 30;

pub(crate) async fn run(args: RunArgs, plugins: Plugins) -> Result<(), Failure> {
    let mut files = Files::read(&args.files)?;
    files.add_variables();
    let declared = args.connectors.as_deref().filter(|text| !text.trim().is_empty());
    declared
        .map_or(Ok(()), |text| files.add_json(text))
        .map_err(|why| format!("--connectors: {why}"))?;
    let door = door(&args, &files.worker)?;

    let providers =
        Providers::new(&mut files.worker, &args.secret_paths, args.secret_env.as_deref())?;
    let memory = args.memory.or_else(container::memory_share).unwrap_or(DEFAULT_MEMORY);
    let mut options = WorkerOptions {
        spill_dir: args.spill_dir,
        disk: args.disk,
        defaults: connector_defaults(files.worker),
        resolver: Box::new(move |text| providers.fill(text)),
        return_free_memory: allocator::return_free_memory,
        ..WorkerOptions::new(args.data_dir, memory)
    };
    options
        .defaults
        .extend(args.bootstrap_servers.map(|brokers| (BOOTSTRAP_SERVERS.to_owned(), brokers)));
    options.defaults.entry(BOOTSTRAP_SERVERS.into()).or_insert_with(|| "localhost:9092".into());
    let absolute =
        |folders: Vec<_>| folders.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>();
    options.local_rules.writable_folders = args.allowed_paths.map(absolute).transpose()?;
    options.local_rules.needs_volume =
        args.require_volume && !container::is_on_volume(&options.data_dir);

    let mut server = Server::start(plugins, options, door, files.connectors).await?;
    server.interrupted().await;
    server.stop(Duration::from_millis(args.shutdown_timeout_ms.into())).await
}

fn door(args: &RunArgs, worker: &Config) -> Result<Door, String> {
    let listen = match (&args.listen, worker.get("listeners")) {
        (Some(address), _) => address.clone(),
        (None, Some(listeners)) => listener_address(listeners, args.tls_cert.is_some())?,
        (None, None) => DEFAULT_LISTEN.to_owned(),
    };
    let credentials = Credentials { user: args.api_user.clone(), token: args.api_token.clone() };
    // Clap would repeat a wrong value, so these are checked here.
    if credentials
        .user
        .as_ref()
        .is_some_and(|both| both.split_once(':').is_none_or(|(_, password)| password.is_empty()))
    {
        return Err("--api-user must be USER:PASSWORD".into());
    }
    if credentials
        .token
        .as_ref()
        .is_some_and(|token| token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()))
    {
        return Err("--api-token must be printable ASCII without spaces".into());
    }
    credentials.user.iter().chain(&credentials.token).for_each(|secret| secrets::hide(secret));
    let files = args.tls_cert.as_ref().zip(args.tls_key.as_ref());
    let certificate = files.map(|(chain, key)| Certificate::read(chain, key)).transpose()?;
    Ok(Door { listen, certificate, credentials })
}

/// What a worker's file says for all its connectors, under the keys that a connector would use.
fn connector_defaults(worker: Config) -> Config {
    let mut defaults = Config::new();
    for (key, value) in worker {
        if ["bootstrap.servers", "sasl.", "security.protocol", "ssl."]
            .iter()
            .any(|start| key.starts_with(start))
        {
            // The same under `consumer.` comes first.
            defaults.entry(format!("consumer.override.{key}")).or_insert(value);
        } else if let Some(property) = key.strip_prefix("consumer.")
            // Connectors that shared a group would each get only some of the partitions.
            && property != "group.id"
        {
            defaults.insert(format!("consumer.override.{property}"), value);
        } else if key.starts_with("value.converter") || key.starts_with("key.converter") {
            defaults.insert(key, value);
        } else if key != "listeners" {
            tracing::warn!("the worker setting {key} has no effect in Frazil");
        }
    }
    defaults
}

fn listener_address(listeners: &str, has_certificate: bool) -> Result<String, String> {
    let lower = listeners.to_lowercase();
    match lower
        .strip_prefix(if has_certificate { "https://" } else { "http://" })
        .filter(|address| !address.contains(','))
    {
        // To Connect, no host means every interface.
        Some(address) if address.starts_with(':') => Ok(format!("0.0.0.0{address}")),
        Some(address) => Ok(address.trim_end_matches('/').to_owned()),
        None => Err(format!(
            "listeners: `{listeners}` must be one address such as http://localhost:8083, and https only with --tls-cert"
        )),
    }
}
