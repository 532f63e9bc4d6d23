//! The Frazil command line. A binary with plugins of its own needs only this:
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     let plugins = frazil::plugins(); // .with_sink(MySink)
//!     frazil::run(plugins)
//! }
//! ```

mod args;
mod client;
mod demo;
#[cfg(feature = "failpoints")]
mod failpoints;
mod files;
#[cfg(test)]
mod reference;
mod server;
mod wait;
mod worker;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use frazil_api::Plugins;
use tracing_subscriber::EnvFilter;

use crate::args::{Args, Command};

/// An error that ends the process, worded for the user.
type Failure = Box<dyn std::error::Error>;

/// The demo tells its own story, so the log adds only failures and the address of the REST API.
const DEMO_LOG: &str = "error,frazil::server=info";

/// The plugins that Frazil comes with.
pub fn plugins() -> Plugins {
    Plugins::new(frazil_kafka::KafkaPlugin)
        .with_converter(frazil_avro::AvroPlugin)
        .with_converter(frazil_plain::PlainPlugin::String)
        .with_converter(frazil_plain::PlainPlugin::Bytes)
        .with_transform(frazil_transforms::DebeziumPlugin)
        .with_transform(frazil_transforms::KafkaMetadataPlugin)
        .with_sink(frazil_iceberg::IcebergPlugin)
}

/// Runs the command that the process's arguments name, with these plugins.
pub fn run(plugins: Plugins) -> ExitCode {
    match try_run(Args::parse().command, plugins) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("error: {failure}");
            ExitCode::FAILURE
        }
    }
}

fn try_run(command: Command, plugins: Plugins) -> Result<(), Failure> {
    start_logging(if matches!(command, Command::Demo(_)) { DEMO_LOG } else { "info" })?;
    #[cfg(feature = "failpoints")]
    failpoints::arm()?;

    // Tokio only waits for I/O, since tasks have threads of their own. Table metadata nests deeply.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_stack_size(8 << 20)
        .enable_all()
        .build()?;
    let result = match command {
        Command::Run(args) => runtime.block_on(worker::run(args, plugins)),
        Command::Demo(args) => runtime.block_on(demo::run(args, plugins)),
        Command::Wait(args) => runtime.block_on(wait::run(args)),
    };
    // A call that is stuck on a dead service must not keep the process past its deadline.
    runtime.shutdown_background();
    result
}

fn start_logging(default_level: &str) -> Result<(), Failure> {
    let filter = std::env::var("FRAZIL_LOG").unwrap_or_else(|_| default_level.to_owned());
    let filter = EnvFilter::try_new(filter).map_err(|error| format!("FRAZIL_LOG: {error}"))?;
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    // A binary that embeds us may have set up its own logging.
    let _ =
        logger.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).try_init();
    Ok(())
}
