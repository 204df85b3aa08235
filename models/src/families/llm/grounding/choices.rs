//! What the user said about one tool's enums.

use antiphon_actors::thinker::Tool;

use super::evidence::{Evidence, FUNCTION_WORDS, Source};
use super::intent::{ACTIONS, topic};
use super::mentions::{self, Likeness, Mention, NEGATIONS, is_corrected, may_be_refused};
use super::shape::Shape;
use super::words::{Word, touches_on, words};

/// The most recent messages of the user that are searched.
const MAX_MESSAGES: usize = 12;
/// Likewise for the words of each, which is over a minute of speech.
const MAX_WORDS: usize = 256;
/// Values that are everyday words, which are as often said of something else.
const EVERYDAY_VALUES: &str =
    "1 none other off out new old first last next back right left work home call card";

/// How callers of any business open a request, before they say what it is.
pub const OPENING_WORDS: &str = "arrange ask call calling come function looking minute moment out problem issue \
                             question second somebody someone sorry speak talk tell think tool trouble wait wondering";

struct Utterance<'a> {
    words: &'a [Word],
    mentions: Vec<Mention<'a>>,
    /// Whether the tool has not been called since.
    is_fresh: bool,
}

pub struct Choices<'a> {
    evidence: &'a Evidence,
    /// The values of all the tool's enums.
    values: Vec<&'a str>,
    topic: Vec<Word>,
    /// The latest first.
    utterances: Vec<Utterance<'a>>,
}

impl<'a> Choices<'a> {
    pub fn new(evidence: &'a Evidence, tool: &Tool, parameters: Shape<'a>) -> Self {
        let values = parameters.all_choices();
        let last_call = evidence.calls.iter().rposition(|(name, _)| *name == tool.name);
        let utterances = evidence.from(Source::User).rev().take(MAX_MESSAGES).map(|passage| {
            let (words, is_fresh) =
                (tail(&passage.words), last_call.is_none_or(|call| passage.calls_before > call));
            Utterance { words, mentions: mentions::find(words, &values), is_fresh }
        });
        Self { utterances: utterances.collect(), evidence, values, topic: topic(tool, parameters) }
    }

    /// Whether another of the tool's properties takes the same value, as `from` and `to` do. Only the model can
    /// tell which of them a mention is for.
    pub fn is_shared(&self, value: &str) -> bool {
        self.values.iter().filter(|other| **other == value).count() > 1
    }

    /// The values among `choices` that the user asked for and did not take back, in the latest message that has
    /// any, with how many messages ago that was.
    pub fn wanted(&self, choices: &[&str]) -> Option<(usize, Vec<&Mention<'a>>)> {
        let fresh = self.utterances.iter().take_while(|utterance| utterance.is_fresh);
        let (age, utterance) =
            fresh.enumerate().find(|(_, utterance)| utterance.of(choices).next().is_some())?;
        let whole: Vec<_> =
            utterance.of(choices).filter(|mention| mention.likeness == Likeness::Whole).collect();
        let is_taken_back = |mention: &Mention| {
            whole
                .iter()
                .any(|later| is_corrected(utterance.words, mention, later) && later.value != mention.value)
        };
        Some((
            age,
            utterance.of(choices).filter(|mention| !mention.is_negated && !is_taken_back(mention)).collect(),
        ))
    }

    /// The values among `choices` that the latest message asks for so plainly that the model need not agree.
    pub fn plainly_wanted(&self, choices: &[&str]) -> Vec<&'a str> {
        let is_plain = |mention: &&&Mention| {
            let is_everyday = |word: &Word| word.is_in(FUNCTION_WORDS) || word.is_in(EVERYDAY_VALUES);
            mention.likeness == Likeness::Whole
                && !words(mention.value).iter().all(is_everyday)
                && !self.is_shared(mention.value)
                && !may_be_refused(self.utterances[0].words, mention.words.start)
        };
        let Some((0, wanted)) = self.wanted(choices) else { return Vec::new() };
        let mut values: Vec<_> = wanted.iter().filter(is_plain).map(|mention| mention.value).collect();
        values.dedup();
        values
    }

    /// Whether the latest message adds to those before it, and so replaces none of their values.
    pub fn is_addition(&self) -> bool {
        let said = self.evidence.last(Source::User);
        said.iter().take(2).any(|word| word.is_in("and plus"))
            || said.iter().any(|word| word.is_in("also another too"))
    }

    /// Whether the latest message asks for several values of one enum, and so for several things.
    pub fn is_for_several(&self, shape: Shape) -> bool {
        shape.property_names().any(|name| self.plainly_wanted(&shape.property(name).choices()).len() > 1)
    }

    /// The user's latest mention of `value`, and whether the tool has not been called since.
    pub fn latest(&self, value: &str) -> Option<(&Mention<'a>, bool)> {
        self.utterances.iter().find_map(|utterance| {
            Some((utterance.mentions.iter().rfind(|mention| mention.value == value)?, utterance.is_fresh))
        })
    }

    /// Whether `value` is the only one of `choices` in the latest message of `source`, as in an offer to accept.
    pub fn is_offered(&self, source: Source, value: &str, choices: &[&str]) -> bool {
        let mentions = mentions::find(tail(self.evidence.last(source)), &self.values);
        let offered: Vec<_> = mentions
            .iter()
            .filter(|it| it.likeness == Likeness::Whole && choices.contains(&it.value))
            .collect();
        !offered.is_empty() && offered.iter().all(|mention| mention.value == value)
    }

    /// Whether the latest message has this word, and it is not merely about the tool.
    pub fn says(&self, word: &Word) -> bool {
        !self.topic.iter().any(|other| other.is(word))
            && self.evidence.last(Source::User).iter().any(|said| said.is(word))
    }

    /// Whether any of the latest `messages` since the last call speaks of the tool or names one of its values.
    pub fn is_spoken_of(&self, messages: usize) -> bool {
        self.utterances.iter().take(messages).filter(|utterance| utterance.is_fresh).any(
            |Utterance { words, mentions, .. }| {
                mentions.iter().any(|mention| mention.likeness == Likeness::Whole)
                    || touches_on(words, &self.topic)
            },
        )
    }

    /// Whether the user has, since the last call, said a word that is neither a value, nor about the tool, nor a
    /// function word. If not, they can have implied nothing.
    pub fn has_unexplained_word(&self) -> bool {
        self.utterances.iter().take_while(|utterance| utterance.is_fresh).any(
            |Utterance { words, mentions, .. }| {
                words.iter().enumerate().any(|(index, word)| {
                    ![FUNCTION_WORDS, OPENING_WORDS, ACTIONS, NEGATIONS].iter().any(|list| word.is_in(list))
                        && word.number().is_none()
                        && !mentions.iter().any(|mention| mention.words.contains(&index))
                        && !self.topic.iter().any(|other| other.resembles(word))
                })
            },
        )
    }
}

impl<'a> Utterance<'a> {
    fn of(&self, choices: &[&str]) -> impl Iterator<Item = &Mention<'a>> {
        self.mentions.iter().filter(|mention| choices.contains(&mention.value))
    }
}

fn tail(words: &[Word]) -> &[Word] {
    &words[words.len().saturating_sub(MAX_WORDS)..]
}
