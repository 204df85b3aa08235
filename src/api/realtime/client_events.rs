//! From a client's events to a Session's commands.

use std::time::Duration;

use antiphon_actors::session::{Command, Place};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use serde::Deserialize;
use serde_json::{Value, json};

use super::session::SessionObject;
use crate::api::error::ApiError;
use crate::api::request::{content_text, role, typed};
use crate::engine::Engine;

const LONGEST_ITEM_BYTES: usize = 256 << 10;
const LONGEST_ID_BYTES: usize = 256;

/// The command for `event`, and with a `session.update` the session that will result.
pub fn parse(
    mut event: Value,
    session: &SessionObject,
    engine: &Engine,
) -> Result<(Command, Option<SessionObject>), ApiError> {
    let command =
        match &*required::<String>(&mut event, "type")? {
            "session.update" => {
                let updated = session.updated("session", required(&mut event, "session")?)?;
                return Ok((Command::Configure(Box::new(updated.settings(engine)?)), Some(updated)));
            }
            "input_audio_buffer.append" => {
                let audio = STANDARD_PAD_INDIFFERENT.decode(required::<String>(&mut event, "audio")?);
                Command::Append(audio.map_err(|error| {
                    ApiError::invalid("audio", format_args!("it is not base64 ({error})"))
                })?)
            }
            "input_audio_buffer.commit" => Command::Commit,
            "input_audio_buffer.clear" => Command::Clear,
            "conversation.item.create" => add_item(&mut event)?,
            "conversation.item.retrieve" => Command::RetrieveItem(required(&mut event, "item_id")?),
            "conversation.item.delete" => Command::DeleteItem(required(&mut event, "item_id")?),
            "conversation.item.truncate" => {
                let played = Duration::from_millis(required::<f64>(&mut event, "audio_end_ms")? as u64);
                Command::TruncateItem { id: required(&mut event, "item_id")?, played }
            }
            "response.create" => {
                reply(optional(&mut event, "response")?.unwrap_or_else(|| json!({})), session, engine)?
            }
            "response.cancel" => Command::Cancel(optional(&mut event, "response_id")?),
            other => return Err(ApiError::unsupported("type", format_args!("the event {other:?}"))),
        };
    Ok((command, None))
}

fn optional<T: serde::de::DeserializeOwned>(event: &mut Value, key: &str) -> Result<Option<T>, ApiError> {
    typed(key, event.get_mut(key).map(Value::take).unwrap_or_default())
}

fn required<T: serde::de::DeserializeOwned>(event: &mut Value, key: &str) -> Result<T, ApiError> {
    optional(event, key)?.ok_or_else(|| ApiError::missing(key))
}

fn add_item(event: &mut Value) -> Result<Command, ApiError> {
    #[derive(Deserialize)]
    struct Item {
        id: Option<String>,
        #[serde(rename = "type")]
        kind: Option<String>,
        role: Option<String>,
        #[serde(default)]
        content: Value,
    }
    let item: Item = required(event, "item")?;
    if let Some(kind) = item.kind.filter(|kind| kind != "message") {
        return Err(ApiError::unsupported("item.type", format_args!("items of type {kind:?}")));
    }
    let text = content_text("item.content", item.content)?;
    if text.len() > LONGEST_ITEM_BYTES {
        return Err(ApiError::too_large("the item's text", LONGEST_ITEM_BYTES).at("item.content"));
    }
    if item.id.as_ref().is_some_and(|id| id.len() > LONGEST_ID_BYTES) {
        return Err(ApiError::too_large("the item's id", LONGEST_ID_BYTES).at("item.id"));
    }
    let place = match optional::<String>(event, "previous_item_id")? {
        None => Place::Last,
        Some(id) if id == "root" => Place::First,
        Some(id) => Place::After(id),
    };
    let role = role("item.role", &item.role.ok_or_else(|| ApiError::missing("item.role"))?)?;
    Ok(Command::AddItem { id: item.id, role, text, place })
}

/// A response's overrides have the same keys as the session's settings.
fn reply(overrides: Value, session: &SessionObject, engine: &Engine) -> Result<Command, ApiError> {
    if overrides["conversation"] == "none" || !overrides["input"].is_null() {
        return Err(ApiError::unsupported("response.conversation", "responses outside the conversation"));
    }
    let tag = overrides.get("metadata").map(Value::to_string);
    let mut settings = session.updated("response", overrides)?.reply_settings(engine)?;
    settings.tag = tag;
    Ok(Command::Reply(Box::new(settings)))
}
