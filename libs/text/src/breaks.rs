//! Where a phrase ends. These are pure functions of the text so far, already free of markup.
//!
//! The first phrase of a reply is cut early because the caller is waiting for it. Later ones are made while
//! audio plays, so they wait for a whole clause, which the voice reads with better intonation.

use super::abbreviations::{bare, month, stop_ends_sentence};
use super::language::{Language, Role};

const FIRST_PHRASE_WORDS: usize = 8;
const WORDS_BEFORE_CONJUNCTION: usize = 4;
const WORDS_BEFORE_PREPOSITION: usize = 5;
/// Anything shorter is a scrap, such as one item of a list.
const CLAUSE_WORDS: usize = 3;

/// Marks that need no space after them, or are never part of a word.
pub const SENTENCE_MARKS: &str = "!?。！？؟।۔";
const CLAUSE_MARKS: &str = ";；：؛";
const COMMAS: &str = ",，、،—";
const CLOSERS: &str = "\"'”’»)」』）";

pub fn is_pause_mark(c: char) -> bool {
    ".:…".contains(c) || [SENTENCE_MARKS, CLAUSE_MARKS, COMMAS].iter().any(|marks| marks.contains(c))
}

pub fn without_closers(text: &str) -> &str {
    text.trim_end_matches(|c| CLOSERS.contains(c))
}

pub struct Word<'a> {
    pub text: &'a str,
    /// Byte offset just past the word.
    pub end: usize,
    /// No more characters can join it.
    pub is_whole: bool,
}

/// Splits at spaces, and after the punctuation of scripts that use none.
pub fn words(text: &str) -> Vec<Word<'_>> {
    let ends_word = |c: char| c.is_whitespace() || !c.is_ascii() && is_pause_mark(c);
    let mut start = 0;
    let mut words = Vec::new();
    for run in text.split_inclusive(ends_word) {
        let text = run.trim_end();
        if !text.is_empty() {
            words.push(Word { text, end: start + text.len(), is_whole: run.ends_with(ends_word) });
        }
        start += run.len();
    }
    words
}

impl Word<'_> {
    pub fn mark(&self) -> Option<char> {
        without_closers(self.text).chars().next_back().filter(|c| is_pause_mark(*c))
    }

    fn ends_sentence(&self, next: Option<&Word>, language: Language) -> bool {
        let (next, next_is_whole) = next.map_or(("", false), |next| (next.text, next.is_whole));
        match self.mark() {
            Some('.') => self.is_whole && stop_ends_sentence(self.text, next, next_is_whole, language),
            mark => mark.is_some_and(|mark| SENTENCE_MARKS.contains(mark)),
        }
    }

    /// Length in words, taking two characters of Chinese or Japanese for one.
    fn weight(&self) -> usize {
        let unspaced = self.text.chars().filter(|c| ('\u{3040}'..='\u{9fff}').contains(c)).count();
        (unspaced / 2).max(1)
    }

    fn is_numeric(&self) -> bool {
        self.text.contains(char::is_numeric)
    }

    fn is_capitalised(&self) -> bool {
        bare(self.text).starts_with(char::is_uppercase)
    }

    /// Whether a comma after this word may yet prove to be inside a number or a date.
    fn may_continue(&self, next: Option<&Word>) -> bool {
        let is_figure = self.is_numeric() || month(bare(self.text)).is_some();
        is_figure
            && self.mark() == Some(',')
            && next.is_none_or(|next| next.text.starts_with(char::is_numeric))
    }

    /// Whether a pause after this unpunctuated word leaves names, figures and articles with their own.
    fn can_end_phrase(&self, next: &Word, language: Language) -> bool {
        let is_plain = self.text.ends_with(char::is_alphabetic) && next.text.starts_with(char::is_alphabetic);
        let inside_name = self.is_capitalised() && next.is_capitalised();
        is_plain && !inside_name && !self.is_numeric() && language.role(self.text) == Role::Content
    }
}

/// The byte offset at which the phrase that opens `text` ends, once that can be told.
pub fn phrase_end(text: &str, is_first: bool, language: Language) -> Option<usize> {
    let words = words(text);
    at_punctuation(&words, is_first, language)
        .or_else(|| line_end(text))
        .or_else(|| if is_first { early_break(&words, language) } else { None })
}

/// The same, for a voice that waits for the whole sentence.
pub fn sentence_end(text: &str, language: Language) -> Option<usize> {
    let words = words(text);
    let last =
        words.iter().enumerate().find(|&(index, word)| word.ends_sentence(words.get(index + 1), language));
    last.map(|(_, word)| word.end).or_else(|| line_end(text))
}

fn line_end(text: &str) -> Option<usize> {
    text.find('\n').map(|newline| newline + 1)
}

fn at_punctuation(words: &[Word], is_first: bool, language: Language) -> Option<usize> {
    let mut clause_words = 0;
    for (index, word) in words.iter().enumerate() {
        clause_words += word.weight();
        let Some(mark) = word.mark() else { continue };
        let after = &words[index + 1..];
        let next = after.first();
        let is_clause = clause_words >= CLAUSE_WORDS;
        let ends_phrase = match mark {
            _ if word.ends_sentence(next, language) => true,
            '.' => false,
            ':' | '…' => word.is_whole && (is_first || is_clause),
            _ if CLAUSE_MARKS.contains(mark) => is_first || is_clause,
            _ => !word.may_continue(next) && (is_first || is_clause && opens_with_clause(after)),
        };
        if ends_phrase {
            return Some(word.end);
        }
        if mark != '.' {
            clause_words = 0;
        }
    }
    None
}

fn opens_with_clause(words: &[Word]) -> bool {
    let mut length = 0;
    for word in words {
        length += word.weight();
        if length >= CLAUSE_WORDS {
            return true;
        }
        if word.mark().is_some() {
            break;
        }
    }
    false
}

/// The best end so far for a phrase that cannot wait for its clause to end.
pub fn hurried_end(text: &str, language: Language) -> Option<usize> {
    let mut words = words(text);
    words.pop_if(|last| !last.is_whole);
    best_gap(&words, CLAUSE_WORDS, language)
}

/// Takes the first good break; when none has come within the word limit, the best of those passed over.
fn early_break(words: &[Word], language: Language) -> Option<usize> {
    let whole = &words[..words.iter().take_while(|word| word.is_whole).count()];
    let good = gaps(whole, language).find(|gap| match gap.next_role {
        Role::Conjunction => gap.words_before >= WORDS_BEFORE_CONJUNCTION,
        Role::Preposition => gap.words_before >= WORDS_BEFORE_PREPOSITION,
        _ => false,
    });
    match good {
        Some(gap) => Some(gap.offset),
        None if whole.len() > FIRST_PHRASE_WORDS => best_gap(whole, CLAUSE_WORDS, language),
        None => None,
    }
}

/// A place between two words where a pause is allowed.
struct Gap {
    offset: usize,
    words_before: usize,
    next_role: Role,
}

fn gaps(words: &[Word], language: Language) -> impl Iterator<Item = Gap> {
    let pairs = words.windows(2).zip(1..).filter(move |(pair, _)| pair[0].can_end_phrase(&pair[1], language));
    pairs.map(move |(pair, words_before)| Gap {
        offset: pair[0].end,
        words_before,
        next_role: language.role(pair[1].text),
    })
}

/// The last gap of the best kind.
fn best_gap(words: &[Word], min_words: usize, language: Language) -> Option<usize> {
    let quality = |gap: &Gap| match gap.next_role {
        Role::Conjunction | Role::Preposition => 3,
        Role::WeakOpener => 2,
        Role::Leaning => 1,
        Role::Content => 0,
    };
    gaps(words, language)
        .filter(|gap| gap.words_before >= min_words)
        .max_by_key(quality)
        .map(|gap| gap.offset)
}

/// The least harmful end for a phrase that must not outgrow `text`. Never zero unless `text` is empty.
pub fn forced_end(text: &str, language: Language) -> usize {
    let words = words(text);
    let later_half = &words[words.len() / 2..];
    let last_gap_where = |is_fit: fn(&Word, &Word) -> bool| {
        later_half.windows(2).rev().find(|pair| is_fit(&pair[0], &pair[1])).map(|pair| pair[0].end)
    };
    last_gap_where(|word, next| word.mark().is_some_and(|mark| mark != '.') && !word.may_continue(Some(next)))
        .or_else(|| best_gap(later_half, 1, language))
        .or_else(|| last_gap_where(|word, _| word.mark().is_none()))
        .or_else(|| words.iter().rev().find(|word| word.is_whole).map(|word| word.end))
        .unwrap_or(text.len())
}

/// Whether a cut at `end` falls after a whole word, and parts no figure from its unit, its month or its year.
pub fn is_harmless_end(text: &str, end: usize) -> bool {
    let words = words(text);
    let Some(index) = words.iter().position(|word| word.end == end && word.is_whole) else { return false };
    let (word, next) = (&words[index], words.get(index + 1));
    match word.mark() {
        Some(_) => !word.may_continue(next),
        None => !word.is_numeric() && month(bare(word.text)).is_none(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each case marks the expected cut with `|` and ends at the character that decides it.
    fn assert_decided_at_last_char(cases: &[&str], is_first: bool) {
        for case in cases {
            let text = case.replace('|', "");
            for (length, _) in text.char_indices() {
                assert_eq!(
                    phrase_end(&text[..length], is_first, Language::English),
                    None,
                    "{case} at {length}"
                );
            }
            assert_eq!(phrase_end(&text, is_first, Language::English), case.find('|'), "{case}");
        }
    }

    #[test]
    fn the_first_phrase_ends_at_the_earliest_natural_break() {
        let cases = [
            "Sure,|",
            "Hello!|",
            "Yes.| ",
            "你好，|",
            "It costs 1,200,| w",
            "The sky looks blue| because ",
            "Paris is a large city| in ",
            "Photosynthesis is the process| that green plants use daily ",
            "Seven big brown dogs chased| the small grey cat ",
        ];
        assert_decided_at_last_char(&cases, true);
    }

    #[test]
    fn later_phrases_are_whole_clauses() {
        let cases = [
            "The sky looks blue because air scatters short waves more than long ones.| ",
            "When the rain stops,| we can g",
            "You will need eggs, milk, flour, and sugar.| ",
            "Thank you very much, John.| ",
            "He said \"stop.\"| ",
            "There are two ways:| ",
            "A heading\n|",
        ];
        assert_decided_at_last_char(&cases, false);
    }

    #[test]
    fn names_figures_and_dates_are_never_cut() {
        let cases = [
            "Dr. Lee paid $3.50.| ",
            "At 7:05 p.m. today.| ",
            "Fruit e.g. apples.| ",
            "J. R. R. Tolkien wrote.| ",
            "It was May 4, 1999.| ",
            "It was Jan. 4th, 1999.| ",
        ];
        assert_decided_at_last_char(&cases, true);
        assert_decided_at_last_char(&cases, false);
    }
}
