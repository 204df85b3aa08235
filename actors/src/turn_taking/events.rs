//! What the state machine is told, and what it asks for in return.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Completeness, ResponseTrigger};
use crate::asr::Transcript;
use crate::encoder::Media;
use crate::ingest::{PauseId, Speech, SpeechEvent};
use crate::thinker::Part;
use crate::{Failure, Priority};

/// Names one transcription of a call. Ids are never reused, so a result that comes too late is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TranscriptionId(pub(super) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Turn,
    /// To tell whether a short sound over a reply is an interruption or a backchannel.
    BargeIn,
    /// The model takes the audio itself and no decision waits, so the transcript is only for display.
    Caption,
}

pub(crate) enum Event {
    /// From the endpointer, or the client's commit or clear.
    Speech(SpeechEvent),
    /// Ingest is holding audio back until it is given the end-of-turn wait for this pause.
    AudioHeld,
    /// The result of [`Action::StartTranscription`], whether interim, speculative or final.
    Transcribed(TranscriptionId, Result<Transcript, Failure>),
    /// The result of [`Action::StartPrediction`].
    Predicted(PauseId, Completeness),
    /// The client added an item to the history.
    ItemAdded,
    /// The client did something else that changes the next prompt, such as deleting an item or asking for a
    /// reply.
    PromptChanged,
    /// An item that the client added has audio to transcribe.
    ItemAudio { item: String, speech: Speech },
    /// An item in one reply's own context has audio to transcribe.
    ContextAudio { item: String, speech: Speech },
    /// The reply that had this item in its own context has ended.
    ContextDropped(String),
    /// This item is not in the history, so there is nothing to answer when its transcript comes.
    ItemRemoved(String),
    /// A reply has started from the whole history, which answers every turn in it.
    HistoryAnswered,
    /// A reply could be opened at this point, if one is due.
    ReadyToRespond,
    /// Time has passed.
    Tick,
    /// The call is being cut off, and will wait for no transcript.
    Closing,
}

/// Times in milliseconds count all the audio of the call.
pub(crate) enum Action {
    /// Answer with [`Event::Transcribed`], unless it is cancelled first.
    StartTranscription {
        id: TranscriptionId,
        speech: Speech,
        priority: Priority,
        purpose: Purpose,
        /// The latest transcript of the same turn, or else empty.
        draft: Arc<str>,
    },
    /// Raise it to live priority.
    ConfirmTranscription(TranscriptionId),
    CancelTranscription(TranscriptionId),

    /// Ask the turn detector, and answer with [`Event::Predicted`]. At most one prediction runs at a time.
    StartPrediction {
        pause: PauseId,
        speech: Speech,
        transcript: Option<Transcript>,
    },
    CancelPrediction,
    /// Tell the endpointer how finished the turn seems, which sets how long this pause may last.
    SetEndOfTurnWait(PauseId, Completeness),

    /// Prefill the history and this much of the turn, in place of any earlier such request. A reply cancels it.
    Prefill(Part),
    /// Start the reply that would follow if the turn ended here, and hold its output back. There is at most
    /// one.
    StartSpeculativeReply {
        item: String,
        content: Part,
        since: Instant,
    },
    /// Make it the output of the reply that [`Action::Respond`] has just opened.
    ConfirmSpeculativeReply,
    CancelSpeculativeReply,

    AnnounceSpeechStarted {
        item: String,
        at_ms: u64,
    },
    AnnounceSpeechStopped {
        item: String,
        at_ms: u64,
    },
    AnnounceCleared,
    /// End the conversation's reply, if there is one, and count whatever is still playing as cut off here.
    BargeIn {
        /// Whether to suspend the reply, as the interruption may yet prove to be nothing.
        suspends: bool,
    },
    /// Open a reply that goes on from where the suspended one was cut off.
    ResumeReply,
    DropSuspendedReply,
    /// A pending interruption proved to be a backchannel or a noise. The client never hears of it.
    DropBackchannel,

    /// Add the turn to the history. `audio` is for a model that takes it in place of a transcript.
    Commit {
        item: String,
        audio: Option<Arc<Media>>,
    },
    /// Add this much silence to the history as a turn of its own.
    CommitSilence {
        item: String,
        duration: Duration,
    },
    /// Write a final transcript into its item.
    RecordTranscript {
        item: String,
        text: String,
    },
    SendTranscriptDelta {
        item: String,
        text: String,
    },
    SendTranscript {
        item: String,
        seconds: f64,
        text: Result<String, Failure>,
    },
    /// Hide from the model a turn that had no words.
    ForgetNoise(String),
    /// Hide from the model a reply that was interrupted as it began, unless something was said after it.
    ForgetFalseStart(String),
    /// Open a reply to the history.
    Respond(ResponseTrigger),
}
