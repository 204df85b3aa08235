//! `GET /v1/audio/voices`, and the `voice` of other requests.

use actix_web::HttpResponse;
use actix_web::web::{Data, Json};
use antiphon_actors::talker::Speaker;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::State;
use super::error::ApiError;
use crate::engine::Engine;

/// A listed name or alias, or a blend such as `a(2)+b`. With one voice loaded, any name means it.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Voice {
    Name(String),
    Object { id: String },
}

#[derive(Serialize, JsonSchema)]
pub struct Voices {
    // The names alone, as vllm-omni lists them.
    voices: Vec<String>,
    /// Null on a server without a talker.
    default: Option<String>,
    data: Vec<VoiceDetails>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct VoiceDetails {
    name: String,
    /// A tag such as `en-US`.
    language: String,
    aliases: Vec<String>,
}

/// Anything that is not a [`Voice`] means the default.
pub fn find(engine: &Engine, param: &str, voice: &Value) -> Result<Speaker, ApiError> {
    let name = match Voice::deserialize(voice) {
        Ok(Voice::Name(name) | Voice::Object { id: name }) => name,
        Err(_) => String::new(),
    };
    engine.voices.find(&name).map_err(|unknown| ApiError::invalid(param, unknown))
}

pub fn cloning_refusal() -> ApiError {
    ApiError::bad_request("unsupported_value", "this server does not support voice cloning")
}

/// OpenAI's routes for making a voice from a recording.
pub async fn create() -> Result<HttpResponse, ApiError> {
    Err(cloning_refusal())
}

pub async fn list(state: Data<State>) -> Result<Json<Voices>, ApiError> {
    let voices = &state.engine()?.voices;
    let details = voices.list().map(|(name, language, aliases)| VoiceDetails {
        name: name.to_owned(),
        language: language.to_owned(),
        aliases: aliases.into_iter().map(str::to_owned).collect(),
    });
    Ok(Json(Voices {
        voices: voices.list().map(|(name, ..)| name.to_owned()).collect(),
        default: voices.default_name().map(str::to_owned),
        data: details.collect(),
    }))
}
