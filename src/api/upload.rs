//! What clients upload: multipart forms, and the audio files in them.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use actix_multipart::Multipart;
use actix_web::{HttpRequest, web};
use antiphon_actors::ingest::{FRAME, Speech, VoiceDetector};
use antiphon_actors::{SPEECH_RATE, faults};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use super::admission::Share;
use super::body::Body;
use super::error::ApiError;
use crate::engine::Engine;
use antiphon_audio::DecodeError;

const MOST_FIELDS: usize = 256;
const CHUNK_BYTES: usize = 64 << 10;
const CORES_PER_DECODER: usize = 4;

/// A small file can take seconds and hundreds of megabytes to decode, so only a few are open at once.
pub struct Decoders(LazyLock<Semaphore>);

pub static FOR_REQUESTS: Decoders = Decoders(LazyLock::new(share_of_cores));
/// So that a caller never waits behind an upload.
pub static FOR_CALLS: Decoders = Decoders(LazyLock::new(share_of_cores));

fn share_of_cores() -> Semaphore {
    Semaphore::new((std::thread::available_parallelism().map_or(1, usize::from) / CORES_PER_DECODER).max(2))
}

/// Names and values. They may come in any order, and of a repeated name the last counts.
pub struct Form(Vec<(String, Vec<u8>)>);

impl Form {
    pub async fn read(request: &HttpRequest, body: Body, limit: usize) -> Result<(Self, Share), ApiError> {
        let (bytes, held) = body.whole(limit, Some("upload_bytes")).await?;
        let malformed = |error| {
            ApiError::bad_request("invalid_body", format!("expected a multipart/form-data body: {error}"))
        };
        // In pieces, with the thread's other work between them.
        let pieces = stream::unfold(bytes, async |mut rest| {
            tokio::task::yield_now().await;
            (!rest.is_empty()).then(|| (Ok(rest.split_to(rest.len().min(CHUNK_BYTES))), rest))
        });
        let (mut form, mut fields) = (Multipart::new(request.headers(), pieces.fuse()), Vec::new());
        for _ in 0..=MOST_FIELDS {
            let Some(mut field) = form.try_next().await.map_err(malformed)? else {
                return Ok((Self(fields), held));
            };
            let mut bytes = Vec::new();
            while let Some(chunk) = field.try_next().await.map_err(malformed)? {
                bytes.extend_from_slice(&chunk);
            }
            fields.push((field.name().unwrap_or_default().to_owned(), bytes));
        }
        Err(ApiError::bad_request("invalid_body", format!("the form has more than {MOST_FIELDS} fields")))
    }

    pub fn take(&mut self, name: &str) -> Option<Vec<u8>> {
        let place = self.0.iter().rposition(|(field, _)| field == name)?;
        Some(self.0.remove(place).1)
    }

    pub fn text(&self, name: &str) -> Option<Cow<'_, str>> {
        self.list(name).pop()
    }

    /// The values of `name[]`, as OpenAI's clients write a list, or of a repeated `name`.
    pub fn list(&self, name: &str) -> Vec<Cow<'_, str>> {
        let named = self.0.iter().filter(|(field, _)| field.strip_suffix("[]").unwrap_or(field) == name);
        named.map(|(_, bytes)| String::from_utf8_lossy(bytes)).collect()
    }
}

/// Tells work on another thread whether its request is still there.
#[derive(Clone)]
pub struct Wanted(std::sync::Weak<()>);

impl Wanted {
    fn still(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl Decoders {
    /// Runs slow work on a client's file, off the sockets' thread and in its turn.
    pub async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce(Wanted) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let (turn, request) = (self.0.acquire().await.map_err(ApiError::internal)?, Arc::new(()));
        let wanted = Wanted(Arc::downgrade(&request));
        let work = move || {
            // The work may outlast the request.
            let _turn = turn;
            faults::reach("upload", "decoder");
            work(wanted)
        };
        web::block(work).await.map_err(|_| ApiError::internal("the decoder crashed on this request"))?
    }
}

/// Hears nothing more once its request has gone.
struct Heedful<D>(D, Wanted);

impl<D: VoiceDetector> VoiceDetector for Heedful<D> {
    fn speech_probability(&mut self, frame: &[f32; FRAME]) -> f32 {
        if self.1.still() { self.0.speech_probability(frame) } else { 0.0 }
    }
}

/// Decodes a file and finds the voice in it. `param` is where the request had it. Keep the share until it is
/// transcribed.
pub async fn speech_of(engine: &Engine, file: Vec<u8>, param: &str) -> Result<(Speech, Share), ApiError> {
    let (detector, pool) = (engine.silero.detector(), engine.held_bytes.clone());
    let most_seconds = engine.config.limits.audio_seconds;
    FOR_REQUESTS
        .run(move |wanted| {
            let samples = samples_of(file, most_seconds, &wanted)?;
            let held = pool.take(size_of_val(&samples[..]))?;
            Ok((Speech::detect(samples, &mut Heedful(detector, wanted)), held))
        })
        .await
        .map_err(|error| error.at(param))
}

/// Mono, at the rate of speech. It is slow.
pub fn samples_of(file: Vec<u8>, most_seconds: u32, wanted: &Wanted) -> Result<Vec<f32>, ApiError> {
    antiphon_audio::decode_while(file, SPEECH_RATE, most_seconds, &|| wanted.still()).map_err(|error| {
        let key = if matches!(error, DecodeError::TooLong { .. }) { " (limits.audio_seconds)" } else { "" };
        ApiError::bad_request("invalid_audio", format!("{error}{key}"))
    })
}
