//! Guided decoding: the grammar matcher for replies that may hold tool calls or that must fit a JSON schema.
//!
//! Free text has no token mask, and is only watched for the start of a call. From there a grammar constrains
//! the tokens until the arguments end. Then the model is free again, to start another call or to stop.
//! Throughout, `tokens_left` is how many more tokens the reply may have.

mod closing;
mod constraint;
mod expansion;
mod grammar;
mod markup;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use antiphon_actors::Failure;
use antiphon_actors::thinker::{
    FinishReason, GrammarMatcher, Message, ReplyDelta, TokenBitmask, ToolCallDelta, ToolChoice, Tools,
};
use llguidance::Matcher;
use llguidance::toktrie::{SimpleVob, TokEnv};

use self::closing::Nesting;
use self::constraint::JsonConstraint;
pub use self::grammar::GrammarCompiler;
use self::markup::MarkupFilter;
use super::tool_format::{BEFORE_NAME, ToolFormat};

const MAX_CALLS: usize = 16;
/// What may lie between two calls, besides tags and white space.
const SEPARATORS: [char; 3] = ['}', ';', ','];
const MAX_TOKENS_BETWEEN_CALLS: usize = 40;

enum Phase {
    Text,
    Json(JsonConstraint),
    Call(JsonConstraint, CallPart),
    Between { tokens: usize },
}

enum CallPart {
    /// All that comes before the arguments.
    Head(String),
    Arguments(Nesting),
}

pub struct ReplyMatcher {
    tokens: TokEnv,
    format: ToolFormat,
    /// The matcher in its state at the start of a tool call. Absent if no call may be made.
    call_grammar: Option<Matcher>,
    max_calls: usize,
    calls: usize,
    markup: MarkupFilter,
    phase: Phase,
    has_tokens: bool,
    has_text: bool,
    /// The first bytes of a character.
    undecoded: Vec<u8>,
}

/// Whether a reply needs guided decoding. A model that sees earlier tool calls may imitate them, even with no
/// tools to call.
pub fn is_needed(messages: &[Message], tools: &Tools, schema: Option<&str>) -> bool {
    schema.is_some()
        || !tools.shown().is_empty()
        || messages.iter().flat_map(Message::tool_calls).next().is_some()
}

impl ReplyMatcher {
    pub fn new(
        grammars: &GrammarCompiler,
        messages: &[Message],
        tools: &Tools,
        schema: Option<&str>,
    ) -> Result<Self, Failure> {
        let (format, tokens, shown) = (grammars.format, grammars.tokens(), tools.shown());
        let called = messages.iter().flat_map(Message::tool_calls).map(|call| &*call.name);
        let names: BTreeSet<_> = shown.iter().map(|tool| &*tool.name).chain(called).collect();
        let text_grammar = schema.map(|schema| grammars.text(schema)).transpose()?;
        let mut reply = Self {
            call_grammar: (!shown.is_empty()).then(|| grammars.call(shown)).transpose()?,
            max_calls: if tools.single_tool_call || matches!(tools.choice, ToolChoice::Named(_)) {
                1
            } else {
                MAX_CALLS
            },
            calls: 0,
            markup: MarkupFilter::new(format, names.into_iter()),
            phase: text_grammar
                .map_or(Phase::Text, |grammar| Phase::Json(JsonConstraint::new(grammar, tokens.clone()))),
            has_tokens: false,
            has_text: false,
            undecoded: Vec::new(),
            tokens,
            format,
        };
        if let Some(start) = format.forced_start(tools) {
            reply.start_call(&start, usize::MAX, &mut ReplyDelta::default())?;
        }
        Ok(reply)
    }

    fn start_call(&mut self, start: &str, tokens_left: usize, delta: &mut ReplyDelta) -> Result<(), Failure> {
        let Some(grammar) = &self.call_grammar else {
            delta.finish_reason = Some(FinishReason::Stop);
            return Ok(());
        };
        let mut constraint = JsonConstraint::new(grammar.clone(), self.tokens.clone());
        let admitted = constraint.admit(start.as_bytes())?;
        self.undecoded.clear();
        self.phase = Phase::Call(constraint, CallPart::Head(String::new()));
        self.read(admitted, tokens_left, delta)
    }

    /// Sorts what the model generated into text and tool call deltas.
    fn read(&mut self, bytes: &[u8], tokens_left: usize, delta: &mut ReplyDelta) -> Result<(), Failure> {
        let text = self.decode(bytes);
        let start = match &mut self.phase {
            Phase::Text => {
                let (safe, start) = self.markup.push(&text);
                delta.text += if self.has_text { &safe } else { safe.trim_start() };
                self.has_text |= !delta.text.is_empty();
                start
            }
            Phase::Json(_) => {
                delta.text += &text;
                None
            }
            Phase::Call(..) => {
                self.read_call(&text, tokens_left, delta);
                None
            }
            Phase::Between { tokens } => {
                *tokens += 1;
                let (safe, start) = self.markup.push(&text);
                // Words after a call would be about a result that the model has not seen.
                let has_words = safe.chars().any(|c| !c.is_whitespace() && !SEPARATORS.contains(&c));
                if has_words || *tokens > MAX_TOKENS_BETWEEN_CALLS {
                    delta.finish_reason = Some(FinishReason::Stop);
                }
                start.filter(|_| delta.finish_reason.is_none())
            }
        };
        start.map_or(Ok(()), |start| self.start_call(&start, tokens_left, delta))
    }

    fn read_call(&mut self, mut text: &str, tokens_left: usize, delta: &mut ReplyDelta) {
        let Phase::Call(constraint, part) = &mut self.phase else { return };
        if let CallPart::Head(head) = part {
            *head += text;
            let named =
                head.split_once(BEFORE_NAME).and_then(|(_, rest)| rest.split_once(self.format.after_name()));
            let Some((name, arguments)) = named else { return };
            // No call is better than one whose arguments the model had no tokens left to choose.
            if constraint.exceeds(tokens_left) {
                delta.finish_reason = Some(self.cut_off());
                return;
            }
            delta.tool_calls.push(ToolCallDelta::Opened { name: name.into() });
            text = &text[text.len() - arguments.len()..];
            *part = CallPart::Arguments(Nesting::default());
        }
        let CallPart::Arguments(nesting) = part else { return };
        let last = text.bytes().position(|byte| nesting.push(byte) && nesting.depth == 0);
        let arguments = last.map_or(text, |last| &text[..=last]);
        delta.tool_calls.extend((!arguments.is_empty()).then(|| ToolCallDelta::Arguments(arguments.into())));
        if last.is_some() {
            delta.tool_calls.push(ToolCallDelta::Closed);
            (self.calls, self.phase) = (self.calls + 1, Phase::Between { tokens: 0 });
            delta.finish_reason = (self.calls == self.max_calls).then_some(FinishReason::Stop);
        }
    }

    /// Ends a reply that the model has not ended. JSON that is open is closed for it.
    fn finish(&mut self, delta: &mut ReplyDelta) -> Result<(), Failure> {
        let (constraint, is_call) = match &mut self.phase {
            Phase::Json(constraint) => (constraint, false),
            Phase::Call(constraint, CallPart::Arguments(_)) => (constraint, true),
            _ => {
                delta.finish_reason = Some(self.cut_off());
                return Ok(());
            }
        };
        let closing = constraint.last_closing();
        let invents_nothing =
            closing.as_ref().is_some_and(|closing| closing.iter().all(|byte| b"\"]}".contains(byte)));
        self.read(&closing.unwrap_or_default(), 0, delta)?;
        delta.finish_reason =
            Some(if is_call && invents_nothing { FinishReason::Stop } else { FinishReason::Length });
        Ok(())
    }

    /// The finish reason of a reply that exhausts its token budget outside a call's arguments.
    fn cut_off(&self) -> FinishReason {
        if self.calls > 0 { FinishReason::Stop } else { FinishReason::Length }
    }

    /// The characters that `bytes` complete.
    fn decode(&mut self, bytes: &[u8]) -> String {
        self.undecoded.extend_from_slice(bytes);
        let tail = self.undecoded.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let unfinished = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let whole = self.undecoded.len() - if unfinished { tail.len() } else { 0 };
        String::from_utf8_lossy(self.undecoded.drain(..whole).as_slice()).into_owned()
    }

    /// The tokens that the opening tag can start with.
    fn tag_starts(&self) -> Vec<u32> {
        self.tokens.tok_trie().all_prefixes(self.format.opening_tag().as_bytes())
    }

    fn all_but_markup(&self) -> SimpleVob {
        let trie = self.tokens.tok_trie();
        let mut allowed = trie.alloc_token_set();
        for token in 0..trie.vocab_size() as u32 {
            let text = str::from_utf8(trie.token(token)).ok().filter(|text| text.contains(['<', '{']));
            allowed.set(token as usize, !text.is_some_and(|text| self.markup.may_open(text)));
        }
        allowed
    }
}

impl GrammarMatcher for ReplyMatcher {
    fn allowed(&mut self, tokens_left: usize) -> Result<Option<TokenBitmask>, Failure> {
        let (is_first, may_call) = (!self.has_tokens, self.call_grammar.is_some());
        let allowed = match &mut self.phase {
            // Tool call markup here would end the reply before its first word.
            Phase::Text if is_first && !may_call => self.all_but_markup(),
            Phase::Text | Phase::Between { .. } => return Ok(None),
            Phase::Json(constraint) => {
                let mut allowed = constraint.allowed(None)?;
                if is_first && may_call {
                    self.tag_starts().into_iter().for_each(|token| allowed.allow_token(token));
                }
                allowed
            }
            Phase::Call(constraint, CallPart::Head(_)) => constraint.allowed(None)?,
            Phase::Call(constraint, CallPart::Arguments(_)) => constraint.allowed(Some(tokens_left))?,
        };
        // A row with every token masked would fail the step for the whole batch.
        if allowed.is_zero() {
            return Err(Failure::Invalid("no token of this model can go on within the schema".into()));
        }
        Ok(Some(allowed.as_slice()[..self.tokens.tok_trie().vocab_size().div_ceil(32)].into()))
    }

    fn accept_token(&mut self, token: u32, tokens_left: usize) -> Result<ReplyDelta, Failure> {
        let (tokens, mut delta) = (self.tokens.clone(), ReplyDelta::default());
        let (trie, is_first) = (tokens.tok_trie(), !std::mem::replace(&mut self.has_tokens, true));
        if trie.eos_tokens().contains(&token) {
            if matches!(self.phase, Phase::Text) {
                delta.text = self.markup.held().trim_end().into();
            }
            delta.finish_reason = Some(FinishReason::Stop);
            return Ok(delta);
        }
        if is_first && matches!(self.phase, Phase::Json(_)) && self.tag_starts().contains(&token) {
            self.start_call(&trie.token_str(token), tokens_left, &mut delta)?;
        } else {
            if let Phase::Json(constraint) | Phase::Call(constraint, _) = &mut self.phase {
                constraint.take(token)?;
            }
            self.read(&trie.decode_ext(&[token], false), tokens_left, &mut delta)?;
        }
        match &self.phase {
            _ if delta.finish_reason.is_some() => {}
            Phase::Json(constraint) if constraint.is_complete() => {
                delta.finish_reason = Some(FinishReason::Stop)
            }
            Phase::Json(constraint) | Phase::Call(constraint, _) if constraint.keeps_looping() => {
                self.finish(&mut delta)?;
            }
            _ if tokens_left == 0 => self.finish(&mut delta)?,
            _ => {}
        }
        Ok(delta)
    }
}
