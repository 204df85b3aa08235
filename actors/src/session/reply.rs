//! One reply in progress: its items, and what the client and the history get of each piece.

use std::time::Duration;

use tokio::time::Instant;

use super::history::{Entry, History, fresh_id};
use super::pipeline::{Pipeline, StageEvent};
use super::{Content, Event, Item, Outbox, Outcome, ReplyEvent, ReplySettings, Timings};
use crate::talker::TalkerEvent;
use crate::thinker::{FinishReason, Role, ThinkerEvent, ToolCall, ToolCallDelta, ToolChoice, Usage};
use crate::{Permit, WIRE_RATE};

/// A reply that is interrupted with less than this played has not answered its question.
const FALSE_START: Duration = Duration::from_millis(1500);

/// What calls for a reply.
#[derive(Clone, Copy)]
pub struct ResponseTrigger {
    /// The end of the caller's speech, or the time of the client's request.
    pub since: Instant,
    pub timings: Timings,
}

impl ResponseTrigger {
    pub fn now() -> Self {
        Self { since: Instant::now(), timings: Timings::default() }
    }
}

/// A part of what a reply sees in place of the history.
pub enum Source {
    Known(String),
    Own(Box<Entry>),
}

pub struct Reply {
    pub id: String,
    pub settings: ReplySettings,
    pub trigger: ResponseTrigger,
    /// Whether a detected turn started it, rather than the client.
    pub automatic: bool,
    pub out_of_band: bool,
    pub context: Option<Vec<Source>>,
    /// Absent while transcripts are awaited.
    pub pipeline: Option<Pipeline>,
    /// The item being written. It is a copy, since a client may delete the history's while the reply runs.
    pub open: Option<Item>,
    /// Whether the client has had any of its text or audio.
    pub has_begun: bool,
    /// The item that its next one goes behind.
    anchor: Option<String>,
    has_called: bool,
    usage: Usage,
    outbox: Outbox,
}

impl Reply {
    /// Tells the client of it.
    pub fn start(
        id: String,
        settings: ReplySettings,
        trigger: ResponseTrigger,
        out_of_band: bool,
        history: &mut History,
        outbox: Outbox,
    ) -> Self {
        let mut reply = Self {
            id,
            settings,
            trigger,
            automatic: false,
            out_of_band,
            context: None,
            pipeline: None,
            open: None,
            has_begun: false,
            anchor: history.last().map(|item| item.id.clone()),
            has_called: false,
            usage: Usage::default(),
            outbox,
        };
        reply.emit(ReplyEvent::Started { spoken: reply.settings.voice.is_some() }, Permit::default());
        // With tools, there may be no message at all.
        let tools = &reply.settings.tools;
        if tools.offered.is_empty() || tools.choice == ToolChoice::None {
            reply.open_message(history);
        }
        reply
    }

    /// Passes on all that its pipeline has ready. Returns its outcome if it has come to one.
    pub fn publish(&mut self, history: &mut History) -> Option<Outcome> {
        while let Some((news, permit)) = self.pipeline.as_mut()?.ready.pop_front() {
            match news {
                StageEvent::ThinkerEvent(ThinkerEvent::Started { dropped_messages }) => {
                    self.forget(dropped_messages, history)
                }
                StageEvent::ThinkerEvent(ThinkerEvent::Text { text, usage }) => {
                    self.usage = usage;
                    if self.settings.voice.is_none() {
                        self.say(text, None, permit, history);
                    }
                }
                StageEvent::ThinkerEvent(ThinkerEvent::ToolCall { delta: piece, usage }) => {
                    self.usage = usage;
                    self.call(piece, permit, history);
                }
                StageEvent::TalkerEvent(TalkerEvent::Phrase { text, duration }) => {
                    self.say(text, Some(duration), permit, history)
                }
                StageEvent::TalkerEvent(TalkerEvent::Audio(samples)) => self.play(samples, permit, history),
                StageEvent::ThinkerEvent(ThinkerEvent::Ended { finish_reason, usage }) => {
                    self.usage = usage;
                    return Some(if finish_reason == FinishReason::Length {
                        Outcome::OutOfTokens
                    } else {
                        Outcome::Completed
                    });
                }
                StageEvent::ThinkerEvent(ThinkerEvent::Failed(failure))
                | StageEvent::TalkerEvent(TalkerEvent::Failed(failure)) => {
                    return Some(Outcome::Failed(failure));
                }
                StageEvent::ThinkerEvent(ThinkerEvent::FeedItem(_))
                | StageEvent::TalkerEvent(TalkerEvent::Ended)
                | StageEvent::Heard(_) => {}
            }
        }
        None
    }

    /// The one way out of a reply. Its pipeline is dropped here, which stops its compute. Returns whether it
    /// ended before it had really answered.
    pub fn end(mut self, outcome: Outcome, history: &mut History) -> bool {
        let mut barely_begun = !self.has_begun;
        if self.settings.voice.is_some()
            && !matches!(outcome, Outcome::Completed | Outcome::OutOfTokens)
            && let Some(entry) = self.entry(history)
        {
            barely_begun = entry.timeline.stop(Instant::now()) < FALSE_START;
        }
        self.close(outcome == Outcome::Completed, history);
        let first_token = self.pipeline.as_ref().and_then(|pipeline| pipeline.first_token);
        let timings =
            Timings { first_token: first_token.map(|at| at - self.trigger.since), ..self.trigger.timings };
        self.emit(ReplyEvent::Ended { outcome, usage: self.usage, timings }, Permit::default());
        barely_begun && !self.has_called
    }

    /// What the conversation's own reply had no room for stays out of later ones too.
    fn forget(&self, count: usize, history: &mut History) {
        let pipeline = self.pipeline.iter().filter(|_| !self.out_of_band && self.context.is_none());
        for id in pipeline.flat_map(|pipeline| pipeline.items.iter().take(count)) {
            history.get(id).into_iter().for_each(Entry::forget);
        }
    }

    fn say(&mut self, text: String, duration: Option<Duration>, permit: Permit, history: &mut History) {
        if self.open.is_none() {
            // Models put white space before a call.
            if text.trim().is_empty() {
                return;
            }
            self.open_message(history);
        }
        if let (Some(duration), Some(entry)) = (duration, self.entry(history)) {
            entry.timeline.add_phrase(text.len(), duration);
        }
        self.write(text, permit, history);
    }

    fn play(&mut self, samples: Vec<f32>, permit: Permit, history: &mut History) {
        // A codec's first audio is shorter than a word.
        if self.open.is_none() {
            self.open_message(history);
        }
        self.has_begun = true;
        let duration = Duration::from_secs_f64(samples.len() as f64 / f64::from(WIRE_RATE));
        self.entry(history).into_iter().for_each(|entry| entry.timeline.add_audio(duration, Instant::now()));
        self.trigger.timings.first_audio.get_or_insert(self.trigger.since.elapsed());
        self.emit(ReplyEvent::Audio(samples), permit);
    }

    fn call(&mut self, piece: ToolCallDelta, permit: Permit, history: &mut History) {
        match piece {
            ToolCallDelta::Opened { name } => {
                self.close(true, history);
                let call = ToolCall { id: fresh_id("call"), name, arguments: String::new() };
                self.open(Content::ToolCall(call), history);
            }
            ToolCallDelta::Arguments(text) => self.write(text, permit, history),
            ToolCallDelta::Closed => {
                self.has_called = true;
                self.close(true, history);
            }
        }
    }

    fn open_message(&mut self, history: &mut History) {
        let spoken = self.settings.voice.is_some();
        self.open(
            Content::Message { role: Role::Assistant, spoken, text: Some(String::new()), images: 0 },
            history,
        );
    }

    fn open(&mut self, content: Content, history: &mut History) {
        let item = Item { id: fresh_id("item"), content, complete: false };
        let behind = self.anchor.replace(item.id.clone());
        let previous =
            if self.out_of_band { None } else { history.insert_output(item.clone(), behind.as_deref()) };
        self.open = Some(item.clone());
        self.emit(ReplyEvent::Opened { item, previous }, Permit::default());
    }

    fn write(&mut self, text: String, permit: Permit, history: &mut History) {
        let kept = self.entry(history).map(|entry| &mut entry.item);
        kept.into_iter().chain(&mut self.open).for_each(|item| item.text_mut().push_str(&text));
        self.has_begun = true;
        self.emit(ReplyEvent::Text(text), permit);
    }

    fn close(&mut self, complete: bool, history: &mut History) {
        self.entry(history).into_iter().for_each(|entry| entry.item.complete = complete);
        if let Some(item) = self.open.take() {
            self.emit(ReplyEvent::Closed(Item { complete, ..item }), Permit::default());
        }
    }

    /// The history's copy of the open item.
    fn entry<'a>(&self, history: &'a mut History) -> Option<&'a mut Entry> {
        history.get(&self.open.as_ref()?.id).ok()
    }

    fn emit(&self, event: ReplyEvent, permit: Permit) {
        self.outbox.send((Event::Reply(self.id.clone(), event), permit)).ok();
    }
}
