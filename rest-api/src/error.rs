//! Errors as Connect sends them: `{"error_code": 404, "message": "…"}`.

use axum::Json;
use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use frazil_runtime::WorkerError;
use frazil_runtime::secrets::scrub;
use serde_json::json;

pub(crate) struct ApiError(StatusCode, String);

impl ApiError {
    pub(crate) fn new(code: StatusCode, message: impl ToString) -> Self {
        Self(code, message.to_string())
    }

    pub(crate) fn plain(code: StatusCode) -> Self {
        Self(code, format!("HTTP {code}"))
    }

    pub(crate) fn not_found(message: impl ToString) -> Self {
        Self(StatusCode::NOT_FOUND, message.to_string())
    }

    pub(crate) fn bad_request(message: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, message.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self(code, message) = self;
        (code, Json(json!({"error_code": code.as_u16(), "message": scrub(&message)})))
            .into_response()
    }
}

impl From<WorkerError> for ApiError {
    fn from(error: WorkerError) -> Self {
        let code = match error {
            WorkerError::NotFound(_) => StatusCode::NOT_FOUND,
            WorkerError::Conflict(_) => StatusCode::CONFLICT,
            WorkerError::Invalid(_) | WorkerError::Refused(_) => StatusCode::BAD_REQUEST,
            WorkerError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(code, error.to_string())
    }
}

macro_rules! from_rejections {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for ApiError {
            fn from(rejection: $rejection) -> Self {
                Self(rejection.status(), rejection.body_text())
            }
        }
    )*};
}

from_rejections!(BytesRejection, PathRejection, QueryRejection);
