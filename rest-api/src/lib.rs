//! The REST API, with the routes, shapes and status codes of Kafka Connect.
//!
//! This crate knows no concrete plugin.

mod connectors;
mod error;
mod guard;
mod loggers;
mod metrics;
mod offsets;
mod openapi;
mod pages;
mod plugins;
mod routes;
mod serve;
mod tasks;
mod verify;
mod wire;

use std::sync::{Arc, OnceLock};

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{FromRequestParts, Path, Query, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use frazil_runtime::Worker;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::ApiError;
pub use crate::guard::Credentials;
pub use crate::loggers::{Level, Logger, Loggers};
pub use crate::serve::{Certificate, serve};
pub use crate::wire::{NewConnector, config_from_json};

/// What the routes serve.
pub struct Api {
    /// The worker that they manage.
    pub worker: Arc<Worker>,
    /// The worker's address, as the status shows it.
    pub worker_id: String,
    /// The id of the Kafka cluster, once the brokers have told it.
    pub cluster_id: Arc<OnceLock<String>>,
    /// What a client must present.
    pub credentials: Credentials,
    /// The levels of the worker's log.
    pub loggers: Arc<dyn Loggers>,
    /// Whether clients may see a connector's active topics.
    pub shows_topics: bool,
    /// Whether they may reset them.
    pub resets_topics: bool,
}

type Shared = State<Arc<Api>>;
type Reply<T = Json<Value>> = Result<T, ApiError>;
type Body = Result<Bytes, BytesRejection>;
type Parameters = Result<Query<Vec<(String, String)>>, QueryRejection>;

/// What stands for the placeholders in a route's path.
struct InPath<T = String>(T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for InPath<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        Ok(Self(Path::from_request_parts(parts, state).await?.0))
    }
}

fn parameter<'a>(parameters: &'a [(String, String)], key: &str) -> Option<&'a str> {
    parameters.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
}

fn router(api: Api) -> Router {
    let (api, mut router) = (Arc::new(api), pages::router());
    tokio::spawn(loggers::follow_cluster(api.clone()));
    for route in routes::all() {
        // Connect takes a trailing slash, and several clients send one.
        if !route.path.ends_with('/') {
            router = router.route(&format!("{}/", route.path), route.handler.clone());
        }
        router = router.route(route.path, route.handler);
    }
    router
        .fallback(async || ApiError::plain(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(async || ApiError::plain(StatusCode::METHOD_NOT_ALLOWED))
        .layer(middleware::from_fn_with_state(api.clone(), refresh))
        .layer(middleware::from_fn(run_to_the_end))
        .layer(middleware::from_fn_with_state(api.clone(), guard::admit))
        .layer(middleware::from_fn(log_request))
        .with_state(api)
}

/// Lets a client read on any worker what it has written on another.
async fn refresh(State(api): Shared, request: Request, next: Next) -> Response {
    if request.uri().path().starts_with("/connectors") {
        api.worker.refresh().await;
    }
    next.run(request).await
}

/// The query and the body stay out of the log, since they may hold secrets.
async fn log_request(request: Request, next: Next) -> Response {
    let method = request.method().clone();
    let uri = request.uri().clone();
    let response = next.run(request).await;
    tracing::debug!(%method, path = uri.path(), status = response.status().as_u16(), "answered");
    response
}

/// Keeps a client that hangs up from leaving a change half made.
async fn run_to_the_end(request: Request, next: Next) -> Response {
    let response = tokio::spawn(next.run(request)).await;
    response.unwrap_or_else(|_| ApiError::plain(StatusCode::INTERNAL_SERVER_ERROR).into_response())
}
