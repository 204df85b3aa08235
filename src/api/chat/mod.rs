//! `POST /v1/chat/completions`

mod completion;
mod messages;
mod request;
mod response;
mod transcripts;

use actix_web::{HttpResponse, web};

use self::completion::Completion;
use self::request::Request;
use self::response::Envelope;
pub use self::transcripts::TranscriptCache;
use super::State;
use super::body::Body;
use super::error::ApiError;

pub async fn complete(
    state: web::Data<State>,
    transcripts: web::Data<TranscriptCache>,
    body: Body,
) -> Result<HttpResponse, ApiError> {
    let ((request, mut held), shared, known) =
        (body.json::<Request>().await?, state.clone(), transcripts.clone());
    let order = web::block(move || request.validate(shared.engine()?, &known));
    let (engine, mut order) = (state.engine()?, order.await.map_err(ApiError::internal)??);
    order.think.messages = order.messages.resolve(&state, &mut held).await?;

    let completion =
        Completion::start(engine, order.think, order.speech.map(|(voice, _)| voice), held).await?;
    let envelope = Envelope::new(&engine.thinker_name(), order.speech.map(|(_, format)| format), transcripts);
    if order.streamed {
        envelope.stream(completion, order.include_usage)
    } else {
        envelope.whole(completion).await
    }
}
