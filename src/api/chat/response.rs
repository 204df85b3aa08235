//! Sends a completion, whole or as a stream of chunks.

use actix_web::{HttpResponse, web};
use antiphon_actors::WIRE_RATE;
use antiphon_actors::session::fresh_id;
use antiphon_audio::{Container, Encoder, encode_file};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::{StreamExt, stream};

use super::TranscriptCache;
use super::completion::{Completion, End, Event};
use super::wire::{ChatAudio, ChatChunk, ChatCompletion, Delta, Header, WireCall, WireFinishReason};
use crate::api::error::ApiError;
use crate::api::sse;

/// Clients join a stream's base64 as text and stop at the first padding, or play each chunk as 16-bit samples. So
/// every chunk but the last is a multiple of three bytes and of two.
const AUDIO_ALIGNMENT_BYTES: usize = 6;

/// Makes the response to one request.
pub struct Responder {
    header: Header,
    audio_id: String,
    /// Of the reply's audio, if it is spoken.
    format: Option<Container>,
    transcripts: web::Data<TranscriptCache>,
}

impl Responder {
    pub fn new(model: String, format: Option<Container>, transcripts: web::Data<TranscriptCache>) -> Self {
        let header = Header { id: fresh_id("chatcmpl"), created: jiff::Timestamp::now().as_second(), model };
        Self { header, audio_id: fresh_id("audio"), format, transcripts }
    }

    pub async fn whole(self, mut completion: Completion) -> Result<HttpResponse, ApiError> {
        let (mut text, mut samples, mut tool_calls) = (String::new(), Vec::new(), Vec::new());
        let End { finish_reason, usage } = loop {
            match completion.next().await? {
                Event::Text(more) => text += &more,
                Event::Audio(more) => samples.extend(more),
                Event::ToolCallOpened { name, id, .. } => tool_calls.push(WireCall::new(name, id)),
                Event::Arguments { index, text } => tool_calls[index].function.arguments += &text,
                Event::Ended(end) => break end,
            }
        };
        let finish = move || {
            let content = match self.format {
                _ if text.is_empty() && !tool_calls.is_empty() => (None, None),
                None => (Some(text), None),
                Some(format) => {
                    let audio = ChatAudio {
                        id: Some(self.audio_id.clone()),
                        data: Some(STANDARD.encode(encode_file(format, &samples, WIRE_RATE)?)),
                        expires_at: Some(self.cache_transcript(&text)),
                        transcript: Some(text),
                    };
                    (None, Some(audio))
                }
            };
            Ok(serde_json::to_vec(&ChatCompletion::new(
                self.header,
                content,
                tool_calls,
                finish_reason,
                usage,
            ))?)
        };
        Ok(HttpResponse::Ok().content_type("application/json").body(off_thread(finish).await?))
    }

    pub fn stream(self, completion: Completion, include_usage: bool) -> Result<HttpResponse, ApiError> {
        let encoder = self.format.map(|format| Encoder::new(format, WIRE_RATE)).transpose();
        let opening = self.line(Delta::opening(self.format.is_some()), None);
        let chunker = Chunker {
            encoder: encoder.map_err(ApiError::internal)?,
            responder: self,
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
            Some((lines.unwrap_or_else(|error| sse::error_line(&error)), chunker))
        });
        Ok(sse::respond_with_lines(stream::iter([opening]).chain(rest)))
    }

    /// Lets later requests cite this reply's audio, and returns until when.
    fn cache_transcript(&self, transcript: &str) -> i64 {
        self.transcripts.insert(&self.audio_id, transcript, jiff::Timestamp::now().as_second())
    }

    fn line(&self, delta: Delta, finish_reason: Option<WireFinishReason>) -> String {
        sse::line(&ChatChunk::of_delta(self.header.clone(), delta, finish_reason))
    }
}

/// Turns a completion's events into the lines of a stream.
struct Chunker {
    responder: Responder,
    completion: Completion,
    include_usage: bool,
    /// Present while a spoken reply goes on.
    encoder: Option<Encoder>,
    transcript: String,
    /// Encoded audio that falls short of the alignment.
    unsent: Vec<u8>,
    ended: bool,
}

impl Chunker {
    async fn next(&mut self) -> Result<String, ApiError> {
        loop {
            let delta = match self.completion.next().await? {
                Event::Text(text) if self.encoder.is_some() => {
                    // Once only, since OpenAI's Python client joins whatever strings come under one key.
                    let id = self.transcript.is_empty().then(|| self.responder.audio_id.clone());
                    self.transcript += &text;
                    Delta::audio(ChatAudio { id, transcript: Some(text), ..ChatAudio::default() })
                }
                Event::Text(text) => Delta::text(text),
                Event::Audio(samples) => match self.encode(samples).await? {
                    Some(delta) => delta,
                    None => continue,
                },
                Event::ToolCallOpened { index, name, id } => Delta::tool_call(index, WireCall::new(name, id)),
                Event::Arguments { index, text } => Delta::arguments(index, text),
                Event::Ended(end) => return self.last_lines(end).await,
            };
            return Ok(self.responder.line(delta, None));
        }
    }

    async fn encode(&mut self, samples: Vec<f32>) -> Result<Option<Delta>, ApiError> {
        let Some(mut encoder) = self.encoder.take() else { return Ok(None) };
        let (bytes, encoder) = off_thread(move || Ok((encoder.push(&samples)?, encoder))).await?;
        self.encoder = Some(encoder);
        self.unsent.extend(bytes);
        Ok(self.take_audio(self.unsent.len() / AUDIO_ALIGNMENT_BYTES * AUDIO_ALIGNMENT_BYTES))
    }

    fn take_audio(&mut self, bytes: usize) -> Option<Delta> {
        let data = (bytes > 0).then(|| STANDARD.encode(self.unsent.drain(..bytes)))?;
        Some(Delta::audio(ChatAudio { data: Some(data), ..ChatAudio::default() }))
    }

    async fn last_lines(&mut self, End { finish_reason, usage }: End) -> Result<String, ApiError> {
        self.ended = true;
        let mut lines = String::new();
        if let Some(encoder) = self.encoder.take().filter(|_| !self.transcript.is_empty()) {
            self.unsent.extend(off_thread(|| encoder.finish()).await?);
            lines.extend(self.take_audio(self.unsent.len()).map(|delta| self.responder.line(delta, None)));
            let expires_at = Some(self.responder.cache_transcript(&self.transcript));
            lines +=
                &self.responder.line(Delta::audio(ChatAudio { expires_at, ..ChatAudio::default() }), None);
        }
        lines += &self.responder.line(Delta::default(), Some(finish_reason));
        if self.include_usage {
            lines += &sse::line(&ChatChunk::of_usage(self.responder.header.clone(), usage));
        }
        Ok(lines + "data: [DONE]\n\n")
    }
}

/// Compressing takes long enough to delay the calls on this thread.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, ApiError> {
    web::block(work).await.map_err(ApiError::internal)?.map_err(ApiError::internal)
}
