//! Turns that have ended and await their final transcripts, on their way into the history.
//!
//! A model that takes audio gets the speech itself, so its reply does not wait for the transcript.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::barge_in::Onset;
use super::current_turn::{CurrentTurn, State};
use super::speculative_turn::Pause;
use super::stable_words::StableWords;
use super::{Action, Intent, ResponseTrigger, TranscriptionId, Transition, TurnTaking};
use crate::asr::Transcript;
use crate::encoder::Media;
use crate::ingest::Speech;
use crate::{Failure, Priority};

pub(super) struct EndedTurn {
    pub item: String,
    pub origin: Origin,
    pub transcription: TranscriptionId,
    seconds: f64,
    words: StableWords,
}

pub(super) enum Origin {
    /// It ended before its words were known, or they were a backchannel. It is not committed yet.
    PendingInterruption { onset: Onset, end: EndOfTurn, audio: Option<Arc<Media>> },
    /// The endpointer ended it, so it is answered without the client asking.
    Detected(EndOfTurn),
    /// A manual commit, or an item with audio.
    Client,
    /// Audio in one reply's own context, of which the client is sent no transcript.
    ReplyContext,
}

#[derive(Clone, Copy)]
pub(super) struct EndOfTurn {
    /// In the call's audio.
    at_ms: u64,
    silent_since: Instant,
    detected: Instant,
    /// Whether the model takes its audio, and so is asked before the transcript comes.
    is_answered_unread: bool,
}

impl EndOfTurn {
    fn trigger(self, transcribed: Option<Instant>) -> ResponseTrigger {
        let since = self.silent_since;
        let (turn_ended, transcribed) = (Some(self.detected - since), transcribed.map(|at| at - since));
        ResponseTrigger { since, turn_ended, transcribed }
    }
}

impl TurnTaking {
    /// Whether a reply has to wait for a transcript, to know what was said or whether it was a turn at all.
    pub fn awaits_transcript(&self, takes_audio: bool) -> bool {
        self.ended
            .iter()
            .any(|turn| !takes_audio || matches!(turn.origin, Origin::PendingInterruption { .. }))
    }

    /// How many turns await their final transcripts.
    pub fn ended_turns(&self) -> usize {
        self.ended.len()
    }

    /// The item that this transcription is the final one of.
    pub fn item_of(&self, id: TranscriptionId) -> Option<&str> {
        self.ended.iter().find(|turn| turn.transcription == id).map(|turn| turn.item.as_str())
    }
}

impl Transition<'_> {
    /// A turn that ends in a pause has the same samples as that pause had, so the speculative work is kept.
    pub(super) fn on_speech_stopped(&mut self, at_ms: u64, silence: Duration, speech: Speech) {
        let CurrentTurn { item, words, state, .. } = self.turns.take_current();
        let (pending, seconds) = (state.pending(), speech.seconds());
        let (pause, has_reply) = match state {
            State::Paused(turn) => {
                self.actions.extend(turn.cancel_prediction());
                (Some(turn.pause), turn.has_reply)
            }
            State::PendingPaused { pause, .. } => (Some(pause), false),
            speaking => {
                self.actions.extend(speaking.cancel());
                (None, false)
            }
        };
        let (silent_since, audio) = match &pause {
            Some(pause) => (pause.silent_since, pause.audio.clone()),
            None => (self.ago(silence), self.audio_of(&speech)),
        };
        let is_answered_unread = audio.is_some() && self.assistant.suspended.is_none();
        let end = EndOfTurn { at_ms, silent_since, detected: self.now, is_answered_unread };
        let origin = match pending {
            Some(onset) => Origin::PendingInterruption { onset, end, audio },
            None => {
                self.commit_detected_turn(item.clone(), end, audio);
                Origin::Detected(end)
            }
        };

        let Some(Pause { transcription, transcript, .. }) = pause else {
            let transcription =
                self.transcribe(speech, Priority::Live, self.purpose(pending.is_some(), false));
            return self.turns.ended.push(EndedTurn { item, origin, transcription, seconds, words });
        };
        self.turns.ended.push(EndedTurn { item, origin, transcription, seconds, words });
        match transcript {
            Some((transcript, at)) => self.on_final_transcript(self.turns.ended.len() - 1, transcript, at),
            None => self.actions.push(Action::ConfirmTranscription(transcription)),
        }
        let has_responded = self.respond();
        if has_reply {
            self.actions.push(match has_responded {
                true => Action::ConfirmSpeculativeReply,
                false => Action::CancelSpeculativeReply,
            });
        }
    }

    pub(super) fn commit_detected_turn(&mut self, item: String, end: EndOfTurn, audio: Option<Arc<Media>>) {
        if end.is_answered_unread {
            self.trigger_response(end.trigger(None));
        }
        self.actions.push(Action::AnnounceSpeechStopped { item: item.clone(), at_ms: end.at_ms });
        self.actions.push(Action::Commit { item, audio });
    }

    /// The committed audio goes beyond that of any pause, so speculative work is dropped. A pending
    /// interruption is committed like any turn, and interrupts nothing.
    pub(super) fn on_manual_commit(&mut self, speech: Speech) {
        let CurrentTurn { item, words, state, .. } = self.turns.take_current();
        self.actions.extend(state.cancel());
        self.actions.push(Action::Commit { item: item.clone(), audio: self.audio_of(&speech) });
        self.await_transcript(item, speech, Origin::Client, words);
    }

    pub(super) fn transcribe_item(&mut self, item: String, speech: Speech, origin: Origin) {
        self.await_transcript(item, speech, origin, StableWords::default());
    }

    fn await_transcript(&mut self, item: String, speech: Speech, origin: Origin, words: StableWords) {
        let seconds = speech.seconds();
        let transcription = self.transcribe(speech, Priority::Live, self.purpose(false, false));
        self.turns.ended.push(EndedTurn { item, origin, transcription, seconds, words });
    }

    /// `at` is when the transcript came, which may have been during the pause.
    pub(super) fn on_final_transcript(
        &mut self,
        index: usize,
        transcript: Result<Transcript, Failure>,
        at: Instant,
    ) {
        if matches!(self.turns.ended[index].origin, Origin::PendingInterruption { .. }) {
            if !self.is_real_turn(&transcript) {
                self.turns.ended.remove(index);
                return self.actions.push(Action::DropBackchannel);
            }
            self.confirm_ended_interruptions(index + 1);
        }
        let EndedTurn { item, origin, seconds, words, .. } = self.turns.ended.remove(index);
        if !matches!(origin, Origin::ReplyContext) {
            self.review_suspended_reply(&transcript);
        }
        if let Ok(transcript) = &transcript {
            self.actions.push(Action::RecordTranscript { item: item.clone(), text: transcript.text.clone() });
        }
        if let Origin::Detected(end) = &origin
            && !end.is_answered_unread
        {
            let is_noise =
                transcript.as_ref().is_ok_and(|heard| self.detector.intent(heard) == Intent::Noise);
            if is_noise || self.assistant.suspended.is_some() {
                self.actions.push(Action::ForgetNoise(item.clone()));
            } else if transcript.is_ok() || self.config.takes_audio {
                self.trigger_response(end.trigger(Some(at)));
            }
        }
        let text = transcript.map(|transcript| transcript.text);
        if !matches!(origin, Origin::ReplyContext) {
            self.send_transcript_delta(item.clone(), words.finish(text.as_deref().unwrap_or_default()));
            self.actions.push(Action::SendTranscript { item, seconds, text });
        }
    }

    /// Its transcript is still sent, but like a manual commit's it triggers no reply.
    pub(super) fn on_item_removed(&mut self, item: &str) {
        for turn in &mut self.turns.ended {
            if turn.item == item && matches!(turn.origin, Origin::Detected(_)) {
                turn.origin = Origin::Client;
            }
        }
    }

    pub(super) fn discard_ended_turns(&mut self, is_unwanted: impl Fn(&EndedTurn) -> bool) {
        let discarded = self.turns.ended.extract_if(.., |turn| is_unwanted(turn));
        self.actions.extend(discarded.map(|turn| Action::CancelTranscription(turn.transcription)));
    }
}
