//! What a thinker is given: messages, the tools it may call, and the form its reply must have.
//!
//! Schemas and arguments are JSON text, which only the model's processor reads.

use std::sync::Arc;

use crate::encoder::Media;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub role: Role,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Text(String),
    /// In a message of the user.
    Media(Arc<Media>),
    /// In a message of the assistant.
    ToolCall(ToolCall),
    /// In a message of the user, since it is the client that ran the tool.
    ToolResult(ToolResult),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolResult {
    pub call_id: String,
    pub output: String,
}

impl Message {
    pub fn text(role: Role, text: impl Into<String>) -> Self {
        Self { role, parts: vec![Part::Text(text.into())] }
    }

    pub fn tool_call(call: ToolCall) -> Self {
        Self { role: Role::Assistant, parts: vec![Part::ToolCall(call)] }
    }

    pub fn tool_result(result: ToolResult) -> Self {
        Self { role: Role::User, parts: vec![Part::ToolResult(result)] }
    }

    pub fn media(&self) -> impl DoubleEndedIterator<Item = &Arc<Media>> {
        self.parts.iter().filter_map(|part| if let Part::Media(media) = part { Some(media) } else { None })
    }

    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| if let Part::ToolCall(call) = part { Some(call) } else { None })
    }

    pub fn tool_results(&self) -> impl Iterator<Item = &ToolResult> {
        self.parts
            .iter()
            .filter_map(|part| if let Part::ToolResult(result) = part { Some(result) } else { None })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// The schema of its arguments.
    pub parameters: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tools {
    pub offered: Arc<[Tool]>,
    pub choice: ToolChoice,
    /// Whether the reply ends after its first tool call.
    pub single_tool_call: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    Named(String),
}

impl Tools {
    /// Those that the model is told of.
    pub fn shown(&self) -> &[Tool] {
        if self.choice == ToolChoice::None { &[] } else { &self.offered }
    }
}
