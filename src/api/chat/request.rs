//! A chat request, and what it asks of the stages.

use std::ops::RangeInclusive;

use antiphon_actors::talker::VoiceSettings;
use antiphon_actors::thinker::{Sampling, Think, ToolChoice, Tools};
use antiphon_audio::Container;
use antiphon_protocol::json::within;
use antiphon_protocol::tools;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::TranscriptCache;
use super::messages::{Messages, WireMessage};
use crate::api::error::ApiError;
use crate::api::openapi::schema::{bounds, variant};
use crate::api::speech::{self, AudioFormat};
use crate::api::voices::{self, Voice};
use crate::engine::Engine;

const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 256;
const TEMPERATURE: RangeInclusive<f32> = 0.0..=2.0;
const TOP_P: RangeInclusive<f32> = 0.0..=1.0;
const PENALTY: RangeInclusive<f32> = -2.0..=2.0;
const REPETITION_PENALTY: RangeInclusive<f32> = 0.1..=10.0;

// Serde's error messages quote the names of the types nested in this, so clients see those names.
#[derive(Deserialize, JsonSchema)]
pub struct ChatRequest {
    #[schemars(length(min = 1))]
    messages: Vec<WireMessage>,
    /// Any name means the loaded model.
    #[serde(rename = "model")]
    #[schemars(with = "Option<String>")]
    _model: Option<IgnoredAny>,
    #[schemars(extend("default" = false))]
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    /// Counts text only.
    #[schemars(range(min = 1))]
    max_completion_tokens: Option<usize>,
    /// The older name of `max_completion_tokens`.
    #[schemars(range(min = 1))]
    max_tokens: Option<usize>,
    /// 0 is greedy, and switches off the voice's noise.
    #[schemars(transform = bounds(TEMPERATURE))]
    temperature: Option<f32>,
    #[schemars(transform = bounds(TOP_P))]
    top_p: Option<f32>,
    #[schemars(transform = bounds(PENALTY))]
    frequency_penalty: Option<f32>,
    #[schemars(transform = bounds(PENALTY))]
    presence_penalty: Option<f32>,
    /// Makes the result repeatable.
    seed: Option<i64>,
    #[schemars(description = format!("Of up to {MAX_STOP_BYTES} bytes each."))]
    stop: Option<Stop>,
    #[serde(default)]
    #[schemars(schema_with = "super::tool_schemas::tools")]
    tools: Value,
    #[serde(default)]
    #[schemars(schema_with = "super::tool_schemas::tool_choice")]
    tool_choice: Value,
    #[schemars(extend("default" = true))]
    parallel_tool_calls: Option<bool>,
    response_format: Option<ResponseFormat>,
    #[schemars(with = "Option<Vec<Modality>>", extend("default" = ["text"]))]
    modalities: Option<Vec<String>>,
    audio: Option<AudioOutput>,
    // These three are vLLM's additions.
    /// 0 or less keeps every token.
    top_k: Option<i64>,
    #[schemars(transform = bounds(REPETITION_PENALTY))]
    repetition_penalty: Option<f32>,
    /// Go on to the token limit.
    ignore_eos: Option<bool>,
    #[serde(flatten)]
    #[schemars(skip)]
    rest: Value,
}

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(inline)]
enum ResponseFormat {
    Text,
    JsonObject,
    JsonSchema { json_schema: NamedSchema },
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
struct NamedSchema {
    #[serde(default)]
    schema: Map<String, Value>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Modality {
    Text,
    Audio,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(inline)]
struct AudioOutput {
    #[serde(default)]
    #[schemars(with = "Voice")]
    voice: Value,
    /// By default `wav`, or `pcm16` in a stream.
    #[schemars(with = "Option<AudioFormat>")]
    format: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
#[schemars(inline)]
enum Stop {
    One(String),
    Several(#[schemars(length(max = MAX_STOPS))] Vec<String>),
}

pub struct ValidatedRequest {
    pub messages: Messages,
    /// Without its messages, whose media are still to be loaded or transcribed.
    pub think: Think,
    pub speech: Option<(SpokenBy, Container)>,
    pub streamed: bool,
    pub include_usage: bool,
}

/// A voice whose name is still to be looked up.
pub struct SpokenBy {
    name: String,
    settings: VoiceSettings,
}

impl SpokenBy {
    pub async fn resolve(self, engine: &Engine) -> Result<VoiceSettings, ApiError> {
        let speaker = engine.speaker("audio.voice", &self.name, None).await?;
        Ok(VoiceSettings { voice: engine.for_replies(speaker), ..self.settings })
    }
}

impl ChatRequest {
    /// Ignoring these would give an answer of the wrong kind.
    fn refuse_unsupported(&self) -> Result<(), ApiError> {
        let rest = &self.rest;
        let asked = [
            ("n", "more than one choice", rest["n"].as_u64().is_some_and(|n| n != 1)),
            (
                "sampling_params_list",
                "vllm-omni's sampling_params_list",
                !rest["sampling_params_list"].is_null(),
            ),
            (
                "mm_processor_kwargs",
                "vllm-omni's mm_processor_kwargs",
                !rest["mm_processor_kwargs"].is_null(),
            ),
            ("logprobs", "log-probabilities", rest["logprobs"] == true),
            (
                "logit_bias",
                "logit biases",
                rest["logit_bias"].as_object().is_some_and(|biases| !biases.is_empty()),
            ),
        ];
        asked
            .into_iter()
            .find(|&(.., asked)| asked)
            .map_or(Ok(()), |(param, what, _)| Err(ApiError::unsupported(param, what)))
    }

    fn speech(&mut self) -> Result<Option<(SpokenBy, Container)>, ApiError> {
        let modality = |name: &String| {
            variant(name).ok_or_else(|| ApiError::unsupported("modalities", format_args!("{name:?} output")))
        };
        let modalities: Vec<Modality> =
            self.modalities.iter().flatten().map(modality).collect::<Result<_, _>>()?;
        if !modalities.contains(&Modality::Audio) {
            return Ok(None);
        }
        let AudioOutput { voice, format } = self.audio.take().unwrap_or_default();
        let default = if self.stream == Some(true) { AudioFormat::Pcm16 } else { AudioFormat::Wav };
        let settings = VoiceSettings {
            repeatable: self.temperature == Some(0.0),
            seed: self.seed.map(i64::cast_unsigned),
            ..VoiceSettings::default()
        };
        let voice = SpokenBy { name: voices::name_of(&voice), settings };
        Ok(Some((voice, speech::container("audio.format", format.as_deref(), default)?)))
    }

    pub fn validate(
        mut self,
        engine: &Engine,
        transcripts: &TranscriptCache,
    ) -> Result<ValidatedRequest, ApiError> {
        self.refuse_unsupported()?;
        let (speech, default) = (self.speech()?, engine.sampling);
        let limits = &engine.config.limits;
        if self.messages.len() > limits.items {
            return Err(ApiError::over_limit("the list", limits.items, "messages", "items").at("messages"));
        }
        let messages = Messages::read(self.messages, transcripts)?;
        let choice = tools::choice("tool_choice", self.tool_choice)?;
        let offered = tools::offered(
            "tools",
            if choice == ToolChoice::None { Value::Null } else { self.tools },
            limits,
        )?;
        let tools = Tools { offered, choice, single_tool_call: self.parallel_tool_calls == Some(false) };
        let schema = match self.response_format {
            None | Some(ResponseFormat::Text) => None,
            Some(ResponseFormat::JsonObject) => Some(json!({"type": "object"}).to_string()),
            Some(ResponseFormat::JsonSchema { json_schema }) => {
                Some(Value::Object(json_schema.schema).to_string())
            }
        };
        tools::check_schemas("response_format", schema.as_ref().map_or(0, String::len), limits)?;
        let stop = match self.stop {
            None => Vec::new(),
            Some(Stop::One(stop)) => vec![stop],
            Some(Stop::Several(stops)) => stops,
        };
        if stop.len() > MAX_STOPS || stop.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
            return Err(ApiError::invalid(
                "stop",
                format_args!("the limit is {MAX_STOPS} strings of {MAX_STOP_BYTES} bytes"),
            ));
        }
        let sampling = Sampling {
            temperature: within("temperature", self.temperature, TEMPERATURE)?.unwrap_or(default.temperature),
            top_k: self.top_k.map_or(default.top_k, |k| k.try_into().unwrap_or(0)),
            top_p: within("top_p", self.top_p, TOP_P)?.unwrap_or(default.top_p),
            repetition_penalty: within("repetition_penalty", self.repetition_penalty, REPETITION_PENALTY)?
                .unwrap_or(default.repetition_penalty),
            frequency_penalty: within("frequency_penalty", self.frequency_penalty, PENALTY)?.unwrap_or(0.0),
            presence_penalty: within("presence_penalty", self.presence_penalty, PENALTY)?.unwrap_or(0.0),
            seed: self.seed.map(i64::cast_unsigned),
        };
        let limit = |param, tokens| within(param, tokens, 1..=u32::MAX as usize);
        let max_tokens = limit("max_completion_tokens", self.max_completion_tokens)?
            .or(limit("max_tokens", self.max_tokens)?);
        let ignore_eos = self.ignore_eos == Some(true);
        Ok(ValidatedRequest {
            messages,
            think: Think { tools, schema, sampling, max_tokens, stop, ignore_eos, ..Think::default() },
            speech,
            streamed: self.stream == Some(true),
            include_usage: self.stream_options.is_some_and(|options| options.include_usage == Some(true)),
        })
    }
}
