//! A chat request, and what it asks of the stages.

use antiphon_actors::talker::VoiceSettings;
use antiphon_actors::thinker::{Sampling, Think, ToolChoice, Tools};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::TranscriptCache;
use super::messages::{Messages, WireMessage};
use crate::api::error::ApiError;
use crate::api::request::within;
use crate::api::{speech, tools, voices};
use crate::engine::Engine;
use antiphon_audio::Container;

const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 256;

#[derive(Deserialize)]
pub struct Request {
    messages: Vec<WireMessage>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    max_tokens: Option<usize>,
    max_completion_tokens: Option<usize>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    frequency_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    seed: Option<i64>,
    stop: Option<Stop>,
    #[serde(default)]
    tools: Value,
    #[serde(default)]
    tool_choice: Value,
    parallel_tool_calls: Option<bool>,
    response_format: Option<ResponseFormat>,
    modalities: Option<Vec<String>>,
    audio: Option<AudioOutput>,
    // These three are vLLM's additions.
    top_k: Option<i64>,
    repetition_penalty: Option<f32>,
    ignore_eos: Option<bool>,
    #[serde(flatten)]
    rest: Value,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ResponseFormat {
    Text,
    JsonObject,
    JsonSchema { json_schema: NamedSchema },
}

#[derive(Deserialize)]
struct NamedSchema {
    #[serde(default)]
    schema: Map<String, Value>,
}

#[derive(Default, Deserialize)]
struct AudioOutput {
    #[serde(default)]
    voice: Value,
    format: Option<String>,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Stop {
    One(String),
    Several(Vec<String>),
}

/// A request that has been checked.
pub struct ValidatedRequest {
    pub messages: Messages,
    /// Without its messages, whose recordings are still to be heard.
    pub think: Think,
    pub speech: Option<(VoiceSettings, Container)>,
    pub streamed: bool,
    pub include_usage: bool,
}

impl Request {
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

    fn speech(&mut self, engine: &Engine) -> Result<Option<(VoiceSettings, Container)>, ApiError> {
        let modalities = self.modalities.take().unwrap_or_default();
        if let Some(other) = modalities.iter().find(|&kind| kind != "text" && kind != "audio") {
            return Err(ApiError::unsupported("modalities", format_args!("{other:?} output")));
        }
        if modalities.iter().all(|kind| kind == "text") {
            return Ok(None);
        }
        let AudioOutput { voice, format } = self.audio.take().unwrap_or_default();
        let usual = if self.stream == Some(true) { "pcm16" } else { "wav" };
        let settings = VoiceSettings {
            voice: voices::find(engine, "audio.voice", &voice)?,
            greedy: self.temperature == Some(0.0),
            seed: self.seed.map(i64::cast_unsigned),
            ..VoiceSettings::default()
        };
        Ok(Some((settings, speech::container("audio.format", format.as_deref().unwrap_or(usual))?)))
    }

    pub fn validate(
        mut self,
        engine: &Engine,
        transcripts: &TranscriptCache,
    ) -> Result<ValidatedRequest, ApiError> {
        self.refuse_unsupported()?;
        let (speech, default) = (self.speech(engine)?, engine.sampling);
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
            temperature: within("temperature", self.temperature, 0.0..=2.0)?.unwrap_or(default.temperature),
            top_k: self.top_k.map_or(default.top_k, |k| k.try_into().unwrap_or(0)),
            top_p: within("top_p", self.top_p, 0.0..=1.0)?.unwrap_or(default.top_p),
            repetition_penalty: within("repetition_penalty", self.repetition_penalty, 0.1..=10.0)?
                .unwrap_or(default.repetition_penalty),
            frequency_penalty: within("frequency_penalty", self.frequency_penalty, -2.0..=2.0)?
                .unwrap_or(0.0),
            presence_penalty: within("presence_penalty", self.presence_penalty, -2.0..=2.0)?.unwrap_or(0.0),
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
