//! The config files that `frazil run` takes.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use frazil_api::Config;
use frazil_rest_api::NewConnector;
use java_properties::PropertiesIter;

const MAX_FILE_BYTES: u64 = 2 << 20;

#[derive(Default)]
pub(crate) struct Files {
    pub worker: Config,
    pub connectors: Vec<NewConnector>,
}

impl Files {
    /// The first file is the worker's if it is a properties file that describes no connector.
    pub(crate) fn read(paths: &[PathBuf]) -> Result<Self, String> {
        let mut files = Self::default();
        for (position, path) in paths.iter().enumerate() {
            let added = read_text(path).and_then(|text| files.add(path, &text, position == 0));
            added.map_err(|why| format!("{}: {why}", path.display()))?;
        }
        Ok(files)
    }

    pub(crate) fn add(&mut self, path: &Path, text: &str, is_first: bool) -> Result<(), String> {
        let is_json =
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        let connector = if is_json || text.trim_start().starts_with('{') {
            from_json(text)?
        } else {
            let config = properties(text)?;
            if is_first && !config.contains_key("connector.class") && !config.contains_key("name") {
                self.worker = config;
                return Ok(());
            }
            named(config)?
        };
        self.add_connector(connector)
    }

    /// Adds one connector, or an array of them.
    pub(crate) fn add_json(&mut self, text: &str) -> Result<(), String> {
        let texts = match serde_json::from_str::<Vec<serde_json::Value>>(text) {
            Ok(all) => all.iter().map(ToString::to_string).collect(),
            Err(_) => vec![text.to_owned()],
        };
        texts.iter().try_for_each(|text| self.add_connector(from_json(text)?))
    }

    /// Adds the variables through which Connect's images take a worker's settings.
    pub(crate) fn add_variables(&mut self) {
        for (name, value) in std::env::vars_os() {
            if let Some((name, value)) =
                name.to_str().and_then(|name| name.strip_prefix("CONNECT_")).zip(value.to_str())
            {
                let key =
                    name.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_");
                self.worker.insert(key, value.trim().to_owned());
            }
        }
    }

    fn add_connector(&mut self, connector: NewConnector) -> Result<(), String> {
        if self.connectors.iter().any(|other| other.name == connector.name) {
            return Err(format!("an earlier file also describes connector {}", connector.name));
        }
        self.connectors.push(connector);
        Ok(())
    }
}

fn from_json(text: &str) -> Result<NewConnector, String> {
    match frazil_rest_api::config_from_json(text.as_bytes()) {
        Ok(flat) => named(flat),
        Err(_) => NewConnector::from_json(text.as_bytes()),
    }
}

fn named(config: Config) -> Result<NewConnector, String> {
    let name = config.get("name").ok_or("a connector needs a `name`")?.trim().to_owned();
    Ok(NewConnector { name, config, state: Default::default() })
}

/// Goes by a byte order mark, then tries UTF-8, and then the Latin-1 that Java expects.
pub(crate) fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 > MAX_FILE_BYTES {
        return Err(format!("is larger than {} MiB", MAX_FILE_BYTES >> 20));
    }
    let fallback: &Encoding = if str::from_utf8(&bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    Ok(fallback.decode(&bytes).0.into_owned())
}

pub(crate) fn properties(text: &str) -> Result<Config, String> {
    let mut config = Config::new();
    PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8)
        .read_into(|key, value| _ = config.insert(key, value.trim().to_owned()))
        .map_err(|error| error.to_string())?;
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, bytes: &[u8]) -> Result<Files, String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(name), bytes).unwrap();
        Files::read(&[folder.path().join(name)])
    }

    #[test]
    fn a_connector_reads_the_same_however_it_was_saved() {
        let utf16: Vec<u8> =
            "\u{feff}name=é\ntasks.max=2".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let forms: [(&str, &[u8]); 5] = [
            ("c.properties", "\u{feff}# note\r\nname = é  \r\ntasks.max:\\\r\n  2\r\n".as_bytes()),
            ("c.properties", b"name=\xe9\ntasks.max=2"),
            ("c.properties", &utf16),
            ("c.json", r#"{"name": "é", "config": {"tasks.max": 2}}"#.as_bytes()),
            ("c.json", r#"{"name": "é", "tasks.max": "2"}"#.as_bytes()),
        ];
        for (name, bytes) in forms {
            let connector = &read(name, bytes).unwrap().connectors[0];
            assert_eq!(
                (connector.name.as_str(), connector.config["tasks.max"].as_str()),
                ("é", "2")
            );
        }
    }

    #[test]
    fn an_error_names_the_file_and_the_place() {
        let error = read("c.json", b"{\n\"name\": }").err().unwrap();
        assert!(error.contains("c.json") && error.contains("line 2"), "{error}");
    }
}
