//! The contract for a turn detector, which tells turn-taking what the caller's audio and words mean.

use std::pin::Pin;

use crate::asr::Transcript;
use crate::ingest::Speech;

/// One detector serves any number of calls, and is given to each as it opens.
pub trait TurnDetector: Send + Sync {
    /// Whether [`predict`](Self::predict) must wait for the transcript. A model that takes only audio says
    /// no, and is then asked as soon as a pause begins.
    fn needs_transcript(&self) -> bool;

    /// Judges whether the turn is over. It is asked at most once for each pause. `speech` is the turn so far,
    /// with its prefix padding and the start of the pause. There is no transcript if the server has no ASR,
    /// if transcription failed, or if the detector did not wait for it.
    ///
    /// It is called on the Session's thread and must not block. Slow or batched work belongs behind the
    /// future.
    fn predict(&self, speech: &Speech, transcript: Option<&Transcript>) -> Prediction;

    /// Classifies all that was said up to a pause or the end of a turn. It must be a pure function.
    fn intent(&self, transcript: &str) -> Intent;

    /// Likewise for an interim transcript, whose last word may be cut off.
    fn interim_intent(&self, transcript: &str) -> Intent;
}

/// It is dropped if the pause ends first. Otherwise it must resolve, to [`Completeness::Unknown`] if the
/// detector fails, because under `semantic_vad` the caller's later audio waits for it.
pub type Prediction = Pin<Box<dyn Future<Output = Completeness>>>;

/// How finished a turn seems at a pause. [`TurnRules`](crate::ingest::TurnRules) maps each to an end-of-turn
/// wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completeness {
    /// A whole question, which hands the turn over.
    Question,
    /// A whole statement, which may yet be followed by another.
    Sentence,
    Doubtful,
    Unfinished,
    /// There is no evidence, so silence alone ends the turn.
    Unknown,
}

/// What an utterance is for, ordered from the least likely to be an interruption to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Intent {
    /// No words: a cough, an "um".
    Noise,
    /// "Mhmm."
    Backchannel,
    /// "Yes", "okay": an answer after a question, and otherwise a backchannel.
    Acknowledgement,
    Words,
}
