//! The Frazil command line. A binary with plugins of its own needs only this:
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     let plugins = frazil::plugins(); // .with_sink(MySink)
//!     frazil::run(plugins)
//! }
//! ```

mod allocator;
mod args;
mod client;
mod cluster;
mod container;
mod demo;
#[cfg(feature = "failpoints")]
mod failpoints;
mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod health;
mod logging;
mod providers;
#[cfg(test)]
mod reference;
mod server;
mod verify;
mod wait;
mod worker;
mod worker_file;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use frazil_api::Plugins;

use crate::args::{Args, Command};
use crate::logging::LogFormat;

/// An error that ends the process, worded for the user.
type Failure = Box<dyn std::error::Error>;

/// Every command but `run` prints its own results, so the log adds only failures and the address of
/// the demo's REST API.
const QUIET_LOG: &str = "error,frazil::server=info";

/// The plugins that Frazil comes with.
pub fn plugins() -> Plugins {
    let mut plugins = Plugins::new(frazil_kafka::KafkaPlugin)
        .with_converter(frazil_avro::AvroPlugin)
        .with_converter(frazil_json::JsonPlugin)
        .with_converter(frazil_plain::PlainPlugin::String)
        .with_converter(frazil_plain::PlainPlugin::Bytes)
        .with_sink(frazil_iceberg::IcebergPlugin::default())
        .with_sink(frazil_file::FilePlugin);
    plugins.transforms.extend(frazil_transforms::all());
    plugins.predicates.extend(frazil_transforms::predicates());
    plugins.with_transform(frazil_json::JsonToMapPlugin)
}

/// Runs the command that the process's arguments name, with these plugins.
pub fn run(plugins: Plugins) -> ExitCode {
    frazil_net::start_openssl();
    std::thread::spawn(allocator::keep_returning_free_memory);
    match try_run(Args::parse().command, plugins) {
        Ok(code) => code,
        Err(failure) => {
            eprintln!("error: {}", frazil_runtime::secrets::scrub(&failure.to_string()));
            ExitCode::FAILURE
        }
    }
}

fn try_run(command: Command, plugins: Plugins) -> Result<ExitCode, Failure> {
    let levels = match &command {
        Command::Run(args) => logging::start(&worker_file::log_level(), args.log_format)?,
        _ => logging::start(QUIET_LOG, LogFormat::Text)?,
    };
    #[cfg(feature = "failpoints")]
    failpoints::arm()?;

    // Tokio only waits for I/O, since tasks have threads of their own. Table metadata nests deeply.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_stack_size(8 << 20)
        .enable_all()
        .build()?;
    let succeeded = |()| ExitCode::SUCCESS;
    let result: Result<ExitCode, Failure> = match command {
        Command::Run(args) => runtime.block_on(worker::run(*args, plugins, levels)).map(succeeded),
        Command::Demo(args) => runtime.block_on(demo::run(args, plugins, levels)).map(succeeded),
        Command::Verify(args) => Ok(runtime.block_on(verify::run(args))),
        Command::Wait(args) => runtime.block_on(wait::run(args)).map(succeeded),
        Command::Health(args) => runtime.block_on(health::run(args)).map(succeeded),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "frazil", &mut script);
            let written = std::io::Write::write_all(&mut std::io::stdout(), &script);
            written.map(succeeded).map_err(Into::into)
        }
    };
    // A call that is stuck on a dead service must not keep the process past its deadline.
    runtime.shutdown_background();
    frazil_outside::end_all();
    result
}
