//! The middleware around every route. On the way in it checks the origin, the key and the concurrency limit. On the
//! way out it adds the request's id, logs it and counts it. A route needs a key unless it is named here.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::time::Instant;

use actix_web::body::{BodySize, BodyStream, BoxBody, MessageBody};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::error::InternalError;
use actix_web::http::header::{self, HeaderName, HeaderValue};
use actix_web::http::{Method, StatusCode};
use actix_web::middleware::Next;
use actix_web::{Error, HttpMessage, HttpResponse, web};
use antiphon_actors::session::fresh_id;
use futures_util::{FutureExt, stream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tracing::Instrument;

use super::admission::Reservation;
use super::error::ApiError;
use super::framing::Framing;
use super::keys;
use super::{State, calls, cors, page, realtime, sse};
use crate::logging::TRAFFIC;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// For a proxy that tries another server after a 503, but not after a 429.
const REFUSE_WITH: &str = "antiphon-refuse-with";
const MAX_ID_BYTES: usize = 128;
/// Like the page, these need no key and are not logged.
const PUBLIC_PATHS: [&str; 4] = ["/healthz", "/readyz", "/metrics", "/openapi.json"];
/// What a client secret may use. Of the calls in progress, it finds only those that it opened.
const SECRETS_ROUTES: [&str; 3] = [realtime::PATH, calls::routes::PATH, calls::routes::HANG_UP_PATH];

pub async fn handle(
    state: web::Data<State>,
    mut request: ServiceRequest,
    next: Next<BoxBody>,
) -> Result<ServiceResponse, Error> {
    let (began, id, framing) = (Instant::now(), request_id(&request), Framing::of(&mut request));
    let is_public = PUBLIC_PATHS.contains(&request.path()) || page::has(request.path());
    // The path itself is the client's text, and could have any number of values.
    let route = request.match_pattern().unwrap_or_else(|| "unknown".into());
    let span = tracing::info_span!(target: TRAFFIC, "request", request = id, call = tracing::field::Empty);
    let (mut origin, wants_503) =
        (None, request.headers().get(REFUSE_WITH).is_some_and(|status| status == "503"));
    let answer = async {
        if is_public {
            return next.call(request).await;
        }
        origin = state.origins.check(request.headers())?;
        if origin.is_some() && request.method() == Method::OPTIONS {
            let response = cors::preflight(request.headers());
            return Ok(request.into_response(response));
        }
        authorize_and_admit(&state, request, next).await
    };
    let answer = AssertUnwindSafe(answer).catch_unwind().instrument(span.clone()).await;
    let answer =
        answer.unwrap_or_else(|_| Err(ApiError::internal("the server crashed on this request").into()));
    // An error has lost its request, without which actix takes a response only inside another error.
    let (request, mut response) = match answer.map(ServiceResponse::into_parts) {
        Ok((request, response)) => (Some(request), response),
        Err(error) => (None, HttpResponse::from_error(error)),
    };

    if wants_503 {
        *response.status_mut() = status_for_a_retrying_proxy(&response);
    }
    let headers = response.headers_mut();
    headers.insert(REQUEST_ID, HeaderValue::try_from(id)?);
    if let Some(origin) = origin {
        cors::allow(origin, headers);
    }
    if !is_public {
        let (status, ms) = (response.status(), began.elapsed().as_millis() as u64);
        let error = response.error().and_then(Error::as_error::<ApiError>);
        state.metrics.count_request(&route, status, error);
        let code = error.map(ApiError::code);
        span.in_scope(
            || tracing::info!(target: TRAFFIC, route, status = status.as_u16(), code, ms, "answered"),
        );
    }
    let response = framing.apply(response);
    match request {
        Some(request) => Ok(ServiceResponse::new(request, response)),
        None => Err(InternalError::from_response("refused", response).into()),
    }
}

/// Such a proxy sends whatever got a 503 to the next server. That suits a refusal, but not a request that may have
/// brought a device down, or has already waited for another server's timeout.
fn status_for_a_retrying_proxy(response: &HttpResponse) -> StatusCode {
    match response.error().and_then(Error::as_error::<ApiError>).map(ApiError::code) {
        Some("device_lost" | "upstream_unavailable") => StatusCode::BAD_GATEWAY,
        _ if response.status() == StatusCode::TOO_MANY_REQUESTS => StatusCode::SERVICE_UNAVAILABLE,
        _ => response.status(),
    }
}

/// The id that a proxy gave the request, if it is safe to log, or else a new one.
fn request_id(request: &ServiceRequest) -> String {
    let is_plain = |id: &&str| {
        (1..=MAX_ID_BYTES).contains(&id.len())
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
    };
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok());
    given.filter(is_plain).map_or_else(|| fresh_id("req"), str::to_owned)
}

/// Runs a request that has a valid key and fits the concurrency limit, until it ends or the server aborts it.
async fn authorize_and_admit(
    state: &web::Data<State>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> Result<ServiceResponse, Error> {
    let credential = state.keys.check(request.headers(), jiff::Timestamp::now().as_second())?;
    let route = request.match_pattern().unwrap_or_default();
    if credential.secret_id().is_some() && state.keys.are_required() && !SECRETS_ROUTES.contains(&&*route) {
        return Err(keys::unauthorized("a client secret can only open a call").into());
    }
    request.extensions_mut().insert(credential);
    // Calls have a limit of their own, and a flood of uploads must not keep callers from starting or ending one.
    if request.method() != Method::POST || route.starts_with(realtime::PATH) {
        return next.call(request).await;
    }
    let reservation = state.admit(&state.requests)?;
    let response = tokio::select! {
        biased;
        response = next.call(request) => response?,
        cause = state.aborted() => return Err(ApiError::from(cause).into()),
    };
    Ok(response.map_body(|head, body| {
        if body.size() != BodySize::Stream {
            return body;
        }
        let is_events = head.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == sse::MEDIA_TYPE);
        let (sender, mut receiver) = mpsc::channel(1);
        actix::spawn(forward_stream(state.clone(), body, is_events, sender, reservation).in_current_span());
        BodyStream::new(stream::poll_fn(move |context| receiver.poll_recv(context))).boxed()
    }))
}

/// Drives a streamed response. actix stops polling a body whose client does not read, so only a task of its own
/// can give up on that client, and free the reservation and the compute that the body holds.
async fn forward_stream(
    state: web::Data<State>,
    mut body: BoxBody,
    is_events: bool,
    client: mpsc::Sender<Result<web::Bytes, ApiError>>,
    _reservation: Reservation,
) {
    let stall_limit = state.limits.stall();
    let copy = async {
        while let Some(chunk) = poll_fn(|context| Pin::new(&mut body).poll_next(context)).await {
            let chunk = chunk.map_err(ApiError::internal)?;
            timeout(stall_limit, client.send(Ok(chunk)))
                .await
                .map_err(|_| ApiError::unread(stall_limit))?
                .ok();
        }
        Ok(())
    };
    let result = tokio::select! {
        biased;
        result = AssertUnwindSafe(copy).catch_unwind() => {
            result.unwrap_or_else(|_| Err(ApiError::internal("the server crashed on this request")))
        }
        () = client.closed() => Ok(()),
        cause = state.aborted() => Err(cause.into()),
    };
    let Err(error) = result else { return };
    state.metrics.count_refusal(&error);
    tracing::info!(target: TRAFFIC, code = error.code(), "the response was cut short");
    // Other streams have no way to say why, so their connection is broken, or they would look complete.
    let last = if is_events { Ok(sse::error_line(&error).into()) } else { Err(error) };
    actix::spawn(async move { client.send(last).await.ok() });
}
