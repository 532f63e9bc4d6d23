//! The list of routes, from which both the router and the OpenAPI document are made.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::routing::{MethodFilter, MethodRouter, on};
use serde_json::{Value, json};

use crate::{Api, Shared, connectors, metrics, openapi};

pub(crate) struct Route {
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    pub handler: MethodRouter<Arc<Api>>,
    /// Names in `components.json`: of the query's parameters, and of the body's schema.
    pub query: &'static [&'static str],
    pub body: Option<&'static str>,
    /// Each status that is not an error's, with the name of its schema if it has a body.
    pub replies: &'static [(u16, Option<&'static str>)],
}

fn route<T: 'static>(
    method: Method,
    path: &'static str,
    handler: impl Handler<T, Arc<Api>>,
    summary: &'static str,
    replies: &'static [(u16, Option<&'static str>)],
) -> Route {
    let filter = MethodFilter::try_from(method.clone()).expect("it is a usual method");
    Route { method, path, summary, handler: on(filter, handler), query: &[], body: None, replies }
}

pub(crate) fn all() -> Vec<Route> {
    let [get, put, post, delete] = [Method::GET, Method::PUT, Method::POST, Method::DELETE]
        .map(|method| move || method.clone());
    let health_replies = &[(200, Some("Health")), (500, Some("Health"))];
    vec![
        route(get(), "/", root, "The worker's version", &[(200, Some("Worker"))]),
        route(get(), "/health", health, "The worker's health", health_replies),
        route(get(), "/health/live", live, "Whether the process answers", &[(200, Some("Health"))]),
        route(get(), "/health/ready", health, "Whether it takes requests", health_replies),
        route(
            get(),
            "/metrics",
            metrics::serve,
            "Metrics, as OpenMetrics text",
            &[(200, Some(openapi::TEXT))],
        ),
        route(get(), "/openapi.json", openapi::serve, "This document", &[(200, Some("Object"))]),
        Route {
            query: &["expand"],
            ..route(
                get(),
                "/connectors",
                connectors::list,
                "All connectors",
                &[(200, Some("Connectors"))],
            )
        },
        Route {
            body: Some("NewConnector"),
            ..route(
                post(),
                "/connectors",
                connectors::create,
                "Creates a connector",
                &[(201, Some("Connector"))],
            )
        },
        route(
            get(),
            "/connectors/{name}",
            connectors::info,
            "A connector",
            &[(200, Some("Connector"))],
        ),
        route(
            delete(),
            "/connectors/{name}",
            connectors::delete,
            "Deletes it; its offsets stay",
            &[(204, None)],
        ),
        route(
            get(),
            "/connectors/{name}/config",
            connectors::config,
            "Its config, with masks for secrets",
            &[(200, Some("Config"))],
        ),
        Route {
            body: Some("NewConfig"),
            ..route(
                put(),
                "/connectors/{name}/config",
                connectors::put_config,
                "Creates it, or replaces its config",
                &[(200, Some("Connector")), (201, Some("Connector"))],
            )
        },
        route(
            get(),
            "/connectors/{name}/status",
            connectors::status,
            "Its state, and what it waits for",
            &[(200, Some("Status"))],
        ),
        route(
            put(),
            "/connectors/{name}/pause",
            connectors::pause,
            "Commits and pauses it",
            &[(202, None)],
        ),
        route(put(), "/connectors/{name}/resume", connectors::resume, "Resumes it", &[(202, None)]),
        Route {
            query: &["includeTasks", "onlyFailed"],
            ..route(
                post(),
                "/connectors/{name}/restart",
                connectors::restart,
                "Restarts it",
                &[(202, Some("Status")), (204, None)],
            )
        },
        route(
            post(),
            "/connectors/{name}/commit",
            connectors::commit,
            "Commits what it has read",
            &[(200, Some("Offsets"))],
        ),
        Route {
            query: &["table"],
            ..route(
                get(),
                "/connectors/{name}/tables",
                connectors::tables,
                "Its tables",
                &[(200, Some("Tables"))],
            )
        },
        Route {
            query: &["table", "dry_run"],
            ..route(
                post(),
                "/connectors/{name}/upkeep",
                connectors::upkeep,
                "Keeps its tables up now",
                &[(200, Some("Tables"))],
            )
        },
    ]
}

async fn root(State(api): Shared) -> Json<Value> {
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "commit": option_env!("FRAZIL_COMMIT").unwrap_or("unknown"),
        "kafka_cluster_id": api.cluster_id.get(),
    }))
}

async fn live() -> Json<Value> {
    Json(json!({"status": "healthy", "message": "Worker is running."}))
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
