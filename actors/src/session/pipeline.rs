//! One reply's way through the thinker and the talker.

use std::collections::VecDeque;

use actix::{Message, Recipient};
use tokio::time::Instant;

use super::ReplySettings;
use crate::asr::Transcript;
use crate::ingest::PauseId;
use crate::schedule::SchedulingState;
use crate::talker::{SpeechParams, SpeechStream, TalkerEvent, VoiceSettings};
use crate::thinker::{self, Conversation, FinishReason, Role, Think, ThinkerEvent, Usage};
use crate::turn_taking::Completeness;
use crate::{Delivery, Failure, OutputSink, Permit, RequestHandle, Stages, TurnId};

/// Anything that a stage or the turn detector sends to a Session.
pub(crate) enum StageEvent {
    Transcript(Result<Transcript, Failure>),
    Prediction(PauseId, Completeness),
    Thinker(ThinkerEvent),
    Talker(TalkerEvent),
}

impl Message for Delivery<StageEvent> {
    type Result = ();
}

pub fn sink<E: Send + 'static>(
    turn: TurnId,
    session: &Recipient<Delivery<StageEvent>>,
    wrap: fn(E) -> StageEvent,
) -> OutputSink<E> {
    let session = session.clone();
    OutputSink::new(turn, move |Delivery { turn, event, permit }| {
        session.do_send(Delivery { turn, event: wrap(event), permit })
    })
}

/// The request for a written reply to `messages`, which follow the instructions.
pub fn think_request(
    mut messages: Vec<thinker::Message>,
    settings: &ReplySettings,
    conversation: Option<Conversation>,
) -> Think {
    if !settings.instructions.is_empty() {
        messages.insert(0, thinker::Message::text(Role::System, &settings.instructions));
    }
    let &ReplySettings { sampling, max_tokens, overflow, .. } = settings;
    Think {
        messages,
        tools: settings.tools.clone(),
        sampling,
        max_tokens,
        overflow,
        conversation,
        ..Think::default()
    }
}

/// Dropping it stops the reply's compute in both stages.
pub struct Pipeline {
    pub turn: TurnId,
    /// The item behind each message after the instructions.
    pub items: Vec<String>,
    pub first_token: Option<Instant>,
    /// What the Session has yet to take, in the order for the client. Its permits are what bound it.
    pub ready: VecDeque<(StageEvent, Permit)>,
    /// The thinker's tool calls and its end, which wait for the speech before them. Absent once there is none
    /// to come.
    behind_speech: Option<Vec<(StageEvent, Permit)>>,
    /// Absent if the text was given.
    thinker_request: Option<RequestHandle>,
    speech_stream: Option<SpeechStream>,
}

impl Pipeline {
    pub fn start(
        stages: &Stages,
        conversation: Option<Conversation>,
        history: impl Iterator<Item = (String, thinker::Message)>,
        settings: &ReplySettings,
        scheduling: SchedulingState,
        session: &Recipient<Delivery<StageEvent>>,
    ) -> Result<Self, Failure> {
        let (mut items, messages): (Vec<_>, Vec<_>) = history.unzip();
        if settings.instructions.is_empty()
            && messages.first().is_some_and(|first| first.role == Role::System)
        {
            items.remove(0);
        }
        let turn = TurnId::next();
        let speak =
            |voice| stages.speak_since(voice, scheduling.clone(), sink(turn, session, StageEvent::Talker));
        let speech_stream = settings.voice.clone().map(speak).transpose()?;
        let request =
            Think { spoken: speech_stream.is_some(), ..think_request(messages, settings, conversation) };
        let thinker_request =
            stages.think_since(request, scheduling, sink(turn, session, StageEvent::Thinker))?;
        let behind_speech = speech_stream.is_some().then(Vec::new);
        Ok(Self {
            turn,
            items,
            first_token: None,
            ready: VecDeque::new(),
            behind_speech,
            thinker_request: Some(thinker_request),
            speech_stream,
        })
    }

    /// Goes through the talker alone.
    pub fn say(
        stages: &Stages,
        text: String,
        voice: VoiceSettings,
        scheduling: SchedulingState,
        session: &Recipient<Delivery<StageEvent>>,
    ) -> Result<Self, Failure> {
        let turn = TurnId::next();
        let speech_stream = stages.speak_since(voice, scheduling, sink(turn, session, StageEvent::Talker))?;
        speech_stream.say_all(text, SpeechParams::default());
        let end = ThinkerEvent::Ended { finish_reason: FinishReason::Stop, usage: Usage::default() };
        Ok(Self {
            turn,
            items: Vec::new(),
            first_token: None,
            ready: VecDeque::new(),
            behind_speech: Some(vec![(StageEvent::Thinker(end), Permit::default())]),
            thinker_request: None,
            speech_stream: Some(speech_stream),
        })
    }

    /// Passes the thinker's text and token feed on to the talker, and nothing else that it writes.
    pub fn accept(&mut self, event: StageEvent, permit: Permit) {
        if matches!(
            event,
            StageEvent::Thinker(
                ThinkerEvent::Text { .. } | ThinkerEvent::FeedItem(_) | ThinkerEvent::ToolCall { .. }
            )
        ) {
            self.first_token.get_or_insert_with(Instant::now);
        }
        match (&event, &self.speech_stream, &mut self.behind_speech) {
            (StageEvent::Thinker(ThinkerEvent::Text { text, .. }), Some(speech_stream), _) => {
                speech_stream.say(text.clone())
            }
            (StageEvent::Thinker(ThinkerEvent::FeedItem(item)), Some(speech_stream), _) => {
                return speech_stream.feed(item.clone());
            }
            (
                StageEvent::Thinker(ThinkerEvent::ToolCall { .. } | ThinkerEvent::Ended { .. }),
                Some(speech_stream),
                Some(waiting),
            ) => {
                if waiting.is_empty() {
                    speech_stream.finish();
                }
                return waiting.push((event, permit));
            }
            (StageEvent::Talker(TalkerEvent::Ended), ..) => {
                return self.ready.extend(self.behind_speech.take().into_iter().flatten());
            }
            _ => {}
        }
        self.ready.push_back((event, permit));
    }

    /// Raises a speculative reply to live priority.
    pub fn confirm(&self) {
        self.thinker_request.iter().for_each(RequestHandle::confirm);
        self.speech_stream.iter().for_each(|speech_stream| speech_stream.handle.confirm());
    }
}
