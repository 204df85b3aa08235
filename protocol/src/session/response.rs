//! The events and audio of one response, from `response.created` to `response.done`.

use antiphon_actors::session::{self as actor, Content, Outcome, ReplyEvent, Timings};
use antiphon_actors::thinker::Usage;
use antiphon_actors::{AudioFormat, Resampler, WIRE_RATE};
use serde_json::Value;

use super::{AudioChunk, Output};
use crate::item::Item;
use crate::response::{Modality, Response};
use crate::server_event::{OutputPart, Position, WithinItem};
use crate::{Error, ServerEvent, SessionObject};

pub struct ResponseStream {
    response: Response,
    has_started: bool,
    format: AudioFormat,
    resampler: Resampler,
    open: Option<OpenItem>,
}

/// The item being written.
struct OpenItem {
    item: actor::Item,
    previous_item_id: Option<String>,
    position: Position,
}

impl ResponseStream {
    pub fn new(id: String, session: &SessionObject) -> Result<Self, Error> {
        let format = session.output_format()?;
        let resampler = Resampler::new(WIRE_RATE, format.rate()).map_err(Error::internal)?;
        Ok(Self { response: Response::new(id, session), has_started: false, format, resampler, open: None })
    }

    /// For a response that the client asked for.
    pub fn requested_with(mut self, metadata: Value, out_of_band: bool) -> Self {
        self.response.metadata = metadata;
        self.response.conversation_id.take_if(|_| out_of_band);
        self
    }

    pub fn id(&self) -> &str {
        &self.response.id
    }

    pub fn translate(&mut self, event: ReplyEvent) -> Vec<Output> {
        let events = match event {
            ReplyEvent::Started { spoken } => {
                self.has_started = true;
                self.response.output_modalities = vec![if spoken { Modality::Audio } else { Modality::Text }];
                vec![ServerEvent::ResponseCreated { response: Box::new(self.response.clone()) }]
            }
            ReplyEvent::Opened { item, previous } => self.open(item, previous),
            ReplyEvent::Text(delta) => self.open.as_mut().map(|open| open.push(delta)).into_iter().collect(),
            ReplyEvent::Audio(samples) => {
                let samples = self.resampler.push(&samples);
                return self.audio(samples).into_iter().collect();
            }
            ReplyEvent::Closed(item) => {
                let tail = self.audio_tail(&item);
                return tail.into_iter().chain(self.close(item).into_iter().map(Output::Event)).collect();
            }
            ReplyEvent::Ended { outcome, usage, timings } => {
                self.response.finish(outcome, usage, timings);
                vec![ServerEvent::ResponseDone { response: Box::new(self.response.clone()) }]
            }
        };
        events.into_iter().map(Output::Event).collect()
    }

    /// What the Session actor would still have had to send, to end the response now.
    pub fn ending(&self, outcome: &Outcome) -> impl Iterator<Item = ReplyEvent> + use<> {
        let ended = ReplyEvent::Ended {
            outcome: outcome.clone(),
            usage: Usage::default(),
            timings: Timings::default(),
        };
        let closed = self.open.as_ref().map(|open| ReplyEvent::Closed(open.item.clone()));
        closed.into_iter().chain(self.has_started.then_some(ended))
    }

    fn is_in_conversation(&self) -> bool {
        self.response.conversation_id.is_some()
    }

    fn open(&mut self, item: actor::Item, previous_item_id: Option<String>) -> Vec<ServerEvent> {
        let (response_id, output_index) = (self.response.id.clone(), self.response.output.len());
        let within = match &item.content {
            Content::ToolCall(call) => WithinItem::CallId(call.id.clone()),
            _ => WithinItem::ContentIndex(0),
        };
        let position =
            Position { response_id: response_id.clone(), output_index, item_id: item.id.clone(), within };
        let empty = Item::from(item.clone()).in_progress();
        let mut events =
            vec![ServerEvent::OutputItemAdded { response_id, output_index, item: empty.clone() }];
        if self.is_in_conversation() {
            events.push(ServerEvent::ItemAdded { previous_item_id: previous_item_id.clone(), item: empty });
        }
        events.extend(
            part_of(&item).map(|part| ServerEvent::ContentPartAdded { position: position.clone(), part }),
        );
        self.open = Some(OpenItem { item, previous_item_id, position });
        events
    }

    fn close(&mut self, item: actor::Item) -> Vec<ServerEvent> {
        let Some(OpenItem { previous_item_id, position, .. }) = self.open.take() else { return Vec::new() };
        let (at, text) = (|| position.clone(), item.text().to_owned());
        let mut events = match &item.content {
            Content::Message { spoken: true, .. } => vec![
                ServerEvent::AudioDone { position: at() },
                ServerEvent::AudioTranscriptDone { position: at(), transcript: text },
            ],
            Content::Message { .. } => vec![ServerEvent::TextDone { position: at(), text }],
            // Some clients run the tool on this event, so half a call must not have it.
            Content::ToolCall(call) if item.complete => {
                vec![ServerEvent::ArgumentsDone { position: at(), name: call.name.clone(), arguments: text }]
            }
            Content::ToolCall(_) | Content::ToolResult(_) => Vec::new(),
        };
        events.extend(part_of(&item).map(|part| ServerEvent::ContentPartDone { position: at(), part }));
        let (item, Position { response_id, output_index, .. }) = (Item::from(item), position);
        if self.is_in_conversation() {
            events.push(ServerEvent::ItemDone { previous_item_id, item: item.clone() });
        }
        events.push(ServerEvent::OutputItemDone { response_id, output_index, item: item.clone() });
        self.response.output.push(item);
        events
    }

    /// What the resampler has held back of an item that is closing.
    fn audio_tail(&mut self, item: &actor::Item) -> Option<Output> {
        let is_spoken = matches!(item.content, Content::Message { spoken: true, .. });
        let tail = is_spoken.then(|| self.resampler.finish())?;
        // After a barge-in, even these few samples would start the client's playback again.
        self.audio(tail).filter(|_| item.complete)
    }

    fn audio(&self, samples: Vec<f32>) -> Option<Output> {
        let open = self.open.as_ref().filter(|_| !samples.is_empty())?;
        Some(Output::Audio(AudioChunk { position: open.position.clone(), samples, format: self.format }))
    }
}

impl OpenItem {
    fn push(&mut self, delta: String) -> ServerEvent {
        self.item.text_mut().push_str(&delta);
        let position = self.position.clone();
        match self.item.content {
            Content::ToolCall(_) => ServerEvent::ArgumentsDelta { position, delta },
            Content::Message { spoken: true, .. } => ServerEvent::AudioTranscriptDelta { position, delta },
            _ => ServerEvent::TextDelta { position, delta },
        }
    }
}

fn part_of(item: &actor::Item) -> Option<OutputPart> {
    match item.content {
        Content::Message { spoken: true, .. } => {
            Some(OutputPart::Audio { transcript: item.text().to_owned() })
        }
        Content::Message { .. } => Some(OutputPart::Text { text: item.text().to_owned() }),
        Content::ToolCall(_) | Content::ToolResult(_) => None,
    }
}
