//! The HTTP server: its routes, their wire types, and the state that they share. `routes.rs` lists them all.

mod admission;
mod body;
mod calls;
mod chat;
mod cors;
mod encoder;
mod error;
mod form;
mod framing;
mod health;
mod keys;
mod media;
mod metrics;
mod middleware;
mod models;
mod openapi;
mod page;
mod realtime;
mod records;
mod routes;
mod server;
mod sockets;
mod speech;
mod sse;
mod transcriptions;
mod upload;
mod voices;

use std::sync::{Arc, OnceLock};

use actix_web::http::StatusCode;
use antiphon_actors::session::Refusal;
use tokio::sync::watch;

use self::admission::{Limiter, Reservation};
use self::calls::Calls;
use self::cors::Origins;
use self::error::ApiError;
use self::keys::Keys;
use self::metrics::Metrics;
use self::records::Records;
pub use self::server::{serve, start};
use crate::engine::Engine;
use antiphon_config::{Config, Limits};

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
    /// The memory limit on the bodies and the decoded media of REST requests, and on calls' buffered audio.
    held_bytes: Limiter,
    /// The calls that are over WebRTC or SIP.
    media: Calls,
    records: Records,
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
    fn new(config: &Config, keys: Keys, media: Calls) -> anyhow::Result<Self> {
        let metrics = Metrics::default();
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
            media,
            records: Records::start(&config.records, metrics.lost_records.clone())?,
            metrics,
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

    /// A call is also refused while the audio of those already here takes all the time there is for it.
    fn admit_call(&self) -> Result<Reservation, ApiError> {
        let reservation = self.admit(&self.calls)?;
        if self.engine()?.stages.input_pool().load().is_overloaded() {
            let message = "the server is hearing as many calls as it can";
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "overloaded", message));
        }
        Ok(reservation)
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
