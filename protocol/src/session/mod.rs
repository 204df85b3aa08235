//! One Realtime session, for any transport.
//!
//! Inputs are carried out one at a time and in order. Output goes on while an input waits, and whatever an input
//! causes at once comes out before the next input begins, so answers are in the order of their causes. Nothing
//! happens unless [`Session::next`] is polled: a transport that stops reading holds back both the client's input
//! and the response.

mod commands;
mod events;
mod items;
mod output_buffer;
mod playback;
mod response;

use std::collections::VecDeque;
use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use antiphon_actors::session::{Command, Event, Outcome, Refusal};
use antiphon_actors::{AudioFormat, Failure, Permit};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, OptionFuture};

use self::commands::Effect;
use self::events::Translator;
use self::output_buffer::OutputBuffer;
use crate::client_event::ClientMessage;
use crate::engine::{EngineClient, Observer, Pipeline};
use crate::server_event::{EventError, Position};
use crate::{Error, ServerEvent, SessionObject};

/// Parsing more than this takes long enough to delay the other sessions on the thread.
const MAX_INLINE_PARSE_BYTES: usize = 256 << 10;

pub enum Input {
    /// A client event as JSON text, from a WebSocket or a data channel.
    Json(Bytes),
    /// Mono samples from the session's [`Track`](crate::Track), which are appended to the input audio buffer.
    Audio(Vec<f32>),
    /// A response that says this text word for word.
    Say(String),
    /// How much of an item the track played before it was cleared.
    Truncate { item_id: String, played: Duration },
}

#[derive(Debug)]
pub enum Output {
    Event(ServerEvent),
    /// Never on a track.
    Audio(AudioChunk),
    /// Every input so far has been carried out or refused.
    Ready,
}

/// Some of a response's audio.
#[derive(Debug)]
pub struct AudioChunk {
    pub position: Position,
    /// Mono, at the rate of `format`, and never empty.
    pub samples: Vec<f32>,
    /// The output format that the client chose for this response.
    pub format: AudioFormat,
}

/// Dropping it ends the conversation and all its work.
pub struct Session<E, P> {
    engine: Arc<E>,
    pipeline: P,
    observer: Box<dyn Observer>,
    object: Rc<SessionObject>,
    translator: Translator,
    /// Only on a track.
    output_buffer: Option<OutputBuffer>,
    inputs: VecDeque<Input>,
    /// What the input in progress is waiting for, and its `event_id`.
    waiting: Option<LocalBoxFuture<'static, Step>>,
    event_id: Option<String>,
    outputs: VecDeque<(Output, Permit)>,
    is_closed: bool,
}

/// How far an input has come.
enum Step {
    Parsed(ClientMessage),
    ParserCrashed,
    Prepared(Result<(Command, Effect), Error>),
    Executed {
        result: Result<(), Refusal>,
        /// The session object that takes effect if the command was carried out.
        updated: Option<Box<SessionObject>>,
        /// The response that will never start if it was not.
        response_id: Option<String>,
    },
}

impl<E: EngineClient, P: Pipeline> Session<E, P> {
    /// `pipeline` must have been started with the [`settings`](SessionObject::settings) of `object`. The first
    /// output is `session.created`.
    pub fn new(engine: Arc<E>, object: SessionObject, pipeline: P, observer: Box<dyn Observer>) -> Self {
        let mut session = Self {
            output_buffer: object.track().map(|track| OutputBuffer::new(track.output_rate)),
            translator: Translator::new(engine.capabilities()),
            engine,
            pipeline,
            observer,
            object: Rc::new(object),
            inputs: VecDeque::new(),
            waiting: None,
            event_id: None,
            outputs: VecDeque::new(),
            is_closed: false,
        };
        session.emit(Output::Event(session.created()));
        session
    }

    /// `session.created` with the settings now in effect, for a client that joins later.
    pub fn created(&self) -> ServerEvent {
        ServerEvent::SessionCreated { session: Box::new((*self.object).clone()) }
    }

    /// Queues an input. The queue has no bound, so a transport applies backpressure by reading no more from its
    /// client until [`Output::Ready`].
    pub fn push(&mut self, input: Input) {
        self.inputs.push_back(input);
    }

    /// The next output, or `None` once the conversation has drained or crashed. It is cancel safe.
    ///
    /// Keep the permit until the output has left the server: that is what holds a response back for a slow client.
    pub async fn next(&mut self) -> Option<(Output, Permit)> {
        while self.outputs.is_empty() && !self.is_closed {
            if self.waiting.is_none() {
                self.waiting = self.inputs.pop_front().map(|input| self.begin(input));
            }
            tokio::select! {
                biased;
                event = self.pipeline.recv() => match event {
                    Some((event, permit)) => self.forward(event, permit),
                    None => self.close(),
                },
                Some(step) = OptionFuture::from(self.waiting.as_mut()) => self.waiting = self.advance(step),
            }
        }
        self.outputs.pop_front()
    }

    /// Whether any response has been asked for or has started, and is not done.
    pub fn is_responding(&self) -> bool {
        self.translator.is_responding()
    }

    /// Ends the outputs. Responses still in progress fail first, since clients hold their next request until each
    /// response is done.
    pub fn close(&mut self) {
        (self.waiting, self.is_closed) = (None, true);
        let outcome = Outcome::Failed(Failure::Internal("the call crashed".into()));
        for event in self.translator.endings(&outcome) {
            self.forward(event, Permit::default());
        }
    }

    fn forward(&mut self, event: Event, permit: Permit) {
        if let Event::Transcribed { item, seconds, text } = &event {
            self.observer.turn_transcribed(item, *seconds, text.is_err());
        }
        let change = self.playback_change(&event);
        let mut outputs = self.translator.translate(event, &self.object);
        if let Some(Output::Event(ServerEvent::ResponseDone { response })) = outputs.last() {
            self.observer.response_done(response);
        }
        let last = outputs.pop().map(|output| (output, permit));
        for (output, permit) in outputs.into_iter().map(|output| (output, Permit::default())).chain(last) {
            match (output, &mut self.output_buffer) {
                (Output::Audio(chunk), Some(buffer)) => buffer.push(chunk, permit),
                (output, _) => self.outputs.push_back((output, permit)),
            }
        }
        change.into_iter().for_each(|change| self.change_playback(change));
    }

    fn begin(&mut self, input: Input) -> LocalBoxFuture<'static, Step> {
        let prepared = |command| Step::Prepared(Ok((command, Effect::None)));
        let step = match input {
            Input::Json(text) if text.len() > MAX_INLINE_PARSE_BYTES => {
                let limits = *self.engine.limits();
                let parsed = tokio::task::spawn_blocking(move || ClientMessage::parse(&text, &limits));
                return parsed.map(|parsed| parsed.map_or(Step::ParserCrashed, Step::Parsed)).boxed_local();
            }
            Input::Json(text) => Step::Parsed(ClientMessage::parse(&text, self.engine.limits())),
            Input::Audio(samples) => prepared(Command::Append(AudioFormat::default().encode(&samples))),
            Input::Say(text) => prepared(Command::Say(text)),
            Input::Truncate { item_id, played } => prepared(Command::TruncateItem { id: item_id, played }),
        };
        ready(step).boxed_local()
    }

    /// Returns what the input waits for next, unless it is over.
    fn advance(&mut self, step: Step) -> Option<LocalBoxFuture<'static, Step>> {
        match step {
            Step::Parsed(ClientMessage { event_id, event }) => {
                self.event_id = event_id;
                match event.and_then(|event| self.apply_to_track(event)) {
                    Ok(Some(event)) => {
                        let (engine, object) = (Arc::clone(&self.engine), Rc::clone(&self.object));
                        let prepared = async move { commands::prepare(event, &object, &*engine).await };
                        return Some(prepared.map(Step::Prepared).boxed_local());
                    }
                    Ok(None) => {}
                    Err(error) => self.refuse(&error),
                }
            }
            Step::ParserCrashed => {
                self.close();
                return None;
            }
            Step::Prepared(Ok((command, effect))) => return Some(self.execute(command, effect)),
            Step::Prepared(Err(error)) => self.refuse(&error),
            Step::Executed { result: Ok(()), updated: Some(session), .. } => {
                self.object = Rc::new((*session).clone());
                self.emit(Output::Event(ServerEvent::SessionUpdated { session }));
            }
            // A closed pipeline needs no error: the end of its events comes next.
            Step::Executed { result: Ok(()) | Err(Refusal::Closed), .. } => {}
            Step::Executed { result: Err(refusal), response_id, .. } => {
                response_id.into_iter().for_each(|id| self.translator.forget(&id));
                self.refuse(&refusal.into());
            }
        }
        self.event_id = None;
        if self.inputs.is_empty() {
            self.emit(Output::Ready);
        }
        None
    }

    fn execute(&mut self, command: Command, effect: Effect) -> LocalBoxFuture<'static, Step> {
        if let Command::TruncateItem { id, .. } = &command {
            self.clear(|spoken| spoken.item_id == *id);
        }
        let (updated, response_id) = match effect {
            Effect::None => (None, None),
            Effect::Session(session) => (Some(session), None),
            // Its first events come before the command's result.
            Effect::Response(response) => (None, Some(self.translator.register(*response))),
        };
        self.pipeline
            .send(command)
            .map(|result| Step::Executed { result, updated, response_id })
            .boxed_local()
    }

    fn refuse(&mut self, error: &Error) {
        self.observer.event_refused(error);
        let error = EventError { error: error.object(), event_id: self.event_id.take() };
        self.emit(Output::Event(ServerEvent::Error { error }));
    }

    fn emit(&mut self, output: Output) {
        self.outputs.push_back((output, Permit::default()));
    }
}
