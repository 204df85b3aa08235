//! From an item that a client gives to one for the history, with its media decoded.

use antiphon_actors::AudioFormat;
use antiphon_actors::session::{Content, Item, NewItem, fresh_id};
use antiphon_actors::thinker::{Part, Role, ToolCall, ToolResult};
use antiphon_config::Limits;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use serde_json::Value;

use crate::client_event::{ContentPart, Given, MessageContent};
use crate::content::{joined_text, role};
use crate::engine::{Capabilities, EngineClient, ItemAudio, LoadMedia};
use crate::{Error, SessionObject};

const MAX_ID_BYTES: usize = 256;

/// Reads the items of one event.
pub struct ItemReader<M> {
    media: M,
    format: AudioFormat,
    capabilities: Capabilities,
    limits: Limits,
}

/// A message's content, as the history and ASR need it.
#[derive(Default)]
struct Message {
    text: String,
    /// The parts that have no transcript, end to end.
    audio: Option<Vec<u8>>,
    images: usize,
}

impl<M: LoadMedia> ItemReader<M> {
    pub fn new(session: &SessionObject, engine: &impl EngineClient, media: M) -> Result<Self, Error> {
        let (capabilities, limits) = (engine.capabilities(), *engine.limits());
        Ok(Self { media, format: session.input_format()?, capabilities, limits })
    }

    /// `path` is where the item lies in the client's event.
    pub async fn read(&mut self, path: &str, given: Given) -> Result<NewItem, Error> {
        let param = |key: &str| format!("{path}.{key}");
        let missing = |key| Error::missing(&param(key));
        for (key, name) in [("id", &given.id), ("call_id", &given.call_id), ("name", &given.name)] {
            if name.as_ref().is_some_and(|name| name.len() > MAX_ID_BYTES) {
                return Err(Error::too_large(&format!("the item's {key}"), MAX_ID_BYTES).at(&param(key)));
            }
        }
        let (content, text_key, audio, parts) = match given.kind.as_deref().unwrap_or("message") {
            "message" => {
                let role = role(&param("role"), &given.role.ok_or_else(|| missing("role"))?)?;
                let (Message { text, audio, images }, parts) =
                    self.message(&param("content"), role, given.content).await?;
                let text = Some(text).filter(|text| audio.is_none() || !text.is_empty());
                (Content::Message { role, spoken: audio.is_some(), text, images }, "content", audio, parts)
            }
            "function_call" => {
                let id = given.call_id.unwrap_or_else(|| fresh_id("call"));
                let name = given.name.ok_or_else(|| missing("name"))?;
                let arguments = given.arguments.ok_or_else(|| missing("arguments"))?;
                (Content::ToolCall(ToolCall { id, name, arguments }), "arguments", None, None)
            }
            "function_call_output" => {
                let call_id = given.call_id.ok_or_else(|| missing("call_id"))?;
                let output = match given.output.ok_or_else(|| missing("output"))? {
                    Value::String(text) => text,
                    other => other.to_string(),
                };
                (Content::ToolResult(ToolResult { call_id, output }), "output", None, None)
            }
            other => return Err(Error::unsupported(&param("type"), format_args!("items of type {other:?}"))),
        };
        let item = Item { id: given.id.unwrap_or_else(|| fresh_id("item")), content, complete: true };
        if item.text().len() > self.limits.text_bytes {
            let error = Error::over_size("the item's text", self.limits.text_bytes, "text_bytes");
            return Err(error.at(&param(text_key)));
        }
        let speech = match audio.filter(|_| !self.capabilities.skips_asr()).map(|bytes| self.audio(bytes)) {
            Some(audio) => Some(self.media.load_speech(&param("content"), audio).await?),
            None => None,
        };
        Ok(NewItem { item, speech, parts })
    }

    /// Also returns all the parts in their order, if any is audio or an image that goes to the thinker.
    async fn message(
        &mut self,
        param: &str,
        role: Role,
        content: MessageContent,
    ) -> Result<(Message, Option<Vec<Part>>), Error> {
        let mut content = match content {
            MessageContent::Text(text) => return Ok((Message { text, ..Message::default() }, None)),
            MessageContent::Parts(parts) => parts.at(param)?.unwrap_or_default(),
        };
        let mut parts = Vec::new();
        for (index, part) in content.iter_mut().enumerate() {
            parts.extend(self.thinker_part(&format!("{param}[{index}]"), role, part).await?);
        }
        let has_media = parts.iter().any(|part| matches!(part, Part::Media(_)));
        Ok((Message::of(param, content)?, has_media.then_some(parts)))
    }

    async fn thinker_part(
        &mut self,
        param: &str,
        role: Role,
        part: &mut ContentPart,
    ) -> Result<Option<Part>, Error> {
        match part {
            ContentPart::Image { kind, url } => {
                self.media.load_image(param, kind, role, url.take()).await.map(Some)
            }
            ContentPart::Audio(audio) | ContentPart::Text { audio: Some(audio), .. }
                if self.capabilities.takes_audio && !audio.is_empty() =>
            {
                let audio = self.audio(decode_base64(param, audio)?);
                self.media.load_audio(param, role, audio).await.map(Some)
            }
            ContentPart::Audio(_) => Ok(None),
            ContentPart::Text { part, .. } => {
                let text = part.as_valid().and_then(|part| part.text.as_ref().or(part.transcript.as_ref()));
                Ok(text.cloned().map(Part::Text))
            }
        }
    }

    fn audio(&self, bytes: Vec<u8>) -> ItemAudio {
        ItemAudio { bytes, format: self.format, max_seconds: self.limits.turn_seconds }
    }
}

impl Message {
    fn of(param: &str, content: Vec<ContentPart>) -> Result<Self, Error> {
        let (mut message, mut texts) = (Self::default(), Vec::new());
        for part in content {
            match part {
                ContentPart::Image { .. } => message.images += 1,
                ContentPart::Audio(audio) => {
                    message.audio.get_or_insert_default().extend(decode_base64(param, &audio)?);
                }
                ContentPart::Text { part, .. } => texts.push(part),
            }
        }
        let texts = texts.into_iter().enumerate().map(|(index, part)| part.at(&format!("{param}.[{index}]")));
        Ok(Self { text: joined_text(param, texts.collect::<Result<_, _>>()?)?, ..message })
    }
}

pub fn decode_base64(param: &str, text: &str) -> Result<Vec<u8>, Error> {
    let bytes = STANDARD_PAD_INDIFFERENT.decode(text);
    bytes.map_err(|error| Error::invalid(param, format_args!("it is not base64 ({error})")))
}
