//! The turn that the caller is in the middle of: its states, and its interim transcripts.
//!
//! ```text
//!   PendingSpeaking ⇄ PendingPaused     over a reply, and the client has not been told
//!          │               │            barge-in
//!          ▼               ▼
//!       Speaking    ⇄    Paused
//! ```
//!
//! The turn may end, be committed or be cleared in any of them. Each state names the work that runs for it,
//! and leaving the state cancels that work.

use std::mem;
use std::sync::Arc;

use super::barge_in::{Onset, Proof};
use super::speculative_turn::{Pause, SpeculativeTurn};
use super::stable_words::StableWords;
use super::{Action, Intent, Purpose, TranscriptionId, Transition, TurnTaking};
use crate::asr::Transcript;
use crate::ingest::Speech;
use crate::{Failure, Priority};

pub(super) struct CurrentTurn {
    pub item: String,
    pub words: StableWords,
    /// The latest, of the turn so far.
    pub transcript: Arc<str>,
    pub state: State,
}

/// `interim` is the interim transcription that is running, of which there is at most one.
pub(super) enum State {
    PendingSpeaking { onset: Onset, interim: Option<TranscriptionId> },
    PendingPaused { onset: Onset, pause: Pause },
    Speaking { interim: Option<TranscriptionId> },
    Paused(SpeculativeTurn),
}

impl State {
    pub fn speaking(pending: Option<Onset>) -> Self {
        match pending {
            Some(onset) => Self::PendingSpeaking { onset, interim: None },
            None => Self::Speaking { interim: None },
        }
    }

    /// Where the turn started, while it is a pending interruption.
    pub fn pending(&self) -> Option<Onset> {
        match *self {
            Self::PendingSpeaking { onset, .. } | Self::PendingPaused { onset, .. } => Some(onset),
            Self::Speaking { .. } | Self::Paused(_) => None,
        }
    }

    /// Makes a pending interruption an ordinary turn, and returns where it started.
    pub fn confirm(&mut self) -> Option<Onset> {
        let onset = self.pending();
        *self = match mem::replace(self, Self::speaking(None)) {
            Self::PendingSpeaking { interim, .. } => Self::Speaking { interim },
            Self::PendingPaused { pause, .. } => Self::Paused(SpeculativeTurn::new(pause)),
            confirmed => confirmed,
        };
        onset
    }

    pub fn pause(&self) -> Option<&Pause> {
        match self {
            Self::PendingPaused { pause, .. } | Self::Paused(SpeculativeTurn { pause, .. }) => Some(pause),
            Self::PendingSpeaking { .. } | Self::Speaking { .. } => None,
        }
    }

    pub fn pause_mut(&mut self) -> Option<&mut Pause> {
        match self {
            Self::PendingPaused { pause, .. } | Self::Paused(SpeculativeTurn { pause, .. }) => Some(pause),
            Self::PendingSpeaking { .. } | Self::Speaking { .. } => None,
        }
    }

    /// The actions that stop all its work.
    pub fn cancel(self) -> Vec<Action> {
        match self {
            Self::PendingSpeaking { interim, .. } | Self::Speaking { interim } => {
                Vec::from_iter(interim.map(Action::CancelTranscription))
            }
            Self::PendingPaused { pause, .. } => Vec::from_iter(pause.cancel()),
            Self::Paused(turn) => turn.cancel(),
        }
    }
}

impl TurnTaking {
    pub(super) fn state(&self) -> Option<&State> {
        self.current.as_ref().map(|turn| &turn.state)
    }

    pub(super) fn pending_interruption(&self) -> Option<Onset> {
        self.state()?.pending()
    }

    /// Takes the current turn. With push-to-talk no event starts a turn, so there may be none yet and one is
    /// made.
    pub(super) fn take_current(&mut self) -> CurrentTurn {
        self.current.take().unwrap_or_else(|| CurrentTurn {
            item: (self.new_item_id)(),
            words: StableWords::default(),
            transcript: Arc::default(),
            state: State::speaking(None),
        })
    }
}

impl Transition<'_> {
    /// Moves the current turn to `state`, and cancels the work of the state that it leaves.
    pub(super) fn enter(&mut self, state: State) {
        let mut turn = self.turns.take_current();
        self.actions.extend(mem::replace(&mut turn.state, state).cancel());
        self.turns.current = Some(turn);
    }

    pub(super) fn discard_current_turn(&mut self) {
        if let Some(turn) = self.turns.current.take() {
            self.actions.extend(turn.state.cancel());
        }
    }

    /// For a transcription before the turn ends. A reply that is being talked over cannot wait for spare
    /// capacity.
    pub(super) fn early_priority(&self) -> Priority {
        if self.turns.pending_interruption().is_some() { Priority::Live } else { Priority::Speculative }
    }

    pub(super) fn on_interim_audio(&mut self, speech: Speech) {
        self.prefill_audio(&speech);
        if self.config.interim_transcripts {
            self.transcribe_interim(speech, self.early_priority());
        } else if self.may_prefill() && !self.config.takes_audio {
            self.transcribe_interim(speech, Priority::Opportunistic);
        }
    }

    pub(super) fn transcribe_interim(&mut self, speech: Speech, priority: Priority) {
        let pending = self.turns.pending_interruption();
        let is_free = matches!(
            self.turns.state(),
            None | Some(State::PendingSpeaking { interim: None, .. } | State::Speaking { interim: None })
        );
        if self.config.has_asr && is_free {
            let purpose = if pending.is_some() { Purpose::BargeIn } else { self.purpose(false, false) };
            let interim = Some(self.transcribe(speech, priority, purpose));
            self.enter(match pending {
                Some(onset) => State::PendingSpeaking { onset, interim },
                None => State::Speaking { interim },
            });
        }
    }

    pub(super) fn on_interim_transcript(
        &mut self,
        id: TranscriptionId,
        transcript: Result<Transcript, Failure>,
    ) {
        let Some(State::PendingSpeaking { interim, .. } | State::Speaking { interim }) =
            self.turns.current.as_mut().map(|turn| &mut turn.state)
        else {
            return;
        };
        if let (Some(_), Ok(transcript)) = (interim.take_if(|running| *running == id), transcript) {
            if self.detector.interim_intent(&transcript) == Intent::Words {
                self.confirm_interruption(Proof::Provisional);
            }
            self.note_transcript(&transcript.text);
            if !self.config.takes_audio {
                self.prefill_words(&transcript.text);
            }
        }
    }

    /// Takes a transcript of the turn so far, and sends the words that it makes stable if the client knows of the turn.
    pub(super) fn note_transcript(&mut self, transcript: &str) {
        let Some(turn) = &mut self.turns.current else { return };
        turn.transcript = transcript.into();
        if turn.state.pending().is_none() {
            let (item, text) = (turn.item.clone(), turn.words.advance(transcript));
            self.send_transcript_delta(item, text);
        }
    }

    pub(super) fn send_transcript_delta(&mut self, item: String, text: String) {
        if self.config.interim_transcripts && !text.is_empty() {
            self.actions.push(Action::SendTranscriptDelta { item, text });
        }
    }
}
