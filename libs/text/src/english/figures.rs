//! Figures that are neither dates nor measures: house numbers, versions, signs, fractions and plain numbers.

use unicode_normalization::UnicodeNormalization;

use super::numbers::{amount, amount_or_year, cardinal, digits, fraction, ordinal, year};
use super::{Found, Rule, is_unit};
use crate::codes::{counts_something, follows_amount_word, has_unit};
use crate::language::{Language, Role, is_listed};

const ROADS: &str = "St|Street|Ave|Avenue|Rd|Road|Blvd|Boulevard|Ln|Lane|Dr|Drive|Way";

/// Figures that are not amounts. They go first, before their dots are taken for more.
pub(super) fn label_rules() -> Vec<Rule> {
    vec![
        Rule::new(&format!(r"\b([0-9]{{4,5}})((?: [A-Z][a-z]*\.?){{1,3}} (?:{ROADS}))\b"), house_number),
        // Before anything else, since times and measures look for "to".
        Rule::new(r"( ?)[~～〜]( ?)", |found| {
            let is_evenly_spaced = found.group(1) == found.group(2);
            let follows_figure =
                found.word_before().contains(char::is_numeric) || is_unit(found.word_before());
            (is_evenly_spaced && follows_figure && precedes_figure(found)).then(|| " to ".to_owned())
        }),
        Rule::new(r"\bv([0-9]+(?:\.[0-9]+)*)\b", |found| {
            let has_label = found.word_before().eq_ignore_ascii_case("version");
            Some(format!("{}{}", if has_label { "" } else { "version " }, version(found.group(1))))
        }),
        Rule::new(r"\b[0-9]+(?:\.[0-9]+){2,}\b", |found| Some(version(found.group(0)))),
        Rule::new(r"\b((?:[Vv]ersion|Python) )([0-9]+\.[0-9]+)\b", |found| {
            Some(format!("{}{}", found.group(1), version(found.group(2))))
        }),
    ]
}

/// What joins or precedes numbers. These leave the digits, which measures still need.
pub(super) fn sign_rules() -> Vec<Rule> {
    vec![
        Rule::new(r"(^|[ (=×$-])(\.[0-9]+)", |found| Some(format!("{}0{}", found.group(1), found.group(2)))),
        Rule::new(r"[¼-¾⅐-⅞]", |found| {
            Some(found.group(0).nfkc().collect::<String>().replace('⁄', "/"))
        }),
        Rule::new(r"( ?)[-–−]( ?)", dash),
        Rule::new(r" ?[x×/:] ?", operator),
    ]
}

pub(super) fn number_rules() -> Vec<Rule> {
    vec![
        Rule::new(r"\b([0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(?:st|nd|rd|th)\b", |found| {
            Some(ordinal(found.group(1).replace(',', "").parse().ok()?))
        }),
        Rule::new(r"\b(?:([0-9]+) )?([0-9]+)/([0-9]+)\b", slashed),
        Rule::new("{number}(,?)", plain_number),
    ]
}

/// "4821 Elm Street" is read in pairs, like a year.
fn house_number(found: &Found) -> Option<String> {
    let number = found.group(1);
    let words = if number.len() == 4 {
        year(number.parse().ok().filter(|&value| value >= 1000)?)
    } else {
        digits(number)
    };
    Some(words + found.group(2))
}

/// A number in the range of years is one, unless the words around it make it an amount.
fn plain_number(found: &Found) -> Option<String> {
    let (text, has_comma) = (found.group(0).trim_end_matches(','), !found.group(1).is_empty());
    let is_amount =
        text.len() == 4 && (!has_comma && is_count(text, found) || follows_amount_word(found.before));
    Some(if is_amount { amount(text) } else { amount_or_year(text) } + found.group(1))
}

fn is_count(number: &str, found: &Found) -> bool {
    if is_listed("in since by from until till before after during year the circa", found.word_before()) {
        return false;
    }
    // The start of a range counts what its end does.
    let after =
        found.after.strip_prefix(" to ").map_or(found.after, |end| end.trim_start_matches(char::is_numeric));
    // Recent years often stand before a plural: "2024 models".
    if number >= "1900" {
        return has_unit(after);
    }
    let after_adjective =
        after.strip_prefix(' ').map_or("", |rest| rest.trim_start_matches(char::is_lowercase));
    counts_something(after)
        || has_unit(after_adjective) && Language::English.role(found.word_after()) == Role::Content
        || is_listed("be pay owe have has only just exactly", found.word_before())
}

fn version(text: &str) -> String {
    text.split('.').map(amount).collect::<Vec<_>>().join(" point ")
}

fn is_between_figures(found: &Found) -> bool {
    found.before.ends_with(|c: char| c.is_ascii_digit() || "%°".contains(c)) && precedes_figure(found)
}

fn precedes_figure(found: &Found) -> bool {
    found.after.trim_start_matches(['$', '£', '€', '¥']).starts_with(|c: char| c.is_ascii_digit())
}

/// A dash is a range, a subtraction, a negative sign, a pause or just a hyphen.
fn dash(found: &Found) -> Option<String> {
    let (space_before, space_after) = (!found.group(1).is_empty(), !found.group(2).is_empty());
    let opens_term =
        space_before || found.before.is_empty() || found.before.ends_with(['(', '=', '×', '^', '~']);
    let is_sum = |text: &str| text.contains(['=', '+', '×', '÷']) || text.contains("equals");
    let is_subtraction = found.group(0).contains('−') || is_sum(found.before) || is_sum(found.after);
    let reading = if opens_term && !space_after && precedes_figure(found) {
        if space_before { " minus " } else { "minus " }
    } else if is_between_figures(found) {
        let is_spaced_hyphen = found.group(0) == " - ";
        let gives_hours = found.before.contains("day");
        let descends = || edge_number(found.before.rsplit(' ')) > edge_number(found.after.split(' '));
        if is_subtraction || is_spaced_hyphen && descends() && !gives_hours { " minus " } else { " to " }
    } else if space_before && space_after {
        if is_subtraction { " minus " } else { ", " }
    } else {
        return None;
    };
    Some(reading.to_owned())
}

fn edge_number<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<f64> {
    words.next()?.trim_matches(|c: char| !c.is_ascii_digit()).replace(',', "").parse().ok()
}

fn operator(found: &Found) -> Option<String> {
    let reading = match found.group(0) {
        _ if !is_between_figures(found) => return None,
        " x " | " × " | "×" => " times ",
        "x" if found.word_before() != "0" => " by ",
        " / " => " divided by ",
        ":" => " to ",
        _ => return None,
    };
    Some(reading.to_owned())
}

/// "3/4" or "1 1/2", if that is a fraction that people name.
pub(super) fn named_fraction(whole: &str, numerator: &str, denominator: &str) -> Option<String> {
    let (numerator, denominator): (u64, u64) = (numerator.parse().ok()?, denominator.parse().ok()?);
    if numerator >= denominator || !matches!(denominator, 2..=10 | 12 | 16 | 32 | 64) {
        return None;
    }
    let part = fraction(numerator, denominator);
    Some(match whole.parse() {
        Ok(whole) if numerator == 1 && denominator != 8 => {
            format!("{} and {}", cardinal(whole), part.replacen("one", "a", 1))
        }
        Ok(whole) => format!("{} and {part}", cardinal(whole)),
        Err(_) => format!("{} {part}", digits(whole)).trim_start().to_owned(),
    })
}

fn slashed(found: &Found) -> Option<String> {
    let (whole, top, bottom) = (found.group(1), found.group(2), found.group(3));
    named_fraction(whole, top, bottom).or_else(|| {
        let is_idiom = matches!((top, bottom), ("24", "7") | ("50", "50") | ("9", "11") | ("20", "20"));
        Some(format!("{whole} {top} {}{bottom}", if is_idiom { "" } else { "over " }))
    })
}

#[cfg(test)]
mod tests {
    use super::super::assert_read;

    #[test]
    fn plain_numbers_are_spelled_out() {
        assert_read(&[
            ("1,234,000", "one million two hundred thirty-four thousand"),
            ("3.14 or .25", "three point one four or zero point two five"),
            ("-5 and (-0.5)", "minus five and (minus zero point five)"),
            ("the 22nd", "the twenty-second"),
            ("in 1066", "in ten sixty-six"),
            (
                "1013 widgets, a total of 1250",
                "one thousand thirteen widgets, a total of one thousand two hundred fifty",
            ),
            (
                "in 1848 people rose; 2024 models",
                "in eighteen forty-eight people rose; twenty twenty-four models",
            ),
            ("4821 N. Elm Street", "forty-eight twenty-one N Elm Street"),
            ("1,2,3", "one, two, three"),
            ("COVID-19 and MP3s", "COVID-nineteen and MP three s"),
            ("a 5-year plan", "a five-year plan"),
        ]);
    }

    #[test]
    fn a_sign_between_numbers_is_read_by_its_sense() {
        assert_read(&[
            ("5-10 people", "five to ten people"),
            ("1939–1945", "nineteen thirty-nine to nineteen forty-five"),
            ("5 kg~7 kg, 9am ~ 5pm", "five kilograms to seven kilograms, nine eigh-M to five P-M"),
            ("10 - 3", "ten minus three"),
            ("3-1=2", "three minus one equals two"),
            ("6 / 2", "six divided by two"),
            ("4x4", "four by four"),
            ("16:9", "sixteen to nine"),
            ("3/4 or 1 1/2 or 2½", "three quarters or one and a half or two and a half"),
            ("22/7, 24/7", "twenty-two over seven, twenty-four seven"),
            ("yes - no", "yes, no"),
        ]);
    }

    #[test]
    fn codes_are_read_in_groups() {
        assert_read(&[
            ("(555) 010-4477", "five five five, zero one zero, four four seven seven"),
            ("+44 20 7946", "plus four four, two zero, seven nine four six"),
            ("500-1000", "five hundred to one thousand"),
            ("call 911", "call nine one one"),
            ("v2.10", "version two point ten"),
            ("1.95.0", "one point ninety-five point zero"),
        ]);
    }
}
