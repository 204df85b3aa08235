//! Guided decoding over SmolLM2's vocabulary, with scripted and random tokens in place of a model.

mod calls;
mod random_schemas;
mod schemas;

use antiphon_actors::thinker::Tool;
use serde_json::{Value, json};

use super::*;
use crate::loading::source::Source;
use crate::testing::tiny;

const END: u32 = 2;

/// With the format's tags as control tokens if `tag_tokens`, and a vocabulary padded as Qwen's is.
fn grammars(format: ToolFormat, tag_tokens: bool) -> GrammarCompiler {
    let (config, _guard) = tiny();
    let mut tokenizer: Value = Source::open(&config.thinker.model).unwrap().json("tokenizer.json").unwrap();
    let tags = [format.opening_tag()].into_iter().chain(format.closing_tag()).filter(|_| tag_tokens);
    let tags = (49_152..).zip(tags).map(|(id, tag)| json!({"id": id, "content": tag, "special": true}));
    tokenizer["added_tokens"].as_array_mut().unwrap().extend(tags);
    GrammarCompiler::new(&tokenizer, 49_216, &[END], format).unwrap()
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

fn is_allowed(allowed: Option<&TokenBitmask>, token: u32) -> bool {
    allowed.is_none_or(|words| words[token as usize / 32] >> (token % 32) & 1 == 1)
}

/// Generates a reply of at most `max_tokens`. Returns it with the number of tokens that it took.
fn write(
    mut reply: ReplyMatcher,
    max_tokens: usize,
    mut choose: impl FnMut(Option<&TokenBitmask>) -> u32,
) -> (Written, usize) {
    let (mut written, mut open) = (Written::default(), None);
    for used in 1..=max_tokens {
        let allowed = reply.allowed(max_tokens - used + 1).unwrap();
        let token = choose(allowed.as_ref());
        assert!(is_allowed(allowed.as_ref(), token), "token {token} after {written:?} and {open:?}");
        let ReplyDelta { text, tool_calls: calls, finish_reason } =
            reply.accept_token(token, max_tokens - used).unwrap();
        assert!(text.is_empty() || (written.calls.is_empty() && open.is_none()), "text after a call");
        written.text += &text;
        for delta in calls {
            match delta {
                ToolCallDelta::Opened { name } => assert!(open.replace((name, String::new())).is_none()),
                ToolCallDelta::Arguments(text) => open.as_mut().unwrap().1 += &text,
                ToolCallDelta::Closed => written.calls.push(open.take().unwrap()),
            }
        }
        if finish_reason.is_some() {
            assert_eq!(open, None, "a call was left open");
            return (Written { finish_reason, ..written }, used);
        }
    }
    panic!("the reply outran its token budget: {written:?}")
}

/// Writes `script` in tokens of at most `longest` bytes, then ends.
fn scripted_tokens<'a>(
    tokens: &'a TokEnv,
    script: &'a str,
    longest: usize,
) -> impl FnMut(Option<&TokenBitmask>) -> u32 + 'a {
    let mut rest = script.as_bytes();
    move |_| {
        if rest.is_empty() {
            return END;
        }
        let (token, length) = tokens.tok_trie().prefix_token_id(&rest[..longest.min(rest.len())]);
        rest = &rest[length..];
        token
    }
}

/// Writes `start` and then `round` over and over. Where the mask forbids that, it takes the first allowed
/// token.
fn repeating_tokens<'a>(
    tokens: &'a TokEnv,
    start: &str,
    round: impl Fn(usize) -> String,
) -> impl FnMut(Option<&TokenBitmask>) -> u32 + 'a {
    let script = start.to_owned() + &(0..2000).map(round).collect::<String>();
    let mut preferred = tokens.tok_trie().greedy_tokenize(script.as_bytes()).into_iter();
    move |allowed| preferred.next().into_iter().chain(0..).find(|&token| is_allowed(allowed, token)).unwrap()
}
