//! Reads English figures, symbols and abbreviations as a person would.
//!
//! A reading is a list of rewriting rules, the most specific first. Each rule spells out the digits that it
//! understands, which hides them from the rules after it. No ASCII digit is left at the end.

mod calendar;
mod figures;
mod measures;
mod numbers;
mod roman;
mod shorthand;

use std::sync::LazyLock;

use regex::{Captures, Regex};

pub use self::measures::is_unit;
pub use self::numbers::{TENS, UNDER_TWENTY};
use super::codes::GAP;

/// Digits with optional thousands commas and decimals; `{number}` in a pattern stands for it.
const NUMBER: &str = r"(?:[0-9]{1,3}(?:,[0-9]{3})+\b|[0-9]+)(?:\.[0-9]+)?";

static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let stages = [
        shorthand::address_rules(),
        shorthand::word_rules(),
        figures::label_rules(),
        calendar::rules(),
        figures::sign_rules(),
        measures::rules(),
        shorthand::abbreviation_rules(),
        roman::rules(),
        figures::number_rules(),
        shorthand::symbol_rules(),
    ];
    stages.into_iter().flatten().collect()
});

/// Pays for the patterns now, so that the first phrase does not.
pub fn compile_rules() {
    LazyLock::force(&RULES);
}

/// The phrase in words. Spaces may be doubled or stand before punctuation.
pub fn read(phrase: &str) -> String {
    RULES.iter().fold(phrase.to_owned(), |text, rule| rule.apply(&text))
}

/// Letters to be read by name, as one word. A phonemizer would take a lone "A" for the article.
fn spell(letters: &str) -> String {
    let letters = letters.to_ascii_uppercase();
    let names =
        letters.matches(char::is_alphabetic).map(|letter| if letter == "A" { "eigh" } else { letter });
    names.collect::<Vec<_>>().join("-")
}

/// A match with the text on either side of it.
struct Found<'a> {
    groups: Captures<'a>,
    before: &'a str,
    after: &'a str,
}

impl<'a> Found<'a> {
    /// Empty if the group took no part in the match.
    fn group(&self, index: usize) -> &'a str {
        self.groups.get(index).map_or("", |group| group.as_str())
    }

    fn word_before(&self) -> &'a str {
        self.before.split_whitespace().next_back().unwrap_or("")
    }

    fn word_after(&self) -> &'a str {
        self.after.split_whitespace().next().unwrap_or("")
    }

    /// Whether the next word is a number or a code.
    fn precedes_number(&self) -> bool {
        self.word_after().starts_with(|c: char| c.is_numeric() || c == GAP)
    }
}

struct Rule {
    pattern: Regex,
    /// `None` leaves the match to later rules.
    reading: fn(&Found) -> Option<String>,
}

impl Rule {
    fn new(pattern: &str, reading: fn(&Found) -> Option<String>) -> Self {
        // ASCII word borders keep the regex crate on its fast engine whatever the text.
        let pattern = pattern.replace("{number}", NUMBER).replace(r"\b", r"(?-u:\b)");
        Self { pattern: Regex::new(&pattern).expect("patterns are constants"), reading }
    }

    fn apply(&self, text: &str) -> String {
        let mut rewritten = String::with_capacity(text.len());
        let mut copied = 0;
        for groups in self.pattern.captures_iter(text) {
            let Some(range) = groups.get(0).map(|whole| whole.range()) else { continue };
            let found = Found { groups, before: &text[..range.start], after: &text[range.end..] };
            let Some(reading) = (self.reading)(&found) else { continue };
            rewritten.push_str(&text[copied..range.start]);
            if rewritten.ends_with(char::is_alphanumeric) && reading.starts_with(char::is_alphanumeric) {
                rewritten.push(' ');
            }
            rewritten.push_str(&reading);
            if found.after.starts_with(char::is_alphanumeric) && !reading.ends_with(' ') {
                rewritten.push(' ');
            }
            copied = range.end;
        }
        rewritten + &text[copied..]
    }
}

#[cfg(test)]
fn assert_read(cases: &[(&str, &str)]) {
    let wrong: Vec<String> = cases
        .iter()
        .map(|(text, expected)| (text, expected, super::read_english(text)))
        .filter(|(_, expected, spoken)| spoken != *expected)
        .map(|(text, expected, spoken)| format!("{text:?} gave {spoken:?}, not {expected:?}"))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
