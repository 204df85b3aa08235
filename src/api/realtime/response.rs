//! One response on the wire, from `response.created` to `response.done`.

use antiphon_actors::session::{Content, Item, Outcome, Refusal, ReplyEvent, Timings};
use antiphon_actors::thinker::Usage;
use antiphon_actors::{AudioFormat, Resampler, WIRE_RATE};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::items;
use super::session::SessionObject;
use crate::api::error::ApiError;

pub struct Response {
    pub id: String,
    object: Value,
    /// Whether its items stay out of the conversation.
    aside: bool,
    has_started: bool,
    format: AudioFormat,
    resampler: Resampler,
    closed: Vec<Value>,
    /// The item being written, and the one before it in the conversation.
    open: Option<(Item, Option<String>)>,
}

impl Response {
    pub fn new(id: &str, settings: &SessionObject) -> Result<Self, ApiError> {
        let mut object = json!({
            "object": "realtime.response",
            "id": id,
            "status": "in_progress",
            "status_details": null,
            "output": [],
            "usage": null,
        });
        extend(&mut object, settings.response_fields());
        let format = settings.output_format()?;
        let resampler = Resampler::new(WIRE_RATE, format.rate()).map_err(ApiError::internal)?;
        Ok(Self {
            id: id.to_owned(),
            object,
            aside: false,
            has_started: false,
            format,
            resampler,
            closed: Vec::new(),
            open: None,
        })
    }

    /// For one that the client asked for.
    pub fn asked_with(mut self, metadata: Value, aside: bool) -> Self {
        self.object["metadata"] = metadata;
        if aside {
            self.object["conversation_id"] = Value::Null;
        }
        Self { aside, ..self }
    }

    pub fn translate(&mut self, event: ReplyEvent) -> Vec<Value> {
        match event {
            ReplyEvent::Started { spoken } => {
                self.has_started = true;
                self.object["output_modalities"] = json!([if spoken { "audio" } else { "text" }]);
                vec![json!({"type": "response.created", "response": self.object})]
            }
            ReplyEvent::Opened { item, previous } => self.open(item, previous),
            ReplyEvent::Text(text) => {
                self.open.iter_mut().for_each(|(item, _)| item.text_mut().push_str(&text));
                let kind = match self.open.as_ref().map(|(item, _)| &item.content) {
                    Some(Content::ToolCall(_)) => "response.function_call_arguments.delta",
                    Some(Content::Message { spoken: true, .. }) => "response.output_audio_transcript.delta",
                    _ => "response.output_text.delta",
                };
                vec![self.about_content(kind, json!({"delta": text}))]
            }
            ReplyEvent::Audio(samples) => {
                let samples = self.resampler.push(&samples);
                self.audio(&samples).into_iter().collect()
            }
            ReplyEvent::Closed(item) => self.close(&item),
            ReplyEvent::Ended { outcome, usage, timings } => {
                let (status, details) = status_of(outcome);
                let ending = json!({
                    "status": status,
                    "status_details": details,
                    "output": self.closed,
                    "usage": wire_usage(usage),
                    "timings": wire_timings(timings),
                });
                extend(&mut self.object, ending);
                vec![json!({"type": "response.done", "response": self.object})]
            }
        }
    }

    /// What its Session would still have had to send, to end it now.
    pub fn ending(&self, outcome: &Outcome) -> impl Iterator<Item = ReplyEvent> + use<> {
        let ended = ReplyEvent::Ended {
            outcome: outcome.clone(),
            usage: Usage::default(),
            timings: Timings::default(),
        };
        let closed = self.open.as_ref().map(|(item, _)| ReplyEvent::Closed(item.clone()));
        closed.into_iter().chain(self.has_started.then_some(ended))
    }

    fn open(&mut self, item: Item, previous: Option<String>) -> Vec<Value> {
        let (mut wire, part) = (items::wire(&item), part_of(&item));
        wire["status"] = "in_progress".into();
        wire.get_mut("content").into_iter().for_each(|content| *content = json!([]));
        self.open = Some((item, previous));
        let mut events = vec![self.about_output("response.output_item.added", &wire)];
        events.extend(self.about_conversation("conversation.item.added", &wire));
        events.extend(
            part.map(|part| self.about_content("response.content_part.added", json!({"part": part}))),
        );
        events
    }

    fn close(&mut self, item: &Item) -> Vec<Value> {
        let (wire, text, mut events) = (items::wire(item), item.text(), Vec::new());
        match &item.content {
            Content::Message { spoken: true, .. } => {
                // After an interruption, even the resampler's last few samples would start a player again.
                let tail = self.resampler.finish();
                events.extend(self.audio(&tail).filter(|_| item.complete));
                events.push(self.about_content("response.output_audio.done", json!({})));
                events.push(
                    self.about_content("response.output_audio_transcript.done", json!({"transcript": text})),
                );
            }
            Content::Message { .. } => {
                events.push(self.about_content("response.output_text.done", json!({"text": text})))
            }
            // Some clients run the tool on this event, so half a call must not have it.
            Content::ToolCall(call) if item.complete => {
                let fields = json!({"name": call.name, "arguments": text});
                events.push(self.about_content("response.function_call_arguments.done", fields));
            }
            Content::ToolCall(_) | Content::ToolResult(_) => {}
        }
        events.extend(
            part_of(item).map(|part| self.about_content("response.content_part.done", json!({"part": part}))),
        );
        events.extend(self.about_conversation("conversation.item.done", &wire));
        events.push(self.about_output("response.output_item.done", &wire));
        self.closed.push(wire);
        self.open = None;
        events
    }

    fn audio(&self, samples: &[f32]) -> Option<Value> {
        let delta = (!samples.is_empty()).then(|| STANDARD.encode(self.format.encode(samples)))?;
        Some(self.about_content("response.output_audio.delta", json!({"delta": delta})))
    }

    fn about_output(&self, kind: &str, item: &Value) -> Value {
        json!({"type": kind, "response_id": self.id, "output_index": self.closed.len(), "item": item})
    }

    fn about_conversation(&self, kind: &str, item: &Value) -> Option<Value> {
        let (_, previous) = self.open.as_ref().filter(|_| !self.aside)?;
        Some(json!({"type": kind, "previous_item_id": previous, "item": item}))
    }

    fn about_content(&self, kind: &str, fields: Value) -> Value {
        let mut event = json!({"type": kind, "response_id": self.id, "output_index": self.closed.len()});
        if let Some((item, _)) = &self.open {
            event["item_id"] = json!(item.id);
            match &item.content {
                Content::ToolCall(call) => event["call_id"] = json!(call.id),
                _ => event["content_index"] = json!(0),
            }
        }
        extend(&mut event, fields);
        event
    }
}

fn extend(object: &mut Value, fields: Value) {
    if let (Value::Object(object), Value::Object(fields)) = (object, fields) {
        object.extend(fields);
    }
}

fn part_of(item: &Item) -> Option<Value> {
    match item.content {
        Content::Message { spoken: true, .. } => Some(json!({"type": "audio", "transcript": item.text()})),
        Content::Message { .. } => Some(json!({"type": "text", "text": item.text()})),
        Content::ToolCall(_) | Content::ToolResult(_) => None,
    }
}

pub fn status_of(outcome: Outcome) -> (&'static str, Value) {
    let because = |status, reason| (status, json!({"type": status, "reason": reason}));
    match outcome {
        Outcome::Completed => ("completed", Value::Null),
        Outcome::OutOfTokens => because("incomplete", "max_output_tokens"),
        Outcome::Interrupted => because("cancelled", "turn_detected"),
        Outcome::Cancelled => because("cancelled", "client_cancelled"),
        // Clients refuse a `reason` that OpenAI does not have.
        Outcome::ShutDown => {
            ("incomplete", json!({"type": "incomplete", "error": ApiError::from(Refusal::Draining).object()}))
        }
        Outcome::Failed(failure) => {
            ("failed", json!({"type": "failed", "error": ApiError::from(failure).object()}))
        }
    }
}

fn wire_timings(timings: Timings) -> Value {
    timings.reached().map(|(name, after)| (format!("{name}_ms"), after.as_millis() as u64)).collect()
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
