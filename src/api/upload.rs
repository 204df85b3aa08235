//! What clients upload: multipart forms, and the audio files in them.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use actix_multipart::Multipart;
use actix_web::{HttpRequest, web};
use antiphon_actors::ingest::{FRAME, Speech, VoiceDetector};
use antiphon_actors::{SPEECH_RATE, faults};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use super::State;
use super::admission::Reservation;
use super::body::Body;
use super::error::ApiError;
use antiphon_audio::DecodeError;

const MAX_FIELDS: usize = 256;
const CHUNK_BYTES: usize = 64 << 10;
const CORES_PER_DECODER: usize = 4;

/// A small file can take seconds and hundreds of megabytes to decode, so only a few are open at once.
pub struct DecoderPool(LazyLock<Semaphore>);

pub static FOR_REQUESTS: DecoderPool = DecoderPool(LazyLock::new(permits_for_cores));
/// So that a caller never waits behind an upload.
pub static FOR_CALLS: DecoderPool = DecoderPool(LazyLock::new(permits_for_cores));

fn permits_for_cores() -> Semaphore {
    Semaphore::new((std::thread::available_parallelism().map_or(1, usize::from) / CORES_PER_DECODER).max(2))
}

/// Names and values. They may come in any order, and of a repeated name the last counts.
pub struct Form(Vec<(String, Vec<u8>)>);

impl Form {
    pub async fn read(
        request: &HttpRequest,
        body: Body,
        limit: usize,
    ) -> Result<(Self, Reservation), ApiError> {
        let (bytes, held) = body.bytes(limit, Some("upload_bytes")).await?;
        let malformed = |error| {
            ApiError::bad_request("invalid_body", format!("expected a multipart/form-data body: {error}"))
        };
        // Parsed in chunks, with the thread's other work between them.
        let chunks = stream::unfold(bytes, async |mut rest| {
            tokio::task::yield_now().await;
            (!rest.is_empty()).then(|| (Ok(rest.split_to(rest.len().min(CHUNK_BYTES))), rest))
        });
        let (mut form, mut fields) = (Multipart::new(request.headers(), chunks.fuse()), Vec::new());
        for _ in 0..=MAX_FIELDS {
            let Some(mut field) = form.try_next().await.map_err(malformed)? else {
                return Ok((Self(fields), held));
            };
            let mut bytes = Vec::new();
            while let Some(chunk) = field.try_next().await.map_err(malformed)? {
                bytes.extend_from_slice(&chunk);
            }
            fields.push((field.name().unwrap_or_default().to_owned(), bytes));
        }
        Err(ApiError::bad_request("invalid_body", format!("the form has more than {MAX_FIELDS} fields")))
    }

    pub fn take(&mut self, name: &str) -> Option<Vec<u8>> {
        let index = self.0.iter().rposition(|(field, _)| field == name)?;
        Some(self.0.remove(index).1)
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

/// Tells work on another thread that its request has been dropped.
#[derive(Clone)]
pub struct Cancellation(std::sync::Weak<()>);

impl Cancellation {
    fn is_cancelled(&self) -> bool {
        self.0.strong_count() == 0
    }
}

impl DecoderPool {
    /// Runs slow work on a client's file, off the sockets' thread, once a decoder is free.
    pub async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce(Cancellation) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let (permit, request) = (self.0.acquire().await.map_err(ApiError::internal)?, Arc::new(()));
        let cancellation = Cancellation(Arc::downgrade(&request));
        let work = move || {
            // The work may outlast the request.
            let _permit = permit;
            faults::reach("upload", "decoder");
            work(cancellation)
        };
        web::block(work).await.map_err(|_| ApiError::internal("the decoder crashed on this request"))?
    }
}

/// A voice detector that stops computing, and reports silence, once its request is cancelled.
struct Cancellable<D>(D, Cancellation);

impl<D: VoiceDetector> VoiceDetector for Cancellable<D> {
    fn speech_probability(&mut self, frame: &[f32; FRAME]) -> f32 {
        if self.1.is_cancelled() { 0.0 } else { self.0.speech_probability(frame) }
    }
}

/// Decodes a file and finds the voice in it. `param` is where the request had it. Keep the reservation until it
/// is transcribed.
pub async fn decode_speech(
    state: &State,
    file: Vec<u8>,
    param: &str,
) -> Result<(Speech, Reservation), ApiError> {
    let (detector, held_bytes) = (state.engine()?.silero.detector(), state.held_bytes.clone());
    let max_seconds = state.limits.audio_seconds;
    FOR_REQUESTS
        .run(move |cancellation| {
            let samples = samples_of(file, max_seconds, &cancellation)?;
            let held = held_bytes.reserve(size_of_val(&samples[..]))?;
            Ok((Speech::detect(samples, &mut Cancellable(detector, cancellation)), held))
        })
        .await
        .map_err(|error| error.at(param))
}

/// Decodes a file to mono at `SPEECH_RATE`. It is slow, so run it in a [`DecoderPool`].
pub fn samples_of(
    file: Vec<u8>,
    max_seconds: u32,
    cancellation: &Cancellation,
) -> Result<Vec<f32>, ApiError> {
    antiphon_audio::decode_while(file, SPEECH_RATE, max_seconds, &|| !cancellation.is_cancelled()).map_err(
        |error| {
            let key =
                if matches!(error, DecodeError::TooLong { .. }) { " (limits.audio_seconds)" } else { "" };
            ApiError::bad_request("invalid_audio", format!("{error}{key}"))
        },
    )
}
