//! The events that a client sends. They are the same in both dialects.
//!
//! Reading them needs no session and no engine. Unknown keys are ignored at every depth, and a malformed field
//! keeps its error until the session reads it (see [`Parsed`]).

use antiphon_config::Limits;
use serde::Deserialize;
use serde_json::Value;

use crate::content::Part;
use crate::json::{self, Field, Parsed, take};
use crate::{Error, SessionPatch};

/// An error echoes the id, so a longer one is left out.
const MAX_EVENT_ID_BYTES: usize = 256 << 10;

#[derive(Debug, Deserialize)]
#[serde(tag = "type")]
pub enum ClientEvent {
    #[serde(rename = "session.update")]
    SessionUpdate { session: Field<SessionPatch> },
    /// The beta dialect's way to make the session a transcription session.
    #[serde(rename = "transcription_session.update")]
    TranscriptionSessionUpdate { session: Field<SessionPatch> },
    /// The audio is base64, in the session's input format, and may end inside a sample.
    #[serde(rename = "input_audio_buffer.append")]
    InputAudioAppend { audio: Field<String> },
    #[serde(rename = "input_audio_buffer.commit")]
    InputAudioCommit,
    #[serde(rename = "input_audio_buffer.clear")]
    InputAudioClear,
    #[serde(rename = "conversation.item.create")]
    ItemCreate { previous_item_id: Field<String>, item: Field<Given> },
    #[serde(rename = "conversation.item.retrieve")]
    ItemRetrieve { item_id: Field<String> },
    #[serde(rename = "conversation.item.delete")]
    ItemDelete { item_id: Field<String> },
    #[serde(rename = "conversation.item.truncate")]
    ItemTruncate { item_id: Field<String>, audio_end_ms: Field<f64> },
    #[serde(rename = "response.create")]
    ResponseCreate { response: Field<ResponseParams> },
    #[serde(rename = "response.cancel")]
    ResponseCancel { response_id: Field<String> },
    #[serde(rename = "output_audio_buffer.clear")]
    OutputAudioClear,
}

/// One JSON message from a client. Even a bad one may have an id, which its error then names.
#[derive(Debug)]
pub(crate) struct ClientMessage {
    pub event_id: Option<String>,
    pub event: Result<ClientEvent, Error>,
}

impl ClientMessage {
    pub fn parse(bytes: &[u8], limits: &Limits) -> Self {
        let object = json::object(bytes, limits);
        let event_id = object.as_ref().ok().and_then(|object| object["event_id"].as_str());
        let event_id = event_id.filter(|id| id.len() <= MAX_EVENT_ID_BYTES).map(str::to_owned);
        let event = object.and_then(|object| {
            let kind = Field::<String>::from(object["type"].clone()).required("type")?;
            // Fields keep their errors, so only an unknown tag fails here.
            serde_json::from_value(object)
                .map_err(|_| Error::unsupported("type", format_args!("the event {kind:?}")))
        });
        Self { event_id, event }
    }
}

/// The `response` of `response.create`.
#[derive(Debug, Deserialize)]
#[serde(from = "Value")]
pub struct ResponseParams {
    /// Asked for by `"conversation": "none"`.
    pub out_of_band: bool,
    /// Echoed in the response, whatever it is.
    pub metadata: Value,
    /// What the model sees in place of the conversation.
    pub input: Field<Vec<InputItem>>,
    /// The other keys are the session's, and hold for this response alone.
    pub overrides: SessionPatch,
}

impl Default for ResponseParams {
    fn default() -> Self {
        Value::Object(Default::default()).into()
    }
}

impl From<Value> for ResponseParams {
    fn from(mut params: Value) -> Self {
        Self {
            out_of_band: params["conversation"] == "none",
            metadata: take(&mut params, "metadata"),
            input: take(&mut params, "input").into(),
            overrides: params.into(),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(from = "Value")]
pub enum InputItem {
    /// With the id of an item in the conversation.
    Reference(Field<String>),
    New(Parsed<Box<Given>>),
}

impl From<Value> for InputItem {
    fn from(mut item: Value) -> Self {
        match item["type"] == "item_reference" {
            true => Self::Reference(take(&mut item, "id").into()),
            false => Self::New(item.into()),
        }
    }
}

/// An item as a client gives it. Which fields it needs depends on its type, which is `message` by default.
///
/// serde's error messages quote this struct's name.
#[derive(Debug, Deserialize)]
pub struct Given {
    pub id: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub role: Option<String>,
    #[serde(default)]
    pub content: MessageContent,
    pub call_id: Option<String>,
    pub name: Option<String>,
    pub arguments: Option<String>,
    /// A tool's result. Any JSON but a string is taken as its own text.
    pub output: Option<Value>,
}

#[derive(Debug, Deserialize)]
#[serde(from = "Value")]
pub enum MessageContent {
    Text(String),
    Parts(Field<Vec<ContentPart>>),
}

impl Default for MessageContent {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl From<Value> for MessageContent {
    fn from(content: Value) -> Self {
        match content {
            Value::String(text) => Self::Text(text),
            parts => Self::Parts(parts.into()),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(from = "Value")]
pub enum ContentPart {
    /// `kind` is `input_image`, or `image_url` as in a chat message.
    Image { kind: String, url: Option<String> },
    /// Base64 audio with no transcript. Any text beside it is dropped, since it would escape the item's limit.
    Audio(String),
    /// Text, or the transcript of `audio`. A model that takes audio gets that in place of the transcript.
    Text { part: Parsed<Part>, audio: Option<String> },
}

impl From<Value> for ContentPart {
    fn from(mut part: Value) -> Self {
        let string = |value| if let Value::String(text) = value { Some(text) } else { None };
        match part["type"].as_str() {
            Some(kind @ ("input_image" | "image_url")) => {
                let (kind, mut source) = (kind.to_owned(), take(&mut part, "image_url"));
                Self::Image { kind, url: string(source.get_mut("url").map(Value::take).unwrap_or(source)) }
            }
            Some("input_audio") => {
                let audio = string(take(&mut part, "audio"));
                match part["transcript"].is_null() {
                    true => Self::Audio(audio.unwrap_or_default()),
                    false => Self::Text { part: part.into(), audio },
                }
            }
            _ => Self::Text { part: part.into(), audio: None },
        }
    }
}
