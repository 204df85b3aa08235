//! A client's end of a Session.

use std::sync::Arc;

use actix::{Addr, ArbiterHandle, AsyncContext};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep_until;

use super::{Backlog, CallLimits, Command, Event, HangUp, Refusal, Session, Settings};
use crate::ingest::{FrontEnd, Ingest, IngestHandle, Input, InputBuffer, MemoryLimit};
use crate::supervision::supervise_with;
use crate::turn_taking::TurnDetector;
use crate::{InputShare, Permit, RateError, Stages};

/// A long append is taken in slices, so that other callers' audio is processed between them. This is a quarter
/// of a second of the usual PCM, and a second and a half of G.711.
const APPEND_SLICE_BYTES: usize = 12_000;

/// One conversation with one caller. Dropping it ends the call and all its work.
pub struct Call {
    commands: Commands,
    events: mpsc::UnboundedReceiver<(Event, Permit)>,
}

impl Call {
    /// Starts the Session on the current arbiter, and its Ingest on `ingest_thread`.
    pub fn open(
        stages: Stages,
        settings: Settings,
        limits: CallLimits,
        memory: Box<dyn MemoryLimit>,
        front_end: FrontEnd,
        turn_detector: Arc<dyn TurnDetector>,
        ingest_thread: &ArbiterHandle,
    ) -> Result<Self, RateError> {
        let buffer = InputBuffer::new(front_end, settings.input, limits.turn_seconds, memory)?;
        let ((outbox, events), share) =
            (mpsc::unbounded_channel(), InputShare::new(Arc::clone(stages.input_pool())));
        let (session, (ingest, backlog)) = supervise_with(|context| {
            let address: Addr<Session> = context.address();
            let ingest = Ingest::start(ingest_thread, buffer, share, &address);
            let mut session = Session::new(
                stages,
                settings,
                limits,
                turn_detector,
                ingest.clone(),
                address.recipient(),
                outbox,
            );
            session.settle(context);
            let backlog = session.backlog.subscribe();
            (session, (ingest, backlog))
        });
        Ok(Self { commands: Commands(Arc::new(Actors { session, ingest, backlog })), events })
    }

    /// A way to send commands while events are being read.
    pub fn commands(&self) -> Commands {
        self.commands.clone()
    }

    /// For the transport to charge, and to obey.
    pub fn input_share(&self) -> InputShare {
        self.commands.0.ingest.share.clone()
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
        self.commands.0.session.do_send(HangUp);
    }
}

#[derive(Clone)]
pub struct Commands(Arc<Actors>);

struct Actors {
    session: Addr<Session>,
    ingest: IngestHandle,
    backlog: watch::Receiver<Backlog>,
}

impl Commands {
    /// Returns once the command has been carried out, with the events it caused at once already queued.
    pub async fn send(&self, command: Command) -> Result<(), Refusal> {
        match command {
            // Most audio causes no event, and then the Session need not hear of it.
            Command::Append(bytes) => self.append(&bytes).await,
            command => self.0.session.send(command).await.unwrap_or(Err(Refusal::Closed)),
        }
    }

    async fn append(&self, bytes: &[u8]) -> Result<(), Refusal> {
        let Actors { ingest, backlog, .. } = &*self.0;
        for slice in bytes.chunks(APPEND_SLICE_BYTES) {
            if let Some(until) = ingest.share.paused_until() {
                sleep_until(until).await;
            }
            backlog.clone().wait_for(Backlog::takes_audio).await.map_err(|_| Refusal::Closed)?;
            ingest.request(Input::Append(slice.to_vec())).await?;
        }
        Ok(())
    }
}
