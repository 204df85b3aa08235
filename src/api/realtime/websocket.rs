//! The WebSocket transport: frames, pings, the stall and idle limits, and the close handshake.
//!
//! One task does both directions. It writes every waiting output before it reads the next message, so it stops
//! reading from a client that does not read. Its time is charged to the call, which is not read while it is over its
//! share.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use actix_web::web;
use actix_ws::{AggregatedMessage, AggregatedMessageStream, CloseCode, CloseReason, Closed, ProtocolError};
use antiphon_actors::InputShare;
use antiphon_actors::session::Refusal;
use antiphon_protocol::{AudioChunk, Dialect, Input, Output, ServerEvent};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep_until, timeout};

use super::lifecycle::{Session, Shutdown};
use crate::api::admission::Reservation;
use crate::api::error::ApiError;
use crate::api::{Abort, Phase, State};
use crate::logging::TRAFFIC;

/// While a client's event is being carried out, nothing is read, and only a write can show that the client has gone.
const PING_INTERVAL: Duration = Duration::from_millis(250);
/// How long a client gets to take its close frame and answer it.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// What a message costs on other threads, where a large one is read and parsed.
const NANOS_PER_BYTE: u64 = 4;

pub struct Connection {
    state: web::Data<State>,
    session: Session,
    share: InputShare,
    dialect: Dialect,
    socket: actix_ws::Session,
    messages: AggregatedMessageStream,
    input: InputState,
}

#[derive(Clone, Copy)]
enum InputState {
    /// The last event was finished at this time. The socket may have been found empty since.
    Reading { since: Instant, was_empty: bool },
    /// The session is carrying out an event.
    Paused { next_ping: Instant },
    /// The call is over its share.
    Throttled { until: Instant },
}

/// Why a connection is over.
enum End {
    /// With the client's reason, if it gave one.
    ClientClosed(Option<CloseReason>),
    Limit(CloseCode, ApiError),
    ProtocolError,
    /// The session has drained or crashed.
    SessionEnded,
}

impl From<Closed> for End {
    fn from(_: Closed) -> Self {
        Self::ClientClosed(None)
    }
}

impl Connection {
    pub fn new(
        state: web::Data<State>,
        session: Session,
        share: InputShare,
        dialect: Dialect,
        socket: actix_ws::Session,
        messages: AggregatedMessageStream,
    ) -> Self {
        Self {
            state,
            session,
            share,
            dialect,
            socket,
            messages,
            input: InputState::Reading { since: Instant::now(), was_empty: true },
        }
    }

    /// `reservation` is given up as soon as the session is over, whether or not the client lets its socket be closed.
    pub async fn serve(mut self, shutdown: Shutdown, reservation: Reservation) {
        let (began, share) = (Instant::now(), self.share.clone());
        let end = tokio::select! {
            end = charged_to(&share, self.run()) => end,
            never = shutdown.follow() => match never {},
        };
        let Self { state, session, socket, mut messages, .. } = self;
        let (cause, reason) = match end {
            End::ClientClosed(reason) => ("client", reason),
            End::Limit(code, error) => {
                state.metrics.count_refusal(&error);
                (error.code(), Some((code, error.to_string()).into()))
            }
            End::ProtocolError => ("protocol_error", Some(CloseCode::Protocol.into())),
            End::SessionEnded => match *state.phase.borrow() {
                Phase::Draining | Phase::Aborted(Abort::Shutdown) => {
                    ("shutdown", Some((CloseCode::Away, Refusal::Draining.to_string()).into()))
                }
                Phase::Open | Phase::Aborted(Abort::DeviceLost(_)) => {
                    ("fault", Some(CloseCode::Error.into()))
                }
            },
        };
        tracing::info!(target: TRAFFIC, cause, seconds = began.elapsed().as_secs(), "the call ended");
        drop((session, reservation));
        // Closing a socket with audio still arriving would reset it, and the client could lose its last events.
        let close = async {
            socket.close(reason).await.ok();
            while !matches!(messages.recv().await, None | Some(Ok(AggregatedMessage::Close(_)))) {
                tokio::task::yield_now().await;
            }
        };
        timeout(CLOSE_TIMEOUT, close).await.ok();
    }

    async fn run(&mut self) -> End {
        if let Ok(end) = AssertUnwindSafe(self.run_to_end()).catch_unwind().await {
            return end;
        }
        // Even after a panic, the client is owed the end of each response.
        self.session.close();
        self.run_to_end().await
    }

    async fn run_to_end(&mut self) -> End {
        loop {
            if let Err(end) = self.step().await {
                return end;
            }
        }
    }

    /// Writes one output, reads one message, or acts on a timer.
    async fn step(&mut self) -> Result<(), End> {
        let idle = self.state.limits.idle();
        let (is_reading, deadline) = match self.input {
            InputState::Reading { since, .. } => (true, since + idle),
            InputState::Paused { next_ping: until } | InputState::Throttled { until } => (false, until),
        };
        let may_time_out = is_reading && !self.session.is_responding();
        tokio::select! {
            biased;
            output = self.session.next() => {
                let (output, _permit) = output.ok_or(End::SessionEnded)?;
                self.write(output).await
            }
            message = receive(&mut self.messages, &mut self.input), if is_reading => {
                self.read(message.ok_or(End::ClientClosed(None))?).await
            }
            () = sleep_until(deadline), if may_time_out => Err(End::Limit(CloseCode::Normal, ApiError::idle(idle))),
            () = sleep_until(deadline), if !is_reading => {
                if matches!(self.input, InputState::Throttled { .. }) {
                    self.resume_reading();
                    return Ok(());
                }
                self.pause_reading();
                self.unless_stalled(self.socket.clone().ping(b"")).await
            }
        }
    }

    async fn read(&mut self, message: Result<AggregatedMessage, ProtocolError>) -> Result<(), End> {
        let json = match message {
            Ok(AggregatedMessage::Text(text)) => text.into_bytes(),
            Ok(AggregatedMessage::Binary(bytes)) => bytes,
            Ok(AggregatedMessage::Ping(bytes)) => {
                self.throttle();
                return self.unless_stalled(self.socket.clone().pong(&bytes)).await;
            }
            Ok(AggregatedMessage::Pong(_)) => {
                self.throttle();
                return Ok(());
            }
            Ok(AggregatedMessage::Close(reason)) => return Err(End::ClientClosed(reason)),
            Err(error) if is_overflow(&error) => {
                let error =
                    ApiError::over_size("a message", self.state.limits.message_bytes, "message_bytes");
                return Err(End::Limit(CloseCode::Size, error));
            }
            Err(ProtocolError::Io(error)) if error.kind() == std::io::ErrorKind::Other => {
                return Err(End::ClientClosed(None));
            }
            Err(_) => return Err(End::ProtocolError),
        };
        self.share.note_message(matches!(self.input, InputState::Reading { was_empty: false, .. }));
        self.share.charge(Duration::from_nanos(json.len() as u64 * NANOS_PER_BYTE));
        self.session.push(Input::Json(json));
        self.pause_reading();
        Ok(())
    }

    fn pause_reading(&mut self) {
        self.input = InputState::Paused { next_ping: Instant::now() + PING_INTERVAL };
    }

    fn resume_reading(&mut self) {
        self.input = InputState::Reading { since: Instant::now(), was_empty: false };
        self.throttle();
    }

    fn throttle(&mut self) {
        self.input = self.share.paused_until().map_or(self.input, |until| InputState::Throttled { until });
    }

    async fn write(&mut self, output: Output) -> Result<(), End> {
        let event = match output {
            Output::Event(event) => event,
            Output::Audio(AudioChunk { position, samples, format }) => {
                ServerEvent::AudioDelta { position, delta: STANDARD.encode(format.encode(&samples)) }
            }
            Output::Ready => {
                self.resume_reading();
                return Ok(());
            }
        };
        let Some(json) = self.dialect.encode(&event) else { return Ok(()) };
        self.unless_stalled(self.socket.clone().text(json)).await
    }

    async fn unless_stalled(&self, write: impl Future<Output = Result<(), Closed>>) -> Result<(), End> {
        let stall = self.state.limits.stall();
        let written = timeout(stall, write).await;
        Ok(written.map_err(|_| End::Limit(CloseCode::Policy, ApiError::unread(stall)))??)
    }
}

/// The next message. If it has to wait for one, it notes that in `input`.
async fn receive(
    messages: &mut AggregatedMessageStream,
    input: &mut InputState,
) -> Option<Result<AggregatedMessage, ProtocolError>> {
    if let Some(message) = messages.recv().now_or_never() {
        return message;
    }
    if let InputState::Reading { was_empty, .. } = input {
        *was_empty = true;
    }
    messages.recv().await
}

/// Charges the time that `work` spends on this thread.
async fn charged_to<T>(share: &InputShare, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| {
        let began = Instant::now();
        let poll = work.as_mut().poll(context);
        share.charge(began.elapsed());
        poll
    })
    .await
}

/// actix-ws tells of a message that is too large in several frames only by its wording.
fn is_overflow(error: &ProtocolError) -> bool {
    matches!(error, ProtocolError::Overflow) || error.to_string().contains("maximum continuation size")
}
