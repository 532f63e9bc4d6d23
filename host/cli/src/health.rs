//! `frazil health`, for a container's health check.

use std::time::Duration;

use frazil_net::{Tls, http, root_cause};
use reqwest::Url;

use crate::Failure;
use crate::files::Files;
use crate::worker_file::WorkerFile;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct HealthArgs {
    /// The worker's REST API [default: where the environment has it listen]
    #[arg(long, value_name = "URL", value_parser = http::url)]
    url: Option<Url>,
}

pub(crate) async fn run(args: HealthArgs) -> Result<(), Failure> {
    let mut url = args.url.map_or_else(own_url, Ok)?;
    url.path_segments_mut()
        .into_iter()
        .for_each(|mut path| _ = path.pop_if_empty().extend(["health", "live"]));
    // It sends no secret, and the certificate is seldom for the address that a probe uses.
    let client = http::builder(&Tls::default(), true)?.tls_danger_accept_invalid_certs(true);
    let reply = http::build(client.no_proxy().timeout(TIMEOUT))?.get(url.clone()).send().await;
    let why = match reply.map(|reply| reply.status()) {
        Ok(status) if status.is_success() => return Ok(()),
        Ok(status) => format!("answered {status}"),
        Err(error) => format!("is not answering: {}", root_cause(&error)),
    };
    Err(format!("the worker at {} {why}", http::origin(&url)).into())
}

/// Where a worker that was started with these variables listens.
fn own_url() -> Result<Url, String> {
    let has_certificate = std::env::var_os("FRAZIL_TLS_CERT").is_some();
    let mut files = Files::default();
    files.add_variables();
    let listen = match std::env::var("FRAZIL_LISTEN") {
        Ok(listen) => Some(listen),
        Err(_) => WorkerFile(files.worker).listener(has_certificate)?,
    };
    let listen = listen.or(std::env::var("FRAZIL_DEFAULT_LISTEN").ok());
    let listen = listen.as_deref().unwrap_or(crate::worker::DEFAULT_LISTEN);
    let address = listen.replace("0.0.0.0:", "127.0.0.1:").replace("[::]:", "[::1]:");
    http::url(&format!("{}://{address}", if has_certificate { "https" } else { "http" }))
}
