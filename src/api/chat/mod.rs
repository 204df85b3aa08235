//! `POST /v1/chat/completions`

mod completion;
mod messages;
mod request;
mod response;
mod tool_schemas;
mod transcripts;
mod wire;

use actix_web::{HttpResponse, web};

use self::completion::Completion;
pub use self::request::ChatRequest;
use self::response::Responder;
pub use self::transcripts::TranscriptCache;
pub use self::wire::{ChatChunk, ChatCompletion};
use super::State;
use super::body::Body;
use super::error::ApiError;

pub async fn complete(
    state: web::Data<State>,
    transcripts: web::Data<TranscriptCache>,
    body: Body,
) -> Result<HttpResponse, ApiError> {
    let ((request, mut held), shared, cache) =
        (body.json::<ChatRequest>().await?, state.clone(), transcripts.clone());
    let validation = web::block(move || request.validate(shared.engine()?, &cache));
    let (engine, mut request) = (state.engine()?, validation.await.map_err(ApiError::internal)??);
    let (voice, container) = match request.speech {
        Some((voice, container)) => (Some(voice.resolve(engine).await?), Some(container)),
        None => (None, None),
    };
    request.think.messages = request.messages.resolve(&state, &mut held).await?;

    let completion = Completion::start(engine, request.think, voice, held).await?;
    let responder = Responder::new(engine.thinker_name(), container, transcripts);
    if request.streamed {
        responder.stream(completion, request.include_usage)
    } else {
        responder.whole(completion).await
    }
}
