//! Figures that are neither dates nor measures: phone numbers, versions, signs, fractions and plain numbers.

use unicode_normalization::UnicodeNormalization;

use super::numbers::{amount, amount_or_year, cardinal, digits, fraction, ordinal};
use super::{Found, Rule};
use crate::language::is_listed;

/// Digit groups that are not amounts. They go first, before their hyphens and dots are taken for more.
pub(super) fn code_rules() -> Vec<Rule> {
    vec![
        Rule::new(
            r"(?:\+[0-9]{1,3}[ .-]?|\b1-)?(?:\([0-9]{3}\) ?|\b[0-9]{3}[.-])[0-9]{3}[.-][0-9]{4}\b",
            phone,
        ),
        Rule::new(r"\+[0-9]{1,3}(?:[ -][0-9]{2,6}){2,5}\b", phone),
        // A round end makes it a range, as in "500-1000".
        Rule::new(r"\b[0-9]{3}-[0-9]{4}\b", |found| phone(found).filter(|_| !found.group(0).ends_with("00"))),
        Rule::new(r"\b(?:911|999|112)\b", |found| {
            is_listed("call calling dial dialing", found.word_before()).then(|| digits(found.group(0)))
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
        Rule::new("{number}(,?)", |found| {
            let text = found.group(0).trim_end_matches(',');
            Some(amount_or_year(text) + found.group(1))
        }),
    ]
}

fn phone(found: &Found) -> Option<String> {
    let text = found.group(0);
    let groups: Vec<String> =
        text.split(|c: char| !c.is_ascii_digit()).filter(|group| !group.is_empty()).map(digits).collect();
    Some(format!("{}{}", if text.starts_with('+') { "plus " } else { "" }, groups.join(", ")))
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
        let descends = || edge_number(found.before.rsplit(' ')) > edge_number(found.after.split(' '));
        if is_subtraction || is_spaced_hyphen && descends() { " minus " } else { " to " }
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
