//! What the state machine may know of the rest of the call. The Session takes a snapshot for each event, so
//! the machine keeps no copy that could go stale.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{ResponseTrigger, TurnDetector};
use crate::player::Player;

pub(crate) struct Snapshot {
    pub now: Instant,
    pub config: Config,
    pub assistant: Assistant,
    /// The machine uses only its pure methods. Predictions are left to the Session.
    pub detector: Arc<dyn TurnDetector>,
}

/// The client's settings, and what the server can do.
#[derive(Clone, Copy)]
pub(crate) struct Config {
    /// Whether a detected turn is answered without the client asking.
    pub answer_turns: bool,
    /// Whether barge-in is on.
    pub interruptible: bool,
    /// Whether the client wants a turn's words while it is still being spoken.
    pub interim_transcripts: bool,
    /// Whether the thinker has time to take a turn in while it is still being spoken.
    pub streaming_prefill: bool,
    /// Whether the turn detector sets the end-of-turn wait, as under `semantic_vad`.
    pub is_semantic: bool,
    pub idle_timeout: Option<Duration>,
    pub has_asr: bool,
    /// Whether the model takes a turn's audio, and so does not wait for its transcript.
    pub takes_audio: bool,
    /// Since when the server has been shutting down. Only what was said before then is answered.
    pub draining_since: Option<Instant>,
}

/// The assistant's side of the conversation. Out-of-band responses play no part in turn-taking.
#[derive(Clone, Default)]
pub(crate) struct Assistant {
    pub reply: Option<ActiveReply>,
    pub suspended: Option<SuspendedReply>,
    /// The client's player, which may still be playing a reply that has ended.
    pub player: Player,
    /// Whether what is playing ends in a question.
    pub is_asking: bool,
    /// Whether the client owes the result of a tool call.
    pub awaits_tool_result: bool,
}

/// The conversation's reply in progress.
#[derive(Clone)]
pub(crate) struct ActiveReply {
    /// The item that it is writing.
    pub item: Option<String>,
    /// Whether the client has had any of its text or audio.
    pub has_begun: bool,
    /// How much of that item the client has played, if the reply is spoken.
    pub played: Option<Duration>,
    /// Its trigger, if the server could make the same reply again by itself.
    pub retry: Option<ResponseTrigger>,
}

/// A reply that a barge-in has ended for the client, but that the Session could still go on with.
#[derive(Clone, Copy)]
pub(crate) struct SuspendedReply {
    /// Whether it ends in a question.
    pub is_asking: bool,
}
