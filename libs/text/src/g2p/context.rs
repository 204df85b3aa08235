//! A term's neighbours within its clause, and the part of speech that they suggest.

use super::Token;
use super::pronouncer::is_capitals;
use crate::language::{Language, Role, is_listed};

/// How many words to each side are looked at.
const REACH: usize = 8;

pub const BE: &str = "am is are was were be been being isn't aren't wasn't weren't i'm you're we're they're it's \
    that's he's she's what's";
pub const DETERMINERS: &str = "a an the my your his her its our their no any some each every another whose";
pub const MODALS: &str = "can could will would shall should may might must cannot can't couldn't won't wouldn't \
    shouldn't mustn't don't doesn't didn't do does did i'll you'll we'll they'll he'll she'll it'll i'd you'd we'd \
    they'd please let's to";
const LINKING: &str = "seem seems seemed feel feels felt stay stays stayed get gets got getting look looks remain \
    remains keep kept go goes going went come came";
const DEGREES: &str = "very too so quite pretty how fairly extremely rather more most less";
const ADVERBS: &str =
    "not also just never always still often then now ever even already all both first sometimes";
const SUBJECTS: &str = "i you we they he she who";
const OBJECTS: &str = "a an the my your his her its our their this these those it me him them us any some yourself \
    everything anything something";
const PREPOSITIONS: &str = "of per as than over around";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Verb,
    /// A noun, or an adjective before one.
    Nominal,
    /// An adjective after a verb or an adverb of degree.
    Predicate,
    Unclear,
}

pub struct Context<'a> {
    tokens: &'a [Token],
    index: usize,
}

impl<'a> Context<'a> {
    pub fn new(tokens: &'a [Token], index: usize) -> Self {
        Self { tokens, index }
    }

    fn clause(tokens: impl Iterator<Item = &'a Token>) -> impl Iterator<Item = &'a str> {
        let near = tokens.take(REACH).take_while(|token| !token.is_pause());
        near.filter(|token| token.is_term()).map(|token| token.text.as_str())
    }

    /// The nearest first.
    pub fn before(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        Self::clause(self.tokens[..self.index].iter().rev())
    }

    pub fn after(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        Self::clause(self.tokens[self.index + 1..].iter())
    }

    /// The words before, the nearest first, without adverbs.
    pub fn leading(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let is_adverb =
            |word: &str| word.len() > 4 && word.ends_with("ly") && !is_listed("family Emily Kelly", word);
        self.before().filter(move |word| !is_listed(ADVERBS, word) && !is_adverb(word))
    }

    pub fn follows(&self, list: &str) -> bool {
        self.leading().next().is_some_and(|word| is_listed(list, word))
    }

    pub fn precedes(&self, list: &str) -> bool {
        self.after().next().is_some_and(|word| is_listed(list, word))
    }

    pub fn is_near(&self, list: &str) -> bool {
        self.before().chain(self.after()).any(|word| is_listed(list, word))
    }

    pub fn precedes_object(&self) -> bool {
        self.precedes(OBJECTS)
    }

    pub fn precedes_content(&self) -> bool {
        self.after().next().is_some_and(|word| Language::English.role(word) == Role::Content)
    }

    pub fn is_last(&self) -> bool {
        self.after().next().is_none()
    }

    pub fn opens_sentence(&self) -> bool {
        let nearest =
            self.tokens[..self.index].iter().rev().find(|token| token.is_term() || token.is_pause());
        nearest.is_none_or(|token| token.text.starts_with(['.', '!', '?', ':']))
    }

    pub fn is_among_capitals(&self) -> bool {
        self.before().take(1).chain(self.after().take(1)).any(|word| is_capitals(word) && word.len() > 2)
    }

    pub fn part_of_speech(&self) -> Part {
        let has_s = ends_in_s(&self.tokens[self.index].text);
        let mut leading = self.leading();
        let (last, earlier) = (leading.next().unwrap_or(""), leading.next().unwrap_or(""));
        let is_subject = self.precedes("of is are was were has have will would can should");
        let is_possessive = last.ends_with("'s") && !is_listed(BE, last) && !is_listed(MODALS, last);
        if self.follows(DETERMINERS) && !(last == "her" && self.precedes_object()) || is_possessive {
            Part::Nominal
        } else if self.follows(DEGREES) && !self.precedes_object()
            || self.follows(BE)
            || self.follows(LINKING) && !self.precedes_object()
            || self.follows("i you we they he she it")
                && (is_listed(BE, earlier) || is_listed(LINKING, earlier))
        {
            Part::Predicate
        } else if self.follows(MODALS) && !(has_s && last == "to")
            || self.follows(SUBJECTS)
            || self.follows("this that it which") && has_s
        {
            Part::Verb
        } else if self.follows("this that these those which what") && !self.precedes_object()
            || self.follows(PREPOSITIONS)
            || Language::English.role(last) == Role::Preposition
            || is_subject
        {
            Part::Nominal
        } else if self.precedes_object()
            || self.follows("me us him them people children")
            || !has_s && ends_in_s(last) && Language::English.role(last) == Role::Content
        {
            Part::Verb
        } else {
            Part::Unclear
        }
    }
}

/// As a plural or a verb's third person does.
fn ends_in_s(word: &str) -> bool {
    word.ends_with('s') && !["ss", "us", "is"].iter().any(|ending| word.ends_with(ending))
}
