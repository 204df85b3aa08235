//! What stands for words without being a number: addresses, abbreviations, initials and symbols.

use super::numbers::{cardinal, ordinal};
use super::{Found, Rule, spell};
use crate::abbreviations::{Position, bare, reading};
use crate::language::{Language, Role, is_listed};

/// Longer symbols come first, since the first match wins.
const SYMBOLS: &[(&str, &str)] = &[
    ("<=", "is less than or equal to"),
    (">=", "is greater than or equal to"),
    ("!=", "is not equal to"),
    ("==", "equals"),
    ("->", "to"),
    ("=>", "gives"),
    ("≤", "is less than or equal to"),
    ("≥", "is greater than or equal to"),
    ("≠", "is not equal to"),
    ("≈", "is about"),
    ("=", "equals"),
    ("< ", "is less than"),
    ("> ", "is greater than"),
    ("<", "less than"),
    (">", "greater than"),
    ("+", "plus"),
    ("−", "minus"),
    ("±", "plus or minus"),
    ("×", "times"),
    ("÷", "divided by"),
    ("²", "squared"),
    ("³", "cubed"),
    ("^", "to the power of"),
    ("√", "the square root of"),
    ("π", "pi"),
    ("∞", "infinity"),
    ("→", "to"),
    ("&", "and"),
    ("@", "at"),
    ("%", "percent"),
    ("°", "degrees"),
    ("§", "section"),
    ("©", "copyright"),
];

/// Words after which a Roman numeral is a plain number, not a ruler's.
const NUMBERED_THINGS: &str = "war part chapter volume book act phase stage type class level title bowl";

pub(super) fn address_rules() -> Vec<Rule> {
    vec![Rule::new(r"\b[A-Za-z0-9-]*[A-Za-z][A-Za-z0-9-]*(?:\.[a-z][a-z0-9-]+)+\b", |found| {
        Some(found.group(0).replace('.', " dot "))
    })]
}

pub(super) fn abbreviation_rules() -> Vec<Rule> {
    vec![
        Rule::new(r"\b([A-Za-z]+(?:\.[A-Za-z])*)\.", abbreviation),
        Rule::new(r"\b(?:Mr|Mrs|Ms|Dr|St|Jr|vs|etc)\b", |found| listed(found.group(0), found)),
        Rule::new(r"\b([A-Z][a-z]+) ([IVX]{1,5})\b", roman_numeral),
        Rule::new(r"\bw/(o\b)?", |found| {
            Some(if found.group(1).is_empty() { "with" } else { "without" }.into())
        }),
        Rule::new(r"[#~]", |found| {
            let word = match (found.group(0), found.after.starts_with(char::is_numeric)) {
                ("#", true) => "number",
                ("#", _) if is_listed("C F", bare(found.word_before())) => "sharp",
                ("~", _) if found.after.starts_with(char::is_alphanumeric) => "about",
                _ => " ",
            };
            Some(word.to_owned())
        }),
        Rule::new(r"\^([23])\b", |found| Some(if found.group(1) == "2" { "²" } else { "³" }.into())),
    ]
}

pub(super) fn symbol_rules() -> Vec<Rule> {
    let symbols: Vec<String> = SYMBOLS.iter().map(|(symbol, _)| regex::escape(symbol)).collect();
    vec![
        Rule::new(&symbols.join("|"), |found| {
            let (_, words) = SYMBOLS.iter().find(|(symbol, _)| *symbol == found.group(0))?;
            Some(format!(" {words} "))
        }),
        Rule::new(r"/(second|minute|hour|day|night|week|month|year|person)\b", |found| {
            Some(format!(" per {}", found.group(1)))
        }),
        Rule::new(r"[/{}$]", |_| Some(" ".to_owned())),
    ]
}

fn abbreviation(found: &Found) -> Option<String> {
    let letters = found.group(1);
    let is_initial = letters.len() == 1 && letters.starts_with(char::is_uppercase);
    if is_initial {
        return Some(spell(letters));
    }
    let is_acronym = letters.contains('.') && letters.split('.').all(|part| part.len() == 1);
    listed(letters, found).or_else(|| is_acronym.then(|| spell(letters)))
}

fn listed(written: &str, found: &Found) -> Option<String> {
    let (position, words) = reading(written)?;
    let words = match written {
        "St" if names_what_follows(found) => "Saint",
        "Dr" if !names_what_follows(found) && follows_name(found) => "Drive",
        _ if position == Position::BeforeNumber && !found.word_after().starts_with(char::is_numeric) => {
            return None;
        }
        _ => words,
    };
    Some(words.to_owned())
}

/// "St." and "Dr." are titles before a name, unless they close the name of a road.
fn names_what_follows(found: &Found) -> bool {
    let precedes_name = found.after.starts_with(' ') && found.word_after().starts_with(char::is_uppercase);
    let has_house_number =
        found.before.split_whitespace().rev().take(2).any(|word| word.starts_with(char::is_numeric));
    precedes_name && !(has_house_number && follows_name(found))
}

fn follows_name(found: &Found) -> bool {
    let word = found.word_before();
    word.starts_with(|c: char| c.is_uppercase() || c.is_numeric())
        && word.ends_with(char::is_alphabetic)
        && Language::English.role(word) == Role::Content
}

fn roman_numeral(found: &Found) -> Option<String> {
    const ONES: [&str; 10] = ["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"];
    let (name, numeral) = (found.group(1), found.group(2));
    let ones = numeral.trim_start_matches('X');
    let value = (10 * (numeral.len() - ones.len()) + ONES.iter().position(|listed| *listed == ones)?) as u64;
    let is_name = Language::English.role(name) == Role::Content;
    if is_listed(NUMBERED_THINGS, name) {
        Some(format!("{name} {}", cardinal(value)))
    } else {
        // One letter is more often the pronoun or an initial.
        (is_name && numeral.len() > 1).then(|| format!("{name} the {}", ordinal(value)))
    }
}

#[cfg(test)]
mod tests {
    use super::super::assert_read;

    #[test]
    fn abbreviations_are_read_by_their_place() {
        assert_read(&[
            ("Mr. and Mrs Lee", "Mister and Missus Lee"),
            ("Visit St. Louis", "Visit Saint Louis"),
            ("on Main St. today", "on Main Street today"),
            ("10 Baker St. London", "ten Baker Street London"),
            ("Ask Dr. Lee of Elm Dr.", "Ask Doctor Lee of Elm Drive."),
            ("fruit, e.g., figs, etc.", "fruit, for example, figs, et cetera."),
            ("No. 5? No.", "number five? No."),
            ("J. K. Rowling", "J K Rowling"),
            ("the U.S.A. team", "the U-S-eigh team"),
            ("Henry VIII, World War I, May I", "Henry the eighth, World War one, May I"),
        ]);
    }

    #[test]
    fn symbols_become_words() {
        assert_read(&[
            ("R&D", "R and D"),
            ("ann@mail.example.org", "ann at mail dot example dot org"),
            ("x^2 + 2x >= 2^10", "x squared plus two x is greater than or equal to two to the power of ten"),
            ("#1 in C#, ~5 km", "number one in C sharp, about five kilometers"),
            ("and/or", "and or"),
        ]);
    }
}
