//! A completion in OpenAI's shapes, whole or as a stream of chunks.

use actix_web::{HttpResponse, web};
use antiphon_actors::WIRE_RATE;
use antiphon_actors::session::fresh_id;
use antiphon_actors::thinker::Usage;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::TranscriptCache;
use super::completion::{Completion, End, Event};
use crate::api::error::ApiError;
use crate::api::sse;
use antiphon_audio::{Container, Encoder, encode_file};

/// Clients join a stream's base64 as text and stop at the first padding, or play each piece as 16-bit samples. So
/// every piece but the last is a multiple of three bytes and of two.
const AUDIO_PIECE_BYTES: usize = 6;

/// What the objects of one completion share.
pub struct Envelope {
    id: String,
    audio_id: String,
    created: i64,
    model: String,
    /// Of the reply's audio, if it is spoken.
    format: Option<Container>,
    transcripts: web::Data<TranscriptCache>,
}

impl Envelope {
    pub fn new(model: &str, format: Option<Container>, transcripts: web::Data<TranscriptCache>) -> Self {
        let (id, audio_id, created) =
            (fresh_id("chatcmpl"), fresh_id("audio"), jiff::Timestamp::now().as_second());
        Self { id, audio_id, created, model: model.into(), format, transcripts }
    }

    pub async fn whole(self, mut completion: Completion) -> Result<HttpResponse, ApiError> {
        let (mut text, mut samples, mut calls) = (String::new(), Vec::new(), Vec::new());
        let End { finish_reason, usage } = loop {
            match completion.next().await? {
                Event::Text(more) => text += &more,
                Event::Audio(more) => samples.extend(more),
                Event::CallOpened { name, .. } => calls.push((name, String::new())),
                Event::Arguments { index, text } => calls[index].1 += &text,
                Event::Ended(end) => break end,
            }
        };
        let finish = move || {
            let mut message = json!({"role": "assistant", "content": null, "refusal": null});
            match self.format {
                _ if text.is_empty() && !calls.is_empty() => {}
                None => message["content"] = text.into(),
                Some(format) => {
                    let data = STANDARD.encode(encode_file(format, &samples, WIRE_RATE)?);
                    message["audio"] = json!({"id": self.audio_id, "data": data, "expires_at": self.keep(&text), "transcript": text});
                }
            }
            if !calls.is_empty() {
                message["tool_calls"] = calls.iter().map(|(name, arguments)| call(name, arguments)).collect();
            }
            let choice =
                json!({"index": 0, "message": message, "logprobs": null, "finish_reason": finish_reason});
            Ok(self.wrap("chat.completion", json!([choice]), Some(usage)).to_string())
        };
        Ok(HttpResponse::Ok().content_type("application/json").body(off_thread(finish).await?))
    }

    pub fn stream(self, completion: Completion, include_usage: bool) -> Result<HttpResponse, ApiError> {
        let encoder = self.format.map(|format| Encoder::new(format, WIRE_RATE)).transpose();
        let opening =
            self.delta(json!({"role": "assistant", "content": self.format.is_none().then_some("")}), None);
        let chunker = Chunker {
            encoder: encoder.map_err(ApiError::internal)?,
            envelope: self,
            completion,
            include_usage,
            transcript: String::new(),
            unsent: Vec::new(),
            ended: false,
        };
        let rest = stream::unfold(chunker, async |mut chunker| {
            if chunker.ended {
                return None;
            }
            let lines = chunker.next().await;
            chunker.ended |= lines.is_err();
            Some((lines.unwrap_or_else(|error| sse::line(Err(error))), chunker))
        });
        Ok(sse::respond_with_lines(stream::iter([opening]).chain(rest)))
    }

    /// Lets later requests cite this reply's audio, and returns until when.
    fn keep(&self, transcript: &str) -> i64 {
        self.transcripts.insert(&self.audio_id, transcript, jiff::Timestamp::now().as_second())
    }

    fn audio_delta(&self, key: &str, value: impl Into<Value>) -> String {
        self.delta(json!({"audio": {key: value.into()}}), None)
    }

    fn delta(&self, delta: Value, finish_reason: Option<&str>) -> String {
        self.chunk(json!([{"index": 0, "delta": delta, "finish_reason": finish_reason}]), None)
    }

    fn chunk(&self, choices: Value, usage: Option<Usage>) -> String {
        sse::line(Ok(self.wrap("chat.completion.chunk", choices, usage)))
    }

    fn wrap(&self, object: &str, choices: Value, usage: Option<Usage>) -> Value {
        let mut wrapped = json!({"id": self.id, "object": object, "created": self.created, "model": self.model, "choices": choices});
        if let Some(Usage { prompt_tokens, cached_tokens, reply_tokens }) = usage {
            wrapped["usage"] = json!({
                "prompt_tokens": prompt_tokens,
                "completion_tokens": reply_tokens,
                "total_tokens": prompt_tokens + reply_tokens,
                "prompt_tokens_details": {"cached_tokens": cached_tokens},
            });
        }
        wrapped
    }
}

/// Turns a completion's events into the lines of a stream.
struct Chunker {
    envelope: Envelope,
    completion: Completion,
    include_usage: bool,
    /// Present while a spoken reply goes on.
    encoder: Option<Encoder>,
    transcript: String,
    /// Audio short of a whole piece.
    unsent: Vec<u8>,
    ended: bool,
}

impl Chunker {
    async fn next(&mut self) -> Result<String, ApiError> {
        loop {
            let delta = match self.completion.next().await? {
                Event::Text(text) if self.encoder.is_some() => {
                    let mut audio = json!({"transcript": text});
                    // Once only, since OpenAI's Python client joins whatever strings come under one key.
                    if self.transcript.is_empty() {
                        audio["id"] = self.envelope.audio_id.clone().into();
                    }
                    self.transcript += &text;
                    json!({"audio": audio})
                }
                Event::Text(text) => json!({"content": text}),
                Event::Audio(samples) => match self.encode(samples).await? {
                    Some(line) => return Ok(line),
                    None => continue,
                },
                Event::CallOpened { index, name } => {
                    let mut call = call(&name, "");
                    call["index"] = index.into();
                    json!({"tool_calls": [call]})
                }
                Event::Arguments { index, text } => {
                    json!({"tool_calls": [{"index": index, "function": {"arguments": text}}]})
                }
                Event::Ended(end) => return self.last_lines(end).await,
            };
            return Ok(self.envelope.delta(delta, None));
        }
    }

    async fn encode(&mut self, samples: Vec<f32>) -> Result<Option<String>, ApiError> {
        let Some(mut encoder) = self.encoder.take() else { return Ok(None) };
        let (bytes, encoder) = off_thread(move || Ok((encoder.push(&samples)?, encoder))).await?;
        self.encoder = Some(encoder);
        self.unsent.extend(bytes);
        Ok(self.send_audio(self.unsent.len() / AUDIO_PIECE_BYTES * AUDIO_PIECE_BYTES))
    }

    fn send_audio(&mut self, bytes: usize) -> Option<String> {
        (bytes > 0).then(|| self.envelope.audio_delta("data", STANDARD.encode(self.unsent.drain(..bytes))))
    }

    async fn last_lines(&mut self, End { finish_reason, usage }: End) -> Result<String, ApiError> {
        self.ended = true;
        let mut lines = String::new();
        if let Some(encoder) = self.encoder.take().filter(|_| !self.transcript.is_empty()) {
            self.unsent.extend(off_thread(|| encoder.finish()).await?);
            lines.extend(self.send_audio(self.unsent.len()));
            lines += &self.envelope.audio_delta("expires_at", self.envelope.keep(&self.transcript));
        }
        lines += &self.envelope.delta(json!({}), Some(finish_reason));
        lines.extend(self.include_usage.then(|| self.envelope.chunk(json!([]), Some(usage))));
        Ok(lines + "data: [DONE]\n\n")
    }
}

fn call(name: &str, arguments: &str) -> Value {
    json!({"id": fresh_id("call"), "type": "function", "function": {"name": name, "arguments": arguments}})
}

/// Compressing takes long enough to delay the calls on this thread.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, ApiError> {
    web::block(work).await.map_err(ApiError::internal)?.map_err(ApiError::internal)
}
