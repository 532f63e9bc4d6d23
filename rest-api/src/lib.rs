//! The REST API, with the routes, shapes and status codes of Kafka Connect.
//!
//! This crate knows no concrete plugin.

mod connectors;
mod error;
mod guard;
mod metrics;
mod openapi;
mod pages;
mod routes;
mod serve;
mod wire;

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use frazil_runtime::Worker;

use crate::error::ApiError;
pub use crate::guard::Credentials;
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
}

type Shared = State<Arc<Api>>;

fn router(api: Api) -> Router {
    let (api, mut router) = (Arc::new(api), pages::router());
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
        .layer(middleware::from_fn(run_to_the_end))
        .layer(middleware::from_fn_with_state(api.clone(), guard::admit))
        .with_state(api)
}

/// Keeps a client that hangs up from leaving a change half made.
async fn run_to_the_end(request: Request, next: Next) -> Response {
    let response = tokio::spawn(next.run(request)).await;
    response.unwrap_or_else(|_| ApiError::plain(StatusCode::INTERNAL_SERVER_ERROR).into_response())
}
