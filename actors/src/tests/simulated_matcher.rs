//! The simulated thinker's grammar matcher, and so its tool calls.
//!
//! With `Auto`, a question that names tools gets one phrase of text and then a call to each. A forced choice gets
//! its call alone. Any other prompt, such as one that ends with a result, gets the usual text. A call's arguments
//! are the word [`ARGUMENTS`], which the model writes only because nothing else is allowed.

use std::collections::VecDeque;

use super::simulated::{END, PHRASE_WORDS, Vocabulary};
use crate::Failure;
use crate::thinker::{
    FinishReason, GrammarMatcher, Message, Part, ReplyDelta, SampledToken, TokenBitmask, ToolCallDelta,
    ToolChoice, Tools,
};

pub const ARGUMENTS: &str = "{}";

struct Matcher {
    vocabulary: Vocabulary,
    words_before_tool_calls: usize,
    tool_calls: VecDeque<String>,
}

pub fn matcher(
    vocabulary: &Vocabulary,
    messages: &[Message],
    tools: &Tools,
) -> Result<Option<Box<dyn GrammarMatcher>>, Failure> {
    let Some(first) = tools.shown().first() else { return Ok(None) };
    if tools.offered.iter().any(|tool| tool.parameters == "unenforceable") {
        return Err(Failure::Invalid("the schema cannot be enforced".into()));
    }
    let is_named = |name: &String| {
        let question = messages.last().and_then(|last| last.parts.last());
        matches!(question, Some(Part::Text(text)) if text.split_whitespace().any(|word| word == name))
    };
    let (words_before_tool_calls, mut tool_calls): (_, VecDeque<_>) = match &tools.choice {
        ToolChoice::Named(name) => (0, [name.clone()].into()),
        ToolChoice::Required => (0, [first.name.clone()].into()),
        _ => (
            PHRASE_WORDS,
            tools.offered.iter().map(|tool| &tool.name).filter(|name| is_named(name)).cloned().collect(),
        ),
    };
    if tools.single_tool_call {
        tool_calls.truncate(1);
    }
    Ok(Some(Box::new(Matcher { vocabulary: vocabulary.clone(), words_before_tool_calls, tool_calls })))
}

impl GrammarMatcher for Matcher {
    fn allowed(&mut self, _tokens_left: usize) -> Result<Option<TokenBitmask>, Failure> {
        Ok((self.words_before_tool_calls == 0 && !self.tool_calls.is_empty()).then(|| {
            let token = self.vocabulary.token(ARGUMENTS);
            (0..=token / 32).map(|word| u32::from(word == token / 32) << (token % 32)).collect()
        }))
    }

    fn accept_token(&mut self, token: SampledToken, tokens_left: usize) -> Result<ReplyDelta, Failure> {
        let (word, mut delta) = (self.vocabulary.word(token.id), ReplyDelta::default());
        assert_ne!(word, "<garbled>", "the matcher was told to crash");
        if self.words_before_tool_calls == 0
            && let Some(name) = self.tool_calls.pop_front()
        {
            delta.tool_calls = vec![
                ToolCallDelta::Opened { name, id: None },
                ToolCallDelta::Arguments(word),
                ToolCallDelta::Closed,
            ];
            delta.finish_reason =
                (self.tool_calls.is_empty() || tokens_left == 0).then_some(FinishReason::Stop);
        } else if word == END {
            delta.finish_reason = Some(FinishReason::Stop);
        } else {
            self.words_before_tool_calls = self.words_before_tool_calls.saturating_sub(1);
            (delta.text, delta.finish_reason) =
                (word + " ", (tokens_left == 0).then_some(FinishReason::Length));
        }
        Ok(delta)
    }
}
