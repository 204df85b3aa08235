//! The start of a session and its end at shutdown, which are the same for every transport.

use std::convert::Infallible;
use std::sync::Arc;

use actix_web::web;
use antiphon_actors::ingest::FrontEnd;
use antiphon_actors::session::{CallLimits, Command, Commands, Outcome};
use antiphon_actors::turn_taking::SemanticDetector;
use antiphon_actors::{Call, Failure, InputShare, RateError};
use antiphon_config::Limits;
use antiphon_models::denoiser::Denoiser;
use antiphon_models::echo::Suppressor;
use antiphon_protocol::SessionObject;
use tracing::Span;

use super::observer::MetricsAndLog;
use crate::api::error::ApiError;
use crate::api::{Abort, Phase, State};
use crate::engine::Engine;

pub type Session = antiphon_protocol::Session<Engine, Call>;

/// Starts the conversation's actors, and names the session in the current span.
pub fn open(
    state: &web::Data<State>,
    object: SessionObject,
) -> Result<(Session, InputShare, Shutdown), ApiError> {
    let engine = state.engine()?;
    Span::current().record("call", object.id());
    let Limits { turn_seconds, items, history_bytes, .. } = state.limits;
    let call = Call::open(
        engine.stages.clone(),
        object.settings(&**engine)?,
        CallLimits { turn_seconds, items, history_bytes },
        Box::new(state.held_bytes.reserve(0)?),
        front_end(engine).map_err(ApiError::internal)?,
        Arc::new(SemanticDetector::new(engine.stages.clone())),
        engine.ingest_threads.assign(),
    );
    let call = call.map_err(ApiError::internal)?;
    let shutdown = Shutdown { state: state.clone(), commands: call.commands() };
    let (share, observer) = (call.input_share(), Box::new(MetricsAndLog(state.clone())));
    Ok((Session::new(Arc::clone(engine), object, call, observer), share, shutdown))
}

fn front_end(engine: &Engine) -> Result<FrontEnd, RateError> {
    let turns = &engine.config.turns;
    Ok(FrontEnd {
        voice_detector: Box::new(engine.silero.gated_detector()),
        echo_suppressor: turns.suppress_echo.then(|| Box::new(Suppressor::default()) as _),
        noise_suppressor: turns.noise_reduction.then(Denoiser::new).transpose()?.map(|it| Box::new(it) as _),
    })
}

/// It is apart from the session, so that it works while a transport is stuck in a write.
pub struct Shutdown {
    state: web::Data<State>,
    commands: Commands,
}

impl Shutdown {
    /// Drains the conversation when the server drains, and aborts it when the server can wait no longer. Either
    /// way the session's outputs then end.
    pub async fn follow(self) -> Infallible {
        self.state.phase.subscribe().wait_for(|phase| !matches!(phase, Phase::Open)).await.ok();
        self.commands.send(Command::Drain).await.ok();
        let outcome = match self.state.aborted().await {
            Abort::Shutdown => Outcome::ShutDown,
            Abort::DeviceLost(reason) => Outcome::Failed(Failure::Internal(reason)),
        };
        self.commands.send(Command::Cut(outcome)).await.ok();
        std::future::pending().await
    }
}
