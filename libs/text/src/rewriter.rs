//! Applies a rule to streamed text, holding back only what the rule cannot decide yet.
//!
//! The rule is asked again after every character, so the result cannot depend on how the text was split.

use super::markup::Audible;

const MAX_HELD_BYTES: usize = 160;
/// About two sentences.
const CONTEXT_BYTES: usize = 400;

/// What a rule sees.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    /// The end of the output so far.
    pub before: &'a str,
    /// Input that is not decided yet. Never empty.
    pub text: &'a str,
    /// No more will be shown, so the rule must decide.
    pub is_all: bool,
}

/// What becomes of the first bytes of a window's text, of which there must be at least one.
pub enum Edit {
    Keep(usize),
    Replace(usize, String),
}

#[derive(Default)]
pub struct Rewriter {
    before: String,
    held: String,
    /// For each byte of `held`, the offset in the reply that it came from.
    origins: Vec<usize>,
}

impl Rewriter {
    /// Takes the next character, or nothing at the end. The rule answers `None` to see more.
    pub fn push(&mut self, next: Option<Audible>, rule: impl Fn(Window) -> Option<Edit>) -> Vec<Audible> {
        let is_closed = next.is_none();
        if let Some(Audible { character, origin }) = next {
            self.held.push(character);
            self.origins.resize(self.held.len(), origin);
        }
        let mut output = Vec::new();
        while !self.held.is_empty() {
            let is_all = is_closed || self.held.len() >= MAX_HELD_BYTES;
            let (bytes, text, is_kept) = match rule(Window { before: &self.before, text: &self.held, is_all })
            {
                Some(Edit::Keep(bytes)) => (bytes, self.held[..bytes].to_owned(), true),
                Some(Edit::Replace(bytes, text)) => (bytes, text, false),
                None => break,
            };
            output.extend(text.char_indices().map(|(offset, character)| Audible {
                character,
                origin: self.origins[if is_kept { offset } else { 0 }],
            }));
            self.held.drain(..bytes);
            self.origins.drain(..bytes);
            self.before += &text;
            self.before
                .drain(..self.before.floor_char_boundary(self.before.len().saturating_sub(CONTEXT_BYTES)));
        }
        output
    }

    /// The offset in the reply of the first character that is held.
    pub fn position(&self) -> Option<usize> {
        self.origins.first().copied()
    }
}
