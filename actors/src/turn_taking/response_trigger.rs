//! When the server starts a reply without being asked: after a detected turn, a false start, an interruption that
//! proved to be nothing, or an idle timeout.

use std::time::Duration;

use tokio::time::Instant;

use super::{Action, Assistant, Config, Transition, TurnTaking};

/// What calls for a reply. The reply's deadlines and timings are counted from it.
#[derive(Clone, Copy)]
pub(crate) struct ResponseTrigger {
    /// The end of the caller's speech, or the time of the client's request.
    pub since: Instant,
    /// How long after that the end of the turn was detected.
    pub turn_ended: Option<Duration>,
    /// How long after that the transcript came.
    pub transcribed: Option<Duration>,
}

impl ResponseTrigger {
    /// For a reply that follows no speech.
    pub fn at(since: Instant) -> Self {
        Self { since, turn_ended: None, transcribed: None }
    }
}

/// A reply that is owed. One reply answers all the turns before it, so only the latest trigger is kept.
pub(super) struct Unanswered {
    pub trigger: ResponseTrigger,
    /// The item of an earlier attempt that was interrupted as it began.
    pub false_start: Option<String>,
}

impl TurnTaking {
    /// When the silence will count as a turn, if nothing breaks it. A client that is running a tool is not
    /// idle.
    pub(super) fn idle_deadline(
        &mut self,
        now: Instant,
        config: &Config,
        assistant: &Assistant,
    ) -> Option<Instant> {
        let is_busy = self.current.is_some()
            || !self.ended.is_empty()
            || assistant.reply.is_some()
            || assistant.awaits_tool_result;
        let Some(timeout) = config.idle_timeout.filter(|_| !is_busy) else {
            self.idle_since = None;
            return None;
        };
        Some(assistant.player.free_at(*self.idle_since.get_or_insert(now)) + timeout)
    }
}

impl Transition<'_> {
    pub(super) fn trigger_response(&mut self, trigger: ResponseTrigger) {
        if self.config.answer_turns {
            let false_start = self.turns.unanswered.take().and_then(|earlier| earlier.false_start);
            self.turns.unanswered = Some(Unanswered { trigger, false_start });
        }
    }

    /// Opens the reply that is owed, if nothing stands in its way. Returns whether it opened a new one.
    pub(super) fn respond(&mut self) -> bool {
        let is_blocked = self.turns.awaits_transcript(self.config.takes_audio)
            || self.assistant.reply.is_some()
            || (self.turns.current.is_some() && self.config.interruptible);
        if !is_blocked && self.turns.ended.is_empty() && self.assistant.suspended.take().is_some() {
            let is_wanted = self.turns.unanswered.is_none() && self.config.draining_since.is_none();
            self.actions.push(if is_wanted { Action::ResumeReply } else { Action::DropSuspendedReply });
        }
        let Some(Unanswered { trigger, false_start }) = self.turns.unanswered.take_if(|_| !is_blocked) else {
            return false;
        };
        if self.config.draining_since.is_some_and(|since| trigger.since >= since) {
            return false;
        }
        self.actions.extend(false_start.map(Action::ForgetFalseStart));
        // With barge-in off the caller may be in a later turn, whose speculative reply did not see this one.
        self.cancel_speculative_reply();
        self.actions.push(Action::Respond(trigger));
        true
    }

    pub(super) fn check_idle_timeout(&mut self) {
        let deadline = self.turns.idle_deadline(self.now, &self.config, &self.assistant);
        if let (Some(deadline), Some(duration)) = (deadline, self.config.idle_timeout)
            && deadline <= self.now
        {
            self.actions.push(Action::CommitSilence { item: (self.turns.new_item_id)(), duration });
            self.turns.idle_since = None;
            self.trigger_response(ResponseTrigger::at(self.now));
        }
    }
}
