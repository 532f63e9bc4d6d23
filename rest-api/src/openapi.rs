//! The OpenAPI document.

use axum::Json;
use serde_json::{Value, json};

use crate::guard::is_public;
use crate::routes::{self, Route};

/// In the place of a schema's name: the reply is OpenMetrics text.
pub(crate) const TEXT: &str = "text";
/// The same for a stream of JSON lines.
pub(crate) const LINES: &str = "lines";

pub(crate) async fn serve() -> Json<Value> {
    let components: Value =
        serde_json::from_str(include_str!("components.json")).unwrap_or_default();
    let mut paths = json!({});
    for route in routes::all() {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(&route);
    }
    Json(json!({
        "openapi": "3.1.0",
        "info": {"title": "Frazil", "version": env!("CARGO_PKG_VERSION")},
        "security": [{}, {"basic": []}, {"bearer": []}],
        "paths": paths,
        "components": components,
    }))
}

fn operation(route: &Route) -> Value {
    let names = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let names = names.chain(route.query.iter().copied());
    let parameters: Vec<Value> =
        names.map(|name| json!({"$ref": format!("#/components/parameters/{name}")})).collect();
    let mut operation = json!({"summary": route.summary, "parameters": parameters});
    operation["responses"]["default"] =
        json!({"description": "An error", "content": content("Error")});
    for &(status, schema) in &route.replies {
        let reply = &mut operation["responses"][status.to_string()];
        reply["description"] =
            axum::http::StatusCode::from_u16(status).unwrap_or_default().canonical_reason().into();
        schema.into_iter().for_each(|schema| reply["content"] = content(schema));
    }
    if let Some(schema) = route.body {
        operation["requestBody"] = json!({"required": true, "content": content(schema)});
    }
    if is_public(route.path) {
        operation["security"] = json!([]);
    }
    operation
}

fn content(schema: &str) -> Value {
    match schema {
        TEXT => json!({"application/openmetrics-text": {"schema": {"type": "string"}}}),
        LINES => json!({crate::verify::MEDIA_TYPE: {"schema": {"type": "string"}}}),
        name => {
            json!({"application/json": {"schema": {"$ref": format!("#/components/schemas/{name}")}}})
        }
    }
}
