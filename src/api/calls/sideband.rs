//! The sideband: a WebSocket that joins a call. It gets every server event, and may send any client event.
//!
//! A call never waits for a sideband. One that falls too far behind is closed.

use std::sync::Arc;

use actix_web::http::StatusCode;
use actix_web::web;
use actix_ws::{AggregatedMessageStream, CloseCode, CloseReason};
use antiphon_protocol::{Dialect, ServerEvent};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tracing::Instrument;

use super::registry::{CallHandle, Control};
use crate::api::State;
use crate::api::error::ApiError;
use crate::api::keys::Credential;
use crate::api::realtime::frames::{self, End};

const MOST_SIDEBANDS: usize = 8;
const MOST_UNREAD_BYTES: usize = 4 << 20;

/// A sideband's end of its call's events, each with its share of [`MOST_UNREAD_BYTES`].
pub struct Events {
    queue: mpsc::UnboundedReceiver<(Arc<str>, OwnedSemaphorePermit)>,
    /// It is closed when the sideband has fallen behind.
    room: Arc<Semaphore>,
}

struct Sender {
    queue: mpsc::UnboundedSender<(Arc<str>, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

impl Sender {
    /// Returns whether the sideband is still there.
    fn send(&self, json: &Arc<str>) -> bool {
        let permit =
            Arc::clone(&self.room).try_acquire_many_owned(json.len().min(MOST_UNREAD_BYTES / 2) as u32);
        permit
            .inspect_err(|_| self.room.close())
            .is_ok_and(|permit| self.queue.send((Arc::clone(json), permit)).is_ok())
    }
}

/// Those of one call. Dropping it closes them, once they have had all its events.
#[derive(Default)]
pub struct Sidebands(Vec<Sender>);

impl Sidebands {
    pub fn add(&mut self, first: &ServerEvent) -> Result<Events, ApiError> {
        self.0.retain(|sender| !sender.queue.is_closed());
        if self.0.len() >= MOST_SIDEBANDS {
            let message = format!("the call is at its limit of {MOST_SIDEBANDS} sidebands");
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too_many_sidebands", message));
        }
        let ((sender, queue), room) =
            (mpsc::unbounded_channel(), Arc::new(Semaphore::new(MOST_UNREAD_BYTES)));
        let sender = Sender { queue: sender, room: Arc::clone(&room) };
        sender.send(&Dialect::Ga.encode(first).unwrap_or_default().into());
        self.0.push(sender);
        Ok(Events { queue, room })
    }

    pub fn send(&mut self, json: &str) {
        if !self.0.is_empty() {
            let json = json.into();
            self.0.retain(|sender| sender.send(&json));
        }
    }
}

pub async fn join(
    state: web::Data<State>,
    call_id: &str,
    credential: &Credential,
    socket: actix_ws::Session,
    mut messages: AggregatedMessageStream,
) -> Result<(), ApiError> {
    let call = state.media.registry.find(call_id, credential)?;
    let events = call.ask(Control::Join).await?;
    let serve = async move {
        let end = tokio::select! {
            end = write(&state, events, &socket) => end,
            end = read(&state, call, &socket, &mut messages) => end,
        };
        let reason = match end {
            End::SessionEnded => Some(CloseReason::from((CloseCode::Normal, "the call has ended"))),
            end => end.into_cause_and_reason(&state).1,
        };
        frames::close(socket, messages, reason).await;
    };
    actix::spawn(serve.in_current_span());
    Ok(())
}

async fn write(state: &State, mut events: Events, socket: &actix_ws::Session) -> End {
    while let Some((json, _permit)) = events.queue.recv().await {
        if let Err(end) = frames::unless_stalled(state, socket.clone().text(&*json)).await {
            return end;
        }
    }
    if events.room.is_closed() {
        End::Limit(CloseCode::Policy, ApiError::too_large("the output that is unread", MOST_UNREAD_BYTES))
    } else {
        End::SessionEnded
    }
}

async fn read(
    state: &State,
    call: CallHandle,
    socket: &actix_ws::Session,
    messages: &mut AggregatedMessageStream,
) -> End {
    loop {
        match frames::read(state, socket, messages.recv().await).await {
            // If the call has ended, `write` ends after its last event.
            Ok(Some(json)) => _ = call.messages.send(json).await,
            Ok(None) => tokio::task::yield_now().await,
            Err(end) => return end,
        }
    }
}
