//! A client's end of a Realtime call.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

use super::endpoint::Key;
use super::track::TrackCall;
use antiphon_audio::{from_pcm16, to_pcm16};

/// Antiphon's answer to a new turn while it shuts down. The socket closes next.
const DRAINING: &str = "server_draining";

/// The call is over, and not by the client's wish. It holds the close code, or what stands for one.
#[derive(Debug, thiserror::Error)]
#[error("the server closed the call ({0})")]
pub struct Closed(pub String);

/// An event that reports a failure.
#[derive(Debug, thiserror::Error)]
#[error("the server says: {message}")]
pub struct Complaint {
    pub code: String,
    message: String,
}

/// A client event. Its clones share their bytes.
#[derive(Clone)]
pub struct Outgoing {
    pub message: Message,
    /// What a track sends in place of an append.
    pub samples: Option<Arc<[f32]>>,
    /// Those as one frame of Opus, if that was encoded ahead.
    pub opus: Option<Arc<[u8]>>,
}

pub struct WebSocket(pub Box<WebSocketStream<MaybeTlsStream<TcpStream>>>);

impl WebSocket {
    /// Returns whether it is still open.
    pub async fn send(&mut self, message: Message) -> bool {
        self.0.send(message).await.is_ok()
    }

    /// Cancelling it loses nothing.
    pub async fn receive(&mut self) -> Result<Value> {
        const NO_STATUS: u16 = 1005;
        loop {
            match self.0.next().await {
                Some(Ok(Message::Text(text))) => return parse_event(text.as_bytes()),
                Some(Ok(Message::Close(frame))) => {
                    return Err(Closed(frame.map_or(NO_STATUS, |frame| frame.code.into()).to_string()).into());
                }
                Some(Ok(_)) => {}
                Some(Err(_)) | None => return Err(Closed("no close frame".into()).into()),
            }
        }
    }

    async fn close(mut self) {
        self.0.as_mut().close(None).await.ok();
        while let Some(Ok(_)) = self.0.next().await {}
    }
}

pub enum Link {
    WebSocket(WebSocket),
    Track(TrackCall),
}

pub struct Socket {
    link: Link,
    key: Key,
}

impl Socket {
    pub fn new(link: Link, key: Key) -> Self {
        Self { link, key }
    }

    pub async fn send(&mut self, event: Outgoing) -> Result<()> {
        let is_open = match &mut self.link {
            Link::WebSocket(socket) => socket.send(event.message).await,
            Link::Track(call) => call.send(event),
        };
        if is_open {
            return Ok(());
        }
        // The reason may still wait to be read.
        loop {
            self.receive().await?;
        }
    }

    /// The next event, or a [`Closed`] or [`Complaint`]. Cancelling it loses nothing.
    pub async fn receive(&mut self) -> Result<Value> {
        let event = match &mut self.link {
            Link::WebSocket(socket) => socket.receive().await?,
            Link::Track(call) => call.receive().await?,
        };
        let errors = [&event["error"], &event["response"]["status_details"]["error"]];
        // A reply that was cut short may say why, and has not failed.
        if event["response"]["status"] != "incomplete"
            && let Some(error) = errors.into_iter().find(|error| error.is_object())
        {
            let code = error["code"].as_str().unwrap_or_default();
            ensure!(code != DRAINING, Closed(DRAINING.into()));
            let message = self.key.quote(error["message"].as_str().unwrap_or(code));
            return Err(Complaint { code: code.into(), message }.into());
        }
        Ok(event)
    }

    /// Says goodbye, and waits until the server has let go of the call.
    pub async fn close(self) {
        match self.link {
            Link::WebSocket(socket) => socket.close().await,
            Link::Track(call) => call.close().await,
        }
    }
}

pub fn parse_event(json: &[u8]) -> Result<Value> {
    let event = serde_json::from_slice(json).ok().filter(Value::is_object);
    event.context("the server sent an event that is not a JSON object")
}

pub fn message(event: &Value) -> Outgoing {
    Outgoing { message: Message::text(event.to_string()), samples: None, opus: None }
}

pub fn append(samples: &[f32]) -> Outgoing {
    let event = json!({"type": "input_audio_buffer.append", "audio": STANDARD.encode(to_pcm16(samples))});
    Outgoing { samples: Some(samples.into()), ..message(&event) }
}

/// The samples of a `response.output_audio.delta`.
pub fn audio_of(event: &Value) -> Result<Vec<f32>> {
    Ok(from_pcm16(&STANDARD.decode(event["delta"].as_str().unwrap_or_default())?))
}
