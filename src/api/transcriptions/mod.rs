//! `POST /v1/audio/transcriptions` and `POST /v1/audio/translations`

mod cues;
mod request;
mod response;
mod subtitles;

use std::sync::Arc;

use actix_web::{HttpRequest, HttpResponse, web};
use antiphon_actors::asr::{AsrEvent, AsrParams, AsrProcessor, Task, Transcribe};
use antiphon_actors::{Failure, OutputSink, Priority};
use futures_util::{StreamExt, TryStreamExt, stream};

use self::request::OutputOptions;
pub use self::request::TranscriptionRequest;
pub use self::response::contents;
use super::body::Body;
use super::error::ApiError;
use super::form::Form;
use super::upload::decode_speech;
use super::{State, sse};

pub async fn transcribe(
    state: web::Data<State>,
    request: HttpRequest,
    body: Body,
) -> Result<HttpResponse, ApiError> {
    recognise(Task::Transcribe, &state, &request, body).await
}

pub async fn translate(
    state: web::Data<State>,
    request: HttpRequest,
    body: Body,
) -> Result<HttpResponse, ApiError> {
    recognise(Task::Translate, &state, &request, body).await
}

async fn recognise(
    task: Task,
    state: &State,
    request: &HttpRequest,
    body: Body,
) -> Result<HttpResponse, ApiError> {
    let engine = state.engine()?;
    let (form, upload) = Form::read(request, body, state.limits.upload_bytes, Some("upload_bytes")).await?;
    let recogniser = engine.stages.recogniser()?;
    let mut request = TranscriptionRequest::from_form(form)?;
    let (options, file) = (request.output_options(task)?, std::mem::take(&mut request.file));
    let params = Arc::new(checked_params(recogniser, request, &options)?);

    let (speech, held) = decode_speech(state, file, "file").await?;
    drop(upload);
    let (seconds, (sink, mut deliveries)) = (speech.seconds(), OutputSink::channel());
    let handle =
        engine.stages.transcribe_in_parts(Transcribe::new(speech, params), Priority::Upload, sink)?;
    let mut results = stream::poll_fn(move |context| {
        let _cancels_when_dropped = (&handle, &held);
        deliveries.poll_recv(context)
    })
    .map(|delivery| delivery.event.map_err(ApiError::from));

    if options.streamed {
        let events =
            results.try_filter_map(move |result| std::future::ready(Ok(response::event(&options, result))));
        return Ok(sse::respond(events));
    }
    while let Some(result) = results.try_next().await? {
        if let AsrEvent::Done(transcript) = result {
            return Ok(response::whole(&options, &transcript, seconds));
        }
    }
    Err(ApiError::internal("the recogniser has stopped"))
}

fn checked_params(
    recogniser: &dyn AsrProcessor,
    request: TranscriptionRequest,
    options: &OutputOptions,
) -> Result<AsrParams, ApiError> {
    let (limits, task, detail) = (recogniser.limits(), options.task, options.detail());
    // A long segment is cut into cues by its words, if the recogniser can time them.
    let detail = if options.is_subtitles() { detail.max(limits.finest_detail) } else { detail };
    if task == Task::Translate && !limits.translates {
        return Err(ApiError::unsupported(
            "model",
            "translation with the loaded recogniser: it takes a multilingual Whisper that is neither turbo nor distilled",
        ));
    }
    if detail > limits.finest_detail {
        return Err(ApiError::unsupported(
            "timestamp_granularities",
            "these times with the loaded recogniser",
        ));
    }
    let prompt = request.prompt.unwrap_or_default();
    let params = asr_params(recogniser, (request.language, request.languages), (&prompt, &request.keywords));
    Ok(AsrParams { task, detail, ..params.map_err(|failure| ApiError::from(failure).at("language"))? })
}

/// The language and the prompt, from the fields that uploads and calls share, each in its older and its newer form.
pub fn asr_params(
    recogniser: &dyn AsrProcessor,
    (language, languages): (Option<String>, Vec<String>),
    (prompt, keywords): (&str, &[String]),
) -> Result<AsrParams, Failure> {
    // Several `languages` leave it to detection, and so does one that the recogniser lacks.
    let only_language = <[_; 1]>::try_from(languages).ok().map(|[only]| only);
    let only_language = only_language.filter(|only| recogniser.params(Some(only), "").is_ok());
    // Whisper spells a word as the text before it did.
    recogniser.params(language.or(only_language).as_deref(), &format!("{prompt} {}", keywords.join(", ")))
}
