//! What a call's WebSocket and a sideband's have in common: reading frames, the stall limit and the close handshake.

use std::time::Duration;

use actix_web::web::Bytes;
use actix_ws::{AggregatedMessage, AggregatedMessageStream, CloseCode, CloseReason, Closed, ProtocolError};
use antiphon_actors::session::Refusal;
use tokio::time::timeout;

use super::lifecycle;
use crate::api::State;
use crate::api::error::ApiError;

/// How long a client gets to take its close frame and answer it.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// Why a connection is over.
pub enum End {
    /// With the client's reason, if it gave one.
    ClientClosed(Option<CloseReason>),
    Limit(CloseCode, ApiError),
    ProtocolError,
    /// The session has drained or crashed.
    SessionEnded,
}

impl End {
    /// The cause for the log, and the reason for the client. A limit is counted as a refusal.
    pub fn into_cause_and_reason(self, state: &State) -> (&'static str, Option<CloseReason>) {
        match self {
            Self::ClientClosed(reason) => ("client", reason),
            Self::Limit(code, error) => {
                state.metrics.count_refusal(&error);
                (error.code(), Some((code, error.to_string()).into()))
            }
            Self::ProtocolError => ("protocol_error", Some(CloseCode::Protocol.into())),
            Self::SessionEnded => match lifecycle::cause_of_end(state) {
                cause @ lifecycle::SHUTDOWN => {
                    (cause, Some((CloseCode::Away, Refusal::Draining.to_string()).into()))
                }
                cause => (cause, Some(CloseCode::Error.into())),
            },
        }
    }
}

/// A message's JSON, or nothing for a ping, which is answered here, or a pong.
pub async fn read(
    state: &State,
    socket: &actix_ws::Session,
    message: Option<Result<AggregatedMessage, ProtocolError>>,
) -> Result<Option<Bytes>, End> {
    match message.ok_or(End::ClientClosed(None))? {
        Ok(AggregatedMessage::Text(text)) => Ok(Some(text.into_bytes())),
        Ok(AggregatedMessage::Binary(bytes)) => Ok(Some(bytes)),
        Ok(AggregatedMessage::Ping(bytes)) => {
            unless_stalled(state, socket.clone().pong(&bytes)).await.map(|()| None)
        }
        Ok(AggregatedMessage::Pong(_)) => Ok(None),
        Ok(AggregatedMessage::Close(reason)) => Err(End::ClientClosed(reason)),
        Err(error) if is_overflow(&error) => {
            let error = ApiError::over_size("a message", state.limits.message_bytes, "message_bytes");
            Err(End::Limit(CloseCode::Size, error))
        }
        Err(ProtocolError::Io(error)) if error.kind() == std::io::ErrorKind::Other => {
            Err(End::ClientClosed(None))
        }
        Err(_) => Err(End::ProtocolError),
    }
}

pub async fn unless_stalled(
    state: &State,
    write: impl Future<Output = Result<(), Closed>>,
) -> Result<(), End> {
    let stall = state.limits.stall();
    let written =
        timeout(stall, write).await.map_err(|_| End::Limit(CloseCode::Policy, ApiError::unread(stall)))?;
    written.map_err(|Closed| End::ClientClosed(None))
}

/// Closing a socket with audio still arriving would reset it, and the client could lose its last events.
pub async fn close(
    socket: actix_ws::Session,
    mut messages: AggregatedMessageStream,
    reason: Option<CloseReason>,
) {
    let close = async {
        socket.close(reason).await.ok();
        while !matches!(messages.recv().await, None | Some(Ok(AggregatedMessage::Close(_)))) {
            tokio::task::yield_now().await;
        }
    };
    timeout(CLOSE_TIMEOUT, close).await.ok();
}

/// actix-ws tells of a message that is too large in several frames only by its wording.
fn is_overflow(error: &ProtocolError) -> bool {
    matches!(error, ProtocolError::Overflow) || error.to_string().contains("maximum continuation size")
}
