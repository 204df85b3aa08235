//! The contract for a turn detector, which tells turn-taking what the caller's audio and words mean.

use std::pin::Pin;

use crate::asr::Transcript;
use crate::ingest::Speech;
use crate::schedule::SchedulingState;

/// A detector is given to each call as it opens.
pub trait TurnDetector: Send + Sync {
    /// Judges whether the turn is over. It is asked at most once for each pause, on the Session's thread, and must
    /// not block. Slow or batched work belongs behind the future.
    fn predict(&self, evidence: Evidence) -> Prediction;

    /// Classifies all that was said up to a pause or the end of a turn. It must be a pure function.
    fn intent(&self, transcript: &Transcript) -> Intent;

    /// Likewise for speech that is still going on, whose last word may be cut off.
    fn interim_intent(&self, transcript: &Transcript) -> Intent;
}

/// What is known at a pause.
pub struct Evidence<'a> {
    /// The turn so far, with its prefix padding and the start of the pause.
    pub speech: Speech,
    /// Absent if the server has no ASR, or if transcription failed.
    pub transcript: Option<&'a Transcript>,
    /// What the caller heard of the assistant's last message, if they have not answered it yet.
    pub reply: &'a str,
    /// For any work that the detector gives the device, which is the call's to pay for.
    pub(crate) scheduling: SchedulingState,
}

/// It is dropped if the pause ends first. Otherwise it must resolve, to [`Completeness::Unknown`] if the
/// detector fails, because the caller's later audio waits for it.
pub type Prediction = Pin<Box<dyn Future<Output = Completeness>>>;

/// How finished a turn seems at a pause. [`TurnRules`](crate::ingest::TurnRules) maps it to an end-of-turn
/// wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Completeness {
    /// The natural logarithm of the odds that it is over.
    LogOdds(f32),
    /// It may be between the groups of a number, a spelling or an address.
    Dictating,
    /// The caller has asked for time.
    OnHold,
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
    /// "Yes", "okay", or a few words that were not heard well: an answer after a question, and otherwise a
    /// backchannel.
    Acknowledgement,
    Words,
}
