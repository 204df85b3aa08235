//! The role and the text of a message, which a chat message and a Realtime item give in the same way.

use antiphon_actors::thinker::Role;
use serde::Deserialize;
use serde_json::Value;

use crate::Error;
use crate::json::typed;

/// A content part that stands for text.
#[derive(Debug, Deserialize)]
pub struct Part {
    #[serde(rename = "type")]
    pub kind: String,
    pub text: Option<String>,
    /// A spoken item that a client replays has this in place of its audio.
    pub transcript: Option<String>,
}

pub fn role(param: &str, name: &str) -> Result<Role, Error> {
    match name {
        "system" | "developer" => Ok(Role::System),
        "user" => Ok(Role::User),
        "assistant" => Ok(Role::Assistant),
        other => Err(Error::unsupported(param, format_args!("the role {other:?}"))),
    }
}

/// The text of a message's content, which is a string or a list of parts.
pub fn content_text(param: &str, content: Value) -> Result<String, Error> {
    match content {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text),
        parts => joined_text(param, typed(param, parts)?),
    }
}

pub(crate) fn joined_text(param: &str, parts: Vec<Part>) -> Result<String, Error> {
    let text = |Part { kind, text, transcript }| {
        text.or(transcript)
            .ok_or_else(|| Error::unsupported(param, format_args!("{kind:?} parts without text")))
    };
    Ok(parts.into_iter().map(text).collect::<Result<Vec<_>, _>>()?.join("\n"))
}
