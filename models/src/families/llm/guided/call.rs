//! One tool call as it is being generated: its name, its arguments, and how sure the model was of each value.

use std::sync::LazyLock;

use antiphon_actors::thinker::ToolCallDelta;
use regex::Regex;
use serde_json::Value;

use super::closing::Nesting;
use super::constraint::JsonConstraint;
use crate::registry::families::llm::tool_format::{BEFORE_NAME, ToolFormat};

/// A string's content, and a colon if it is a key; or else a number or a literal.
static SCALAR: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""((?:[^"\\]|\\.)*)"(:)?|([^\s,\[\]{}]+)"#).expect("the pattern is valid"));

pub struct OpenCall {
    pub constraint: JsonConstraint,
    /// Where it starts among the reply's tokens.
    pub start: usize,
    /// All that comes before the arguments.
    head: String,
    /// Of the tokens that opened it and chose its tool.
    pub log_probability: f32,
    pub name: Option<String>,
    pub arguments: String,
    nesting: Nesting,
    pub is_closed: bool,
    /// For each token of the arguments, where it ends in them and its log-probability.
    tokens: Vec<(usize, f32)>,
    /// What has not been sent.
    pub deltas: Vec<ToolCallDelta>,
}

impl OpenCall {
    pub fn new(constraint: JsonConstraint, start: usize) -> Self {
        let (head, name, arguments, nesting, tokens, deltas) = Default::default();
        Self {
            constraint,
            start,
            head,
            log_probability: 0.0,
            name,
            arguments,
            nesting,
            is_closed: false,
            tokens,
            deltas,
        }
    }

    /// Takes the text of a token, and returns whatever of it follows the end of the arguments.
    pub fn push<'a>(&mut self, mut text: &'a str, log_probability: f32, format: ToolFormat) -> &'a str {
        if self.name.is_none() {
            self.head += text;
            self.log_probability += log_probability;
            let named =
                self.head.split_once(BEFORE_NAME).and_then(|(_, rest)| rest.split_once(format.after_name()));
            let Some((name, arguments)) = named else { return "" };
            self.deltas.push(ToolCallDelta::Opened { name: name.into(), id: None });
            (self.name, text) = (Some(name.into()), &text[text.len() - arguments.len()..]);
        }
        let last = text.bytes().position(|byte| self.nesting.push(byte) && self.nesting.depth == 0);
        let (arguments, rest) = text.split_at(last.map_or(text.len(), |last| last + 1));
        self.arguments += arguments;
        self.tokens.push((self.arguments.len(), log_probability));
        self.deltas.extend((!arguments.is_empty()).then(|| ToolCallDelta::Arguments(arguments.into())));
        self.is_closed = last.is_some();
        self.deltas.extend(self.is_closed.then_some(ToolCallDelta::Closed));
        rest
    }

    /// The arguments so far, if the last token ended one of the outermost properties.
    pub fn finished_properties(&self) -> Option<Value> {
        if self.is_closed {
            return self.arguments.parse().ok();
        }
        let before_comma = self
            .arguments
            .strip_suffix(',')
            .filter(|_| self.nesting.depth == 1 && !self.nesting.in_string)?;
        format!("{before_comma}}}").parse().ok()
    }

    /// Whether it has turned out to be an empty list of calls.
    pub fn is_empty_list(&self) -> bool {
        self.name.is_none() && self.head.contains(']')
    }

    /// The probability of each scalar in the arguments, in order: that of all the tokens that wrote part of it.
    pub fn probabilities(&self) -> Vec<f32> {
        let scalars = SCALAR.captures_iter(&self.arguments).filter(|found| found.get(2).is_none());
        let probability = |scalar: regex::Match| {
            let first = self.tokens.partition_point(|&(end, _)| end <= scalar.start());
            let last = self.tokens.partition_point(|&(end, _)| end < scalar.end());
            self.tokens.iter().take(last + 1).skip(first).map(|(_, log)| log).sum::<f32>().exp()
        };
        scalars.filter_map(|found| found.get(1).or(found.get(3))).map(probability).collect()
    }
}
