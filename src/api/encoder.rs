//! `POST /v1/encoder/rows`: the route of a disaggregated encoder, which replicas call to encode a multimodal item.

use std::sync::Arc;

use actix_web::{HttpRequest, HttpResponse, web};
use antiphon_actors::{Failure, OutputSink};

use super::State;
use super::body::Body;
use super::error::ApiError;
use super::openapi::schema::variant;
use crate::remote::{PRIORITY_HEADER, WirePriority};

/// Three bytes for each of the most pixels that `thinker.image_pixels` can allow, and room for a header.
const MAX_ITEM_BYTES: usize = 49 << 20;

pub async fn encode(
    state: web::Data<State>,
    request: HttpRequest,
    body: Body,
) -> Result<HttpResponse, ApiError> {
    let engine = state.engine()?;
    let transport =
        engine.served_encoder.clone().ok_or(Failure::NoStage("tier of encoders (--encoder-only)"))?;
    let priority = request.headers().get(PRIORITY_HEADER).and_then(|name| variant(name.to_str().ok()?));
    let priority: WirePriority = priority.unwrap_or_default();
    let ((message, _held), reader) = (body.bytes(MAX_ITEM_BYTES, None).await?, Arc::clone(&transport));
    let item = web::block(move || reader.unpack_item(&message)).await.map_err(ApiError::internal)?;
    let item = Arc::new(item.map_err(|error| ApiError::invalid("piece", error))?);

    let (sink, mut answer) = OutputSink::channel();
    let _handle = engine.stages.encode(vec![Arc::clone(&item)], priority.into(), sink)?;
    answer.recv().await.ok_or_else(|| ApiError::internal("the encoder has stopped"))?.event?;
    let rows = web::block(move || transport.pack_embedding(&item)).await.map_err(ApiError::internal)?;
    Ok(HttpResponse::Ok().content_type("application/octet-stream").body(rows.map_err(ApiError::internal)?))
}
