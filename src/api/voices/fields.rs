//! The recordings and texts that the cloning routes take, and their limits.

use std::sync::Arc;

use actix_web::HttpRequest;
use antiphon_actors::SPEECH_RATE;
use antiphon_actors::ingest::Speech;

use crate::api::admission::Reservation;
use crate::api::body::Body;
use crate::api::error::ApiError;
use crate::api::form::Form;
use crate::api::upload::FOR_REQUESTS;
use crate::engine::Engine;

/// OpenAI's limit.
const MAX_RECORDING_BYTES: usize = 10 << 20;
/// With room for the texts.
const MAX_FORM_BYTES: usize = MAX_RECORDING_BYTES + (1 << 20);
const MIN_SPEECH_SECONDS: f64 = 1.0;
pub const MAX_NAME_CHARACTERS: usize = 256;
/// Twice what a fast talker says in the longest sample.
pub const MAX_TEXT_CHARACTERS: usize = 1500;

pub async fn read_form(
    request: &HttpRequest,
    body: Body,
    recording: &str,
) -> Result<(Form, Reservation), ApiError> {
    let form = Form::read(request, body, MAX_FORM_BYTES, None).await;
    form.map_err(|error| if error.code() == "too_large" { too_large(recording) } else { error })
}

/// Gives back a file that is fit to keep: one in which the voice detector hears enough speech.
pub async fn recording(
    engine: &Engine,
    param: &str,
    file: Vec<u8>,
    max_seconds: u32,
) -> Result<Arc<[u8]>, ApiError> {
    if file.len() > MAX_RECORDING_BYTES {
        return Err(too_large(param));
    }
    let mut detector = engine.silero.detector();
    let check = move |_| {
        let kept = Arc::from(&file[..]);
        let samples =
            antiphon_audio::decode(file, SPEECH_RATE, max_seconds).map_err(|error| match error {
                antiphon_audio::DecodeError::TooLong { .. } => {
                    let message = format!("the recording is too long: the limit is {max_seconds} s");
                    ApiError::bad_request("audio_too_long", message)
                }
                error => ApiError::bad_request("invalid_audio", error.to_string()),
            })?;
        let speech = Speech::detect(samples, &mut detector);
        match speech.voiced_seconds() {
            MIN_SPEECH_SECONDS.. => Ok(kept),
            0.0 if speech.seconds() >= MIN_SPEECH_SECONDS => Err(ApiError::bad_request(
                "audio_silent",
                "the recording is silent: no speech is heard in it",
            )),
            seconds => Err(ApiError::bad_request(
                "audio_too_short",
                format!(
                    "the recording is too short: it has {seconds:.2} s of speech, and needs {MIN_SPEECH_SECONDS} s"
                ),
            )),
        }
    };
    FOR_REQUESTS.run(check).await.map_err(|error| error.at(param))
}

/// On one line, and without the byte-order mark of a file that it was read from. A blank text is none.
pub fn text(param: &str, given: Option<String>, max_characters: usize) -> Result<Option<String>, ApiError> {
    let given = given.unwrap_or_default();
    let given = given.trim_start_matches('\u{feff}').trim();
    if given.chars().nth(max_characters).is_some() {
        return Err(ApiError::invalid(param, format_args!("the limit is {max_characters} characters")));
    }
    let line = given.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.contains(|character: char| character.is_control() || character == char::REPLACEMENT_CHARACTER) {
        return Err(ApiError::invalid(param, "it must be UTF-8 text without control characters"));
    }
    Ok((!line.is_empty()).then_some(line))
}

pub fn label(param: &str, given: Option<String>) -> Result<String, ApiError> {
    text(param, given, MAX_NAME_CHARACTERS)?.ok_or_else(|| ApiError::missing(param))
}

fn too_large(param: &str) -> ApiError {
    ApiError::too_large("the recording", MAX_RECORDING_BYTES).at(param)
}
