//! The JSON of requests and replies.

use std::collections::BTreeMap;

use frazil_api::Config;
use frazil_runtime::secrets::scrub;
use frazil_runtime::{ConnectorInfo, State, Status, Tally, TargetState};
use serde_json::{Map, Value, json};

/// A connector as `POST /connectors` and connector files give it.
pub struct NewConnector {
    /// Its name.
    pub name: String,
    /// Its config.
    pub config: Config,
    /// The state that it starts in.
    pub state: TargetState,
}

impl NewConnector {
    /// Reads `{"name": …, "config": {…}, "initial_state": …}`.
    pub fn from_json(bytes: &[u8]) -> Result<Self, String> {
        let mut body = object(bytes)?;
        let Some(Value::Object(config)) = body.remove("config") else {
            return Err(
                r#"expected {"name": …, "config": {…}}, but there is no config object"#.into()
            );
        };
        let config = flatten(config)?;
        let name =
            body.get("name").and_then(Value::as_str).ok_or("name: must be set, as a string")?;
        let state = match body.get("initial_state").filter(|state| !state.is_null()) {
            None => TargetState::Running,
            Some(state) => match state.as_str().map(str::to_uppercase).as_deref() {
                Some("RUNNING") => TargetState::Running,
                Some("PAUSED") => TargetState::Paused,
                Some("STOPPED") => TargetState::Stopped,
                _ => {
                    return Err(format!(
                        "initial_state: {state} is not RUNNING, PAUSED or STOPPED"
                    ));
                }
            },
        };
        check_name(name.trim(), &config)?;
        Ok(Self { name: name.trim().to_owned(), config, state })
    }
}

/// Reads a flat config.
pub fn config_from_json(bytes: &[u8]) -> Result<Config, String> {
    flatten(object(bytes)?)
}

/// Reads the body of a patch, in which a null removes its key.
pub(crate) fn changes_from_json(bytes: &[u8]) -> Result<BTreeMap<String, Option<String>>, String> {
    let given = object(bytes)?;
    let mut set = flatten(given.clone())?;
    Ok(given.into_iter().map(|(key, _)| (key.clone(), set.remove(&key))).collect())
}

pub(crate) fn check_name(name: &str, config: &Config) -> Result<(), String> {
    match config.get("name") {
        Some(other) if other.trim() != name => {
            Err(format!("name: `{other}` in the config is not the connector's name, `{name}`"))
        }
        _ => Ok(()),
    }
}

pub(crate) fn object(bytes: &[u8]) -> Result<Map<String, Value>, String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(bytes).map_err(|error| format!("expected a JSON object: {error}"))
}

/// Like Connect, this takes a number or a boolean as its text. A null is left unset.
fn flatten(object: Map<String, Value>) -> Result<Config, String> {
    let (mut config, mut errors) = (Config::new(), Vec::new());
    for (key, value) in object {
        match value {
            Value::Null => {}
            Value::String(text) => _ = config.insert(key, text),
            Value::Array(_) | Value::Object(_) => {
                errors.push(format!("{key}: must be a string; lists take commas"))
            }
            scalar => _ = config.insert(key, scalar.to_string()),
        }
    }
    if errors.is_empty() { Ok(config) } else { Err(errors.join("\n")) }
}

pub(crate) fn info(name: &str, info: &ConnectorInfo) -> Value {
    let tasks: Vec<Value> =
        (0..info.status.tasks).map(|id| json!({"connector": name, "task": id})).collect();
    json!({"name": name, "config": info.config, "tasks": tasks, "type": "sink"})
}

/// `worker_id` is that of the worker that answers.
pub(crate) fn status(name: &str, info: &ConnectorInfo, worker_id: &str) -> Value {
    let ConnectorInfo { status, parts, .. } = info;
    let tasks = parts.iter().flat_map(|(worker, part)| {
        (0..part.tasks).map(|task| state(part, Some(task), worker.as_deref().unwrap_or(worker_id)))
    });
    let numbered = tasks.enumerate().map(|(id, mut task)| {
        task["id"] = id.into();
        task
    });
    let tasks: Vec<Value> = numbered.collect();
    let mut connector = state(status, None, worker_id);
    if !status.warnings.is_empty() {
        connector["warnings"] = status.warnings.clone().into();
    }
    let Tally { tombstones, rejected, .. } = status.tally;
    if tombstones + rejected > 0 {
        connector["skipped"] = json!({"tombstones": tombstones, "rejected": rejected});
    }
    scrubbed(json!({"name": name, "connector": connector, "tasks": tasks, "type": "sink"}), false)
}

/// Clients know a closed set of states, so a connector that waits stays `RUNNING`. It differs from
/// a healthy one by having a `trace`, which those clients show, and `waiting_for`.
fn state(status: &Status, task: Option<usize>, worker_id: &str) -> Value {
    let name = match status.state {
        State::Running => "RUNNING",
        State::Paused => "PAUSED",
        State::Stopped => "STOPPED",
        State::Failed(_) => "FAILED",
    };
    let mut entry =
        json!({"state": name, "worker_id": worker_id, "version": env!("CARGO_PKG_VERSION")});
    let mut causes: Vec<&str> = Vec::new();
    for (holder, cause) in &status.waiting_for {
        if (task.is_none() || holder.is_none() || *holder == task)
            && !causes.contains(&cause.as_str())
        {
            causes.push(cause);
        }
    }
    if let State::Failed(trace) = &status.state {
        entry["trace"] = trace.as_str().into();
    } else if !causes.is_empty() {
        entry["trace"] = format!("waiting: {}", causes.join("; ")).into();
        entry["waiting_for"] = causes.into();
    }
    entry
}

/// Makes a status the answer to a restart. A connector that is stopped stays so.
pub(crate) fn mark_restarting(status: &mut Value) {
    if status["connector"]["state"] != "STOPPED" {
        status["connector"]["state"] = "RESTARTING".into();
        let tasks = status["tasks"].as_array_mut().into_iter().flatten();
        tasks.for_each(|task| task["state"] = "RESTARTING".into());
    }
}

pub(crate) fn tables(name: &str, tables: Vec<Value>) -> Value {
    scrubbed(json!({"name": name, "tables": tables}), false)
}

/// Takes the secrets out of all messages. Names stay, even if a secret is a part of one.
fn scrubbed(value: Value, is_message: bool) -> Value {
    match value {
        Value::String(text) if is_message => scrub(&text).into(),
        Value::Array(items) => items.into_iter().map(|item| scrubbed(item, is_message)).collect(),
        Value::Object(fields) => {
            let holds_messages = |key: &str| {
                matches!(key, "errors" | "message" | "trace" | "waiting_for" | "warnings")
            };
            fields
                .into_iter()
                .map(|(key, field)| (key.clone(), scrubbed(field, holds_messages(&key))))
                .collect()
        }
        other => other,
    }
}
