//! The assistant's side of a Session: when replies start, what they see, and when they end.

use super::hearing::Origin;
use super::history::{Entry, fresh_id};
use super::pipeline::{Pipeline, StageEvent};
use super::protocol::MOST_OUT_OF_BAND;
use super::reply::{Reply, ResponseTrigger, Source};
use super::{ContextItem, NewItem, Outcome, Refusal, ReplyRequest, ReplySettings, Session, Timings};
use crate::schedule::SchedulingState;
use crate::thinker::Message;
use crate::{Delivery, Failure, Priority};

impl Session {
    /// The position of the conversation's own reply, as opposed to the asides.
    pub(super) fn main_reply(&self) -> Option<usize> {
        self.replies.iter().position(|reply| !reply.out_of_band)
    }

    pub(super) fn request_reply(&mut self, request: ReplyRequest) -> Result<(), Refusal> {
        let ReplyRequest { id, settings, out_of_band, context } = request;
        match self.main_reply() {
            Some(main) if !out_of_band => {
                return Err(Refusal::ReplyInProgress(self.replies[main].id.clone()));
            }
            _ if out_of_band
                && self.replies.iter().filter(|reply| reply.out_of_band).count() >= MOST_OUT_OF_BAND =>
            {
                return Err(Refusal::TooManyOutOfBand);
            }
            _ => {}
        }
        for item in context.iter().flatten() {
            if let ContextItem::Known(id) = item {
                self.history.get(id)?;
            }
        }
        let sources = |items: Vec<_>| items.into_iter().map(|item| self.source(item)).collect();
        let context = context.map(sources);
        self.open_reply(id, settings, ResponseTrigger::now(), out_of_band).context = context;
        Ok(())
    }

    fn source(&mut self, item: ContextItem) -> Source {
        match item {
            ContextItem::Known(id) => Source::Known(id),
            ContextItem::New(NewItem { mut item, speech, parts }) => {
                item.id = fresh_id("item");
                if let Some(speech) = speech.filter(|_| !self.takes_audio()) {
                    self.hear(item.id.clone(), speech, Origin::Private);
                }
                Source::Own(Box::new(Entry::seen_as(item, parts)))
            }
        }
    }

    fn open_reply(
        &mut self,
        id: String,
        settings: ReplySettings,
        trigger: ResponseTrigger,
        out_of_band: bool,
    ) -> &mut Reply {
        if !out_of_band {
            self.abandon_guessed_reply();
        }
        let index = self.replies.len();
        self.replies.push(Reply::start(
            id,
            settings,
            trigger,
            out_of_band,
            &mut self.history,
            self.outbox.clone(),
        ));
        &mut self.replies[index]
    }

    /// Answers the turns that have no reply yet, if it is time to. `guessed` is that answer, already under way.
    pub(super) fn answer(&mut self, guessed: Option<Pipeline>) {
        let caller_has_floor = self.speaking.is_some() && self.settings.interruptible;
        let is_time = !self.awaits_words() && self.main_reply().is_none() && !caller_has_floor;
        let Some(trigger) = self.unanswered.take_if(|_| is_time) else { return };
        if self.is_too_late(trigger.since) {
            return;
        }
        if let Some(item) = self.false_start.take() {
            self.history.forget_if_last(&item);
        }
        let reply = self.open_reply(fresh_id("resp"), self.settings.reply.clone(), trigger, false);
        (reply.automatic, reply.pipeline) = (true, guessed.inspect(Pipeline::confirm));
    }

    /// Moves every reply on as far as it can go. The end of one may be what another was waiting for.
    pub(super) fn advance(&mut self) {
        loop {
            self.answer(None);
            let ended = (0..self.replies.len()).find_map(|index| Some((index, self.advance_reply(index)?)));
            let Some((index, outcome)) = ended else { return };
            self.end_reply(index, outcome);
        }
    }

    fn advance_reply(&mut self, index: usize) -> Option<Outcome> {
        let reply = &self.replies[index];
        if reply.pipeline.is_none() && !self.awaits_words() {
            let pipeline = self.start_pipeline(reply);
            // It answers every turn that it saw. If it could not start, another would fail too.
            if !reply.out_of_band && reply.context.is_none() {
                (self.unanswered, self.false_start) = (None, None);
            }
            match pipeline {
                Ok(pipeline) => self.replies[index].pipeline = Some(pipeline),
                Err(failure) => return Some(Outcome::Failed(failure)),
            }
        }
        let (is_hushed, reply) = (self.hushed_until().is_some(), &mut self.replies[index]);
        if is_hushed && !reply.out_of_band && !reply.has_begun {
            None
        } else {
            reply.publish(&mut self.history)
        }
    }

    fn start_pipeline(&self, reply: &Reply) -> Result<Pipeline, Failure> {
        let scheduling = SchedulingState::new(Priority::Live, reply.trigger.since);
        let message = |source: &Source| match source {
            Source::Known(id) => self.history.find(id)?.message(),
            Source::Own(entry) => entry.message(),
        };
        let messages: Vec<_> = match &reply.context {
            Some(sources) => sources.iter().filter_map(message).collect(),
            None => self.history.messages().collect(),
        };
        // Any other prompt would push the conversation's own out of the cache.
        let is_own = !reply.out_of_band && reply.context.is_none();
        let conversation = if is_own { self.conversation.clone() } else { self.stages.conversation() };
        Pipeline::start(
            &self.stages,
            conversation,
            messages.into_iter(),
            &reply.settings,
            scheduling,
            &self.inbox,
        )
    }

    /// Starts the reply that would follow if `turn` ended here, where the history before it is settled.
    pub(super) fn guess_reply(
        &self,
        turn: (String, Message),
        scheduling: SchedulingState,
    ) -> Option<Pipeline> {
        if !self.settings.answer_turns || self.main_reply().is_some() || self.awaits_words() {
            return None;
        }
        let (messages, conversation) = (self.history.messages().chain([turn]), self.conversation.clone());
        Pipeline::start(&self.stages, conversation, messages, &self.settings.reply, scheduling, &self.inbox)
            .ok()
    }

    pub(super) fn abandon_guessed_reply(&mut self) {
        if let Some(guess) = self.speaking.as_mut().and_then(|turn| turn.guess.as_mut()) {
            guess.reply = None;
        }
    }

    pub(super) fn on_reply_news(&mut self, Delivery { turn, event, permit }: Delivery<StageEvent>) {
        let guessed = self.speaking.as_mut().and_then(|turn| turn.guess.as_mut()?.reply.as_mut());
        let mut pipelines =
            self.replies.iter_mut().filter_map(|reply| reply.pipeline.as_mut()).chain(guessed);
        if let Some(pipeline) = pipelines.find(|pipeline| pipeline.turn == turn) {
            pipeline.accept(event, permit);
        }
    }

    pub(super) fn end_reply(&mut self, index: usize, outcome: Outcome) {
        let reply = self.replies.remove(index);
        // Nobody else waits for the words of its own audio.
        for source in reply.context.iter().flatten() {
            if let Source::Own(entry) = source {
                self.hearing.retain(|hearing| hearing.item != entry.item.id);
            }
        }
        let (trigger, item) = (reply.trigger, reply.open.as_ref().map(|item| item.id.clone()));
        // It may have been only a long noise, so the question still stands.
        let is_usual =
            self.settings.answer_turns && reply.context.is_none() && reply.settings == self.settings.reply;
        let may_resume = (reply.automatic || is_usual) && outcome == Outcome::Interrupted;
        if reply.end(outcome, &mut self.history) && may_resume {
            let timings = Timings { first_audio: None, ..trigger.timings };
            (self.unanswered, self.false_start) = (Some(ResponseTrigger { timings, ..trigger }), item);
        }
    }
}
