//! Abbreviations: how each is read in English, and whether a full stop ends its sentence.

use super::language::{Language, is_listed};

/// Where an abbreviation stands, which decides what its full stop can mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// Always followed by more of the sentence: "Dr.", "e.g.".
    Leading,
    /// An abbreviation only before a number, and perhaps a plain word elsewhere: "No.", "Mar.".
    BeforeNumber,
    /// Follows what it belongs to, so a capital after it opens a sentence: "etc.".
    Trailing,
    /// Like `Trailing`, but a day or a time zone may follow: "p.m.".
    AfterTime,
    /// May be followed by a name or by a new sentence: "St.", "U.S.", an initial.
    Anywhere,
}

const READINGS: &[(Position, &str)] = &[
    (
        Position::Leading,
        "Mr=Mister,Mrs=Missus,Ms=Miz,Dr=Doctor,Prof=Professor,Rev=Reverend,Hon=Honorable,Gov=Governor,\
         Sen=Senator,Rep=Representative,Pres=President,Gen=General,Col=Colonel,Capt=Captain,Lt=Lieutenant,\
         Sgt=Sergeant,Mt=Mount,Ft=Fort,Mme=Madame,e.g=for example,i.e=that is,vs=versus,cf=compare,\
         approx=approximately,incl=including,a.k.a=also known as",
    ),
    (
        Position::BeforeNumber,
        "no=number,fig=figure,vol=volume,ch=chapter,p=page,pp=pages,c=circa,ca=circa,ext=extension,\
         Sat=Saturday,Sun=Sunday",
    ),
    (Position::Trailing, "etc=et cetera,misc=miscellaneous"),
    (
        Position::Anywhere,
        "St=Street,Ave=Avenue,Rd=Road,Blvd=Boulevard,Ln=Lane,Apt=Apartment,Jr=Junior,Sr=Senior,\
         Inc=Incorporated,Ltd=Limited,Corp=Corporation,Co=Company,Bros=Brothers,Dept=Department,al=al,\
         Ph.D=P-H-D,Mon=Monday,Tue=Tuesday,Tues=Tuesday,Wed=Wednesday,Thu=Thursday,Thurs=Thursday,Fri=Friday",
    ),
];

const UNITS_WITH_A_STOP: &str = "ft oz lb lbs mi min hr hrs sec sq tsp tbsp";
const AFTER_TIMES: &str = "monday tuesday wednesday thursday friday saturday sunday eastern central pacific";
const LEADING_ABROAD: &str = "bzw ca ggf vgl nr hr fr sog inkl evtl mlle sr sra srta dra ud sig dott dhr";

/// Words that open sentences and are hardly ever names.
const SENTENCE_OPENERS: &str = "a an the it it's its this that that's these those there there's here i i'm \
    i'll you your we he she they his her their our my but and or so then however also if when what which how \
    why in on at for as is are do does please let let's";

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

/// The month that a capitalised name or its short form stands for.
pub fn month(name: &str) -> Option<&'static str> {
    MONTHS
        .into_iter()
        .find(|month| *month == name || (name.len() == 3 || name == "Sept") && month.starts_with(name))
}

/// Looks up an abbreviation written without its last full stop. One listed in lower case may also open a
/// sentence; one listed with a capital needs it, which keeps "rep." and "ms." ordinary words.
pub fn reading(written: &str) -> Option<(Position, &'static str)> {
    READINGS.iter().find_map(|(position, list)| {
        let (_, long) = list.split(',').filter_map(|entry| entry.split_once('=')).find(|(short, _)| {
            *short == written || short.starts_with(char::is_lowercase) && short.eq_ignore_ascii_case(written)
        })?;
        Some((*position, long))
    })
}

/// The word without the quotes and punctuation around it.
pub fn bare(word: &str) -> &str {
    word.trim_matches(|c: char| !c.is_alphanumeric())
}

/// Whether the full stop after `word` ends a sentence. `next` is as much of the following word as has
/// arrived; the answer stays no until that is enough to tell.
pub fn stop_ends_sentence(word: &str, next: &str, next_is_whole: bool, language: Language) -> bool {
    let next_letter = bare(next).chars().next();
    let next_is_capital = next_letter.is_some_and(char::is_uppercase);
    match position(bare(word), language) {
        None => true,
        Some(Position::Leading) => false,
        Some(Position::BeforeNumber) => next_letter.is_some_and(|letter| !letter.is_numeric()),
        Some(Position::Trailing) => next_is_capital,
        Some(Position::AfterTime) => {
            let is_zone_code = bare(next).len() > 1 && !next.contains(char::is_lowercase);
            next_is_whole && next_is_capital && !is_zone_code && !is_listed(AFTER_TIMES, bare(next))
        }
        Some(Position::Anywhere) => {
            next_is_whole
                && next_is_capital
                && !next.ends_with('.')
                && is_listed(SENTENCE_OPENERS, bare(next))
        }
    }
}

/// Whether `word` is an English abbreviation that belongs to the word after it, as "Mr." does.
pub fn is_title(word: &str) -> bool {
    let position = word.strip_suffix('.').and_then(|word| position(bare(word), Language::English));
    matches!(position, Some(Position::Leading))
}

fn position(word: &str, language: Language) -> Option<Position> {
    // The stop after a range such as "Mon.-Fri." is its last word's.
    let word = word.rsplit_once(".-").map_or(word, |(_, last)| last);
    // The hour in "7p.m." is no part of the abbreviation.
    let letters = word.trim_start_matches(|c: char| c.is_ascii_digit() || c == ':');
    let is_single_letter = |part: &str| part.chars().count() == 1 && part.chars().all(char::is_alphabetic);
    if language != Language::English {
        // Many languages write an ordinal as a number and a full stop.
        let may_be_ordinal = matches!(language, Language::German | Language::Other)
            && (1..=2).contains(&word.len())
            && letters.is_empty();
        if may_be_ordinal || word.split('.').all(is_single_letter) || is_listed(LEADING_ABROAD, word) {
            return Some(Position::Leading);
        }
    }
    if is_single_letter(word) && word.starts_with(char::is_uppercase) {
        Some(Position::Anywhere)
    } else if let Some((position, _)) = reading(word) {
        Some(position)
    } else if month(word).is_some_and(|month| month != word) {
        Some(Position::BeforeNumber)
    } else if is_listed("a.m p.m", letters) {
        Some(Position::AfterTime)
    } else if is_listed(UNITS_WITH_A_STOP, letters) {
        Some(Position::Trailing)
    } else {
        (letters.contains('.') && letters.split('.').all(is_single_letter)).then_some(Position::Anywhere)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_stop_ends_a_sentence_unless_it_belongs_to_its_word() {
        let cases = [
            ("home.", "", true),
            ("1999.", "", true),
            ("rep.", "", true),
            ("Dr.", "Who", false),
            ("(e.g.", "The", false),
            ("No.", "5", false),
            ("No.", "I", true),
            ("Jan.", "4", false),
            ("etc.", "and", false),
            ("etc.", "Cats", true),
            ("U.S.", "Army", false),
            ("U.S.", "It", true),
            ("J.", "A.", false),
            ("C.", "The", true),
            ("7p.m.", "today", false),
            ("p.m.", "EST", false),
            ("p.m.", "Everyone", true),
        ];
        for (word, next, ends) in cases {
            assert_eq!(stop_ends_sentence(word, next, true, Language::English), ends, "{word} {next}");
        }
    }
}
