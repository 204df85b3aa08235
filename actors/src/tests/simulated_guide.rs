//! The simulated thinker's tool calls.
//!
//! With `Auto`, a question that names tools gets one phrase of text and then a call to each. A forced choice gets
//! its call alone. Any other prompt, such as one that ends with a result, gets the usual text. A call's arguments
//! are the word [`ARGUMENTS`], which the model writes only because nothing else is allowed.

use std::collections::VecDeque;

use super::simulated::{END, PHRASE_WORDS, Vocabulary};
use crate::Failure;
use crate::thinker::{
    FinishReason, GrammarMatcher, Message, Part, ReplyDelta, TokenBitmask, ToolCallDelta, ToolChoice, Tools,
};

pub const ARGUMENTS: &str = "{}";

struct Script {
    vocabulary: Vocabulary,
    words_before_calls: usize,
    calls: VecDeque<String>,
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
    let (words_before_calls, mut calls): (_, VecDeque<_>) = match &tools.choice {
        ToolChoice::Named(name) => (0, [name.clone()].into()),
        ToolChoice::Required => (0, [first.name.clone()].into()),
        _ => (
            PHRASE_WORDS,
            tools.offered.iter().map(|tool| &tool.name).filter(|name| is_named(name)).cloned().collect(),
        ),
    };
    if tools.single_tool_call {
        calls.truncate(1);
    }
    Ok(Some(Box::new(Script { vocabulary: vocabulary.clone(), words_before_calls, calls })))
}

impl GrammarMatcher for Script {
    fn allowed(&mut self, _room: usize) -> Result<Option<TokenBitmask>, Failure> {
        Ok((self.words_before_calls == 0 && !self.calls.is_empty()).then(|| {
            let token = self.vocabulary.token(ARGUMENTS);
            (0..=token / 32).map(|word| u32::from(word == token / 32) << (token % 32)).collect()
        }))
    }

    fn accept_token(&mut self, token: u32, room: usize) -> Result<ReplyDelta, Failure> {
        let (word, mut progress) = (self.vocabulary.word(token), ReplyDelta::default());
        assert_ne!(word, "<garbled>", "the guide was told to crash");
        if self.words_before_calls == 0
            && let Some(name) = self.calls.pop_front()
        {
            progress.tool_calls =
                vec![ToolCallDelta::Opened { name }, ToolCallDelta::Arguments(word), ToolCallDelta::Closed];
            progress.finish_reason = (self.calls.is_empty() || room == 0).then_some(FinishReason::Stop);
        } else if word == END {
            progress.finish_reason = Some(FinishReason::Stop);
        } else {
            self.words_before_calls = self.words_before_calls.saturating_sub(1);
            (progress.text, progress.finish_reason) =
                (word + " ", (room == 0).then_some(FinishReason::Length));
        }
        Ok(progress)
    }
}
