//! What a client can tell a Session, and what it hears back.

use std::sync::Arc;
use std::time::Duration;

use crate::asr::AsrParams;
use crate::ingest::{InputSettings, SHORTEST_COMMIT_MS, Speech};
use crate::talker::VoiceSettings;
use crate::thinker::{Overflow, Part, Role, Sampling, ToolCall, ToolResult, Tools, Usage};
use crate::{Failure, RateError};

/// How many out-of-band responses may run at once.
pub(super) const MOST_OUT_OF_BAND: usize = 8;

/// What bounds the memory of one call.
#[derive(Clone, Copy, Debug)]
pub struct CallLimits {
    pub turn_seconds: u32,
    /// Beyond either of these, the oldest items are deleted.
    pub items: usize,
    pub history_bytes: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub input: InputSettings,
    /// Whether a detected turn is answered without the client asking.
    pub answer_turns: bool,
    /// Whether barge-in is on, so that the caller's words end a reply.
    pub interruptible: bool,
    /// How long both sides may be silent before that counts as a turn.
    pub idle_timeout: Option<Duration>,
    pub hints: Arc<AsrParams>,
    /// Words that the caller is likely to say. With them, even none, the recogniser is given the call's context
    /// in place of the prompt in `hints`.
    pub vocabulary: Option<String>,
    pub reply: ReplySettings,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReplySettings {
    pub instructions: String,
    pub tools: Tools,
    pub sampling: Sampling,
    pub max_tokens: Option<usize>,
    pub overflow: Overflow,
    /// Without a voice, the reply is text.
    pub voice: Option<VoiceSettings>,
}

pub enum Command {
    Configure(Box<Settings>),
    /// Audio in the input format, which may be split at any byte.
    Append(Vec<u8>),
    Commit,
    Clear,
    AddItem(NewItem, Place),
    RetrieveItem(String),
    DeleteItem(String),
    /// Says how much of a reply was really played.
    TruncateItem {
        id: String,
        played: Duration,
    },
    Reply(Box<ReplyRequest>),
    /// Speaks this text word for word, as the conversation's reply. A call with no voice says nothing.
    Say(String),
    /// Cancels the reply with this id, or else the conversation's.
    Cancel(Option<String>),
    /// Starts no more replies, and ends the call when those it owes have been played.
    Drain,
    /// Ends every reply in this way, and then the call.
    Cut(Outcome),
}

pub struct NewItem {
    pub item: Item,
    /// Its transcript is added to the item's text.
    pub speech: Option<Speech>,
    /// What the model is to see in place of the text, if the item has audio or images for it.
    pub parts: Option<Vec<Part>>,
}

pub enum Place {
    First,
    After(String),
    Last,
}

pub struct ReplyRequest {
    pub id: String,
    pub settings: ReplySettings,
    /// An out-of-band response runs beside the conversation's own reply. It leaves nothing in the history and
    /// is not interrupted.
    pub out_of_band: bool,
    /// What the model sees in place of the history.
    pub context: Option<Vec<ContextItem>>,
}

pub enum ContextItem {
    /// The id of an item in the history.
    Known(String),
    New(NewItem),
}

/// Why a command was not carried out. The call goes on.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the input audio buffer holds less than {SHORTEST_COMMIT_MS} ms of audio")]
    EmptyBuffer,
    #[error(
        "the input audio buffer is at its limit of {0} seconds (limits.turn_seconds): commit or clear it"
    )]
    BufferFull(u32),
    #[error("the server has no room for more buffered audio (limits.held_bytes): commit or clear the buffer")]
    NoRoom,
    #[error(transparent)]
    Rate(#[from] RateError),
    #[error("the conversation already has a response in progress: {0}")]
    ReplyInProgress(String),
    #[error("the call is at its limit of {MOST_OUT_OF_BAND} responses outside the conversation")]
    TooManyOutOfBand,
    #[error("Cancellation failed: no active response found")]
    NoReply,
    #[error("the conversation has no item {0:?}")]
    NoSuchItem(String),
    #[error("the conversation already has an item {0:?}")]
    DuplicateItem(String),
    #[error("the server is shutting down")]
    Draining,
    #[error("the call has ended")]
    Closed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub id: String,
    pub content: Content,
    /// False for a reply's item that is in progress or was cut short.
    pub complete: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// The text is absent until speech is transcribed.
    Message {
        role: Role,
        spoken: bool,
        text: Option<String>,
        images: usize,
    },
    ToolCall(ToolCall),
    ToolResult(ToolResult),
}

impl Item {
    /// A message's text, a tool call's arguments or a tool result's output.
    pub fn text(&self) -> &str {
        match &self.content {
            Content::Message { text, .. } => text.as_deref().unwrap_or_default(),
            Content::ToolCall(call) => &call.arguments,
            Content::ToolResult(result) => &result.output,
        }
    }

    pub fn text_mut(&mut self) -> &mut String {
        match &mut self.content {
            Content::Message { text, .. } => text.get_or_insert_default(),
            Content::ToolCall(call) => &mut call.arguments,
            Content::ToolResult(result) => &mut result.output,
        }
    }
}

/// Times count all the audio of the call.
#[derive(Debug, PartialEq)]
pub enum Event {
    SpeechStarted {
        item: String,
        at_ms: u64,
    },
    SpeechStopped {
        item: String,
        at_ms: u64,
    },
    /// Both sides were silent for the idle timeout. That silence is committed next.
    TimedOut {
        item: String,
        from_ms: u64,
        to_ms: u64,
    },
    /// A turn of speech became an item. `Transcribed` follows.
    Committed {
        item: Item,
        previous: Option<String>,
    },
    /// More of a turn's words, which may come before it is committed.
    TranscriptDelta {
        item: String,
        text: String,
    },
    Transcribed {
        item: String,
        seconds: f64,
        text: Result<String, Failure>,
    },
    Cleared,
    ItemAdded {
        item: Item,
        previous: Option<String>,
    },
    ItemRetrieved(Item),
    ItemDeleted(String),
    ItemTruncated {
        id: String,
        played: Duration,
    },
    /// With the id of its reply.
    Reply(String, ReplyEvent),
}

/// A reply is `Started`, its items one after another, and exactly one `Ended`.
#[derive(Debug, PartialEq)]
pub enum ReplyEvent {
    Started {
        spoken: bool,
    },
    Opened {
        item: Item,
        previous: Option<String>,
    },
    /// More of the open item's text or arguments.
    Text(String),
    /// Mono, at [`WIRE_RATE`](crate::WIRE_RATE).
    Audio(Vec<f32>),
    Closed(Item),
    Ended {
        outcome: Outcome,
        usage: Usage,
        timings: Timings,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Completed,
    OutOfTokens,
    Interrupted,
    Cancelled,
    /// The server could wait no longer to shut down.
    ShutDown,
    Failed(Failure),
}

/// When each thing happened, counted from the arrival of the end of the caller's speech, or of the client's request.
/// Work starts during the pause, so these are in no fixed order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timings {
    pub turn_ended: Option<Duration>,
    pub transcribed: Option<Duration>,
    pub first_token: Option<Duration>,
    pub first_audio: Option<Duration>,
}

impl Timings {
    /// The name and time of each thing that did happen.
    pub fn reached(self) -> impl Iterator<Item = (&'static str, Duration)> {
        let milestones = [
            ("pause", self.turn_ended),
            ("transcription", self.transcribed),
            ("first_token", self.first_token),
            ("first_audio", self.first_audio),
        ];
        milestones.into_iter().filter_map(|(name, after)| Some((name, after?)))
    }
}
