//! The Realtime routes. The protocol itself is in `antiphon_protocol`: here a request becomes a session, and a
//! transport carries it.

mod engine;
#[cfg(test)]
mod fuzz;
mod lifecycle;
mod observer;
mod secrets;
mod websocket;

use actix_web::{HttpRequest, HttpResponse, web};
use antiphon_protocol::{Dialect, SessionObject};
use serde_json::json;
use tracing::Instrument;

pub use self::secrets::{ClientSecret, SecretRequest, mint};
use self::websocket::Connection;
use super::State;
use super::error::ApiError;
use super::keys::Credential;
use crate::engine::Engine;

pub const PATH: &str = "/v1/realtime";
pub const SECRETS_PATH: &str = "/v1/realtime/client_secrets";

pub async fn connect(
    state: web::Data<State>,
    request: HttpRequest,
    credential: web::ReqData<Credential>,
    payload: web::Payload,
) -> Result<HttpResponse, ApiError> {
    let (engine, max_bytes): (&Engine, _) = (state.engine()?, state.limits.message_bytes);
    let (response, socket, messages) = actix_ws::handle_with_protocols(&request, payload, &["realtime"])
        .map_err(|error| {
            ApiError::bad_request("invalid_upgrade", format!("this route is a WebSocket: {error}"))
        })?;
    let reservation = state.admit_call()?;
    let object = match credential.into_inner() {
        Credential::Key(_) => session_of(&request, engine),
        Credential::Secret(patch) => session_of(&request, engine).patched("session", patch.into(), engine)?,
    };
    let (session, share, shutdown) = lifecycle::open(&state, object)?;
    let messages =
        messages.max_frame_size(max_bytes).aggregate_continuations().max_continuation_size(max_bytes);
    let connection = Connection::new(state, session, share, dialect_of(&request), socket, messages);
    actix::spawn(connection.serve(shutdown, reservation).in_current_span());
    Ok(response)
}

/// Answers the routes by which a browser or a SIP trunk would start a call.
pub async fn refuse_webrtc() -> Result<HttpResponse, ApiError> {
    Err(ApiError::unsupported("transport", "WebRTC or SIP: open a WebSocket to /v1/realtime"))
}

fn dialect_of(request: &HttpRequest) -> Dialect {
    let offers = |header, wanted| {
        let mut values = request.headers().get_all(header).filter_map(|value| value.to_str().ok());
        values.any(|value| value.split(',').any(|offer| offer.trim() == wanted))
    };
    let is_beta =
        offers("openai-beta", "realtime=v1") || offers("sec-websocket-protocol", "openai-beta.realtime-v1");
    if is_beta { Dialect::Beta } else { Dialect::Ga }
}

/// The defaults, with what the query asks for. Whatever else it holds is ignored, bad values included.
fn session_of(request: &HttpRequest, engine: &Engine) -> SessionObject {
    let query = web::Query::<Vec<(String, String)>>::from_query(request.query_string());
    let pairs = query.map(web::Query::into_inner).unwrap_or_default();
    pairs.into_iter().fold(SessionObject::new(engine), |session, (key, value)| {
        let patch = match &*key {
            "intent" => json!({"type": value}),
            "model" | "voice" => json!({key: value}),
            "temperature" => json!({key: value.parse::<f64>().ok()}),
            _ => return session,
        };
        let patched = session.patched("query", patch.into(), engine).ok();
        patched.filter(|patched| patched.settings(engine).is_ok()).unwrap_or(session)
    })
}
