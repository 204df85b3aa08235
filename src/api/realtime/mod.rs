//! `GET /v1/realtime`: a WebSocket joined to a Session.
//!
//! One task does both directions, and writes every waiting event before it reads the next. That keeps answers in
//! the order of their causes, and stops reading from a client that does not read.

mod client_events;
mod server_events;
mod session;

use std::sync::Arc;

use actix_web::http::StatusCode;
use actix_web::{HttpRequest, HttpResponse, web};
use actix_ws::{AggregatedMessage, AggregatedMessageStream, CloseCode, CloseReason, Closed, ProtocolError};
use antiphon_actors::Call;
use antiphon_actors::session::{Event, fresh_id};
use serde_json::{Value, json};

use self::server_events::Translator;
use self::session::SessionObject;
use super::State;
use super::error::ApiError;
use super::request::json_object;

/// Room for OpenAI's largest append, 15 MiB of audio, in base64.
const LARGEST_MESSAGE: usize = 21 << 20;

pub async fn connect(
    state: web::Data<State>,
    request: HttpRequest,
    payload: web::Payload,
) -> Result<HttpResponse, ApiError> {
    let engine = state.engine()?;
    if asks_for_beta(&request) {
        return Err(ApiError::unsupported("OpenAI-Beta", "the beta Realtime dialect: use the current one"));
    }
    let (response, socket, messages) = actix_ws::handle_with_protocols(&request, payload, &["realtime"])
        .map_err(|error| {
            ApiError::bad_request("invalid_upgrade", format!("this route is a WebSocket: {error}"))
        })?;
    let slot = Arc::clone(&engine.call_slots).try_acquire_owned().map_err(|_| {
        let message = format!("the server is at its limit of {} calls", engine.config.max_sessions);
        ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too_many_sessions", message)
    })?;
    let session = SessionObject::new(
        engine,
        request.query_string().split('&').any(|pair| pair == "intent=transcription"),
    );
    let detector = Box::new(engine.silero.detector());
    let call = Call::open(engine.stages.clone(), session.settings(engine)?, detector, &engine.ingest_thread);
    let mut connection = Connection {
        call: call.map_err(ApiError::internal)?,
        state,
        socket,
        session,
        translator: Translator::default(),
    };
    let messages = messages
        .max_frame_size(LARGEST_MESSAGE)
        .aggregate_continuations()
        .max_continuation_size(LARGEST_MESSAGE);
    actix::spawn(async move {
        let reason = connection.run(messages).await;
        let Connection { socket, call, .. } = connection;
        drop((call, slot));
        if let Ok(reason) = reason {
            socket.close(reason).await.ok();
        }
    });
    Ok(response)
}

/// Such a client would ignore our events' names, and hear nothing without knowing why.
fn asks_for_beta(request: &HttpRequest) -> bool {
    let offers = |header, mark| {
        let mut values = request.headers().get_all(header).filter_map(|value| value.to_str().ok());
        values.any(|value| value.split(',').any(|offer| offer.trim() == mark))
    };
    offers("openai-beta", "realtime=v1") || offers("sec-websocket-protocol", "openai-beta.realtime-v1")
}

struct Connection {
    state: web::Data<State>,
    socket: actix_ws::Session,
    call: Call,
    session: SessionObject,
    translator: Translator,
}

impl Connection {
    /// Returns the reason to close with.
    async fn run(&mut self, mut messages: AggregatedMessageStream) -> Result<Option<CloseReason>, Closed> {
        self.send(json!({"type": "session.created", "session": self.session})).await?;
        loop {
            tokio::select! {
                biased;
                event = self.call.next_event() => match event {
                    Some((event, _credit)) => self.forward(event).await?,
                    None => return Ok(Some(CloseCode::Error.into())),
                },
                message = messages.recv() => match message {
                    Some(Ok(AggregatedMessage::Text(text))) => self.receive(text.as_bytes()).await?,
                    Some(Ok(AggregatedMessage::Binary(bytes))) => self.receive(&bytes).await?,
                    Some(Ok(AggregatedMessage::Ping(bytes))) => self.socket.pong(&bytes).await?,
                    Some(Ok(AggregatedMessage::Pong(_))) => {}
                    Some(Ok(AggregatedMessage::Close(reason))) => return Ok(reason),
                    Some(Err(ProtocolError::Overflow)) => {
                        return Ok(Some((CloseCode::Size, format!("a message is over the limit of {LARGEST_MESSAGE} bytes")).into()));
                    }
                    Some(Err(_)) => return Ok(Some(CloseCode::Protocol.into())),
                    None => return Ok(None),
                },
            }
        }
    }

    async fn forward(&mut self, event: Event) -> Result<(), Closed> {
        if matches!(event, Event::Transcribed { text: Ok(_), .. }) && !self.session.wants_transcripts() {
            return Ok(());
        }
        for event in self.translator.translate(event) {
            self.send(event).await?;
        }
        Ok(())
    }

    async fn receive(&mut self, message: &[u8]) -> Result<(), Closed> {
        let event = json_object(message);
        let event_id = event.as_ref().ok().and_then(|event| event["event_id"].as_str().map(str::to_owned));
        match self.execute(event).await {
            Ok(None) => Ok(()),
            Ok(Some(session)) => {
                self.session = session;
                self.send(json!({"type": "session.updated", "session": self.session})).await
            }
            Err(error) => {
                let mut error = error.object();
                error["event_id"] = event_id.into();
                self.send(json!({"type": "error", "error": error})).await
            }
        }
    }

    async fn execute(&self, event: Result<Value, ApiError>) -> Result<Option<SessionObject>, ApiError> {
        let (command, session) = client_events::parse(event?, &self.session, self.state.engine()?)?;
        self.call.send(command).await?;
        Ok(session)
    }

    async fn send(&mut self, mut event: Value) -> Result<(), Closed> {
        event["event_id"] = fresh_id("event").into();
        self.socket.text(event.to_string()).await
    }
}
