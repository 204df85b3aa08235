//! Whether a candidate is written as a code. Some shapes are one in any language, and the rest need a cue.

use super::cues::{self, Cue, counts_something, is_year};
use super::letters::is_word;
use super::{Candidate, is_capitals, is_digits, is_long_word};
use crate::language::is_listed;

/// Letters that follow a figure in a measure, a time or an ordinal.
const SUFFIXES: &str = "am pm x k m g l v w p s h t z st nd rd th kb gb mb tb kg mg ml km cm mm hz khz mhz ghz \
    kw kwh mah lb lbs oz ft in min hr hrs rpm mph";
const CURRENCIES: &str = "usd eur gbp cad aud inr chf jpy rs";
/// Postcodes of the United Kingdom and Canada, with "A" for a letter and "9" for a digit.
const POSTCODES: [&str; 7] = ["A9 9AA", "A99 9AA", "AA9 9AA", "AA99 9AA", "A9A 9AA", "AA9A 9AA", "A9A 9A9"];

pub(super) fn is_code(candidate: &Candidate) -> bool {
    let Candidate { text, after, groups, separators, .. } = *candidate;
    if is_spelling(candidate) {
        return true;
    }
    if text.contains('(') != text.contains(')') || separators.contains(&", ") || cues::has_unit(after) {
        return false;
    }
    if !groups.iter().all(|group| is_digits(group)) {
        let is_plain = !text.contains(['+', '(', '.']);
        is_plain && if text.contains(' ') { is_spaced_mix(candidate) } else { is_mix(candidate) }
    } else if groups.len() == 1 {
        is_single_number(candidate)
    } else {
        is_grouped_number(candidate)
    }
}

/// "O-K-A", "O K A", "O, K, A", or a word in capitals after "spelled".
pub(super) fn is_spelling(&Candidate { words, text, groups, separators, .. }: &Candidate) -> bool {
    if let [word] = groups {
        return word.len() > 2 && is_capitals(text) && cues::asks_for_spelling(words);
    }
    if !groups.iter().all(|group| group.len() == 1 && !is_digits(group)) {
        return false;
    }
    let is_hyphenated = separators.iter().all(|separator| ["-", " "].contains(separator))
        && text.split(' ').all(|name| name.len() > 1);
    let is_list = groups.iter().all(|group| is_capitals(group))
        && [" ", ", "].iter().any(|only| separators.iter().all(|separator| separator == only));
    // Two letters may be a range, and one letter repeated is a stammer.
    let is_enough = groups.len() > 2 && groups.iter().any(|group| !group.eq_ignore_ascii_case(groups[0]));
    (is_hyphenated || is_list) && (is_enough || cues::asks_for_spelling(words))
}

fn is_single_number(candidate: &Candidate) -> bool {
    let (text, length) = (candidate.text, candidate.groups[0].len());
    let is_round = text.ends_with("000");
    if text.starts_with('+') {
        return length >= 8 && !is_round;
    }
    if length < 3 {
        return false;
    }
    let is_cued = match cues::cue(candidate) {
        Cue::Certain => true,
        Cue::Likely => length >= 4 && !is_round,
        Cue::Phone => length >= 7 && !is_round,
        Cue::Absent => false,
    };
    is_cued
        || length >= 5 && text.starts_with('0')
        || !is_round
            && (length >= 10 && !cues::follows_amount_word(candidate.before) || is_postal_number(candidate))
}

/// Five digits in an address: "Austin, Texas 78701", "Hauptstraße 5, 10115 Berlin".
fn is_postal_number(&Candidate { before, text, after, .. }: &Candidate) -> bool {
    let is_name = |word: &str| {
        let is_initials = word.matches('.').count() > 1;
        word.starts_with(char::is_uppercase) && (word.ends_with(char::is_lowercase) || is_initials)
    };
    let follows_region = before.rsplit_once(", ").is_some_and(|(town, region)| {
        town.rsplit(' ').next().is_some_and(is_name)
            && (1..=2).contains(&region.split_whitespace().count())
            && region.split_whitespace().all(is_name)
    });
    let has_house_number =
        before.split_whitespace().rev().take(5).any(|word| word.starts_with(char::is_numeric));
    let precedes_town = after.strip_prefix(' ').is_some_and(|town| town.starts_with(char::is_uppercase));
    let is_beside_town = before.strip_suffix(", ").is_some_and(|address| {
        precedes_town || !after.starts_with(' ') && address.rsplit(' ').next().is_some_and(is_name)
    });
    text.len() == 5 && !counts_something(after) && (follows_region || has_house_number && is_beside_town)
}

fn is_grouped_number(candidate: &Candidate) -> bool {
    let Candidate { before, text, after, groups, separators, .. } = *candidate;
    let lengths: Vec<usize> = groups.iter().map(|group| group.len()).collect();
    let digits: usize = lengths.iter().sum();
    let only = |separator: &str| separators.iter().all(|other| *other == separator);
    let has_leading_zero = groups[0].len() > 1 && groups[0].starts_with('0');
    if text.starts_with('+') {
        return digits >= 7 && !text.ends_with(" 000") && !(only(".") && groups.len() == 2);
    }
    if text.contains('(') {
        return digits >= 9 && (groups.len() > 2 || has_leading_zero) && !is_year(groups[0]);
    }
    if separators.contains(&".") {
        return only(".") && (lengths.ends_with(&[3, 3, 4]) || has_leading_zero && groups.len() > 3);
    }
    if digits == groups.len() && (only("-") || only(" ")) {
        return digits >= 3;
    }
    let cue = cues::cue(candidate);
    if is_date(groups) && (digits > 6 || cue < Cue::Certain || !only("-")) || is_span(groups) {
        return false;
    }
    // A lone digit after a space starts something else.
    let has_stray_digit = lengths[1..].iter().zip(separators).any(|pair| pair == (&1, &" "));
    let is_round = groups.iter().all(|group| group.ends_with('0')) && !has_leading_zero;
    let is_cued = match cue {
        Cue::Certain => digits >= 5 || lengths == [2, 2],
        Cue::Likely => digits >= 6 && !is_round,
        Cue::Phone => digits >= 7 && !is_round && !text.ends_with(" 000"),
        Cue::Absent => false,
    };
    if has_stray_digit || is_cued || separators.contains(&"/") {
        return is_cued && !has_stray_digit;
    }
    match lengths[..] {
        [3, 4] if groups[1].starts_with('0') => true,
        [3, 4] if only("-") => {
            let opens_range =
                before.split_whitespace().next_back().is_some_and(|word| is_listed("from between", word));
            !text.ends_with("00") && !is_round && !opens_range && !counts_something(after)
        }
        // A range does not run from a long number to a shorter one, or to one that starts with zero.
        [first, second] if only("-") => {
            digits >= 7 && (first > second && first >= 5 || has_leading_zero || groups[1].starts_with('0'))
        }
        _ if only("-") => digits >= 7 && lengths.iter().any(|&length| length >= 3),
        _ if has_leading_zero => digits >= 9,
        _ => {
            let is_in_thousands = lengths[0] <= 3 && lengths[1..].iter().all(|&length| length == 3);
            let is_long = groups.len() > 2 && digits >= 10 && lengths.iter().any(|&length| length >= 4);
            is_long && !is_in_thousands && !is_round
        }
    }
}

fn is_date(groups: &[&str]) -> bool {
    let within = |group: &str, most: u32| {
        group.len() <= 2 && group.parse().is_ok_and(|n: u32| (1..=most).contains(&n))
    };
    match *groups {
        [year, month, day, ..] if is_year(year) => within(month, 12) && within(day, 31),
        [first, second, year, ..] if is_year(year) || year.len() == 2 && groups.len() == 3 => {
            within(first, 31) && within(second, 12) || within(first, 12) && within(second, 31)
        }
        _ => false,
    }
}

/// Years, or hours on the 24-hour clock: "2024-25", "2019 2020 2021", "0900-1730".
fn is_span(groups: &[&str]) -> bool {
    let is_time = |group: &str| {
        group.len() == 4
            && group < "2401"
            && ["00", "15", "30", "45"].iter().any(|minutes| group.ends_with(minutes))
    };
    groups.iter().all(|group| is_year(group))
        || matches!(*groups, [from, to] if is_year(from) && to.len() == 2 || is_time(from) && is_time(to))
}

/// The runs of letters and of digits in a group.
fn runs(group: &str) -> impl Iterator<Item = &str> {
    let runs = group.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.filter_map(|run| str::from_utf8(run).ok())
}

/// Letters, or letters and digits, with no space among them.
fn is_mix(candidate: &Candidate) -> bool {
    let Candidate { text, groups, separators, .. } = *candidate;
    let all_runs: Vec<&str> = groups.iter().flat_map(|group| runs(group)).collect();
    let (numbers, letters): (Vec<&str>, Vec<&str>) = all_runs.iter().partition(|run| is_digits(run));
    let (length, digits) = (groups.concat().len(), numbers.concat().len());
    let alternates = groups.iter().any(|group| runs(group).count() > 2);
    let is_measure = is_digits(all_runs[0]) && letters.iter().all(|run| is_listed(SUFFIXES, run));
    let is_name_or_price = match all_runs[..] {
        // "COVID-19", "SUMMER2026", "USD500".
        [name, number] if is_digits(number) => {
            let is_plain_number = number.len() <= 2 || is_year(number) || number.ends_with("00");
            name.len() >= 4 && is_word(name) && is_plain_number || is_listed(CURRENCIES, name)
        }
        _ => false,
    };
    if length < 3 || is_name_or_price {
        return false;
    }
    let cue = cues::cue(candidate);
    let is_cued = cue == Cue::Certain || cue == Cue::Likely && length >= 5;
    if text.contains(char::is_lowercase) {
        let has_word = groups.iter().any(|group| group.len() > 2 && !group.contains(char::is_numeric));
        let is_random = numbers.len() > 2 && letters.iter().all(|run| run.len() <= 2);
        return (is_cued || is_random)
            && length >= 5
            && !is_measure
            && !has_word
            && (alternates || digits >= 3);
    }
    if digits == 0 {
        return is_cued
            && length >= 5
            && !groups.iter().any(|group| is_long_word(group) || cues::is_known(group));
    }
    if is_measure {
        return cue == Cue::Certain && groups.len() == 1 && length >= 5;
    }
    // "FY2024" and "Q3-2024" are about years.
    let has_long_number = digits >= 6
        || digits >= 4 && !is_digits(all_runs[0]) && !numbers.iter().any(|number| is_year(number))
        || numbers.len() > 1 && letters.iter().any(|run| is_long_word(run)) && digits >= 4;
    is_cued || !separators.contains(&"/") && (alternates && length >= 5 || has_long_number)
}

/// Letters and digits in several words.
fn is_spaced_mix(candidate: &Candidate) -> bool {
    let Candidate { before, text, groups, .. } = *candidate;
    if text.contains(char::is_lowercase) || !text.contains(char::is_numeric) {
        return false;
    }
    let pattern = text.replace(char::is_alphabetic, "A").replace(char::is_numeric, "9");
    // A state's letters are spelled too: "IL 62704".
    let follows_town = before.ends_with(", ")
        || before.split_whitespace().next_back().is_some_and(|town| {
            town.starts_with(char::is_uppercase)
                && town.ends_with(char::is_lowercase)
                && !cues::is_known(town)
        });
    let is_zip = ["AA 99999", "AA 99999-9999"].contains(&&*pattern) && follows_town && !text.ends_with("000");
    let is_postcode =
        POSTCODES.contains(&&*pattern) && !is_listed("am pm st nd rd th gb", &text[text.len() - 2..]);
    let is_iban = pattern.starts_with("AA99 ")
        && groups.len() > 3
        && groups[..groups.len() - 1].iter().all(|group| group.len() == 4)
        && groups[groups.len() - 1].contains(char::is_numeric);
    if is_zip || is_postcode || is_iban {
        return true;
    }
    let is_prose = |(index, word): (usize, &str)| {
        let may_be_prefix = index == 0 && word.len() <= 3;
        is_capitals(word) && (cues::is_known(word) || is_word(word) && !may_be_prefix)
    };
    pattern.len() > 5 && !text.split(' ').enumerate().any(is_prose) && cues::cue(candidate) >= Cue::Likely
}
