//! The routes under `/connectors/{name}/tasks`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use frazil_runtime::ConnectorInfo;
use serde_json::json;

use crate::error::ApiError;
use crate::{InPath, Reply, Shared, wire};

/// Every task has the connector's whole config.
pub(crate) async fn list(State(api): Shared, InPath(name): InPath) -> Reply {
    let ConnectorInfo { config, status, .. } = api.worker.info(&name)?;
    let tasks = (0..status.tasks)
        .map(|id| json!({"id": {"connector": name, "task": id}, "config": config}));
    Ok(Json(tasks.collect()))
}

pub(crate) async fn status(
    State(api): Shared,
    InPath((name, task)): InPath<(String, String)>,
) -> Reply {
    let info = api.worker.info(&name)?;
    let id = number(&name, &task, &info)?;
    Ok(Json(wire::status(&name, &info, &api.worker_id)["tasks"][id].take()))
}

/// A connector's tasks commit together, so the others restart too.
pub(crate) async fn restart(
    State(api): Shared,
    InPath((name, task)): InPath<(String, String)>,
) -> Reply<StatusCode> {
    number(&name, &task, &api.worker.info(&name)?)?;
    api.worker.restart(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn number(name: &str, task: &str, info: &ConnectorInfo) -> Reply<usize> {
    let id = task.parse().ok().filter(|&id| id < info.status.tasks);
    id.ok_or_else(|| ApiError::not_found(format!("Connector {name} has no task {task}")))
}
