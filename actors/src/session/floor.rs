//! Who has the floor: when a sound over a reply becomes an interruption, and what silence leads to.
//!
//! A client throws its audio away when it is told that speech has started, and that cannot be taken back. So a
//! sound over a reply is kept from it until it has real words, or has gone on too long to be anything else.
//! Without a recogniser there are no words to wait for, and any speech interrupts.

use std::time::Duration;

use tokio::time::Instant;

use super::hearing::Origin;
use super::history::fresh_id;
use super::listening::{Progress, Utterance};
use super::reply::ResponseTrigger;
use super::words::Intent;
use super::{Event, Outcome, Session};
use crate::Failure;
use crate::asr::Transcript;
use crate::thinker::Part;

/// The longest that a reply waits to begin while a sound is in doubt.
const LONGEST_HUSH: Duration = Duration::from_millis(1200);
/// What the model is told after an idle timeout.
const SILENCE: &str = "(I have said nothing for a while.)";

impl Session {
    /// Whether speech now would cut a reply short.
    pub(super) fn guards_floor(&self) -> bool {
        let is_playing = || !self.history.player().unplayed(Instant::now()).is_zero();
        self.settings.interruptible && (self.main_reply().is_some() || is_playing())
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.speaking.as_ref().is_some_and(|turn| turn.doubt.is_some())
    }

    /// Whether a sound in doubt is a turn. One that could not be transcribed is taken for one.
    pub(super) fn claims_floor(&self, transcript: &Result<Transcript, Failure>) -> bool {
        match transcript.as_ref().map_or(Intent::Words, |transcript| Intent::of(&transcript.text)) {
            Intent::Noise => false,
            Intent::Murmur => !self.guards_floor(),
            Intent::Assent => {
                // Before a reply has begun there is nothing to agree with, so it is the rest of the caller's turn.
                let is_unbegun = self.main_reply().is_some_and(|main| !self.replies[main].has_begun);
                !self.guards_floor() || is_unbegun || self.history.is_asking(Instant::now())
            }
            Intent::Words => true,
        }
    }

    /// Tells the client of the turn under way, if it does not know of it yet.
    pub(super) fn yield_floor(&mut self) {
        let Some(Utterance { item, doubt, .. }) = &mut self.speaking else { return };
        if let Some(doubt) = doubt.take() {
            let item = item.clone();
            self.announce_ended_turns(self.hearing.len());
            self.interrupt(item, doubt.start_ms);
        }
    }

    /// Gives the first `count` of those that await transcripts the benefit of the doubt, so that turns stay in order.
    pub(super) fn announce_ended_turns(&mut self, count: usize) {
        for index in 0..count {
            let hearing = &mut self.hearing[index];
            if let Some(start_ms) = hearing.unannounced.take() {
                let (item, origin, audio) = (hearing.item.clone(), hearing.origin, hearing.audio.take());
                self.interrupt(item.clone(), start_ms);
                self.commit(item, origin, audio);
            }
        }
    }

    fn interrupt(&mut self, item: String, at_ms: u64) {
        self.emit(Event::SpeechStarted { item, at_ms });
        if self.settings.interruptible {
            self.main_reply().into_iter().for_each(|main| self.end_reply(main, Outcome::Interrupted));
            self.history.stop_playback(Instant::now());
        }
    }

    /// A reply does not begin over a sound whose words are not known yet.
    pub(super) fn hushed_until(&self) -> Option<Instant> {
        let turn = self.speaking.as_ref()?;
        let is_known = turn.guess.as_ref().is_some_and(|guess| matches!(guess.progress, Progress::Done(..)));
        Some(turn.doubt?.noticed + LONGEST_HUSH).filter(|&until| !is_known && until > Instant::now())
    }

    /// When the silence will count as a turn, if nothing breaks it. A client that runs a tool is not idle.
    pub(super) fn idle_deadline(&mut self) -> Option<Instant> {
        let is_busy = self.speaking.is_some()
            || !self.hearing.is_empty()
            || self.main_reply().is_some()
            || self.history.awaits_result();
        let Some(timeout) = self.settings.idle_timeout.filter(|_| !is_busy) else {
            self.idle_since = None;
            return None;
        };
        let since = *self.idle_since.get_or_insert_with(Instant::now);
        Some(self.history.player().free_at(since) + timeout)
    }

    pub(super) fn time_out(&mut self) {
        let (item, silence) = (fresh_id("item"), self.settings.idle_timeout.unwrap_or_default());
        let from_ms = self.clock_ms.saturating_sub(silence.as_millis() as u64);
        self.emit(Event::TimedOut { item: item.clone(), from_ms, to_ms: self.clock_ms });
        self.commit(item.clone(), Origin::Client, None);
        if let Ok(entry) = self.history.get(&item) {
            entry.item.text_mut().clear();
            entry.stand_in = Some(vec![Part::Text(SILENCE.into())]);
        }
        self.emit(Event::Transcribed { item, seconds: silence.as_secs_f64(), text: Ok(String::new()) });
        (self.idle_since, self.unanswered) = (None, self.settings.answer_turns.then(ResponseTrigger::now));
    }
}
