//! What a client can tell a Session, and what it hears back.

use std::sync::Arc;
use std::time::Duration;

use crate::Failure;
use crate::asr::Hints;
use crate::ingest::{LONGEST_TURN_SECONDS, SHORTEST_COMMIT_MS, TurnRules};
use crate::talker::VoiceSettings;
use crate::thinker::{Overflow, Role, Sampling, Usage};

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Without rules, the client ends each turn itself.
    pub turns: Option<TurnRules>,
    /// Whether a detected turn is answered unasked.
    pub answer_turns: bool,
    /// Whether the caller's voice ends a reply.
    pub interruptible: bool,
    pub hints: Arc<Hints>,
    pub reply: ReplySettings,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReplySettings {
    pub instructions: String,
    pub sampling: Sampling,
    pub max_tokens: Option<usize>,
    pub overflow: Overflow,
    /// Without a voice, the reply is text.
    pub voice: Option<VoiceSettings>,
    /// The client's own note, handed back when the reply starts.
    pub tag: Option<String>,
}

pub enum Command {
    Configure(Box<Settings>),
    /// Little-endian 16-bit samples at [`WIRE_RATE`](crate::WIRE_RATE), cut anywhere.
    Append(Vec<u8>),
    Commit,
    Clear,
    AddItem {
        id: Option<String>,
        role: Role,
        text: String,
        place: Place,
    },
    RetrieveItem(String),
    DeleteItem(String),
    /// Says how much of a reply was really played.
    TruncateItem {
        id: String,
        played: Duration,
    },
    Reply(Box<ReplySettings>),
    /// Cancels the reply in progress, if it has this id or none is given.
    Cancel(Option<String>),
}

pub enum Place {
    First,
    After(String),
    Last,
}

/// Why a command was not carried out. The call goes on.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the input audio buffer holds less than {SHORTEST_COMMIT_MS} ms of audio")]
    EmptyBuffer,
    #[error("the input audio buffer is at its limit of {LONGEST_TURN_SECONDS} seconds: commit or clear it")]
    BufferFull,
    #[error("the conversation already has a response in progress: {0}")]
    ReplyInProgress(String),
    #[error("Cancellation failed: no active response found")]
    NoReply,
    #[error("the conversation has no item {0:?}")]
    NoSuchItem(String),
    #[error("the conversation already has an item {0:?}")]
    DuplicateItem(String),
    #[error("the call has ended")]
    Closed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub id: String,
    pub role: Role,
    pub spoken: bool,
    /// Absent until speech is transcribed.
    pub text: Option<String>,
    /// False for a reply that is in progress or was cut short.
    pub complete: bool,
}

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
    /// A turn of speech became an item. `Transcribed` follows.
    Committed {
        item: Item,
        previous: Option<String>,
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
    /// Exactly one `ReplyEnded` follows, and the text and audio in between are this reply's.
    ReplyStarted {
        id: String,
        item: Item,
        previous: Option<String>,
        settings: Box<ReplySettings>,
    },
    ReplyText(String),
    /// Mono, at [`WIRE_RATE`](crate::WIRE_RATE).
    ReplyAudio(Vec<f32>),
    ReplyEnded {
        item: Item,
        outcome: Outcome,
        usage: Usage,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Completed,
    OutOfTokens,
    Interrupted,
    Cancelled,
    Failed(Failure),
}
