//! Roman numerals after a name: an ordinal for a person, and a plain number for anything else.

use super::numbers::{cardinal, ordinal};
use super::{Found, Rule};
use crate::language::{Language, Role, is_listed};

/// After these even one letter is a numeral.
const NUMBERED_THINGS: &str = "war part chapter volume book act phase stage type class level title bowl";
const TITLES: &str =
    "king queen pope emperor empress tsar czar prince princess duke sultan pharaoh mister doctor";
const GIVEN_NAMES: &str = "albert alexander alfonso benedict boniface carl carlos catherine charles christian \
    clement cleopatra constantine david edward elizabeth felipe ferdinand francis frederick george gregory \
    gustav harald henry innocent isabella ivan james john joseph leo leopold louis ludwig margrethe martin \
    mary michael napoleon nicholas otto paul peter philip pius ramesses ramses richard robert thomas urban \
    wilhelm william";

pub(super) fn rules() -> Vec<Rule> {
    vec![Rule::new(r" ([IVXL]{1,7})\b", numeral)]
}

fn numeral(found: &Found) -> Option<String> {
    let (name, numeral) = (found.word_before(), found.group(1));
    let name = name.trim_start_matches(|c: char| !c.is_alphanumeric());
    let is_name = name.starts_with(char::is_uppercase) && name.ends_with(char::is_lowercase);
    let value = value(numeral)?;
    if is_listed(NUMBERED_THINGS, name) && (is_name || numeral.len() > 1 && !numeral.contains('L')) {
        return Some(format!(" {}", cardinal(value)));
    }
    let words = found.before.split_whitespace().rev().take_while(|word| word.starts_with(char::is_uppercase));
    let is_person = is_listed(GIVEN_NAMES, name)
        || words.skip(1).take(2).any(|word| is_listed(TITLES, word) || is_listed(GIVEN_NAMES, word));
    // One letter is more often the pronoun or an initial, and "XL" a size.
    let is_numeral = is_name
        && numeral.len() > 1
        && !numeral.contains('L')
        && Language::English.role(name) == Role::Content;
    is_numeral
        .then(|| if is_person { format!(" the {}", ordinal(value)) } else { format!(" {}", cardinal(value)) })
}

fn value(numeral: &str) -> Option<u64> {
    const TENS: [&str; 9] = ["", "X", "XX", "XXX", "XL", "L", "LX", "LXX", "LXXX"];
    const ONES: [&str; 10] = ["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"];
    let value = TENS.iter().enumerate().find_map(|(tens, written)| {
        let rest = numeral.strip_prefix(written)?;
        Some(10 * tens + ONES.iter().position(|ones| *ones == rest)?)
    });
    // "Class L" is a letter.
    value.filter(|_| numeral != "L").map(|value| value as u64)
}

#[cfg(test)]
mod tests {
    use super::super::assert_read;

    #[test]
    fn only_people_have_ordinals() {
        assert_read(&[
            ("Henry VIII, World War I, May I", "Henry the eighth, World War one, May I"),
            ("King Olaf III met John Smith II", "King Olaf the third met John Smith the second"),
            ("Rocky II, Super Bowl LVIII", "Rocky two, Super Bowl fifty-eight"),
            ("type II, the part I need", "type two, the part I need"),
            ("Size XL, Your IV, Malcolm X", "Size XL, Your IV, Malcolm X"),
        ]);
    }
}
