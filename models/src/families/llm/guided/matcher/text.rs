//! The words of a guided reply: where they give way to a call, and how markup is kept out of them.

use antiphon_actors::Failure;
use antiphon_actors::thinker::{FinishReason, ReplyDelta};
use llguidance::toktrie::SimpleVob;

use super::{Initiative, JsonConstraint, Phase, ReplyMatcher};
use crate::registry::families::llm::tool_prompt;
use crate::tool_markup::{Found, Markup};

/// How often one reply may take back markup before it is ended there.
const MAX_RETRIES: usize = 12;
/// With fewer left, a call that the server began might be cut off, and leave the reply empty.
const MIN_TOKENS_TO_SUGGEST: usize = 32;

impl ReplyMatcher {
    pub(super) fn read_text(
        &mut self,
        safe: &str,
        found: Option<Found>,
        delta: &mut ReplyDelta,
    ) -> Result<(), Failure> {
        let safe = if self.last_said.is_some() { safe } else { safe.trim_start() };
        if self.last_said.is_none() && !safe.is_empty() && self.call_grammar.is_some() {
            let has_plain_prompt = self.plain_prompt.is_some();
            let may_suggest =
                std::mem::take(&mut self.may_suggest) && self.tokens_left() >= MIN_TOKENS_TO_SUGGEST;
            let reviewer = self.reviewer.as_ref().filter(|_| may_suggest);
            if reviewer.is_some_and(|reviewer| reviewer.suggests_call(has_plain_prompt)) {
                self.initiative = Initiative::Server;
                self.markup.finish();
                self.draft.truncate(0);
                return self.restart_call(None, "", delta);
            }
            if has_plain_prompt {
                return self.answer_in_words(None, delta);
            }
        }
        delta.text += safe;
        self.last_said = safe.chars().next_back().or(self.last_said);
        match found {
            None => Ok(()),
            Some(Found { markup: Markup::Call(tool), text }) if self.call_grammar.is_some() => {
                self.restart_call(tool, &text, delta)
            }
            Some(Found { markup, text }) => {
                let has_answered = matches!(markup, Markup::Call(_))
                    && self.last_said.is_some_and(|last| ".!?".contains(last));
                self.retries += 1;
                if has_answered || self.retries > MAX_RETRIES {
                    delta.finish_reason = Some(FinishReason::Stop);
                } else {
                    let token = self.take_back(&text);
                    self.banned.extend(token);
                }
                Ok(())
            }
        }
    }

    /// A reply that would be nothing but a tool's name goes on instead.
    pub(super) fn read_end(&mut self, delta: &mut ReplyDelta) -> Result<(), Failure> {
        let (text, found) =
            if matches!(self.phase, Phase::Text) { self.markup.finish() } else { Default::default() };
        if found.is_some() && text.is_empty() && self.last_said.is_none() {
            self.draft.truncate(self.draft.len() - 1);
            return self.read_text("", found, delta);
        }
        (delta.text, delta.finish_reason) = (text, Some(FinishReason::Stop));
        Ok(())
    }

    /// Returns the token in which `text` began.
    pub(super) fn take_back(&mut self, text: &str) -> Option<u32> {
        self.draft.take_back(text.len() + std::mem::take(&mut self.undecoded).len())
    }

    /// Goes on with no call. The model is told to ask for the `missing` value, if there is one.
    pub(super) fn answer_in_words(
        &mut self,
        missing: Option<&str>,
        delta: &mut ReplyDelta,
    ) -> Result<(), Failure> {
        (self.phase, self.call_grammar) = (Phase::Text, None);
        self.undecoded.clear();
        self.markup.finish();
        if let Some(grammar) = self.text_grammar.take() {
            self.phase = Phase::Json(Box::new(JsonConstraint::new(grammar, self.tokens.clone())));
            return Ok(());
        }
        if self.last_said.take().is_some() {
            delta.text.push(' ');
        }
        self.must_ask = missing.is_some() && self.plain_prompt.is_some();
        match (self.plain_prompt.take().filter(|_| missing.is_none()), &self.user_turn) {
            (Some((tokens, instructions)), _) => self.draft.restart(tokens, instructions),
            // The model had wanted to speak all along.
            _ if self.initiative == Initiative::Server => {}
            (None, Some((before, after))) => {
                let note = self.draft.escape(&tool_prompt::instead_of_call(missing));
                self.draft.append_note(&format!("{before}{note}{after}"))?;
            }
            (None, None) => {}
        }
        self.message_start = self.draft.len();
        Ok(())
    }

    pub(super) fn question_starts(&self) -> SimpleVob {
        let trie = self.tokens.tok_trie();
        let mut allowed = trie.alloc_token_set();
        tool_prompt::QUESTION_WORDS
            .iter()
            .for_each(|word| allowed.allow_token(trie.prefix_token_id(word.as_bytes()).0));
        allowed
    }

    /// All tokens but those that are banned. A message that can be no call does not start with markup, or end at once.
    pub(super) fn allowed_in_text(&self, must_speak: bool) -> SimpleVob {
        let trie = self.tokens.tok_trie();
        let mut allowed = trie.alloc_token_set();
        for token in 0..trie.vocab_size() as u32 {
            let text =
                || str::from_utf8(trie.token(token)).ok().filter(|text| text.contains(['<', '{', '[', '`']));
            allowed
                .set(token as usize, !(must_speak && text().is_some_and(|text| self.markup.may_open(text))));
        }
        let ends = trie.eos_tokens().iter().filter(|_| must_speak);
        self.banned.iter().chain(ends).for_each(|&token| allowed.disallow_token(token));
        allowed
    }
}
