//! Decodes the files that clients upload: a few at a time, off the sockets' thread, and only while their request lasts.

use std::sync::{Arc, LazyLock};

use actix_web::web;
use antiphon_actors::ingest::{FRAME, Speech, VoiceDetector};
use antiphon_actors::{SPEECH_RATE, faults};
use antiphon_audio::DecodeError;
use tokio::sync::Semaphore;

use super::State;
use super::admission::Reservation;
use super::error::ApiError;

const CORES_PER_DECODER: usize = 4;

/// A small file can take seconds and hundreds of megabytes to decode, so only a few are open at once.
pub struct DecoderPool(LazyLock<Semaphore>);

pub static FOR_REQUESTS: DecoderPool = DecoderPool(LazyLock::new(permits_for_cores));
/// So that a caller never waits behind an upload.
pub static FOR_CALLS: DecoderPool = DecoderPool(LazyLock::new(permits_for_cores));

fn permits_for_cores() -> Semaphore {
    Semaphore::new((std::thread::available_parallelism().map_or(1, usize::from) / CORES_PER_DECODER).max(2))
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
