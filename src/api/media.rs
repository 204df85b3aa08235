//! Recordings and images inside a request, decoded and preprocessed for a multimodal thinker.

use std::sync::Arc;

use antiphon_actors::encoder::{Media, Raw};
use antiphon_actors::thinker::{Part, Role};
use antiphon_actors::{Failure, Stages};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::error::ApiError;
use super::upload::{Cancellation, DecoderPool};
use crate::engine::Engine;

const MAX_IMAGES: usize = 64;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct ImageUrl {
    /// A data URL of a PNG, JPEG or WebP file. It needs --omni.
    url: String,
}

/// Loads the media of one request or event. Each is decoded and preprocessed, off the sockets' thread, before the
/// next is begun, so what cannot fit the context is refused before it costs much.
pub struct MediaLoader<'a> {
    stages: &'a Stages,
    decoders: &'static DecoderPool,
    max_pixels: u64,
    images: usize,
    rows: usize,
}

impl<'a> MediaLoader<'a> {
    pub fn new(engine: &'a Engine, decoders: &'static DecoderPool) -> Self {
        Self {
            stages: &engine.stages,
            decoders,
            max_pixels: engine.config.limits.image_pixels,
            images: 0,
            rows: 0,
        }
    }

    /// Otherwise recordings reach the thinker as their transcripts.
    pub fn takes_audio(&self) -> bool {
        self.stages.processors().takes_audio()
    }

    /// `kind` is the type of the part at `param`, and `source` its URL or an object with one.
    pub async fn image(
        &mut self,
        param: &str,
        kind: &str,
        role: Role,
        source: Value,
    ) -> Result<Part, ApiError> {
        if self.stages.encoder().is_err() {
            return Err(ApiError::unsupported(
                param,
                format_args!("{kind:?} parts: they need --omni, or a Qwen3-VL thinker"),
            ));
        }
        self.images += 1;
        if self.images > MAX_IMAGES {
            return Err(ApiError::invalid(param, format_args!("the limit is {MAX_IMAGES} images")));
        }
        let url = match source {
            Value::String(url) => Some(url),
            Value::Object(_) => ImageUrl::deserialize(source).ok().map(|image| image.url),
            _ => None,
        };
        let url = url.ok_or_else(|| ApiError::missing(&format!("{param}.image_url")))?;
        if !url.starts_with("data:") {
            return Err(ApiError::unsupported(param, "fetching images: send a base64 data URL"));
        }
        let max_pixels = self.max_pixels;
        let decode = move |_: &Cancellation| {
            let invalid = |cause: String| ApiError::bad_request("invalid_image", cause);
            let file =
                base64_file(&url).map_err(|error| invalid(format!("the image is not base64: {error}")))?;
            antiphon_image::decode(&file, max_pixels).map_err(|error| invalid(error.to_string()))
        };
        self.load(param, role, decode).await
    }

    /// `decode` gives mono samples at `SPEECH_RATE`.
    pub async fn audio(
        &mut self,
        param: &str,
        role: Role,
        decode: impl FnOnce(&Cancellation) -> Result<Vec<f32>, ApiError> + Send + 'static,
    ) -> Result<Part, ApiError> {
        self.load(param, role, move |cancellation| decode(cancellation).map(Raw::Audio)).await
    }

    async fn load(
        &mut self,
        param: &str,
        role: Role,
        decode: impl FnOnce(&Cancellation) -> Result<Raw, ApiError> + Send + 'static,
    ) -> Result<Part, ApiError> {
        if role != Role::User {
            return Err(ApiError::invalid(param, "only the user's messages may have audio or images"));
        }
        let encoder = Arc::clone(self.stages.encoder()?);
        let limit = self.stages.processors().local_thinker().map_or(0, |thinker| thinker.limits().context);
        let free_rows = limit - self.rows;
        let loading = self.decoders.run(move |cancellation| {
            let media = Media::new(decode(&cancellation)?);
            // A model scales a large image down, but a long recording stays long.
            if media.is_image() || media.rows() <= free_rows {
                media.preprocess(&*encoder)?;
            }
            if media.rows() <= free_rows {
                Ok(media)
            } else {
                Err(ApiError::from(Failure::ContextFull { limit }))
            }
        });
        let media = loading.await.map_err(|error| error.at(param))?;
        self.rows += media.rows();
        Ok(Part::Media(media))
    }
}

/// Takes bare base64, base64 wrapped in lines, or a data URL.
pub fn base64_file(data: &str) -> Result<Vec<u8>, base64::DecodeError> {
    let data =
        data.strip_prefix("data:").and_then(|url| url.split_once(";base64,")).map_or(data, |(_, data)| data);
    let bare: String = data.split_ascii_whitespace().collect();
    STANDARD_NO_PAD.decode(bare.trim_end_matches('='))
}
