//! The protocol's errors as HTTP responses. The protocol crate knows no web framework, so this type wraps its error.

use std::fmt::Display;
use std::time::Duration;

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use antiphon_actors::Failure;
use antiphon_actors::session::Refusal;
use antiphon_protocol::{Error, ErrorObject};
use schemars::JsonSchema;
use serde::Serialize;

use crate::cloning::CloningError;

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ApiError(#[from] pub Error);

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct ErrorBody {
    pub error: ErrorObject,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self(Error::new(status, code, message))
    }

    pub fn bad_request(code: &'static str, message: impl Into<String>) -> Self {
        Self(Error::bad_request(code, message))
    }

    pub fn invalid(param: &str, cause: impl Display) -> Self {
        Self(Error::invalid(param, cause))
    }

    pub fn missing(param: &str) -> Self {
        Self(Error::missing(param))
    }

    pub fn unsupported(param: &str, what: impl Display) -> Self {
        Self(Error::unsupported(param, what))
    }

    pub fn too_large(what: &str, limit: usize) -> Self {
        Self(Error::too_large(what, limit))
    }

    pub fn over_limit(what: &str, limit: impl Display, unit: &str, key: &str) -> Self {
        Self(Error::over_limit(what, limit, unit, key))
    }

    pub fn over_size(what: &str, limit: usize, key: &str) -> Self {
        Self(Error::over_size(what, limit, key))
    }

    pub fn internal(cause: impl Display) -> Self {
        Self(Error::internal(cause))
    }

    pub fn unread(timeout: Duration) -> Self {
        Self::timed_out("output_unread", "output went unread", timeout, "stall_seconds")
    }

    pub fn unsent(timeout: Duration) -> Self {
        Self::timed_out("body_stalled", "little or none of the body came", timeout, "stall_seconds")
    }

    pub fn idle(timeout: Duration) -> Self {
        Self::timed_out("idle", "no event came", timeout, "idle_seconds")
    }

    fn timed_out(code: &'static str, what: &str, timeout: Duration, key: &str) -> Self {
        Self::new(
            StatusCode::REQUEST_TIMEOUT,
            code,
            format!("{what} for {} s (limits.{key})", timeout.as_secs()),
        )
    }

    pub fn at(self, param: &str) -> Self {
        Self(self.0.at(param))
    }

    pub fn code(&self) -> &'static str {
        self.0.code()
    }

    pub fn object(&self) -> ErrorObject {
        self.0.object()
    }
}

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        self.0.status()
    }

    fn error_response(&self) -> HttpResponse {
        let (status, body) = (self.0.status(), ErrorBody { error: self.object() });
        let mut response = HttpResponse::build(status);
        if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            response.insert_header((header::RETRY_AFTER, "1"));
        }
        if status == StatusCode::UNAUTHORIZED {
            response.insert_header((header::WWW_AUTHENTICATE, "Bearer"));
        }
        response.json(body)
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        Self(failure.into())
    }
}

impl From<CloningError> for ApiError {
    fn from(error: CloningError) -> Self {
        Self(error.into())
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        Self(refusal.into())
    }
}
