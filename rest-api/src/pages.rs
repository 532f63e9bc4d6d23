//! `/ui`: one page, which asks the other routes for all that it shows.

use std::sync::Arc;

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::Redirect;
use axum::routing::get;

use crate::Api;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src 'self' data:; frame-ancestors 'none'";
const FILES: [(&str, &str, &str); 3] = [
    ("/ui", "text/html; charset=utf-8", include_str!("ui/index.html")),
    ("/ui/app.js", "text/javascript; charset=utf-8", include_str!("ui/app.js")),
    ("/ui/app.css", "text/css; charset=utf-8", include_str!("ui/app.css")),
];

pub(crate) fn router() -> Router<Arc<Api>> {
    let router = Router::new().route("/ui/", get(async || Redirect::permanent("../ui")));
    FILES.into_iter().fold(router, |router, (path, kind, text)| {
        router.route(
            path,
            get(async move || ([(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY)], text)),
        )
    })
}
