//! `POST /v1/audio/voices` and `DELETE /v1/audio/voices/{voice_id}`. Each reply has OpenAI's fields and vllm-omni's.

use actix_web::web::{Data, Json, Path};
use actix_web::{HttpMessage, HttpRequest};
use antiphon_actors::talker::{Speaker, VoiceSettings};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fields::{self, MAX_TEXT_CHARACTERS};
use super::{cloning_of, not_found};
use crate::api::State;
use crate::api::body::Body;
use crate::api::error::ApiError;
use crate::api::openapi::schema::literal;
use crate::cloning::{MAX_SAMPLE_SECONDS, StoredVoice, VOICES, VoiceRecord};
use crate::engine::Engine;

const SAMPLE: &str = "audio_sample";

literal!(VoiceObject = "audio.voice");
literal!(DeletedObject = "audio.voice.deleted");
literal!(FromSample = "audio_sample");

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct VoiceRequest {
    /// One speaker, with at least 1 s of speech, in up to 30 s and 10 MiB.
    #[serde(skip)]
    #[schemars(!skip, with = "String", extend("format" = "binary"))]
    audio_sample: Vec<u8>,
    /// It may not be a built-in voice's. The newest voice with a name is the one that it means.
    #[schemars(with = "String")]
    name: Option<String>,
    /// The id of a consent record, or any note that does not start with `cons_`.
    #[schemars(with = "String")]
    consent: Option<String>,
    #[serde(rename = "type")]
    #[schemars(with = "Option<FromSample>")]
    kind: Option<String>,
    /// What the sample says. With it, the speech route clones in context.
    ref_text: Option<String>,
    /// It is only kept and listed.
    speaker_description: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct CreatedVoice {
    id: String,
    object: VoiceObject,
    name: String,
    /// In Unix seconds.
    created_at: i64,
    #[serde(rename = "type")]
    kind: FromSample,
    success: bool,
    voice: UploadedVoice,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct UploadedVoice {
    id: String,
    name: String,
    consent: String,
    /// In Unix seconds.
    created_at: i64,
    mime_type: String,
    file_size: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    ref_text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    speaker_description: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct DeletedVoice {
    id: String,
    object: DeletedObject,
    deleted: bool,
    success: bool,
    message: String,
}

impl From<&StoredVoice> for UploadedVoice {
    fn from(voice: &StoredVoice) -> Self {
        let VoiceRecord { name, created_at, consent, transcript, description, media_type, sample_bytes } =
            voice.record.clone();
        Self {
            id: voice.id.clone(),
            name,
            consent,
            created_at,
            mime_type: media_type,
            file_size: sample_bytes,
            ref_text: transcript,
            speaker_description: description,
        }
    }
}

impl VoiceRequest {
    /// The voice's record and its sample, which is still to be checked.
    fn validate(self, engine: &Engine, media_type: String) -> Result<(VoiceRecord, Vec<u8>), ApiError> {
        let record = VoiceRecord {
            name: fields::label("name", self.name)?,
            created_at: jiff::Timestamp::now().as_second(),
            consent: fields::label("consent", self.consent)?,
            transcript: fields::text("ref_text", self.ref_text, MAX_TEXT_CHARACTERS)?,
            description: fields::text("speaker_description", self.speaker_description, MAX_TEXT_CHARACTERS)?,
            media_type,
            sample_bytes: self.audio_sample.len(),
        };
        if engine.voices.knows(&record.name) {
            let cause =
                format_args!("{:?} is a built-in voice, or one that the server's settings name", record.name);
            return Err(ApiError::invalid("name", cause));
        }
        if VOICES.is_id(&record.name.to_lowercase()) {
            return Err(ApiError::invalid("name", "it could be taken for a voice's id"));
        }
        if engine.config.cloning.require_consent && !record.rests_on_a_record() {
            let cause = "it must be an id from /v1/audio/voice_consents (cloning.require_consent)";
            return Err(ApiError::invalid("consent", cause));
        }
        Ok((record, self.audio_sample))
    }
}

pub async fn create(
    state: Data<State>,
    request: HttpRequest,
    body: Body,
) -> Result<Json<CreatedVoice>, ApiError> {
    let engine = state.engine()?;
    let cloning = cloning_of(engine)?;
    let not_from_a_sample =
        || ApiError::unsupported("type", "voices from a prompt: send a form with an audio_sample");
    if request.content_type().eq_ignore_ascii_case("application/json") {
        return Err(not_from_a_sample());
    }
    let (mut form, _held) = fields::read_form(&request, body, SAMPLE).await?;
    let (media_type, sample) = (form.media_type(SAMPLE), form.take(SAMPLE));
    let given = VoiceRequest::deserialize(form).map_err(ApiError::internal)?;
    if given.kind.as_deref().is_some_and(|kind| kind != SAMPLE) {
        return Err(not_from_a_sample());
    }
    let given = VoiceRequest { audio_sample: sample.ok_or_else(|| ApiError::missing(SAMPLE))?, ..given };
    let (record, sample) = given.validate(engine, media_type)?;
    let record = cloning.with_store(move |store| store.check_voice(&record).map(|()| record)).await?;

    let sample = fields::recording(engine, SAMPLE, sample, MAX_SAMPLE_SECONDS).await?;
    let cloned = cloning.encoder.encode(sample.clone(), record.transcript.clone()).await?;
    let settings = VoiceSettings { voice: Speaker::Cloned(cloned.clone()), ..VoiceSettings::default() };
    engine.stages.check_voice(&settings)?;
    let voice = cloning.add(record, sample, cloned).await?;
    Ok(Json(CreatedVoice {
        id: voice.id.clone(),
        object: VoiceObject,
        name: voice.record.name.clone(),
        created_at: voice.record.created_at,
        kind: FromSample,
        success: true,
        voice: UploadedVoice::from(&voice),
    }))
}

pub async fn delete(state: Data<State>, name: Path<String>) -> Result<Json<DeletedVoice>, ApiError> {
    let (engine, wanted) = (state.engine()?, name.clone());
    match cloning_of(engine)?.with_store(move |store| store.delete_voice(&wanted)).await? {
        Some(id) => {
            let message = format!("the voice {:?} is deleted", *name);
            Ok(Json(DeletedVoice { id, object: DeletedObject, deleted: true, success: true, message }))
        }
        None if engine.voices.knows(&name) => {
            Err(ApiError::invalid("voice_id", format_args!("{:?} is a built-in voice or an alias", *name)))
        }
        None => Err(not_found("voice_not_found", "cloned voice", &name)),
    }
}
