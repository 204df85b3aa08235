//! Whether a turn is in the middle of a number, a spelling or an address.
//!
//! Each group of a dictation sounds finished, and a recogniser ends it with a full stop. So this goes by what is
//! being dictated, as the question or the caller names it, and by whether all of that has come.

use super::is_in;
use super::question::Question;
use crate::turn_taking::words::{normalize, words_of};

const DIGITS: [&str; 10] = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"];
const TWO_DIGITS: &str = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen";
const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";
/// What a recogniser may write for a digit. They count only beside a real one.
const SOUND_ALIKES: &str = "oh o to too for won ate double triple";
const PHONE: &str = "phone telephone mobile cell callback reach fax";
const CODES: &str = "number code pin reference id account digits";
/// With no other cue, a number after any other word is a date, a time or an amount.
const BEFORE_A_NUMBER: &str = "is it's that's um uh yes yeah sure okay so";
const SPELLING: &str = "spell spelled spelt spelling";
const BEFORE_A_LETTER: &str = "that's it's is spelled spelt";
const DOMAINS: &str = "com org net edu gov io info uk de fr nl es eu ca au";
const STREETS: &str = "street st road rd avenue ave lane boulevard";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dictation {
    /// More may follow.
    Open,
    Complete,
}

use Dictation::{Complete, Open};

pub fn dictation(transcript: &str, question: &Question) -> Option<Dictation> {
    let words: Vec<_> = words_of(transcript).map(normalize).collect();
    let turn =
        Turn { text: transcript.trim_end().trim_end_matches(['.', ',', '!', '?']), words: &words, question };
    turn.email().or_else(|| turn.address()).or_else(|| turn.spelling()).or_else(|| turn.number())
}

struct Turn<'a> {
    /// Without its last punctuation.
    text: &'a str,
    words: &'a [String],
    question: &'a Question,
}

impl Turn<'_> {
    fn says(&self, list: &str) -> bool {
        self.words.iter().any(|word| is_in(list, word))
    }

    /// Whether the question or the caller uses one of these words.
    fn is_about(&self, list: &str) -> bool {
        self.question.mentions(list) || self.says(list)
    }

    fn ends_with(&self, list: &str) -> bool {
        self.words.last().is_some_and(|word| is_in(list, word))
    }

    fn email(&self) -> Option<Dictation> {
        let is_dotted = |word: &str| {
            let after_dot =
                word.trim_end_matches(|c: char| !c.is_alphanumeric()).split_once('.').map(|(_, rest)| rest);
            after_dot.is_some_and(|rest| rest.starts_with(char::is_alphabetic) && rest.len() > 1)
        };
        let spoken_marks =
            self.words.windows(2).any(|pair| pair[0] != "the" && is_in("dot underscore", &pair[1]));
        let is_asked = self.question.mentions("email mail")
            && self.question.mentions("what what's spell give tell address");
        let is_email = spoken_marks
            || self.text.contains('@')
            || self.text.split(' ').any(is_dotted)
            || (is_asked && !self.says("no don't"));
        let is_domain = |pair: &[String]| {
            is_in(DOMAINS, &pair[1])
                && (pair[0] == "dot" || self.text.to_lowercase().contains(&pair.join(".")))
        };
        match self.words.windows(2).rev().position(is_domain).filter(|_| is_email) {
            Some(0) => Some(Complete),
            // The turn has moved on.
            Some(_) => None,
            None => is_email.then_some(Open),
        }
    }

    fn address(&self) -> Option<Dictation> {
        let first_number = self.words.iter().position(|word| has_digit(word))?;
        let ends_in_street = self.ends_with(STREETS) && self.words.len() - first_number <= 4;
        if !(self.question.mentions("address") || self.says("address") || ends_in_street) {
            return None;
        }
        // The ZIP code, or the second half of a British or Canadian postcode.
        let last = self.words.last().filter(|_| first_number + 2 < self.words.len());
        let is_postcode = |word: &String| match word.as_bytes() {
            [b'0'..=b'9', b'a'..=b'z', _] => !is_in("st nd rd th", &word[1..]),
            digits => digits.len() == 5 && digits.iter().all(u8::is_ascii_digit),
        };
        Some(if last.is_some_and(is_postcode) { Complete } else { Open })
    }

    fn spelling(&self) -> Option<Dictation> {
        let is_letter = |word: &String| word.len() == 1 && word.starts_with(char::is_alphabetic);
        let letters = self.words.iter().rev().take_while(|word| is_letter(word)).count();
        let (before, letters) = self.words.split_at(self.words.len() - letters);
        if letters.len() > 2 && before.contains(&letters.concat()) {
            return Some(Complete);
        }
        // A recogniser writes some letters as words, and joins others, as in "KOW".
        let is_no_word = |word: &String| is_letter(word) && !is_in("a i m", word);
        let has_late_letter = self.words.iter().rev().take(3).any(is_no_word);
        let ends_in_capitals = words_of(self.text).last()?.chars().all(char::is_uppercase);
        let is_announced =
            self.words.windows(2).any(|pair| is_in(BEFORE_A_LETTER, &pair[0]) && is_no_word(&pair[1]));
        let has_example =
            self.words.windows(3).rev().take(2).any(|w| is_letter(&w[0]) && w[1..] == ["as", "in"]);
        let is_spelling = is_announced
            || self.is_about(SPELLING)
            || self.words.iter().filter(|w| is_no_word(w)).count() > 2;
        // Two letters after other words are an abbreviation, as in "9 a.m."
        let is_run = letters.len() > 2 || (letters.len() == 2 && before.is_empty());
        (is_run || has_example || (is_spelling && (has_late_letter || ends_in_capitals))).then_some(Open)
    }

    fn number(&self) -> Option<Dictation> {
        let is_part = |word: &&String| digits_in(word, None).is_some() || is_in(SOUND_ALIKES, word);
        let mut start = self.words.len() - self.words.iter().rev().take_while(is_part).count();
        // After other words, "for" and "to" are what they seem.
        start += usize::from(start > 0 && self.words.get(start).is_some_and(|word| is_in("for to", word)));
        let (before, parts) = self.words.split_at(start);
        let written = self.text.rsplit(' ').next().unwrap_or_default();
        if !parts.iter().any(|word| digits_in(word, None).is_some())
            || written.contains([':', '$', '£', '€', '%'])
        {
            return None;
        }
        let next = |index: usize| parts.get(index + 1).map(String::as_str);
        let count = |(index, word): (usize, &String)| {
            digits_in(word, next(index)).unwrap_or(1 + usize::from(word == "triple"))
        };
        let digits: usize = parts.iter().enumerate().map(count).sum();
        let is_spoken_amount =
            parts.iter().any(|word| is_in(TENS, word) || word == "000") && parts.len() <= 3;
        let stands_alone = parts.len() > 2 || before.last().is_none_or(|word| is_in(BEFORE_A_NUMBER, word));
        let is_cued = self.is_about(CODES);
        match (self.expected_digits(&parts[0]), digits) {
            (Some(expected), _) => Some(if digits < expected { Open } else { Complete }),
            (None, 10) if is_in("0 zero oh o", &parts[0]) || parts[0].starts_with('0') => None,
            (None, 10 | 11 | 16) => Some(Complete),
            (None, 1 | 2) => {
                (is_cued || (parts.len() == 2 && stands_alone && !is_spoken_amount)).then_some(Open)
            }
            (None, _) => (is_cued || (stands_alone && !is_spoken_amount)).then_some(Open),
        }
    }

    /// `first` is the number's first part. A telephone number that opens with a trunk prefix has eleven digits.
    fn expected_digits(&self, first: &str) -> Option<usize> {
        let stated =
            [self.words, &self.question.0].into_iter().flat_map(|words| words.windows(2)).find_map(|pair| {
                let count = DIGITS.iter().position(|name| *name == pair[0]).or_else(|| pair[0].parse().ok());
                count.filter(|_| is_in("digit digits", &pair[1]))
            });
        let has_prefix = first.starts_with('0') || is_in("zero oh o", first) || self.text.contains('+');
        stated.or(match () {
            _ if self.is_about("zip") => Some(5),
            _ if self.is_about("card") && self.is_about("number") => Some(16),
            _ if self.is_about(PHONE) && self.is_about("number") => Some(10 + usize::from(has_prefix)),
            _ => None,
        })
    }
}

fn has_digit(word: &str) -> bool {
    word.contains(|c: char| c.is_ascii_digit())
}

/// How many digits a word stands for, if it is a number. "Twenty" is one digit before "five", and otherwise two.
fn digits_in(word: &str, next: Option<&str>) -> Option<usize> {
    match () {
        _ if word.bytes().all(|byte| byte.is_ascii_digit()) => Some(word.len()),
        _ if DIGITS.contains(&word) => Some(1),
        _ if is_in(TENS, word) && next.is_some_and(|next| DIGITS[1..].contains(&next)) => Some(1),
        _ => (is_in(TENS, word) || is_in(TWO_DIGITS, word)).then_some(2),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dictation_is_open_until_it_has_all_its_parts() {
        let (phone, pin) = ("What is your phone number?", "Please say your four-digit PIN.");
        let cases = [
            ("", "My number is 415.", Some(Open)),
            ("", "Four, one, five. Five, five, five.", Some(Open)),
            ("", "For 15.", Some(Open)),
            ("", "It's 415-555-0132.", Some(Complete)),
            ("", "Four one five, triple five, oh one thirty-two.", Some(Complete)),
            (phone, "Four.", Some(Open)),
            (phone, "020 7946 095", Some(Open)),
            (phone, "020 7946 0958", Some(Complete)),
            (pin, "It's 47.", Some(Open)),
            (pin, "4712.", Some(Complete)),
            ("What is the card number?", "4111 1111 111", Some(Open)),
            ("", "That's K.", Some(Open)),
            ("", "That's K. Oh.", Some(Open)),
            ("", "It's j.kowalski.", Some(Open)),
            ("What's your email?", "It's info.", Some(Open)),
            ("", "K-O-W.", Some(Open)),
            ("", "K as in kilo.", Some(Open)),
            ("Could you spell that?", "KOW", Some(Open)),
            ("", "It's Ada, A-D-A.", Some(Complete)),
            ("", "It's J dot Kowalski.", Some(Open)),
            ("What's your email?", "J. Kowalski at example.", Some(Open)),
            ("", "It's j.kowalski at example.com.", Some(Complete)),
            ("", "I live at 12 Mill Lane.", Some(Open)),
            ("What is your address?", "12 Mill Lane, Springfield.", Some(Open)),
            ("What is your address?", "12 Mill Lane, Springfield, 62704.", Some(Complete)),
            ("What is your address?", "12 Mill Lane, Leeds, LS1 4AB.", Some(Complete)),
        ];
        for (reply, transcript, expected) in cases {
            assert_eq!(dictation(transcript, &Question::in_reply(reply)), expected, "{reply} {transcript}");
        }
    }

    #[test]
    fn ordinary_numbers_and_letters_are_no_dictation() {
        let transcripts = [
            "",
            "Two.",
            "A table for four.",
            "At 9:30.",
            "At 9 a.m.",
            "It was $250.",
            "I moved in 2019.",
            "I want to.",
            "It is a",
            "So am I.",
            "Send me an email.",
            "March 3, 1985.",
            "Seven thirty.",
            "Twenty-five.",
            "It's 1,000.",
            "What is 12 times 144?",
            "At 9 a.m., please.",
            "Six on the dot.",
            "My email is not working.",
            "It's a 20 minute drive.",
            "I live in the U.K.",
            "Über 日本 é",
        ];
        for transcript in transcripts {
            assert_eq!(dictation(transcript, &Question::in_reply("When?")), None, "{transcript}");
        }
    }
}
