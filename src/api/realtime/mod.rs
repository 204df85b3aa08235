//! The Realtime routes. The protocol itself is in `antiphon_protocol`: here a request becomes a session, and a
//! transport carries it.

mod engine;
pub(super) mod frames;
#[cfg(test)]
mod fuzz;
pub(super) mod lifecycle;
mod observer;
mod secrets;
pub(super) mod share;
mod websocket;

use std::collections::HashSet;

use actix_web::{HttpRequest, HttpResponse, web};
use antiphon_protocol::{Dialect, SessionObject};
use serde_json::json;
use tracing::Instrument;

use self::lifecycle::Opened;
pub use self::secrets::{ClientSecret, SecretRequest, mint};
use self::websocket::Connection;
use super::State;
use super::calls::sideband;
use super::error::ApiError;
use super::keys::Credential;
use super::records::Origin;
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
    let messages =
        messages.max_frame_size(max_bytes).aggregate_continuations().max_continuation_size(max_bytes);
    if let Some((_, call_id)) = query_of(&request).iter().find(|(key, _)| key == "call_id") {
        return sideband::join(state.clone(), call_id, &credential, socket, messages)
            .await
            .map(|()| response);
    }
    let reservation = state.admit_call()?;
    let object = initial_session(&request, &credential, engine).await?;
    let origin = Origin { id: object.id().into(), transport: "websocket", parties: None };
    let Opened { session, share, shutdown, record } = lifecycle::open(&state, object, origin)?;
    let connection = Connection::new(state, session, share, dialect_of(&request), socket, messages);
    actix::spawn(connection.serve(shutdown, record, reservation).in_current_span());
    Ok(response)
}

/// The defaults, then what the query asks for, then what a client secret was minted with.
pub(super) async fn initial_session(
    request: &HttpRequest,
    credential: &Credential,
    engine: &Engine,
) -> Result<SessionObject, ApiError> {
    let object = session_of(request, engine).await;
    match credential {
        Credential::Key(_) => Ok(object),
        Credential::Secret { session, .. } => {
            Ok(object.patched("session", session.clone().into(), engine).await?)
        }
    }
}

fn query_of(request: &HttpRequest) -> Vec<(String, String)> {
    web::Query::from_query(request.query_string()).map(web::Query::into_inner).unwrap_or_default()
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
async fn session_of(request: &HttpRequest, engine: &Engine) -> SessionObject {
    let mut session = SessionObject::new(engine);
    // Only a key's last value counts, since each voice may be looked for on disk.
    let (mut query, mut seen) = (query_of(request), HashSet::new());
    query.reverse();
    query.retain(|(key, _)| seen.insert(key.clone()));
    for (key, value) in query.into_iter().rev() {
        let patch = match &*key {
            "intent" => json!({"type": value}),
            "model" | "voice" => json!({key: value}),
            "temperature" => json!({key: value.parse::<f64>().ok()}),
            _ => continue,
        };
        let patched = session.patched("query", patch.into(), engine).await.ok();
        session = patched.filter(|patched| patched.settings(engine).is_ok()).unwrap_or(session);
    }
    session
}
