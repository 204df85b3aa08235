//! Barge-in: when speech over a reply interrupts it, and when it is only a backchannel.
//!
//! A client throws its audio away when it is told that speech has started, and that cannot be undone. So
//! speech over a reply is a *pending interruption*, which the client is not told of until it has real words
//! or has gone on too long to be anything else. Without ASR there are no words to wait for, and any speech
//! interrupts.

use std::time::Duration;

use tokio::time::Instant;

use super::current_turn::State;
use super::ended_turn::Origin;
use super::response_trigger::Unanswered;
use super::{Action, ActiveReply, Intent, Transition, TurnTaking};
use crate::Failure;
use crate::asr::Transcript;

/// The longest that a pending interruption keeps a reply from beginning.
const LONGEST_HOLD: Duration = Duration::from_millis(1200);
/// A reply that is interrupted with less than this played has not answered its question.
const FALSE_START: Duration = Duration::from_millis(1500);

/// The start of a pending interruption.
#[derive(Clone, Copy)]
pub(super) struct Onset {
    /// In the call's audio.
    pub at_ms: u64,
    detected: Instant,
}

impl TurnTaking {
    /// Until when a reply that has not begun must wait, so as not to begin over speech whose words are
    /// unknown.
    pub fn holds_reply_until(&self, now: Instant) -> Option<Instant> {
        let is_transcribed = self.state()?.pause().is_some_and(|pause| pause.transcript.is_some());
        Some(self.pending_interruption()?.detected + LONGEST_HOLD)
            .filter(|&until| !is_transcribed && until > now)
    }
}

impl ActiveReply {
    /// If it is interrupted as it begins, its question still stands, since the interruption may be only a
    /// long noise.
    fn into_false_start(self) -> Option<Unanswered> {
        let has_barely_begun = self.played.map_or(!self.has_begun, |played| played < FALSE_START);
        has_barely_begun.then_some(Unanswered { trigger: self.retry?, false_start: self.item })
    }
}

impl Transition<'_> {
    pub(super) fn on_speech_started(&mut self, at_ms: u64) {
        self.discard_current_turn();
        self.enter(State::speaking(Some(Onset { at_ms, detected: self.now })));
        if !self.would_cut_reply() || !self.config.has_asr {
            self.confirm_interruption();
        }
    }

    /// Whether a turn at this moment would cut a reply short.
    fn would_cut_reply(&self) -> bool {
        let is_playing = !self.assistant.player.unplayed(self.now).is_zero();
        self.config.interruptible && (self.assistant.reply.is_some() || is_playing)
    }

    /// Whether a pending interruption is a real turn. One that could not be transcribed is taken for one.
    pub(super) fn is_real_turn(&self, transcript: &Result<Transcript, Failure>) -> bool {
        match transcript.as_ref().map_or(Intent::Words, |transcript| self.detector.intent(&transcript.text)) {
            Intent::Noise => false,
            Intent::Backchannel => !self.would_cut_reply(),
            Intent::Acknowledgement => {
                // Before a reply has begun there is nothing to acknowledge, so it is the rest of the caller's
                // turn.
                let is_before_reply = self.assistant.reply.as_ref().is_some_and(|reply| !reply.has_begun);
                !self.would_cut_reply() || is_before_reply || self.assistant.is_asking
            }
            Intent::Words => true,
        }
    }

    /// Tells the client of the current turn, if that is a pending interruption.
    pub(super) fn confirm_interruption(&mut self) {
        let Some(turn) = &mut self.turns.current else { return };
        if let Some(onset) = turn.state.confirm() {
            let item = turn.item.clone();
            self.confirm_ended_interruptions(self.turns.ended.len());
            self.barge_in(item, onset);
        }
    }

    /// Commits the pending interruptions among the first `count` ended turns without waiting for their
    /// transcripts, so that turns stay in order.
    pub(super) fn confirm_ended_interruptions(&mut self, count: usize) {
        for index in 0..count {
            let turn = &mut self.turns.ended[index];
            if let Origin::PendingInterruption { onset, end, ref mut audio } = turn.origin {
                let (item, audio) = (turn.item.clone(), audio.take());
                turn.origin = Origin::Detected(end);
                self.barge_in(item.clone(), onset);
                self.commit_detected_turn(item, end, audio);
            }
        }
    }

    fn barge_in(&mut self, item: String, onset: Onset) {
        self.actions.push(Action::AnnounceSpeechStarted { item, at_ms: onset.at_ms });
        if self.config.interruptible {
            self.actions.push(Action::BargeIn);
            // The rest of this transition must see that the reply is over.
            if let Some(unanswered) = self.assistant.reply.take().and_then(ActiveReply::into_false_start) {
                self.turns.unanswered = Some(unanswered);
            }
        }
    }
}
