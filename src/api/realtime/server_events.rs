//! From a Session's events to the Realtime protocol's.
//!
//! Clients are strict about these shapes: a field that does not apply is left out rather than null, except that
//! spoken content always has a `transcript`.

use antiphon_actors::session::{Event, Item, Outcome};
use antiphon_actors::thinker::{Role, Usage};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::api::error::ApiError;
use crate::audio::to_pcm16;

/// Remembers the response in progress, which most events have to name.
#[derive(Default)]
pub struct Translator {
    response: Value,
    item_id: String,
    previous_item_id: Option<String>,
    spoken: bool,
}

impl Translator {
    pub fn translate(&mut self, event: Event) -> Vec<Value> {
        match event {
            Event::SpeechStarted { item, at_ms } => {
                vec![
                    json!({"type": "input_audio_buffer.speech_started", "audio_start_ms": at_ms, "item_id": item}),
                ]
            }
            Event::SpeechStopped { item, at_ms } => {
                vec![
                    json!({"type": "input_audio_buffer.speech_stopped", "audio_end_ms": at_ms, "item_id": item}),
                ]
            }
            Event::Committed { item, previous } => {
                let committed = json!({"type": "input_audio_buffer.committed", "item_id": item.id, "previous_item_id": previous});
                [vec![committed], self.translate(Event::ItemAdded { item, previous })].concat()
            }
            Event::Transcribed { item, seconds, text: Ok(text) } => vec![json!({
                "type": "conversation.item.input_audio_transcription.completed",
                "item_id": item,
                "content_index": 0,
                "transcript": text,
                "usage": {"type": "duration", "seconds": seconds},
            })],
            Event::Transcribed { item, text: Err(failure), .. } => vec![json!({
                "type": "conversation.item.input_audio_transcription.failed",
                "item_id": item,
                "content_index": 0,
                "error": ApiError::from(failure).object(),
            })],
            Event::Cleared => vec![json!({"type": "input_audio_buffer.cleared"})],
            Event::ItemAdded { item, previous } => ["conversation.item.added", "conversation.item.done"]
                .map(|kind| json!({"type": kind, "previous_item_id": previous, "item": wire_item(&item)}))
                .into(),
            Event::ItemRetrieved(item) => {
                vec![json!({"type": "conversation.item.retrieved", "item": wire_item(&item)})]
            }
            Event::ItemDeleted(id) => vec![json!({"type": "conversation.item.deleted", "item_id": id})],
            Event::ItemTruncated { id, played } => vec![json!({
                "type": "conversation.item.truncated",
                "item_id": id,
                "content_index": 0,
                "audio_end_ms": played.as_millis() as u64,
            })],
            Event::ReplyStarted { id, item, previous, settings } => {
                let response = json!({
                    "object": "realtime.response",
                    "id": id,
                    "status": "in_progress",
                    "status_details": null,
                    "output": [],
                    "output_modalities": [if item.spoken { "audio" } else { "text" }],
                    "max_output_tokens": settings.max_tokens.map_or(json!("inf"), Value::from),
                    "usage": null,
                    "metadata": settings.tag.and_then(|tag| tag.parse::<Value>().ok()),
                });
                *self = Self {
                    response,
                    item_id: item.id.clone(),
                    previous_item_id: previous,
                    spoken: item.spoken,
                };
                self.open_response(&item)
            }
            Event::ReplyText(text) if self.spoken => {
                vec![self.content("response.output_audio_transcript.delta", "delta", text)]
            }
            Event::ReplyText(text) => vec![self.content("response.output_text.delta", "delta", text)],
            Event::ReplyAudio(samples) => {
                vec![self.content(
                    "response.output_audio.delta",
                    "delta",
                    STANDARD.encode(to_pcm16(&samples)),
                )]
            }
            Event::ReplyEnded { item, outcome, usage } => self.close_response(&item, outcome, usage),
        }
    }

    fn open_response(&self, item: &Item) -> Vec<Value> {
        let mut item = wire_item(item);
        (item["status"], item["content"]) = ("in_progress".into(), json!([]));
        vec![
            json!({"type": "response.created", "response": self.response}),
            json!({"type": "response.output_item.added", "response_id": self.response["id"], "output_index": 0, "item": item}),
            json!({"type": "conversation.item.added", "previous_item_id": self.previous_item_id, "item": item}),
            self.content("response.content_part.added", "part", self.part("")),
        ]
    }

    fn close_response(&self, item: &Item, outcome: Outcome, usage: Usage) -> Vec<Value> {
        let (text, item) = (item.text.as_deref().unwrap_or_default(), wire_item(item));
        let (status, details) = match outcome {
            Outcome::Completed => ("completed", Value::Null),
            Outcome::OutOfTokens => {
                ("incomplete", json!({"type": "incomplete", "reason": "max_output_tokens"}))
            }
            Outcome::Interrupted => ("cancelled", json!({"type": "cancelled", "reason": "turn_detected"})),
            Outcome::Cancelled => ("cancelled", json!({"type": "cancelled", "reason": "client_cancelled"})),
            Outcome::Failed(failure) => {
                ("failed", json!({"type": "failed", "error": ApiError::from(failure).object()}))
            }
        };
        let mut response = self.response.clone();
        (response["status"], response["status_details"]) = (status.into(), details);
        (response["output"], response["usage"]) = (json!([item]), wire_usage(usage));

        let mut events = if self.spoken {
            vec![
                self.about_content("response.output_audio.done"),
                self.content("response.output_audio_transcript.done", "transcript", text),
            ]
        } else {
            vec![self.content("response.output_text.done", "text", text)]
        };
        events.extend([
            self.content("response.content_part.done", "part", self.part(text)),
            json!({"type": "conversation.item.done", "previous_item_id": self.previous_item_id, "item": item}),
            json!({"type": "response.output_item.done", "response_id": self.response["id"], "output_index": 0, "item": item}),
            json!({"type": "response.done", "response": response}),
        ]);
        events
    }

    fn part(&self, text: &str) -> Value {
        if self.spoken {
            json!({"type": "audio", "transcript": text})
        } else {
            json!({"type": "text", "text": text})
        }
    }

    fn about_content(&self, kind: &str) -> Value {
        json!({"type": kind, "response_id": self.response["id"], "item_id": self.item_id, "output_index": 0, "content_index": 0})
    }

    fn content(&self, kind: &str, key: &str, value: impl Into<Value>) -> Value {
        let mut event = self.about_content(kind);
        event[key] = value.into();
        event
    }
}

fn wire_item(Item { id, role, spoken, text, complete }: &Item) -> Value {
    let (role, direction) = match role {
        Role::System => ("system", "input"),
        Role::User => ("user", "input"),
        Role::Assistant => ("assistant", "output"),
    };
    let (medium, key) = if *spoken { ("audio", "transcript") } else { ("text", "text") };
    json!({
        "id": id,
        "object": "realtime.item",
        "type": "message",
        "status": if *complete { "completed" } else { "incomplete" },
        "role": role,
        "content": [{"type": format!("{direction}_{medium}"), key: text}],
    })
}

fn wire_usage(Usage { prompt_tokens, cached_tokens, reply_tokens }: Usage) -> Value {
    json!({
        "input_tokens": prompt_tokens,
        "output_tokens": reply_tokens,
        "total_tokens": prompt_tokens + reply_tokens,
        "input_token_details": {
            "text_tokens": prompt_tokens,
            "audio_tokens": 0,
            "cached_tokens": cached_tokens,
            "cached_tokens_details": {"text_tokens": cached_tokens, "audio_tokens": 0},
        },
        "output_token_details": {"text_tokens": reply_tokens, "audio_tokens": 0},
    })
}
