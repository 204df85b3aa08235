//! Barge-in: when speech over a reply interrupts it, and when it is only a backchannel.
//!
//! A client throws its audio away when it is told that speech has started, and that cannot be undone. So
//! speech over a reply is a *pending interruption*, which the client is not told of until it has real words
//! or has gone on too long to be anything else. Without ASR there are no words to wait for, and any speech
//! interrupts.
//!
//! If it interrupts before all its words are known, the reply is only *suspended*, and resumes if there prove to be
//! none.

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

/// What an interruption is confirmed on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Proof {
    /// Its length, or a first word.
    Provisional,
    Conclusive,
}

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
            self.confirm_interruption(Proof::Conclusive);
        }
    }

    /// Whether a turn at this moment would cut a reply short.
    fn would_cut_reply(&self) -> bool {
        let is_playing = !self.assistant.player.unplayed(self.now).is_zero();
        self.config.interruptible && (self.assistant.reply.is_some() || is_playing)
    }

    /// Whether even a "yes" would be a turn. Before a reply has begun there is nothing to acknowledge, so that is the
    /// rest of the caller's turn.
    pub(super) fn expects_answer(&self) -> bool {
        self.assistant.is_asking || self.assistant.reply.as_ref().is_some_and(|reply| !reply.has_begun)
    }

    /// Whether a pending interruption is a real turn. One that could not be transcribed is taken for one.
    pub(super) fn is_real_turn(&self, transcript: &Result<Transcript, Failure>) -> bool {
        match transcript.as_ref().map_or(Intent::Words, |transcript| self.detector.intent(transcript)) {
            Intent::Noise => false,
            Intent::Backchannel => !self.would_cut_reply(),
            Intent::Acknowledgement => !self.would_cut_reply() || self.expects_answer(),
            Intent::Words => true,
        }
    }

    /// Drops the suspended reply if this is a real turn's transcript. The caller has been told that they were heard,
    /// so doubtful words count too.
    pub(super) fn review_suspended_reply(&mut self, transcript: &Result<Transcript, Failure>) {
        let Some(suspended) = self.assistant.suspended else { return };
        let intent =
            |heard: &Transcript| self.detector.intent(&Transcript { confidence: None, ..heard.clone() });
        let least = if suspended.is_asking { Intent::Acknowledgement } else { Intent::Words };
        if transcript.as_ref().map_or(Intent::Words, intent) >= least {
            self.assistant.suspended = None;
            self.actions.push(Action::DropSuspendedReply);
        }
    }

    /// Tells the client of the current turn, if that is a pending interruption.
    pub(super) fn confirm_interruption(&mut self, proof: Proof) {
        let Some(turn) = &mut self.turns.current else { return };
        if let Some(onset) = turn.state.confirm() {
            let item = turn.item.clone();
            self.confirm_ended_interruptions(self.turns.ended.len());
            self.barge_in(item, onset, proof);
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
                self.barge_in(item.clone(), onset, Proof::Conclusive);
                self.commit_detected_turn(item, end, audio);
            }
        }
    }

    fn barge_in(&mut self, item: String, onset: Onset, proof: Proof) {
        self.actions.push(Action::AnnounceSpeechStarted { item, at_ms: onset.at_ms });
        if self.config.interruptible {
            // The rest of this transition must see that the reply is over.
            let false_start = self.assistant.reply.take().and_then(ActiveReply::into_false_start);
            let suspends = proof == Proof::Provisional && self.config.answer_turns && false_start.is_none();
            self.actions.push(Action::BargeIn { suspends });
            self.turns.unanswered = false_start.or(self.turns.unanswered.take());
        }
    }
}
