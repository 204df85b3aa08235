//! A request's messages, part by part and in their order.

use std::sync::Arc;

use antiphon_actors::asr::Transcribe;
use antiphon_actors::thinker::{Message, Part, Role, ToolCall, ToolResult};
use antiphon_actors::{OutputSink, Priority};
use serde::Deserialize;
use serde_json::Value;

use super::TranscriptCache;
use crate::api::State;
use crate::api::admission::Reservation;
use crate::api::error::ApiError;
use crate::api::media::{MediaLoader, base64_file};
use crate::api::request::{content_text, role, typed};
use crate::api::upload::{FOR_REQUESTS, decode_speech, samples_of};
use crate::engine::Engine;

const MAX_RECORDINGS: usize = 64;

#[derive(Deserialize)]
pub struct WireMessage {
    role: String,
    #[serde(default)]
    content: Value,
    tool_calls: Option<Vec<WireCall>>,
    tool_call_id: Option<String>,
    audio: Option<EarlierAudio>,
}

#[derive(Deserialize)]
struct WirePart {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
    refusal: Option<String>,
    /// A replayed spoken item has this in place of its audio.
    transcript: Option<String>,
    input_audio: Option<InputAudio>,
    #[serde(default)]
    image_url: Value,
}

/// Its `format` is not consulted: the bytes decide.
#[derive(Deserialize)]
struct InputAudio {
    data: String,
}

#[derive(Deserialize)]
struct EarlierAudio {
    id: String,
    transcript: Option<String>,
}

#[derive(Deserialize)]
struct WireCall {
    id: String,
    function: WireFunction,
}

#[derive(Deserialize)]
struct WireFunction {
    name: String,
    arguments: String,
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
        let (mut loader, longest) =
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
                            .audio(param, *role, move |cancellation| samples_of(file, longest, cancellation))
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
        let longest = engine.config.limits.audio_seconds;
        for part in self.0.iter_mut().flat_map(|(_, parts)| parts) {
            let PendingPart::Recording { param, file } = part else { continue };
            let params = Arc::new(engine.stages.recogniser()?.params(None, "")?);
            let (speech, held) = decode_speech(state, std::mem::take(file), param).await?;
            reservations.push(held);
            seconds += speech.seconds();
            if seconds > longest.into() {
                let limit = format_args!("the limit is {longest} s of audio in all (limits.audio_seconds)");
                return Err(ApiError::invalid(param, limit));
            }
            requests.push(Transcribe { speech, params });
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
    fn read(self, place: &str, transcripts: &TranscriptCache) -> Result<(Role, Vec<PendingPart>), ApiError> {
        let content = format!("{place}.content");
        if self.role == "tool" {
            let call_id =
                self.tool_call_id.ok_or_else(|| ApiError::missing(&format!("{place}.tool_call_id")))?;
            let result = ToolResult { call_id, output: content_text(&content, self.content)? };
            return Ok((Role::User, vec![PendingPart::Ready(Part::ToolResult(result))]));
        }
        let role = role(&format!("{place}.role"), &self.role)?;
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
                    || ApiError::invalid(&format!("{place}.audio.id"), "it is unknown or has expired");
                parts.push(PendingPart::Ready(Part::Text(words.ok_or_else(expired)?)));
            }
            for WireCall { id, function: WireFunction { name, arguments } } in
                self.tool_calls.unwrap_or_default()
            {
                parts.push(PendingPart::Ready(Part::ToolCall(ToolCall { id, name, arguments })));
            }
        }
        Ok((role, parts))
    }
}

impl WirePart {
    fn read(self, place: &str) -> Result<PendingPart, ApiError> {
        if let Some(text) = self.text.or(self.refusal).or(self.transcript) {
            return Ok(PendingPart::Ready(Part::Text(text)));
        }
        let (kind, param) = (&*self.kind, format!("{place}.input_audio.data"));
        match kind {
            "input_audio" => {
                let data = self.input_audio.ok_or_else(|| ApiError::missing(&param))?.data;
                let file = base64_file(&data)
                    .map_err(|error| ApiError::invalid(&param, format_args!("it is not base64: {error}")))?;
                Ok(PendingPart::Recording { param, file })
            }
            "image_url" | "input_image" => {
                Ok(PendingPart::Image { param: place.into(), kind: kind.into(), source: self.image_url })
            }
            "text" => Err(ApiError::missing(&format!("{place}.text"))),
            "audio_url" => {
                Err(ApiError::unsupported(place, "vllm-omni's \"audio_url\" parts: use input_audio"))
            }
            _ => Err(ApiError::unsupported(place, format_args!("{kind:?} parts"))),
        }
    }
}
