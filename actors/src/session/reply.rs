//! One reply in progress: its items, and how its output reaches the client and the history.

use std::collections::VecDeque;
use std::time::Duration;

use actix::Recipient;
use tokio::time::Instant;

use super::history::{Entry, History, fresh_id};
use super::pipeline::{Pipeline, StageEvent};
use super::timeline::Span;
use super::{Content, Event, Item, Outbox, Outcome, ReplyEvent, ReplySettings, Settings, Timings};
use crate::Permit;
use crate::ingest::Playback;
use crate::talker::TalkerEvent;
use crate::thinker::{FinishReason, Role, ThinkerEvent, ToolCall, ToolCallDelta, ToolChoice, Usage};
use crate::turn_taking::{ActiveReply, ResponseTrigger};

/// A part of what a reply sees in place of the history.
pub enum ContextEntry {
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
    /// Whether it is more than a conversation needs, and so runs as background work.
    pub is_extra: bool,
    /// How long its trigger had been on this machine before the Session saw it. It counts in the timings, but earns
    /// no place in a queue.
    pub input_delay: Duration,
    pub context: Option<Vec<ContextEntry>>,
    /// Absent while transcripts are awaited.
    pub pipeline: Option<Pipeline>,
    /// For a reply that resumes another: what comes before the pipeline's events.
    pub resent: VecDeque<StageEvent>,
    /// Whether its words were settled before it began, so that asking the thinker again would not repeat it.
    pub has_fixed_text: bool,
    /// The item being written. It is a copy, since a client may delete the history's while the reply runs.
    pub open: Option<Item>,
    /// Whether the client has had any of its text or audio.
    pub has_begun: bool,
    /// The item that its next one is inserted after.
    anchor: Option<String>,
    has_called_tool: bool,
    first_audio: Option<Duration>,
    usage: Usage,
    outbox: Outbox,
    /// Is told of the audio, as the reference for echo suppression.
    ingest: Recipient<Playback>,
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
        ingest: Recipient<Playback>,
    ) -> Self {
        let mut reply = Self {
            id,
            settings,
            trigger,
            automatic: false,
            out_of_band,
            is_extra: false,
            input_delay: Duration::ZERO,
            context: None,
            pipeline: None,
            resent: VecDeque::new(),
            has_fixed_text: false,
            open: None,
            has_begun: false,
            anchor: history.last().map(|item| item.id.clone()),
            has_called_tool: false,
            first_audio: None,
            usage: Usage::default(),
            outbox,
            ingest,
        };
        reply.emit(ReplyEvent::Started { spoken: reply.settings.voice.is_some() }, Permit::default());
        // With tools, there may be no message at all.
        let tools = &reply.settings.tools;
        if tools.offered.is_empty() || tools.choice == ToolChoice::None {
            reply.open_message(history);
        }
        reply
    }

    /// Whether it is the conversation's own reply, and sees the whole history.
    pub fn answers_history(&self) -> bool {
        !self.out_of_band && self.context.is_none()
    }

    /// The entries of its context that are not in the history.
    pub fn own_entries(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.context.iter_mut().flatten().filter_map(|entry| match entry {
            ContextEntry::Own(entry) => Some(&mut **entry),
            ContextEntry::Known(_) => None,
        })
    }

    /// What turn-taking needs to know of it.
    pub fn snapshot(&self, session: &Settings, history: &History, now: Instant) -> ActiveReply {
        let item = self.open.as_ref().map(|item| item.id.clone());
        let entry = item.as_ref().filter(|_| self.settings.voice.is_some()).and_then(|id| history.find(id));
        let is_like_automatic =
            || session.answer_turns && self.context.is_none() && self.settings == session.reply;
        ActiveReply {
            item,
            has_begun: self.has_begun,
            played: entry.map(|entry| entry.timeline.played(now)),
            retry: (!self.has_called_tool && !self.has_fixed_text && (self.automatic || is_like_automatic()))
                .then_some(self.trigger),
        }
    }

    /// Passes on all that its pipeline has ready. Returns its outcome if it has come to one.
    pub fn publish(&mut self, history: &mut History) -> Option<Outcome> {
        while let Some((event, permit)) = self.next_event() {
            match event {
                StageEvent::Thinker(ThinkerEvent::Started { dropped_messages }) => {
                    self.forget(dropped_messages, history)
                }
                StageEvent::Thinker(ThinkerEvent::Text { text, usage }) => {
                    self.usage = usage;
                    if self.settings.voice.is_none() {
                        self.say(text, None, permit, history);
                    }
                }
                StageEvent::Thinker(ThinkerEvent::ToolCall { delta, usage }) => {
                    self.usage = usage;
                    self.write_tool_call(delta, permit, history);
                }
                StageEvent::Talker(TalkerEvent::Phrase { text, duration }) => {
                    self.say(text, Some((Span::Phrase, duration)), permit, history)
                }
                StageEvent::Talker(TalkerEvent::Word { text, duration }) => {
                    self.say(text, Some((Span::Word, duration)), permit, history)
                }
                StageEvent::Talker(TalkerEvent::Audio(samples)) => self.play(samples, permit, history),
                StageEvent::Thinker(ThinkerEvent::Ended { finish_reason, usage }) => {
                    self.usage = usage;
                    return Some(if finish_reason == FinishReason::Length {
                        Outcome::OutOfTokens
                    } else {
                        Outcome::Completed
                    });
                }
                StageEvent::Thinker(ThinkerEvent::Failed(failure))
                | StageEvent::Talker(TalkerEvent::Failed(failure)) => {
                    return Some(Outcome::Failed(failure));
                }
                StageEvent::Thinker(ThinkerEvent::FeedItem(_))
                | StageEvent::Talker(TalkerEvent::Ended)
                | StageEvent::Transcript(_)
                | StageEvent::Prediction(..) => {}
            }
        }
        None
    }

    fn next_event(&mut self) -> Option<(StageEvent, Permit)> {
        let resent = self.resent.pop_front().map(|event| (event, Permit::default()));
        resent.or_else(|| self.pipeline.as_mut()?.ready.pop_front())
    }

    /// The one way out of a reply. Dropping the pipeline that it returns stops its compute.
    pub fn end(mut self, outcome: Outcome, history: &mut History) -> Option<Pipeline> {
        if self.settings.voice.is_some()
            && !matches!(outcome, Outcome::Completed | Outcome::OutOfTokens)
            && let Some(entry) = self.entry(history)
        {
            entry.timeline.stop(Instant::now());
        }
        self.close(outcome == Outcome::Completed, history);
        let ResponseTrigger { since, turn_ended, transcribed } = self.trigger;
        let first_token = self.pipeline.as_ref().and_then(|pipeline| Some(pipeline.first_token? - since));
        let [turn_ended, transcribed, first_token, first_audio] =
            [turn_ended, transcribed, first_token, self.first_audio]
                .map(|after| Some(after? + self.input_delay));
        let timings = Timings { turn_ended, transcribed, first_token, first_audio };
        self.emit(ReplyEvent::Ended { outcome, usage: self.usage, timings }, Permit::default());
        self.pipeline
    }

    /// Messages that did not fit in the context of the conversation's own reply stay out of later ones too.
    fn forget(&self, count: usize, history: &mut History) {
        let pipeline = self.pipeline.iter().filter(|_| self.answers_history());
        for id in pipeline.flat_map(|pipeline| pipeline.items.iter().take(count)) {
            history.get(id).into_iter().for_each(Entry::forget);
        }
    }

    fn say(&mut self, text: String, time: Option<(Span, Duration)>, permit: Permit, history: &mut History) {
        if self.open.is_none() {
            // Models put white space before a tool call.
            if text.trim().is_empty() {
                return;
            }
            self.open_message(history);
        }
        if let (Some((span, duration)), Some(entry)) = (time, self.entry(history)) {
            entry.timeline.add_text(span, text.len(), duration);
        }
        if !text.is_empty() {
            self.write(text, permit, history);
        }
    }

    fn play(&mut self, samples: Vec<f32>, permit: Permit, history: &mut History) {
        // A codec's first audio is shorter than a word.
        if self.open.is_none() {
            self.open_message(history);
        }
        self.has_begun = true;
        self.entry(history).into_iter().for_each(|entry| entry.timeline.add_audio(&samples, Instant::now()));
        self.ingest.do_send(Playback::Sent(samples.clone()));
        self.first_audio.get_or_insert(self.trigger.since.elapsed());
        self.emit(ReplyEvent::Audio(samples), permit);
    }

    fn write_tool_call(&mut self, delta: ToolCallDelta, permit: Permit, history: &mut History) {
        match delta {
            ToolCallDelta::Opened { name, id } => {
                self.close(true, history);
                let call =
                    ToolCall { id: id.unwrap_or_else(|| fresh_id("call")), name, arguments: String::new() };
                self.open(Content::ToolCall(call), history);
            }
            ToolCallDelta::Arguments(text) => self.write(text, permit, history),
            ToolCallDelta::Closed => {
                self.has_called_tool = true;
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
        if let Some(item) = &mut self.open {
            item.text_mut().push_str(&text);
            history.append_text(&item.id, &text);
        }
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
