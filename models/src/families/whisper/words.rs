//! Which of a transcript's tokens make up each word.

use std::ops::Range;

use antiphon_actors::asr::Token;

/// Marks that belong to the sentence. Others, as in "$5" or "C#", belong to the word.
const PUNCTUATION: &str = "\"'.,!?:;()[]-…–—“”‘’„«»¿¡。，、！？：；（）「」『』،؟।";

/// Divides all the tokens. Where a script has no spaces, each token that holds whole characters is a word.
pub fn spans(tokens: &[Token]) -> Vec<Range<usize>> {
    let (mut spans, mut previous): (Vec<Range<usize>>, _) = (Vec::new(), ' ');
    let mut has_word = false;
    for (index, token) in tokens.iter().enumerate() {
        // A token without text holds the first bytes of a character, and goes with the one that completes it.
        let Some(first) = token.text.chars().next() else { continue };
        let is_word = !bare(&token.text).is_empty();
        let breaks = first.is_whitespace() || is_unspaced(first) || is_unspaced(previous) || previous == ' ';
        let starts_word = has_word && (is_word && breaks || opens(&token.text));
        match spans.last_mut() {
            Some(last) if !starts_word => {
                (last.end, has_word) = (index + 1, has_word || is_word);
            }
            last => {
                let start = last.map_or(0, |last| last.end);
                spans.push(start..index + 1);
                has_word = is_word;
            }
        }
        previous = token.text.chars().next_back().unwrap_or(first);
    }
    if let Some(last) = spans.last_mut() {
        last.end = tokens.len();
    }
    spans
}

/// `text` without the space and punctuation around it.
pub fn bare(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || PUNCTUATION.contains(c))
}

/// Whether this is a mark that leans on the next word. French also puts a space before those that do not.
fn opens(text: &str) -> bool {
    text.starts_with([' ', '「', '『', '（'])
        && text.trim_start().starts_with(|c| "\"'([-“‘„«¿¡「『（".contains(c))
}

/// Thai, Lao, Burmese, Khmer, and Chinese and Japanese with their punctuation.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3001}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ff01}'..='\u{ff9f}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_keep_their_marks_and_their_characters_whole() {
        let cases = [
            (" It|'s| $|3|.|50|,| well|-|known|.", vec![" It's", " $3.50,", " well-known."]),
            (" He| said| \"|no|\"| ¿|qu||é|?", vec![" He", " said", " \"no\"", " ¿qué?"]),
            (" Oui| !| «| Non| »|", vec![" Oui !", " « Non »"]),
            ("||桥|下|，|15|米|。|Wi|Fi", vec!["桥", "下，", "15", "米。", "WiFi"]),
            ("| Über| all", vec![" Über", " all"]),
            ("...", vec!["..."]),
            ("", vec![]),
        ];
        for (text, expected) in cases {
            let tokens: Vec<_> = text
                .split('|')
                .map(|text| Token { id: 0, text: text.into(), log_probability: 0.0 })
                .collect();
            let join = |span: Range<usize>| tokens[span].iter().map(|token| &*token.text).collect::<String>();
            assert_eq!(spans(&tokens).into_iter().map(join).collect::<Vec<_>>(), expected);
        }
    }
}
