//! The log, on standard error and without secrets.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError};

use frazil_rest_api::{Level, Logger, Loggers};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, Registry, reload};

use crate::Failure;

const ROOT: &str = "root";
const MAX_LOGGERS: usize = 1000;
const MAX_NAME_BYTES: usize = 255;
/// The modules that stand for the Java packages which operators are used to setting.
const JAVA_PACKAGES: [(&str, &str); 4] = [
    ("org.apache.iceberg.connect", "frazil_iceberg"),
    ("org.apache.kafka.clients", "librdkafka"),
    ("org.apache.kafka.connect.runtime", "frazil_runtime"),
    ("org.apache.kafka.connect.runtime", "frazil_kafka"),
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

pub(crate) fn start(default_level: &str, format: LogFormat) -> Result<Arc<Levels>, Failure> {
    let initial = std::env::var("FRAZIL_LOG").unwrap_or_else(|_| default_level.to_owned());
    let filter = EnvFilter::try_new(&initial).map_err(|error| format!("FRAZIL_LOG: {error}"))?;
    let (filter, handle) = reload::Layer::new(filter);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| Scrubbed);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    // A binary that embeds us may have set up its own logging.
    let _ = tracing_subscriber::registry().with(filter).with(lines).try_init();

    let directives = initial.split(',').filter_map(|directive| {
        let (name, level) = directive.rsplit_once('=').unwrap_or((ROOT, directive));
        Some((name.to_owned(), Logger { level: Level::parse(level)?, last_modified: None }))
    });
    let silent = (ROOT.to_owned(), Logger { level: Level::Off, last_modified: None });
    Ok(Arc::new(Levels {
        loggers: Mutex::new([silent].into_iter().chain(directives).collect()),
        handle,
    }))
}

/// The log's levels, which the API can change.
pub(crate) struct Levels {
    loggers: Mutex<BTreeMap<String, Logger>>,
    handle: reload::Handle<EnvFilter, Registry>,
}

impl Loggers for Levels {
    fn all(&self) -> BTreeMap<String, Logger> {
        self.loggers.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn check(&self, name: &str) -> Result<(), String> {
        let loggers = self.loggers.lock().unwrap_or_else(PoisonError::into_inner);
        let is_new = !loggers.contains_key(name) && !name.eq_ignore_ascii_case(ROOT);
        if name.len() > MAX_NAME_BYTES || (loggers.len() >= MAX_LOGGERS && is_new) {
            return Err(format!(
                "There may be {MAX_LOGGERS} loggers, with names of {MAX_NAME_BYTES} bytes at most"
            ));
        }
        Ok(())
    }

    fn set(&self, name: &str, level: Level) -> Result<Vec<String>, String> {
        self.check(name)?;
        let name = if name.eq_ignore_ascii_case(ROOT) { ROOT } else { name };
        let mut loggers = self.loggers.lock().unwrap_or_else(PoisonError::into_inner);
        let logger = Logger { level, last_modified: Some(chrono::Utc::now().timestamp_millis()) };
        loggers.insert(name.to_owned(), logger);
        let below = loggers.iter_mut().filter(|(other, _)| name == ROOT || other.starts_with(name));
        let changed = below.map(|(other, own)| {
            *own = logger;
            other.clone()
        });
        let changed = changed.collect();
        let directives: Vec<String> =
            loggers.iter().flat_map(|(name, own)| directives(name, own.level)).collect();
        self.handle
            .reload(EnvFilter::new(directives.join(",")))
            .map_err(|error| error.to_string())?;
        Ok(changed)
    }
}

/// What the filter is told about one logger. A name that stands for nothing here has no effect.
fn directives(name: &str, level: Level) -> Vec<String> {
    let level = match level {
        Level::Off => "off",
        Level::Fatal | Level::Error => "error",
        Level::Warn => "warn",
        Level::Info => "info",
        Level::Debug => "debug",
        Level::Trace => "trace",
    };
    if name == ROOT {
        return vec![level.to_owned()];
    }
    let of_java = JAVA_PACKAGES.iter().filter(|(package, _)| package.starts_with(name));
    let modules = of_java.map(|(_, module)| *module).chain(is_module(name).then_some(name));
    modules.map(|module| format!("{module}={level}")).collect()
}

fn is_module(name: &str) -> bool {
    name.starts_with(char::is_alphabetic)
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_:".contains(c))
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
