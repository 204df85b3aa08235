//! Tool calls that a remote thinker sends as text, as it does when its server has no parser for the model's form.

use antiphon_actors::thinker::{Message, Tool};
use antiphon_models::tool_markup::{Found, Markup, MarkupFilter};
use serde_json::Value;

/// Keeps markup out of a reply's text. All that follows the start of a call is held, to be read at the end.
pub struct LeakedCalls {
    filter: MarkupFilter,
    markup: Option<String>,
    /// Whether a quoted name was just left out, and its closing quote is still to come.
    owes_quote: bool,
}

impl LeakedCalls {
    /// With `is_all_markup`, the whole text is held.
    pub fn new(messages: &[Message], tools: &[Tool], is_all_markup: bool) -> Self {
        Self {
            filter: MarkupFilter::new(messages, tools),
            markup: is_all_markup.then(String::new),
            owes_quote: false,
        }
    }

    /// The part of `text` that may be sent.
    pub fn push(&mut self, text: &str) -> String {
        if let Some(markup) = &mut self.markup {
            *markup += text;
            return String::new();
        }
        let (mut safe, mut found) = self.filter_rest(text);
        while let Some(Found { markup, text }) = found.take() {
            match markup {
                Markup::Call(_) => self.markup = Some(text),
                // A stream from another server cannot be backtracked, so the name is only left out.
                Markup::Identifier(bytes) => {
                    self.owes_quote = !text.starts_with(char::is_alphabetic);
                    let more;
                    (more, found) = self.filter_rest(&text[bytes..]);
                    safe += &more;
                }
            }
        }
        safe
    }

    fn filter_rest(&mut self, text: &str) -> (String, Option<Found>) {
        let owes_quote = !text.is_empty() && std::mem::take(&mut self.owes_quote);
        self.filter.push(text.strip_prefix(['`', '"', '\'', '>']).filter(|_| owes_quote).unwrap_or(text))
    }

    pub fn held_bytes(&self) -> usize {
        self.markup.as_ref().map_or(0, String::len)
    }

    /// The text that was still held at the end of the reply.
    pub fn finish(&mut self) -> String {
        if self.markup.is_some() {
            return String::new();
        }
        let (text, found) = self.filter.finish();
        self.markup = found.map(|found| found.text);
        text
    }

    /// The name and the arguments of each well-formed call in the markup that is to one of `tools`.
    pub fn calls(&self, tools: &[Tool]) -> Vec<(String, String)> {
        let Some(markup) = &self.markup else { return Vec::new() };
        let (mut calls, mut rest) = (Vec::new(), &markup[..]);
        while let Some(start) = rest.find('{') {
            let mut values = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<Value>();
            let Some(Ok(object)) = values.next() else { break };
            let named = tools
                .iter()
                .map(|tool| &*tool.name)
                .filter(|name| rest[..start].contains(name))
                .max_by_key(|name| name.len());
            rest = &rest[start + values.byte_offset()..];
            let function = object.get("function").filter(|inner| inner.is_object()).unwrap_or(&object);
            let given = function.get("arguments").or(function.get("parameters"));
            let (name, arguments) = match (function["name"].as_str(), given) {
                (Some(name), Some(Value::String(text))) => (name, text.parse().unwrap_or_default()),
                (Some(name), Some(arguments)) => (name, arguments.clone()),
                _ => (named.unwrap_or_default(), object.clone()),
            };
            if arguments.is_object() && tools.iter().any(|tool| tool.name == name) {
                calls.push((name.to_owned(), arguments.to_string()));
            }
        }
        calls
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_becomes_a_call_or_nothing_and_never_text() {
        let tools = [Tool { name: "get_time".into(), description: String::new(), parameters: "{}".into() }];
        let cases = [
            ("It is {about} noon. ", "It is {about} noon.", 0),
            ("I will ask `get_time` now.", "I will ask now.", 0),
            (r#"Wait. <tool_call>{"name": "get_time", "arguments": {"a":1}}</tool_call> Done."#, "Wait.", 1),
            (
                r#"[{"name": "get_time", "parameters": "{\"a\":1}"}, {"name": "get_time", "arguments": {"a":1}}]"#,
                "",
                2,
            ),
            (r#"get_time({"a":1}) other({"b":2})"#, "", 1),
            (r#"{"name": "other", "arguments": {}}"#, "", 0),
            ("```json\n{'name': 'get_time", "", 0),
        ];
        for (reply, text, count) in cases {
            let mut leaked = LeakedCalls::new(&[], &tools, false);
            let sent: String = reply.chars().map(|c| leaked.push(&c.to_string())).collect();
            assert_eq!(sent + &leaked.finish(), text);
            assert_eq!(
                leaked.calls(&tools),
                vec![("get_time".to_owned(), r#"{"a":1}"#.to_owned()); count],
                "{reply}"
            );
        }
    }
}
