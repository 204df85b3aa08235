//! `POST /v1/audio/speech`

use actix_web::{HttpResponse, web};
use antiphon_actors::talker::{SpeechParams, SpeechStream, TalkerEvent, VoiceSettings};
use antiphon_actors::{Delivery, OutputSink, Priority, WIRE_RATE};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use super::body;
use super::error::ApiError;
use super::request::within;
use super::{State, sse, voices};
use antiphon_audio::{Container, Encoder};

/// Piper has no tokens. OpenAI counts one for each 50 ms of speech.
const SAMPLES_PER_TOKEN: usize = WIRE_RATE as usize / 20;

#[derive(Deserialize)]
struct Request {
    input: String,
    #[serde(default)]
    voice: Value,
    response_format: Option<String>,
    stream_format: Option<String>,
    speed: Option<f32>,
    temperature: Option<f32>,
    seed: Option<i64>,
    language: Option<String>,
    instructions: Option<String>,
    /// vllm-omni's recording of a voice to copy.
    ref_audio: Option<Value>,
}

/// The audio of a response. Dropping it stops the speech.
struct Body {
    sounds: UnboundedReceiver<Delivery<TalkerEvent>>,
    /// Absent after the last bytes.
    encoder: Option<Encoder>,
    samples: usize,
    _mouth: SpeechStream,
}

enum Piece {
    Bytes(Vec<u8>),
    End { samples: usize },
}

impl Body {
    async fn next(&mut self) -> Result<Piece, ApiError> {
        while let Some(mut encoder) = self.encoder.take() {
            let delivery =
                self.sounds.recv().await.ok_or_else(|| ApiError::internal("the talker has stopped"))?;
            if let TalkerEvent::Audio(samples) = &delivery.event {
                self.samples += samples.len();
            }
            // Compressing takes long enough to delay the calls on this thread.
            let encoded = web::block(move || match delivery.event {
                TalkerEvent::Phrase { .. } => Ok((Vec::new(), Some(encoder))),
                TalkerEvent::Audio(samples) => {
                    Ok((encoder.push(&samples).map_err(ApiError::internal)?, Some(encoder)))
                }
                TalkerEvent::Ended => Ok((encoder.finish().map_err(ApiError::internal)?, None)),
                TalkerEvent::Failed(failure) => Err(ApiError::from(failure)),
            });
            let bytes;
            (bytes, self.encoder) = encoded.await.map_err(ApiError::internal)??;
            if !bytes.is_empty() {
                return Ok(Piece::Bytes(bytes));
            }
        }
        Ok(Piece::End { samples: self.samples })
    }

    /// Waits for the first piece, so that an early failure can still be the response's status.
    async fn begin(mut self) -> Result<impl Stream<Item = Result<Piece, ApiError>>, ApiError> {
        let first = self.next().await?;
        let rest = stream::try_unfold((self, first.is_end()), async |(mut body, ended)| {
            if ended {
                return Ok(None);
            }
            let piece = body.next().await?;
            let ended = piece.is_end();
            Ok(Some((piece, (body, ended))))
        });
        Ok(stream::iter([Ok(first)]).chain(rest))
    }
}

impl Piece {
    fn is_end(&self) -> bool {
        matches!(self, Self::End { .. })
    }

    fn into_event(self, input_tokens: usize) -> Value {
        match self {
            Self::Bytes(bytes) => json!({"type": "speech.audio.delta", "audio": STANDARD.encode(bytes)}),
            Self::End { samples } => {
                let output_tokens = samples.div_ceil(SAMPLES_PER_TOKEN);
                let total_tokens = input_tokens + output_tokens;
                let usage = json!({"input_tokens": input_tokens, "output_tokens": output_tokens, "total_tokens": total_tokens});
                json!({"type": "speech.audio.done", "usage": usage})
            }
        }
    }
}

/// An audio format by the name that this route or the chat route has for it.
pub fn container(param: &str, name: &str) -> Result<Container, ApiError> {
    match name {
        "mp3" => Ok(Container::Mp3),
        "opus" => Ok(Container::Opus),
        "flac" => Ok(Container::Flac),
        "wav" => Ok(Container::Wav),
        "pcm" | "pcm16" => Ok(Container::Pcm),
        _ => Err(ApiError::unsupported(
            param,
            format_args!("{name:?} output: use mp3, opus, flac, wav or pcm"),
        )),
    }
}

pub async fn speak(state: web::Data<State>, body: body::Body) -> Result<HttpResponse, ApiError> {
    let (engine, (request, _held)) = (state.engine()?, body.json::<Request>().await?);
    let (characters, most) = (request.input.chars().count(), state.limits.speech_characters);
    if !(1..=most).contains(&characters) {
        return Err(ApiError::invalid(
            "input",
            format_args!("it must have from 1 to {most} characters (limits.speech_characters)"),
        ));
    }
    if request.ref_audio.is_some() {
        return Err(voices::cloning_refusal().at("ref_audio"));
    }
    let container = container("response_format", request.response_format.as_deref().unwrap_or("mp3"))?;
    let as_events = match request.stream_format.as_deref() {
        None | Some("audio") => false,
        Some("sse") => true,
        Some(other) => {
            return Err(ApiError::unsupported("stream_format", format_args!("{other:?}: use audio or sse")));
        }
    };
    let voice = VoiceSettings {
        voice: voices::find(engine, "voice", &request.voice)?,
        speed: within("speed", request.speed, 0.25..=4.0)?.unwrap_or(1.0),
        greedy: request.temperature == Some(0.0),
        seed: request.seed.map(i64::cast_unsigned),
    };
    let params = SpeechParams {
        language: request.language.unwrap_or_default(),
        instructions: request.instructions.unwrap_or_default(),
        temperature: request.temperature,
    };

    let (sink, sounds) = OutputSink::channel();
    let speech_stream = engine.stages.speak(voice, Priority::Upload, sink)?;
    speech_stream.say_all(request.input, params);
    let encoder = Some(Encoder::new(container, WIRE_RATE).map_err(ApiError::internal)?);
    let pieces = Body { sounds, encoder, samples: 0, _mouth: speech_stream }.begin().await?;
    if as_events {
        return Ok(sse::respond(pieces.map_ok(move |piece| piece.into_event(characters))));
    }
    let bytes = pieces.try_filter_map(async |piece| {
        Ok(if let Piece::Bytes(bytes) = piece { Some(web::Bytes::from(bytes)) } else { None })
    });
    Ok(HttpResponse::Ok().content_type(container.content_type()).streaming(bytes))
}
