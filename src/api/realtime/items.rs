//! Conversation items, from the wire and to it.
//!
//! Clients are strict about these shapes: a field that does not apply is left out rather than null, except that
//! spoken content always has a `transcript`.

use antiphon_actors::ingest::Speech;
use antiphon_actors::session::{Content, Item, NewItem, fresh_id};
use antiphon_actors::thinker::{Part, Role, ToolCall, ToolResult};
use antiphon_actors::{AudioFormat, Resampler, SPEECH_RATE};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::error::ApiError;
use crate::api::media::Intake;
use crate::api::request::{content_text, role, typed};
use crate::api::upload::FOR_CALLS;
use crate::engine::Engine;
use antiphon_config::Limits;

const LONGEST_ID_BYTES: usize = 256;

#[derive(Deserialize)]
struct Given {
    id: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    role: Option<String>,
    #[serde(default)]
    content: Value,
    call_id: Option<String>,
    name: Option<String>,
    arguments: Option<String>,
    output: Option<Value>,
}

/// `place` is where the item lies in the client's event, and `format` is that of any audio in it.
pub async fn parse(
    place: &str,
    item: Value,
    format: AudioFormat,
    engine: &Engine,
    intake: &mut Intake<'_>,
) -> Result<NewItem, ApiError> {
    let mut given: Given = typed(place, item)?;
    let param = |key: &str| format!("{place}.{key}");
    let missing = |key| ApiError::missing(&param(key));
    for (key, name) in [("id", &given.id), ("call_id", &given.call_id), ("name", &given.name)] {
        if name.as_ref().is_some_and(|name| name.len() > LONGEST_ID_BYTES) {
            return Err(ApiError::too_large(&format!("the item's {key}"), LONGEST_ID_BYTES).at(&param(key)));
        }
    }
    let Limits { text_bytes, turn_seconds, .. } = engine.config.limits;
    let (mut audio, mut parts) = (None, None);
    let (content, text_key) = match given.kind.as_deref().unwrap_or("message") {
        "message" => {
            let role = role(&param("role"), &given.role.ok_or_else(|| missing("role"))?)?;
            parts = media_parts(&param("content"), role, &mut given.content, format, turn_seconds, intake)
                .await?;
            let images = given
                .content
                .as_array_mut()
                .map_or(0, |parts| parts.extract_if(.., |part| is_image(part)).count());
            audio = take_audio(&param("content"), &mut given.content)?;
            let text = content_text(&param("content"), given.content)?;
            let text = Some(text).filter(|text| audio.is_none() || !text.is_empty());
            (Content::Message { role, spoken: audio.is_some(), text, images }, "content")
        }
        "function_call" => {
            let (id, name) = (
                given.call_id.unwrap_or_else(|| fresh_id("call")),
                given.name.ok_or_else(|| missing("name"))?,
            );
            let arguments = given.arguments.ok_or_else(|| missing("arguments"))?;
            (Content::ToolCall(ToolCall { id, name, arguments }), "arguments")
        }
        "function_call_output" => {
            let call_id = given.call_id.ok_or_else(|| missing("call_id"))?;
            let output = match given.output.ok_or_else(|| missing("output"))? {
                Value::String(text) => text,
                other => other.to_string(),
            };
            (Content::ToolResult(ToolResult { call_id, output }), "output")
        }
        other => return Err(ApiError::unsupported(&param("type"), format_args!("items of type {other:?}"))),
    };
    let item = Item { id: given.id.unwrap_or_else(|| fresh_id("item")), content, complete: true };
    if item.text().len() > text_bytes {
        return Err(ApiError::over_size("the item's text", text_bytes, "text_bytes").at(&param(text_key)));
    }
    let speech = match audio.filter(|_| !intake.takes_audio() || engine.stages.recogniser().is_ok()) {
        Some(bytes) => {
            let mut detector = engine.silero.detector();
            let detect =
                move |_| Ok(Speech::detect(samples_in(&bytes, format, turn_seconds)?, &mut detector));
            Some(FOR_CALLS.run(detect).await.map_err(|error| error.at(&param("content")))?)
        }
        None => None,
    };
    Ok(NewItem { item, speech, parts })
}

fn is_image(part: &Value) -> bool {
    part["type"] == "input_image" || part["type"] == "image_url"
}

/// Such a part is only its audio: any text beside that is not the item's, and would escape its limit.
fn is_untranscribed(part: &Value) -> bool {
    part["type"] == "input_audio" && part["transcript"].is_null()
}

/// All the parts of a message in their order, if any is a recording or an image that goes to the model.
async fn media_parts(
    param: &str,
    role: Role,
    content: &mut Value,
    format: AudioFormat,
    most_seconds: u32,
    intake: &mut Intake<'_>,
) -> Result<Option<Vec<Part>>, ApiError> {
    let mut parts = Vec::new();
    for (index, part) in content.as_array_mut().into_iter().flatten().enumerate() {
        let (param, kind) =
            (format!("{param}[{index}]"), part["type"].as_str().unwrap_or_default().to_owned());
        let audio = part["audio"].as_str().filter(|audio| kind == "input_audio" && !audio.is_empty());
        if let Some(audio) = audio.filter(|_| intake.takes_audio()) {
            let bytes = decode_audio(&param, audio)?;
            parts.push(intake.audio(&param, role, move |_| samples_in(&bytes, format, most_seconds)).await?);
        } else if is_image(part) {
            parts.push(intake.image(&param, &kind, role, part["image_url"].take()).await?);
        } else if let Some(text) = part["text"].as_str().or(part["transcript"].as_str())
            && !is_untranscribed(part)
        {
            parts.push(Part::Text(text.into()));
        }
    }
    Ok(parts.iter().any(|part| matches!(part, Part::Media(_))).then_some(parts))
}

pub fn decode_audio(param: &str, base64: &str) -> Result<Vec<u8>, ApiError> {
    let audio = STANDARD_PAD_INDIFFERENT.decode(base64);
    audio.map_err(|error| ApiError::invalid(param, format_args!("it is not base64 ({error})")))
}

/// Removes the audio parts that have no transcript to stand for them, and returns their audio end to end.
fn take_audio(param: &str, content: &mut Value) -> Result<Option<Vec<u8>>, ApiError> {
    let Value::Array(parts) = content else { return Ok(None) };
    let untranscribed = parts.extract_if(.., |part| is_untranscribed(part));
    let clips = untranscribed.map(|part| decode_audio(param, part["audio"].as_str().unwrap_or_default()));
    let clips = clips.collect::<Result<Vec<_>, _>>()?;
    Ok((!clips.is_empty()).then(|| clips.concat()))
}

fn samples_in(bytes: &[u8], format: AudioFormat, most_seconds: u32) -> Result<Vec<f32>, ApiError> {
    let longest = (most_seconds * format.rate()) as usize * format.sample_bytes();
    if bytes.len() > longest {
        return Err(ApiError::over_size("the item's audio", longest, "turn_seconds"));
    }
    let mut resampler = Resampler::new(format.rate(), SPEECH_RATE).map_err(ApiError::internal)?;
    Ok([resampler.push(&format.decode(bytes)), resampler.finish()].concat())
}

pub fn wire(Item { id, content, complete }: &Item) -> Value {
    let mut item = match content {
        Content::Message { role, spoken, text, images } => {
            let (role, direction) = match role {
                Role::System => ("system", "input"),
                Role::User => ("user", "input"),
                Role::Assistant => ("assistant", "output"),
            };
            let (medium, key) = if *spoken { ("audio", "transcript") } else { ("text", "text") };
            let has_words = *spoken || *images == 0 || text.as_ref().is_some_and(|text| !text.is_empty());
            let words = has_words.then(|| json!({"type": format!("{direction}_{medium}"), key: text}));
            let content =
                words.into_iter().chain(std::iter::repeat_n(json!({"type": "input_image"}), *images));
            json!({"type": "message", "role": role, "content": content.collect::<Value>()})
        }
        Content::ToolCall(ToolCall { id, name, arguments }) => {
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments})
        }
        Content::ToolResult(ToolResult { call_id, output }) => {
            json!({"type": "function_call_output", "call_id": call_id, "output": output})
        }
    };
    (item["id"], item["object"]) = (json!(id), json!("realtime.item"));
    item["status"] = if *complete { "completed" } else { "incomplete" }.into();
    item
}
