//! Replies that may hold tool calls, or that must fit a schema.
//!
//! Free text has no mask, and is only watched for the start of a call. From there a grammar picks the tokens until
//! the arguments end. Then the model is free again, to start another call or to stop.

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
use self::constraint::Constraint;
pub use self::grammar::Grammars;
use self::markup::MarkupFilter;
use super::dialect::{BEFORE_NAME, Dialect};

const MOST_CALLS: usize = 16;
/// What may lie between two calls, besides tags and white space.
const SEPARATORS: [char; 3] = ['}', ';', ','];
const MOST_TOKENS_BETWEEN_CALLS: usize = 40;

enum Phase {
    Text,
    Json(Constraint),
    Call(Constraint, CallPart),
    Between { tokens: usize },
}

enum CallPart {
    /// All that comes before the arguments.
    Head(String),
    Arguments(Nesting),
}

pub struct Reply {
    tokens: TokEnv,
    dialect: Dialect,
    /// At the start of a call. Absent if none may be made.
    call_grammar: Option<Matcher>,
    most_calls: usize,
    calls: usize,
    markup: MarkupFilter,
    phase: Phase,
    has_tokens: bool,
    has_text: bool,
    /// The first bytes of a character.
    undecoded: Vec<u8>,
}

/// Whether a reply needs a guide. A model that sees earlier calls may imitate them, even with no tools to call.
pub fn is_needed(messages: &[Message], tools: &Tools, schema: Option<&str>) -> bool {
    schema.is_some()
        || !tools.shown().is_empty()
        || messages.iter().flat_map(Message::tool_calls).next().is_some()
}

impl Reply {
    pub fn new(
        grammars: &Grammars,
        messages: &[Message],
        tools: &Tools,
        schema: Option<&str>,
    ) -> Result<Self, Failure> {
        let (dialect, tokens, shown) = (grammars.dialect, grammars.tokens(), tools.shown());
        let called = messages.iter().flat_map(Message::tool_calls).map(|call| &*call.name);
        let names: BTreeSet<_> = shown.iter().map(|tool| &*tool.name).chain(called).collect();
        let text_grammar = schema.map(|schema| grammars.text(schema)).transpose()?;
        let mut reply = Self {
            call_grammar: (!shown.is_empty()).then(|| grammars.call(shown)).transpose()?,
            most_calls: if tools.single_tool_call || matches!(tools.choice, ToolChoice::Named(_)) {
                1
            } else {
                MOST_CALLS
            },
            calls: 0,
            markup: MarkupFilter::new(dialect, names.into_iter()),
            phase: text_grammar
                .map_or(Phase::Text, |grammar| Phase::Json(Constraint::new(grammar, tokens.clone()))),
            has_tokens: false,
            has_text: false,
            undecoded: Vec::new(),
            tokens,
            dialect,
        };
        if let Some(start) = dialect.forced_start(tools) {
            reply.start_call(&start, usize::MAX, &mut ReplyDelta::default())?;
        }
        Ok(reply)
    }

    fn start_call(&mut self, start: &str, room: usize, progress: &mut ReplyDelta) -> Result<(), Failure> {
        let Some(grammar) = &self.call_grammar else {
            progress.finish_reason = Some(FinishReason::Stop);
            return Ok(());
        };
        let mut constraint = Constraint::new(grammar.clone(), self.tokens.clone());
        let admitted = constraint.admit(start.as_bytes())?;
        self.undecoded.clear();
        self.phase = Phase::Call(constraint, CallPart::Head(String::new()));
        self.read(admitted, room, progress)
    }

    /// Sorts what the model wrote into text and pieces of calls.
    fn read(&mut self, bytes: &[u8], room: usize, progress: &mut ReplyDelta) -> Result<(), Failure> {
        let text = self.decode(bytes);
        let start = match &mut self.phase {
            Phase::Text => {
                let (safe, start) = self.markup.push(&text);
                progress.text += if self.has_text { &safe } else { safe.trim_start() };
                self.has_text |= !progress.text.is_empty();
                start
            }
            Phase::Json(_) => {
                progress.text += &text;
                None
            }
            Phase::Call(..) => {
                self.read_call(&text, room, progress);
                None
            }
            Phase::Between { tokens } => {
                *tokens += 1;
                let (safe, start) = self.markup.push(&text);
                // Words after a call would be about a result that the model has not seen.
                let has_words = safe.chars().any(|c| !c.is_whitespace() && !SEPARATORS.contains(&c));
                if has_words || *tokens > MOST_TOKENS_BETWEEN_CALLS {
                    progress.finish_reason = Some(FinishReason::Stop);
                }
                start.filter(|_| progress.finish_reason.is_none())
            }
        };
        start.map_or(Ok(()), |start| self.start_call(&start, room, progress))
    }

    fn read_call(&mut self, mut text: &str, room: usize, progress: &mut ReplyDelta) {
        let Phase::Call(constraint, part) = &mut self.phase else { return };
        if let CallPart::Head(head) = part {
            *head += text;
            let named =
                head.split_once(BEFORE_NAME).and_then(|(_, rest)| rest.split_once(self.dialect.after_name()));
            let Some((name, arguments)) = named else { return };
            // Better no call than one whose arguments the model had no room to choose.
            if constraint.outgrows(room) {
                progress.finish_reason = Some(self.cut_off());
                return;
            }
            progress.tool_calls.push(ToolCallDelta::Opened { name: name.into() });
            text = &text[text.len() - arguments.len()..];
            *part = CallPart::Arguments(Nesting::default());
        }
        let CallPart::Arguments(nesting) = part else { return };
        let last = text.bytes().position(|byte| nesting.push(byte) && nesting.depth == 0);
        let arguments = last.map_or(text, |last| &text[..=last]);
        progress
            .tool_calls
            .extend((!arguments.is_empty()).then(|| ToolCallDelta::Arguments(arguments.into())));
        if last.is_some() {
            progress.tool_calls.push(ToolCallDelta::Closed);
            (self.calls, self.phase) = (self.calls + 1, Phase::Between { tokens: 0 });
            progress.finish_reason = (self.calls == self.most_calls).then_some(FinishReason::Stop);
        }
    }

    /// Ends a reply that the model has not ended. JSON that is open is closed for it.
    fn finish(&mut self, progress: &mut ReplyDelta) -> Result<(), Failure> {
        let (constraint, is_call) = match &mut self.phase {
            Phase::Json(constraint) => (constraint, false),
            Phase::Call(constraint, CallPart::Arguments(_)) => (constraint, true),
            _ => {
                progress.finish_reason = Some(self.cut_off());
                return Ok(());
            }
        };
        let closing = constraint.last_closing();
        let invents_nothing =
            closing.as_ref().is_some_and(|closing| closing.iter().all(|byte| b"\"]}".contains(byte)));
        self.read(&closing.unwrap_or_default(), 0, progress)?;
        progress.finish_reason =
            Some(if is_call && invents_nothing { FinishReason::Stop } else { FinishReason::Length });
        Ok(())
    }

    /// How a reply ends when it runs out of room outside a call's arguments.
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
        self.tokens.tok_trie().all_prefixes(self.dialect.opening_tag().as_bytes())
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

impl GrammarMatcher for Reply {
    fn allowed(&mut self, room: usize) -> Result<Option<TokenBitmask>, Failure> {
        let (is_first, may_call) = (!self.has_tokens, self.call_grammar.is_some());
        let allowed = match &mut self.phase {
            // It would end the reply before its first word.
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
            Phase::Call(constraint, CallPart::Arguments(_)) => constraint.allowed(Some(room))?,
        };
        // A row with no choice would fail the step for everyone in it.
        if allowed.is_zero() {
            return Err(Failure::Invalid("no token of this model can go on within the schema".into()));
        }
        Ok(Some(allowed.as_slice()[..self.tokens.tok_trie().vocab_size().div_ceil(32)].into()))
    }

    fn accept_token(&mut self, token: u32, room: usize) -> Result<ReplyDelta, Failure> {
        let (tokens, mut progress) = (self.tokens.clone(), ReplyDelta::default());
        let (trie, is_first) = (tokens.tok_trie(), !std::mem::replace(&mut self.has_tokens, true));
        if trie.eos_tokens().contains(&token) {
            if matches!(self.phase, Phase::Text) {
                progress.text = self.markup.held().trim_end().into();
            }
            progress.finish_reason = Some(FinishReason::Stop);
            return Ok(progress);
        }
        if is_first && matches!(self.phase, Phase::Json(_)) && self.tag_starts().contains(&token) {
            self.start_call(&trie.token_str(token), room, &mut progress)?;
        } else {
            if let Phase::Json(constraint) | Phase::Call(constraint, _) = &mut self.phase {
                constraint.take(token)?;
            }
            self.read(&trie.decode_ext(&[token], false), room, &mut progress)?;
        }
        match &self.phase {
            _ if progress.finish_reason.is_some() => {}
            Phase::Json(constraint) if constraint.is_complete() => {
                progress.finish_reason = Some(FinishReason::Stop)
            }
            Phase::Json(constraint) | Phase::Call(constraint, _) if constraint.keeps_looping() => {
                self.finish(&mut progress)?;
            }
            _ if room == 0 => self.finish(&mut progress)?,
            _ => {}
        }
        Ok(progress)
    }
}
