//! `POST /v1/realtime/client_secrets`

use std::ops::RangeInclusive;

use actix_web::{HttpResponse, web};
use antiphon_protocol::SessionObject;
use antiphon_protocol::json::within;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::api::State;
use crate::api::body::Body;
use crate::api::error::ApiError;
use crate::api::keys::{self, Credential};
use crate::api::openapi::schema::bounds;
use crate::engine::Engine;

const TTL_SECONDS: RangeInclusive<i64> = 10..=7200;
const DEFAULT_TTL_SECONDS: i64 = 600;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct SecretRequest {
    expires_after: Option<Expiry>,
    /// The settings that its calls start with.
    #[schemars(with = "Option<Map<String, Value>>")]
    session: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
struct Expiry {
    #[schemars(transform = bounds(TTL_SECONDS), extend("default" = DEFAULT_TTL_SECONDS))]
    seconds: Option<i64>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct ClientSecret {
    #[schemars(pattern("^ek_"))]
    value: String,
    /// In Unix seconds.
    expires_at: i64,
    #[schemars(with = "Map<String, Value>")]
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
    let (request, _held) = body.json::<SecretRequest>().await?;
    let seconds = request.expires_after.and_then(|expiry| expiry.seconds);
    let seconds = within("expires_after.seconds", seconds, TTL_SECONDS)?.unwrap_or(DEFAULT_TTL_SECONDS);
    let patch = request.session.unwrap_or_else(|| json!({}));
    let session = SessionObject::new(engine).patched("session", patch.clone().into(), engine).await?;
    session.checked_settings(engine).await?;

    let expires_at = jiff::Timestamp::now().as_second() + seconds;
    let secret = ClientSecret { value: key.mint(expires_at, patch)?, expires_at, session };
    Ok(HttpResponse::Ok().insert_header(("cache-control", "no-store")).json(secret))
}
