//! Numbers as English words, given their digits. Which reading fits is the caller's decision.

pub const UNDER_TWENTY: [&str; 20] = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
    "thirteen",
    "fourteen",
    "fifteen",
    "sixteen",
    "seventeen",
    "eighteen",
    "nineteen",
];
pub const TENS: [&str; 8] = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"];
const SCALES: [(u64, &str); 5] = [
    (1_000_000_000_000, "trillion"),
    (1_000_000_000, "billion"),
    (1_000_000, "million"),
    (1_000, "thousand"),
    (100, "hundred"),
];
/// A longer run of digits with no commas is more likely a code than an amount.
const MAX_UNGROUPED_DIGITS: usize = 9;

pub fn cardinal(value: u64) -> String {
    let (head, separator, rest) = match SCALES.into_iter().find(|(scale, _)| value >= *scale) {
        Some((scale, name)) => (format!("{} {name}", cardinal(value / scale)), ' ', value % scale),
        None if value >= 20 => (TENS[value as usize / 10 - 2].to_owned(), '-', value % 10),
        None => return UNDER_TWENTY[value as usize].to_owned(),
    };
    if rest == 0 { head } else { format!("{head}{separator}{}", cardinal(rest)) }
}

pub fn ordinal(value: u64) -> String {
    const ENDINGS: [(&str, &str); 8] = [
        ("one", "first"),
        ("two", "second"),
        ("three", "third"),
        ("five", "fifth"),
        ("eight", "eighth"),
        ("nine", "ninth"),
        ("twelve", "twelfth"),
        ("y", "ieth"),
    ];
    let words = cardinal(value);
    let irregular = ENDINGS.iter().find_map(|(from, to)| Some(format!("{}{to}", words.strip_suffix(from)?)));
    irregular.unwrap_or_else(|| words + "th")
}

/// Each digit by name; other characters are passed over.
pub fn digits(text: &str) -> String {
    let names = text.chars().filter_map(|c| c.to_digit(10)).map(|digit| UNDER_TWENTY[digit as usize]);
    names.collect::<Vec<_>>().join(" ")
}

/// An amount such as "1,200.5".
pub fn amount(text: &str) -> String {
    if let Some((whole, decimals)) = text.split_once('.') {
        return format!("{} point {}", amount(whole), digits(decimals));
    }
    let is_round = text.ends_with("000");
    let is_code =
        text.starts_with('0') || text.len() > MAX_UNGROUPED_DIGITS && !text.contains(',') && !is_round;
    match text.replace(',', "").parse() {
        Ok(value) if !is_code => cardinal(value),
        _ => digits(text),
    }
}

/// The second half of a year or a time: "oh five", "thirty".
pub fn pair(value: u64) -> String {
    if value < 10 { format!("oh {}", cardinal(value)) } else { cardinal(value) }
}

pub fn year(value: u64) -> String {
    match (value / 100, value % 100) {
        (century, rest) if century % 10 == 0 && rest < 10 => cardinal(value),
        (century, 0) => format!("{} hundred", cardinal(century)),
        (century, rest) => format!("{} {}", cardinal(century), pair(rest)),
    }
}

/// A number with nothing around it to say what it is. Four digits in the range of years are read as one,
/// which is also a usual way to say such a count.
pub fn amount_or_year(text: &str) -> String {
    match text.parse() {
        Ok(value @ 1010..=2099) if text.len() == 4 => year(value),
        _ => amount(text),
    }
}

pub fn fraction(numerator: u64, denominator: u64) -> String {
    let part = match (denominator, numerator) {
        (2, 1) => "half".to_owned(),
        (2, _) => "halves".to_owned(),
        (4, 1) => "quarter".to_owned(),
        (4, _) => "quarters".to_owned(),
        (_, 1) => ordinal(denominator),
        _ => ordinal(denominator) + "s",
    };
    format!("{} {part}", cardinal(numerator))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reading_handles_its_irregular_forms() {
        let cases = [
            (cardinal(0), "zero"),
            (cardinal(1_002_340), "one million two thousand three hundred forty"),
            (ordinal(12), "twelfth"),
            (ordinal(40), "fortieth"),
            (ordinal(121), "one hundred twenty-first"),
            (year(1900), "nineteen hundred"),
            (year(1905), "nineteen oh five"),
            (year(2007), "two thousand seven"),
            (year(2024), "twenty twenty-four"),
            (amount("007"), "zero zero seven"),
            (amount("0.05"), "zero point zero five"),
            (fraction(3, 8), "three eighths"),
        ];
        for (words, expected) in cases {
            assert_eq!(words, expected);
        }
    }
}
