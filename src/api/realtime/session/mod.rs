//! The Realtime session object: its defaults, its deep merge, and what it means to a Session actor.

pub mod format;
mod turn_detection;

use std::sync::Arc;

use antiphon_actors::AudioFormat;
use antiphon_actors::ingest::InputSettings;
use antiphon_actors::session::{ReplySettings, Settings, fresh_id};
use antiphon_actors::talker::VoiceSettings;
use antiphon_actors::thinker::{Overflow, Sampling, Tool, Tools};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::format::Format;
use self::turn_detection::TurnDetection;
use super::dialect;
use crate::api::error::ApiError;
use crate::api::request::{typed, within};
use crate::api::tools;
use crate::api::transcriptions::spelling_hints;
use crate::engine::Engine;
use antiphon_config::Limits;

/// The keys that `null` switches off. Elsewhere it means "not given".
const NULLABLE: [&str; 4] = ["turn_detection", "transcription", "language", "idle_timeout_ms"];
/// OpenAI's names for the models that transcribe while the caller speaks.
const LIVE_TRANSCRIBERS: [&str; 2] = ["gpt-live-transcribe", "gpt-realtime-whisper"];

const OTHER_SETTINGS_BYTES: usize = 4096;

/// Unknown keys are dropped on the way in, so what is echoed is what is in effect.
#[derive(Clone, Deserialize, Serialize)]
pub struct SessionObject {
    #[serde(rename = "type")]
    kind: Kind,
    object: String,
    id: String,
    model: String,
    instructions: String,
    output_modalities: Vec<Modality>,
    max_output_tokens: Value,
    truncation: Value,
    tools: Value,
    tool_choice: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    parallel_tool_calls: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seed: Option<i64>,
    audio: Audio,
    /// Whether the model hears the caller itself, with no recogniser beside it.
    #[serde(skip)]
    is_wordless: bool,
    /// Absent only on the way in.
    #[serde(skip)]
    limits: Option<Limits>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Realtime,
    Transcription,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Modality {
    Audio,
    Text,
}

#[derive(Clone, Deserialize, Serialize)]
struct Audio {
    input: Input,
    output: Output,
}

#[derive(Clone, Deserialize, Serialize)]
struct Input {
    format: Format,
    transcription: Option<Transcription>,
    turn_detection: Option<TurnDetection>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Output {
    format: Format,
    voice: Value,
    speed: f64,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(default)]
struct Transcription {
    model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    language: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    languages: Vec<String>,
    prompt: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    keywords: Vec<String>,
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

fn transcribes_live(model: &str) -> bool {
    LIVE_TRANSCRIBERS.iter().any(|live| model.starts_with(live))
}

impl SessionObject {
    pub fn new(engine: &Engine) -> Self {
        let format = Format::default();
        let is_wordless = engine.stages.processors().takes_audio() && engine.stages.recogniser().is_err();
        let (transcription, turn_detection) =
            ((!is_wordless).then(Transcription::default), Some(TurnDetection::default()));
        Self {
            kind: Kind::Realtime,
            object: "realtime.session".into(),
            id: fresh_id("sess"),
            model: engine.thinker_name(),
            instructions: engine.config.instructions.clone(),
            output_modalities: vec![if engine.stages.processors().can_speak() {
                Modality::Audio
            } else {
                Modality::Text
            }],
            max_output_tokens: "inf".into(),
            truncation: "auto".into(),
            tools: json!([]),
            tool_choice: "auto".into(),
            parallel_tool_calls: None,
            temperature: None,
            seed: None,
            is_wordless,
            limits: Some(engine.config.limits),
            audio: Audio {
                input: Input { format: format.clone(), transcription, turn_detection },
                output: Output { format, voice: "alloy".into(), speed: 1.0 },
            },
        }
    }

    /// This session with `changes` merged in. `place` is their key in the client's event.
    pub fn updated(&self, place: &str, changes: Value) -> Result<Self, ApiError> {
        if !changes.is_object() {
            return Err(ApiError::invalid(place, "expected an object"));
        }
        let (mut merged, changes) = (json!(self), dialect::nested(changes));
        let input = &changes["audio"]["input"];
        // OpenAI's live models detect no turns, so their clients commit without switching detection off.
        let commits_itself = input["transcription"]["model"].as_str().is_some_and(transcribes_live)
            && input.get("turn_detection").is_none();
        merge(&mut merged, changes);
        let mut updated = Self {
            id: self.id.clone(),
            object: self.object.clone(),
            is_wordless: self.is_wordless,
            limits: self.limits,
            ..typed(place, merged)?
        };
        if let Some(limits) = &self.limits {
            updated.tools = tools::offered("tools", updated.tools, limits)?.iter().map(wire_tool).collect();
            updated.check_size(place, limits)?;
        }
        if commits_itself && updated.only_transcribes() {
            updated.audio.input.turn_detection = None;
        }
        // Clients ask for transcripts by default, so that cannot be an error.
        updated.audio.input.transcription.take_if(|_| self.is_wordless);
        updated.audio.input.format.tidy();
        updated.audio.output.format.tidy();
        updated.audio.input.turn_detection.iter_mut().for_each(TurnDetection::tidy);
        Ok(updated)
    }

    /// It is sent back whole at each update, so a short event must not be able to cause a huge one.
    fn check_size(
        &self,
        place: &str,
        &Limits { text_bytes, schema_bytes, .. }: &Limits,
    ) -> Result<(), ApiError> {
        if self.instructions.len() > text_bytes {
            let param = format!("{place}.instructions");
            return Err(
                ApiError::over_size("the text of the instructions", text_bytes, "text_bytes").at(&param)
            );
        }
        let most = 3 * text_bytes + schema_bytes + OTHER_SETTINGS_BYTES;
        match json!(self).to_string().len() > most {
            true => Err(ApiError::over_size("the session", most, "text_bytes").at(place)),
            false => Ok(()),
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn wants_transcripts(&self) -> bool {
        self.only_transcribes() || self.audio.input.transcription.is_some()
    }

    /// A turn that could not be transcribed is worth an event even unasked, unless its reply needs no words.
    pub fn minds_lost_transcripts(&self) -> bool {
        self.wants_transcripts() || !self.is_wordless
    }

    pub fn only_transcribes(&self) -> bool {
        self.kind == Kind::Transcription
    }

    pub fn input_format(&self) -> Result<AudioFormat, ApiError> {
        self.audio.input.format.checked("audio.input.format")
    }

    pub fn output_format(&self) -> Result<AudioFormat, ApiError> {
        self.audio.output.format.checked("audio.output.format")
    }

    /// The fields of a response that report the settings it was made with.
    pub fn response_fields(&self) -> Value {
        let Output { format, voice, .. } = &self.audio.output;
        json!({
            "conversation_id": self.id.replacen("sess", "conv", 1),
            "max_output_tokens": self.max_output_tokens,
            "audio": {"output": {"format": format, "voice": voice.get("id").unwrap_or(voice)}},
            "metadata": null,
        })
    }

    pub fn settings(&self, engine: &Engine) -> Result<Settings, ApiError> {
        let Transcription { model, language, languages, prompt, keywords } =
            self.audio.input.transcription.clone().unwrap_or_default();
        let hints = engine
            .stages
            .processors()
            .asr
            .as_ref()
            .map(|asr| spelling_hints(&**asr, (language, languages), (&prompt, &keywords)));
        let detection = self.audio.input.turn_detection.as_ref();
        let conversing = detection.filter(|_| !self.only_transcribes());
        Ok(Settings {
            input: InputSettings {
                format: self.input_format()?,
                turns: detection.map(TurnDetection::rules).transpose()?,
                interim_transcripts: self.only_transcribes() || transcribes_live(&model),
            },
            answer_turns: conversing.is_some_and(|detection| detection.create_response),
            interruptible: conversing.is_some_and(|detection| detection.interrupt_response),
            idle_timeout: conversing.and_then(TurnDetection::idle_timeout),
            hints: Arc::new(hints.transpose()?.unwrap_or_default()),
            reply: self.reply_settings(engine)?,
        })
    }

    /// Also compiles the tools, which is slow.
    pub async fn checked_settings(&self, engine: &Engine) -> Result<Settings, ApiError> {
        let settings = self.settings(engine)?;
        let checked = engine.stages.check_tools(Arc::clone(&settings.reply.tools.offered)).await;
        checked.map(|()| settings).map_err(|failure| ApiError::from(failure).at("session.tools"))
    }

    pub fn reply_settings(&self, engine: &Engine) -> Result<ReplySettings, ApiError> {
        self.output_format()?;
        within("audio.output.speed", Some(self.audio.output.speed), 0.25..=1.5)?;
        let max_tokens = match self.max_output_tokens.as_u64() {
            Some(tokens @ 1..) => usize::try_from(tokens).ok(),
            _ if self.max_output_tokens == "inf" => None,
            _ => {
                return Err(ApiError::invalid(
                    "max_output_tokens",
                    "expected a positive whole number or \"inf\"",
                ));
            }
        };
        let (temperature, seed) =
            (within("temperature", self.temperature, 0.0..=2.0)?, self.seed.map(i64::cast_unsigned));
        let voice = VoiceSettings {
            voice: crate::api::voices::find(engine, "audio.output.voice", &self.audio.output.voice)?,
            speed: self.audio.output.speed as f32,
            greedy: temperature == Some(0.0),
            seed,
        };
        let voice = self.output_modalities.contains(&Modality::Audio).then_some(voice);
        let checked = voice.as_ref().map_or(Ok(()), |voice| engine.stages.check_voice(voice));
        checked.map_err(|failure| ApiError::from(failure).at("audio.output"))?;
        Ok(ReplySettings {
            instructions: self.instructions.clone(),
            tools: Tools {
                offered: tools::offered("tools", self.tools.clone(), &engine.config.limits)?,
                choice: tools::choice("tool_choice", self.tool_choice.clone())?,
                single_tool_call: self.parallel_tool_calls == Some(false),
            },
            sampling: Sampling {
                temperature: temperature.map_or(engine.sampling.temperature, |given| given as f32),
                seed,
                ..engine.sampling
            },
            max_tokens,
            overflow: if self.truncation == "disabled" { Overflow::Refuse } else { Overflow::DropOldest },
            voice,
        })
    }
}

fn wire_tool(Tool { name, description, parameters }: &Tool) -> Value {
    let parameters = parameters.parse::<Value>().unwrap_or_default();
    json!({"type": "function", "name": name, "description": description, "parameters": parameters})
}

fn merge(base: &mut Value, changes: Value) {
    let Value::Object(changes) = changes else { return *base = changes };
    if !base.is_object() {
        *base = json!({});
    }
    for (key, change) in
        changes.into_iter().filter(|(key, change)| !change.is_null() || NULLABLE.contains(&&**key))
    {
        merge(&mut base[key], change);
    }
}
