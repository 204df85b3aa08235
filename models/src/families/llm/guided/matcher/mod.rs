//! The phases of one guided reply, and what each token does in them.

mod calls;
mod text;

use antiphon_actors::Failure;
use antiphon_actors::thinker::{
    FinishReason, GrammarMatcher, Message, ReplyDelta, SampledToken, TokenBitmask, ToolChoice, Tools,
};
use llguidance::Matcher;
use llguidance::toktrie::TokEnv;

use super::Guidance;
use super::call::OpenCall;
use super::constraint::JsonConstraint;
use super::draft::Draft;
use super::review::{CallReviewer, Initiative};
use crate::registry::families::llm::grounding::Evidence;
use crate::registry::families::llm::tool_format::ToolFormat;
use crate::tool_markup::{Found, Markup, MarkupFilter};

pub const MAX_CALLS: usize = 16;
/// What may lie between two calls, besides tags and white space.
const SEPARATORS: [char; 3] = ['}', ';', ','];
const MAX_TOKENS_BETWEEN_CALLS: usize = 40;

enum Phase {
    Text,
    Json(Box<JsonConstraint>),
    Call(Box<OpenCall>),
    Between { tokens: usize },
}

pub struct ReplyMatcher {
    pub(super) tokens: TokEnv,
    format: ToolFormat,
    user_turn: Option<(String, String)>,
    /// The matcher in its state at the start of a tool call. Absent if no call may be made.
    call_grammar: Option<Matcher>,
    /// Likewise at the start of the text, if that must fit a schema.
    text_grammar: Option<Matcher>,
    reviewer: Option<CallReviewer>,
    /// Of the call that is open, or else of the next.
    initiative: Initiative,
    /// Whether a call may yet be tried in place of the model's first words.
    may_suggest: bool,
    /// The prompt from which the model answers in words, and how much of it is instructions, if that is another.
    plain_prompt: Option<(Vec<u32>, usize)>,
    /// Whether the message must start as a question does.
    must_ask: bool,
    max_calls: usize,
    calls: usize,
    markup: MarkupFilter,
    draft: Draft,
    phase: Phase,
    /// How many more tokens the reply might have when the last was sampled.
    budget: usize,
    /// Where the model's message starts among the reply's tokens. That is after any note to it.
    message_start: usize,
    /// The last character of the text so far.
    last_said: Option<char>,
    /// The tokens that were taken back from the next position.
    banned: Vec<u32>,
    retries: usize,
    /// The first bytes of a character.
    undecoded: Vec<u8>,
}

impl ReplyMatcher {
    pub fn new(
        guidance: &Guidance,
        messages: &[Message],
        tools: &Tools,
        schema: Option<&str>,
    ) -> Result<Self, Failure> {
        let Guidance { grammars, vocabulary, user_turn, grounds_arguments, is_prompted } = guidance;
        let (format, tokens, shown) = (grammars.format, grammars.tokens(), tools.shown());
        let text_grammar = schema.map(|schema| grammars.text(schema)).transpose()?;
        let evidence = (*grounds_arguments && !shown.is_empty()).then(|| Evidence::of(messages)).flatten();
        let is_single = tools.single_tool_call || matches!(tools.choice, ToolChoice::Named(_));
        let mut reply = Self {
            user_turn: user_turn.clone(),
            call_grammar: (!shown.is_empty()).then(|| grammars.call(shown)).transpose()?,
            reviewer: evidence.map(|evidence| CallReviewer::new(evidence, shown)),
            initiative: if tools.choice == ToolChoice::Auto { Initiative::Model } else { Initiative::Client },
            may_suggest: *is_prompted,
            plain_prompt: None,
            must_ask: false,
            max_calls: if is_single { 1 } else { MAX_CALLS },
            calls: 0,
            markup: MarkupFilter::new(messages, &tools.offered),
            draft: Draft::new(tokens.clone(), vocabulary.clone()),
            text_grammar: text_grammar.clone(),
            phase: text_grammar.map_or(Phase::Text, |grammar| {
                Phase::Json(Box::new(JsonConstraint::new(grammar, tokens.clone())))
            }),
            budget: usize::MAX,
            message_start: 0,
            last_said: None,
            banned: Vec::new(),
            retries: 0,
            undecoded: Vec::new(),
            tokens,
            format,
        };
        if let Some(start) = format.forced_start(tools) {
            reply.open_call(&start, 0, &mut ReplyDelta::default())?;
        }
        Ok(reply)
    }

    pub fn with_plain_prompt(self, tokens: Vec<u32>, instructions: usize) -> Self {
        Self { plain_prompt: Some((tokens, instructions)), ..self }
    }

    fn tokens_left(&self) -> usize {
        self.draft.tokens_left(self.budget)
    }

    /// Sorts what the model generated into text and tool call deltas.
    fn read(&mut self, bytes: &[u8], log_probability: f32, delta: &mut ReplyDelta) -> Result<(), Failure> {
        let text = self.decode(bytes);
        match &mut self.phase {
            Phase::Text => {
                let (safe, found) = self.markup.push(&text);
                self.read_text(&safe, found, delta)
            }
            Phase::Json(_) => {
                delta.text += &text;
                Ok(())
            }
            Phase::Call(_) => self.read_call(&text, log_probability, delta),
            Phase::Between { tokens } => {
                *tokens += 1;
                let (safe, found) = self.markup.push(&text);
                // Words after a call would be about a result that the model has not seen.
                let has_words = safe.chars().any(|c| !c.is_whitespace() && !SEPARATORS.contains(&c));
                match found {
                    _ if has_words || *tokens > MAX_TOKENS_BETWEEN_CALLS => {}
                    Some(Found { markup: Markup::Call(tool), text }) => {
                        return self.restart_call(tool, &text, delta);
                    }
                    Some(_) => {}
                    None => return Ok(()),
                }
                delta.finish_reason = Some(FinishReason::Stop);
                Ok(())
            }
        }
    }

    /// Ends a reply that the model has not ended. JSON that is open is closed for it.
    fn finish(&mut self, delta: &mut ReplyDelta) -> Result<(), Failure> {
        let (constraint, is_call) = match &mut self.phase {
            Phase::Json(constraint) => (&mut **constraint, false),
            Phase::Call(call) if call.name.is_some() => (&mut call.constraint, true),
            _ => {
                delta.finish_reason = Some(self.cut_off());
                return Ok(());
            }
        };
        let closing = constraint.last_closing();
        let invents_nothing =
            closing.as_ref().is_some_and(|closing| closing.iter().all(|byte| b"\"]}".contains(byte)));
        let calls = self.calls;
        self.read(&closing.unwrap_or_default(), 0.0, delta)?;
        if is_call && matches!(self.phase, Phase::Text) && self.tokens_left() > 0 {
            return Ok(());
        }
        let is_whole = self.calls > calls && invents_nothing;
        delta.finish_reason = Some(if is_whole { FinishReason::Stop } else { FinishReason::Length });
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
}

impl GrammarMatcher for ReplyMatcher {
    fn allowed(&mut self, tokens_left: usize) -> Result<Option<TokenBitmask>, Failure> {
        let (is_first, may_call) = (self.draft.len() == self.message_start, self.call_grammar.is_some());
        let allowed = match &mut self.phase {
            Phase::Text if is_first && self.must_ask => self.question_starts(),
            Phase::Text if (is_first && !may_call) || !self.banned.is_empty() => {
                self.allowed_in_text(is_first && !may_call)
            }
            Phase::Text | Phase::Between { .. } => return Ok(None),
            Phase::Json(constraint) => {
                let mut allowed = constraint.allowed(None)?;
                if is_first && may_call {
                    self.tag_starts().into_iter().for_each(|token| allowed.allow_token(token));
                }
                allowed
            }
            Phase::Call(call) => call.constraint.allowed(call.name.as_ref().map(|_| tokens_left))?,
        };
        // A row with every token masked would fail the step for the whole batch.
        if allowed.is_zero() {
            return Err(Failure::Invalid("no token of this model can go on within the schema".into()));
        }
        Ok(Some(allowed.as_slice()[..self.tokens.tok_trie().vocab_size().div_ceil(32)].into()))
    }

    fn accept_token(&mut self, token: SampledToken, tokens_left: usize) -> Result<ReplyDelta, Failure> {
        let (SampledToken { id, log_probability }, mut delta) = (token, ReplyDelta::default());
        let (is_first, retries) = (self.draft.len() == 0, self.retries);
        self.budget = tokens_left;
        self.draft.push_sampled(id);
        let is_end = self.tokens.tok_trie().eos_tokens().contains(&id);
        let bytes = self.draft.bytes(id);
        let opens_list = self.format == ToolFormat::Listed
            && self.call_grammar.is_some()
            && matches!(self.phase, Phase::Text);
        if is_end {
            self.read_end(&mut delta)?;
        } else if is_first
            && (opens_list || matches!(self.phase, Phase::Json(_)))
            && self.tag_starts().contains(&id)
        {
            self.restart_call(None, &String::from_utf8_lossy(&bytes), &mut delta)?;
            if let Phase::Call(call) = &mut self.phase {
                call.log_probability += log_probability;
            }
        } else {
            match &mut self.phase {
                Phase::Json(constraint) => constraint.take(id)?,
                Phase::Call(call) => call.constraint.take(id)?,
                _ => {}
            }
            self.read(&bytes, log_probability, &mut delta)?;
        }
        if self.retries == retries && !delta.text.is_empty() {
            self.banned.clear();
        }
        if delta.finish_reason.is_none() {
            self.jump_forward(&mut delta)?;
        }
        match &self.phase {
            _ if delta.finish_reason.is_some() => {}
            Phase::Json(constraint) if constraint.is_complete() => {
                delta.finish_reason = Some(FinishReason::Stop)
            }
            Phase::Json(constraint) if constraint.keeps_looping() => self.finish(&mut delta)?,
            Phase::Call(call) if call.constraint.keeps_looping() => self.finish(&mut delta)?,
            Phase::Text if self.draft.len() == self.message_start => {}
            _ if self.tokens_left() == 0 => self.finish(&mut delta)?,
            _ => {}
        }
        delta.rewrite = self.draft.take_rewrite();
        Ok(delta)
    }
}
