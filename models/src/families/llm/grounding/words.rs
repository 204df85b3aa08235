//! Text as words that can be compared, whether it was spoken, transcribed or written as a value.

use std::sync::LazyLock;

use antiphon_text::{TENS, UNDER_TWENTY};
use regex::Regex;

const SCALES: [(&str, u64); 3] = [("hundred", 100), ("thousand", 1_000), ("million", 1_000_000)];
/// How a recogniser may write a unit that was said in full.
const ABBREVIATIONS: [(&str, &str); 8] = [
    ("oz", "ounce"),
    ("lb", "pound"),
    ("lbs", "pounds"),
    ("kg", "kilogram"),
    ("km", "kilometer"),
    ("ml", "milliliter"),
    ("ft", "foot"),
    ("dr", "doctor"),
];

/// A number, a character of a script without spaces, or a run of letters up to a change to upper case.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    let letter = r"[\p{L}\p{M}--\p{Lu}\p{Han}\p{Hiragana}\p{Katakana}]";
    let pattern = format!(
        r"[0-9]{{1,3}}(?:,[0-9]{{3}})+\b|[0-9]+(?:\.[0-9]+)?|[\p{{Han}}\p{{Hiragana}}\p{{Katakana}}]|(?:\p{{Lu}}+{letter}*|{letter}+)(?:['’]\p{{L}}+)?"
    );
    Regex::new(&pattern).expect("the pattern is valid")
});

#[derive(Clone, Debug, PartialEq)]
pub struct Word {
    /// In lower case, with no apostrophe. A number is in digits.
    pub text: String,
    /// Whether punctuation parts it from the word before.
    pub starts_clause: bool,
    pub starts_sentence: bool,
}

impl Word {
    pub fn number(&self) -> Option<f64> {
        self.text.starts_with(|c: char| c.is_ascii_digit()).then(|| self.text.parse().ok())?
    }

    /// Whether it is one of the words of `list`, which spaces divide.
    pub fn is_in(&self, list: &str) -> bool {
        list.split(' ').any(|listed| listed == self.text)
    }

    /// The same word, or its plural.
    pub fn is(&self, other: &Self) -> bool {
        let is_plural = |long: &Self, short: &Self| {
            short.text.len() > 2 && matches!(long.text.strip_prefix(&short.text), Some("s" | "es"))
        };
        self.text == other.text || is_plural(self, other) || is_plural(other, self)
    }

    /// Whether it has the other's stem, or could be the other misheard. Numbers must be equal.
    pub fn resembles(&self, other: &Self) -> bool {
        let shared = self.text.chars().zip(other.text.chars()).take_while(|(a, b)| a == b).count();
        if shared == 0 || self.number().is_some() {
            return self.text == other.text;
        }
        let [a, b] = [self, other].map(|word| word.text.chars().count());
        let (shorter, longer) = (a.min(b), a.max(b));
        let has_stem = (shared == shorter && shared >= 3 || shared >= 5) && longer - shared <= 3;
        has_stem
            || longer - shorter <= 2 && strsim::damerau_levenshtein(&self.text, &other.text) <= longer / 4
    }
}

pub fn words(text: &str) -> Vec<Word> {
    let (mut words, mut end) = (Vec::new(), 0);
    for found in WORD.find_iter(text) {
        let gap = &text[end..found.start()];
        let starts_sentence = gap.contains(['.', '!', '?', '\n', '。']);
        let starts_clause = starts_sentence || gap.contains([',', ';', '，']);
        let word = found.as_str().to_lowercase().replace(['\'', '’', ','], "");
        let in_full = ABBREVIATIONS.iter().find(|(short, _)| *short == word);
        words.push(Word {
            text: in_full.map_or(word, |(_, long)| (*long).into()),
            starts_clause,
            starts_sentence,
        });
        end = found.end();
    }
    in_digits(&words)
}

pub fn sentences(text: &[Word]) -> impl DoubleEndedIterator<Item = &[Word]> {
    text.chunk_by(|_, next| !next.starts_sentence)
}

/// Whether any word of `text` resembles one of `topic`.
pub fn touches_on(text: &[Word], topic: &[Word]) -> bool {
    text.iter().any(|word| topic.iter().any(|other| other.resembles(word)))
}

/// Whether the words of `phrase` stand together in `text`.
pub fn has_phrase(text: &[Word], phrase: &str) -> bool {
    let phrase = words(phrase);
    !phrase.is_empty()
        && text.windows(phrase.len()).any(|part| part.iter().zip(&phrase).all(|(a, b)| a.is(b)))
}

/// Joins the English words of each number, so that "twenty one" is 21 and "four one five" stays three numbers.
fn in_digits(mut rest: &[Word]) -> Vec<Word> {
    let mut words: Vec<Word> = Vec::new();
    while let Some(first) = rest.first() {
        let is_digit = |word: &Word| small_number(word).is_some() || word.number().is_some();
        let among_digits = words.last().is_some_and(is_digit)
            || rest.get(1).is_some_and(|next| !next.starts_clause && is_digit(next));
        let (text, count) = match (cardinal(rest), rest.get(1).and_then(small_number)) {
            (Some((value, count)), _) => (value.to_string(), count),
            (None, _) if first.text == "oh" && among_digits => ("0".into(), 1),
            (None, Some(digit @ 0..=9)) if first.text == "double" => (format!("{digit}{digit}"), 2),
            _ => (first.text.clone(), 1),
        };
        words.push(Word { text, ..*first });
        rest = &rest[count..];
    }
    words
}

fn small_number(word: &Word) -> Option<u64> {
    let tens = || TENS.iter().position(|name| *name == word.text).map(|index| 20 + 10 * index);
    UNDER_TWENTY.iter().position(|name| *name == word.text).or_else(tens).map(|value| value as u64)
}

/// The number that `words` start with, and how many of them it takes.
fn cardinal(words: &[Word]) -> Option<(u64, usize)> {
    // What comes next must be below `room`, as the "one" of "twenty one" is below ten.
    let (mut thousands, mut group, mut room, mut count) = (0, 0, u64::MAX, 0);
    for (index, word) in
        words.iter().enumerate().take_while(|(index, word)| *index == 0 || !word.starts_clause)
    {
        let scale = SCALES.iter().find(|(name, _)| *name == word.text).map(|&(_, scale)| scale);
        match (small_number(word), scale) {
            (Some(value), _) if value < room && (value > 0 || index == 0) => {
                (group, room) = (group + value, if value >= 20 { 10 } else { 0 });
            }
            (_, Some(100)) if group < 100 => (group, room) = (group.max(1) * 100, 100),
            (_, Some(scale @ 1_000..)) => {
                (thousands, group, room) = (thousands + group.max(1) * scale, 0, 1_000)
            }
            _ if word.text == "and" && index > 0 && room >= 100 => continue,
            _ => break,
        }
        count = index + 1;
    }
    (count > 0).then_some((thousands + group, count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spoken_and_written_forms_give_the_same_words() {
        let cases = [
            ("Twelve-ounce, 12oz", "12 ounce 12 ounce"),
            ("next_day expressDelivery RD-7A42K", "next day express delivery rd 7 a 42 k"),
            ("four one five, double five oh nine", "4 1 5 55 0 9"),
            ("two thousand three hundred and forty-one, 2,341 and 1.50", "2341 2341 and 1.50"),
            ("nine thirty, twenty, one, a hundred and a half", "9 30 20 1 a 100 and a half"),
            ("Oh, I don’t. Café 東京", "oh i dont café 東 京"),
        ];
        for (text, expected) in cases {
            let found: Vec<_> = words(text).into_iter().map(|word| word.text).collect();
            assert_eq!(found.join(" "), expected);
        }
    }

    #[test]
    fn a_word_resembles_its_other_forms_and_mishearings_but_no_other_number() {
        let cases = [
            ("plumber plumbing", true),
            ("ice iced", true),
            ("sallad salad", true),
            ("large charge", false),
            ("120 1200", false),
            ("car carpenter", false),
        ];
        for (pair, expected) in cases {
            let pair = words(pair);
            assert_eq!(pair[0].resembles(&pair[1]), expected, "{pair:?}");
        }
    }
}
