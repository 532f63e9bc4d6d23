//! The log, on standard error and without secrets.

use std::io::{self, IsTerminal, Write};

use tracing_subscriber::EnvFilter;

use crate::Failure;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

pub(crate) fn start(default_level: &str, format: LogFormat) -> Result<(), Failure> {
    let filter = std::env::var("FRAZIL_LOG").unwrap_or_else(|_| default_level.to_owned());
    let filter = EnvFilter::try_new(filter).map_err(|error| format!("FRAZIL_LOG: {error}"))?;
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(|| Scrubbed);
    // A binary that embeds us may have set up its own logging.
    let _ = match format {
        LogFormat::Text => logger.with_ansi(io::stderr().is_terminal()).try_init(),
        LogFormat::Json => logger.json().flatten_event(true).with_span_list(false).try_init(),
    };
    Ok(())
}

/// The logger writes each event in one piece, so no secret is split.
struct Scrubbed;

impl Write for Scrubbed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        io::stderr()
            .write_all(frazil_runtime::secrets::scrub(&line).as_bytes())
            .map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
