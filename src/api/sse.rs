//! Responses that are streams of server-sent events.

use std::convert::Infallible;

use actix_web::{HttpResponse, web};
use futures_util::{Stream, StreamExt};
use serde::Serialize;
use serde_json::json;

use super::error::{ApiError, ErrorBody};

pub const MEDIA_TYPE: &str = "text/event-stream";

pub fn respond<T: Serialize>(events: impl Stream<Item = Result<T, ApiError>> + 'static) -> HttpResponse {
    respond_with_lines(
        events.map(|event| event.map_or_else(|error| error_line(&error), |event| line(&event))),
    )
}

pub fn line(event: &impl Serialize) -> String {
    match serde_json::to_string(event) {
        Ok(event) => format!("data: {event}\n\n"),
        Err(error) => error_line(&ApiError::internal(error)),
    }
}

/// The status is gone by the time of a failure, so that is sent as an event, which makes OpenAI's clients raise.
pub fn error_line(error: &ApiError) -> String {
    format!("data: {}\n\n", json!(ErrorBody { error: error.object() }))
}

pub fn respond_with_lines(lines: impl Stream<Item = String> + 'static) -> HttpResponse {
    HttpResponse::Ok()
        .content_type(MEDIA_TYPE)
        .insert_header(("cache-control", "no-cache"))
        .streaming(lines.map(|lines| Ok::<_, Infallible>(web::Bytes::from(lines))))
}
