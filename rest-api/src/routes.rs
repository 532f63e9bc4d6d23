//! The list of routes, from which both the router and the OpenAPI document are made.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::routing::{MethodFilter, MethodRouter, on};
use serde_json::{Value, json};

use crate::{Api, Shared, connectors, loggers, metrics, offsets, openapi, plugins, tasks, verify};

pub(crate) struct Route {
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    pub handler: MethodRouter<Arc<Api>>,
    /// Names in `components.json`: of the query's parameters, and of the body's schema.
    pub query: &'static [&'static str],
    pub body: Option<&'static str>,
    /// Each status that is not an error's, with the name of its schema if it has a body.
    pub replies: Vec<(u16, Option<&'static str>)>,
}

/// Starts a route that has yet to be told its replies.
fn route<T: 'static>(
    method: Method,
    path: &'static str,
    handler: impl Handler<T, Arc<Api>>,
    summary: &'static str,
) -> Route {
    let filter = MethodFilter::try_from(method.clone()).expect("it is a usual method");
    Route {
        method,
        path,
        summary,
        handler: on(filter, handler),
        query: &[],
        body: None,
        replies: vec![],
    }
}

impl Route {
    fn query(self, query: &'static [&'static str]) -> Self {
        Self { query, ..self }
    }

    fn takes(self, schema: &'static str) -> Self {
        Self { body: Some(schema), ..self }
    }

    fn gives(mut self, status: u16, schema: &'static str) -> Self {
        self.replies.push((status, Some(schema)));
        self
    }

    fn ends(mut self, status: u16) -> Self {
        self.replies.push((status, None));
        self
    }
}

const GET: Method = Method::GET;
const PUT: Method = Method::PUT;
const POST: Method = Method::POST;
const PATCH: Method = Method::PATCH;
const DELETE: Method = Method::DELETE;

pub(crate) fn all() -> impl Iterator<Item = Route> {
    [of_worker(), of_connectors(), of_their_work()].into_iter().flatten()
}

fn of_worker() -> Vec<Route> {
    vec![
        route(GET, "/", root, "The worker's version").gives(200, "Worker"),
        route(GET, "/health", health, "The worker's health")
            .gives(200, "Health")
            .gives(500, "Health"),
        route(GET, "/health/live", live, "Whether the process answers").gives(200, "Health"),
        route(GET, "/health/ready", health, "Whether it takes requests")
            .gives(200, "Health")
            .gives(500, "Health"),
        route(GET, "/metrics", metrics::serve, "Metrics, as OpenMetrics text")
            .gives(200, openapi::TEXT),
        route(GET, "/openapi.json", openapi::serve, "This document").gives(200, "Object"),
        route(GET, "/connector-plugins", plugins::list, "The plugins")
            .query(&["connectorsOnly"])
            .gives(200, "Plugins"),
        route(GET, "/connector-plugins/{plugin}/config", plugins::config, "A plugin's keys")
            .query(&["version"])
            .gives(200, "Definitions"),
        route(
            PUT,
            "/connector-plugins/{plugin}/config/validate",
            plugins::validate,
            "Checks a config",
        )
        .takes("NewConfig")
        .gives(200, "Validation"),
        route(GET, "/admin/loggers", loggers::list, "The log's levels").gives(200, "Loggers"),
        route(GET, "/admin/loggers/{logger}", loggers::get, "One logger's level")
            .gives(200, "Logger"),
        route(PUT, "/admin/loggers/{logger}", loggers::set, "Sets it")
            .query(&["scope"])
            .takes("Logger")
            .gives(200, "Names")
            .ends(204),
    ]
}

fn of_connectors() -> Vec<Route> {
    use connectors::*;
    vec![
        route(GET, "/connectors", list, "All connectors")
            .query(&["expand"])
            .gives(200, "Connectors"),
        route(POST, "/connectors", create, "Creates a connector")
            .takes("NewConnector")
            .gives(201, "Connector"),
        route(GET, "/connectors/{name}", info, "A connector").gives(200, "Connector"),
        route(DELETE, "/connectors/{name}", delete, "Deletes it; its offsets stay").ends(204),
        route(GET, "/connectors/{name}/config", config, "Its config, with masks for secrets")
            .gives(200, "Config"),
        route(PUT, "/connectors/{name}/config", put_config, "Creates it, or replaces its config")
            .takes("NewConfig")
            .gives(200, "Connector")
            .gives(201, "Connector"),
        route(PATCH, "/connectors/{name}/config", patch_config, "Sets or removes some keys")
            .takes("NewConfig")
            .gives(200, "Connector"),
        route(GET, "/connectors/{name}/status", status, "Its state, and what it waits for")
            .gives(200, "Status"),
        route(PUT, "/connectors/{name}/pause", pause, "Commits and pauses it").ends(202),
        route(PUT, "/connectors/{name}/stop", stop, "Commits and stops it").ends(204),
        route(PUT, "/connectors/{name}/resume", resume, "Resumes it").ends(202),
        route(POST, "/connectors/{name}/restart", restart, "Restarts it")
            .query(&["includeTasks", "onlyFailed"])
            .gives(202, "Status")
            .ends(204),
        route(GET, "/connectors/{name}/tasks", tasks::list, "Its tasks").gives(200, "Tasks"),
        route(GET, "/connectors/{name}/tasks/{task}/status", tasks::status, "A task's state")
            .gives(200, "State"),
        route(POST, "/connectors/{name}/tasks/{task}/restart", tasks::restart, "Restarts all")
            .ends(204),
    ]
}

fn of_their_work() -> Vec<Route> {
    use connectors::*;
    vec![
        route(GET, "/connectors/{name}/topics", topics, "The topics that it has read")
            .gives(200, "Topics"),
        route(PUT, "/connectors/{name}/topics/reset", reset_topics, "Forgets them").ends(202),
        route(GET, "/connectors/{name}/offsets", offsets::get, "Its committed offsets")
            .gives(200, "Offsets"),
        route(PATCH, "/connectors/{name}/offsets", offsets::alter, "Moves them")
            .query(&["existing_rows"])
            .takes("NewOffsets")
            .gives(200, "Message"),
        route(DELETE, "/connectors/{name}/offsets", offsets::reset, "Resets them")
            .query(&["existing_rows"])
            .gives(200, "Message"),
        route(POST, "/connectors/{name}/commit", commit, "Commits what it has read")
            .gives(200, "Offsets"),
        route(GET, "/connectors/{name}/tables", tables, "Its tables")
            .query(&["table"])
            .gives(200, "Tables"),
        route(POST, "/connectors/{name}/upkeep", upkeep, "Keeps its tables up now")
            .query(&["table", "dry_run"])
            .gives(200, "Tables"),
        route(
            POST,
            "/connectors/{name}/verify",
            verify::serve,
            "Compares its tables with its topics",
        )
        .gives(200, openapi::LINES),
    ]
}

/// Clients parse `version` to learn which routes there are, so it is that of Connect's API.
async fn root(State(api): Shared) -> Json<Value> {
    Json(json!({
        "version": "4.4.0",
        "frazil_version": env!("CARGO_PKG_VERSION"),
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
