//! The events that the server sends. They serialize in the GA dialect, and [`Dialect`](crate::Dialect) encodes them
//! for the wire.

use serde::Serialize;

use crate::item::Item;
use crate::response::Response;
use crate::{Error, ErrorObject, SessionObject};

/// Times in `_ms` count all the input audio of the session.
#[derive(Debug, Serialize)]
#[serde(tag = "type")]
pub enum ServerEvent {
    #[serde(rename = "error")]
    Error { error: EventError },
    #[serde(rename = "session.created")]
    SessionCreated { session: Box<SessionObject> },
    #[serde(rename = "session.updated")]
    SessionUpdated { session: Box<SessionObject> },

    #[serde(rename = "input_audio_buffer.speech_started")]
    SpeechStarted { audio_start_ms: u64, item_id: String },
    #[serde(rename = "input_audio_buffer.speech_stopped")]
    SpeechStopped { audio_end_ms: u64, item_id: String },
    #[serde(rename = "input_audio_buffer.timeout_triggered")]
    TimeoutTriggered { audio_start_ms: u64, audio_end_ms: u64, item_id: String },
    #[serde(rename = "input_audio_buffer.committed")]
    InputAudioCommitted { item_id: String, previous_item_id: Option<String> },
    #[serde(rename = "input_audio_buffer.cleared")]
    InputAudioCleared,
    /// A session never yields this: a SIP call makes it. `received_at` is in Unix seconds.
    #[serde(rename = "input_audio_buffer.dtmf_event_received")]
    DtmfReceived { event: char, received_at: i64 },

    #[serde(rename = "output_audio_buffer.started")]
    OutputAudioStarted { response_id: String },
    /// `stalled_ms` is an extension of this server's: the silence that was played because audio was not ready.
    #[serde(rename = "output_audio_buffer.stopped")]
    OutputAudioStopped { response_id: String, stalled_ms: u64 },
    #[serde(rename = "output_audio_buffer.cleared")]
    OutputAudioCleared { response_id: String },

    #[serde(rename = "conversation.item.added")]
    ItemAdded { previous_item_id: Option<String>, item: Item },
    #[serde(rename = "conversation.item.done")]
    ItemDone { previous_item_id: Option<String>, item: Item },
    #[serde(rename = "conversation.item.retrieved")]
    ItemRetrieved { item: Item },
    #[serde(rename = "conversation.item.deleted")]
    ItemDeleted { item_id: String },
    #[serde(rename = "conversation.item.truncated")]
    ItemTruncated { item_id: String, content_index: usize, audio_end_ms: u64 },
    #[serde(rename = "conversation.item.input_audio_transcription.delta")]
    TranscriptionDelta { item_id: String, content_index: usize, delta: String },
    #[serde(rename = "conversation.item.input_audio_transcription.completed")]
    TranscriptionCompleted { item_id: String, content_index: usize, transcript: String, usage: DurationUsage },
    #[serde(rename = "conversation.item.input_audio_transcription.failed")]
    TranscriptionFailed { item_id: String, content_index: usize, error: ErrorObject },

    #[serde(rename = "response.created")]
    ResponseCreated { response: Box<Response> },
    #[serde(rename = "response.done")]
    ResponseDone { response: Box<Response> },
    #[serde(rename = "response.output_item.added")]
    OutputItemAdded { response_id: String, output_index: usize, item: Item },
    #[serde(rename = "response.output_item.done")]
    OutputItemDone { response_id: String, output_index: usize, item: Item },
    #[serde(rename = "response.content_part.added")]
    ContentPartAdded {
        #[serde(flatten)]
        position: Position,
        part: OutputPart,
    },
    #[serde(rename = "response.content_part.done")]
    ContentPartDone {
        #[serde(flatten)]
        position: Position,
        part: OutputPart,
    },
    #[serde(rename = "response.output_text.delta")]
    TextDelta {
        #[serde(flatten)]
        position: Position,
        delta: String,
    },
    #[serde(rename = "response.output_text.done")]
    TextDone {
        #[serde(flatten)]
        position: Position,
        text: String,
    },
    /// A session never yields this. A transport with no media track makes it from an
    /// [`AudioChunk`](crate::AudioChunk), with the encoded audio as base64.
    #[serde(rename = "response.output_audio.delta")]
    AudioDelta {
        #[serde(flatten)]
        position: Position,
        delta: String,
    },
    #[serde(rename = "response.output_audio.done")]
    AudioDone {
        #[serde(flatten)]
        position: Position,
    },
    #[serde(rename = "response.output_audio_transcript.delta")]
    AudioTranscriptDelta {
        #[serde(flatten)]
        position: Position,
        delta: String,
    },
    #[serde(rename = "response.output_audio_transcript.done")]
    AudioTranscriptDone {
        #[serde(flatten)]
        position: Position,
        transcript: String,
    },
    #[serde(rename = "response.function_call_arguments.delta")]
    ArgumentsDelta {
        #[serde(flatten)]
        position: Position,
        delta: String,
    },
    #[serde(rename = "response.function_call_arguments.done")]
    ArgumentsDone {
        #[serde(flatten)]
        position: Position,
        name: String,
        arguments: String,
    },
}

/// For an error that no client event caused.
impl From<&Error> for ServerEvent {
    fn from(error: &Error) -> Self {
        Self::Error { error: EventError { error: error.object(), event_id: None } }
    }
}

#[derive(Debug, Serialize)]
pub struct EventError {
    #[serde(flatten)]
    pub error: ErrorObject,
    /// The id of the client's event at fault. Clients use it to stop waiting for that event's answer.
    pub event_id: Option<String>,
}

/// Where in a response a delta belongs.
#[derive(Clone, Debug, Serialize)]
pub struct Position {
    pub response_id: String,
    pub output_index: usize,
    pub item_id: String,
    #[serde(flatten)]
    pub within: WithinItem,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WithinItem {
    /// In a message.
    ContentIndex(usize),
    /// In a function call.
    CallId(String),
}

/// The part in `response.content_part` events. Its types lack the `output_` that an item's content has.
#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum OutputPart {
    Audio { transcript: String },
    Text { text: String },
}

/// What a transcription cost.
#[derive(Debug, Serialize)]
#[serde(tag = "type", rename = "duration")]
pub struct DurationUsage {
    pub seconds: f64,
}
