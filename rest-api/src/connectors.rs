//! The routes under `/connectors`.

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use frazil_api::{Config, Maintenance};
use frazil_runtime::TargetState;
use serde_json::{Map, json};

use crate::error::ApiError;
use crate::wire::{self, NewConnector};
use crate::{Api, Body, InPath, Parameters, Reply, Shared, parameter};

pub(crate) async fn list(State(api): Shared, parameters: Parameters) -> Reply {
    let parameters = parameters?;
    let expand = |part| has(&parameters, "expand", part);
    let names = api.worker.names();
    if !parameters.iter().any(|(key, _)| key == "expand") {
        return Ok(Json(names.into()));
    }
    let expanded = names.into_iter().filter_map(|name| {
        let found = api.worker.info(&name).ok()?;
        let mut parts = Map::new();
        parts.extend(expand("info").then(|| ("info".into(), wire::info(&name, &found))));
        let status = || wire::status(&name, &found, &api.worker_id);
        parts.extend(expand("status").then(|| ("status".into(), status())));
        Some((name, parts))
    });
    Ok(Json(expanded.collect()))
}

pub(crate) async fn create(State(api): Shared, body: Body) -> Reply<Response> {
    let new = NewConnector::from_json(&body?).map_err(ApiError::bad_request)?;
    api.worker.create(&new.name, new.config, new.state).await?;
    created(&api, &new.name)
}

pub(crate) async fn info(State(api): Shared, InPath(name): InPath) -> Reply {
    Ok(Json(wire::info(&name, &api.worker.info(&name)?)))
}

pub(crate) async fn delete(State(api): Shared, InPath(name): InPath) -> Reply<StatusCode> {
    api.worker.delete(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(crate) async fn config(State(api): Shared, InPath(name): InPath) -> Reply<Json<Config>> {
    Ok(Json(api.worker.info(&name)?.config))
}

pub(crate) async fn put_config(
    State(api): Shared,
    InPath(name): InPath,
    body: Body,
) -> Reply<Response> {
    let config = wire::config_from_json(&body?).map_err(ApiError::bad_request)?;
    wire::check_name(&name, &config).map_err(ApiError::bad_request)?;
    if api.worker.put(&name, config).await? {
        return created(&api, &name);
    }
    Ok(info(State(api), InPath(name)).await.into_response())
}

pub(crate) async fn patch_config(State(api): Shared, InPath(name): InPath, body: Body) -> Reply {
    let changes = wire::changes_from_json(&body?).map_err(ApiError::bad_request)?;
    let set = changes.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
    wire::check_name(&name, &set.collect()).map_err(ApiError::bad_request)?;
    api.worker.patch(&name, changes).await?;
    info(State(api), InPath(name)).await
}

pub(crate) async fn status(State(api): Shared, InPath(name): InPath) -> Reply {
    Ok(Json(wire::status(&name, &api.worker.info(&name)?, &api.worker_id)))
}

pub(crate) async fn pause(State(api): Shared, InPath(name): InPath) -> Reply<StatusCode> {
    api.worker.set_state(&name, TargetState::Paused).await?;
    Ok(StatusCode::ACCEPTED)
}

pub(crate) async fn resume(State(api): Shared, InPath(name): InPath) -> Reply<StatusCode> {
    api.worker.set_state(&name, TargetState::Running).await?;
    Ok(StatusCode::ACCEPTED)
}

pub(crate) async fn stop(State(api): Shared, InPath(name): InPath) -> Reply<StatusCode> {
    api.worker.set_state(&name, TargetState::Stopped).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// A connector's tasks commit together, so they always restart with it.
pub(crate) async fn restart(
    State(api): Shared,
    InPath(name): InPath,
    parameters: Parameters,
) -> Reply<Response> {
    let parameters = parameters?;
    let only_failed = has(&parameters, "onlyFailed", "true");
    // As in Connect, the reply is made from the status before the restart, with its trace.
    let before = api.worker.info(&name)?;
    let is_restarted =
        !only_failed || matches!(before.status.state, frazil_runtime::State::Failed(_));
    if is_restarted {
        api.worker.restart(&name).await?;
    }
    if !only_failed && !has(&parameters, "includeTasks", "true") {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let mut status = wire::status(&name, &before, &api.worker_id);
    if is_restarted {
        wire::mark_restarting(&mut status);
    }
    Ok((StatusCode::ACCEPTED, Json(status)).into_response())
}

pub(crate) async fn topics(State(api): Shared, InPath(name): InPath) -> Reply {
    allow(api.shows_topics, "topic.tracking.enable")?;
    Ok(Json(json!({&name: {"topics": api.worker.active_topics(&name)}})))
}

pub(crate) async fn reset_topics(State(api): Shared, InPath(name): InPath) -> Reply<StatusCode> {
    allow(api.shows_topics, "topic.tracking.enable")?;
    allow(api.resets_topics, "topic.tracking.allow.reset")?;
    api.worker.reset_active_topics(&name).await?;
    Ok(StatusCode::ACCEPTED)
}

fn allow(is_allowed: bool, setting: &str) -> Reply<()> {
    let refusal =
        || ApiError::new(StatusCode::FORBIDDEN, format!("The worker's {setting} is false"));
    is_allowed.then_some(()).ok_or_else(refusal)
}

pub(crate) async fn commit(State(api): Shared, InPath(name): InPath) -> Reply {
    Ok(Json(crate::offsets::to_json(&api.worker.commit(&name).await?)))
}

pub(crate) async fn tables(
    State(api): Shared,
    InPath(name): InPath,
    parameters: Parameters,
) -> Reply {
    let tables = match parameter(&parameters?, "table") {
        Some(table) => api.worker.look_at(&name, table).await?,
        None => api.worker.describe_targets(&name).await?,
    };
    Ok(Json(wire::tables(&name, tables)))
}

/// A mistyped parameter is refused, since it might have been meant to make this a dry run.
pub(crate) async fn upkeep(
    State(api): Shared,
    InPath(name): InPath,
    parameters: Parameters,
) -> Reply {
    let mut request = Maintenance::default();
    for (key, value) in parameters?.0 {
        match (key.as_str(), value.to_lowercase().parse()) {
            ("table", _) => request.target = Some(value),
            ("dry_run", Ok(is_dry_run)) => request.is_dry_run = is_dry_run,
            _ => {
                return Err(ApiError::bad_request(
                    "The parameters are table, and dry_run as true or false",
                ));
            }
        }
    }
    Ok(Json(wire::tables(&name, api.worker.maintain(&name, &request).await?)))
}

fn created(api: &Api, name: &str) -> Reply<Response> {
    // Form encoding writes a space as `+`, which in a path would be a plus.
    let segment: String = url::form_urlencoded::byte_serialize(name.as_bytes()).collect();
    let location = [(header::LOCATION, format!("/connectors/{}", segment.replace('+', "%20")))];
    Ok((StatusCode::CREATED, location, Json(wire::info(name, &api.worker.info(name)?)))
        .into_response())
}

fn has(parameters: &[(String, String)], key: &str, value: &str) -> bool {
    parameters.iter().any(|(k, v)| k == key && v.eq_ignore_ascii_case(value))
}
