//! The HTTP server. Wire types live here and nowhere else.

mod admission;
mod body;
mod chat;
mod cors;
mod encoder;
mod error;
mod keys;
mod media;
mod metrics;
mod middleware;
mod openapi;
mod page;
mod realtime;
mod request;
mod server;
mod sockets;
mod speech;
mod sse;
mod transcriptions;
mod upload;
mod voices;

use std::sync::{Arc, OnceLock};

use actix_web::http::StatusCode;
use actix_web::{HttpRequest, HttpResponse, Route, web};
use antiphon_actors::session::Refusal;
use antiphon_protocol::{json, tools};
use serde_json::{Value, json};
use tokio::sync::watch;

use self::admission::{Limiter, Reservation};
use self::cors::Origins;
use self::error::ApiError;
use self::keys::Keys;
use self::metrics::Metrics;
pub use self::server::{serve, start};
use crate::engine::Engine;
use antiphon_config::{Config, Limits, NO_MODEL, RANDOM_WEIGHTS};

/// What all handlers share.
struct State {
    /// Empty until the models are ready.
    engine: OnceLock<Arc<Engine>>,
    phase: watch::Sender<Phase>,
    keys: Keys,
    origins: Origins,
    limits: Limits,
    /// The concurrency limits on Realtime calls and on REST requests.
    calls: Limiter,
    requests: Limiter,
    /// The memory limit on the bodies and the decoded media of REST requests.
    held_bytes: Limiter,
    metrics: Metrics,
}

enum Phase {
    Open,
    /// Work in progress may finish.
    Draining,
    Aborted(Abort),
}

/// Why work in progress must end now.
#[derive(Clone)]
enum Abort {
    Shutdown,
    /// With what happened to the device.
    DeviceLost(String),
}

impl From<Abort> for ApiError {
    fn from(abort: Abort) -> Self {
        match abort {
            Abort::Shutdown => Refusal::Draining.into(),
            Abort::DeviceLost(reason) => Self::new(StatusCode::SERVICE_UNAVAILABLE, "device_lost", reason),
        }
    }
}

impl State {
    fn new(config: &Config, keys: Keys) -> anyhow::Result<Self> {
        Ok(Self {
            engine: OnceLock::new(),
            phase: watch::Sender::new(Phase::Open),
            origins: Origins::new(&config.allowed_origins, keys.are_required())?,
            keys,
            limits: config.limits,
            calls: Limiter::new(config.max_sessions, "too_many_sessions", "calls (max_sessions)"),
            requests: Limiter::new(config.max_requests, "too_many_requests", "requests (max_requests)"),
            held_bytes: Limiter::new(
                config.limits.held_bytes,
                "too_many_bytes",
                "bytes held (limits.held_bytes)",
            ),
            metrics: Metrics::default(),
        })
    }

    fn engine(&self) -> Result<&Arc<Engine>, ApiError> {
        self.engine.get().ok_or_else(|| {
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "not_ready", "the models are still loading")
        })
    }

    fn check_ready(&self) -> Result<(), ApiError> {
        match &*self.phase.borrow() {
            Phase::Open => self.engine().map(drop),
            Phase::Draining => Err(Abort::Shutdown.into()),
            Phase::Aborted(abort) => Err(abort.clone().into()),
        }
    }

    /// Reserves before it checks the phase, so that a shutdown which this does not see will see the reservation.
    fn admit(&self, limiter: &Limiter) -> Result<Reservation, ApiError> {
        let reservation = limiter.reserve(1);
        self.check_ready().and(reservation)
    }

    /// Waits until work in progress must end.
    async fn aborted(&self) -> Abort {
        let mut phase = self.phase.subscribe();
        match phase.wait_for(|phase| matches!(phase, Phase::Aborted(_))).await.as_deref() {
            Ok(Phase::Aborted(abort)) => abort.clone(),
            _ => Abort::Shutdown,
        }
    }
}

/// All but the page's. The methods of one path are next to each other.
fn api_routes() -> Vec<(&'static str, Route)> {
    vec![
        ("/healthz", web::get().to(async || HttpResponse::Ok().json(json!({"status": "ok"})))),
        ("/readyz", web::get().to(ready)),
        ("/metrics", web::get().to(metrics::report)),
        ("/openapi.json", web::get().to(openapi::describe)),
        ("/v1/models", web::get().to(list_models)),
        ("/v1/models/{id:.+}", web::get().to(get_model)),
        (realtime::PATH, web::get().to(realtime::connect)),
        (realtime::SECRETS_PATH, web::post().to(realtime::mint)),
        ("/v1/realtime/calls{rest:.*}", web::post().to(realtime::refuse_webrtc)),
        ("/v1/chat/completions", web::post().to(chat::complete)),
        ("/v1/encoder/rows", web::post().to(encoder::encode)),
        ("/v1/audio/speech", web::post().to(speech::speak)),
        ("/v1/audio/voices", web::get().to(voices::list)),
        ("/v1/audio/voices", web::post().to(voices::create)),
        ("/v1/audio/voice_consents", web::post().to(voices::create)),
        ("/v1/audio/transcriptions", web::post().to(transcriptions::transcribe)),
        ("/v1/audio/translations", web::post().to(transcriptions::translate)),
    ]
}

fn routes(config: &mut web::ServiceConfig) {
    let mut routes = api_routes().into_iter().chain(page::routes()).peekable();
    while let Some((path, route)) = routes.next() {
        let mut resource = web::resource(path).route(route);
        while let Some((_, other_method)) = routes.next_if(|(next, _)| *next == path) {
            resource = resource.route(other_method);
        }
        config.service(resource.default_service(web::to(wrong_method)));
    }
}

async fn unknown_route(request: HttpRequest) -> Result<HttpResponse, ApiError> {
    Err(ApiError::new(
        StatusCode::NOT_FOUND,
        "unknown_url",
        format!("there is no route {} {}", request.method(), request.path()),
    ))
}

async fn wrong_method(request: HttpRequest) -> Result<HttpResponse, ApiError> {
    let message = format!("{} does not take {}", request.path(), request.method());
    Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message))
}

async fn ready(state: web::Data<State>) -> Result<HttpResponse, ApiError> {
    state.check_ready().map(|()| HttpResponse::Ok().json(json!({"status": "ready"})))
}

fn model(id: &str) -> Value {
    json!({"id": id, "object": "model", "created": 0, "owned_by": "antiphon"})
}

async fn list_models(state: web::Data<State>) -> Result<HttpResponse, ApiError> {
    let engine = state.engine()?;
    let (Config { asr, thinker, talker, random_weights, .. }, thinker_name) =
        (&engine.config, engine.thinker_name());
    let label = if *random_weights { RANDOM_WEIGHTS } else { "" };
    // Piper's shapes are only in its weights' file, so a voice is never made up.
    let voice = (talker.model != thinker.model).then_some((&talker.model, ""));
    let loaded = [(&thinker_name, label), (&asr.model, label)]
        .into_iter()
        .chain(voice)
        .filter(|(id, _)| *id != NO_MODEL);
    let listed: Value = loaded.map(|(id, label)| model(&format!("{id}{label}"))).collect();
    Ok(HttpResponse::Ok().json(json!({"object": "list", "data": listed})))
}

/// Any name in a request means the loaded model, so every name exists.
async fn get_model(id: web::Path<String>) -> HttpResponse {
    HttpResponse::Ok().json(model(&id))
}
