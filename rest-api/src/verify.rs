//! The route behind `frazil verify`.
//!
//! Its reply is a stream of JSON lines, so that one request serves for hours, on whichever worker
//! it has reached, and a client that leaves cancels the work.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use frazil_api::Result;
use frazil_api::internal::Finding;
use frazil_runtime::Verification;
use frazil_runtime::secrets::scrub;
use serde_json::{Map, Value, json};

use crate::{InPath, Reply, Shared};

pub(crate) const MEDIA_TYPE: &str = "application/x-ndjson";
const BETWEEN_LINES: Duration = Duration::from_millis(500);

pub(crate) async fn serve(State(api): Shared, InPath(name): InPath) -> Reply<Response> {
    let running = Some((api.worker.verify(&name).await?, name));
    let lines =
        futures::stream::unfold(running, async |running: Option<(Verification, String)>| {
            let (mut verification, name) = running?;
            let (line, rest) =
                match tokio::time::timeout(BETWEEN_LINES, verification.findings()).await {
                    Ok(findings) => (report(&name, findings), None),
                    Err(_) => {
                        let (step, done, total) = verification.progress();
                        (
                            json!({"step": step, "done": done, "total": total}),
                            Some((verification, name)),
                        )
                    }
                };
            Some((Ok::<_, Infallible>(format!("{line}\n")), rest))
        });
    Ok(([(header::CONTENT_TYPE, MEDIA_TYPE)], Body::from_stream(lines)).into_response())
}

fn report(connector: &str, findings: Result<Vec<Finding>>) -> Value {
    match findings {
        Ok(findings) => {
            let each: Vec<Value> = findings.iter().map(to_json).collect();
            json!({"connector": connector, "verdict": verdict(&findings), "findings": each})
        }
        Err(error) => {
            let error = scrub(&error.to_string()).to_string();
            json!({"connector": connector, "verdict": "unknown", "findings": [], "error": error})
        }
    }
}

fn to_json(finding: &Finding) -> Value {
    let texts = |all: &[String]| all.iter().map(|text| scrub(text).to_string()).collect::<Value>();
    let counts = finding.counts.iter().map(|&(name, count)| (name.to_owned(), count.into()));
    json!({
        "name": finding.name,
        "verdict": verdict(std::slice::from_ref(finding)),
        "counts": counts.collect::<Map<_, _>>(),
        "differences": texts(&finding.differences),
        "unchecked": texts(&finding.unchecked),
        "examples": texts(&finding.examples),
    })
}

fn verdict(findings: &[Finding]) -> &'static str {
    if findings.iter().any(|finding| !finding.differences.is_empty()) {
        "different"
    } else if findings.iter().any(|finding| !finding.unchecked.is_empty()) {
        "unknown"
    } else {
        "equal"
    }
}
