//! A reply that was interrupted, kept so that it can go on if the interruption proves to be nothing.
//!
//! The client has thrown away what it had not played, so that is sent again in a new response, from the start of the
//! phrase that was cut. The rest comes from the same pipeline, which backpressure has held in the meantime.

use std::time::Duration;

use tokio::time::Instant;

use super::history::fresh_id;
use super::pipeline::{Pipeline, StageEvent};
use super::{Outcome, ReplySettings, Session};
use crate::ingest::Playback;
use crate::talker::TalkerEvent;
use crate::thinker::{FinishReason, ThinkerEvent, Usage};
use crate::turn_taking::{ResponseTrigger, SuspendedReply};

pub struct Suspension {
    pub summary: SuspendedReply,
    settings: ReplySettings,
    /// The item that was cut off, and where in its audio `unplayed` begins.
    item: String,
    from: Duration,
    unplayed: Vec<TalkerEvent>,
    /// Absent if the whole reply had been sent.
    pub pipeline: Option<Pipeline>,
}

impl Session {
    pub(super) fn barge_in(&mut self, suspends: bool) {
        let now = Instant::now();
        let suspension = suspends.then(|| self.suspension(now)).flatten();
        let pipeline = self.main_reply().and_then(|main| self.end_reply(main, Outcome::Interrupted));
        self.suspension = suspension.map(|kept| Suspension { pipeline, ..kept }).or(self.suspension.take());
        self.history.stop_playback(now);
        self.ingest.address.do_send(Playback::Stopped);
    }

    /// Only a message that is playing can be resumed, and only if nothing has been sent after it.
    fn suspension(&self, now: Instant) -> Option<Suspension> {
        let entry = self.history.playing_last(now)?;
        let settings = match self.main_reply().map(|main| &self.replies[main]) {
            Some(reply) => (reply.open.as_ref()?.id == entry.item.id).then_some(&reply.settings)?,
            None => self.settings.reply.voice.as_ref().and(Some(&self.settings.reply))?,
        };
        let (from, unplayed) = entry.timeline.unplayed(entry.item.text(), now);
        let summary = SuspendedReply { is_asking: self.history.is_asking(now) };
        Some(Suspension {
            summary,
            settings: settings.clone(),
            item: entry.item.id.clone(),
            from,
            unplayed,
            pipeline: None,
        })
    }

    pub(super) fn resume_reply(&mut self) {
        let Some(Suspension { settings, item, from, unplayed, pipeline, .. }) = self.suspension.take() else {
            return;
        };
        // The model must not see the words that are said again twice.
        self.history.get(&item).into_iter().for_each(|entry| entry.timeline.cut = Some(from));
        let end = ThinkerEvent::Ended { finish_reason: FinishReason::Stop, usage: Usage::default() };
        let end = pipeline.is_none().then_some(StageEvent::Thinker(end));
        let reply = self.open_reply(fresh_id("resp"), settings, ResponseTrigger::at(Instant::now()), false);
        reply.has_fixed_text = true;
        (reply.resent, reply.pipeline) =
            (unplayed.into_iter().map(StageEvent::Talker).chain(end).collect(), pipeline);
    }
}
