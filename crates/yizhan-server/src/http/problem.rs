//! A failed request, as RFC 9457 has it.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Serialize;
use yizhan_core::{Error, ErrorKind};

pub(super) const MEDIA_TYPE: &str = "application/problem+json";

pub(crate) struct Problem {
    pub status: StatusCode,
    pub error: Error,
}

/// Why a request failed.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Problem")]
pub(super) struct Described {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    /// Whether it was rejected or its outcome is unknown, the cause, and what to do.
    detail: String,
    kind: ErrorKind,
}

impl Problem {
    pub(super) fn no_such_path() -> Self {
        Error::new(ErrorKind::NotFound, "there is nothing at this path; see /openapi.json").into()
    }

    pub(super) fn no_such_method() -> Self {
        let error = Error::invalid("this path does not take that method; see /openapi.json");
        Self { status: StatusCode::METHOD_NOT_ALLOWED, error }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid | ErrorKind::LimitExceeded | ErrorKind::Unsupported => {
                StatusCode::BAD_REQUEST
            }
            ErrorKind::Denied | ErrorKind::StandardQueue => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::InUse | ErrorKind::Decided | ErrorKind::LeaseLost => StatusCode::CONFLICT,
            ErrorKind::DiskFull | ErrorKind::QuotaExceeded => StatusCode::INSUFFICIENT_STORAGE,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, error }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { status, error } = self;
        let title = status.canonical_reason().unwrap_or_default();
        let described = Described {
            r#type: "about:blank",
            title,
            status: status.as_u16(),
            detail: error.to_string(),
            kind: error.kind(),
        };
        let mut response =
            (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], axum::Json(described)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            // With `Basic`, a browser would ask for the key itself, and then send it from any site's pages.
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
