//! A client's end of a Session.

use std::sync::Arc;

use actix::{Addr, ArbiterHandle, AsyncContext};
use tokio::sync::mpsc;

use super::{CallLimits, Command, Event, HangUp, Refusal, Session, Settings};
use crate::ingest::{FrontEnd, Ingest, InputBuffer};
use crate::supervision::{supervise, supervise_on};
use crate::turn_taking::TurnDetector;
use crate::{Permit, RateError, Stages};

/// A long append is taken in slices, so that other callers' audio is processed between them. This is half a
/// second of the usual PCM.
const APPEND_SLICE_BYTES: usize = 24_000;

/// One conversation with one caller. Dropping it ends the call and all its work.
pub struct Call {
    session: Addr<Session>,
    events: mpsc::UnboundedReceiver<(Event, Permit)>,
}

impl Call {
    /// Starts the Session on the current arbiter, and its Ingest on `ingest_thread`.
    pub fn open(
        stages: Stages,
        settings: Settings,
        limits: CallLimits,
        front_end: FrontEnd,
        turn_detector: Arc<dyn TurnDetector>,
        ingest_thread: &ArbiterHandle,
    ) -> Result<Self, RateError> {
        let buffer = InputBuffer::new(front_end, settings.input, limits.turn_seconds)?;
        let (outbox, events) = mpsc::unbounded_channel();
        let session = supervise(|context| {
            let address: Addr<Session> = context.address();
            let (session, hang_up) = (address.clone().recipient(), address.clone().recipient());
            let ingest = supervise_on(ingest_thread, Ingest { buffer, session, hang_up });
            let mut session =
                Session::new(stages, settings, limits, turn_detector, ingest, address.recipient(), outbox);
            session.settle(context);
            session
        });
        Ok(Self { session, events })
    }

    /// A way to send commands while events are being read.
    pub fn commands(&self) -> Commands {
        Commands(self.session.clone())
    }

    /// Keep the permit until the event is written, which is how a slow client applies backpressure to its
    /// reply. The events end once the call has drained, or if it crashes, when a reply may be left without
    /// its end.
    pub async fn next_event(&mut self) -> Option<(Event, Permit)> {
        self.events.recv().await
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.session.do_send(HangUp);
    }
}

pub struct Commands(Addr<Session>);

impl Commands {
    /// Returns once the command has been carried out, with the events it caused at once already queued.
    pub async fn send(&self, command: Command) -> Result<(), Refusal> {
        let send = async |command| self.0.send(command).await.unwrap_or(Err(Refusal::Closed));
        match command {
            Command::Append(bytes) if bytes.len() > APPEND_SLICE_BYTES => {
                for slice in bytes.chunks(APPEND_SLICE_BYTES) {
                    send(Command::Append(slice.to_vec())).await?;
                }
                Ok(())
            }
            command => send(command).await,
        }
    }
}
