//! A request's messages, part by part and in their order.

use std::sync::Arc;

use antiphon_actors::asr::Transcribe;
use antiphon_actors::thinker::{Message, Part, Role, ToolCall, ToolResult};
use antiphon_actors::{OutputSink, Priority};
use antiphon_protocol::content::content_text;
use antiphon_protocol::json::typed;
use schemars::{JsonSchema, Schema, json_schema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::TranscriptCache;
use super::wire::{WireCall, WireFunction};
use crate::api::State;
use crate::api::admission::Reservation;
use crate::api::error::ApiError;
use crate::api::media::{ImageUrl, MediaLoader, base64_file};
use crate::api::openapi::schema::{one_of, simplified, variant};
use crate::api::upload::{FOR_REQUESTS, decode_speech, samples_of};
use crate::engine::Engine;

const MAX_RECORDINGS: usize = 64;

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "ChatMessage")]
pub struct WireMessage {
    #[schemars(with = "WireRole")]
    role: String,
    #[serde(default)]
    #[schemars(schema_with = "one_of::<Option<String>, Vec<WirePart>>")]
    content: Value,
    tool_calls: Option<Vec<WireCall>>,
    tool_call_id: Option<String>,
    audio: Option<EarlierAudio>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum WireRole {
    System,
    Developer,
    User,
    Assistant,
    Tool,
}

// Not a tagged enum, since a part of any type counts as text if it has some.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "ChatPart", transform = one_shape_for_each_type)]
struct WirePart {
    #[serde(rename = "type")]
    #[schemars(skip)]
    kind: String,
    text: Option<String>,
    refusal: Option<String>,
    // A replayed spoken item has this in place of its audio.
    #[schemars(skip)]
    transcript: Option<String>,
    input_audio: Option<InputAudio>,
    #[serde(default)]
    #[schemars(with = "ImageUrl")]
    image_url: Value,
}

/// Describes a part as having just one of its fields, which its `type` names.
fn one_shape_for_each_type(schema: &mut Schema) {
    let Some(Value::Object(fields)) = simplified(schema.clone()).remove("properties") else { return };
    let shape = |(name, field): (String, Value)| {
        let properties = json!({"type": {"type": "string", "const": name}, &name: field});
        json!({"type": "object", "required": ["type", name], "properties": properties})
    };
    *schema = json_schema!({"oneOf": fields.into_iter().map(shape).collect::<Value>()});
}

// Its `format` is not consulted: the bytes decide.
#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
struct InputAudio {
    /// A file of any format that can be transcribed.
    #[schemars(extend("contentEncoding" = "base64"))]
    data: String,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
struct EarlierAudio {
    /// Of an earlier spoken reply.
    id: String,
    /// That reply's text, so that the server need not remember it.
    transcript: Option<String>,
}

/// A part as it was sent, which may need another stage before the thinker can take it.
enum PendingPart {
    Ready(Part),
    Recording { param: String, file: Vec<u8> },
    Image { param: String, kind: String, source: Value },
}

pub struct Messages(Vec<(Role, Vec<PendingPart>)>);

impl Messages {
    pub fn read(messages: Vec<WireMessage>, transcripts: &TranscriptCache) -> Result<Self, ApiError> {
        if messages.is_empty() {
            return Err(ApiError::invalid("messages", "there must be at least one"));
        }
        let read =
            |(index, message): (_, WireMessage)| message.read(&format!("messages[{index}]"), transcripts);
        let messages: Vec<_> = messages.into_iter().enumerate().map(read).collect::<Result<_, _>>()?;
        let parts = messages.iter().flat_map(|(_, parts)| parts);
        if parts.filter(|part| matches!(part, PendingPart::Recording { .. })).count() > MAX_RECORDINGS {
            return Err(ApiError::invalid(
                "messages",
                format_args!("the limit is {MAX_RECORDINGS} audio parts"),
            ));
        }
        Ok(Self(messages))
    }

    /// Loads the images, and the recordings too if the thinker takes audio.
    async fn load_media(&mut self, engine: &Engine, held: &mut Reservation) -> Result<(), ApiError> {
        let (mut loader, max_seconds) =
            (MediaLoader::new(engine, &FOR_REQUESTS), engine.config.limits.audio_seconds);
        for (role, parts) in &mut self.0 {
            for part in parts {
                *part = PendingPart::Ready(match part {
                    PendingPart::Image { param, kind, source } => {
                        loader.image(param, kind, *role, source.take()).await?
                    }
                    PendingPart::Recording { param, file } if loader.takes_audio() => {
                        let file = std::mem::take(file);
                        loader
                            .audio(param, *role, move |cancellation| {
                                samples_of(file, max_seconds, cancellation)
                            })
                            .await?
                    }
                    _ => continue,
                });
                if let PendingPart::Ready(Part::Media(media)) = part {
                    held.grow(media.rows() * engine.stages.encoder()?.limits().row_bytes)?;
                }
            }
        }
        Ok(())
    }

    /// Loads the media. For a thinker that takes no audio, each recording is replaced by its transcript. All are
    /// decoded first, so that a bad one is refused before any is transcribed, and the rest share batches.
    pub async fn resolve(mut self, state: &State, held: &mut Reservation) -> Result<Vec<Message>, ApiError> {
        let engine = state.engine()?;
        self.load_media(engine, held).await?;
        let (mut requests, mut reservations, mut seconds) = (Vec::new(), Vec::new(), 0.0);
        let max_seconds = engine.config.limits.audio_seconds;
        for part in self.0.iter_mut().flat_map(|(_, parts)| parts) {
            let PendingPart::Recording { param, file } = part else { continue };
            let params = Arc::new(engine.stages.recogniser()?.params(None, "")?);
            let (speech, held) = decode_speech(state, std::mem::take(file), param).await?;
            reservations.push(held);
            seconds += speech.seconds();
            if seconds > max_seconds.into() {
                let limit =
                    format_args!("the limit is {max_seconds} s of audio in all (limits.audio_seconds)");
                return Err(ApiError::invalid(param, limit));
            }
            requests.push(Transcribe::new(speech, params));
        }
        let submit = |request| {
            let (sink, result) = OutputSink::channel();
            engine.stages.transcribe(request, Priority::Upload, sink).map(|handle| (handle, result))
        };
        let mut pending = requests.into_iter().map(submit).collect::<Result<Vec<_>, _>>()?.into_iter();

        let mut messages = Vec::new();
        for (role, sent) in self.0 {
            let mut parts = Vec::new();
            for part in sent {
                parts.push(match part {
                    PendingPart::Ready(part) => part,
                    PendingPart::Image { .. } => continue,
                    PendingPart::Recording { .. } => {
                        let stopped = || ApiError::internal("the recogniser has stopped");
                        let (_handle, mut result) = pending.next().ok_or_else(stopped)?;
                        Part::Text(result.recv().await.ok_or_else(stopped)?.event?.text)
                    }
                });
            }
            messages.push(Message { role, parts });
        }
        Ok(messages)
    }
}

impl WireMessage {
    fn read(self, path: &str, transcripts: &TranscriptCache) -> Result<(Role, Vec<PendingPart>), ApiError> {
        let content = format!("{path}.content");
        let role = match variant(&self.role) {
            Some(WireRole::System | WireRole::Developer) => Role::System,
            Some(WireRole::User) => Role::User,
            Some(WireRole::Assistant) => Role::Assistant,
            Some(WireRole::Tool) => {
                let call_id =
                    self.tool_call_id.ok_or_else(|| ApiError::missing(&format!("{path}.tool_call_id")))?;
                let result = ToolResult { call_id, output: content_text(&content, self.content)? };
                return Ok((Role::User, vec![PendingPart::Ready(Part::ToolResult(result))]));
            }
            None => {
                let what = format_args!("the role {:?}", self.role);
                return Err(ApiError::unsupported(&format!("{path}.role"), what));
            }
        };
        let mut parts = match self.content {
            Value::Null => Vec::new(),
            Value::String(text) if text.is_empty() => Vec::new(),
            Value::String(text) => vec![PendingPart::Ready(Part::Text(text))],
            parts => (typed::<Vec<WirePart>>(&content, parts)?.into_iter().enumerate())
                .map(|(index, part)| part.read(&format!("{content}[{index}]")))
                .collect::<Result<_, _>>()?,
        };
        if role == Role::Assistant {
            if let Some(EarlierAudio { id, transcript }) = self.audio.filter(|_| parts.is_empty()) {
                let words = transcript.or_else(|| transcripts.find(&id, jiff::Timestamp::now().as_second()));
                let expired =
                    || ApiError::invalid(&format!("{path}.audio.id"), "it is unknown or has expired");
                parts.push(PendingPart::Ready(Part::Text(words.ok_or_else(expired)?)));
            }
            for WireCall { id, function: WireFunction { name, arguments }, .. } in
                self.tool_calls.unwrap_or_default()
            {
                parts.push(PendingPart::Ready(Part::ToolCall(ToolCall { id, name, arguments })));
            }
        }
        Ok((role, parts))
    }
}

impl WirePart {
    fn read(self, path: &str) -> Result<PendingPart, ApiError> {
        if let Some(text) = self.text.or(self.refusal).or(self.transcript) {
            return Ok(PendingPart::Ready(Part::Text(text)));
        }
        let (kind, param) = (&*self.kind, format!("{path}.input_audio.data"));
        match kind {
            "input_audio" => {
                let data = self.input_audio.ok_or_else(|| ApiError::missing(&param))?.data;
                let file = base64_file(&data)
                    .map_err(|error| ApiError::invalid(&param, format_args!("it is not base64: {error}")))?;
                Ok(PendingPart::Recording { param, file })
            }
            "image_url" | "input_image" => {
                Ok(PendingPart::Image { param: path.into(), kind: kind.into(), source: self.image_url })
            }
            "text" => Err(ApiError::missing(&format!("{path}.text"))),
            "audio_url" => {
                Err(ApiError::unsupported(path, "vllm-omni's \"audio_url\" parts: use input_audio"))
            }
            _ => Err(ApiError::unsupported(path, format_args!("{kind:?} parts"))),
        }
    }
}
