//! vllm-omni's fields in a speech request, which clone a voice for that request alone.

use std::sync::Arc;

use antiphon_actors::talker::{ClonedVoice, Speaker};
use serde_json::Value;

use super::fields::{self, MAX_TEXT_CHARACTERS};
use super::{cloning_of, name_of};
use crate::api::error::ApiError;
use crate::api::media::base64_file;
use crate::api::upload::FOR_REQUESTS;
use crate::cloning::{Cloning, MAX_SAMPLE_SECONDS};
use crate::engine::Engine;

pub struct Reference {
    pub audio: Option<String>,
    pub transcript: Option<String>,
    pub embedding: Option<Vec<f32>>,
    pub embedding_only: bool,
    pub task: Option<String>,
}

impl Reference {
    /// A recording or an embedding takes the place of the request's `voice`.
    pub async fn speaker(self, engine: &Engine, voice: &Value) -> Result<Speaker, ApiError> {
        // Without cloning, the other fields are ignored as any unknown one is.
        if engine.cloning.is_none() && self.audio.is_none() && self.embedding.is_none() {
            return Ok(engine.speaker("voice", &name_of(voice), None).await?);
        }
        let task = self.task.as_deref().unwrap_or_default();
        if !["", "Base", "CustomVoice"].contains(&task) {
            return Err(ApiError::unsupported(
                "task_type",
                format_args!("{task:?}: use Base or CustomVoice"),
            ));
        }
        let transcript = fields::text("ref_text", self.transcript, MAX_TEXT_CHARACTERS)?;
        let transcript = transcript.filter(|_| !self.embedding_only);
        let cloning_for = |param| match cloning_of(engine).map_err(|error| error.at(param))? {
            _ if task == "CustomVoice" => {
                Err(ApiError::invalid("task_type", format_args!("{param} needs Base")))
            }
            _ if engine.config.cloning.require_consent => {
                let what = "cloning without a consent record (cloning.require_consent)";
                Err(ApiError::unsupported(param, what))
            }
            cloning => Ok(cloning),
        };
        let speaker = match (self.audio.filter(|url| !url.is_empty()), self.embedding) {
            (Some(_), Some(_)) => {
                return Err(ApiError::invalid("speaker_embedding", "send it or ref_audio, not both"));
            }
            (Some(url), None) => from_recording(engine, cloning_for("ref_audio")?, url, transcript).await?,
            (None, Some(embedding)) => from_embedding(cloning_for("speaker_embedding")?, embedding)?,
            (None, None) => {
                let wants_a_clone = task == "Base" || transcript.is_some();
                let speaker = engine.speaker("voice", &name_of(voice), transcript).await?;
                if wants_a_clone && !matches!(speaker, Speaker::Cloned(_)) {
                    return Err(ApiError::missing("ref_audio"));
                }
                speaker
            }
        };
        Ok(if self.embedding_only { speaker.without_context() } else { speaker })
    }
}

async fn from_recording(
    engine: &Engine,
    cloning: &Cloning,
    url: String,
    transcript: Option<String>,
) -> Result<Speaker, ApiError> {
    if !url.starts_with("data:") {
        return Err(ApiError::unsupported("ref_audio", "fetching recordings: send a base64 data URL"));
    }
    let not_base64 =
        |error| ApiError::bad_request("invalid_audio", format!("the recording is not base64: {error}"));
    let file = FOR_REQUESTS.run(move |_| base64_file(&url).map_err(not_base64)).await;
    let file = file.map_err(|error| error.at("ref_audio"))?;
    let sample = fields::recording(engine, "ref_audio", file, MAX_SAMPLE_SECONDS).await?;
    Ok(Speaker::Cloned(cloning.encoder.encode(sample, transcript).await?))
}

fn from_embedding(cloning: &Cloning, embedding: Vec<f32>) -> Result<Speaker, ApiError> {
    let len = cloning.encoder.embedding_len;
    if embedding.len() != len || !embedding.iter().all(|value| value.is_finite()) {
        return Err(ApiError::invalid(
            "speaker_embedding",
            format_args!("this talker takes {len} finite numbers"),
        ));
    }
    Ok(Speaker::Cloned(Arc::new(ClonedVoice { embedding, context: None })))
}
