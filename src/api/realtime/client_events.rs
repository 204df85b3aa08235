//! From a client's events to a Session's commands.

use std::collections::HashSet;
use std::time::Duration;

use antiphon_actors::ingest::Speech;
use antiphon_actors::session::{Command, ContextItem, Place, ReplyRequest, fresh_id};
use serde_json::{Value, json};

use super::items;
use super::response::Response;
use super::session::SessionObject;
use crate::api::error::ApiError;
use crate::api::media::Intake;
use crate::api::request::typed;
use crate::api::upload::FOR_CALLS;
use crate::engine::Engine;
use antiphon_config::Limits;

const LARGEST_METADATA_BYTES: usize = 64 << 10;

/// What the connection has to know about a command.
pub enum Effect {
    None,
    /// The session once the command is carried out.
    Session(Box<SessionObject>),
    /// The response that it starts.
    Response(Box<Response>),
}

pub async fn parse(
    mut event: Value,
    session: &SessionObject,
    engine: &Engine,
) -> Result<(Command, Effect), ApiError> {
    let command = match &*required::<String>(&mut event, "type")? {
        "session.update" => return update(required(&mut event, "session")?, session, engine).await,
        "transcription_session.update" => {
            let session = session.updated("session", json!({"type": "transcription"}))?;
            return update(required(&mut event, "session")?, &session, engine).await;
        }
        "input_audio_buffer.append" => {
            Command::Append(items::decode_audio("audio", &required::<String>(&mut event, "audio")?)?)
        }
        "input_audio_buffer.commit" => Command::Commit,
        "input_audio_buffer.clear" => Command::Clear,
        "conversation.item.create" => {
            let place = match optional::<String>(&mut event, "previous_item_id")? {
                None => Place::Last,
                Some(id) if id == "root" => Place::First,
                Some(id) => Place::After(id),
            };
            let (item, intake) = (required(&mut event, "item")?, &mut Intake::new(engine, &FOR_CALLS));
            let item = items::parse("item", item, session.input_format()?, engine, intake);
            Command::AddItem(item.await?, place)
        }
        "conversation.item.retrieve" => Command::RetrieveItem(required(&mut event, "item_id")?),
        "conversation.item.delete" => Command::DeleteItem(required(&mut event, "item_id")?),
        "conversation.item.truncate" => {
            let played = Duration::from_millis(required::<f64>(&mut event, "audio_end_ms")? as u64);
            Command::TruncateItem { id: required(&mut event, "item_id")?, played }
        }
        "response.create" if session.only_transcribes() => {
            return Err(ApiError::unsupported("type", "responses in a transcription session"));
        }
        "response.create" => {
            return reply(optional(&mut event, "response")?.unwrap_or_else(|| json!({})), session, engine)
                .await;
        }
        "response.cancel" => Command::Cancel(optional(&mut event, "response_id")?),
        "output_audio_buffer.clear" => {
            return Err(ApiError::unsupported("type", "WebRTC, which output_audio_buffer.clear is for"));
        }
        other => return Err(ApiError::unsupported("type", format_args!("the event {other:?}"))),
    };
    Ok((command, Effect::None))
}

fn optional<T: serde::de::DeserializeOwned>(event: &mut Value, key: &str) -> Result<Option<T>, ApiError> {
    typed(key, event.get_mut(key).map(Value::take).unwrap_or_default())
}

fn required<T: serde::de::DeserializeOwned>(event: &mut Value, key: &str) -> Result<T, ApiError> {
    optional(event, key)?.ok_or_else(|| ApiError::missing(key))
}

async fn update(
    changes: Value,
    session: &SessionObject,
    engine: &Engine,
) -> Result<(Command, Effect), ApiError> {
    let has_tools = !changes["tools"].is_null();
    let updated = session.updated("session", changes)?;
    let settings =
        if has_tools { updated.checked_settings(engine).await? } else { updated.settings(engine)? };
    Ok((Command::Configure(Box::new(settings)), Effect::Session(Box::new(updated))))
}

/// A response's overrides have the same keys as the session's settings.
async fn reply(
    mut overrides: Value,
    session: &SessionObject,
    engine: &Engine,
) -> Result<(Command, Effect), ApiError> {
    let (out_of_band, metadata) = (overrides["conversation"] == "none", overrides["metadata"].clone());
    if metadata.to_string().len() > LARGEST_METADATA_BYTES {
        return Err(ApiError::too_large("the metadata", LARGEST_METADATA_BYTES).at("response.metadata"));
    }
    let context = match optional(&mut overrides, "input")? {
        Some(input) => Some(context(input, session, engine).await?),
        None => None,
    };
    let (id, overridden) = (fresh_id("resp"), session.updated("response", overrides)?);
    let response = Response::new(&id, &overridden)?.asked_with(metadata, out_of_band);
    let request = ReplyRequest { id, settings: overridden.reply_settings(engine)?, out_of_band, context };
    Ok((Command::Reply(Box::new(request)), Effect::Response(Box::new(response))))
}

async fn context(
    input: Vec<Value>,
    session: &SessionObject,
    engine: &Engine,
) -> Result<Vec<ContextItem>, ApiError> {
    let Limits { items: most, turn_seconds, .. } = engine.config.limits;
    if input.len() > most {
        return Err(ApiError::invalid(
            "response.input",
            format_args!("the limit is {most} items (limits.items)"),
        ));
    }
    let (mut context, mut intake) = (Vec::new(), Intake::new(engine, &FOR_CALLS));
    let (mut referred, mut seconds) = (HashSet::new(), 0.0);
    for (index, mut item) in input.into_iter().enumerate() {
        let place = format!("response.input[{index}]");
        if item["type"] == "item_reference" {
            let id: String = required(&mut item, "id")?;
            // Repeats would let a small event ask for many times the history's size.
            if !referred.insert(id.clone()) {
                return Err(ApiError::invalid(&place, "it refers to an item a second time"));
            }
            context.push(ContextItem::Known(id));
            continue;
        }
        let item = items::parse(&place, item, session.input_format()?, engine, &mut intake).await?;
        seconds += item.speech.as_ref().map_or(0.0, Speech::seconds);
        if seconds > turn_seconds.into() {
            let limit = format_args!("the limit is {turn_seconds} s of audio in all (limits.turn_seconds)");
            return Err(ApiError::invalid(&place, limit));
        }
        context.push(ContextItem::New(item));
    }
    Ok(context)
}
