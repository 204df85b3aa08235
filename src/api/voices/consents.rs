//! `/v1/audio/voice_consents`: the recordings in which people agree to have their voices cloned.

use std::io;
use std::ops::RangeInclusive;

use actix_web::HttpRequest;
use actix_web::web::{Data, Json, Path, Query};
use antiphon_protocol::json::within;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{cloning_of, fields, not_found};
use crate::api::State;
use crate::api::body::Body;
use crate::api::error::ApiError;
use crate::api::openapi::schema::literal;
use crate::cloning::{CONSENTS, ConsentRecord, Stored};

const RECORDING: &str = "recording";
const MAX_SECONDS: u32 = 120;
const PAGE_SIZES: RangeInclusive<usize> = 1..=100;
const DEFAULT_PAGE_SIZE: usize = 20;

literal!(ConsentObject = "audio.voice_consent");
literal!(ListObject = "list");

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct ConsentRequest {
    /// At least 1 s of speech, in up to 120 s and 10 MiB. Neither its words nor its speaker are checked.
    #[serde(skip)]
    #[schemars(!skip, rename = "recording", with = "String", extend("format" = "binary"))]
    _recording: (),
    #[schemars(with = "String")]
    name: Option<String>,
    /// A tag such as `en-US`.
    #[schemars(with = "String")]
    language: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct ConsentUpdate {
    #[schemars(with = "String")]
    name: Option<String>,
}

#[derive(Deserialize)]
struct Page {
    after: Option<String>,
    limit: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct VoiceConsent {
    id: String,
    object: ConsentObject,
    name: String,
    language: String,
    /// In Unix seconds.
    created_at: i64,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct ConsentList {
    object: ListObject,
    data: Vec<VoiceConsent>,
    first_id: Option<String>,
    last_id: Option<String>,
    has_more: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct DeletedConsent {
    id: String,
    object: ConsentObject,
    deleted: bool,
}

impl From<Stored<ConsentRecord>> for VoiceConsent {
    fn from(
        Stored { id, record: ConsentRecord { name, created_at, language } }: Stored<ConsentRecord>,
    ) -> Self {
        Self { id, object: ConsentObject, name, language, created_at }
    }
}

pub async fn create(
    state: Data<State>,
    request: HttpRequest,
    body: Body,
) -> Result<Json<VoiceConsent>, ApiError> {
    let engine = state.engine()?;
    let cloning = cloning_of(engine)?;
    let (mut form, _held) = fields::read_form(&request, body, RECORDING).await?;
    let recording = form.take(RECORDING).ok_or_else(|| ApiError::missing(RECORDING))?;
    let given = ConsentRequest::deserialize(form).map_err(ApiError::internal)?;
    let record = ConsentRecord {
        name: fields::label("name", given.name)?,
        created_at: jiff::Timestamp::now().as_second(),
        language: fields::label("language", given.language)?,
    };
    let is_subtag =
        |part: &str| (1..=8).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if !record.language.split(['-', '_']).all(is_subtag) {
        return Err(ApiError::invalid("language", "expected a tag such as en-US"));
    }
    let recording = fields::recording(engine, RECORDING, recording, MAX_SECONDS).await?;
    Ok(Json(cloning.with_store(move |store| store.add_consent(record, &recording)).await?.into()))
}

pub async fn list(state: Data<State>, request: HttpRequest) -> Result<Json<ConsentList>, ApiError> {
    let cloning = cloning_of(state.engine()?)?;
    let page = Query::from_query(request.query_string());
    let Query(Page { after, limit }) =
        page.map_err(|error| ApiError::bad_request("invalid_value", error.to_string()))?;
    let limit =
        limit.map(|limit| limit.parse()).transpose().map_err(|error| ApiError::invalid("limit", error))?;
    let limit = within("limit", limit, PAGE_SIZES)?.unwrap_or(DEFAULT_PAGE_SIZE);
    let after = after.filter(|after| !after.is_empty());
    if after.as_ref().is_some_and(|after| !CONSENTS.is_id(after)) {
        return Err(ApiError::invalid("after", "expected a consent's id"));
    }
    let consents = cloning.with_store(move |store| store.consents(after.as_deref(), limit + 1)).await?;
    let has_more = consents.len() > limit;
    let data: Vec<_> = consents.into_iter().take(limit).map(VoiceConsent::from).collect();
    let [first_id, last_id] = [data.first(), data.last()].map(|end| end.map(|consent| consent.id.clone()));
    Ok(Json(ConsentList { object: ListObject, data, first_id, last_id, has_more }))
}

pub async fn get(state: Data<State>, id: Path<String>) -> Result<Json<VoiceConsent>, ApiError> {
    let (cloning, wanted) = (cloning_of(state.engine()?)?, id.clone());
    let consent = cloning.with_store(move |store| io::Result::Ok(store.consent(&wanted))).await?;
    Ok(Json(consent.ok_or_else(|| no_consent(&id))?.into()))
}

pub async fn update(
    state: Data<State>,
    id: Path<String>,
    body: Body,
) -> Result<Json<VoiceConsent>, ApiError> {
    let (cloning, wanted) = (cloning_of(state.engine()?)?, id.clone());
    let name = fields::label("name", body.json::<ConsentUpdate>().await?.0.name)?;
    let consent = cloning.with_store(move |store| store.rename_consent(&wanted, name)).await?;
    Ok(Json(consent.ok_or_else(|| no_consent(&id))?.into()))
}

pub async fn delete(state: Data<State>, id: Path<String>) -> Result<Json<DeletedConsent>, ApiError> {
    let (cloning, wanted) = (cloning_of(state.engine()?)?, id.clone());
    if !cloning.with_store(move |store| store.delete_consent(&wanted)).await? {
        return Err(no_consent(&id));
    }
    Ok(Json(DeletedConsent { id: id.into_inner(), object: ConsentObject, deleted: true }))
}

fn no_consent(id: &str) -> ApiError {
    not_found("consent_not_found", "consent", id)
}
