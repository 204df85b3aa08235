//! From a Session's events to the Realtime protocol's, in the current dialect.

use std::collections::HashMap;

use antiphon_actors::session::{Event, Outcome, ReplyEvent};
use serde_json::{Value, json};

use super::items;
use super::response::Response;
use super::session::SessionObject;
use crate::api::error::ApiError;

#[derive(Default)]
pub struct Translator {
    /// Those in progress, by id. One that the client asks for is put here first, with its own settings.
    pub responses: HashMap<String, Response>,
}

impl Translator {
    /// The events that would end every response in progress.
    pub fn endings(&self, outcome: &Outcome) -> Vec<Event> {
        let ending = |response: &Response| {
            let id = response.id.clone();
            response.ending(outcome).map(move |event| Event::Reply(id.clone(), event))
        };
        self.responses.values().flat_map(ending).collect()
    }

    pub fn translate(&mut self, event: Event, session: &SessionObject) -> Vec<Value> {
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
            Event::TimedOut { item, from_ms, to_ms } => vec![json!({
                "type": "input_audio_buffer.timeout_triggered",
                "audio_start_ms": from_ms,
                "audio_end_ms": to_ms,
                "item_id": item,
            })],
            Event::Committed { item, previous } => {
                let committed = json!({"type": "input_audio_buffer.committed", "item_id": item.id, "previous_item_id": previous});
                [vec![committed], self.translate(Event::ItemAdded { item, previous }, session)].concat()
            }
            Event::TranscriptDelta { item, text } => vec![json!({
                "type": "conversation.item.input_audio_transcription.delta",
                "item_id": item,
                "content_index": 0,
                "delta": text,
            })],
            Event::Transcribed { text: Ok(_), .. } if !session.wants_transcripts() => Vec::new(),
            Event::Transcribed { text: Err(_), .. } if !session.minds_lost_transcripts() => Vec::new(),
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
                .map(|kind| json!({"type": kind, "previous_item_id": previous, "item": items::wire(&item)}))
                .into(),
            Event::ItemRetrieved(item) => {
                vec![json!({"type": "conversation.item.retrieved", "item": items::wire(&item)})]
            }
            Event::ItemDeleted(id) => vec![json!({"type": "conversation.item.deleted", "item_id": id})],
            Event::ItemTruncated { id, played } => vec![json!({
                "type": "conversation.item.truncated",
                "item_id": id,
                "content_index": 0,
                "audio_end_ms": played.as_millis() as u64,
            })],
            Event::Reply(id, event) => {
                // A session's settings were checked when they were made, so they cannot fail here.
                let response = self.responses.remove(&id).or_else(|| Response::new(&id, session).ok());
                let Some(mut response) = response else { return Vec::new() };
                let (is_over, events) =
                    (matches!(event, ReplyEvent::Ended { .. }), response.translate(event));
                if !is_over {
                    self.responses.insert(id, response);
                }
                events
            }
        }
    }
}
