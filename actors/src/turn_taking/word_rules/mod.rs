//! A turn detector made of rules about words. It reads only the transcript, and answers at once.

mod completeness;
mod intent;

use std::future::ready;

use super::{Completeness, Intent, Prediction, TurnDetector};
use crate::asr::Transcript;
use crate::ingest::Speech;

/// Judges a turn by its punctuation and by short lists of words.
pub struct WordRules;

impl TurnDetector for WordRules {
    fn needs_transcript(&self) -> bool {
        true
    }

    fn predict(&self, _: &Speech, transcript: Option<&Transcript>) -> Prediction {
        Box::pin(ready(transcript.map_or(Completeness::Unknown, |Transcript { text, language, .. }| {
            completeness::completeness(text, language.as_deref())
        })))
    }

    fn intent(&self, transcript: &str) -> Intent {
        intent::intent(transcript)
    }

    fn interim_intent(&self, transcript: &str) -> Intent {
        intent::interim_intent(transcript)
    }
}

/// `list` is words separated by spaces.
fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}
