//! What a conversation offers in support of a value that is not from an enum.

use std::sync::LazyLock;

use antiphon_actors::thinker::{Message, Part, Role};
use antiphon_actors::turn_taking::QUESTION_MARKS;
use regex::Regex;

use super::mentions::spells;
use super::words::{Word, words};

/// English words that say nothing about a value, small talk included.
pub const FUNCTION_WORDS: &str = "a about afternoon again all also am an and any anything are as at be been bit but by bye can \
    could day did do does else evening fine for from get give go good goodbye got great had has have hello help \
    here hey hi how i id if ill im in is it its ive just know let lets like little lot lots make may me morning much \
    my need nice no not now of oh ok okay on or our perfect please really so some something sure thank thanks that thats the \
    their them then there these they this to too uh um up us very want wanna was we well were what whats when who will \
    with would yeah yes you your youre";
const CALENDAR_WORDS: &str = "today tonight tomorrow yesterday week weekend month monday tuesday wednesday thursday \
    friday saturday sunday january february march april june july august september october november december \
    noon midday midnight oclock hour hours days weeks minutes first third fifth sixth tenth st nd rd th";
/// Instructions hold the business's own numbers too. Only a sentence with one of these is about the caller.
const CALLER_WORDS: &str = "caller callers customer customers user users client clients";
/// Said aloud between the parts of an address or a code, and written as punctuation.
const SEPARATOR_WORDS: &str = "at dot dash hyphen underscore slash";
/// The most words of each message that are read, from its end.
const MAX_WORDS: usize = 2048;

static DATE_OR_TIME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?i)^[0-9]{1,4}[-/][0-9]{1,2}[-/][0-9]{1,4}\b|^[0-9]{4}-[0-9-]{5}T|^[0-9]{1,2}(:[0-9]{2}| ?[ap]m)",
    )
    .expect("the pattern is valid")
});

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Instructions,
    User,
    Assistant,
    ToolResult,
}

pub struct Passage {
    pub source: Source,
    pub words: Vec<Word>,
    /// How many tool calls came before it.
    pub calls_before: usize,
    pub ends_in_question: bool,
}

/// A conversation in words, in order. The instructions are one passage for each sentence.
pub struct Evidence {
    pub passages: Vec<Passage>,
    /// The name and the arguments of each tool call so far.
    pub calls: Vec<(String, String)>,
}

impl Evidence {
    /// Absent if the user's part is a recording or an image, whose content is unknown here.
    pub fn of(messages: &[Message]) -> Option<Self> {
        let (mut passages, mut calls) = (Vec::new(), Vec::new());
        for (role, part) in
            messages.iter().flat_map(|message| message.parts.iter().map(|part| (message.role, part)))
        {
            let (source, texts): (_, Vec<&str>) = match (part, role) {
                (Part::Media(_), _) => return None,
                (Part::ToolCall(call), _) => {
                    calls.push((call.name.clone(), call.arguments.clone()));
                    continue;
                }
                (Part::ToolResult(result), _) => (Source::ToolResult, vec![&result.output]),
                (Part::Text(text), Role::User) => (Source::User, vec![text]),
                (Part::Text(text), Role::Assistant) => (Source::Assistant, vec![text]),
                (Part::Text(text), Role::System) => {
                    (Source::Instructions, text.lines().flat_map(|line| line.split(". ")).collect())
                }
            };
            for text in texts {
                let (mut words, ends_in_question) = (words(text), text.trim_end().ends_with(QUESTION_MARKS));
                words.drain(..words.len().saturating_sub(MAX_WORDS));
                passages.push(Passage { source, words, calls_before: calls.len(), ends_in_question });
            }
        }
        Some(Self { passages, calls })
    }

    pub fn from(&self, source: Source) -> impl DoubleEndedIterator<Item = &Passage> {
        self.passages.iter().filter(move |passage| passage.source == source)
    }

    pub fn last(&self, source: Source) -> &[Word] {
        self.from(source).next_back().map_or(&[], |passage| &passage.words)
    }

    /// The passages in which a value of the property called `name` may be found.
    fn sources(&self, name: &str) -> impl Iterator<Item = &Passage> {
        let name = words(name);
        let is_about_caller = move |words: &[Word]| {
            let names = |part: &Word| words.iter().any(|word| word.is(part));
            words.iter().any(|word| word.is_in(CALLER_WORDS)) && name.iter().any(names)
                || name.len() > 1 && name.iter().all(names)
        };
        let passages = self.passages.iter();
        passages
            .filter(move |passage| passage.source != Source::Instructions || is_about_caller(&passage.words))
    }

    /// Whether the letters and digits of `value` were given, however they were spaced or said.
    pub fn has_verbatim(&self, name: &str, value: &str) -> bool {
        // A caller may give one number in several turns.
        let all_said: Vec<_> = self.from(Source::User).flat_map(|passage| passage.words.clone()).collect();
        has_code(&all_said, value)
            || self.sources(name).any(|it| it.source != Source::Assistant && has_code(&it.words, value))
    }

    /// Whether a tool returned `value`, or else someone has spoken of the property called `name`. Any other number
    /// of the user's is for something else.
    pub fn was_given_as(&self, name: &str, value: &str) -> bool {
        let subject = words(name).into_iter().next();
        let is_spoken_of =
            |source| self.last(source).iter().any(|word| subject.as_ref().is_some_and(|it| it.is(word)));
        let mut written =
            self.passages.iter().filter(|it| matches!(it.source, Source::ToolResult | Source::Instructions));
        is_spoken_of(Source::User)
            || is_spoken_of(Source::Assistant)
            || written.any(|it| has_code(&it.words, value))
    }

    /// Whether most of the words of `value` that carry meaning were used.
    pub fn has_most_of(&self, name: &str, value: &str) -> bool {
        let meaningful: Vec<_> =
            words(value).into_iter().filter(|word| !word.is_in(FUNCTION_WORDS)).collect();
        let is_used = |wanted: &&Word| {
            self.sources(name).flat_map(|passage| &passage.words).any(|word| word.resembles(wanted))
        };
        2 * meaningful.iter().filter(is_used).count() > meaningful.len()
    }

    pub fn has_number(&self, name: &str, number: f64) -> bool {
        self.sources(name).flat_map(|passage| &passage.words).any(|word| word.number() == Some(number.abs()))
            || self.has_verbatim(name, &number.to_string())
    }

    /// Whether `value` is a date or a time, and the user spoke of one that it could have been worked out from.
    pub fn has_time_for(&self, value: &str) -> bool {
        let hours: Vec<_> =
            words(value).iter().filter_map(Word::number).map(|number| number % 12.0).collect();
        // A recogniser may write half past six as "6.30" or as "630".
        let hour =
            |said: f64| if (100.0..2400.0).contains(&said) { said / 100.0 } else { said }.floor() % 12.0;
        let is_hour = |word: &Word| word.number().is_some_and(|said| hours.first() == Some(&hour(said)));
        let is_date = value.contains(['-', '/']);
        let mut said = self.from(Source::User).flat_map(|passage| &passage.words);
        DATE_OR_TIME.is_match(value)
            && said.any(|word| {
                is_hour(word)
                    || word.is_in(if is_date {
                        CALENDAR_WORDS
                    } else {
                        "noon midday midnight half quarter hour"
                    })
            })
    }

    /// The number that the user dictated, if `value` is that number miscopied. Pauses may have cut it into turns.
    pub fn dictated_like(&self, value: &str) -> Option<String> {
        let written: String = value.chars().filter(char::is_ascii_digit).collect();
        let is_close =
            |number: &String| number.len() >= 5 && 3 * strsim::levenshtein(number, &written) <= number.len();
        let turns = self
            .passages
            .chunk_by(|a, b| a.source == b.source)
            .filter(|turns| turns[0].source == Source::User);
        turns.rev().filter(|_| !value.contains(char::is_alphabetic)).find_map(|turns| {
            let said: Vec<_> = turns.iter().flat_map(|turn| &turn.words).collect();
            let runs = said.split(|word| word.number().is_none());
            runs.map(|run| run.iter().map(|word| &*word.text).collect()).find(is_close)
        })
    }

    /// The whole of a number that was given in several turns, if `value` has only some of them.
    pub fn completed(&self, value: &str) -> Option<String> {
        let written: String = value.chars().filter(char::is_ascii_digit).collect();
        let is_in_one_passage = self.passages.iter().any(|passage| has_code(&passage.words, value));
        self.dictated_like(value)
            .filter(|whole| !is_in_one_passage && *whole != written && whole.contains(&written))
    }

    /// Whether the user has used a word of this property's name.
    pub fn speaks_of(&self, name: &str) -> bool {
        let name: Vec<_> = words(name).into_iter().filter(|word| !word.is_in(FUNCTION_WORDS)).collect();
        let mut said = self.from(Source::User).flat_map(|passage| &passage.words);
        said.any(|word| name.iter().any(|part| part.resembles(word)))
    }
}

/// Whether `text` spells `code`. The lesser part of a long number is not a code of its own.
fn has_code(text: &[Word], code: &str) -> bool {
    let unseparated = |words: &[Word]| -> Vec<Word> {
        words.iter().filter(|word| !word.is_in(SEPARATOR_WORDS)).cloned().collect()
    };
    let (text, wanted) = (unseparated(text), unseparated(&words(code)));
    let wanted: String = wanted.into_iter().map(|word| word.text).collect();
    let digits = |words: &mut dyn Iterator<Item = &Word>| -> usize {
        words.take_while(|word| word.number().is_some()).map(|word| word.text.len()).sum()
    };
    (0..text.len()).any(|start| {
        spells(&text[start..], &wanted).is_some_and(|count| {
            digits(&mut text[..start].iter().rev()) + digits(&mut text[start + count..].iter())
                <= wanted.len()
                || wanted.contains(char::is_alphabetic)
        })
    })
}

pub fn is_small_talk(words: &[Word]) -> bool {
    words.iter().all(|word| word.is_in(FUNCTION_WORDS))
}
