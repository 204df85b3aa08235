//! `GET /v1/realtime`: the door to a call.

mod client_events;
mod connection;
mod dialect;
#[cfg(test)]
mod fuzz;
mod items;
mod response;
mod secrets;
mod server_events;
mod session;

use std::sync::Arc;

use actix_web::{HttpRequest, HttpResponse, web};
use antiphon_actors::Call;
use antiphon_actors::turn_taking::WordRules;
use serde_json::json;
use tracing::{Instrument, Span};

use self::connection::Connection;
use self::dialect::Dialect;
pub use self::secrets::mint;
use self::server_events::Translator;
use self::session::SessionObject;
use super::State;
use super::error::ApiError;
use super::keys::Pass;
use crate::engine::Engine;

pub const PATH: &str = "/v1/realtime";
pub const SECRETS_PATH: &str = "/v1/realtime/client_secrets";

pub async fn connect(
    state: web::Data<State>,
    request: HttpRequest,
    pass: web::ReqData<Pass>,
    payload: web::Payload,
) -> Result<HttpResponse, ApiError> {
    let (engine, limits) = (state.engine()?, state.limits);
    let (response, socket, messages) = actix_ws::handle_with_protocols(&request, payload, &["realtime"])
        .map_err(|error| {
            ApiError::bad_request("invalid_upgrade", format!("this route is a WebSocket: {error}"))
        })?;
    let place = state.admit(&state.calls)?;
    let session = match pass.into_inner() {
        Pass::Key(_) => first_session(&request, engine),
        Pass::Secret(changes) => first_session(&request, engine).updated("session", changes)?,
    };
    Span::current().record("call", session.id());
    let (settings, detector) = (session.settings(engine)?, Box::new(engine.silero.detector()));
    let call_limits = antiphon_actors::session::CallLimits {
        turn_seconds: limits.turn_seconds,
        items: limits.items,
        history_bytes: limits.history_bytes,
    };
    let call = Call::open(
        engine.stages.clone(),
        settings,
        call_limits,
        detector,
        Arc::new(WordRules),
        engine.ingest_threads.assign(),
    );
    let connection = Connection {
        call: call.map_err(ApiError::internal)?,
        state,
        socket,
        dialect: Dialect::of(&request),
        session: session.into(),
        translator: Translator::default(),
    };
    let messages = messages
        .max_frame_size(limits.message_bytes)
        .aggregate_continuations()
        .max_continuation_size(limits.message_bytes);
    actix::spawn(connection.serve(messages, place).in_current_span());
    Ok(response)
}

/// Answers the routes by which a browser or a SIP trunk would start a call.
pub async fn refuse_webrtc() -> Result<HttpResponse, ApiError> {
    Err(ApiError::unsupported("transport", "WebRTC or SIP: open a WebSocket to /v1/realtime"))
}

/// The defaults, with what the query asks for. Whatever else it holds is ignored, bad values included.
fn first_session(request: &HttpRequest, engine: &Engine) -> SessionObject {
    let query = web::Query::<Vec<(String, String)>>::from_query(request.query_string());
    query.map(web::Query::into_inner).into_iter().flatten().fold(
        SessionObject::new(engine),
        |session, (key, value)| {
            let changes = match &*key {
                "intent" => json!({"type": value}),
                "model" | "voice" => json!({key: value}),
                "temperature" => json!({key: value.parse::<f64>().ok()}),
                _ => return session,
            };
            session
                .updated("query", changes)
                .ok()
                .filter(|updated| updated.settings(engine).is_ok())
                .unwrap_or(session)
        },
    )
}
