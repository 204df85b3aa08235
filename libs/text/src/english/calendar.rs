//! Dates, weekdays, decades and times of day.

use super::numbers::{amount_or_year, cardinal, ordinal, pair, year};
use super::{Found, Rule, spell};
use crate::abbreviations::{MONTHS, month};
use crate::language::is_listed;

const MONTH: &str = r"((?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*)\b";
const DAY: &str = r"(3[01]|[12][0-9]|0?[1-9])(?:st|nd|rd|th)?\b";
const CLOCK: &str = r"(2[0-4]|[01]?[0-9])";
const HALF_OF_DAY: &str = r"([AaPp])(?:\.[Mm]\b\.?|[Mm]\b)";
const WEEKDAY: &str = r"((?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|MON|TUE|WED|THU|FRI|SAT|SUN)[A-Za-z]*)\b";
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

pub(super) fn rules() -> Vec<Rule> {
    vec![
        Rule::new(
            concat!(
                r"\b([0-9]{4}-[0-9]{2}-[0-9]{2})[T ]([0-9]{2}:[0-9]{2}(?::[0-9]{2})?)(?:\.[0-9]+)?",
                r"(?:(Z)\b|([+-])(0[0-9]|1[0-4]):?([034][05])\b)?",
            ),
            timestamp,
        ),
        Rule::new(&format!(r"\b{WEEKDAY}\.? ?[-–—~] ?{WEEKDAY}(\.?)"), |found| {
            let mark = if found.precedes_number() { "," } else { full_stop(found, 3) };
            Some(format!("{} to {}{mark}", weekday(found.group(1))?, weekday(found.group(2))?))
        }),
        Rule::new(r"\bM[-–]F\b", |found| found.precedes_number().then(|| "Monday to Friday,".to_owned())),
        Rule::new(&format!(r"\b{WEEKDAY}(\.?)"), short_weekday),
        Rule::new(&format!(r"\b{MONTH}\.? ?[-–] ?{MONTH}"), |found| {
            Some(format!("{} to {}", month(found.group(1))?, month(found.group(2))?))
        }),
        Rule::new(r"\b([0-9]{4})-([0-9]{2})-([0-9]{2})\b", |found| {
            date(found.group(2), found.group(3), found.group(1))
        }),
        // The month comes first unless it cannot.
        Rule::new(r"\b([0-9]{1,2})[/-]([0-9]{1,2})[/-]([0-9]{4}|[0-9]{2})\b", |found| {
            if found.group(0).contains('-') && found.group(3).len() < 4 {
                return None;
            }
            let (first, second, year) = (found.group(1), found.group(2), found.group(3));
            date(first, second, year).or_else(|| date(second, first, year))
        }),
        Rule::new(r"\b(0[1-9]|1[0-2])/(20[0-9]{2}|[0-9]{2})\b", month_and_year),
        Rule::new(
            &format!(r"\b([0-9:]+ ?(?:{HALF_OF_DAY})?) ?[-–] ?([0-9]+(?::[0-9]{{2}}| ?{HALF_OF_DAY}))"),
            |found| Some(format!("{} to {}", found.group(1), found.group(3))),
        ),
        Rule::new(&format!(r"\b(1[0-2]|0?[1-9])(?:[:.]([0-5][0-9]))? ?{HALF_OF_DAY}"), twelve_hour_time),
        Rule::new(&format!(r"\b{CLOCK}:([0-5][0-9])(?::([0-5][0-9]))?\b"), clock_time),
        Rule::new(&format!(r"\b{DAY} (?:of )?{MONTH}(?:\.?,? ([0-9]{{4}})\b)?"), day_then_month),
        Rule::new(&format!(r"\b{MONTH}\.? {DAY}(?:[-–]{DAY})?(?:,? ([0-9]{{4}})\b)?"), month_then_day),
        Rule::new(&format!(r"\b{MONTH}\.? ([0-9]{{4}})\b"), |found| {
            Some(format!("{}{}", month(found.group(1))?, and_year(found.group(2))))
        }),
        Rule::new(r"(?:\b([12][0-9]{2}0)|'?\b([1-9]0))'?s\b", decade),
        Rule::new(r"\b(1[0-9]{3}|20[0-9]{2})[-–]([0-9]{2})\b", |found| {
            Some(format!("{} to {}", amount_or_year(found.group(1)), pair(found.group(2).parse().ok()?)))
        }),
    ]
}

/// Leaves the date and the time to the rules after it.
fn timestamp(found: &Found) -> Option<String> {
    // After a space, "09:00-10:00" is a range and not an offset.
    let has_offset = !found.group(4).is_empty();
    if has_offset && found.group(4) == "-" && !found.group(0).contains('T') {
        return None;
    }
    let zone = match (found.group(5).parse().unwrap_or(0), found.group(6).parse().unwrap_or(0)) {
        _ if !has_offset && found.group(3).is_empty() => String::new(),
        (0, 0) => " U-T-C".to_owned(),
        (hours, minutes) => {
            let sign = if found.group(4) == "+" { "plus" } else { "minus" };
            let minutes = if minutes == 0 { String::new() } else { cardinal(minutes) };
            format!(" U-T-C {sign} {} {minutes}", cardinal(hours))
        }
    };
    Some(format!("{} at {}{zone}", found.group(1), found.group(2)))
}

/// The day that a name or its short form stands for.
fn weekday(name: &str) -> Option<&'static str> {
    WEEKDAYS
        .into_iter()
        .find(|day| day.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name)))
}

/// Those that are also words, such as "Sun", need a date, an hour or another day beside them.
fn short_weekday(found: &Found) -> Option<String> {
    let day = weekday(found.group(1)).filter(|day| day.len() > found.group(1).len())?;
    let words = |text| str::split(text, |c: char| !c.is_alphanumeric()).filter(|word| !is_gap(word));
    let is_day =
        |word: &str| word.len() >= 3 && word.starts_with(char::is_uppercase) && weekday(word).is_some();
    let is_dated = |word: &str| word.starts_with(char::is_numeric) || month(word).is_some() || is_day(word);
    let is_plain = is_listed("tue tues thur thurs fri", found.group(1))
        || words(found.after).next().is_some_and(is_dated) && found.group(1) != "SAT"
        || words(found.before).next_back().is_some_and(is_day);
    is_plain.then(|| format!("{day}{}", full_stop(found, 2)))
}

/// The stop in a group, unless it is only an abbreviation's.
fn full_stop<'a>(found: &Found<'a>, group: usize) -> &'a str {
    let next = found.word_after();
    if next.is_empty() || next.starts_with(char::is_uppercase) { found.group(group) } else { "" }
}

fn is_gap(word: &str) -> bool {
    word.is_empty() || is_listed("and or to through", word)
}

fn date(month: &str, day: &str, year: &str) -> Option<String> {
    let month = MONTHS.get(month.parse::<usize>().ok()?.checked_sub(1)?)?;
    let day = day.parse().ok().filter(|day| (1..=31).contains(day))?;
    Some(format!("{month} {}{}", ordinal(day), and_year(year)))
}

/// A card's "09/27" may as well be a day, so its figures are only named.
fn month_and_year(found: &Found) -> Option<String> {
    let (month, year): (u64, _) = (found.group(1).parse().ok()?, found.group(2));
    let is_date = found.group(1).starts_with('0') || found.before.to_lowercase().contains("expir");
    let month = if year.len() == 4 { MONTHS.get(month as usize - 1)?.to_string() } else { pair(month) };
    is_date.then(|| month + &and_year(year))
}

/// The year with a space before it, or nothing if there is none.
fn and_year(digits: &str) -> String {
    digits
        .parse()
        .map_or(String::new(), |value| format!(" {}", if value < 100 { pair(value) } else { year(value) }))
}

fn day_then_month(found: &Found) -> Option<String> {
    let article = if found.word_before().eq_ignore_ascii_case("the") { "" } else { "the " };
    let day = ordinal(found.group(1).parse().ok()?);
    Some(format!("{article}{day} of {}{}", month(found.group(2))?, and_year(found.group(3))))
}

fn month_then_day(found: &Found) -> Option<String> {
    let day = ordinal(found.group(2).parse().ok()?);
    let last_day = found.group(3).parse().map_or(String::new(), |day| format!(" to {}", ordinal(day)));
    Some(format!("{} {day}{last_day}{}", month(found.group(1))?, and_year(found.group(4))))
}

fn decade(found: &Found) -> Option<String> {
    let is_bare = found.group(0).len() == "30s".len();
    if is_bare && is_listed("took takes take for every after within wait about", found.word_before()) {
        return Some(format!("{} seconds", found.group(2)));
    }
    let words = amount_or_year(&[found.group(1), found.group(2)].concat());
    Some(words.strip_suffix('y').map_or_else(|| format!("{words}s"), |stem| format!("{stem}ies")))
}

fn twelve_hour_time(found: &Found) -> Option<String> {
    let minutes = match found.group(2).parse() {
        Ok(minutes @ 1..) => format!(" {}", pair(minutes)),
        _ => String::new(),
    };
    Some(format!("{}{minutes} {}-M", cardinal(found.group(1).parse().ok()?), spell(found.group(3))))
}

fn clock_time(found: &Found) -> Option<String> {
    let hour = found.group(1).parse().ok()?;
    let minutes = match found.group(2).parse().ok()? {
        0 if !(1..=12).contains(&hour) => " hundred".to_owned(),
        0 if found.word_after().starts_with("o'clock") => String::new(),
        0 => " o'clock".to_owned(),
        minutes => format!(" {}", pair(minutes)),
    };
    let seconds = match found.group(3).parse() {
        Ok(1) => " and one second".to_owned(),
        Ok(seconds @ 2..) => format!(" and {} seconds", cardinal(seconds)),
        _ => String::new(),
    };
    Some(format!("{}{minutes}{seconds}", cardinal(hour)))
}

#[cfg(test)]
mod tests {
    use super::super::assert_read;

    #[test]
    fn dates_have_ordinal_days_and_paired_years() {
        assert_read(&[
            ("May 4, 1999", "May fourth nineteen ninety-nine"),
            ("Sept. 3-5", "September third to fifth"),
            ("the 21st of Jan 2005", "the twenty-first of January two thousand five"),
            ("Oct. 2024", "October twenty twenty-four"),
            ("2024-03-09", "March ninth twenty twenty-four"),
            ("3/9/05", "March ninth oh five"),
            ("04-03-2026", "April third twenty twenty-six"),
            ("25/12/2020", "December twenty-fifth twenty twenty"),
            ("the 1990s, '80s and 2000s", "the nineteen nineties, eighties and two thousands"),
            ("1914-18", "nineteen fourteen to eighteen"),
            ("4 Marines", "four Marines"),
        ]);
    }

    #[test]
    fn weekdays_and_timestamps_are_spelled_out() {
        assert_read(&[
            ("MON–FRI or Saturday - Sunday", "Monday to Friday or Saturday to Sunday"),
            ("Mon, Wed and Sat 10-2", "Monday, Wednesday and Saturday ten to two"),
            ("the Sun is out Jan-Mar", "the Sun is out January to March"),
            ("2026-03-04 09:05", "March fourth twenty twenty-six at nine oh five"),
            (
                "2026-03-04T09:05:00.250+05:30",
                "March fourth twenty twenty-six at nine oh five U-T-C plus five thirty",
            ),
        ]);
    }

    #[test]
    fn times_are_read_from_the_clock() {
        assert_read(&[
            ("7:05", "seven oh five"),
            ("7:00", "seven o'clock"),
            ("18:00", "eighteen hundred"),
            ("7:30 p.m. today", "seven thirty P-M today"),
            ("9am-5pm", "nine eigh-M to five P-M"),
            ("9:00–10:15", "nine o'clock to ten fifteen"),
            ("1:02:03", "one oh two and three seconds"),
            ("wait 30s", "wait thirty seconds"),
            ("5 amps", "five amps"),
        ]);
    }
}
