//! Guided decoding over SmolLM2's vocabulary, with scripted and random tokens in place of a model.

mod calls;
mod markup;
mod random_schemas;
mod review;
mod schemas;

use antiphon_actors::thinker::{
    FinishReason, GrammarMatcher, Rewrite, RewriteKind, Role, SampledToken, TokenBitmask, Tool,
    ToolCallDelta, ToolChoice,
};
use llguidance::toktrie::TokEnv;
use serde_json::{Value, json};

use super::constraint::JsonConstraint;
use super::matcher::MAX_CALLS;
use super::*;
use crate::loading::source::Source;
use crate::registry::families::llm::tool_format::{BEFORE_NAME, ToolFormat};
use crate::testing::tiny;

const END: u32 = 2;

/// With the format's tags as control tokens if `tag_tokens`, and a vocabulary padded as Qwen's is.
fn guidance(format: ToolFormat, tag_tokens: bool) -> Guidance {
    let (config, _guard) = tiny();
    let mut tokenizer: Value = Source::open(&config.thinker.model).unwrap().json("tokenizer.json").unwrap();
    let tags = [format.opening_tag()].into_iter().chain(format.closing_tag()).filter(|_| tag_tokens);
    let tags = (49_152..).zip(tags).map(|(id, tag)| {
        json!({"id": id, "content": tag, "special": true, "single_word": false, "lstrip": false, "rstrip": false})
    });
    tokenizer["added_tokens"].as_array_mut().unwrap().extend(tags);
    Guidance {
        grammars: GrammarCompiler::new(&tokenizer, 49_216, &[END], format).unwrap(),
        vocabulary: Vocabulary::new(tokenizer).unwrap(),
        user_turn: Some(("[user]".into(), "[assistant]".into())),
        grounds_arguments: false,
        is_prompted: false,
    }
}

fn tool(name: &str, parameters: &Value) -> Tool {
    Tool { name: name.into(), description: String::new(), parameters: parameters.to_string() }
}

fn required(parameters: &Value) -> Tools {
    Tools { offered: [tool("act", parameters)].into(), choice: ToolChoice::Required, single_tool_call: true }
}

#[derive(Debug, Default, PartialEq)]
struct Written {
    text: String,
    /// Names and arguments, of the calls that were closed.
    calls: Vec<(String, String)>,
    finish_reason: Option<FinishReason>,
}

fn stopped(text: &str, calls: &[(&str, &str)]) -> Written {
    let calls = calls.iter().map(|&(name, arguments)| (name.into(), arguments.into())).collect();
    Written { text: text.into(), calls, finish_reason: Some(FinishReason::Stop) }
}

fn is_allowed(allowed: Option<&TokenBitmask>, token: u32) -> bool {
    allowed.is_none_or(|words| words[token as usize / 32] >> (token % 32) & 1 == 1)
}

/// What stands in for a model.
trait Model {
    fn sample(&mut self, allowed: Option<&TokenBitmask>) -> u32;
    /// `reply` is the text that the matcher has made of the model's, after it took `discarded` bytes back.
    fn follow(&mut self, _rewrite: &Rewrite, _reply: &[u8], _discarded: usize) {}
}

impl<F: FnMut(Option<&TokenBitmask>) -> u32> Model for F {
    fn sample(&mut self, allowed: Option<&TokenBitmask>) -> u32 {
        self(allowed)
    }
}

/// Generates a reply of at most `max_tokens`, as the Thinker would.
fn generate(mut reply: ReplyMatcher, max_tokens: usize, mut model: impl Model) -> (Written, Generation) {
    let (mut written, mut open, mut generation) = (Written::default(), None, Generation::default());
    let (mut tokens, mut tokens_left, trie) = (Vec::new(), max_tokens, reply.tokens.clone());
    let text = |tokens: &[u32]| trie.tok_trie().decode_ext(tokens, false);
    while tokens_left > 0 {
        let allowed = reply.allowed(tokens_left).unwrap();
        let id = model.sample(allowed.as_ref());
        assert!(is_allowed(allowed.as_ref(), id), "token {id} after {written:?} and {open:?}");
        tokens.push(id);
        (tokens_left, generation.steps) = (tokens_left - 1, generation.steps + 1);
        let delta = reply.accept_token(SampledToken { id, log_probability: -0.5 }, tokens_left).unwrap();
        if let Some(rewrite) = delta.rewrite {
            let discarded = text(&tokens.split_off(tokens.len() - rewrite.discard)).len();
            tokens.extend(&rewrite.append);
            tokens_left = rewrite.tokens_left(tokens_left);
            model.follow(&rewrite, &text(&tokens), discarded);
            if rewrite.kind == RewriteKind::Note {
                generation.notes += &String::from_utf8(text(&rewrite.append)).unwrap();
            }
        }
        assert!(delta.text.is_empty() || (written.calls.is_empty() && open.is_none()), "text after a call");
        written.text += &delta.text;
        for delta in delta.tool_calls {
            match delta {
                ToolCallDelta::Opened { name, .. } => assert!(open.replace((name, String::new())).is_none()),
                ToolCallDelta::Arguments(text) => open.as_mut().unwrap().1 += &text,
                ToolCallDelta::Closed => written.calls.push(open.take().unwrap()),
            }
        }
        if delta.finish_reason.is_some() {
            assert_eq!(open, None, "a call was left open");
            return (Written { finish_reason: delta.finish_reason, ..written }, generation);
        }
    }
    panic!("the reply outran its token budget: {written:?}")
}

#[derive(Default)]
struct Generation {
    steps: usize,
    /// What the matcher told the model.
    notes: String,
}

/// Writes its text in tokens of at most `longest` bytes, then ends. Where the mask forbids that, it takes the first
/// allowed token. When its words are taken back, it writes `afterwards`.
struct Script {
    tokens: TokEnv,
    text: Vec<u8>,
    position: usize,
    longest: usize,
    afterwards: Vec<u8>,
}

fn script(guidance: &Guidance, text: &str, longest: usize) -> Script {
    Script {
        tokens: guidance.grammars.tokens(),
        text: text.into(),
        position: 0,
        longest,
        afterwards: Vec::new(),
    }
}

/// Writes `start` and then `round` over and over.
fn repeating(guidance: &Guidance, start: &str, round: impl Fn(usize) -> String) -> Script {
    script(guidance, &(start.to_owned() + &(0..2000).map(round).collect::<String>()), 40)
}

impl Script {
    fn then(self, afterwards: &str) -> Self {
        Self { afterwards: afterwards.into(), ..self }
    }
}

impl Model for Script {
    fn sample(&mut self, allowed: Option<&TokenBitmask>) -> u32 {
        let rest = &self.text[self.position..self.text.len().min(self.position + self.longest)];
        let (token, length) =
            if rest.is_empty() { (END, 0) } else { self.tokens.tok_trie().prefix_token_id(rest) };
        self.position += length;
        [token].into_iter().chain(0..).find(|&token| is_allowed(allowed, token)).unwrap()
    }

    fn follow(&mut self, rewrite: &Rewrite, reply: &[u8], discarded: usize) {
        if rewrite.append.is_empty() || rewrite.kind != RewriteKind::Reply {
            (self.text, self.position) = (std::mem::take(&mut self.afterwards), 0);
            return;
        }
        // It goes on from the nearest place in its text that ends most like the reply.
        let likeness = |end: &usize| {
            self.text[..*end].iter().rev().zip(reply.iter().rev()).take_while(|(a, b)| a == b).count()
        };
        let nearby = self.position.saturating_sub(discarded)..=self.text.len().min(self.position + 40);
        self.position = nearby.rev().max_by_key(likeness).unwrap();
    }
}
