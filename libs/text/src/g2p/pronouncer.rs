//! How one term is said: as the lexicon has it, as built from what the lexicon has, letter by letter, or by a guess.

use super::context::Context;
use super::inflections::{self, Ending, inflect};
use super::lexicon::{self, Entry, Tag};
use super::sounds::{PRIMARY, demoted, stressed};
use super::{Accent, heteronyms, letter_to_sound, tokens};
use crate::abbreviations::MONTHS;
use crate::codes::is_word;
use crate::language::is_listed;

/// In capitals these are still words, though they are short or could be initials.
const EMPHASISED: &str =
    "add ah an as at be by do etc go he hi hm hmm if in is iso me my no of oh on or so to up we";
const PREFIXES: [(&str, &str); 9] = [
    ("un", "ˌʌn"),
    ("re", "ɹˌi"),
    ("pre", "pɹˌi"),
    ("mis", "mˌɪs"),
    ("dis", "dˌɪs"),
    ("sub", "sˌʌb"),
    ("non", "nˌɑn"),
    ("out", "ˌWt"),
    ("Mc", "mək"),
];
/// Shorter words are found by chance inside others.
const SHORTEST_PART: usize = 4;
/// No entry is longer, so a longer run of letters is not searched for parts.
const LONGEST_WORD: usize = 45;

pub struct Pronouncer<'a> {
    pub accent: Accent,
    pub context: Context<'a>,
}

impl Pronouncer<'_> {
    /// The sounds of each part of a term.
    pub fn term(&self, term: &str) -> Vec<String> {
        if !term.contains('-') {
            return self.word(term);
        }
        let is_spelling = tokens::is_spelling(term);
        match self.listed(term).filter(|_| !is_spelling) {
            Some(sounds) => vec![sounds],
            None => term.split('-').flat_map(|part| self.part(part, is_spelling)).collect(),
        }
    }

    fn part(&self, part: &str, is_spelling: bool) -> Vec<String> {
        match PREFIXES.iter().find(|(prefix, _)| prefix.eq_ignore_ascii_case(part)) {
            _ if part == "a" && !is_spelling => vec!["ə".to_owned()],
            Some((_, sounds)) if part.len() == 2 => vec![(*sounds).to_owned()],
            _ => self.word(part),
        }
    }

    fn word(&self, word: &str) -> Vec<String> {
        if word.contains('é') {
            return self.accented(word);
        }
        if word.len() > LONGEST_WORD {
            return vec![letter_to_sound::guess(self.accent, word)];
        }
        if word.len() == 1 {
            return vec![self.spelled(word)];
        }
        if is_capitals(word) {
            return vec![self.capitals(word)];
        }
        if let Some(initials) = word.strip_suffix('s').filter(|stem| stem.len() > 1 && is_capitals(stem)) {
            return vec![inflect(&self.capitals(initials), Ending::S, self.accent)];
        }
        if let Some(sounds) = self.known(word) {
            return vec![sounds];
        }
        if let Some((stem, ending)) = inflections::contraction(word) {
            let mut parts = self.word(stem);
            if let Some(last) = parts.last_mut() {
                *last = inflect(last, ending, self.accent);
            }
            return parts;
        }
        match case_change(word).filter(|_| !word.starts_with("Mc")) {
            Some(at) => [self.word(&word[..at]), self.word(&word[at..])].concat(),
            None => vec![self.unknown(word)],
        }
    }

    /// A final "é" is sounded, so "rosé" is not "rose".
    fn accented(&self, word: &str) -> Vec<String> {
        let plain = word.replace('é', "e");
        let Some(stem) = word.strip_suffix('é') else { return self.word(&plain) };
        let entries = lexicon::look_up(self.accent, &plain);
        let mut readings =
            entries.iter().flat_map(|entry| [Some(entry.usual()), entry.tagged(Tag::Noun)]).flatten();
        let listed = readings.find(|sounds| sounds.ends_with(['A', 'i'])).map(str::to_owned);
        vec![listed.unwrap_or_else(|| letter_to_sound::guess(self.accent, &(stem.replace('é', "e") + "ay")))]
    }

    /// Initials, an acronym, or a word that is shouted.
    fn capitals(&self, word: &str) -> String {
        let lower = word.to_ascii_lowercase();
        let entries = lexicon::look_up(self.accent, word);
        let is_plain_word = entries.iter().any(|entry| entry.word == lower);
        let is_shouted =
            is_listed(EMPHASISED, word) || self.context.is_among_capitals() && is_listed("it us who", word);
        let sounds = match entries.iter().find(|entry| entry.word == word) {
            Some(entry) if entry.tagged(Tag::Noun) != Some("") || is_shouted => {
                Some(entry.usual().to_owned())
            }
            Some(_) => None,
            None if is_shouted || word.len() > 3 || word.len() == 3 && is_plain_word => self.known(&lower),
            None => None,
        };
        let guessed = || (word.len() > 3 && is_word(word)).then(|| self.unknown(&lower));
        stressed(&sounds.or_else(guessed).unwrap_or_else(|| self.spelled(word)), PRIMARY)
    }

    /// The letters' names, with the stress on the last.
    fn spelled(&self, word: &str) -> String {
        let letters: Vec<String> = word.matches(char::is_alphabetic).map(str::to_ascii_uppercase).collect();
        let name = |(index, letter): (usize, &String)| {
            let entry =
                lexicon::look_up(self.accent, letter).into_iter().find(|entry| entry.word == *letter)?;
            Some(if index + 1 < letters.len() { demoted(entry.usual()) } else { entry.usual().to_owned() })
        };
        letters.iter().enumerate().filter_map(name).collect()
    }

    /// A listed word, or an inflection of one. A word in lower case is sooner a plural than a name.
    fn known(&self, word: &str) -> Option<String> {
        let entry = self.entry(word);
        let is_exact = |entry: &&Entry| entry.word == word || word.starts_with(char::is_uppercase);
        match entry.as_ref().filter(is_exact).filter(|entry| !is_capitals(&entry.word)) {
            Some(entry) => Some(self.reading(entry)),
            None => self.inflected(word).or_else(|| entry.map(|entry| self.reading(&entry))),
        }
    }

    fn listed(&self, word: &str) -> Option<String> {
        self.entry(word).map(|entry| self.reading(&entry))
    }

    fn reading(&self, entry: &Entry) -> String {
        heteronyms::reading(entry, &self.context).to_owned()
    }

    /// The entry whose case fits best. The capital that opens a sentence seldom marks a name.
    fn entry(&self, word: &str) -> Option<Entry> {
        let lower = word.to_ascii_lowercase();
        let is_name = !self.context.opens_sentence()
            || MONTHS.contains(&word)
            || word == "Polish" && !self.context.precedes_object();
        lexicon::look_up(self.accent, word).into_iter().min_by_key(|entry| match &entry.word {
            listed if listed == word && is_name => 0,
            listed if *listed == lower => 1,
            listed if !is_capitals(listed) => 2,
            _ => 3,
        })
    }

    fn inflected(&self, word: &str) -> Option<String> {
        inflections::stems(word).into_iter().find_map(|(stem, ending)| {
            let is_stem = |entry: &Entry| match ending {
                Ending::S => !is_capitals(&entry.word),
                _ => entry.word.starts_with(char::is_lowercase),
            };
            let entry = self.entry(&stem).filter(is_stem)?;
            let sounds = match ending {
                Ending::S => heteronyms::reading(&entry, &self.context),
                Ending::Ed | Ending::Ing => entry.tagged(Tag::Verb).unwrap_or(entry.usual()),
                Ending::Plain(_) => entry.tagged(Tag::Adjective).unwrap_or(entry.usual()),
            };
            Some(inflect(sounds, ending, self.accent))
        })
    }

    fn unknown(&self, word: &str) -> String {
        if let Some(sounds) =
            self.drawn_out(word).or_else(|| self.prefixed(word)).or_else(|| self.compound(word))
        {
            sounds
        } else if word.contains(|letter| "aeiouyAEIOUY".contains(letter)) {
            letter_to_sound::guess(self.accent, word)
        } else {
            self.spelled(word)
        }
    }

    /// "Sooo" and "goooood".
    fn drawn_out(&self, word: &str) -> Option<String> {
        let runs = || word.as_bytes().chunk_by(|a, b| a == b);
        runs().find(|run| run.len() > 2 && run.len() < word.len())?;
        [2, 1].into_iter().find_map(|kept| {
            let letters = runs().flat_map(|run| if run.len() > 2 { &run[..kept] } else { run });
            let entry = self.entry(&letters.map(|&letter| char::from(letter)).collect::<String>())?;
            entry.word.starts_with(char::is_lowercase).then(|| self.reading(&entry))
        })
    }

    fn prefixed(&self, word: &str) -> Option<String> {
        PREFIXES.iter().find_map(|(prefix, sounds)| {
            let rest = self.known(word.strip_prefix(prefix).filter(|rest| rest.len() >= SHORTEST_PART)?)?;
            Some(match self.accent {
                Accent::American => format!("{sounds}{rest}"),
                Accent::British => sounds.replace('ɑ', "ɒ").replace('i', "iː") + &rest,
            })
        })
    }

    /// Two plain words written as one, of which the first takes the stress.
    fn compound(&self, word: &str) -> Option<String> {
        let lower = word.to_ascii_lowercase();
        let plain =
            |part: &str| lexicon::look_up(self.accent, part).into_iter().find(|entry| entry.word == part);
        (SHORTEST_PART..=word.len().checked_sub(SHORTEST_PART)?).find_map(|at| {
            let (first, rest) = (plain(&lower[..at])?, &lower[at..]);
            let second = plain(rest).map(|entry| entry.usual().to_owned()).or_else(|| {
                let stem = plain(rest.strip_suffix('s').filter(|stem| stem.len() >= SHORTEST_PART)?)?;
                Some(inflect(stem.usual(), Ending::S, self.accent))
            })?;
            Some(stressed(first.usual(), PRIMARY) + &demoted(&second))
        })
    }
}

pub fn is_capitals(word: &str) -> bool {
    word.len() > 1 && word.bytes().all(|letter| letter.is_ascii_uppercase())
}

/// Where the second word of "PayPal" or "XMLParser" starts.
fn case_change(word: &str) -> Option<usize> {
    let letters = word.as_bytes();
    (1..letters.len()).find(|&at| {
        let opens_word =
            letters[at - 1].is_ascii_uppercase() && letters.get(at + 1).is_some_and(u8::is_ascii_lowercase);
        letters[at].is_ascii_uppercase() && (letters[at - 1].is_ascii_lowercase() || opens_word)
    })
}
