//! A reply's tokens as its matcher has them, and the rewrite that brings the Thinker's copy into line.

use antiphon_actors::Failure;
use antiphon_actors::thinker::{Rewrite, RewriteKind};
use llguidance::toktrie::TokEnv;

use crate::error::internal;
use crate::tokenizer::vocabulary::Vocabulary;

pub struct Draft {
    trie: TokEnv,
    vocabulary: Vocabulary,
    tokens: Vec<u32>,
    /// How many tokens the Thinker has, and how many of those still stand.
    known: usize,
    kept: usize,
    kind: RewriteKind,
    /// A prompt that is to replace the whole sequence.
    prompt: Vec<u32>,
}

impl Draft {
    pub fn new(trie: TokEnv, vocabulary: Vocabulary) -> Self {
        Self {
            trie,
            vocabulary,
            tokens: Vec::new(),
            known: 0,
            kept: 0,
            kind: RewriteKind::Reply,
            prompt: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    /// How many more tokens the reply may have, given how many it might when the last was sampled.
    pub fn tokens_left(&self, when_sampled: usize) -> usize {
        when_sampled.saturating_add(self.known).saturating_sub(self.tokens.len())
    }

    pub fn push_sampled(&mut self, token: u32) {
        self.tokens.push(token);
        (self.known, self.kept) = (self.tokens.len(), self.tokens.len());
    }

    pub fn append(&mut self, tokens: &[u32]) {
        self.tokens.extend(tokens);
    }

    /// Appends text in which control tokens are taken as such, and which is not part of the reply.
    pub fn append_note(&mut self, text: &str) -> Result<(), Failure> {
        self.tokens.extend(self.vocabulary.encode(text).map_err(internal)?);
        self.kind = RewriteKind::Note;
        Ok(())
    }

    /// Starts the reply again, after another prompt.
    pub fn restart(&mut self, prompt: Vec<u32>, instructions: usize) {
        self.truncate(0);
        (self.prompt, self.kind) = (prompt, RewriteKind::Prompt { instructions });
    }

    pub fn truncate(&mut self, len: usize) {
        self.tokens.truncate(len);
        self.kept = self.kept.min(len);
    }

    /// Takes back the last `bytes` of text, and returns the token in which they began. That token's earlier bytes
    /// are appended again, unless they are only white space.
    pub fn take_back(&mut self, bytes: usize) -> Option<u32> {
        let (mut taken, mut first) = (Vec::new(), None);
        while taken.len() < bytes {
            let token = *self.tokens.last()?;
            self.truncate(self.tokens.len() - 1);
            (taken, first) = ([self.bytes(token), taken].concat(), Some(token));
        }
        let before = &taken[..taken.len() - bytes];
        if !before.trim_ascii().is_empty() {
            self.append(&self.tokenize(before));
        }
        first
    }

    /// Tokens that spell `bytes`, as the model's tokenizer would cut them if it can.
    pub fn tokenize(&self, bytes: &[u8]) -> Vec<u32> {
        let text = str::from_utf8(bytes).ok().and_then(|text| self.vocabulary.encode(text).ok());
        // A tokenizer may add a space at the start, and a control token spells nothing.
        let spells = |tokens: &Vec<u32>| self.trie.tok_trie().decode_ext(tokens, false) == bytes;
        text.filter(spells).unwrap_or_else(|| self.trie.tok_trie().greedy_tokenize(bytes))
    }

    pub fn bytes(&self, token: u32) -> Vec<u8> {
        self.trie.tok_trie().decode_ext(&[token], false)
    }

    pub fn escape(&self, text: &str) -> String {
        self.vocabulary.escape(text)
    }

    pub fn take_rewrite(&mut self) -> Option<Rewrite> {
        let (discard, append) =
            (self.known - self.kept, [&std::mem::take(&mut self.prompt), &self.tokens[self.kept..]].concat());
        (self.known, self.kept) = (self.tokens.len(), self.tokens.len());
        let kind = std::mem::take(&mut self.kind);
        (discard > 0 || !append.is_empty()).then_some(Rewrite { discard, append, kind })
    }
}
