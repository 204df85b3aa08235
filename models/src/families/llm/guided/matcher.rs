//! The phases of one guided reply, and what each token does in them.

use antiphon_actors::Failure;
use antiphon_actors::thinker::{
    FinishReason, GrammarMatcher, Message, ReplyDelta, SampledToken, TokenBitmask, ToolChoice, Tools,
};
use llguidance::Matcher;
use llguidance::toktrie::{SimpleVob, TokEnv};

use super::Guidance;
use super::call::OpenCall;
use super::constraint::JsonConstraint;
use super::draft::Draft;
use super::review::{CallReviewer, Initiative, Verdict};
use crate::registry::families::llm::grounding::Evidence;
use crate::registry::families::llm::tool_format::{BEFORE_NAME, ToolFormat};
use crate::registry::families::llm::tool_prompt;
use crate::tool_markup::{Found, Markup, MarkupFilter};

pub const MAX_CALLS: usize = 16;
/// What may lie between two calls, besides tags and white space.
const SEPARATORS: [char; 3] = ['}', ';', ','];
const MAX_TOKENS_BETWEEN_CALLS: usize = 40;
/// How often one reply may take back markup before it is ended there.
const MAX_RETRIES: usize = 12;
/// With fewer left, a call that the server began might be cut off, and leave the reply empty.
const MIN_TOKENS_TO_SUGGEST: usize = 32;

enum Phase {
    Text,
    Json(JsonConstraint),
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
            phase: text_grammar
                .map_or(Phase::Text, |grammar| Phase::Json(JsonConstraint::new(grammar, tokens.clone()))),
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
            Phase::Json(_) => Ok(delta.text += &text),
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
                Ok(delta.finish_reason = Some(FinishReason::Stop))
            }
        }
    }

    fn read_text(&mut self, safe: &str, found: Option<Found>, delta: &mut ReplyDelta) -> Result<(), Failure> {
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
    fn read_end(&mut self, delta: &mut ReplyDelta) -> Result<(), Failure> {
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
    fn take_back(&mut self, text: &str) -> Option<u32> {
        self.draft.take_back(text.len() + std::mem::take(&mut self.undecoded).len())
    }

    /// Puts the model's own form of a call's start in place of what it has `written`.
    fn restart_call(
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
            return Ok(delta.finish_reason = Some(self.cut_off()));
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

    fn open_call(&mut self, start: &str, position: usize, delta: &mut ReplyDelta) -> Result<(), Failure> {
        let grammar =
            self.call_grammar.clone().ok_or_else(|| Failure::Invalid("there are no tools to call".into()))?;
        let mut constraint = JsonConstraint::new(grammar, self.tokens.clone());
        let admitted = constraint.admit(start.as_bytes())?;
        self.phase = Phase::Call(Box::new(OpenCall::new(constraint, position)));
        self.read(admitted, 0.0, delta)
    }

    fn read_call(&mut self, text: &str, log_probability: f32, delta: &mut ReplyDelta) -> Result<(), Failure> {
        let tokens_left = self.tokens_left();
        let Phase::Call(call) = &mut self.phase else { return Ok(()) };
        let was_named = call.name.is_some();
        let ends_list = call.push(text, log_probability, self.format).contains(']');
        // No call is better than one whose arguments the model had no tokens left to choose.
        if !was_named && call.name.is_some() && call.constraint.exceeds(tokens_left) {
            return Ok(delta.finish_reason = Some(self.cut_off()));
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
                return Ok(delta.finish_reason = Some(FinishReason::Stop));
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

    /// Goes on with no call. The model is told to ask for the `missing` value, if there is one.
    fn answer_in_words(&mut self, missing: Option<&str>, delta: &mut ReplyDelta) -> Result<(), Failure> {
        (self.phase, self.call_grammar) = (Phase::Text, None);
        self.undecoded.clear();
        self.markup.finish();
        if let Some(grammar) = self.text_grammar.take() {
            self.phase = Phase::Json(JsonConstraint::new(grammar, self.tokens.clone()));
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

    /// Appends the tokens of a call that its grammar leaves no choice about, so that one step computes them all.
    fn jump_forward(&mut self, delta: &mut ReplyDelta) -> Result<(), Failure> {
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

    /// Ends a reply that the model has not ended. JSON that is open is closed for it.
    fn finish(&mut self, delta: &mut ReplyDelta) -> Result<(), Failure> {
        let (constraint, is_call) = match &mut self.phase {
            Phase::Json(constraint) => (constraint, false),
            Phase::Call(call) if call.name.is_some() => (&mut call.constraint, true),
            _ => return Ok(delta.finish_reason = Some(self.cut_off())),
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
        Ok(delta.finish_reason = Some(if is_whole { FinishReason::Stop } else { FinishReason::Length }))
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

    fn question_starts(&self) -> SimpleVob {
        let trie = self.tokens.tok_trie();
        let mut allowed = trie.alloc_token_set();
        tool_prompt::QUESTION_WORDS
            .iter()
            .for_each(|word| allowed.allow_token(trie.prefix_token_id(word.as_bytes()).0));
        allowed
    }

    /// All tokens but those that are banned. A message that can be no call does not start with markup, or end at once.
    fn allowed_in_text(&self, must_speak: bool) -> SimpleVob {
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
