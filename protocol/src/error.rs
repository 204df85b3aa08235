//! Errors in OpenAI's shape, for Realtime events and REST responses alike.

use std::fmt::Display;

use antiphon_actors::Failure;
use antiphon_actors::session::Refusal;
use http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

/// A message may quote the request, which may be huge.
const MAX_MESSAGE_BYTES: usize = 600;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    status: StatusCode,
    code: &'static str,
    message: String,
    param: Option<String>,
}

/// What goes under the `error` key.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct ErrorObject {
    pub message: String,
    #[serde(rename = "type")]
    pub kind: ErrorType,
    /// The field at fault, if it is known.
    pub param: Option<String>,
    pub code: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum ErrorType {
    InvalidRequestError,
    ServerError,
}

impl Error {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        let mut message: String = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { status, code, message, param: None }
    }

    pub fn bad_request(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, message)
    }

    pub fn invalid(param: &str, cause: impl Display) -> Self {
        Self::bad_request("invalid_value", format!("invalid {param}: {cause}")).at(param)
    }

    pub fn missing(param: &str) -> Self {
        Self::bad_request("missing_required_parameter", format!("{param} is required")).at(param)
    }

    /// For what OpenAI offers and this server does not.
    pub fn unsupported(param: &str, what: impl Display) -> Self {
        Self::bad_request("unsupported_value", format!("this server does not support {what}")).at(param)
    }

    pub fn too_large(what: &str, limit: usize) -> Self {
        let message = format!("{what} is over the limit of {limit} bytes");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    }

    /// `key` is the limit's name under `[limits]`.
    pub fn over_limit(what: &str, limit: impl Display, unit: &str, key: &str) -> Self {
        Self::bad_request("over_limit", format!("{what} is over the limit of {limit} {unit} (limits.{key})"))
    }

    pub fn over_size(what: &str, limit: usize, key: &str) -> Self {
        let Self { message, .. } = Self::over_limit(what, limit, "bytes", key);
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    }

    pub fn internal(cause: impl Display) -> Self {
        Failure::Internal(cause.to_string()).into()
    }

    pub fn at(self, param: &str) -> Self {
        Self { param: Some(param.to_owned()), ..self }
    }

    /// The status that it has as an HTTP response.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// Unlike the message, it holds nothing of the request, so it is safe in a log or a metric's label.
    pub fn code(&self) -> &'static str {
        self.code
    }

    pub fn object(&self) -> ErrorObject {
        let kind = if self.status.is_server_error() {
            ErrorType::ServerError
        } else {
            ErrorType::InvalidRequestError
        };
        ErrorObject { message: self.message.clone(), kind, param: self.param.clone(), code: self.code }
    }
}

impl From<Failure> for Error {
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

impl From<Refusal> for Error {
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
            Refusal::NoRoom => {
                return Self::new(StatusCode::TOO_MANY_REQUESTS, "too_many_bytes", refusal.to_string());
            }
            Refusal::Closed => return Self::internal(refusal),
        };
        Self::bad_request(code, refusal.to_string())
    }
}
