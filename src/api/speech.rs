//! `POST /v1/audio/speech`

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use actix_web::{HttpResponse, web};
use antiphon_actors::talker::{SpeechParams, SpeechStream, TalkerEvent, VoiceSettings};
use antiphon_actors::{Delivery, OutputSink, Priority, WIRE_RATE};
use antiphon_audio::{Container, Encoder};
use antiphon_protocol::json::within;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc::UnboundedReceiver;

use super::body::Body;
use super::error::ApiError;
use super::openapi::Content;
use super::openapi::schema::{bounds, variant};
use super::voices::{Reference, Voice};
use super::{State, sse};

/// Piper has no tokens. OpenAI counts one for each 50 ms of speech.
const SAMPLES_PER_TOKEN: usize = WIRE_RATE as usize / 20;
const SPEED: RangeInclusive<f32> = 0.25..=4.0;
const DEFAULT_SPEED: f32 = 1.0;

#[derive(Deserialize, JsonSchema)]
pub struct SpeechRequest {
    /// Markup is not spoken.
    #[schemars(length(min = 1, max = 4096))]
    input: String,
    /// Any name means the loaded model.
    #[serde(rename = "model")]
    #[schemars(with = "Option<String>")]
    _model: Option<IgnoredAny>,
    #[serde(default)]
    #[schemars(with = "Voice")]
    voice: Value,
    /// `pcm` is bare 16-bit little-endian samples.
    #[schemars(with = "Option<AudioFormat>", extend("default" = AudioFormat::default()))]
    response_format: Option<String>,
    #[schemars(with = "Option<StreamFormat>", extend("default" = StreamFormat::default()))]
    stream_format: Option<String>,
    /// Adds `speech.text.delta` events, when `stream_format` is `sse`.
    timestamps: Option<bool>,
    #[schemars(transform = bounds(SPEED), extend("default" = DEFAULT_SPEED))]
    speed: Option<f32>,
    /// 0 switches off the voice's noise.
    temperature: Option<f32>,
    /// Makes the result repeatable.
    seed: Option<i64>,
    /// For Qwen3-TTS: a code or a name.
    language: Option<String>,
    /// For Qwen3-TTS 1.7B: a style of speech.
    instructions: Option<String>,
    /// A base64 data URL of a voice to clone, in place of `voice`: at least 1 s of speech, in up to 30 s and 10 MiB.
    ref_audio: Option<String>,
    /// What that recording says. With it, the voice is cloned in context.
    ref_text: Option<String>,
    /// Clones by the speaker embedding alone, even if there is a transcript.
    x_vector_only_mode: Option<bool>,
    /// The output of the talker's speaker encoder, in place of `ref_audio`.
    speaker_embedding: Option<Vec<f32>>,
    /// `Base` insists on a cloned voice, and `CustomVoice` rules out `ref_audio`.
    task_type: Option<String>,
}

// The chat route takes these too. OpenAI names raw samples `pcm` here and `pcm16` there.
#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum AudioFormat {
    #[default]
    Mp3,
    Opus,
    Flac,
    Wav,
    Pcm,
    Pcm16,
}

#[derive(Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum StreamFormat {
    #[default]
    Audio,
    Sse,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type")]
enum SpeechEvent {
    #[serde(rename = "speech.audio.delta")]
    Delta {
        /// The next bytes of the file.
        #[schemars(extend("contentEncoding" = "base64"))]
        audio: String,
    },
    /// The next of the input, before its audio: a word for Kokoro, and more for other talkers.
    #[serde(rename = "speech.text.delta")]
    Text {
        text: String,
        /// In seconds.
        start: f64,
        end: f64,
    },
    #[serde(rename = "speech.audio.done")]
    Done { usage: SpeechUsage },
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct SpeechUsage {
    /// One for each character.
    input_tokens: usize,
    /// One for each 50 ms.
    output_tokens: usize,
    total_tokens: usize,
}

/// The audio of a response. Dropping it stops the speech.
struct AudioStream {
    talker_events: UnboundedReceiver<Delivery<TalkerEvent>>,
    /// Absent after the last bytes.
    encoder: Option<Encoder>,
    samples: usize,
    /// Where the text so far ends, if its times are wanted.
    text_end: Option<Duration>,
    _speech_stream: SpeechStream,
}

enum Chunk {
    Bytes(Vec<u8>),
    Text(String, Range<Duration>),
    End { samples: usize },
}

impl AudioStream {
    async fn next(&mut self) -> Result<Chunk, ApiError> {
        while let Some(mut encoder) = self.encoder.take() {
            let delivery = self
                .talker_events
                .recv()
                .await
                .ok_or_else(|| ApiError::internal("the talker has stopped"))?;
            match (&delivery.event, &mut self.text_end) {
                (TalkerEvent::Audio(samples), _) => self.samples += samples.len(),
                (
                    TalkerEvent::Phrase { text, duration } | TalkerEvent::Word { text, duration },
                    Some(end),
                ) => {
                    let time = *end..*end + *duration;
                    *end = time.end;
                    if !text.is_empty() {
                        self.encoder = Some(encoder);
                        return Ok(Chunk::Text(text.clone(), time));
                    }
                }
                _ => {}
            }
            // Compressing takes long enough to delay the calls on this thread.
            let encoded = web::block(move || match delivery.event {
                TalkerEvent::Phrase { .. } | TalkerEvent::Word { .. } => Ok((Vec::new(), Some(encoder))),
                TalkerEvent::Audio(samples) => {
                    Ok((encoder.push(&samples).map_err(ApiError::internal)?, Some(encoder)))
                }
                TalkerEvent::Ended => Ok((encoder.finish().map_err(ApiError::internal)?, None)),
                TalkerEvent::Failed(failure) => Err(ApiError::from(failure)),
            });
            let bytes;
            (bytes, self.encoder) = encoded.await.map_err(ApiError::internal)??;
            if !bytes.is_empty() {
                return Ok(Chunk::Bytes(bytes));
            }
        }
        Ok(Chunk::End { samples: self.samples })
    }

    /// Waits for the first chunk, so that an early failure can still be the response's status.
    async fn begin(mut self) -> Result<impl Stream<Item = Result<Chunk, ApiError>>, ApiError> {
        let first = self.next().await?;
        let rest = stream::try_unfold((self, first.is_end()), async |(mut audio, ended)| {
            if ended {
                return Ok(None);
            }
            let chunk = audio.next().await?;
            let ended = chunk.is_end();
            Ok(Some((chunk, (audio, ended))))
        });
        Ok(stream::iter([Ok(first)]).chain(rest))
    }
}

impl Chunk {
    fn is_end(&self) -> bool {
        matches!(self, Self::End { .. })
    }

    fn into_event(self, input_tokens: usize) -> SpeechEvent {
        match self {
            Self::Bytes(bytes) => SpeechEvent::Delta { audio: STANDARD.encode(bytes) },
            Self::Text(text, time) => {
                let [start, end] = [time.start, time.end].map(|time| time.as_millis() as f64 / 1000.0);
                SpeechEvent::Text { text, start, end }
            }
            Self::End { samples } => {
                let output_tokens = samples.div_ceil(SAMPLES_PER_TOKEN);
                let total_tokens = input_tokens + output_tokens;
                SpeechEvent::Done { usage: SpeechUsage { input_tokens, output_tokens, total_tokens } }
            }
        }
    }
}

/// The container for the format that `param` names, if it names one.
pub fn container(param: &str, name: Option<&str>, default: AudioFormat) -> Result<Container, ApiError> {
    let unknown =
        |name| ApiError::unsupported(param, format_args!("{name:?} output: use mp3, opus, flac, wav or pcm"));
    Ok(match name.map_or(Ok(default), |name| variant(name).ok_or_else(|| unknown(name)))? {
        AudioFormat::Mp3 => Container::Mp3,
        AudioFormat::Opus => Container::Opus,
        AudioFormat::Flac => Container::Flac,
        AudioFormat::Wav => Container::Wav,
        AudioFormat::Pcm | AudioFormat::Pcm16 => Container::Pcm,
    })
}

/// What a response may be, for the OpenAPI description.
pub fn contents() -> impl Iterator<Item = Content> {
    let containers = [Container::Mp3, Container::Opus, Container::Flac, Container::Wav, Container::Pcm];
    let files = containers.map(|container| Content::binary(container.content_type()));
    files.into_iter().chain([Content::events::<SpeechEvent>()])
}

pub async fn speak(state: web::Data<State>, body: Body) -> Result<HttpResponse, ApiError> {
    let (engine, (request, _held)) = (state.engine()?, body.json::<SpeechRequest>().await?);
    let (characters, limit) = (request.input.chars().count(), state.limits.speech_characters);
    if !(1..=limit).contains(&characters) {
        return Err(ApiError::invalid(
            "input",
            format_args!("it must have from 1 to {limit} characters (limits.speech_characters)"),
        ));
    }
    let container = container("response_format", request.response_format.as_deref(), AudioFormat::default())?;
    let stream_format = match request.stream_format.as_deref() {
        None => StreamFormat::default(),
        Some(name) => variant(name).ok_or_else(|| {
            ApiError::unsupported("stream_format", format_args!("{name:?}: use audio or sse"))
        })?,
    };
    let reference = Reference {
        audio: request.ref_audio,
        transcript: request.ref_text,
        embedding: request.speaker_embedding,
        embedding_only: request.x_vector_only_mode == Some(true),
        task: request.task_type,
    };
    let text_end = (request.timestamps == Some(true)).then_some(Duration::ZERO);
    if text_end.is_some() && stream_format != StreamFormat::Sse {
        return Err(ApiError::invalid("timestamps", "they are events, so stream_format must be sse"));
    }
    let voice = VoiceSettings {
        speed: within("speed", request.speed, SPEED)?.unwrap_or(DEFAULT_SPEED),
        voice: reference.speaker(engine, &request.voice).await?,
        repeatable: request.temperature == Some(0.0),
        seed: request.seed.map(i64::cast_unsigned),
    };
    let params = SpeechParams {
        language: request.language.unwrap_or_default(),
        instructions: request.instructions.unwrap_or_default(),
        temperature: request.temperature,
    };

    let (sink, talker_events) = OutputSink::channel();
    let speech_stream = engine.stages.speak(voice, Priority::Upload, sink)?;
    speech_stream.say_all(request.input, params);
    let encoder = Some(Encoder::new(container, WIRE_RATE).map_err(ApiError::internal)?);
    let chunks = AudioStream { talker_events, encoder, samples: 0, text_end, _speech_stream: speech_stream }
        .begin()
        .await?;
    if stream_format == StreamFormat::Sse {
        return Ok(sse::respond(chunks.map_ok(move |chunk| chunk.into_event(characters))));
    }
    let bytes = chunks.try_filter_map(async |chunk| {
        Ok(if let Chunk::Bytes(bytes) = chunk { Some(web::Bytes::from(bytes)) } else { None })
    });
    Ok(HttpResponse::Ok().content_type(container.content_type()).streaming(bytes))
}
