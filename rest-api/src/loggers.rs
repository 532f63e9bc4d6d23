//! The routes under `/admin/loggers`.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::broadcast::error::RecvError;

use crate::error::ApiError;
use crate::{Api, Body, InPath, Parameters, Reply, Shared, parameter, wire};

/// The levels of a worker's log, by the name of what writes to it.
pub trait Loggers: Send + Sync {
    /// Those that have a level of their own.
    fn all(&self) -> BTreeMap<String, Logger>;

    /// Fails if that logger cannot have a level.
    fn check(&self, name: &str) -> Result<(), String>;

    /// Sets the level of a logger and of those below it, and returns their names.
    fn set(&self, name: &str, level: Level) -> Result<Vec<String>, String>;
}

/// One logger's state.
#[derive(Clone, Copy, Serialize)]
pub struct Logger {
    /// The least severe level that it writes.
    pub level: Level,
    /// When a client last set that, in milliseconds since 1970.
    pub last_modified: Option<i64>,
}

/// The levels under the names that Connect has for them.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Level {
    /// Nothing is written.
    Off,
    /// As `Error`.
    Fatal,
    /// Failures.
    Error,
    /// What needs a look.
    Warn,
    /// Commits and changes.
    Info,
    /// The detail behind them.
    Debug,
    /// Everything.
    #[serde(alias = "ALL")]
    Trace,
}

impl Level {
    /// Reads a level's name, in any case.
    pub fn parse(name: &str) -> Option<Self> {
        serde_json::from_value(name.to_uppercase().into()).ok()
    }
}

pub(crate) async fn list(State(api): Shared) -> Json<Value> {
    Json(json!(api.loggers.all()))
}

pub(crate) async fn get(State(api): Shared, InPath(name): InPath) -> Reply {
    let mut all = api.loggers.all().into_iter();
    let found =
        all.find(|(own, _)| *own == name || (own == "root" && name.eq_ignore_ascii_case(own)));
    found
        .map(|(_, logger)| Json(json!(logger)))
        .ok_or_else(|| ApiError::not_found(format!("Logger {name} not found")))
}

pub(crate) async fn set(
    State(api): Shared,
    InPath(name): InPath,
    parameters: Parameters,
    body: Body,
) -> Reply<Response> {
    let body = wire::object(&body?).map_err(ApiError::bad_request)?;
    let text = body.get("level").and_then(Value::as_str);
    let text = text.ok_or_else(|| ApiError::bad_request("level: must be set, as a string"))?;
    let level = Level::parse(text).ok_or_else(|| {
        ApiError::not_found("level: must be OFF, ERROR, WARN, INFO, DEBUG or TRACE")
    })?;
    let is_shared =
        parameter(&parameters?, "scope").is_some_and(|to| to.eq_ignore_ascii_case("cluster"));
    if is_shared {
        api.loggers.check(&name).map_err(ApiError::bad_request)?;
        api.worker.share_level(&name, text).await?;
    }
    let changed = api.loggers.set(&name, level).map_err(ApiError::bad_request)?;
    Ok(if is_shared {
        StatusCode::NO_CONTENT.into_response()
    } else {
        Json(changed).into_response()
    })
}

/// Sets the levels that any worker is told to set for the whole cluster.
pub(crate) async fn follow_cluster(api: Arc<Api>) {
    let Some(mut levels) = api.worker.shared_levels() else { return };
    loop {
        match levels.recv().await {
            Ok((name, level)) => {
                _ = Level::parse(&level).map(|level| api.loggers.set(&name, level))
            }
            Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => return,
        }
    }
}
