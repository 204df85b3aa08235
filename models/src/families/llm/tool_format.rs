//! The formats in which models write a tool call.

use antiphon_actors::thinker::{ToolChoice, Tools};

/// How every call's JSON starts.
pub const BEFORE_NAME: &str = r#"{"name": ""#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolFormat {
    /// `<tool_call>{"name": …, "arguments": …}</tool_call>`: Qwen, and any model that has no form of its own.
    Tagged,
    /// `{"name": …, "parameters": …}`, one to a message and perhaps after `<|python_tag|>`: Llama 3.
    Bare,
    /// `<tool_call>[{"name": …, "arguments": …}, …]</tool_call>`, where an empty list is no call: SmolLM2-1.7B.
    Listed,
}

impl ToolFormat {
    pub fn opening_tag(self) -> &'static str {
        match self {
            Self::Tagged | Self::Listed => "<tool_call>",
            Self::Bare => "<|python_tag|>",
        }
    }

    pub fn closing_tag(self) -> Option<&'static str> {
        (self != Self::Bare).then_some("</tool_call>")
    }

    /// All that lies between a call's name and its arguments.
    pub fn after_name(self) -> &'static str {
        match self {
            Self::Tagged | Self::Listed => r#"", "arguments": "#,
            Self::Bare => r#"", "parameters": "#,
        }
    }

    pub fn call(self, name: &str, arguments: &str) -> String {
        let (before, after) = (self.before_name(), self.after_name());
        let closing = match self {
            Self::Tagged => "\n</tool_call>",
            Self::Bare => "",
            Self::Listed => "]</tool_call>",
        };
        format!("{before}{name}{after}{arguments}}}{closing}")
    }

    /// The start of a call that `tool_choice` forces. It goes in the prompt, which saves a decode step for each
    /// token.
    pub fn forced_start(self, tools: &Tools) -> Option<String> {
        let name = match (&tools.choice, &*tools.offered) {
            (ToolChoice::Auto | ToolChoice::None, _) => return None,
            (ToolChoice::Named(name), _) => name,
            (ToolChoice::Required, [only]) => &only.name,
            (ToolChoice::Required, _) => return Some(self.before_name()),
        };
        // A space belongs to the token that follows it.
        Some(self.before_name() + name + self.after_name().trim_end())
    }

    pub fn before_name(self) -> String {
        match self {
            Self::Tagged => format!("{}\n{BEFORE_NAME}", self.opening_tag()),
            Self::Bare => BEFORE_NAME.into(),
            Self::Listed => format!("{}[{BEFORE_NAME}", self.opening_tag()),
        }
    }

    /// Likewise for a call that follows another.
    pub fn before_next_name(self) -> String {
        if self == Self::Listed { BEFORE_NAME.into() } else { self.before_name() }
    }
}
