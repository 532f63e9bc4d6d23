//! Commands and flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Parser, Subcommand};

use crate::health::HealthArgs;
use crate::logging::LogFormat;
use crate::verify::VerifyArgs;
use crate::wait::WaitArgs;

const MIN_MEMORY: usize = 64 << 20;
const MAX_SHUTDOWN_TIMEOUT: Duration = Duration::from_hours(24);
const SECURITY: &str = "Security";
const MORE_HELP: &str = "\
Examples:
  frazil demo
  frazil run --bootstrap-servers kafka:9092 orders.json
  frazil verify orders
  frazil wait orders shop.orders --through 2026-01-01T10:00Z

FRAZIL_LOG sets the log level, such as `debug`. CONNECT_* variables add to a worker's .properties.";

/// Turns Avro topics into Apache Iceberg tables, exactly once.
#[derive(Parser)]
#[command(name = "frazil", version, after_help = MORE_HELP)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Starts a worker, which is then managed over REST
    Run(Box<RunArgs>),
    /// Runs the whole job on an in-process broker and registry
    Demo(DemoArgs),
    /// Compares a connector's tables with its topics; exits with 1 if they differ, and 2 if it cannot tell
    Verify(VerifyArgs),
    /// Waits until a table is complete through a time; exits with 1 on time-out
    Wait(WaitArgs),
    /// Exits with 0 if a worker answers, for a container's health check
    Health(HealthArgs),
    /// Prints the completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
pub(crate) struct RunArgs {
    /// A worker's .properties file, and connectors as .json or .properties files
    pub files: Vec<PathBuf>,

    /// The Kafka brokers [default: localhost:9092]
    #[arg(long, env = "FRAZIL_BOOTSTRAP_SERVERS", value_name = "HOST:PORT,...")]
    pub bootstrap_servers: Option<String>,

    /// The address of the REST API, whatever the worker's `listeners` say
    #[arg(long, env = "FRAZIL_LISTEN", value_name = "HOST:PORT")]
    pub listen: Option<String>,

    /// Its address if neither of those gives one
    #[arg(long, env = "FRAZIL_DEFAULT_LISTEN", value_name = "HOST:PORT", default_value = crate::worker::DEFAULT_LISTEN)]
    pub default_listen: String,

    /// Turns distributed mode on: workers with the same id share their connectors
    #[arg(long, env = "FRAZIL_GROUP_ID", value_name = "ID")]
    pub group_id: Option<String>,

    /// A name of this worker's own, under which it keeps its partitions through a restart
    #[arg(long, env = "FRAZIL_INSTANCE_ID", value_name = "ID")]
    pub instance_id: Option<String>,

    /// The folder of connector configs, their state and the embedded catalog
    #[arg(long, env = "FRAZIL_DATA_DIR", value_name = "FOLDER", default_value = "frazil-data")]
    pub data_dir: PathBuf,

    /// The cap on the whole process's memory, such as 512MiB [default: 1GiB, or three quarters of a
    /// container's limit]
    #[arg(long, env = "FRAZIL_MEMORY", value_name = "SIZE", value_parser = memory_size)]
    pub memory: Option<usize>,

    /// The folder for key indexes, and for rows that do not fit into memory [default: spill in the data folder]
    #[arg(long, env = "FRAZIL_SPILL_DIR", value_name = "FOLDER")]
    pub spill_dir: Option<PathBuf>,

    /// The cap on the files in that folder, such as 20GiB [default: leave a fifth of the volume free]
    #[arg(long, env = "FRAZIL_DISK", value_name = "SIZE", value_parser = size)]
    pub disk: Option<u64>,

    /// How long connectors get for their last commit after SIGTERM, up to a day
    #[arg(long, env = "FRAZIL_SHUTDOWN_TIMEOUT", value_name = "DURATION", default_value = "25s", value_parser = shutdown_timeout)]
    pub shutdown_timeout: Duration,

    /// Connectors to create or update at the start, as JSON: one, or an array
    #[arg(long, env = "FRAZIL_CONNECTORS", value_name = "JSON", hide_env_values = true)]
    pub connectors: Option<String>,

    /// Folders whose executables are plugins, besides those of the worker's `plugin.path`
    #[arg(long, env = "FRAZIL_PLUGIN_PATH", value_name = "FOLDER,...", value_delimiter = ',')]
    pub plugin_path: Vec<PathBuf>,

    /// The form of the log on standard error: text or json
    #[arg(
        long,
        env = "FRAZIL_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        hide_possible_values = true
    )]
    pub log_format: LogFormat,

    /// The API's certificate chain, as PEM, which turns TLS on
    #[arg(long, env = "FRAZIL_TLS_CERT", value_name = "FILE", requires = "tls_key", help_heading = SECURITY)]
    pub tls_cert: Option<PathBuf>,

    /// Its key, as PEM
    #[arg(long, env = "FRAZIL_TLS_KEY", value_name = "FILE", requires = "tls_cert", help_heading = SECURITY)]
    pub tls_key: Option<PathBuf>,

    /// Lets this user into the API by basic authentication; prefer the variable, which other users cannot see
    #[arg(long, env = "FRAZIL_API_USER", value_name = "USER:PASSWORD", hide_env_values = true, help_heading = SECURITY)]
    pub api_user: Option<String>,

    /// Lets the bearer of this token in
    #[arg(long, env = "FRAZIL_API_TOKEN", value_name = "TOKEN", hide_env_values = true, help_heading = SECURITY)]
    pub api_token: Option<String>,

    /// The folders that configs may read with `${file:path:key}` and `${directory:path:file}` [default: none]
    #[arg(long, env = "FRAZIL_SECRET_PATHS", value_name = "FOLDER,...", value_delimiter = ',', help_heading = SECURITY)]
    pub secret_paths: Vec<PathBuf>,

    /// The variables that configs may read with `${env:NAME}` [default: none]
    #[arg(long, env = "FRAZIL_SECRET_ENV", value_name = "REGEX", help_heading = SECURITY)]
    pub secret_env: Option<String>,

    /// The only local folders that connectors may write, besides the embedded warehouse [default: any]
    #[arg(long, env = "FRAZIL_WRITABLE_PATHS", value_name = "FOLDER,...", value_delimiter = ',', help_heading = SECURITY)]
    pub writable_paths: Option<Vec<PathBuf>>,

    /// Refuses the embedded catalog unless the data folder is a volume, as the image does
    #[arg(long, env = "FRAZIL_REQUIRE_VOLUME", value_parser = BoolishValueParser::new())]
    pub require_volume: bool,
}

#[derive(clap::Args)]
pub(crate) struct DemoArgs {
    /// A new or empty folder for the table [default: a new temporary folder]
    #[arg(long, value_name = "FOLDER")]
    pub data_dir: Option<PathBuf>,

    /// The address of the REST API; port 0 takes a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0")]
    pub listen: String,

    /// Stays up afterwards, to try the REST API
    #[arg(long)]
    pub keep_running: bool,
}

fn shutdown_timeout(text: &str) -> Result<Duration, String> {
    let timeout = humantime::parse_duration(text).ok().filter(|&own| own <= MAX_SHUTDOWN_TIMEOUT);
    timeout.ok_or_else(|| "must be a duration such as 25s or 2m, of at most a day".into())
}

fn memory_size(text: &str) -> Result<usize, String> {
    let bytes = usize::try_from(size(text)?).ok().filter(|&bytes| bytes >= MIN_MEMORY);
    bytes.ok_or_else(|| format!("must be at least {}MiB", MIN_MEMORY >> 20))
}

fn size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit: Option<u64> = match unit.trim().to_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "ki" | "kib" => Some(1 << 10),
        "m" | "mi" | "mib" => Some(1 << 20),
        "g" | "gi" | "gib" => Some(1 << 30),
        "t" | "ti" | "tib" => Some(1 << 40),
        "kb" => Some(1000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "tb" => Some(1_000_000_000_000),
        _ => None,
    };
    let number = number.trim().parse::<f64>().ok().filter(|&number| number >= 0.0);
    let bytes = number.zip(unit).map(|(number, unit)| (number * unit as f64) as u64);
    bytes.ok_or_else(|| "must be a size such as 512MiB or 2GiB".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shutdown_timeout_needs_a_unit_and_has_a_limit() {
        assert_eq!(shutdown_timeout("1500ms"), Ok(Duration::from_millis(1500)));
        for wrong in ["25000", "-1s", "25h", ""] {
            assert!(shutdown_timeout(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn memory_sizes_take_the_usual_units() {
        assert_eq!(memory_size("512MiB"), Ok(512 << 20));
        assert_eq!(memory_size("1.5 g"), Ok(3 << 29));
        assert_eq!(memory_size("1GB"), Ok(1_000_000_000));
        for wrong in ["512", "-1GiB", "lots", "1,5GiB", ""] {
            assert!(memory_size(wrong).is_err(), "{wrong}");
        }
    }
}
