//! Terms as they sound in running speech, by the conventions of the phonemes that Kokoro v1.0 was trained on.

use super::Token;
use super::sounds::{PRIMARY, SECONDARY, demoted, starts_with_vowel, stressed};
use super::tokens::is_spelling;

const PUNCTUATION: &str = ";:,.!?—…()“”";

/// Of `token`, which `rest` follows.
pub fn phonemes(token: &Token, rest: &[Token]) -> String {
    if !token.is_term() {
        let opens = rest.iter().take_while(|next| next.word == token.word).any(Token::is_term);
        return match token.text.as_str() {
            "\"" if opens => "“".to_owned(),
            "\"" => "”".to_owned(),
            mark => mark.matches(|c| PUNCTUATION.contains(c)).collect(),
        };
    }
    let next = rest.iter().find(|next| next.is_term() || next.is_pause()).filter(|next| next.is_term());
    let sounds = next.and_then(|next| weak_form(&token.text, next)).map(str::to_owned);
    let sounds = sounds.unwrap_or_else(|| match (token.text.as_str(), joined(token)) {
        ("I", _) => "ˌI".to_owned(),
        ("in", sounds) if next.is_none() => stressed(&sounds, PRIMARY),
        (text, sounds) if text.starts_with(char::is_uppercase) => stressed(&sounds, SECONDARY),
        (_, sounds) => sounds,
    });
    // Its vocabulary has these for the flap and the glottal stop.
    sounds.replace('ɾ', "T").replace('ʔ', "t")
}

fn weak_form(term: &str, next: &Token) -> Option<&'static str> {
    let before_vowel = next.sounds.first().is_some_and(|sounds| starts_with_vowel(sounds));
    Some(match term {
        "a" | "A" => "ɐ",
        "an" | "An" => "ɐn",
        "am" => "ɐm",
        "in" | "In" => "ɪn",
        "the" | "The" if before_vowel => "ði",
        "the" | "The" => "ðə",
        "to" | "To" if before_vowel => "tʊ",
        "to" | "To" => "tə",
        _ => return None,
    })
}

/// In a compound the shorter half of the stressed parts gives way, and in initials all but the last.
fn joined(term: &Token) -> String {
    let mut parts = term.sounds.clone();
    let mut strong: Vec<usize> = (0..parts.len()).filter(|&index| parts[index].contains(PRIMARY)).collect();
    if is_spelling(&term.text) {
        strong.pop();
    } else {
        strong.sort_by_key(|&index| parts[index].chars().count());
        strong.truncate(strong.len() / 2);
    }
    for index in strong {
        parts[index] = demoted(&parts[index]);
    }
    parts.concat()
}
