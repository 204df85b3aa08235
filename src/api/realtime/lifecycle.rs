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
use tokio::time::Instant;
use tracing::Span;

use super::observer::Reporter;
use crate::api::error::ApiError;
use crate::api::records::{Line, Origin, Record, Tap};
use crate::api::{Abort, Phase, State};
use crate::engine::Engine;
use crate::logging::TRAFFIC;

pub const SHUTDOWN: &str = "shutdown";

pub type Session = antiphon_protocol::Session<Engine, Tap>;

pub struct Opened {
    pub session: Session,
    pub share: InputShare,
    pub shutdown: Shutdown,
    pub record: Record,
}

/// Starts the conversation's actors, and names the session in the current span.
pub fn open(state: &web::Data<State>, object: SessionObject, origin: Origin) -> Result<Opened, ApiError> {
    let engine = state.engine()?;
    Span::current().record("call", object.id());
    let Limits { turn_seconds, items, history_bytes, .. } = state.limits;
    let settings = object.settings(&**engine)?;
    let call = Call::open(
        engine.stages.clone(),
        settings.clone(),
        CallLimits { turn_seconds, items, history_bytes },
        Box::new(state.held_bytes.reserve(0)?),
        front_end(engine).map_err(ApiError::internal)?,
        Arc::new(SemanticDetector::new(engine.stages.clone())),
        engine.ingest_threads.assign(),
    );
    let call = call.map_err(ApiError::internal)?;
    let shutdown = Shutdown { state: state.clone(), commands: call.commands() };
    let (share, record) = (call.input_share(), state.records.open(origin));
    let observer = Box::new(Reporter { state: state.clone(), record: record.clone() });
    let session = Session::new(Arc::clone(engine), object, Tap::new(call, &record, &settings), observer);
    Ok(Opened { session, share, shutdown, record })
}

/// Why a session's outputs have ended, as the log has it.
pub fn cause_of_end(state: &State) -> &'static str {
    match *state.phase.borrow() {
        Phase::Draining | Phase::Aborted(Abort::Shutdown) => SHUTDOWN,
        Phase::Open | Phase::Aborted(Abort::DeviceLost(_)) => "fault",
    }
}

pub fn note_end(record: &Record, cause: &str, began: Instant) {
    tracing::info!(target: TRAFFIC, cause, seconds = began.elapsed().as_secs(), "the call ended");
    record.write(Line::End { cause });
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
