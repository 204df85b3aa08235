//! The lines of a record. Users keep these files, so a change that is more than an addition needs a new [`VERSION`].
//! docs/records.md describes the format.

use std::time::Duration;

use antiphon_actors::session::{Content, Item};
use antiphon_actors::thinker::Role;
use antiphon_protocol::response::Response;
use serde::Serialize;
use serde_json::{Map, Value};

pub const VERSION: u32 = 1;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Line<'a> {
    Call {
        version: u32,
        id: String,
        transport: &'a str,
        started_at: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        from: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        to: Option<String>,
    },
    /// The text is absent if speech could not be transcribed.
    Turn {
        item_id: &'a str,
        role: &'a str,
        text: Option<&'a str>,
        spoken: bool,
    },
    ToolCall {
        call_id: &'a str,
        name: &'a str,
        arguments: &'a str,
    },
    ToolResult {
        call_id: &'a str,
        output: &'a str,
    },
    Response {
        response_id: &'a str,
        status: &'a str,
        reason: Option<&'a str>,
        input_tokens: usize,
        output_tokens: usize,
        timings: Map<String, Value>,
    },
    /// The caller's speech has stopped this item.
    Interruption {
        item_id: &'a str,
    },
    Truncation {
        item_id: &'a str,
        played_ms: u128,
    },
    Key {
        key: char,
    },
    Hold {
        on: bool,
    },
    Transfer {
        status: u16,
    },
    End {
        cause: &'a str,
    },
}

impl<'a> Line<'a> {
    /// Nothing for a tool call that was cut off, or a message with no text. Speech has a line when it is transcribed.
    pub fn of_item(item: &'a Item) -> Option<Self> {
        match &item.content {
            Content::Message { role, spoken, text, .. } => {
                let role = match role {
                    Role::System => "system",
                    Role::Assistant => "assistant",
                    _ => "user",
                };
                let text = text.as_deref().map(str::trim).filter(|text| !text.is_empty())?;
                Some(Self::Turn { item_id: &item.id, role, text: Some(text), spoken: *spoken })
            }
            Content::ToolCall(call) => item.complete.then_some(Self::ToolCall {
                call_id: &call.id,
                name: &call.name,
                arguments: &call.arguments,
            }),
            Content::ToolResult(result) => {
                Some(Self::ToolResult { call_id: &result.call_id, output: &result.output })
            }
        }
    }

    pub fn of_response(response: &'a Response) -> Self {
        let reached = response.timings.unwrap_or_default().reached();
        Self::Response {
            response_id: &response.id,
            status: response.status.into(),
            reason: response.status_details.as_ref().map(|details| details.cause.code()),
            input_tokens: response.usage.map_or(0, |usage| usage.input_tokens),
            output_tokens: response.usage.map_or(0, |usage| usage.output_tokens),
            timings: reached
                .map(|(name, after)| (format!("{name}_ms"), (after.as_millis() as u64).into()))
                .collect(),
        }
    }

    /// With its newline. `at` counts from the start of the call.
    pub(super) fn to_json(&self, at: Duration) -> String {
        #[derive(Serialize)]
        struct Timed<'a> {
            at_ms: u128,
            #[serde(flatten)]
            line: &'a Line<'a>,
        }
        serde_json::to_string(&Timed { at_ms: at.as_millis(), line: self }).unwrap_or_default() + "\n"
    }
}
