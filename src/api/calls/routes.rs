//! `POST /v1/realtime/calls`, which starts a WebRTC call, and the four routes that control a call.

use actix_web::http::header::LOCATION;
use actix_web::{HttpMessage, HttpRequest, HttpResponse, web};
use antiphon_protocol::SessionObject;
use antiphon_protocol::json::{self, within};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::registry::Control;
use super::webrtc;
use crate::api::State;
use crate::api::body::Body;
use crate::api::error::ApiError;
use crate::api::form::Form;
use crate::api::keys::Credential;
use crate::api::openapi::schema::bounds;
use crate::api::realtime::initial_session;
use crate::engine::Engine;

pub const PATH: &str = "/v1/realtime/calls";
pub const HANG_UP_PATH: &str = "/v1/realtime/calls/{call_id}/hangup";
pub const SDP: &str = "application/sdp";

const MAX_OFFER_BYTES: usize = 64 << 10;
const MAX_FORM_BYTES: usize = 2 << 20;
const REJECTIONS: std::ops::RangeInclusive<i64> = 400..=699;
const DECLINE: i64 = 603;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct CallRequest {
    /// The offer.
    #[schemars(required)]
    sdp: Option<String>,
    /// The settings that the call starts with, as JSON.
    session: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct RejectRequest {
    /// The SIP status to answer with.
    #[schemars(transform = bounds(REJECTIONS), extend("default" = DECLINE))]
    status_code: Option<i64>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct ReferRequest {
    /// A `tel:` or `sip:` URI.
    #[schemars(required)]
    target_uri: Option<String>,
}

pub async fn create(
    state: web::Data<State>,
    request: HttpRequest,
    credential: web::ReqData<Credential>,
    body: Body,
) -> Result<HttpResponse, ApiError> {
    // First, since a client secret may post here, and no other limit counts these bodies.
    let reservation = state.admit_call()?;
    let (engine, limits): (&Engine, _) = (state.engine()?, state.limits);
    let mut object = initial_session(&request, &credential, engine).await?;
    let offer = if request.content_type().eq_ignore_ascii_case("multipart/form-data") {
        let (form, _held) = Form::read(&request, body, MAX_FORM_BYTES, None).await?;
        let CallRequest { sdp, session } = CallRequest::deserialize(form).map_err(ApiError::internal)?;
        if let Some(session) = session {
            let patch = web::block(move || json::object(session.as_bytes(), &limits)).await;
            let patch = patch.map_err(ApiError::internal)?.map_err(|error| error.at("session"))?;
            object = checked(&object, patch, engine).await?;
        }
        sdp.ok_or_else(|| ApiError::missing("sdp"))?
    } else {
        String::from_utf8_lossy(&body.bytes(MAX_OFFER_BYTES, None).await?.0).into()
    };
    if offer.len() > MAX_OFFER_BYTES {
        return Err(ApiError::too_large("the offer", MAX_OFFER_BYTES).at("sdp"));
    }
    let (id, answer) = webrtc::answer(&state, offer, object, credential.secret_id(), reservation).await?;
    Ok(HttpResponse::Created()
        .content_type(SDP)
        .insert_header((LOCATION, format!("{PATH}/{id}")))
        .body(answer))
}

async fn checked(base: &SessionObject, patch: Value, engine: &Engine) -> Result<SessionObject, ApiError> {
    let object = base.patched("session", patch.into(), engine).await?;
    object.checked_settings(engine).await?;
    Ok(object)
}

/// A session that is refused leaves the call ringing.
pub async fn accept(
    state: web::Data<State>,
    id: web::Path<String>,
    credential: web::ReqData<Credential>,
    body: Body,
) -> Result<HttpResponse, ApiError> {
    let (call, engine): (_, &Engine) = (state.media.registry.find(&id, &credential)?, state.engine()?);
    let (patch, _held) = body.json::<Map<String, Value>>().await?;
    let object = checked(&SessionObject::new(engine), patch.into(), engine).await?;
    call.ask(|reply| Control::Accept(object.into(), reply)).await.map(done)
}

pub async fn reject(
    state: web::Data<State>,
    id: web::Path<String>,
    credential: web::ReqData<Credential>,
    body: Body,
) -> Result<HttpResponse, ApiError> {
    let call = state.media.registry.find(&id, &credential)?;
    let (RejectRequest { status_code }, _held) = body.json().await?;
    let status = within("status_code", status_code, REJECTIONS)?.unwrap_or(DECLINE);
    call.ask(|reply| Control::Reject(status as u16, reply)).await.map(done)
}

pub async fn refer(
    state: web::Data<State>,
    id: web::Path<String>,
    credential: web::ReqData<Credential>,
    body: Body,
) -> Result<HttpResponse, ApiError> {
    let call = state.media.registry.find(&id, &credential)?;
    let (ReferRequest { target_uri }, _held) = body.json().await?;
    let target = target_uri.ok_or_else(|| ApiError::missing("target_uri"))?;
    let target = target.parse().map_err(|cause| ApiError::invalid("target_uri", cause))?;
    call.ask(|reply| Control::Refer(target, reply)).await.map(done)
}

pub async fn hang_up(
    state: web::Data<State>,
    id: web::Path<String>,
    credential: web::ReqData<Credential>,
) -> Result<HttpResponse, ApiError> {
    state.media.registry.find(&id, &credential)?.ask(Control::HangUp).await.map(done)
}

fn done((): ()) -> HttpResponse {
    HttpResponse::Ok().finish()
}
