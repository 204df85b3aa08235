//! Finds a tool call's markup in streamed text, however malformed, so that none of it is sent as text.

use std::collections::BTreeSet;

use antiphon_actors::thinker::{Message, Part, Role, Tool};
use serde_json::Value;

/// How models of any family open a call, or echo what their prompt says about tools.
const TAGS: [&str; 6] = ["<tool", "<function", "<invoke", "<|python_tag|>", "<|tool", "[tool_calls"];
const CLOSING_TAGS: [&str; 3] = ["</tool_call>", "</function>", "</tool_response>"];
const CALL_KEYS: [&str; 6] = ["name", "type", "tool", "function", "arguments", "parameters"];
/// What may stand between a code fence and the call inside it.
const FENCE_LANGUAGES: [&str; 6] = ["json", "python", "xml", "javascript", "tool_code", ""];
/// With more white space than this in the middle, it is let through as text.
const MAX_HELD_BYTES: usize = 256;

#[derive(Debug, PartialEq)]
pub enum Markup {
    /// The start of a call, with the tool if it has been named.
    Call(Option<String>),
    /// The name of a tool or a property in a sentence, as in "I will use get_weather". It ends after this many bytes.
    Identifier(usize),
}

/// Markup, and all the text from its start on.
#[derive(Debug, PartialEq)]
pub struct Found {
    pub markup: Markup,
    pub text: String,
}

/// Whether a text starts with something. Too short a text may yet do so.
enum Prefix<T> {
    No,
    Perhaps,
    Yes(T),
}

impl<T> Prefix<T> {
    fn and<U>(self, next: impl FnOnce(T) -> Prefix<U>) -> Prefix<U> {
        match self {
            Self::No => Prefix::No,
            Self::Perhaps => Prefix::Perhaps,
            Self::Yes(found) => next(found),
        }
    }

    fn map<U>(self, change: impl FnOnce(T) -> U) -> Prefix<U> {
        self.and(|found| Prefix::Yes(change(found)))
    }

    fn any(options: impl IntoIterator<Item = Self>) -> Self {
        options.into_iter().fold(Self::No, |best, option| match (&best, &option) {
            (Self::Yes(_), _) | (_, Self::No) => best,
            _ => option,
        })
    }
}

/// What follows `pattern`, in any case and after any white space.
fn after<'a>(text: &'a str, pattern: &str) -> Prefix<&'a str> {
    let text = text.trim_start();
    let common = text.len().min(pattern.len());
    match text.as_bytes()[..common].eq_ignore_ascii_case(&pattern.as_bytes()[..common]) {
        false => Prefix::No,
        true if common < pattern.len() => Prefix::Perhaps,
        true => Prefix::Yes(&text[common..]),
    }
}

fn after_any<'a>(text: &'a str, patterns: &[&str]) -> Prefix<&'a str> {
    Prefix::any(patterns.iter().map(|pattern| after(text, pattern)))
}

/// Holds back white space and whatever may yet turn out to be markup.
pub struct MarkupFilter {
    tools: BTreeSet<String>,
    /// The keys that a call may have.
    keys: Vec<String>,
    /// The names of tools, properties and results' fields that no person would say.
    identifiers: BTreeSet<String>,
    /// Whether the conversation asks for JSON or code. Then only JSON that names a tool is a call.
    allows_json: bool,
    held: String,
    /// Whether `held` is the white space that came before some markup.
    follows_markup: bool,
    /// Whether the last character that was let through is part of a word.
    in_word: bool,
}

impl MarkupFilter {
    pub fn new(messages: &[Message], offered: &[Tool]) -> Self {
        let called = messages.iter().flat_map(Message::tool_calls).map(|call| &call.name);
        let tools: BTreeSet<_> = offered.iter().map(|tool| &tool.name).chain(called).cloned().collect();
        let json = |text: &String| text.parse::<Value>().unwrap_or_default();
        let mut identifiers = tools.clone();
        offered.iter().for_each(|tool| keys(&json(&tool.parameters)["properties"], 1, &mut identifiers));
        let results = messages.iter().flat_map(Message::tool_results);
        results.for_each(|result| keys(&json(&result.output), 3, &mut identifiers));

        let last_request = messages
            .iter()
            .rev()
            .filter(|message| message.role == Role::User)
            .flat_map(|message| &message.parts)
            .find_map(|part| if let Part::Text(text) = part { Some(text.to_lowercase()) } else { None });
        let request = last_request.unwrap_or_default();
        let instructions =
            messages.iter().filter(|message| message.role == Role::System).flat_map(|message| &message.parts);
        let allows_json = ["json", "{", "```", "python", "javascript"]
            .iter()
            .any(|sign| request.contains(sign))
            || instructions.into_iter().any(|part| matches!(part, Part::Text(text) if asks_for_json(text)));
        let keys = CALL_KEYS.into_iter().map(String::from).chain(identifiers.iter().cloned()).collect();
        identifiers.retain(|name| {
            is_identifier(name)
                && !request.contains(&name.to_lowercase())
                && (!allows_json || tools.contains(name))
        });
        Self {
            tools,
            keys,
            identifiers,
            allows_json,
            held: String::new(),
            follows_markup: false,
            in_word: false,
        }
    }

    /// The text that is safe to send, and the markup if some follows it.
    pub fn push(&mut self, text: &str) -> (String, Option<Found>) {
        if !text.is_empty()
            && std::mem::take(&mut self.follows_markup)
            && text.starts_with(char::is_whitespace)
        {
            self.held.clear();
        }
        let whole = std::mem::take(&mut self.held) + text;
        let (mut safe, mut rest) = (String::new(), &whole[..]);
        while let Some(next) = rest.chars().next() {
            let closing = after_any(rest, &CLOSING_TAGS);
            if let Prefix::Yes(after) = closing {
                rest = after;
                continue;
            }
            match (self.markup(rest, self.in_word && !next.is_whitespace()), closing) {
                (Prefix::Yes(markup), _) => {
                    // The white space before it is sent only if more text follows.
                    self.held = rest[..rest.len() - rest.trim_start().len()].into();
                    self.follows_markup = true;
                    return (safe, Some(Found { markup, text: rest.trim_start().into() }));
                }
                (Prefix::Perhaps, _) | (_, Prefix::Perhaps) if rest.len() <= MAX_HELD_BYTES => break,
                _ => safe.push(next),
            }
            (rest, self.in_word) = (&rest[next.len_utf8()..], next.is_alphanumeric());
        }
        self.held = rest.into();
        (safe, None)
    }

    /// Ends the text. Returns what was held and is no markup after all, and any markup that the end completes.
    pub fn finish(&mut self) -> (String, Option<Found>) {
        let (safe, found) = self.push(".");
        let text = safe + &std::mem::take(&mut self.held);
        match found {
            Some(mut found) => {
                found.text.pop();
                (text.trim_end().into(), Some(found))
            }
            None => (text.strip_suffix('.').unwrap_or(&text).trim_end().into(), None),
        }
    }

    /// Whether a reply that starts with `text` may be starting with a call.
    pub fn may_open(&self, text: &str) -> bool {
        !matches!(self.markup(text, false), Prefix::No)
            || !matches!(after_any(text, &CLOSING_TAGS), Prefix::No)
    }

    fn markup(&self, text: &str, in_word: bool) -> Prefix<Markup> {
        let fenced = after(text, "```").and(|rest| {
            Prefix::any(
                FENCE_LANGUAGES.map(|language| after(rest, language).and(|rest| self.call(rest, false))),
            )
        });
        let quoted = after_any(text, &["`", "\"", "'", "<"]).and(|rest| self.after_identifier(rest));
        let identifier = if in_word { Prefix::No } else { self.after_identifier(text) };
        // A name may yet be followed by its arguments.
        match Prefix::any([fenced, self.call(text, in_word)]) {
            Prefix::No => Prefix::any([quoted, identifier])
                .map(|rest| Markup::Identifier(text.trim_start().len() - rest.len())),
            call => call,
        }
    }

    fn call(&self, text: &str, in_word: bool) -> Prefix<Markup> {
        let listed = after(text, "[").and(|rest| Prefix::any([self.json(rest), self.invocation(rest)]));
        // What is left of a call whose brace was taken back.
        let key =
            |rest| Prefix::any(self.keys.iter().map(|key| after(rest, key).and(|rest| after(rest, "\":"))));
        let field = if self.allows_json {
            Prefix::No
        } else {
            after(text, "\"").and(key).map(|_| Markup::Call(None))
        };
        let invocation = if in_word { Prefix::No } else { self.invocation(text) };
        Prefix::any([
            after_any(text, &TAGS).map(|_| Markup::Call(None)),
            self.json(text),
            field,
            listed,
            invocation,
        ])
    }

    fn json(&self, text: &str) -> Prefix<Markup> {
        let fields = after(text, "{");
        if self.allows_json {
            let key = |rest, key| after(rest, key).and(|rest| after(rest, ":"));
            let named = |rest| {
                key(rest, "\"name\"").and(|rest| after(rest, "\"")).and(|rest| self.tool(rest, &["\""]))
            };
            let typed = |rest| {
                key(rest, "\"type\"").and(|rest| after(rest, "\"function\"")).map(|_| Markup::Call(None))
            };
            return fields.and(|rest| Prefix::any([named(rest), typed(rest)]));
        }
        let unquoted = |rest| {
            Prefix::any(self.keys.iter().map(|key| after(rest, key).and(|rest| after(rest, ":")).map(drop)))
        };
        let key = |rest| {
            Prefix::any([after_any(rest, &["\"", "'", "“", "{", "...", "}"]).map(drop), unquoted(rest)])
        };
        fields.and(key).map(|()| Markup::Call(None))
    }

    /// A tool's name and then its arguments, as in Python.
    fn invocation(&self, text: &str) -> Prefix<Markup> {
        self.tool(text, &["(", " {", "{", ": {", " with {"])
    }

    /// A tool's name, and straight after it one of `endings`.
    fn tool(&self, text: &str, endings: &[&str]) -> Prefix<Markup> {
        Prefix::any(self.tools.iter().map(|name| {
            let ended = |rest: &str| {
                let ending = |ending: &&str| match rest.starts_with(ending) {
                    true => Prefix::Yes(()),
                    false if ending.starts_with(rest) => Prefix::Perhaps,
                    false => Prefix::No,
                };
                Prefix::any(endings.iter().map(ending))
            };
            after(text, name).and(ended).map(|()| Markup::Call(Some(name.clone())))
        }))
    }

    fn after_identifier<'a>(&self, text: &'a str) -> Prefix<&'a str> {
        // Only its case tells `checkIn` from "checking".
        let has_case = |name: &&String| {
            !name.chars().all(char::is_alphanumeric)
                || name.bytes().zip(text.trim_start().bytes()).all(|(a, b)| a == b)
        };
        Prefix::any(self.identifiers.iter().rev().filter(has_case).map(|name| after(text, name)))
    }
}

/// Whether it is snake case, camel case or a path. A plain word, such as `weather`, is fit to be said.
fn is_identifier(name: &str) -> bool {
    let is_camel_case =
        name.as_bytes().windows(2).any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    (4..=64).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && (name.contains(['_', '.', ':', '/']) || is_camel_case)
}

/// Instructions for a voice mention JSON mostly to forbid it.
fn asks_for_json(instructions: &str) -> bool {
    let forbids =
        |sentence: &str| ["never", "not ", "n't", "no ", "avoid"].iter().any(|word| sentence.contains(word));
    instructions
        .to_lowercase()
        .split(['.', '\n'])
        .any(|sentence| sentence.contains("json") && !forbids(sentence))
}

/// Adds the keys of the objects in `value`, to this depth. Each is looked for at every character, so few are kept.
fn keys(value: &Value, depth: usize, found: &mut BTreeSet<String>) {
    const MAX_KEYS: usize = 1024;
    match value {
        _ if depth == 0 || found.len() >= MAX_KEYS => {}
        Value::Object(fields) => fields.iter().take(MAX_KEYS).for_each(|(key, inner)| {
            found.insert(key.clone());
            keys(inner, depth - 1, found);
        }),
        Value::Array(items) => items.iter().take(1).for_each(|item| keys(item, depth, found)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use antiphon_actors::thinker::ToolResult;

    use super::*;

    #[test]
    fn text_that_only_looks_like_markup_passes() {
        let parameters = r#"{"properties": {"checkIn": {}}}"#.into();
        let tools = [Tool { name: "book_room".into(), description: String::new(), parameters }];
        let result =
            Message::tool_result(ToolResult { call_id: "1".into(), output: r#"{"room_id": 5}"#.into() });
        let cases = [
            ("Hello.", "I'm checking whether 2 < 3.", true),
            ("Hello.", "Give me your checkIn.", false),
            ("Hello.", r#"Here: "arguments": [1]"#, false),
            ("Hello.", r#"Say "name" and wait."#, true),
            ("Style it.", "p { color: red }", true),
            ("Hello.", "{ checkIn: today }", false),
            ("Show it as JSON.", r#"{"room_id": 5}"#, true),
            ("Show it as JSON.", r#"{"name": "book_room"}"#, false),
            ("Show it.", r#"{"room_id": 5}"#, false),
        ];
        for (request, reply, passes) in cases {
            let mut filter = MarkupFilter::new(&[result.clone(), Message::text(Role::User, request)], &tools);
            let (safe, found) = filter.push(reply);
            assert_eq!(found.is_none() && safe + &filter.finish().0 == reply, passes, "{request} {reply}");
        }
    }
}
