//! The replies of a Session: how they open, what they see, and how they end.

use tokio::time::Instant;

use super::history::{Entry, fresh_id};
use super::pipeline::{Pipeline, StageEvent, think_request};
use super::protocol::MOST_OUT_OF_BAND;
use super::reply::{ContextEntry, Reply};
use super::{ContextItem, NewItem, Outcome, Refusal, ReplyRequest, ReplySettings, Session};
use crate::talker::TalkerEvent;
use crate::thinker::{Message, Part, Role, Think};
use crate::turn_taking::{self, ResponseTrigger};
use crate::{Delivery, Failure, OutputSink, Priority, TurnId};

impl Session {
    /// The position of the conversation's own reply, as opposed to the out-of-band responses.
    pub(super) fn main_reply(&self) -> Option<usize> {
        self.replies.iter().position(|reply| !reply.out_of_band)
    }

    pub(super) fn request_reply(&mut self, request: ReplyRequest) -> Result<(), Refusal> {
        let ReplyRequest { id, settings, out_of_band, context } = request;
        if out_of_band {
            if self.replies.iter().filter(|reply| reply.out_of_band).count() >= MOST_OUT_OF_BAND {
                return Err(Refusal::TooManyOutOfBand);
            }
        } else if let Some(main) = self.main_reply() {
            return Err(Refusal::ReplyInProgress(self.replies[main].id.clone()));
        }
        for item in context.iter().flatten() {
            if let ContextItem::Known(id) = item {
                self.history.get(id)?;
            }
        }
        let context = context.map(|items| items.into_iter().map(|item| self.context_entry(item)).collect());
        if !out_of_band {
            self.suspension = None;
            self.dispatch(turn_taking::Event::PromptChanged);
        }
        // Nobody listens to text that is out of band, nor to two voices at once.
        let is_spoken = |settings: &ReplySettings| settings.voice.is_some();
        let is_speaking = self.replies.iter().any(|reply| reply.out_of_band && is_spoken(&reply.settings));
        let (is_extra, delay) =
            (out_of_band && (is_speaking || !is_spoken(&settings)), self.ingest.share.delay());
        let reply = self.open_reply(id, settings, ResponseTrigger::at(Instant::now()), out_of_band);
        (reply.context, reply.is_extra, reply.input_delay) = (context, is_extra, delay);
        Ok(())
    }

    pub(super) fn say(&mut self, text: String) -> Result<(), Refusal> {
        if let Some(main) = self.main_reply() {
            return Err(Refusal::ReplyInProgress(self.replies[main].id.clone()));
        }
        let (settings, now) = (self.settings.reply.clone(), Instant::now());
        let Some(voice) = settings.voice.clone() else { return Ok(()) };
        let scheduling = self.scheduling(Priority::Live, now);
        let pipeline = Pipeline::say(&self.stages, text, voice, scheduling, &self.inbox);
        let reply = self.open_reply(fresh_id("resp"), settings, ResponseTrigger::at(now), false);
        reply.has_fixed_text = true;
        match pipeline {
            Ok(pipeline) => reply.pipeline = Some(pipeline),
            Err(failure) => reply.resent.push_back(StageEvent::Talker(TalkerEvent::Failed(failure))),
        }
        Ok(())
    }

    fn context_entry(&mut self, item: ContextItem) -> ContextEntry {
        match item {
            ContextItem::Known(id) => ContextEntry::Known(id),
            ContextItem::New(NewItem { mut item, speech, parts }) => {
                item.id = fresh_id("item");
                if let Some(speech) = speech.filter(|_| !self.takes_audio()) {
                    self.dispatch(turn_taking::Event::ContextAudio { item: item.id.clone(), speech });
                }
                ContextEntry::Own(Box::new(Entry::with_parts(item, parts)))
            }
        }
    }

    pub(super) fn open_automatic_reply(&mut self, trigger: ResponseTrigger) {
        let delay = self.turn_delay;
        let reply = self.open_reply(fresh_id("resp"), self.settings.reply.clone(), trigger, false);
        (reply.automatic, reply.input_delay) = (true, delay);
    }

    pub(super) fn open_reply(
        &mut self,
        id: String,
        settings: ReplySettings,
        trigger: ResponseTrigger,
        out_of_band: bool,
    ) -> &mut Reply {
        let (index, outbox, ingest) =
            (self.replies.len(), self.outbox.clone(), self.ingest.address.clone().recipient());
        self.replies.push(Reply::start(
            id,
            settings,
            trigger,
            out_of_band,
            &mut self.history,
            outbox,
            ingest,
        ));
        &mut self.replies[index]
    }

    /// Moves every reply on as far as it can go. The end of one may be what another was waiting for.
    pub(super) fn advance_replies(&mut self) {
        loop {
            self.dispatch(turn_taking::Event::ReadyToRespond);
            let ended = (0..self.replies.len()).find_map(|index| Some((index, self.advance_reply(index)?)));
            let Some((index, outcome)) = ended else { return };
            self.end_reply(index, outcome);
        }
    }

    fn advance_reply(&mut self, index: usize) -> Option<Outcome> {
        let reply = &self.replies[index];
        if reply.pipeline.is_none()
            && reply.resent.is_empty()
            && !self.turn_taking.awaits_transcript(self.takes_audio())
        {
            self.turn_work.prefill = None;
            let pipeline = self.start_pipeline(reply);
            // This holds even if it could not start, since another would fail too.
            if reply.answers_history() {
                self.dispatch(turn_taking::Event::HistoryAnswered);
            }
            match pipeline {
                Ok(pipeline) => self.replies[index].pipeline = Some(pipeline),
                Err(failure) => return Some(Outcome::Failed(failure)),
            }
        }
        let reply = &mut self.replies[index];
        let is_held = !reply.out_of_band
            && !reply.has_begun
            && self.turn_taking.holds_reply_until(Instant::now()).is_some();
        if is_held { None } else { reply.publish(&mut self.history) }
    }

    fn start_pipeline(&self, reply: &Reply) -> Result<Pipeline, Failure> {
        let mut scheduling = self.scheduling(Priority::Live, reply.trigger.since);
        scheduling.is_extra = reply.is_extra;
        let message = |entry: &ContextEntry| match entry {
            ContextEntry::Known(id) => self.history.find(id)?.message(),
            ContextEntry::Own(entry) => entry.message(),
        };
        let messages: Vec<_> = match &reply.context {
            Some(entries) => entries.iter().filter_map(message).collect(),
            None => self.history.messages().collect(),
        };
        // Any other prompt would evict the conversation's own from the prefix cache.
        let conversation =
            if reply.answers_history() { self.conversation.clone() } else { self.stages.conversation() };
        Pipeline::start(
            &self.stages,
            conversation,
            messages.into_iter(),
            &reply.settings,
            scheduling,
            &self.inbox,
        )
    }

    /// Leaves the history and the start of a turn in the prefix cache. A conversation's pages are with one request at
    /// a time, so this one is dropped before any other starts.
    pub(super) fn prefill(&mut self, content: Part) {
        self.turn_work.prefill = None;
        let history = self.history.messages().map(|(_, message)| message);
        let messages = history.chain([Message { role: Role::User, parts: vec![content] }]).collect();
        let request = think_request(messages, &self.settings.reply, self.conversation.clone());
        let scheduling = self.scheduling(Priority::Opportunistic, Instant::now());
        // Whatever fails here will fail in the reply, which reports it.
        let unread = OutputSink::new(TurnId::next(), drop);
        self.turn_work.prefill =
            self.stages.think_since(Think { prefill_only: true, ..request }, scheduling, unread).ok();
    }

    /// Starts the reply to the history followed by a turn that is not in it yet.
    pub(super) fn start_speculative_reply(
        &mut self,
        item: String,
        content: Part,
        since: Instant,
    ) -> Result<Pipeline, Failure> {
        self.turn_work.prefill = None;
        let messages =
            self.history.messages().chain([(item, Message { role: Role::User, parts: vec![content] })]);
        let (conversation, scheduling) =
            (self.conversation.clone(), self.scheduling(Priority::Speculative, since));
        Pipeline::start(&self.stages, conversation, messages, &self.settings.reply, scheduling, &self.inbox)
    }

    pub(super) fn on_reply_event(&mut self, Delivery { turn, event, permit }: Delivery<StageEvent>) {
        let open = self.replies.iter_mut().filter_map(|reply| reply.pipeline.as_mut());
        let suspended = self.suspension.as_mut().and_then(|suspension| suspension.pipeline.as_mut());
        let mut pipelines = open.chain(&mut self.turn_work.speculative_reply).chain(suspended);
        if let Some(pipeline) = pipelines.find(|pipeline| pipeline.turn == turn) {
            pipeline.accept(event, permit);
        }
    }

    pub(super) fn end_reply(&mut self, index: usize, outcome: Outcome) -> Option<Pipeline> {
        let mut reply = self.replies.remove(index);
        for entry in reply.own_entries() {
            self.dispatch(turn_taking::Event::ContextDropped(entry.item.id.clone()));
        }
        reply.end(outcome, &mut self.history)
    }
}
