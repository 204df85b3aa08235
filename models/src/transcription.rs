//! What the ASR families share: their limits, the check for repetition loops, and a clip's tokens as a segment.

use antiphon_actors::SPEECH_RATE;
use antiphon_actors::asr::{Segment, Token};
use antiphon_actors::thinker::Detokenizer;

use crate::tokenizer::vocabulary::Vocabulary;

/// Slots beyond one batch, which are reserved for live sessions and never given to uploads.
pub const LIVE_SLOTS: usize = 2;
/// More than any speaker says, in the scripts that take the most tokens.
pub const MAX_TOKENS_PER_SECOND: usize = 30;
pub const USUAL_TOKENS_PER_SECOND: usize = 4;
/// This many tokens of a transcript that stand in the prompt were probably copied from there.
pub const ECHO_TOKENS: usize = 8;
/// Far more than the tokens of a prompt that are kept.
const PROMPT_BYTES: usize = 8192;

/// What counts as a loop: a phrase said this many times running, over at least this many tokens.
#[derive(Clone, Copy)]
pub struct LoopThreshold {
    times: usize,
    tokens: usize,
}

/// Where a false alarm costs only a retry, the threshold is low.
pub const LIKELY_LOOP: LoopThreshold = LoopThreshold { times: 2, tokens: 10 };
pub const CERTAIN_LOOP: LoopThreshold = LoopThreshold { times: 4, tokens: 40 };

/// As much of a request's prompt as is worth tokenizing.
pub fn prompt_tail(prompt: &str) -> &str {
    prompt[prompt.ceil_char_boundary(prompt.len().saturating_sub(PROMPT_BYTES))..].trim()
}

/// One segment that spans a whole clip. `text` gives each token with its log-probability.
pub fn clip_segment(
    vocabulary: &Vocabulary,
    text: impl Iterator<Item = (u32, f32)>,
    samples: usize,
    no_speech_probability: f32,
) -> Segment {
    let mut detokenizer = vocabulary.detokenizer();
    let token = |(id, log_probability)| Token {
        id,
        text: detokenizer.push(id).replace(char::REPLACEMENT_CHARACTER, ""),
        log_probability,
    };
    Segment {
        seconds: 0.0..samples as f64 / f64::from(SPEECH_RATE),
        clip_start_seconds: 0.0,
        no_speech_probability,
        tokens: text.map(token).collect(),
        words: Vec::new(),
    }
}

/// If `text` ends in a loop, the number of tokens after the loop's first round. Otherwise 0.
pub fn repeated_tail(text: &[u32], threshold: LoopThreshold) -> usize {
    let repeats = |period: usize| {
        text.iter().rev().zip(text.iter().rev().skip(period)).take_while(|(a, b)| a == b).count()
    };
    let loops = (1..=text.len() / threshold.times).map(|period| (period, repeats(period)));
    loops
        .filter(|&(period, repeats)| period + repeats >= threshold.tokens.max(period * threshold.times))
        .map(|(_, repeats)| repeats)
        .max()
        .unwrap_or(0)
}

/// The probability of a text's words, from its tokens and their log-probabilities. Punctuation is a matter of taste,
/// and is left out.
pub fn confidence(vocabulary: &Vocabulary, tokens: impl Iterator<Item = (u32, f32)>) -> f32 {
    let mut detokenizer = vocabulary.detokenizer();
    let of_words = tokens.filter(|&(token, _)| {
        let text = detokenizer.push(token);
        text.is_empty() || text.contains(char::is_alphanumeric)
    });
    of_words.map(|(_, log_probability)| log_probability).sum::<f32>().exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_is_cut_to_one_round_and_plain_repetition_is_kept() {
        let said = |phrase: &[u32], times| [&[90, 91][..], &phrase.repeat(times)].concat();
        let cases = [
            (said(&[1], 5), LIKELY_LOOP, 0),
            (said(&[1], 10), LIKELY_LOOP, 9),
            (said(&[1, 2, 3, 4, 5, 6], 1), LIKELY_LOOP, 0),
            (said(&[1, 2, 3, 4, 5, 6], 2), LIKELY_LOOP, 6),
            (said(&[1, 2, 3, 4, 5, 6], 3), CERTAIN_LOOP, 0),
            (said(&[1, 2, 3, 4, 5, 6], 7), CERTAIN_LOOP, 36),
            (Vec::new(), CERTAIN_LOOP, 0),
        ];
        for (text, threshold, expected) in cases {
            assert_eq!(repeated_tail(&text, threshold), expected, "{text:?}");
        }
    }
}
