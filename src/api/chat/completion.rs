//! One reply on its way through the thinker and, if it is spoken, the talker.

use antiphon_actors::talker::{SpeechStream, TalkerEvent, VoiceSettings};
use antiphon_actors::thinker::{FinishReason, Think, ThinkerEvent, ToolCallDelta, Usage};
use antiphon_actors::{Delivery, OutputSink, Priority, RequestHandle, TurnId};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::wire::WireFinishReason;
use crate::api::admission::Reservation;
use crate::api::error::ApiError;
use crate::engine::Engine;

pub enum Event {
    Text(String),
    Audio(Vec<f32>),
    ToolCallOpened { index: usize, name: String, id: Option<String> },
    Arguments { index: usize, text: String },
    Ended(End),
}

#[derive(Clone, Copy)]
pub struct End {
    pub finish_reason: WireFinishReason,
    pub usage: Usage,
}

enum StageEvent {
    Thinker(ThinkerEvent),
    Talker(TalkerEvent),
}

/// Dropping it stops the reply's compute in both stages.
pub struct Completion {
    /// Bounded by backpressure: each delivery holds a permit of the stage that sent it.
    stage_events: UnboundedReceiver<Delivery<StageEvent>>,
    closed_tool_calls: usize,
    /// How the text ended, kept until its speech has ended too.
    end: Option<End>,
    speech_stream: Option<SpeechStream>,
    _thinker_handle: RequestHandle,
    /// For the prompt and its media.
    _held: Reservation,
}

fn sink<E: Send + 'static>(
    turn: TurnId,
    sender: UnboundedSender<Delivery<StageEvent>>,
    wrap: fn(E) -> StageEvent,
) -> OutputSink<E> {
    OutputSink::new(turn, move |Delivery { turn, event, permit }| {
        sender.send(Delivery { turn, event: wrap(event), permit }).ok();
    })
}

impl Completion {
    /// Returns once the prompt is accepted, so that a refusal can still be the response's status.
    pub async fn start(
        engine: &Engine,
        think: Think,
        voice: Option<VoiceSettings>,
        _held: Reservation,
    ) -> Result<Self, ApiError> {
        let (turn, (sender, mut stage_events)) = (TurnId::next(), unbounded_channel());
        let speak = |voice| {
            engine.stages.speak(voice, Priority::Upload, sink(turn, sender.clone(), StageEvent::Talker))
        };
        let speech_stream = voice.map(speak).transpose()?;
        let think = Think { spoken: speech_stream.is_some(), ..think };
        let _thinker_handle =
            engine.stages.think(think, Priority::Upload, sink(turn, sender, StageEvent::Thinker))?;
        match stage_events.recv().await.map(|first| first.event) {
            Some(
                StageEvent::Thinker(ThinkerEvent::Failed(failure))
                | StageEvent::Talker(TalkerEvent::Failed(failure)),
            ) => Err(failure.into()),
            _ => Ok(Self {
                stage_events,
                closed_tool_calls: 0,
                end: None,
                speech_stream,
                _thinker_handle,
                _held,
            }),
        }
    }

    /// Not to be called after `Ended` or an error.
    pub async fn next(&mut self) -> Result<Event, ApiError> {
        let stopped = || ApiError::internal("a stage stopped before the end of the reply");
        loop {
            let event = match self.stage_events.recv().await.ok_or_else(stopped)?.event {
                StageEvent::Thinker(event) => self.on_thinker_event(event)?,
                StageEvent::Talker(TalkerEvent::Phrase { .. } | TalkerEvent::Word { .. }) => None,
                StageEvent::Talker(TalkerEvent::Audio(samples)) => Some(Event::Audio(samples)),
                StageEvent::Talker(TalkerEvent::Ended) => Some(Event::Ended(self.end.ok_or_else(stopped)?)),
                StageEvent::Talker(TalkerEvent::Failed(failure)) => return Err(failure.into()),
            };
            if let Some(event) = event {
                return Ok(event);
            }
        }
    }

    fn on_thinker_event(&mut self, event: ThinkerEvent) -> Result<Option<Event>, ApiError> {
        let index = self.closed_tool_calls;
        Ok(match event {
            ThinkerEvent::Started { .. } => None,
            ThinkerEvent::FeedItem(item) => {
                self.speech_stream.iter().for_each(|speech_stream| speech_stream.feed(item.clone()));
                None
            }
            ThinkerEvent::Text { text, .. } => {
                self.speech_stream.iter().for_each(|speech_stream| speech_stream.say(text.clone()));
                Some(Event::Text(text))
            }
            ThinkerEvent::ToolCall { delta: ToolCallDelta::Opened { name, id }, .. } => {
                Some(Event::ToolCallOpened { index, name, id })
            }
            ThinkerEvent::ToolCall { delta: ToolCallDelta::Arguments(text), .. } => {
                Some(Event::Arguments { index, text })
            }
            ThinkerEvent::ToolCall { delta: ToolCallDelta::Closed, .. } => {
                self.closed_tool_calls += 1;
                None
            }
            ThinkerEvent::Ended { finish_reason, usage } => {
                let finish_reason = match finish_reason {
                    FinishReason::Length => WireFinishReason::Length,
                    FinishReason::Stop if self.closed_tool_calls > 0 => WireFinishReason::ToolCalls,
                    FinishReason::Stop => WireFinishReason::Stop,
                };
                self.end = Some(End { finish_reason, usage });
                self.speech_stream.iter().for_each(SpeechStream::finish);
                self.end.filter(|_| self.speech_stream.is_none()).map(Event::Ended)
            }
            ThinkerEvent::Failed(failure) => return Err(failure.into()),
        })
    }
}
