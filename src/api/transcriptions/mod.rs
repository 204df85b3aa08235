//! `POST /v1/audio/transcriptions` and `POST /v1/audio/translations`

mod format;
mod subtitles;

use std::borrow::Borrow;
use std::sync::Arc;

use actix_web::{HttpRequest, HttpResponse, web};
use antiphon_actors::asr::{AsrEvent, AsrParams, AsrProcessor, Detail, Task, Transcribe};
use antiphon_actors::{Failure, OutputSink, Priority};
use futures_util::{StreamExt, TryStreamExt, stream};

use self::format::{Format, Shape};
use super::body::Body;
use super::error::ApiError;
use super::upload::{Form, decode_speech};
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
    let (mut form, upload) = Form::read(request, body, state.limits.upload_bytes).await?;
    let recogniser = engine.stages.recogniser()?;
    let file = form.take("file").ok_or_else(|| ApiError::missing("file"))?;
    let shape = Shape::of(&form, task)?;
    let params = Arc::new(params(recogniser, &form, task, shape.detail())?);

    let (speech, held) = decode_speech(state, file, "file").await?;
    drop((form, upload));
    let (seconds, (sink, mut deliveries)) = (speech.seconds(), OutputSink::channel());
    let handle = engine.stages.transcribe_in_parts(Transcribe { speech, params }, Priority::Upload, sink)?;
    let mut heard = stream::poll_fn(move |context| {
        let _cancels_when_dropped = (&handle, &held);
        deliveries.poll_recv(context)
    })
    .map(|delivery| delivery.event.map_err(ApiError::from));

    if shape.format == Format::Events {
        let events = heard.try_filter_map(move |heard| std::future::ready(Ok(shape.event(&heard))));
        return Ok(sse::respond(events));
    }
    while let Some(heard) = heard.try_next().await? {
        if let AsrEvent::Done(transcript) = heard {
            return Ok(shape.response(&transcript, seconds));
        }
    }
    Err(ApiError::internal("the recogniser has stopped"))
}

fn params(
    recogniser: &dyn AsrProcessor,
    form: &Form,
    task: Task,
    detail: Detail,
) -> Result<AsrParams, ApiError> {
    let limits = recogniser.limits();
    if task == Task::Translate && !limits.translates {
        return Err(ApiError::unsupported(
            "model",
            "translation with the loaded recogniser: it takes a multilingual Whisper",
        ));
    }
    if detail > limits.finest_detail {
        return Err(ApiError::unsupported(
            "timestamp_granularities",
            "these times with the loaded recogniser",
        ));
    }
    let (prompt, keywords) = (form.text("prompt").unwrap_or_default(), form.list("keywords"));
    let params =
        spelling_hints(recogniser, (form.text("language"), form.list("languages")), (&prompt, &keywords));
    Ok(AsrParams { task, detail, ..params.map_err(|failure| ApiError::from(failure).at("language"))? })
}

/// From the fields that uploads and calls share, each in its older and its newer form.
pub fn spelling_hints<S: Borrow<str>>(
    recogniser: &dyn AsrProcessor,
    (language, languages): (Option<S>, Vec<S>),
    (prompt, keywords): (&str, &[S]),
) -> Result<AsrParams, Failure> {
    // Several `languages` leave it to detection, and so does one that the recogniser lacks.
    let only_language = <[_; 1]>::try_from(languages).ok().map(|[only]| only);
    let only_language = only_language.filter(|only| recogniser.params(Some(only.borrow()), "").is_ok());
    // Whisper spells a word as the text before it did.
    recogniser.params(
        language.or(only_language).as_ref().map(S::borrow),
        &format!("{prompt} {}", keywords.join(", ")),
    )
}
