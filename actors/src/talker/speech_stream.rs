//! A client's end of one stream of speech.

use std::time::Duration;

use actix::{Message, Recipient};

use super::TalkerPrefill;
use crate::supervision::StageOutput;
use crate::{Failure, RequestHandle, TurnId};

/// A stream ends with `Ended` or `Failed`.
#[derive(Debug)]
pub enum TalkerEvent {
    /// The next of the text, and how much more audio goes with it. They add up to the whole text.
    Phrase {
        text: String,
        duration: Duration,
    },
    /// The same for a word, from a model that knows its time. A `Phrase` with the rest follows a phrase's words.
    Word {
        text: String,
        duration: Duration,
    },
    /// Mono, at [`WIRE_RATE`](crate::WIRE_RATE).
    Audio(Vec<f32>),
    Ended,
    Failed(Failure),
}

impl StageOutput for TalkerEvent {
    fn failed(failure: Failure) -> Self {
        Self::Failed(failure)
    }

    fn is_terminal(&self) -> bool {
        matches!(self, Self::Ended | Self::Failed(_))
    }
}

/// The token feed from a thinker to its own talker, which speaks that in place of the text. The talker
/// prefill comes first.
#[derive(Clone, Debug)]
pub enum FeedItem {
    TalkerPrefill(TalkerPrefill),
    Token(u32),
    /// Text that is not whole tokens, as where a stop string starts inside one.
    Text(String),
}

/// How a whole text is to be spoken. A model follows those that it can, and an empty one leaves the choice to
/// it.
#[derive(Clone, Debug, Default)]
pub struct SpeechParams {
    pub language: String,
    pub instructions: String,
    pub temperature: Option<f32>,
}

pub(crate) enum SpeechInput {
    Text(String),
    /// All the text that there will be.
    FullText(String, SpeechParams),
    FeedItem(FeedItem),
    End,
}

#[derive(Message)]
#[rtype("()")]
pub(crate) struct Push(pub TurnId, pub SpeechInput);

/// The input of one stream of speech. Dropping it cancels the stream.
pub struct SpeechStream {
    pub(crate) handle: RequestHandle,
    pub(super) talker: Recipient<Push>,
}

impl SpeechStream {
    pub fn say(&self, text: String) {
        self.send(SpeechInput::Text(text));
    }

    /// Says all the text at once, which lets a model read ahead, and finishes.
    pub fn say_all(&self, text: String, params: SpeechParams) {
        self.send(SpeechInput::FullText(text, params));
        self.finish();
    }

    pub fn feed(&self, item: FeedItem) {
        self.send(SpeechInput::FeedItem(item));
    }

    /// No more text will come.
    pub fn finish(&self) {
        self.send(SpeechInput::End);
    }

    fn send(&self, input: SpeechInput) {
        self.talker.do_send(Push(self.handle.turn, input));
    }
}
