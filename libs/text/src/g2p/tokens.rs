//! Cuts text into terms, which are pronounced, and the single characters between them.

use std::ops::Range;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::english::UNDER_TWENTY;

/// Latin letters that do not decompose into a plain one and an accent.
const LIGATURES: &str = "ß=ss æ=ae Æ=Ae œ=oe Œ=Oe ø=o Ø=O ł=l Ł=L đ=d Đ=D ð=th Ð=Th þ=th Þ=Th ı=i";

#[derive(Clone, Debug)]
pub struct Token {
    /// The whitespace-separated word that it is part of.
    pub word: Range<usize>,
    /// A term has ASCII letters and "é", with apostrophes and hyphens only between them.
    pub text: String,
    /// Of each part of a term: "twenty-one" has two.
    pub sounds: Vec<String>,
}

impl Token {
    pub fn is_term(&self) -> bool {
        self.text.starts_with(is_letter)
    }

    /// Whether it is a mark at which a reader pauses.
    pub fn is_pause(&self) -> bool {
        self.text.starts_with([',', ';', ':', '.', '!', '?', '—', '…'])
    }
}

/// Whether a term is single letters between hyphens, as a phraser writes initials.
pub fn is_spelling(term: &str) -> bool {
    term.split('-').all(|part| part.len() == 1 || part == "eigh")
}

fn is_letter(c: char) -> bool {
    c.is_ascii_alphabetic() || c == 'é'
}

/// Every word gives at least one token.
pub fn cut(text: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut end = 0;
    for written in text.split_whitespace() {
        let start = text.len() - text[end..].trim_start().len();
        end = start + written.len();
        let plain = plain(written);
        let mut rest = plain.as_str();
        loop {
            let (first, others) = rest.split_at(first_token_length(rest));
            tokens.push(Token { word: start..end, text: first.to_owned(), sounds: Vec::new() });
            rest = others;
            if rest.is_empty() {
                break;
            }
        }
    }
    tokens
}

fn first_token_length(text: &str) -> usize {
    if !text.starts_with(is_letter) {
        return text.chars().next().map_or(0, char::len_utf8);
    }
    let joins = |at: usize, c: char| "'-".contains(c) && text[at + 1..].starts_with(is_letter);
    text.char_indices().find(|&(at, c)| !is_letter(c) && !joins(at, c)).map_or(text.len(), |(at, _)| at)
}

/// Without accents, but for the "é" that marks a sounded ending, and with one form of each mark.
fn plain(word: &str) -> String {
    if matches!(word, "-" | "--" | "–") {
        return "—".to_owned();
    }
    let mut plain = String::with_capacity(word.len());
    for c in word.nfc() {
        match c {
            'é' | '…' => plain.push(c),
            '’' | '‘' | 'ʼ' => plain.push('\''),
            '‐' | '‑' | '–' => plain.push('-'),
            '«' | '„' => plain.push('“'),
            '»' => plain.push('”'),
            '\u{ad}' => {}
            _ => c.nfkd().filter(|&c| !is_combining_mark(c)).for_each(|c| push_plain(&mut plain, c)),
        }
    }
    plain
}

fn push_plain(plain: &mut String, c: char) {
    let ligature = || LIGATURES.split(' ').find_map(|pair| pair.strip_prefix(c)?.strip_prefix('='));
    if let Some(digit) = c.to_digit(10) {
        plain.extend(["-", UNDER_TWENTY[digit as usize], "-"]);
    } else if let Some(letters) = (!c.is_ascii()).then(ligature).flatten() {
        plain.push_str(letters);
    } else {
        plain.push(c);
    }
}
