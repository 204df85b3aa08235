//! Finds what a person reads back character by character: codes, PINs, card, phone and postal numbers, and
//! spelled names.
//!
//! `shapes` judges how a candidate is written, and `cues` the words around it. A code comes out as one word,
//! with private-use characters between its own, so that no phrase is cut inside it and no later rule takes it
//! for an amount. [`render`] makes those spaces and commas. Digits stay digits, for any voice to name.

mod cues;
mod letters;
mod shapes;

use super::breaks::{is_pause_mark, without_closers};
use super::language::is_listed;
use super::rewriter::{Edit, Window};
use super::scripts::is_word_character;
pub use cues::{counts_something, follows_amount_word, has_unit};
pub use letters::is_word;

/// Stands on both sides of each character of a code. The stripper lets no private-use character through.
pub const GAP: char = '\u{e000}';
const PAUSE: char = '\u{e001}';

const MAX_CODE_BYTES: usize = 48;
const HYPHENS: [&str; 5] = ["-", "‐", "‑", "‒", "–"];
const OTHER_SEPARATORS: [&str; 9] = [" ", ".", "/", ", ", ")", ") ", ")-", " (", "-("];
const CURRENCY_SIGNS: [char; 5] = ['$', '€', '£', '₹', '¥'];
/// A group this long is hard to follow without a pause.
const SHORTEST_SPLIT_GROUP: usize = 8;

/// Groups of ASCII letters and digits that may be a code, and the text around them.
struct Candidate<'a> {
    before: &'a str,
    /// The last words of `before`, the nearest first.
    words: &'a [cues::Word],
    text: &'a str,
    after: &'a str,
    groups: &'a [&'a str],
    /// Between the groups, with every kind of hyphen as "-".
    separators: &'a [&'a str],
}

/// The rule for a [`Rewriter`](super::rewriter::Rewriter). It keeps words whole.
pub fn edit(Window { before, text, is_all }: Window) -> Option<Edit> {
    let start = usize::from(text.starts_with(['+', '(']));
    let rest = text[start..].trim_start_matches(is_word_character);
    let word = &text[start..text.len() - rest.len()];
    if rest.is_empty() && !is_all {
        return None;
    }
    let keep =
        Edit::Keep(if start == 0 && !word.is_empty() { word.len() } else { text.ceil_char_boundary(1) });
    let may_open = match start {
        0 => word.contains(char::is_numeric) || is_capitals(word) || is_letter(word) && rest.starts_with('-'),
        _ => is_digits(word),
    };
    if !may_open || continues_something(before) {
        return Some(keep);
    }
    if !is_all && !has_enough_context(text) {
        return None;
    }
    if let Some(edit) = spelling_beyond_ascii(text) {
        return Some(edit);
    }
    let (groups, separators, ends) = groups(text, start);
    let words = &cues::words_back(before);
    let longest = ends.iter().enumerate().rev().find_map(|(last, &end)| {
        let (text, after) = text.split_at(end);
        let candidate = Candidate {
            before,
            words,
            text,
            after,
            groups: &groups[..=last],
            separators: &separators[..last],
        };
        // As in "415-555-0100/415-555-0101".
        let has_alternative = after.starts_with('/') && last > 1 && !candidate.separators.contains(&"/");
        let is_code = (has_alternative || ends_cleanly(after)) && shapes::is_code(&candidate);
        is_code.then(|| Edit::Replace(end, spell(&candidate)))
    });
    Some(longest.unwrap_or(keep))
}

/// Text with its codes as plain characters, spaces and commas.
pub fn render(text: &str) -> String {
    let mut rendered = String::with_capacity(text.len());
    for part in text.split(GAP) {
        if rendered.ends_with(|c: char| c.is_alphanumeric() || c == ',')
            && part.starts_with(char::is_alphanumeric)
        {
            rendered.push(' ');
        }
        rendered.extend(part.chars().map(|c| if c == PAUSE { ',' } else { c }));
    }
    rendered
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_letter(text: &str) -> bool {
    text.chars().count() == 1 && text.starts_with(char::is_alphabetic)
}

fn is_capitals(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_uppercase())
}

/// Whether what comes next is part of a word, a price, a negative number, a decimal or a time.
fn continues_something(before: &str) -> bool {
    let follows_digit =
        |marks: &[char]| before.strip_suffix(marks).is_some_and(|rest| rest.ends_with(char::is_numeric));
    before.ends_with(|c| is_word_character(c) || "@−".contains(c))
        || before.strip_suffix('/').is_some_and(|rest| !rest.ends_with(GAP))
        || before.trim_end().ends_with(CURRENCY_SIGNS)
        || before.ends_with(" -")
        || follows_digit(&['.', ',', ':', '-', '–', '~'])
}

fn ends_cleanly(after: &str) -> bool {
    let mut rest = after.chars();
    match (rest.next(), rest.next()) {
        (Some(',' | ':' | '~'), Some(next)) => !next.is_ascii_digit(),
        (Some('-' | '‐' | '‑' | '‒' | '–' | '.' | '/' | '\''), Some(next)) => {
            !is_word_character(next)
        }
        (Some(next), _) => !is_word_character(next) && !"@%°".contains(next),
        (None, _) => true,
    }
}

/// Whether `text` reaches past any code that opens it, and past the words that may say what it is.
fn has_enough_context(text: &str) -> bool {
    let ends_clause = |c: char| "!?;\n".contains(c) || !c.is_ascii() && is_pause_mark(c);
    if text.contains(ends_clause) || text.contains(|c: char| c.is_alphabetic() && !is_word_character(c)) {
        return true;
    }
    let (mut has_digits, mut words_wanted) = (false, None);
    for (index, token) in text.split_inclusive(' ').enumerate() {
        let (word, is_whole) = (token.trim_end(), token.ends_with(' '));
        if let Some(stem) = word.strip_suffix(',').filter(|stem| stem.ends_with(char::is_alphabetic)) {
            // A comma after a single letter may be part of a spelling.
            if stem.len() > 1 {
                return true;
            }
        } else if is_whole && without_closers(word).ends_with(is_pause_mark) {
            return true;
        }
        has_digits |= word.contains(char::is_numeric);
        let is_prose = word.contains(|c: char| c.is_lowercase() || !c.is_ascii() && c.is_alphabetic())
            || !has_digits && word.len() > 1 && is_word(word);
        if index > 0 && is_whole && is_prose {
            // As in "4821 is your one-time login code".
            let may_be_named = has_digits && is_listed(cues::BEFORE_NAME, word);
            let wanted = words_wanted.get_or_insert(if may_be_named { cues::NAME_WORDS + 1 } else { 1 });
            *wanted -= 1;
            if *wanted == 0 {
                return true;
            }
        }
    }
    false
}

/// The groups from `start` on that could belong together, their separators, and the offset after each.
fn groups(text: &str, mut start: usize) -> (Vec<&str>, Vec<&str>, Vec<usize>) {
    let (mut groups, mut separators, mut ends) = (Vec::new(), Vec::new(), Vec::new());
    loop {
        let rest = text[start..].trim_start_matches(|c: char| c.is_ascii_alphanumeric());
        let end = text.len() - rest.len();
        if end == start || end > MAX_CODE_BYTES {
            break;
        }
        groups.push(&text[start..end]);
        ends.push(end);
        start = text.len() - rest.trim_start_matches(|c: char| !c.is_alphanumeric()).len();
        match &text[end..start] {
            hyphen if HYPHENS.contains(&hyphen) => separators.push("-"),
            other if OTHER_SEPARATORS.contains(&other) => separators.push(other),
            _ => break,
        }
    }
    (groups, separators, ends)
}

/// "M-Ü-L-L-E-R", which no [`Candidate`] can hold.
fn spelling_beyond_ascii(text: &str) -> Option<Edit> {
    let name = text.split(|c| c != '-' && !is_word_character(c)).next()?.trim_end_matches('-');
    let letters: Vec<&str> = name.split('-').collect();
    let is_spelling = !name.is_ascii() && letters.len() > 2 && letters.iter().all(|letter| is_letter(letter));
    let spelled = || format!("{GAP}{}{GAP}", letters.join(&String::from_iter([GAP, PAUSE, GAP])));
    is_spelling.then(|| Edit::Replace(name.len(), spelled()))
}

fn spell(code: &Candidate) -> String {
    let joined = code.groups.concat();
    let parts: Vec<&str> = if shapes::is_spelling(code) {
        joined.split_inclusive(|_| true).collect()
    } else if code.groups.iter().all(|group| group.len() == 1) {
        split_group(&joined)
    } else {
        code.groups.iter().flat_map(|group| split_group(group)).collect()
    };
    let mut spelled = String::from(GAP);
    if code.text.starts_with('+') {
        spelled.extend(['+', GAP]);
    }
    for (index, part) in parts.into_iter().enumerate() {
        if index > 0 {
            spelled.extend([PAUSE, GAP]);
        }
        // As in "1-800-FLOWERS".
        if code.groups.len() > 1 && is_long_word(part) {
            spelled.extend(part.chars().chain([GAP]));
        } else {
            spelled.extend(part.chars().flat_map(|c| [c.to_ascii_uppercase(), GAP]));
        }
    }
    spelled
}

fn is_long_word(group: &str) -> bool {
    group.len() >= 5 && is_word(group)
}

/// Cuts a long group into fours if it can, and otherwise into threes with the fours last, like a phone number.
fn split_group(group: &str) -> Vec<&str> {
    if group.len() < SHORTEST_SPLIT_GROUP || is_long_word(group) {
        return vec![group];
    }
    let (mut parts, mut rest) = (Vec::new(), group);
    // A North American number with its country code.
    if group.len() == 11 && group.starts_with('1') && is_digits(group) {
        (parts, rest) = (vec![&group[..1]], &group[1..]);
    }
    while !rest.is_empty() {
        let part;
        (part, rest) = rest.split_at(if rest.len() % 4 == 0 { 4 } else { rest.len().min(3) });
        parts.push(part);
    }
    parts
}
