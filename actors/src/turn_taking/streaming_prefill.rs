//! Streaming prefill: the thinker takes in the history and the turn so far while the caller is still speaking.
//!
//! It only fills the prefix cache, and the encoder's. The reply's own prompt then finds all but its end there, and whatever
//! was misheard on the way is computed again, so no reply changes.

use super::current_turn::State;
use super::{Action, Transition};
use crate::ingest::Speech;
use crate::thinker::Part;

impl Transition<'_> {
    pub(super) fn may_prefill(&self) -> bool {
        self.config.streaming_prefill
            && matches!(self.turns.state(), Some(State::Speaking { .. }))
            && self.is_history_settled()
    }

    /// Any word will do. With none, the prefix cache would take the whole of a first prompt for its instructions.
    pub(super) fn prefill_history(&mut self) {
        self.prefill_words("Hello");
    }

    pub(super) fn prefill_words(&mut self, words: &str) {
        if self.may_prefill() && !words.trim().is_empty() {
            self.actions.push(Action::Prefill(Part::Text(words.into())));
        }
    }

    /// Only for a model that takes audio.
    pub(super) fn prefill_audio(&mut self, speech: &Speech) {
        if self.may_prefill() {
            self.actions.extend(self.audio_of(speech).map(Part::Media).map(Action::Prefill));
        }
    }
}
