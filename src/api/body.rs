//! Reading a request's body within the limits: its size, its rate, and the memory that all requests share.

use std::future::{Ready, ready};
use std::io::Read;
use std::time::Duration;

use actix_web::dev::Payload;
use actix_web::http::StatusCode;
use actix_web::http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use actix_web::{FromRequest, HttpRequest, web};
use antiphon_config::Limits;
use antiphon_protocol::json::{self, typed};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::State;
use super::admission::Reservation;
use super::error::ApiError;
use super::upload::FOR_REQUESTS;

/// A 32 kbit/s line. Without a minimum, a trickle would count against the concurrency limit for ever.
const MIN_BYTES_PER_SECOND: f64 = 4000.0;
const INFLATE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
enum Compression {
    Gzip,
    Deflate,
}

pub struct Body {
    payload: Payload,
    declared: Option<usize>,
    compression: Option<Compression>,
    limits: Limits,
    held: Reservation,
}

impl FromRequest for Body {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let declared =
            request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        let state =
            request.app_data::<web::Data<State>>().ok_or_else(|| ApiError::internal("there is no server"));
        ready(state.and_then(|state| {
            state.engine()?;
            let held = state.held_bytes.reserve(0)?;
            Ok(Self {
                payload: payload.take(),
                declared,
                compression: compression_of(request)?,
                limits: state.limits,
                held,
            })
        }))
    }
}

/// A value that names no compression is ignored, since some clients put their character set there.
fn compression_of(request: &HttpRequest) -> Result<Option<Compression>, ApiError> {
    let values = request.headers().get_all(CONTENT_ENCODING);
    let names = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    let mut codings = names.filter_map(|name| match &name.trim_ascii().to_ascii_lowercase()[..] {
        b"gzip" | b"x-gzip" => Some(Some(Compression::Gzip)),
        b"deflate" => Some(Some(Compression::Deflate)),
        b"br" | b"zstd" | b"compress" | b"x-compress" => Some(None),
        _ => None,
    });
    match (codings.next(), codings.next()) {
        (None, _) => Ok(None),
        (Some(readable @ Some(_)), None) => Ok(readable),
        _ => Err(ApiError::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "unsupported_encoding",
            "the body may be compressed only once, with gzip or deflate",
        )),
    }
}

fn unreadable(cause: impl std::fmt::Display) -> ApiError {
    ApiError::bad_request("invalid_body", format!("cannot read the body: {cause}"))
}

impl Body {
    /// Keep the reservation for as long as the bytes, or what is made of them. `key` names the limit, if it can be set.
    /// The limit holds for a compressed body both as it is sent and as it is inflated.
    pub async fn bytes(
        mut self,
        limit: usize,
        key: Option<&'static str>,
    ) -> Result<(web::Bytes, Reservation), ApiError> {
        let (mut bytes, stall_limit) = (Vec::new(), self.limits.stall());
        let fits = move |size| match key {
            _ if size <= limit => Ok(()),
            Some(key) => Err(ApiError::over_size("the body", limit, key)),
            None => Err(ApiError::too_large("the body", limit)),
        };
        fits(self.declared.unwrap_or(0))?;
        let began = Instant::now();
        let due = |size: usize| {
            (began + Duration::from_secs_f64(size as f64 / MIN_BYTES_PER_SECOND)).min(Instant::now())
                + stall_limit
        };
        while let Some(chunk) = timeout_at(due(bytes.len()), self.payload.next())
            .await
            .map_err(|_| ApiError::unsent(stall_limit))?
        {
            let chunk = chunk.map_err(unreadable)?;
            fits(bytes.len() + chunk.len())?;
            self.held.grow(chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        let Some(compression) = self.compression else { return Ok((bytes.into(), self.held)) };
        let mut held = self.held;
        let inflate = move |_| {
            let mut decoder: Box<dyn Read> = match compression {
                Compression::Gzip => Box::new(MultiGzDecoder::new(&bytes[..])),
                Compression::Deflate => Box::new(ZlibDecoder::new(&bytes[..])),
            };
            let mut inflated = Vec::new();
            while let read @ 1.. =
                (&mut decoder).take(INFLATE_BYTES).read_to_end(&mut inflated).map_err(unreadable)?
            {
                fits(inflated.len())?;
                held.grow(read)?;
            }
            Ok((inflated.into(), held))
        };
        FOR_REQUESTS.run(inflate).await
    }

    /// The content type is not consulted: `curl -d` gets it wrong. No body at all is an empty object.
    pub async fn json<T: DeserializeOwned + Send + 'static>(self) -> Result<(T, Reservation), ApiError> {
        let limits = self.limits;
        let (bytes, held) = self.bytes(limits.body_bytes, Some("body_bytes")).await?;
        let bytes = if bytes.is_empty() { web::Bytes::from_static(b"{}") } else { bytes };
        // Reading megabytes takes long enough to delay the calls on this thread.
        let parse = move || Ok((typed("", json::object(&bytes, &limits)?)?, held));
        web::block(parse).await.map_err(ApiError::internal)?
    }
}
