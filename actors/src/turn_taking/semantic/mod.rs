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

/// The log-odds for a score of 1, and their negative for 0. On real pauses the model is far surer than it is right,
/// and its score, not its logit, is what follows the odds.
const SUREST_SCORE: f32 = 1.15;
/// For a dictation that has all its parts, whatever it sounds like.
const COMPLETE_DICTATION: f32 = 1.3;

pub struct SemanticDetector(Stages);

impl SemanticDetector {
    /// It goes by the words alone if the stages have no end-of-turn model.
    pub fn new(stages: Stages) -> Self {
        Self(stages)
    }
}

impl TurnDetector for SemanticDetector {
    fn predict(&self, Evidence { speech, transcript, reply, scheduling }: Evidence) -> Prediction {
        let (stages, words) =
            (self.0.clone(), transcript.and_then(|transcript| weigh_words(transcript, reply)));
        Box::pin(async move {
            let words = match words {
                Some(Words::Decide(completeness)) => return completeness,
                Some(Words::Suggest(log_odds)) => Some(log_odds),
                None => None,
            };
            let score =
                stages.score_end_of_turn(speech, scheduling).await.ok().filter(|score| score.is_finite());
            tracing::debug!(score, words, "weighed a pause");
            // With no score, the words count for the audio too.
            match score.map(|score| 2.0 * score - 1.0).or(words.map(f32::signum)) {
                Some(audio) => Completeness::LogOdds(SUREST_SCORE * audio + words.unwrap_or(0.0)),
                None => Completeness::Unknown,
            }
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
    /// Log-odds, to add to those of the audio.
    Suggest(f32),
}

/// There is nothing to weigh if there are no words.
fn weigh_words(transcript: &Transcript, reply: &str) -> Option<Words> {
    let Transcript { text, language, .. } = transcript;
    let (ending, question) = (ending::ending(text, language.as_deref())?, Question::in_reply(reply));
    Some(match (ending, dictation::dictation(text, &question)) {
        (Ending::AsksForTime, _) => Words::Decide(Completeness::OnHold),
        (_, Some(Dictation::Open)) => Words::Decide(Completeness::Dictating),
        (_, Some(Dictation::Complete)) => Words::Decide(Completeness::LogOdds(COMPLETE_DICTATION)),
        (Ending::Question, None) => Words::Suggest(0.6),
        (Ending::Sentence, None) if question.is_answered_briefly_by(text) => Words::Suggest(1.0),
        (Ending::Sentence, None) if intent::is_garbled(transcript) => Words::Suggest(-0.7),
        (Ending::Sentence, None) => Words::Suggest(0.3),
        (Ending::Doubtful, None) => Words::Suggest(-0.7),
        (Ending::Unfinished, None) => Words::Suggest(-2.2),
    })
}

/// `list` is words separated by spaces.
fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}
