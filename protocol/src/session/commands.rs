//! From a client's events to the Session actor's commands. Nothing changes here, so a refused event leaves no trace.

use std::collections::HashSet;
use std::time::Duration;

use antiphon_actors::ingest::Speech;
use antiphon_actors::session::{Command, ContextItem, Place, ReplyRequest, fresh_id};
use antiphon_config::Limits;

use super::items::{ItemReader, decode_base64};
use super::response::ResponseStream;
use crate::client_event::{InputItem, ResponseParams};
use crate::engine::EngineClient;
use crate::{ClientEvent, Error, SessionObject, SessionPatch};

const MAX_METADATA_BYTES: usize = 64 << 10;

/// What a command changes in the protocol's own state.
pub enum Effect {
    None,
    /// The session object once the command is carried out.
    Session(Box<SessionObject>),
    /// The response that it starts.
    Response(Box<ResponseStream>),
}

pub async fn prepare(
    event: ClientEvent,
    session: &SessionObject,
    engine: &impl EngineClient,
) -> Result<(Command, Effect), Error> {
    // The large futures are boxed, or each append would pay to move them.
    let command = match event {
        ClientEvent::SessionUpdate { session: patch } => {
            return Box::pin(update_session(patch.required("session")?, session, engine)).await;
        }
        ClientEvent::TranscriptionSessionUpdate { session: patch } => {
            let session =
                Box::pin(session.patched("session", SessionPatch::transcription_only(), engine)).await?;
            return Box::pin(update_session(patch.required("session")?, &session, engine)).await;
        }
        ClientEvent::InputAudioAppend { audio } => {
            Command::Append(decode_base64("audio", &audio.required("audio")?)?)
        }
        ClientEvent::InputAudioCommit => Command::Commit,
        ClientEvent::InputAudioClear => Command::Clear,
        ClientEvent::ItemCreate { previous_item_id, item } => {
            let place = match previous_item_id.at("previous_item_id")? {
                None => Place::Last,
                Some(id) if id == "root" => Place::First,
                Some(id) => Place::After(id),
            };
            let mut reader = ItemReader::new(session, engine, engine.media_loader())?;
            Command::AddItem(Box::pin(reader.read("item", item.required("item")?)).await?, place)
        }
        ClientEvent::ItemRetrieve { item_id } => Command::RetrieveItem(item_id.required("item_id")?),
        ClientEvent::ItemDelete { item_id } => Command::DeleteItem(item_id.required("item_id")?),
        ClientEvent::ItemTruncate { item_id, audio_end_ms } => {
            let played = Duration::from_millis(audio_end_ms.required("audio_end_ms")? as u64);
            Command::TruncateItem { id: item_id.required("item_id")?, played }
        }
        ClientEvent::ResponseCreate { .. } if session.is_transcription_only() => {
            return Err(Error::unsupported("type", "responses in a transcription session"));
        }
        ClientEvent::ResponseCreate { response } => {
            let response = response.at("response")?.unwrap_or_default();
            return Box::pin(create_response(response, session, engine)).await;
        }
        ClientEvent::ResponseCancel { response_id } => Command::Cancel(response_id.at("response_id")?),
        ClientEvent::OutputAudioClear => {
            return Err(Error::unsupported("type", "output_audio_buffer.clear, except over WebRTC or SIP"));
        }
    };
    Ok((command, Effect::None))
}

async fn update_session(
    patch: SessionPatch,
    session: &SessionObject,
    engine: &impl EngineClient,
) -> Result<(Command, Effect), Error> {
    let has_tools = patch.has_tools();
    let updated = session.patched("session", patch, engine).await?;
    let settings =
        if has_tools { updated.checked_settings(engine).await? } else { updated.settings(engine)? };
    Ok((Command::Configure(Box::new(settings)), Effect::Session(Box::new(updated))))
}

async fn create_response(
    ResponseParams { out_of_band, metadata, input, overrides }: ResponseParams,
    session: &SessionObject,
    engine: &impl EngineClient,
) -> Result<(Command, Effect), Error> {
    if metadata.to_string().len() > MAX_METADATA_BYTES {
        return Err(Error::too_large("the metadata", MAX_METADATA_BYTES).at("response.metadata"));
    }
    let context = match input.at("input")? {
        Some(input) => Some(read_input(input, session, engine).await?),
        None => None,
    };
    let (id, overridden) = (fresh_id("resp"), session.patched("response", overrides, engine).await?);
    let response = ResponseStream::new(id.clone(), &overridden)?.requested_with(metadata, out_of_band);
    let request = ReplyRequest { id, settings: overridden.reply_settings(engine)?, out_of_band, context };
    Ok((Command::Reply(Box::new(request)), Effect::Response(Box::new(response))))
}

async fn read_input(
    input: Vec<InputItem>,
    session: &SessionObject,
    engine: &impl EngineClient,
) -> Result<Vec<ContextItem>, Error> {
    let Limits { items: max_items, turn_seconds, .. } = *engine.limits();
    if input.len() > max_items {
        let limit = format_args!("the limit is {max_items} items (limits.items)");
        return Err(Error::invalid("response.input", limit));
    }
    let (mut context, mut reader) = (Vec::new(), ItemReader::new(session, engine, engine.media_loader())?);
    let (mut referenced, mut seconds) = (HashSet::new(), 0.0);
    for (index, item) in input.into_iter().enumerate() {
        let param = format!("response.input[{index}]");
        context.push(match item {
            InputItem::Reference(id) => {
                let id = id.required("id")?;
                // Repeats would let a small event ask for many times the history's size.
                if !referenced.insert(id.clone()) {
                    return Err(Error::invalid(&param, "it refers to an item a second time"));
                }
                ContextItem::Known(id)
            }
            InputItem::New(given) => {
                let item = reader.read(&param, *given.at(&param)?).await?;
                seconds += item.speech.as_ref().map_or(0.0, Speech::seconds);
                if seconds > turn_seconds.into() {
                    let limit =
                        format_args!("the limit is {turn_seconds} s of audio in all (limits.turn_seconds)");
                    return Err(Error::invalid(&param, limit));
                }
                ContextItem::New(item)
            }
        });
    }
    Ok(context)
}
