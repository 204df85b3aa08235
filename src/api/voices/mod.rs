//! `GET /v1/audio/voices`, the `voice` of other requests, and the routes that clone voices.

pub mod consents;
mod fields;
mod inline;
pub mod uploads;

use std::collections::HashSet;

use actix_web::http::StatusCode;
use actix_web::web::{Data, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::inline::Reference;
use self::uploads::UploadedVoice;
use super::State;
use super::error::ApiError;
use crate::cloning::{Cloning, Store};
use crate::engine::Engine;

/// BCP 47's tag for a language that is not known.
const UNDETERMINED: &str = "und";

/// A listed name or alias, a blend such as `a(2)+b`, or a cloned voice's id. With only one voice, any name means it.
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
    /// The cloned voices, newest first.
    uploaded_voices: Vec<UploadedVoice>,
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
pub fn name_of(voice: &Value) -> String {
    match Voice::deserialize(voice) {
        Ok(Voice::Name(name) | Voice::Object { id: name }) => name,
        Err(_) => String::new(),
    }
}

pub async fn list(state: Data<State>) -> Result<Json<Voices>, ApiError> {
    let Engine { voices, cloning, .. } = &**state.engine()?;
    let cloned = match cloning {
        Some(cloning) => cloning.with_store(Store::voices).await?,
        None => Vec::new(),
    };
    let mut seen = HashSet::new();
    let names = cloned.iter().map(|voice| &*voice.record.name);
    let names = names.filter(|name| !voices.knows(name) && seen.insert(name.to_lowercase()));
    let all = voices.list().chain(names.map(|name| (name, UNDETERMINED, Vec::new())));
    let details = all.map(|(name, language, aliases)| VoiceDetails {
        name: name.to_owned(),
        language: language.to_owned(),
        aliases: aliases.into_iter().map(str::to_owned).collect(),
    });
    let data: Vec<_> = details.collect();
    Ok(Json(Voices {
        voices: data.iter().map(|voice| voice.name.clone()).collect(),
        default: voices.default_name().map(str::to_owned),
        data,
        uploaded_voices: cloned.iter().map(UploadedVoice::from).collect(),
    }))
}

fn cloning_of(engine: &Engine) -> Result<&Cloning, ApiError> {
    engine.cloning.as_ref().ok_or_else(|| {
        let message = "voice cloning is off: it needs --cloned-voices, and a talker that can clone";
        ApiError::bad_request("unsupported_value", message)
    })
}

fn not_found(code: &'static str, what: &str, name: &str) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, code, format!("there is no {what} {name:?}"))
}
