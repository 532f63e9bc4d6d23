//! What the worker learns about the container that it may be in, and that container's health check.

use std::path::Path;
use std::time::Duration;

use frazil_net::{Tls, http, root_cause};
use reqwest::Url;

use crate::Failure;
use crate::files::Files;
use crate::worker_file::WorkerFile;

const HEALTH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct HealthArgs {
    /// The worker's REST API [default: where the environment has it listen]
    #[arg(long, value_name = "URL", value_parser = http::url)]
    url: Option<Url>,
}

pub(crate) async fn check_health(args: HealthArgs) -> Result<(), Failure> {
    let mut url = args.url.map_or_else(own_url, Ok)?;
    url.path_segments_mut()
        .into_iter()
        .for_each(|mut path| _ = path.pop_if_empty().extend(["health", "live"]));
    // It sends no secret, and the certificate is seldom for the address that a probe uses.
    let client = http::builder(&Tls::default(), true)?.tls_danger_accept_invalid_certs(true);
    let reply =
        http::build(client.no_proxy().timeout(HEALTH_TIMEOUT))?.get(url.clone()).send().await;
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

/// Three quarters of the container's memory limit, if there is one.
pub(crate) fn memory_share() -> Option<usize> {
    let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limit: usize =
        files.iter().find_map(|path| std::fs::read_to_string(path).ok())?.trim().parse().ok()?;
    // The older cgroup files spell "no limit" as a number near the largest.
    (limit < usize::MAX / 4).then_some(limit / 4 * 3)
}

/// Whether a folder is on a file system that is mounted into the container, and is not memory.
pub(crate) fn is_on_volume(folder: &Path) -> bool {
    let real = std::fs::create_dir_all(folder).and_then(|()| folder.canonicalize());
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    real.is_ok_and(|real| is_mounted(&real, &mounts))
}

fn is_mounted(folder: &Path, mounts: &str) -> bool {
    let all = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        Some((fields.next()?.replace(r"\040", " "), fields.next()?))
    });
    let closest =
        all.filter(|(point, _)| folder.starts_with(point)).max_by_key(|(point, _)| point.len());
    closest.is_some_and(|(point, kind)| point != "/" && !matches!(kind, "tmpfs" | "ramfs"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mount_that_is_not_memory_is_a_volume() {
        let mounts =
            "overlay / overlay rw 0 0\n/dev/a /my\\040data ext4 rw 0 0\ntmpfs /tmp tmpfs rw 0 0";
        let folders = ["/my data/frazil", "/my database", "/tmp/frazil"];
        assert_eq!(
            folders.map(|folder| is_mounted(Path::new(folder), mounts)),
            [true, false, false]
        );
    }
}
