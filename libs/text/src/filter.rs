//! The steps that every voice needs, in any language: markup goes, then the operator's pronunciations are
//! applied, then codes are spelled out.

use std::collections::VecDeque;

use anyhow::Result;

use super::codes;
use super::markup::{Audible, Stripper};
use super::pronunciations::Pronunciations;
use super::rewriter::Rewriter;
use super::scripts::Scripts;

/// Filters one reply as it streams. A model that reads figures and abbreviations by itself needs no more.
pub struct SpeechFilter {
    pub(crate) scripts: Scripts,
    pronunciations: Pronunciations,
    stripper: Stripper,
    pronouncer: Rewriter,
    speller: Rewriter,
    ready: VecDeque<Audible>,
    unread_script: Option<&'static str>,
}

impl SpeechFilter {
    /// `languages` are those that the voice speaks, as ISO 639 codes or espeak voices.
    pub fn new(languages: &[&str], pronunciations: Pronunciations) -> Self {
        Self::start(Scripts::of_languages(languages), pronunciations)
    }

    fn start(scripts: Scripts, pronunciations: Pronunciations) -> Self {
        Self {
            scripts,
            pronunciations,
            stripper: Stripper::default(),
            pronouncer: Rewriter::default(),
            speller: Rewriter::default(),
            ready: VecDeque::new(),
            unread_script: None,
        }
    }

    /// A filter with the same settings, for another reply.
    pub(crate) fn fresh(&self) -> Self {
        Self::start(self.scripts, self.pronunciations.clone())
    }

    /// Takes the next character, or nothing at the end, and gives the text that is now known to be spoken.
    pub fn sift(&mut self, written: Option<char>) -> String {
        self.push(written);
        let text: String = self.ready.drain(..).map(|audible| audible.character).collect();
        self.scripts.readable_part(&codes::render(&text))
    }

    /// Fails if the voice would leave out more of `text` than a name, because of its script.
    pub fn check_script(&self, text: &str) -> Result<()> {
        // Markup and pronunciations may account for the foreign text.
        self.scripts.check(text).or_else(|_| self.scripts.check(&self.fresh().whole(text)))
    }

    /// The name of the first script that the reply has had and the voice cannot read.
    pub fn unread_script(&self) -> Option<&'static str> {
        self.unread_script
    }

    /// All of `text` at once, with codes still marked and every script still there.
    pub(crate) fn whole(mut self, text: &str) -> String {
        text.chars().map(Some).chain([None]).for_each(|written| self.push(written));
        self.ready.iter().map(|audible| audible.character).collect()
    }

    pub(crate) fn push(&mut self, written: Option<char>) {
        match written {
            Some(character) => self.stripper.push(character),
            None => self.stripper.close(),
        }
        let end = || written.is_none().then_some(None);
        let stripped = std::iter::from_fn(|| self.stripper.next_audible()).map(Some).chain(end());
        let pronounced =
            stripped.flat_map(|next| self.pronouncer.push(next, |window| self.pronunciations.edit(window)));
        let spelled = pronounced.map(Some).chain(end()).flat_map(|next| self.speller.push(next, codes::edit));
        let spelled: Vec<Audible> = spelled.collect();
        if self.unread_script.is_none() {
            let text: String = spelled.iter().map(|audible| audible.character).collect();
            self.unread_script = self.scripts.unreadable_in(&text);
        }
        self.ready.extend(spelled);
    }

    pub(crate) fn next_audible(&mut self) -> Option<Audible> {
        self.ready.pop_front()
    }

    /// How many bytes of the reply lie before anything that has yet to come out.
    pub(crate) fn position(&self) -> usize {
        let ready = self.ready.front().map(|audible| audible.origin);
        ready.or(self.speller.position()).or(self.pronouncer.position()).unwrap_or(self.stripper.position())
    }
}
