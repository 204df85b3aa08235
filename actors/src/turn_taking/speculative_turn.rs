//! Speculative turns: the work that starts in a pause, in case the turn ends there.
//!
//! The turn so far is transcribed, the turn detector is asked how long to wait, and the reply is started.
//! Neither the reply nor the turn reaches the client or the history until the turn ends. If the caller goes
//! on, it is all dropped.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::barge_in::Proof;
use super::current_turn::{CurrentTurn, State};
use super::{Action, Completeness, Intent, TranscriptionId, Transition, TurnTaking};
use crate::Failure;
use crate::asr::Transcript;
use crate::encoder::Media;
use crate::ingest::{PauseId, Speech};
use crate::thinker::Part;

/// A pause in the current turn, and the transcription of what came before it.
pub(super) struct Pause {
    id: PauseId,
    pub silent_since: Instant,
    speech: Speech,
    /// The same speech, for a model that takes audio.
    pub audio: Option<Arc<Media>>,
    pub transcription: TranscriptionId,
    /// The result of that transcription, and when it came.
    pub transcript: Option<(Result<Transcript, Failure>, Instant)>,
}

/// A pause in a turn that the client knows of. A pending interruption gets no prediction and no reply.
pub(super) struct SpeculativeTurn {
    pub pause: Pause,
    is_predicting: bool,
    pub has_reply: bool,
}

impl Pause {
    fn running_transcription(&self) -> Option<TranscriptionId> {
        self.transcript.is_none().then_some(self.transcription)
    }

    pub fn cancel(&self) -> Option<Action> {
        self.running_transcription().map(Action::CancelTranscription)
    }
}

impl SpeculativeTurn {
    pub fn new(pause: Pause) -> Self {
        Self { pause, is_predicting: false, has_reply: false }
    }

    pub fn cancel(&self) -> Vec<Action> {
        let reply = self.has_reply.then_some(Action::CancelSpeculativeReply);
        [self.pause.cancel(), self.cancel_prediction(), reply].into_iter().flatten().collect()
    }

    pub fn cancel_prediction(&self) -> Option<Action> {
        self.is_predicting.then_some(Action::CancelPrediction)
    }
}

impl TurnTaking {
    pub(super) fn is_transcribing_pause(&self, id: TranscriptionId) -> bool {
        self.pause_transcription() == Some(id)
    }

    fn pause_transcription(&self) -> Option<TranscriptionId> {
        self.state()?.pause()?.running_transcription()
    }

    fn speculative_turn(&mut self) -> Option<&mut SpeculativeTurn> {
        match &mut self.current {
            Some(CurrentTurn { state: State::Paused(turn), .. }) => Some(turn),
            _ => None,
        }
    }
}

impl Transition<'_> {
    pub(super) fn on_pause(&mut self, id: PauseId, silence: Duration, speech: Speech) {
        let pending = self.turns.pending_interruption();
        let purpose = self.purpose(pending.is_some(), self.config.is_semantic);
        let transcription = self.transcribe(speech.clone(), self.early_priority(), purpose);
        let (silent_since, audio) = (self.ago(silence), self.audio_of(&speech));
        let pause = Pause { id, silent_since, speech, audio, transcription, transcript: None };
        self.enter(match pending {
            Some(onset) => State::PendingPaused { onset, pause },
            None => State::Paused(SpeculativeTurn::new(pause)),
        });
        self.start_speculative_reply(None);
    }

    pub(super) fn ago(&self, duration: Duration) -> Instant {
        self.now.checked_sub(duration).unwrap_or(self.now)
    }

    pub(super) fn on_resume(&mut self) {
        if self.turns.state().is_some_and(|state| state.pause().is_some()) {
            self.enter(State::speaking(self.turns.pending_interruption()));
        }
    }

    /// Once audio is held back the caller may be waiting for an answer, so the transcription is no longer
    /// speculative.
    pub(super) fn confirm_pause_transcription(&mut self) {
        self.actions.extend(self.turns.pause_transcription().map(Action::ConfirmTranscription));
    }

    pub(super) fn on_pause_transcript(&mut self, transcript: Result<Transcript, Failure>) {
        let Some(pause) = self.turns.current.as_mut().and_then(|turn| turn.state.pause_mut()) else { return };
        pause.transcript = Some((transcript.clone(), self.now));
        let pause = pause.id;
        if self.is_real_turn(&transcript) {
            self.confirm_interruption(Proof::Conclusive);
        }
        self.review_suspended_reply(&transcript);
        if self.turns.pending_interruption().is_some() {
            // A backchannel is not worth waiting on, however unfinished it sounds.
            return self.actions.push(Action::SetEndOfTurnWait(pause, Completeness::Unknown));
        }
        let transcript = transcript.ok();
        if let Some(turn) = self.turns.speculative_turn() {
            turn.is_predicting = true;
            let (speech, transcript) = (turn.pause.speech.clone(), transcript.clone());
            self.actions.push(Action::StartPrediction { pause, speech, transcript });
        }
        if let Some(transcript) = &transcript {
            self.note_transcript(&transcript.text);
        }
        let words = transcript.filter(|transcript| self.detector.intent(transcript) > Intent::Noise);
        self.start_speculative_reply(words.map(|transcript| transcript.text));
    }

    pub(super) fn on_prediction(&mut self, pause: PauseId, completeness: Completeness) {
        if let Some(turn) = self.turns.speculative_turn().filter(|turn| turn.pause.id == pause) {
            turn.is_predicting = false;
            self.actions.push(Action::SetEndOfTurnWait(pause, completeness));
        }
    }

    /// Whether all that comes before the current turn in the next prompt is known.
    pub(super) fn is_history_settled(&self) -> bool {
        self.assistant.reply.is_none()
            && self.assistant.suspended.is_none()
            && !self.turns.awaits_transcript(self.config.takes_audio)
    }

    /// Starts the reply from the turn's audio, or else from `text`, provided that the history before it is
    /// settled.
    fn start_speculative_reply(&mut self, text: Option<String>) {
        if self.config.answer_turns
            && self.is_history_settled()
            && let Some(CurrentTurn { item, state: State::Paused(turn), .. }) = &mut self.turns.current
            && !turn.has_reply
            && let Some(content) = turn.pause.audio.clone().map(Part::Media).or(text.map(Part::Text))
        {
            turn.has_reply = true;
            let (item, since) = (item.clone(), turn.pause.silent_since);
            self.actions.push(Action::StartSpeculativeReply { item, content, since });
        }
    }

    pub(super) fn cancel_speculative_reply(&mut self) {
        if let Some(turn) = self.turns.speculative_turn().filter(|turn| turn.has_reply) {
            turn.has_reply = false;
            self.actions.push(Action::CancelSpeculativeReply);
        }
    }
}
