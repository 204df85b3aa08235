//! The turn detector. It adds up the evidence that a turn is over, as log-odds: the end-of-turn model's score for the
//! audio, the last words, and what the assistant has just asked.

mod dictation;
mod ending;
mod intent;
mod question;

use self::dictation::Dictation;
use self::ending::Ending;
use self::question::Question;
use super::{Completeness, Evidence, Intent, Prediction, TurnDetector};
use crate::Stages;
use crate::asr::Transcript;

/// The model is far surer than it is right on spontaneous speech, so its log-odds are scaled down.
const MODEL_WEIGHT: f32 = 0.4;
const SUREST_SCORE: f32 = 0.99;
/// With no score, the words stand in for one: 0.9 for a whole sentence, and 0.1 for anything else.
const STAND_IN_SCORE: f32 = 0.9;
/// For a dictation that has all its parts, whatever it sounds like.
const COMPLETE_DICTATION: f32 = 1.3;
/// For a few words that answer a question.
const SHORT_ANSWER: f32 = 0.4;

pub struct SemanticDetector(Stages);

impl SemanticDetector {
    /// It goes by the words alone if the stages have no end-of-turn model.
    pub fn new(stages: Stages) -> Self {
        Self(stages)
    }
}

impl TurnDetector for SemanticDetector {
    fn predict(&self, Evidence { speech, transcript, reply }: Evidence) -> Prediction {
        let (stages, words) =
            (self.0.clone(), transcript.and_then(|transcript| weigh_words(transcript, reply)));
        Box::pin(async move {
            let words = match words {
                Some(Words::Decide(completeness)) => return completeness,
                Some(Words::Suggest { log_odds, stand_in_score }) => Some((log_odds, stand_in_score)),
                None => None,
            };
            let score = stages.score_end_of_turn(speech).await.ok().filter(|score| score.is_finite());
            tracing::debug!(score, "scored a pause");
            let Some(score) = score.or(words.map(|(_, stand_in)| stand_in)) else {
                return Completeness::Unknown;
            };
            let score = score.clamp(1.0 - SUREST_SCORE, SUREST_SCORE);
            Completeness::LogOdds(
                MODEL_WEIGHT * (score / (1.0 - score)).ln() + words.map_or(0.0, |words| words.0),
            )
        })
    }

    fn intent(&self, transcript: &Transcript) -> Intent {
        intent::intent(transcript)
    }

    fn interim_intent(&self, transcript: &Transcript) -> Intent {
        intent::interim_intent(transcript)
    }
}

#[cfg(test)]
pub(super) use self::intent::{intent, interim_intent};

/// What the words make of a pause.
enum Words {
    /// The audio need not be scored.
    Decide(Completeness),
    Suggest {
        log_odds: f32,
        stand_in_score: f32,
    },
}

/// There is nothing to weigh if there are no words.
fn weigh_words(Transcript { text, language, .. }: &Transcript, reply: &str) -> Option<Words> {
    let (ending, question) = (ending::ending(text, language.as_deref())?, Question::in_reply(reply));
    let (log_odds, is_whole) = match (ending, dictation::dictation(text, &question)) {
        (Ending::AsksForTime, _) => return Some(Words::Decide(Completeness::OnHold)),
        (Ending::Question, None) => (1.1, true),
        (_, Some(Dictation::Open)) => return Some(Words::Decide(Completeness::Dictating)),
        (_, Some(Dictation::Complete)) => {
            return Some(Words::Decide(Completeness::LogOdds(COMPLETE_DICTATION)));
        }
        (Ending::Sentence, None) if question.is_answered_briefly_by(text) => (0.3 + SHORT_ANSWER, true),
        (Ending::Sentence, None) => (0.3, true),
        (Ending::Doubtful, None) => (-1.0, false),
        (Ending::Unfinished, None) => (-2.2, false),
    };
    Some(Words::Suggest {
        log_odds,
        stand_in_score: if is_whole { STAND_IN_SCORE } else { 1.0 - STAND_IN_SCORE },
    })
}

/// `list` is words separated by spaces.
fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}
