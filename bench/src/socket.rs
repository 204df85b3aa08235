//! A client's end of a Realtime call.

use anyhow::{Context, Result, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

use super::endpoint::Key;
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

type Stream = WebSocketStream<MaybeTlsStream<TcpStream>>;

pub struct Socket {
    stream: Stream,
    key: Key,
}

impl Socket {
    pub fn new(stream: Stream, key: Key) -> Self {
        Self { stream, key }
    }

    pub async fn send(&mut self, message: Message) -> Result<()> {
        if self.stream.send(message).await.is_ok() {
            return Ok(());
        }
        // The reason may still wait to be read.
        loop {
            self.receive().await?;
        }
    }

    /// The next event, or a [`Closed`] or [`Complaint`]. Cancelling it loses nothing.
    pub async fn receive(&mut self) -> Result<Value> {
        const NO_STATUS: u16 = 1005;
        let text = loop {
            match self.stream.next().await {
                Some(Ok(Message::Text(text))) => break text,
                Some(Ok(Message::Close(frame))) => {
                    return Err(Closed(frame.map_or(NO_STATUS, |frame| frame.code.into()).to_string()).into());
                }
                Some(Ok(_)) => {}
                Some(Err(_)) | None => return Err(Closed("no close frame".into()).into()),
            }
        };
        let event = text.parse().ok().filter(Value::is_object);
        let event = event.context("the server sent an event that is not a JSON object")?;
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
    pub async fn close(mut self) {
        self.stream.close(None).await.ok();
        while let Some(Ok(_)) = self.stream.next().await {}
    }
}

/// Its clones share their bytes.
pub fn message(event: &Value) -> Message {
    Message::text(event.to_string())
}

pub fn append(samples: &[f32]) -> Message {
    message(&json!({"type": "input_audio_buffer.append", "audio": STANDARD.encode(to_pcm16(samples))}))
}

/// The samples of a `response.output_audio.delta`.
pub fn audio_of(event: &Value) -> Result<Vec<f32>> {
    Ok(from_pcm16(&STANDARD.decode(event["delta"].as_str().unwrap_or_default())?))
}
