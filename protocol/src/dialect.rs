//! The two dialects on the wire. Beta differs from GA only in names and nesting, so it is a rewrite of GA's JSON,
//! and no type knows of it.

use antiphon_actors::session::fresh_id;
use serde::Serialize;
use serde_json::{Value, json};

use crate::ServerEvent;
use crate::settings::format;

/// The beta dialect's flat keys, and their paths in GA.
const FLAT_KEYS: [(&str, &[&str]); 9] = [
    ("modalities", &["output_modalities"]),
    ("max_response_output_tokens", &["max_output_tokens"]),
    ("input_audio_format", &["audio", "input", "format"]),
    ("input_audio_transcription", &["audio", "input", "transcription"]),
    ("input_audio_noise_reduction", &["audio", "input", "noise_reduction"]),
    ("turn_detection", &["audio", "input", "turn_detection"]),
    ("output_audio_format", &["audio", "output", "format"]),
    ("voice", &["audio", "output", "voice"]),
    ("speed", &["audio", "output", "speed"]),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Ga,
    Beta,
}

#[derive(Serialize)]
struct WithId<T> {
    #[serde(flatten)]
    event: T,
    event_id: String,
}

impl Dialect {
    /// The event's JSON text with a new `event_id`, unless this dialect has no such event.
    pub fn encode(self, event: &ServerEvent) -> Option<String> {
        let event_id = fresh_id("event");
        match self {
            Self::Ga => serde_json::to_string(&WithId { event, event_id }).ok(),
            Self::Beta => serde_json::to_string(&WithId { event: to_beta(event)?, event_id }).ok(),
        }
    }
}

fn to_beta(event: &ServerEvent) -> Option<Value> {
    let mut event = serde_json::to_value(event).ok()?;
    event["type"] = match event["type"].as_str()? {
        "conversation.item.done" => return None,
        "conversation.item.added" => "conversation.item.created".into(),
        kind if event["session"]["type"] == "transcription" => format!("transcription_{kind}"),
        kind => kind.replace(".output_audio", ".audio").replace(".output_text", ".text"),
    }
    .into();
    event.get_mut("item").into_iter().for_each(rename_parts);
    event.get_mut("session").into_iter().for_each(flatten);
    if let Some(response) = event.get_mut("response") {
        // Unlike a session, a response has the same name for this in both dialects.
        let max_tokens = response["max_output_tokens"].clone();
        flatten(response);
        response.as_object_mut()?.shift_remove("max_response_output_tokens");
        response["max_output_tokens"] = max_tokens;
        response["output"].as_array_mut()?.iter_mut().for_each(rename_parts);
    }
    Some(event)
}

/// A client's settings in GA's shape. Flat keys are taken in either dialect: a phone bridge that sends them
/// without the beta header would otherwise get PCM, and play it as noise.
pub(crate) fn nested(mut settings: Value) -> Value {
    for (flat, path) in FLAT_KEYS {
        let Some(value) = settings.as_object_mut().and_then(|settings| settings.shift_remove(flat)) else {
            continue;
        };
        let target = path.iter().try_fold(&mut settings, |parent, key| {
            (parent.is_object() || parent.is_null()).then(|| &mut parent[key])
        });
        if let Some(target) = target.filter(|target| target.is_null()) {
            *target = value;
        }
    }
    for pointer in ["/audio/input/format", "/audio/output/format"] {
        if let Some(given) = settings.pointer_mut(pointer)
            && let Some(name) = given.as_str()
        {
            *given = format::named(name);
        }
    }
    // Audio always comes with its transcript.
    if let Some(Value::Array(modalities)) = settings.get_mut("output_modalities")
        && modalities.contains(&json!("audio"))
    {
        modalities.retain(|modality| modality != "text");
    }
    settings
}

/// Gives a session or a response the beta dialect's keys.
fn flatten(object: &mut Value) {
    for (flat, path) in FLAT_KEYS {
        let Some(value) = path.iter().try_fold(&*object, |parent, key| parent.get(key)) else { continue };
        object[flat] = match flat {
            "input_audio_format" | "output_audio_format" => format::beta_name(value).into(),
            "modalities" if *value == json!(["audio"]) => json!(["text", "audio"]),
            "voice" => value.get("id").unwrap_or(value).clone(),
            _ => value.clone(),
        };
    }
    if let Some(object) = object.as_object_mut() {
        object
            .retain(|key, _| !["type", "audio", "output_modalities", "max_output_tokens"].contains(&&**key));
    }
}

/// In beta, `output_text` and `output_audio` are `text` and `audio`.
fn rename_parts(item: &mut Value) {
    for part in item.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(kind) = part["type"].as_str().and_then(|kind| kind.strip_prefix("output_")) {
            part["type"] = kind.into();
        }
    }
}
