//! What a request must pass before it reaches a route.

use std::time::Duration;

use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;

use crate::Shared;
use crate::error::ApiError;

const MAX_BODY_BYTES: usize = 2 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// What lets a client in. With neither, all may enter.
#[derive(Clone, Default)]
pub struct Credentials {
    /// `user:password`, for basic authentication.
    pub user: Option<String>,
    /// A bearer token.
    pub token: Option<String>,
}

impl Credentials {
    /// Whether all may enter.
    pub fn is_open(&self) -> bool {
        self.user.is_none() && self.token.is_none()
    }

    fn accept(&self, headers: &HeaderMap) -> bool {
        let given = text(headers, "authorization").and_then(|given| given.split_once(' '));
        let (own, given) = match given.map(|(scheme, proof)| (scheme.to_lowercase(), proof.trim()))
        {
            Some((scheme, proof)) if scheme == "basic" => {
                (&self.user, STANDARD.decode(proof).unwrap_or_default())
            }
            Some((scheme, proof)) if scheme == "bearer" => (&self.token, proof.into()),
            _ => (&None, Vec::new()),
        };
        self.is_open() || own.as_ref().is_some_and(|own| own.as_bytes().ct_eq(&given).into())
    }
}

/// Probes carry no credentials.
pub(crate) fn is_public(path: &str) -> bool {
    matches!(path.trim_end_matches('/'), "/health" | "/health/live" | "/health/ready")
}

pub(crate) async fn admit(State(api): Shared, request: Request, next: Next) -> Response {
    if !is_public(request.uri().path()) && !api.credentials.accept(request.headers()) {
        let scheme =
            if api.credentials.user.is_some() { r#"Basic realm="frazil""# } else { "Bearer" };
        return ([(header::WWW_AUTHENTICATE, scheme)], ApiError::plain(StatusCode::UNAUTHORIZED))
            .into_response();
    }
    let checked = if request.method().is_safe() {
        Ok(request)
    } else {
        check_write(request, api.credentials.is_open()).await
    };
    let mut response = match checked {
        Ok(request) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    response
        .headers_mut()
        .insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// A page of another site can make a browser send a form or an empty request, but no JSON.
async fn check_write(request: Request, is_open: bool) -> Result<Request, ApiError> {
    let (parts, body) = request.into_parts();
    let site = text(&parts.headers, "origin")
        .map(|origin| origin.split_once("://").map_or(origin, |(_, site)| site));
    // Such a page can also point its own name at this worker, but then has no credentials.
    let is_named = |site: &str| {
        url::Url::parse(&format!("http://{site}"))
            .is_ok_and(|url| url.domain().is_some_and(|name| name != "localhost"))
    };
    if site.is_some_and(|site| {
        Some(site) != text(&parts.headers, "host") || (is_open && is_named(site))
    }) {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "A page of another site may not change anything",
        ));
    }
    let too_large = || {
        ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("A body may have {} MiB at most", MAX_BODY_BYTES >> 20),
        )
    };
    // A client that is still sending may miss the answer, so only a hopeless body is left unread.
    if body.size_hint().lower() > 4 * MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let bytes = tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, 4 * MAX_BODY_BYTES)).await;
    let bytes = bytes.map_err(|_| {
        ApiError::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("The body must come within {BODY_TIMEOUT:?}"),
        )
    })?;
    let bytes = bytes.ok().filter(|bytes| bytes.len() <= MAX_BODY_BYTES).ok_or_else(too_large)?;
    let kind = text(&parts.headers, "content-type").and_then(|kind| kind.split(';').next());
    if !kind.map_or(bytes.is_empty(), |kind| kind.trim().eq_ignore_ascii_case("application/json")) {
        return Err(ApiError::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "Send the header Content-Type: application/json",
        ));
    }
    Ok(Request::from_parts(parts, Body::from(bytes)))
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
