//! What stands for words without being a number: addresses, abbreviations, initials and symbols.

use super::numbers::digits;
use super::{Found, Rule, spell};
use crate::abbreviations::{Position, bare, reading};
use crate::codes::GAP;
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
    ("∞", "infinity"),
    ("→", "to"),
    ("&", "and"),
    ("@", "at"),
    ("%", "percent"),
    ("°", "degrees"),
    ("§", "section"),
    ("©", "copyright"),
    ("€", "euros"),
    ("£", "pounds"),
    ("¥", "yen"),
    ("₹", "rupees"),
    ("₩", "won"),
    ("₽", "roubles"),
    ("₺", "lira"),
    ("₪", "shekels"),
    ("₿", "bitcoin"),
    ("¢", "cents"),
];

/// In the order of Unicode, which has two forms of sigma.
const GREEK_LETTERS: &str = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi \
    rho sigma sigma tau upsilon phi chi psi omega";

pub(super) fn address_rules() -> Vec<Rule> {
    vec![Rule::new(r"\b[A-Za-z0-9-]*[A-Za-z][A-Za-z0-9-]*(?:\.[a-z][a-z0-9-]+)+\b", |found| {
        Some(found.group(0).replace('.', " dot "))
    })]
}

/// Words that a phonemizer would mistake, and that later rules would hide the signs of.
pub(super) fn word_rules() -> Vec<Rule> {
    vec![
        Rule::new(
            r"\b([Ll])ead( (?:pip(?:es?|ing)|paint|poisoning|pencils?)|-(?:free|based|acid))\b",
            |found| Some(format!("{}ed{}", found.group(1), found.group(2))),
        ),
        Rule::new("A", |found| is_letter_a(found).then(|| spell("A"))),
        // The pronoun is left unstressed.
        Rule::new(r"\bI\b", |found| found.before.ends_with(GAP).then(|| "eye".to_owned())),
        Rule::new(r"\bPIN(s?)\b", |found| Some(format!("pin{}", found.group(1)))),
        Rule::new(r"\bx([0-9]{2,5})\b", |found| {
            found.before.trim_end().ends_with(GAP).then(|| format!(", extension {}", digits(found.group(1))))
        }),
        Rule::new(r"\bOTP\b", |found| Some(spell(found.group(0)))),
        // A plus sign in a phrase makes its dashes minus signs.
        Rule::new(r"\+", |found| found.before.ends_with(GAP).then(|| "plus".to_owned())),
    ]
}

/// Whether a capital "A" is the letter: "seat 12A", "A4", "plan A is", "A as in apple".
fn is_letter_a(found: &Found) -> bool {
    let (before, after) = (found.before, found.after);
    let is_in_word = before.ends_with(char::is_alphabetic) || after.starts_with(char::is_alphabetic);
    let is_initial = after.starts_with('.');
    let is_in_code =
        before.ends_with(|c: char| c.is_numeric() || c == GAP) || after.starts_with(char::is_numeric);
    // In a title, the article has a capital too, but so has the word after it.
    let is_mid_sentence = before.strip_suffix(' ').is_some_and(|rest| rest.ends_with(char::is_alphabetic))
        && !found.word_after().starts_with(char::is_uppercase);
    let is_explained =
        [" as in ", " for ", " is ", " or ", " and "].iter().any(|words| after.starts_with(words));
    !is_in_word && !is_initial && (is_in_code || is_mid_sentence || is_explained)
}

pub(super) fn abbreviation_rules() -> Vec<Rule> {
    vec![
        Rule::new(r"\b([A-Za-z]+(?:\.[A-Za-z])*)\.", abbreviation),
        Rule::new(r"\b(?:Mr|Mrs|Ms|Dr|St|Jr|vs|etc)\b", |found| listed(found.group(0), found)),
        Rule::new(r"\bw/(o\b)?", |found| {
            Some(if found.group(1).is_empty() { "with" } else { "without" }.into())
        }),
        Rule::new(r"[#~]", |found| {
            let word = match (found.group(0), found.precedes_number() && !found.after.starts_with(' ')) {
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
        Rule::new("[Α-Ωα-ω]", |found| {
            let place = (found.group(0).to_lowercase().chars().next()? as usize).checked_sub('α' as usize)?;
            GREEK_LETTERS.split(' ').nth(place).map(str::to_owned)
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
        _ if position == Position::BeforeNumber && !found.precedes_number() => {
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
            ("Seat 12A, A4 or plan A today", "Seat twelve eigh, eigh four or plan eigh today"),
            ("A as in apple. A cat. Once Upon A Time", "eigh as in apple. A cat. Once Upon A Time"),
            ("lead-free paint may lead people", "led-free paint may lead people"),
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
