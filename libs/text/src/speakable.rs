//! The last step before phonemes: a phrase without markup becomes tidy words and punctuation.

use super::breaks::{is_pause_mark, without_closers};
use super::language::Language;
use super::markup::Audible;
use super::rewriter::Rewriter;
use super::{codes, english};

/// The phrase as it is to be read, or nothing when it holds no words.
pub fn speakable(phrase: &str, language: Language) -> String {
    let phrase = phrase.trim();
    let mut spoken = match language {
        Language::English => tidy(&codes::render(&english::read(phrase))),
        _ => tidy(&codes::render(phrase)),
    };
    // Spelling out "etc." takes a full stop that also closed the sentence.
    if !spoken.is_empty() && phrase.ends_with('.') && !ends_in_pause(&spoken) {
        spoken.push('.');
    }
    spoken
}

/// A whole text that has no markup, in English words.
pub fn read_english(text: &str) -> String {
    let mut speller = Rewriter::default();
    let input =
        text.char_indices().map(|(origin, character)| Some(Audible { character, origin })).chain([None]);
    let spelled: String =
        input.flat_map(|next| speller.push(next, codes::edit)).map(|it| it.character).collect();
    speakable(&spelled, Language::English)
}

pub fn ends_in_pause(spoken: &str) -> bool {
    without_closers(spoken).ends_with(is_pause_mark)
}

/// Leaves single spaces, and no punctuation that has lost its word.
fn tidy(text: &str) -> String {
    if !text.contains(char::is_alphanumeric) {
        return String::new();
    }
    let mut tidy = String::with_capacity(text.len());
    for word in text.split_whitespace() {
        let is_stray = without_closers(word).chars().all(is_pause_mark);
        if is_stray && (tidy.is_empty() || ends_in_pause(&tidy)) {
            continue;
        }
        if !is_stray && !tidy.is_empty() {
            tidy.push(' ');
        }
        tidy.push_str(word);
    }
    tidy
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_is_kept_only_after_words() {
        let cases =
            [("...", ""), ("!\" Go  on .", "Go on."), ("a, , b", "a, b"), ("pens etc.", "pens et cetera.")];
        for (phrase, spoken) in cases {
            assert_eq!(speakable(phrase, Language::English), spoken);
        }
    }
}
