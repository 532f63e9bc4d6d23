//! `frazil run`.

use std::sync::Arc;

use frazil_api::Plugins;
use frazil_rest_api::{Certificate, Credentials};
use frazil_runtime::{WorkerOptions, secrets};

use crate::args::RunArgs;
use crate::cluster::Fellowship;
use crate::files::Files;
use crate::logging::Levels;
use crate::providers::Providers;
use crate::server::{BOOTSTRAP_SERVERS, Door, Server};
use crate::worker_file::WorkerFile;
use crate::{Failure, allocator, container};

pub(crate) const DEFAULT_LISTEN: &str = "127.0.0.1:8083";
const DEFAULT_MEMORY: usize = 1 << 30;

pub(crate) async fn run(
    args: RunArgs,
    plugins: Plugins,
    levels: Arc<Levels>,
) -> Result<(), Failure> {
    let mut files = Files::read(&args.files)?;
    files.add_variables();
    let declared = args.connectors.as_deref().filter(|text| !text.trim().is_empty());
    declared
        .map_or(Ok(()), |text| files.add_json(text))
        .map_err(|why| format!("--connectors: {why}"))?;
    let providers =
        Providers::new(&mut files.worker, &args.secret_paths, args.secret_env.as_deref())?;
    let mut file = WorkerFile(files.worker);
    let (door, veto) = (door(&args, &mut file)?, file.veto()?);
    let fellowship = Fellowship::read(&args, &mut file)?;
    let plugins =
        frazil_outside::discover(plugins, &[args.plugin_path, file.plugin_path()].concat());

    let memory = args.memory.or_else(container::memory_share).unwrap_or(DEFAULT_MEMORY);
    let mut options = WorkerOptions {
        spill_dir: args.spill_dir,
        disk: args.disk,
        defaults: file.connector_defaults()?,
        veto,
        resolver: Box::new(move |text| providers.fill(text)),
        return_free_memory: allocator::return_free_memory,
        ..WorkerOptions::new(args.data_dir, memory)
    };
    options
        .defaults
        .extend(args.bootstrap_servers.map(|brokers| (BOOTSTRAP_SERVERS.to_owned(), brokers)));
    options.defaults.entry(BOOTSTRAP_SERVERS.into()).or_insert_with(|| "localhost:9092".into());
    fellowship.apply(&plugins, &mut options)?;
    let absolute =
        |folders: Vec<_>| folders.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>();
    options.local_rules.writable_folders = args.writable_paths.map(absolute).transpose()?;
    options.local_rules.needs_volume =
        args.require_volume && !container::is_on_volume(&options.data_dir);

    let mut server = Server::start(plugins, options, door, levels, files.connectors).await?;
    let worker = server.worker.clone();
    let ended = tokio::select! {
        () = server.interrupted() => Ok(()),
        error = worker.failure() => Err(error.into()),
    };
    ended.and(server.stop(args.shutdown_timeout).await)
}

fn door(args: &RunArgs, file: &mut WorkerFile) -> Result<Door, String> {
    let of_file = file.listener(args.tls_cert.is_some());
    let listen = args.listen.clone().map_or(of_file, |address| Ok(Some(address)))?;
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
    file.check_guards(!credentials.is_open())?;
    Ok(Door {
        listen: listen.unwrap_or_else(|| args.default_listen.clone()),
        certificate,
        credentials,
        advertised: (file.take("rest.advertised.host.name"), file.parse("rest.advertised.port")?),
        shows_topics: file.parse("topic.tracking.enable")?.unwrap_or(true),
        resets_topics: file.parse("topic.tracking.allow.reset")?.unwrap_or(true),
    })
}
