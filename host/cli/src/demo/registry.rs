//! As much of a schema registry as a consumer of the demo's orders needs.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::orders::Version;

/// Serves on a free loopback port, and returns the URL.
pub(super) async fn start() -> std::io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(
        axum::serve(listener, Router::new().route("/schemas/ids/{id}", get(schema))).into_future(),
    );
    Ok(url)
}

async fn schema(Path(id): Path<u32>) -> (StatusCode, Json<Value>) {
    match [Version::First, Version::WithCoupon].into_iter().find(|version| version.id() == id) {
        Some(version) => (StatusCode::OK, Json(json!({"schema": version.schema().to_string()}))),
        None => (
            StatusCode::NOT_FOUND,
            Json(json!({"error_code": 40403, "message": "Schema not found"})),
        ),
    }
}
