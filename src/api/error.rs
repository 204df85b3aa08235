//! Errors in OpenAI's shape.

use std::time::Duration;

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use antiphon_actors::Failure;
use antiphon_actors::session::Refusal;
use serde_json::{Value, json};

/// A message may quote the request, which may be huge.
const LONGEST_MESSAGE_BYTES: usize = 600;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    status: StatusCode,
    code: &'static str,
    message: String,
    param: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        let mut message: String = message.into();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE_BYTES));
        Self { status, code, message, param: None }
    }

    pub fn bad_request(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, message)
    }

    pub fn invalid(param: &str, cause: impl std::fmt::Display) -> Self {
        Self::bad_request("invalid_value", format!("invalid {param}: {cause}")).at(param)
    }

    pub fn missing(param: &str) -> Self {
        Self::bad_request("missing_required_parameter", format!("{param} is required")).at(param)
    }

    /// For what OpenAI offers and this server does not.
    pub fn unsupported(param: &str, what: impl std::fmt::Display) -> Self {
        Self::bad_request("unsupported_value", format!("this server does not support {what}")).at(param)
    }

    pub fn too_large(what: &str, limit: usize) -> Self {
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "too_large",
            format!("{what} is over the limit of {limit} bytes"),
        )
    }

    /// `key` is the limit's name under `[limits]`.
    pub fn over_limit(what: &str, limit: impl std::fmt::Display, unit: &str, key: &str) -> Self {
        Self::bad_request("over_limit", format!("{what} is over the limit of {limit} {unit} (limits.{key})"))
    }

    pub fn over_size(what: &str, limit: usize, key: &str) -> Self {
        let Self { message, .. } = Self::over_limit(what, limit, "bytes", key);
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    }

    pub fn unread(patience: Duration) -> Self {
        Self::timed_out("output_unread", "output went unread", patience, "stall_seconds")
    }

    pub fn unsent(patience: Duration) -> Self {
        Self::timed_out("body_stalled", "little or none of the body came", patience, "stall_seconds")
    }

    pub fn idle(patience: Duration) -> Self {
        Self::timed_out("idle", "no event came", patience, "idle_seconds")
    }

    fn timed_out(code: &'static str, what: &str, patience: Duration, key: &str) -> Self {
        Self::new(
            StatusCode::REQUEST_TIMEOUT,
            code,
            format!("{what} for {} s (limits.{key})", patience.as_secs()),
        )
    }

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Failure::Internal(cause.to_string()).into()
    }

    pub fn at(self, param: &str) -> Self {
        Self { param: Some(param.to_owned()), ..self }
    }

    /// Unlike the message, it holds nothing of the request.
    pub fn code(&self) -> &'static str {
        self.code
    }

    /// What goes under the `error` key.
    pub fn object(&self) -> Value {
        let kind = if self.status.is_server_error() { "server_error" } else { "invalid_request_error" };
        json!({"message": self.message, "type": kind, "param": self.param, "code": self.code})
    }
}

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        self.status
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        if matches!(self.status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            response.insert_header((header::RETRY_AFTER, "1"));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            response.insert_header((header::WWW_AUTHENTICATE, "Bearer"));
        }
        response.json(json!({"error": self.object()}))
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        let (status, code) = match failure {
            Failure::NoStage(_) => (StatusCode::NOT_FOUND, "model_not_found"),
            Failure::ContextFull { .. } => (StatusCode::BAD_REQUEST, "context_length_exceeded"),
            Failure::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid_value"),
            Failure::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "upstream_unavailable"),
            Failure::Internal(_) => (StatusCode::INTERNAL_SERVER_ERROR, "internal_error"),
        };
        Self::new(status, code, failure.to_string())
    }
}

impl From<Refusal> for ApiError {
    /// Clients match these codes literally.
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::EmptyBuffer => "input_audio_buffer_commit_empty",
            Refusal::BufferFull(_) => "input_audio_buffer_full",
            Refusal::ReplyInProgress(_) => "conversation_already_has_active_response",
            Refusal::TooManyOutOfBand => "too_many_active_responses",
            Refusal::Rate(_) => "unsupported_value",
            Refusal::NoReply => "response_cancel_not_active",
            Refusal::NoSuchItem(_) => "item_retrieve_invalid_item_id",
            Refusal::DuplicateItem(_) => "item_create_duplicate_item_id",
            Refusal::Draining => {
                return Self::new(StatusCode::SERVICE_UNAVAILABLE, "server_draining", refusal.to_string());
            }
            Refusal::Closed => return Self::internal(refusal),
        };
        Self::bad_request(code, refusal.to_string())
    }
}
