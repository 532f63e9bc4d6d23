//! The REST API, with the routes, shapes and status codes of Kafka Connect.
//!
//! This crate knows no concrete plugin.

mod connectors;
mod error;
mod wire;

use std::sync::{Arc, OnceLock};

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post, put};
use axum::{Json, Router};
use frazil_runtime::Worker;
use serde_json::{Value, json};

use crate::error::ApiError;
pub use crate::wire::{NewConnector, config_from_json};

/// The largest request body.
const MAX_BODY_BYTES: usize = 2 << 20;

/// What the routes serve.
pub struct Api {
    /// The worker that they manage.
    pub worker: Arc<Worker>,
    /// The worker's address, as the status shows it.
    pub worker_id: String,
    /// The id of the Kafka cluster, once the brokers have told it.
    pub cluster_id: Arc<OnceLock<String>>,
}

type Shared = State<Arc<Api>>;

/// Builds the routes.
pub fn router(api: Api) -> Router {
    let routes: [(&str, MethodRouter<Arc<Api>>); 11] = [
        ("/health", get(health)),
        ("/connectors", get(connectors::list).post(connectors::create)),
        ("/connectors/{name}", get(connectors::info).delete(connectors::delete)),
        ("/connectors/{name}/config", get(connectors::config).put(connectors::put_config)),
        ("/connectors/{name}/status", get(connectors::status)),
        ("/connectors/{name}/pause", put(connectors::pause)),
        ("/connectors/{name}/resume", put(connectors::resume)),
        ("/connectors/{name}/restart", post(connectors::restart)),
        ("/connectors/{name}/commit", post(connectors::commit)),
        ("/connectors/{name}/tables", get(connectors::tables)),
        ("/connectors/{name}/upkeep", post(connectors::upkeep)),
    ];
    let mut router = Router::new().route("/", get(root));
    for (path, methods) in routes {
        // Connect takes a trailing slash, and several clients send one.
        router = router.route(path, methods.clone()).route(&format!("{path}/"), methods);
    }
    router
        .fallback(async || ApiError::plain(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(async || ApiError::plain(StatusCode::METHOD_NOT_ALLOWED))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn(run_to_the_end))
        .with_state(Arc::new(api))
}

/// Keeps a client that hangs up from leaving a change half made.
async fn run_to_the_end(request: Request, next: Next) -> Response {
    let response = tokio::spawn(next.run(request)).await;
    response.unwrap_or_else(|_| ApiError::plain(StatusCode::INTERNAL_SERVER_ERROR).into_response())
}

async fn root(State(api): Shared) -> Json<Value> {
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "commit": option_env!("FRAZIL_COMMIT").unwrap_or("unknown"),
        "kafka_cluster_id": api.cluster_id.get(),
    }))
}

/// The worker's own health. No connector's trouble changes it.
async fn health(State(api): Shared) -> (StatusCode, Json<Value>) {
    let (code, status, message) = if api.worker.is_stopping() {
        (StatusCode::INTERNAL_SERVER_ERROR, "unhealthy", "Worker is shutting down.")
    } else {
        (StatusCode::OK, "healthy", "Worker has completed startup and is ready to handle requests.")
    };
    (code, Json(json!({"status": status, "message": message})))
}
