//! From the Session actor's events to server events and audio.

use std::collections::HashMap;

use antiphon_actors::session::{self as actor, Event, Outcome, ReplyEvent};

use super::Output;
use super::response::ResponseStream;
use crate::engine::Capabilities;
use crate::item::Item;
use crate::server_event::DurationUsage;
use crate::{Error, ServerEvent, SessionObject};

pub struct Translator {
    capabilities: Capabilities,
    /// Those in progress, by id.
    responses: HashMap<String, ResponseStream>,
}

impl Translator {
    pub fn new(capabilities: Capabilities) -> Self {
        Self { capabilities, responses: HashMap::new() }
    }

    /// For a response that the client asks for, which has settings of its own. Returns its id.
    pub fn register(&mut self, response: ResponseStream) -> String {
        let id = response.id().to_owned();
        self.responses.insert(id.clone(), response);
        id
    }

    pub fn forget(&mut self, response_id: &str) {
        self.responses.remove(response_id);
    }

    pub fn is_responding(&self) -> bool {
        !self.responses.is_empty()
    }

    /// The events that would end every response in progress.
    pub fn endings(&self, outcome: &Outcome) -> Vec<Event> {
        let ending = |(id, response): (&String, &ResponseStream)| {
            let id = id.clone();
            response.ending(outcome).map(move |event| Event::Reply(id.clone(), event))
        };
        self.responses.iter().flat_map(ending).collect()
    }

    pub fn translate(&mut self, event: Event, session: &SessionObject) -> Vec<Output> {
        let event = match event {
            Event::SpeechStarted { item, at_ms } => {
                ServerEvent::SpeechStarted { audio_start_ms: at_ms, item_id: item }
            }
            Event::SpeechStopped { item, at_ms } => {
                ServerEvent::SpeechStopped { audio_end_ms: at_ms, item_id: item }
            }
            Event::TimedOut { item, from_ms, to_ms } => {
                ServerEvent::TimeoutTriggered { audio_start_ms: from_ms, audio_end_ms: to_ms, item_id: item }
            }
            Event::Committed { item, previous } => {
                let (item_id, previous_item_id) = (item.id.clone(), previous.clone());
                let committed = Output::Event(ServerEvent::InputAudioCommitted { item_id, previous_item_id });
                return [committed].into_iter().chain(added_and_done(item, previous)).collect();
            }
            Event::TranscriptDelta { item, text } => {
                ServerEvent::TranscriptionDelta { item_id: item, content_index: 0, delta: text }
            }
            Event::Transcribed { item, seconds, text: Ok(transcript) } if session.wants_transcripts() => {
                let usage = DurationUsage { seconds };
                ServerEvent::TranscriptionCompleted { item_id: item, content_index: 0, transcript, usage }
            }
            // A failure is worth an event even unasked, unless the response needs no transcript.
            Event::Transcribed { item, text: Err(failure), .. }
                if session.wants_transcripts() || !self.capabilities.skips_asr() =>
            {
                let error = Error::from(failure).object();
                ServerEvent::TranscriptionFailed { item_id: item, content_index: 0, error }
            }
            Event::Transcribed { .. } => return Vec::new(),
            Event::Cleared => ServerEvent::InputAudioCleared,
            Event::ItemAdded { item, previous } => return added_and_done(item, previous).into(),
            Event::ItemRetrieved(item) => ServerEvent::ItemRetrieved { item: item.into() },
            Event::ItemDeleted(item_id) => ServerEvent::ItemDeleted { item_id },
            Event::ItemTruncated { id, played } => {
                let audio_end_ms = played.as_millis() as u64;
                ServerEvent::ItemTruncated { item_id: id, content_index: 0, audio_end_ms }
            }
            Event::Reply(id, event) => return self.translate_reply(id, event, session),
        };
        vec![Output::Event(event)]
    }

    fn translate_reply(&mut self, id: String, event: ReplyEvent, session: &SessionObject) -> Vec<Output> {
        // A response to a detected turn has the session's settings, which were checked when they took effect.
        let response = self.responses.remove(&id).or_else(|| ResponseStream::new(id.clone(), session).ok());
        let Some(mut response) = response else { return Vec::new() };
        let (is_done, outputs) = (matches!(event, ReplyEvent::Ended { .. }), response.translate(event));
        if !is_done {
            self.responses.insert(id, response);
        }
        outputs
    }
}

fn added_and_done(item: actor::Item, previous_item_id: Option<String>) -> [Output; 2] {
    let item = Item::from(item);
    let added = ServerEvent::ItemAdded { previous_item_id: previous_item_id.clone(), item: item.clone() };
    [added, ServerEvent::ItemDone { previous_item_id, item }].map(Output::Event)
}
