//! What an executable says about itself, and the checking of configs against that.

use std::path::{Path, PathBuf};
use std::time::Duration;

use frazil_api::{Config, Context, Error, Key, Kind, Plugin, Refused, Result, Settings};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::child::Child;

const PROTOCOL: u32 = 1;
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(10);
const DAY_MS: u64 = 24 * 3600 * 1000;

const TIMEOUT: Key =
    Key::new("plugin.timeout.ms", Kind::Number, "How long the plugin may take to answer.")
        .or("60000");
const COMMIT_INTERVAL: Key =
    Key::new("commit.interval.ms", Kind::Number, "The time between commits.").or("60000");

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    Sink,
    Transform,
}

#[derive(Deserialize)]
pub(crate) struct Description {
    kind: Role,
    name: String,
    version: Option<String>,
    #[serde(default)]
    needs_keys: bool,
    #[serde(default)]
    settings: Vec<Setting>,
}

#[derive(Deserialize)]
struct Setting {
    name: String,
    #[serde(rename = "type", default)]
    kind: SettingKind,
    #[serde(default)]
    doc: String,
    #[serde(default)]
    required: bool,
    default: Option<String>,
    #[serde(default)]
    choices: Vec<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum SettingKind {
    #[default]
    String,
    Boolean,
    Number,
    List,
    Password,
}

/// An executable as a plugin. What it has said stays in memory for the life of the process.
pub(crate) struct Manifest {
    pub path: PathBuf,
    pub role: Role,
    pub needs_keys: bool,
    description: &'static Description,
    names: &'static [&'static str],
    keys: &'static [Key],
}

/// All that it takes to start a plugin for one connector.
#[derive(Clone)]
pub(crate) struct Launch {
    path: PathBuf,
    name: &'static str,
    connector: String,
    config: Config,
    timeout: Duration,
    pub needs_keys: bool,
}

impl Description {
    pub(crate) fn read(reply: serde_json::Value) -> Result<Self, String> {
        let own = Self::deserialize(reply).map_err(|error| error.to_string())?;
        match is_name(&own.name) && own.settings.iter().all(|setting| is_name(&setting.name)) {
            true => Ok(own),
            false => Err("a name must have 1 to 200 letters, digits, `.`, `_`, `$` or `-`".into()),
        }
    }
}

impl Manifest {
    pub(crate) fn ask(path: &Path) -> Result<Self> {
        let mut child = Child::spawn(path, &path.display().to_string(), DESCRIBE_TIMEOUT)?;
        let request = json!({"op": "describe", "protocol": PROTOCOL});
        let (reply, _): (serde_json::Value, _) = child.call(&request, &[])?;
        if reply["protocol"] != PROTOCOL {
            return Err(Error::fatal(format!(
                "plugin {}: it speaks protocol {}, and this Frazil speaks {PROTOCOL}",
                path.display(),
                reply["protocol"]
            )));
        }
        let description =
            Description::read(reply).map_err(|why| child.nonsense("describe", why))?;
        let description: &'static Description = Box::leak(description.into());
        let of_host = [TIMEOUT]
            .into_iter()
            .chain((description.kind == Role::Sink).then_some(COMMIT_INTERVAL));
        Ok(Self {
            path: path.to_owned(),
            role: description.kind,
            needs_keys: description.needs_keys,
            names: vec![description.name.as_str()].leak(),
            keys: description
                .settings
                .iter()
                .map(Setting::key)
                .chain(of_host)
                .collect::<Vec<_>>()
                .leak(),
            description,
        })
    }

    pub(crate) fn name(&self) -> &'static str {
        &self.description.name
    }

    pub(crate) fn launch(&self, settings: &Settings, context: &Context) -> Result<Launch, Refused> {
        let timeout_ms = settings.number(&TIMEOUT, 1..=DAY_MS);
        let values: Vec<_> =
            self.description.settings.iter().map(|own| own.read(settings)).collect();
        Ok(Launch {
            path: self.path.clone(),
            name: self.name(),
            connector: context.connector().to_owned(),
            config: values.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?,
            timeout: Duration::from_millis(timeout_ms?),
            needs_keys: self.needs_keys,
        })
    }

    pub(crate) fn commit_interval(settings: &Settings) -> Result<Duration, Refused> {
        settings.number(&COMMIT_INTERVAL, 1..=DAY_MS).map(Duration::from_millis)
    }
}

impl Plugin for Manifest {
    fn names(&self) -> &'static [&'static str] {
        self.names
    }

    fn keys(&self) -> &'static [Key] {
        self.keys
    }

    fn version(&self) -> Option<&'static str> {
        Some(self.description.version.as_deref().unwrap_or("undefined"))
    }
}

impl Launch {
    /// Blocks.
    pub(crate) fn start(&self) -> Result<Child> {
        let mut child = Child::spawn(&self.path, self.name, self.timeout)?;
        let request = json!({"op": "open", "connector": self.connector, "config": self.config});
        child.call::<IgnoredAny>(&request, &[]).map(|_| child)
    }
}

impl Setting {
    fn key(&'static self) -> Key {
        let kind = match self.kind {
            SettingKind::String => Kind::String,
            SettingKind::Boolean => Kind::Boolean,
            SettingKind::Number => Kind::Number,
            SettingKind::List => Kind::List,
            SettingKind::Password => Kind::Password,
        };
        let mut key = Key::new(&self.name, kind, &self.doc);
        (key.default, key.is_required) = (self.default.as_deref(), self.required);
        key
    }

    /// Its name and its value in a normal form, if it has one.
    fn read(&'static self, settings: &Settings) -> Result<Option<(String, String)>, Refused> {
        let key = self.key();
        if !self.required && settings.text(&key).is_none() {
            return Ok(None);
        }
        let text = settings.required(&key)?;
        let choices: Vec<(&str, &str)> =
            self.choices.iter().map(|word| (word.as_str(), word.as_str())).collect();
        let value = match self.kind {
            _ if !choices.is_empty() => settings.choice(&key, &choices)?.to_owned(),
            SettingKind::Boolean => settings.boolean(&key)?.to_string(),
            SettingKind::Number if text.parse::<i64>().is_err() => {
                return Err(settings.refuse(key.name, format!("`{text}` is not a whole number")));
            }
            _ => text.to_owned(),
        };
        Ok(Some((self.name.clone(), value)))
    }
}

fn is_name(name: &str) -> bool {
    (1..=200).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._$-".contains(c))
}
