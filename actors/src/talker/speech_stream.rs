//! A client's end of one stream of speech.

use std::time::Duration;

use actix::{Message, Recipient};

use super::TalkerPrefill;
use crate::supervision::Answer;
use crate::{Failure, RequestHandle, TurnId};

/// A stream ends with `Ended` or `Failed`.
#[derive(Debug)]
pub enum TalkerEvent {
    /// The next of the text, and how much more audio goes with it. They add up to the whole text.
    Phrase {
        text: String,
        duration: Duration,
    },
    /// Mono, at [`WIRE_RATE`](crate::WIRE_RATE).
    Audio(Vec<f32>),
    Ended,
    Failed(Failure),
}

impl Answer for TalkerEvent {
    fn failed(failure: Failure) -> Self {
        Self::Failed(failure)
    }

    fn is_last(&self) -> bool {
        matches!(self, Self::Ended | Self::Failed(_))
    }
}

/// What a thinker tells its own talker, which speaks that in place of the text. The cue comes first.
#[derive(Clone, Debug)]
pub enum FeedItem {
    TalkerPrefill(TalkerPrefill),
    Token(u32),
    /// Text that is not whole tokens, as where a stop string starts inside one.
    Text(String),
}

/// How a script is to be read. A model follows those that it can, and an empty one leaves the choice to it.
#[derive(Clone, Debug, Default)]
pub struct SpeechParams {
    pub language: String,
    pub instructions: String,
    pub temperature: Option<f32>,
}

pub(crate) enum Said {
    Text(String),
    /// All the text that there will be.
    Script(String, SpeechParams),
    FeedItem(FeedItem),
    End,
}

#[derive(Message)]
#[rtype("()")]
pub(crate) struct Say(pub TurnId, pub Said);

/// The way into one stream of speech. Dropping it silences the stream.
pub struct SpeechStream {
    pub(crate) handle: RequestHandle,
    pub(super) talker: Recipient<Say>,
}

impl SpeechStream {
    pub fn say(&self, text: String) {
        self.send(Said::Text(text));
    }

    /// Says all the text at once, which lets a model read ahead, and finishes.
    pub fn say_all(&self, text: String, directions: SpeechParams) {
        self.send(Said::Script(text, directions));
        self.finish();
    }

    pub fn feed(&self, line: FeedItem) {
        self.send(Said::FeedItem(line));
    }

    /// No more text will come.
    pub fn finish(&self) {
        self.send(Said::End);
    }

    fn send(&self, said: Said) {
        self.talker.do_send(Say(self.handle.turn, said));
    }
}
