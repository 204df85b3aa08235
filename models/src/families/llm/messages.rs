//! Messages and tools as a chat template takes them. Every string that came from a user is escaped here.

use std::collections::{HashMap, HashSet};

use antiphon_actors::thinker::{Message, Part, Role, Tool, ToolCall, ToolResult};
use serde_json::{Value, json};

use super::python_json::dumps;
use super::tool_format::ToolFormat;
use super::tool_prompt;

pub const REASONING_START: &str = "<think>";
pub const REASONING_END: &str = "</think>";
/// How Qwen's templates write a part that is not text.
pub const AUDIO_MARKUP: [&str; 3] = ["<|audio_start|>", "<|audio_pad|>", "<|audio_end|>"];
pub const IMAGE_MARKUP: [&str; 3] = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>"];

/// What a chat template supports, as found by rendering trial messages.
#[derive(Clone, Copy)]
pub struct TemplateSpec {
    /// Its tool call format, if it supports tools in a format that is known here.
    pub format: Option<ToolFormat>,
    /// The format that the model is asked for in its instructions, if the template has none.
    pub prompted_format: ToolFormat,
    pub has_system_role: bool,
    /// Whether it also shows a system message that is not the first message. Some drop it, and some refuse it.
    pub shows_later_system: bool,
    /// Whether it would cut the reasoning out of earlier replies. It cannot once they are escaped.
    pub drops_reasoning: bool,
    /// Whether it is multimodal. Such a template joins a message's parts with nothing between them.
    pub takes_media: bool,
}

enum Turn<'a> {
    Message { role: Role, text: String, calls: Vec<&'a ToolCall> },
    ToolResult(&'a ToolResult),
}

pub struct MessageWriter<'a> {
    pub spec: TemplateSpec,
    pub escape: &'a dyn Fn(&str) -> String,
}

impl MessageWriter<'_> {
    /// The template's `messages`, and its `tools` if it is to have any.
    pub fn write(&self, messages: &[Message], tools: &[Tool]) -> (Vec<Value>, Option<Value>) {
        let (turns, tools) = (self.turns(messages), tools.iter().map(|tool| self.tool(tool)));
        match self.spec.format {
            Some(_) => (self.native(&turns), (tools.len() > 0).then(|| tools.collect())),
            None => (self.in_prose(&turns, &tools.collect::<Vec<_>>()), None),
        }
    }

    fn turns<'m>(&self, messages: &'m [Message]) -> Vec<Turn<'m>> {
        let mut turns = Vec::new();
        for message in messages {
            turns.extend(message.tool_results().map(Turn::ToolResult));
            let is_silent = !message.parts.iter().any(|part| matches!(part, Part::Text(_) | Part::Media(_)));
            if is_silent && message.tool_results().next().is_some() {
                continue;
            }
            let (role, mut calls) = (message.role, message.tool_calls().collect::<Vec<_>>());
            // Realtime gives each call an item of its own, where the model wrote one message.
            if let Some(Turn::Message { role: Role::Assistant, calls: earlier, .. }) = turns.last_mut()
                && is_silent
                && !calls.is_empty()
            {
                earlier.append(&mut calls);
                continue;
            }
            turns.push(Turn::Message { role, text: self.content(message), calls });
        }
        self.place_system_messages(turns)
    }

    /// A system message that the template would not show joins the instructions if it follows them at once, and
    /// otherwise the user's side of the conversation, where it keeps its place and the prefix cache.
    fn place_system_messages<'m>(&self, turns: Vec<Turn<'m>>) -> Vec<Turn<'m>> {
        let (mut placed, mut follows_moved) = (Vec::new(), false);
        for mut turn in turns {
            let mut is_moved = false;
            if let Turn::Message { role, text, .. } = &mut turn {
                let is_shown =
                    if placed.is_empty() { self.spec.has_system_role } else { self.spec.shows_later_system };
                is_moved = *role == Role::System && !is_shown;
                match placed.last_mut() {
                    Some(Turn::Message { role: Role::System | Role::User, text: earlier, .. })
                        if is_moved || (follows_moved && *role == Role::User) =>
                    {
                        *earlier += &format!("\n\n{text}");
                        follows_moved =
                            is_moved && matches!(placed.last(), Some(Turn::Message { role: Role::User, .. }));
                        continue;
                    }
                    _ if is_moved => *role = Role::User,
                    _ => {}
                }
            }
            follows_moved = is_moved;
            placed.push(turn);
        }
        placed
    }

    /// Neighbouring texts are joined before they are escaped, since a control token could be split between them.
    fn content(&self, message: &Message) -> String {
        let written = |parts: &[Part]| {
            let texts = parts
                .iter()
                .filter_map(|part| if let Part::Text(text) = part { Some(&**text) } else { None });
            let text = texts.collect::<Vec<_>>().join(if self.spec.takes_media { "" } else { "\n" });
            let answer = text
                .rsplit_once(REASONING_END)
                .filter(|_| self.spec.drops_reasoning && message.role == Role::Assistant);
            let text = (self.escape)(answer.map_or(&text[..], |(_, answer)| answer.trim_start_matches('\n')));
            match parts.last() {
                Some(Part::Media(media)) => {
                    text + &if media.is_image() { IMAGE_MARKUP } else { AUDIO_MARKUP }.concat()
                }
                _ => text,
            }
        };
        message.parts.split_inclusive(|part| matches!(part, Part::Media(_))).map(written).collect()
    }

    fn native(&self, turns: &[Turn]) -> Vec<Value> {
        let with_tool_calls = |text: &str, calls: &[&ToolCall]| {
            let call = |call: &&ToolCall| {
                let function =
                    json!({"name": (self.escape)(&call.name), "arguments": self.json(&call.arguments)});
                json!({"id": (self.escape)(&call.id), "type": "function", "function": function})
            };
            json!({"role": "assistant", "content": text, "tool_calls": calls.iter().map(call).collect::<Value>()})
        };
        let mut written = Vec::new();
        for turn in turns {
            match turn {
                Turn::Message { role, text, calls } if calls.is_empty() => written.push(text_message(*role, text)),
                // Llama's template takes one call to a message, and would lose the text beside it.
                Turn::Message { role, text, calls } if self.spec.format == Some(ToolFormat::Bare) => {
                    written.extend((!text.is_empty()).then(|| text_message(*role, text)));
                    written.extend(calls.chunks(1).map(|call| with_tool_calls("", call)));
                }
                Turn::Message { text, calls, .. } => written.push(with_tool_calls(text, calls)),
                Turn::ToolResult(ToolResult { call_id, output }) => written.push(
                    json!({"role": "tool", "tool_call_id": (self.escape)(call_id), "content": (self.escape)(output)}),
                ),
            }
        }
        written
    }

    /// For a template that knows only text: the instructions explain the tools, and the user reports each call
    /// along with its result. A model that was not trained on a call's markup would write it again if it saw it.
    fn in_prose(&self, turns: &[Turn], tools: &[Value]) -> Vec<Value> {
        let result_id = |turn: &Turn| {
            if let Turn::ToolResult(result) = turn { Some(result.call_id.clone()) } else { None }
        };
        let answered: HashSet<_> = turns.iter().filter_map(result_id).collect();
        let arguments = |call: &ToolCall| dumps(&self.json(&call.arguments), None);
        let (mut written, mut asked, mut joins) = (Vec::<(Role, String)>::new(), HashMap::new(), false);
        for (index, turn) in turns.iter().enumerate() {
            let (role, text) = match turn {
                Turn::Message { role, text, calls } => {
                    asked.extend(calls.iter().map(|&call| (&call.id, call)));
                    let is_trained = self.spec.prompted_format == ToolFormat::Listed;
                    let shown = calls.iter().filter(|call| is_trained || !answered.contains(&call.id));
                    let markup = shown.map(|call| {
                        self.spec.prompted_format.call(&(self.escape)(&call.name), &arguments(call))
                    });
                    let lines: Vec<_> =
                        (!text.is_empty()).then(|| text.clone()).into_iter().chain(markup).collect();
                    if lines.is_empty() && !calls.is_empty() {
                        joins = true;
                        continue;
                    }
                    (*role, lines.join("\n"))
                }
                Turn::ToolResult(ToolResult { call_id, output }) => {
                    let call =
                        asked.get(call_id).map(|call| format!("{} with {}", call.name, arguments(call)));
                    let report = tool_prompt::report(
                        call.as_deref().unwrap_or("a function"),
                        output,
                        index + 1 == turns.len(),
                    );
                    (Role::User, (self.escape)(&report))
                }
            };
            // Some templates insist that the user and the assistant alternate.
            let is_report = matches!(turn, Turn::ToolResult(_));
            match written.last_mut() {
                Some((Role::User, earlier)) if role == Role::User && (joins || is_report) => {
                    *earlier += &format!("\n\n{text}");
                }
                _ => written.push((role, text)),
            }
            joins = is_report;
        }
        if !tools.is_empty() {
            let role = if self.spec.has_system_role { Role::System } else { Role::User };
            if written.first().is_none_or(|(first, _)| *first != role) {
                written.insert(0, (role, String::new()));
            }
            written[0].1 = tool_prompt::instructions(self.spec.prompted_format, &written[0].1, tools);
        }
        written.iter().map(|(role, text)| text_message(*role, text)).collect()
    }

    fn tool(&self, Tool { name, description, parameters }: &Tool) -> Value {
        let (name, description) = ((self.escape)(name), (self.escape)(description));
        let function = json!({"name": name, "description": description, "parameters": self.json(parameters)});
        json!({"type": "function", "function": function})
    }

    /// Parsed before it is escaped, since `\u003c` may hide the start of a control token.
    fn json(&self, text: &str) -> Value {
        self.escaped(serde_json::from_str(text).unwrap_or_else(|_| text.into()))
    }

    fn escaped(&self, value: Value) -> Value {
        match value {
            Value::String(text) => (self.escape)(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.escaped(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, value)| ((self.escape)(&key), self.escaped(value))).collect()
            }
            flat => flat,
        }
    }
}

fn text_message(role: Role, text: &str) -> Value {
    let role = match role {
        Role::System => "system",
        Role::User => "user",
        Role::Assistant => "assistant",
    };
    json!({"role": role, "content": text})
}
