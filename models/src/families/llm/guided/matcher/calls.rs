//! The calls of a guided reply: how each is opened, and then sent or taken back.

use antiphon_actors::Failure;
use antiphon_actors::thinker::{FinishReason, ReplyDelta};

use super::{Initiative, JsonConstraint, OpenCall, Phase, ReplyMatcher};
use crate::registry::families::llm::guided::review::Verdict;
use crate::registry::families::llm::tool_format::BEFORE_NAME;

impl ReplyMatcher {
    /// Puts the model's own form of a call's start in place of what it has `written`.
    pub(super) fn restart_call(
        &mut self,
        tool: Option<String>,
        written: &str,
        delta: &mut ReplyDelta,
    ) -> Result<(), Failure> {
        let opening = if self.calls > 0 { self.format.before_next_name() } else { self.format.before_name() };
        let start = match tool {
            Some(tool) => opening + &tool + self.format.after_name().trim_end(),
            // The tag is left to go on as the grammar allows, since it may open an empty list.
            None if self.calls == 0 && written.starts_with('<') => self.format.opening_tag().into(),
            None => opening,
        };
        self.take_back(written);
        let (position, tokens) = (self.draft.len(), self.draft.tokenize(start.as_bytes()));
        if tokens.len() >= self.tokens_left() {
            delta.finish_reason = Some(self.cut_off());
            return Ok(());
        }
        // The last token is sampled again, since a longer one may be the usual way to go on from it.
        let kept = if tokens.len() > 1 && !start.ends_with(BEFORE_NAME) {
            &tokens[..tokens.len() - 1]
        } else {
            &tokens[..]
        };
        self.draft.append(kept);
        self.open_call(&self.tokens.tok_trie().decode_str(kept), position, delta)
    }

    pub(super) fn open_call(
        &mut self,
        start: &str,
        position: usize,
        delta: &mut ReplyDelta,
    ) -> Result<(), Failure> {
        let grammar =
            self.call_grammar.clone().ok_or_else(|| Failure::Invalid("there are no tools to call".into()))?;
        let mut constraint = JsonConstraint::new(grammar, self.tokens.clone());
        let admitted = constraint.admit(start.as_bytes())?;
        self.phase = Phase::Call(Box::new(OpenCall::new(constraint, position)));
        self.read(admitted, 0.0, delta)
    }

    pub(super) fn read_call(
        &mut self,
        text: &str,
        log_probability: f32,
        delta: &mut ReplyDelta,
    ) -> Result<(), Failure> {
        let tokens_left = self.tokens_left();
        let Phase::Call(call) = &mut self.phase else { return Ok(()) };
        let was_named = call.name.is_some();
        let ends_list = call.push(text, log_probability, self.format).contains(']');
        // No call is better than one whose arguments the model had no tokens left to choose.
        if !was_named && call.name.is_some() && call.constraint.exceeds(tokens_left) {
            delta.finish_reason = Some(self.cut_off());
            return Ok(());
        }
        let fits = |name: &str, arguments: &str| {
            let text = format!("{BEFORE_NAME}{name}{}{arguments}}}", self.format.after_name());
            let grammar =
                self.call_grammar.clone().map(|grammar| JsonConstraint::new(grammar, self.tokens.clone()));
            grammar.is_some_and(|mut grammar| {
                grammar.admit(text.as_bytes()).is_ok_and(|bytes| bytes.len() == text.len())
            })
        };
        let verdict = match &mut self.reviewer {
            _ if call.is_empty_list() => Verdict::Drop,
            Some(reviewer) => reviewer.review(call, self.initiative, fits),
            None => Verdict::Send(std::mem::take(&mut call.deltas)),
        };
        let missing = match verdict {
            Verdict::Undecided => return Ok(()),
            Verdict::Send(deltas) => {
                delta.tool_calls.extend(deltas);
                if call.is_closed {
                    (self.calls, self.phase, self.initiative) =
                        (self.calls + 1, Phase::Between { tokens: 0 }, Initiative::Model);
                    delta.finish_reason =
                        (ends_list || self.calls == self.max_calls).then_some(FinishReason::Stop);
                }
                return Ok(());
            }
            _ if self.calls > 0 || self.initiative == Initiative::Client => {
                delta.finish_reason = Some(FinishReason::Stop);
                return Ok(());
            }
            Verdict::LookUp(tool) => {
                self.draft.truncate(call.start);
                return self.restart_call(Some(tool), "", delta);
            }
            Verdict::Ask(name) => Some(name),
            Verdict::Drop => None,
        };
        self.draft.truncate(call.start);
        self.answer_in_words(missing.as_deref(), delta)
    }

    /// Appends the tokens of a call that its grammar leaves no choice about, so that one step computes them all.
    pub(super) fn jump_forward(&mut self, delta: &mut ReplyDelta) -> Result<(), Failure> {
        let tokens_left = self.tokens_left();
        let Phase::Call(call) = &mut self.phase else { return Ok(()) };
        let draft = &self.draft;
        for token in call.constraint.forced_tokens(tokens_left, |bytes| draft.tokenize(bytes))? {
            let Phase::Call(call) = &mut self.phase else { break };
            call.constraint.take(token)?;
            self.draft.append(&[token]);
            self.read(&self.draft.bytes(token), 0.0, delta)?;
            if delta.finish_reason.is_some() {
                break;
            }
        }
        Ok(())
    }
}
