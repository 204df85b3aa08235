//! The WebSocket transport: a session's events and audio as JSON, with backpressure and the idle limit.
//!
//! One task does both directions. It writes every waiting output before it reads the next message, so it stops
//! reading from a client that does not read. Its time is charged to the call, which is not read while it is over its
//! share.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use actix_web::web;
use actix_ws::{AggregatedMessage, AggregatedMessageStream, CloseCode, ProtocolError};
use antiphon_actors::InputShare;
use antiphon_protocol::{AudioChunk, Dialect, Input, Output, ServerEvent};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep_until};

use super::frames::{self, End, unless_stalled};
use super::lifecycle::{self, Session, Shutdown};
use super::share::{charge_message, charged_to};
use crate::api::State;
use crate::api::admission::Reservation;
use crate::api::error::ApiError;
use crate::api::records::Record;

/// While a client's event is being carried out, nothing is read, and only a write can show that the client has gone.
const PING_INTERVAL: Duration = Duration::from_millis(250);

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
    pub async fn serve(mut self, shutdown: Shutdown, record: Record, reservation: Reservation) {
        let (began, share) = (Instant::now(), self.share.clone());
        let end = tokio::select! {
            end = charged_to(&share, self.run()) => end,
            never = shutdown.follow() => match never {},
        };
        let Self { state, session, socket, messages, .. } = self;
        let (cause, reason) = end.into_cause_and_reason(&state);
        lifecycle::note_end(&record, cause, began);
        drop((session, record, reservation));
        frames::close(socket, messages, reason).await;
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
            message = receive(&mut self.messages, &mut self.input), if is_reading => self.read(message).await,
            () = sleep_until(deadline), if may_time_out => Err(End::Limit(CloseCode::Normal, ApiError::idle(idle))),
            () = sleep_until(deadline), if !is_reading => {
                if matches!(self.input, InputState::Throttled { .. }) {
                    self.resume_reading();
                    return Ok(());
                }
                self.pause_reading();
                unless_stalled(&self.state, self.socket.clone().ping(b"")).await
            }
        }
    }

    async fn read(&mut self, message: Option<Result<AggregatedMessage, ProtocolError>>) -> Result<(), End> {
        let Some(json) = frames::read(&self.state, &self.socket, message).await? else {
            self.throttle();
            return Ok(());
        };
        charge_message(
            &self.share,
            &json,
            matches!(self.input, InputState::Reading { was_empty: false, .. }),
        );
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
        unless_stalled(&self.state, self.socket.clone().text(json)).await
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
