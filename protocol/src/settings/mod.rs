//! The session object: the settings that a client sees and updates, and their defaults.
//!
//! Unknown keys are dropped on the way in, so what is echoed is what is in effect. serde's error messages quote the
//! names of these structs, so renaming one changes the wire.

pub(crate) mod format;
mod patch;
mod resolve;
mod turn_detection;
mod vocabulary;

use std::num::NonZeroU64;

use antiphon_actors::AudioFormat;
use antiphon_actors::session::fresh_id;
use antiphon_actors::talker::Speaker;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

pub use self::format::Format;
pub use self::patch::SessionPatch;
use self::turn_detection::TurnDetection;
pub(crate) use self::vocabulary::spoken_enums;
use crate::Error;
use crate::engine::EngineClient;
use crate::response::ResponseAudioOutput;
use crate::tools::ToolSet;

/// OpenAI's names for the models that transcribe while the user speaks.
const STREAMING_ASR_MODELS: [&str; 2] = ["gpt-live-transcribe", "gpt-realtime-whisper"];

/// A field that is a `Value` has several shapes, and is echoed just as the client sent it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct SessionObject {
    #[serde(rename = "type")]
    kind: Kind,
    object: String,
    id: String,
    model: String,
    instructions: String,
    output_modalities: Vec<Modality>,
    max_output_tokens: MaxTokens,
    /// Anything but `"disabled"` drops the oldest items when the context is full.
    truncation: Value,
    /// Read by [`tools::offered`](crate::tools::offered), which also takes the chat route's shape.
    #[serde(skip_deserializing)]
    tools: ToolSet,
    /// A mode, or an object that names a function.
    tool_choice: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    parallel_tool_calls: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seed: Option<i64>,
    audio: Audio,
    #[serde(skip)]
    track: Option<Track>,
    /// The stored voice that it names. A call holds that until it names another, even if the voice is deleted.
    #[serde(skip)]
    loaded_voice: Option<Speaker>,
}

/// The sample rates of a WebRTC or SIP call's audio. The session's own formats then apply only to audio in items.
#[derive(Clone, Copy, Debug)]
pub struct Track {
    pub input_rate: u32,
    pub output_rate: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Realtime,
    Transcription,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Modality {
    Audio,
    Text,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(from = "Value", into = "Value")]
pub enum MaxTokens {
    Limit(NonZeroU64),
    Infinite,
    /// It is refused along with the values that are out of range, so it is never in effect.
    Invalid(Value),
}

impl From<Value> for MaxTokens {
    fn from(value: Value) -> Self {
        match value.as_u64().and_then(NonZeroU64::new) {
            Some(tokens) => Self::Limit(tokens),
            None if value == "inf" => Self::Infinite,
            None => Self::Invalid(value),
        }
    }
}

impl From<MaxTokens> for Value {
    fn from(max_tokens: MaxTokens) -> Self {
        match max_tokens {
            MaxTokens::Limit(tokens) => tokens.get().into(),
            MaxTokens::Infinite => "inf".into(),
            MaxTokens::Invalid(value) => value,
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Audio {
    input: Input,
    output: Output,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Input {
    format: Format,
    transcription: Option<Transcription>,
    turn_detection: Option<TurnDetection>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "if_known")]
    noise_reduction: Option<NoiseReduction>,
}

/// Both have the same effect.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum NoiseReduction {
    NearField,
    FarField,
}

/// Any other value is dropped, as an unknown key is.
fn if_known<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<NoiseReduction>, D::Error> {
    Ok(NoiseReduction::deserialize(Value::deserialize(deserializer)?).ok())
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Output {
    format: Format,
    /// A name or `{"id": name}`. Anything else means the default voice.
    voice: Value,
    speed: f64,
}

impl Output {
    fn voice_id(&self) -> &Value {
        self.voice.get("id").unwrap_or(&self.voice)
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct Transcription {
    pub model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub languages: Vec<String>,
    pub prompt: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keywords: Vec<String>,
}

impl Default for Transcription {
    fn default() -> Self {
        Self {
            model: "whisper-1".into(),
            language: None,
            languages: Vec::new(),
            prompt: String::new(),
            keywords: Vec::new(),
        }
    }
}

fn is_streaming_asr(model: &str) -> bool {
    STREAMING_ASR_MODELS.iter().any(|name| model.starts_with(name))
}

impl SessionObject {
    pub fn new(engine: &impl EngineClient) -> Self {
        if let Some(session) = engine.default_session() {
            return Self { id: fresh_id("sess"), model: engine.model_name(), ..session.clone() };
        }
        let capabilities = engine.capabilities();
        let input = Input {
            format: Format::default(),
            transcription: (!capabilities.skips_asr()).then(Transcription::default),
            turn_detection: Some(TurnDetection::default()),
            noise_reduction: None,
        };
        let output = Output { format: Format::default(), voice: engine.default_voice().into(), speed: 1.0 };
        Self {
            kind: Kind::Realtime,
            object: "realtime.session".into(),
            id: fresh_id("sess"),
            model: engine.model_name(),
            instructions: engine.default_instructions().to_owned(),
            output_modalities: vec![if capabilities.has_talker { Modality::Audio } else { Modality::Text }],
            max_output_tokens: MaxTokens::Infinite,
            truncation: "auto".into(),
            tools: ToolSet::default(),
            tool_choice: "auto".into(),
            parallel_tool_calls: None,
            temperature: None,
            seed: None,
            audio: Audio { input, output },
            track: None,
            loaded_voice: None,
        }
    }

    #[must_use]
    pub fn on(self, track: Option<Track>) -> Self {
        Self { track, ..self }
    }

    pub(crate) fn track(&self) -> Option<Track> {
        self.track
    }

    pub(crate) fn is_interruptible(&self) -> bool {
        let detection = self.audio.input.turn_detection.as_ref();
        !self.is_transcription_only() && detection.is_some_and(|detection| detection.interrupt_response)
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn voice_name(&self) -> &str {
        self.audio.output.voice_id().as_str().unwrap_or_default()
    }

    pub(crate) fn is_transcription_only(&self) -> bool {
        self.kind == Kind::Transcription
    }

    pub(crate) fn wants_transcripts(&self) -> bool {
        self.is_transcription_only() || self.audio.input.transcription.is_some()
    }

    pub(crate) fn input_format(&self) -> Result<AudioFormat, Error> {
        self.audio.input.format.checked("audio.input.format")
    }

    pub(crate) fn output_format(&self) -> Result<AudioFormat, Error> {
        let format = self.audio.output.format.checked("audio.output.format")?;
        Ok(self.track.map_or(format, |track| AudioFormat::Pcm16 { rate: track.output_rate }))
    }

    pub(crate) fn max_output_tokens(&self) -> &MaxTokens {
        &self.max_output_tokens
    }

    pub(crate) fn response_audio(&self) -> ResponseAudioOutput {
        let output = &self.audio.output;
        ResponseAudioOutput { format: output.format.clone(), voice: output.voice_id().clone() }
    }
}
