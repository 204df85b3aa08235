//! English text to phonemes, in misaki's notation, from data that is built in and permissively licensed.
//!
//! `tokens` cuts the text, and `pronouncer` finds each term in the `lexicon`, derives it by `inflections`, or asks
//! `letter_to_sound`. `heteronyms` chooses by `context` where a spelling has two readings. What comes out is each
//! term as it is said alone. `kokoro` then weakens the small words as Kokoro heard them in training, and Piper's
//! phonemizer does the same for its own voices.

mod context;
mod heteronyms;
mod inflections;
mod kokoro;
mod letter_to_sound;
mod lexicon;
mod pronouncer;
pub(crate) mod sounds;
#[cfg(test)]
mod tests;
mod tokens;

use std::ops::Range;

use self::context::Context;
use self::pronouncer::Pronouncer;
pub(crate) use self::tokens::Token;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accent {
    American,
    British,
}

/// One whitespace-separated word of a text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PhonemizedWord {
    /// In bytes.
    pub text: Range<usize>,
    /// With the punctuation that Kokoro knows. Empty for a word in another script, or a symbol.
    pub phonemes: String,
}

/// Expects text as a [`Phraser`](crate::Phraser) leaves it, with figures and symbols in words. It holds nothing:
/// all instances share the data, which is read from the binary as it is needed.
#[derive(Clone, Copy, Debug)]
pub struct EnglishPhonemizer {
    accent: Accent,
}

impl EnglishPhonemizer {
    pub fn new(accent: Accent) -> Self {
        Self { accent }
    }

    /// Joined by spaces, the words' phonemes are the input of Kokoro v1.0.
    pub fn words(&self, text: &str) -> Vec<PhonemizedWord> {
        let tokens = self.pronounce(text);
        let mut words: Vec<PhonemizedWord> = Vec::new();
        for (index, token) in tokens.iter().enumerate() {
            let phonemes = kokoro::phonemes(token, &tokens[index + 1..]);
            match words.last_mut().filter(|word| word.text == token.word) {
                Some(word) => word.phonemes.push_str(&phonemes),
                None => words.push(PhonemizedWord { text: token.word.clone(), phonemes }),
            }
        }
        words
    }

    /// The text's tokens, with the sounds of each term.
    pub(crate) fn pronounce(&self, text: &str) -> Vec<Token> {
        let mut tokens = tokens::cut(text);
        for index in 0..tokens.len() {
            if tokens[index].is_term() {
                let pronouncer = Pronouncer { accent: self.accent, context: Context::new(&tokens, index) };
                tokens[index].sounds = pronouncer.term(&tokens[index].text);
            }
        }
        tokens
    }
}
