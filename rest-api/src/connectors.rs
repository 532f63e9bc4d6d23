//! The routes under `/connectors`.

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use frazil_api::{Config, Maintenance};
use serde_json::{Map, Value};

use crate::error::ApiError;
use crate::wire::{self, NewConnector};
use crate::{Api, Shared};

type Reply<T = Json<Value>> = Result<T, ApiError>;
type Body = Result<Bytes, BytesRejection>;
type Parameters = Result<Query<Vec<(String, String)>>, QueryRejection>;

/// The connector's name in the path.
pub(crate) struct Name(String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        Ok(Self(Path::from_request_parts(parts, state).await?.0))
    }
}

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
        let status = || wire::status(&name, &found.status, &api.worker_id);
        parts.extend(expand("status").then(|| ("status".into(), status())));
        Some((name, parts))
    });
    Ok(Json(expanded.collect()))
}

pub(crate) async fn create(State(api): Shared, body: Body) -> Reply<Response> {
    let new = NewConnector::from_json(&body?).map_err(ApiError::bad_request)?;
    api.worker.create(&new.name, new.config, new.paused).await?;
    created(&api, &new.name)
}

pub(crate) async fn info(State(api): Shared, Name(name): Name) -> Reply {
    Ok(Json(wire::info(&name, &api.worker.info(&name)?)))
}

pub(crate) async fn delete(State(api): Shared, Name(name): Name) -> Reply<StatusCode> {
    api.worker.delete(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(crate) async fn config(State(api): Shared, Name(name): Name) -> Reply<Json<Config>> {
    Ok(Json(api.worker.info(&name)?.config))
}

pub(crate) async fn put_config(
    State(api): Shared,
    Name(name): Name,
    body: Body,
) -> Reply<Response> {
    let config = wire::config_from_json(&body?).map_err(ApiError::bad_request)?;
    wire::check_name(&name, &config).map_err(ApiError::bad_request)?;
    if api.worker.put(&name, config).await? {
        return created(&api, &name);
    }
    Ok(info(State(api), Name(name)).await.into_response())
}

pub(crate) async fn status(State(api): Shared, Name(name): Name) -> Reply {
    Ok(Json(wire::status(&name, &api.worker.info(&name)?.status, &api.worker_id)))
}

pub(crate) async fn pause(State(api): Shared, Name(name): Name) -> Reply<StatusCode> {
    api.worker.set_paused(&name, true).await?;
    Ok(StatusCode::ACCEPTED)
}

pub(crate) async fn resume(State(api): Shared, Name(name): Name) -> Reply<StatusCode> {
    api.worker.set_paused(&name, false).await?;
    Ok(StatusCode::ACCEPTED)
}

/// A connector's tasks commit together, so they always restart with it.
pub(crate) async fn restart(
    State(api): Shared,
    Name(name): Name,
    parameters: Parameters,
) -> Reply<Response> {
    let parameters = parameters?;
    let only_failed = has(&parameters, "onlyFailed", "true");
    let has_failed =
        matches!(api.worker.info(&name)?.status.state, frazil_runtime::State::Failed(_));
    if has_failed || !only_failed {
        api.worker.restart(&name).await?;
    }
    if only_failed || has(&parameters, "includeTasks", "true") {
        return Ok((StatusCode::ACCEPTED, status(State(api), Name(name)).await?).into_response());
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(crate) async fn commit(State(api): Shared, Name(name): Name) -> Reply {
    Ok(Json(wire::offsets(&api.worker.commit(&name).await?)))
}

pub(crate) async fn tables(State(api): Shared, Name(name): Name, parameters: Parameters) -> Reply {
    let tables = match parameters?.iter().find(|(key, _)| key == "table") {
        Some((_, table)) => api.worker.look_at(&name, table).await?,
        None => api.worker.describe_targets(&name).await?,
    };
    Ok(Json(wire::tables(&name, tables)))
}

/// A mistyped parameter is refused, since it might have been meant to make this a dry run.
pub(crate) async fn upkeep(State(api): Shared, Name(name): Name, parameters: Parameters) -> Reply {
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
