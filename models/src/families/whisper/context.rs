//! Checks that a call's context has not put words into a transcript.
//!
//! Given a prompt, Whisper may write its words for any sound. So the transcript is scored again with no prompt,
//! on the same encoding, and stands only if each of its words is plausible from the audio alone.

use antiphon_actors::thinker::Detokenizer;
use antiphon_kernels::{Sampled, SamplingParams};
use anyhow::Result;

use super::slot::Pages;
use crate::nn::decoder::SequenceInput;
use crate::tokenizer::vocabulary::Vocabulary;

/// The context may choose a word that the audio alone makes up to 90 times less likely than another.
const MAX_SHORTFALL_NATS: f32 = 4.5;
/// In garbled speech no word is likely, so one of the context's own must also have a chance of 1 in 150.
const MAX_SURPRISAL_NATS: f32 = 5.0;

pub struct ContextCheck {
    /// The control tokens, the text and the end token.
    tokens: Vec<u32>,
    text_start: usize,
    /// For each of the first tokens of the text.
    scores: Vec<Score>,
}

/// In nats, from the audio alone.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Score {
    surprisal: f32,
    /// How far that is beyond the likeliest token's.
    shortfall: f32,
}

impl ContextCheck {
    pub fn new(control: &[u32], text: &[u32], end: u32) -> Self {
        Self { tokens: [control, text, &[end]].concat(), text_start: control.len(), scores: Vec::new() }
    }

    /// The tokens that are still to be scored, each as a sequence of its own in the same pages.
    pub fn inputs<'a>(&'a self, pages: &'a Pages) -> impl Iterator<Item = SequenceInput<'a>> {
        (self.text_start + self.scores.len()..self.tokens.len()).map(|scored| {
            let start = if scored == self.text_start { 0 } else { scored - 1 };
            SequenceInput {
                tokens: &self.tokens[start..scored],
                start,
                pages: &pages.text,
                memory: Some(pages.memory()),
                sampling: Some(SamplingParams { probe: Some(self.tokens[scored]), ..SamplingParams::GREEDY }),
            }
        })
    }

    /// Takes the results of the first inputs, and says whether they were the last.
    pub fn accept(&mut self, sampled: &[Sampled]) -> bool {
        self.scores.extend(sampled.iter().map(|each| {
            let surprisal = -each.probe_probability.ln();
            Score { surprisal, shortfall: surprisal + each.log_probability }
        }));
        self.text_start + self.scores.len() == self.tokens.len()
    }

    pub fn is_plausible(&self, vocabulary: &Vocabulary, context: &[u32]) -> Result<bool> {
        let mut detokenizer = vocabulary.detokenizer();
        let pieces = self.tokens[self.text_start..].iter().map(|&token| detokenizer.push(token));
        Ok(are_plausible(pieces.zip(self.scores.iter().copied()), &vocabulary.decode(context)?))
    }
}

/// Judges word by word, given each token's text. Punctuation is free to follow the context's.
fn are_plausible(tokens: impl Iterator<Item = (String, Score)>, context: &str) -> bool {
    let mut words: Vec<(String, Score)> = Vec::new();
    for (text, score) in tokens.filter(|(text, _)| text.is_empty() || text.contains(char::is_alphanumeric)) {
        // Scripts that are written without spaces take three bytes a character.
        let continues_word = text.starts_with(|c: char| c.is_alphanumeric() && c.len_utf8() < 3);
        match words.last_mut().filter(|_| continues_word) {
            Some((word, sum)) => {
                *word += &text;
                (sum.surprisal, sum.shortfall) =
                    (sum.surprisal + score.surprisal, sum.shortfall + score.shortfall);
            }
            None => words.push((text, score)),
        }
    }
    let context = context.to_lowercase();
    words.iter().all(|(word, Score { surprisal, shortfall })| {
        let is_prompted = *shortfall > 0.01 && context.contains(&word.to_lowercase());
        *shortfall <= MAX_SHORTFALL_NATS && (*surprisal <= MAX_SURPRISAL_NATS || !is_prompted)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_may_settle_a_close_choice_but_not_supply_a_word() {
        // Each token's text, surprisal and shortfall.
        let cases: [(&[_], _); 5] = [
            (&[(" Sk", 2.0, 1.5), ("ip", 2.0, 1.5), (",", 9.0, 9.0)], true),
            (&[(" Sk", 2.5, 2.5), ("ip", 2.5, 2.5)], false),
            (&[(" skip", 6.0, 2.0)], false),
            (&[(" ship", 6.0, 2.0)], true),
            (&[("東", 3.0, 3.0), ("京", 3.0, 3.0)], true),
        ];
        for (tokens, expected) in cases {
            let scored = tokens
                .iter()
                .map(|&(text, surprisal, shortfall)| (text.into(), Score { surprisal, shortfall }));
            assert_eq!(are_plausible(scored, " van, skip."), expected, "{tokens:?}");
        }
    }
}
