//! `POST /v1/realtime/client_secrets`

use actix_web::{HttpResponse, web};
use antiphon_protocol::SessionObject;
use antiphon_protocol::json::within;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::State;
use crate::api::body::Body;
use crate::api::error::ApiError;
use crate::api::keys::{self, Credential};
use crate::engine::Engine;

#[derive(Deserialize)]
struct Request {
    expires_after: Option<Expiry>,
    session: Option<Value>,
}

#[derive(Deserialize)]
struct Expiry {
    seconds: Option<i64>,
}

#[derive(Serialize)]
struct ClientSecret {
    value: String,
    /// In Unix seconds.
    expires_at: i64,
    session: SessionObject,
}

pub async fn mint(
    state: web::Data<State>,
    credential: web::ReqData<Credential>,
    body: Body,
) -> Result<HttpResponse, ApiError> {
    let Credential::Key(key) = &*credential else {
        return Err(keys::unauthorized("a client secret cannot mint another"));
    };
    let engine: &Engine = state.engine()?;
    let (request, _held) = body.json::<Request>().await?;
    let seconds = request.expires_after.and_then(|expiry| expiry.seconds);
    let seconds = within("expires_after.seconds", seconds, 10..=7200)?.unwrap_or(600);
    let patch = request.session.unwrap_or_else(|| json!({}));
    let session = SessionObject::new(engine).patched("session", patch.clone().into(), engine)?;
    session.checked_settings(engine).await?;

    let expires_at = jiff::Timestamp::now().as_second() + seconds;
    let secret = ClientSecret { value: key.mint(expires_at, patch)?, expires_at, session };
    Ok(HttpResponse::Ok().insert_header(("cache-control", "no-store")).json(secret))
}
