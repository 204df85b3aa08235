//! `POST /v1/audio/transcriptions`

use std::collections::HashMap;
use std::sync::Arc;

use actix_multipart::Multipart;
use actix_web::{HttpRequest, HttpResponse, web};
use antiphon_actors::asr::Transcribe;
use antiphon_actors::ingest::Speech;
use antiphon_actors::{Outlet, Priority, SPEECH_RATE};
use futures_util::TryStreamExt;
use serde_json::json;

use super::State;
use super::error::ApiError;
use crate::audio;

const LARGEST_UPLOAD: usize = 128 << 20;
const LONGEST_AUDIO_SECONDS: u32 = 3600;
const MOST_FIELDS: usize = 256;

/// A form's fields by name. They may come in any order.
async fn read_form(
    request: &HttpRequest,
    payload: web::Payload,
) -> Result<HashMap<String, Vec<u8>>, ApiError> {
    let too_large = || ApiError::too_large("the upload", LARGEST_UPLOAD);
    let declared = request
        .headers()
        .get("content-length")
        .and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    if declared.is_some_and(|length| length > LARGEST_UPLOAD) {
        return Err(too_large());
    }
    let malformed = |error| {
        ApiError::bad_request("invalid_body", format!("expected a multipart/form-data body: {error}"))
    };
    let (mut form, mut fields, mut size) = (Multipart::new(request.headers(), payload), HashMap::new(), 0);
    for _ in 0..=MOST_FIELDS {
        let Some(mut field) = form.try_next().await.map_err(malformed)? else { return Ok(fields) };
        let mut bytes = Vec::new();
        while let Some(chunk) = field.try_next().await.map_err(malformed)? {
            size += chunk.len();
            if size > LARGEST_UPLOAD {
                return Err(too_large());
            }
            bytes.extend_from_slice(&chunk);
        }
        fields.insert(field.name().unwrap_or_default().to_owned(), bytes);
    }
    Err(ApiError::bad_request("invalid_body", format!("the form has more than {MOST_FIELDS} fields")))
}

pub async fn transcribe(
    state: web::Data<State>,
    request: HttpRequest,
    payload: web::Payload,
) -> Result<HttpResponse, ApiError> {
    let engine = state.engine()?;
    let mut form = read_form(&request, payload).await?;
    let recogniser = engine.stages.recogniser()?;
    let file = form.remove("file").ok_or_else(|| ApiError::missing("file"))?;
    let field = |name: &str| form.get(name).map(|bytes| String::from_utf8_lossy(bytes));
    let format = field("response_format").unwrap_or("json".into());
    if !["json", "text", "verbose_json"].contains(&&*format) {
        return Err(ApiError::unsupported(
            "response_format",
            format_args!("{format:?}: use json, text or verbose_json"),
        ));
    }
    if field("stream").is_some_and(|stream| stream.eq_ignore_ascii_case("true")) {
        return Err(ApiError::unsupported("stream", "streamed transcriptions"));
    }
    if form.contains_key("timestamp_granularities[]") {
        return Err(ApiError::unsupported("timestamp_granularities", "timestamps"));
    }
    let hints = recogniser.hints(field("language").as_deref(), &field("prompt").unwrap_or_default());
    let hints = Arc::new(hints.map_err(|failure| ApiError::from(failure).at("language"))?);

    let mut detector = engine.silero.detector();
    let speech = web::block(move || {
        audio::decode(file, SPEECH_RATE, LONGEST_AUDIO_SECONDS)
            .map(|samples| Speech::detect(samples, &mut detector))
    });
    let speech = speech.await.map_err(ApiError::internal)?;
    let speech =
        speech.map_err(|error| ApiError::bad_request("invalid_audio", error.to_string()).at("file"))?;

    let (seconds, (outlet, mut result)) = (speech.seconds(), Outlet::channel());
    let _ticket = engine.stages.transcribe(Transcribe { speech, hints }, Priority::Upload, outlet)?;
    let transcript =
        result.recv().await.ok_or_else(|| ApiError::internal("the recogniser has stopped"))?.event?;
    let usage = json!({"type": "duration", "seconds": seconds.ceil() as u64});
    Ok(match &*format {
        "text" => HttpResponse::Ok().content_type("text/plain; charset=utf-8").body(transcript.text + "\n"),
        "json" => HttpResponse::Ok().json(json!({"text": transcript.text, "usage": usage})),
        _ => HttpResponse::Ok().json(json!({
            "task": "transcribe",
            "language": transcript.language.unwrap_or_default(),
            "duration": seconds,
            "text": transcript.text,
            "usage": usage,
        })),
    })
}
