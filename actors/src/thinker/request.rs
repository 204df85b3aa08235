//! A request to the thinker, the events of its reply, and the demand by which a talker paces it.

use std::time::Duration;

use tokio::time::Instant;

use super::{Conversation, Message, Sampling, Tools};
use crate::supervision::StageOutput;
use crate::talker::FeedItem;
use crate::{Failure, TurnId};

/// Text that may be on its way to one client.
pub const MAX_UNREAD_BYTES: usize = 4096;

#[derive(Default)]
pub struct Think {
    /// A system message that comes first is the instructions, and is never dropped.
    pub messages: Vec<Message>,
    pub tools: Tools,
    /// The schema that the text of the reply must fit.
    pub schema: Option<String>,
    pub sampling: Sampling,
    pub max_tokens: Option<usize>,
    pub stop: Vec<String>,
    /// Generate past the model's end token, for benchmarks. A guided reply never does.
    pub ignore_eos: bool,
    pub overflow: Overflow,
    pub conversation: Option<Conversation>,
    /// Whether its instructions and tools are to stay in the prefix cache for good.
    pub pins_instructions: bool,
    /// Whether the text goes to a talker under the same turn id.
    pub spoken: bool,
    /// Whether it ends with no token, once its prompt is in the prefix cache.
    pub prefill_only: bool,
}

/// What to do with messages that do not fit the context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    Refuse,
    DropOldest,
}

/// A reply is `Started`, any `Text` and `FeedItem`, any `ToolCall`, then `Ended`. `Failed` may take the place
/// of any of them, and is final.
#[derive(Debug)]
pub enum ThinkerEvent {
    Started {
        dropped_messages: usize,
    },
    Text {
        text: String,
        usage: Usage,
    },
    /// The token feed, for a talker that is the model's own.
    FeedItem(FeedItem),
    ToolCall {
        delta: ToolCallDelta,
        usage: Usage,
    },
    Ended {
        finish_reason: FinishReason,
        usage: Usage,
    },
    Failed(Failure),
}

impl StageOutput for ThinkerEvent {
    fn failed(failure: Failure) -> Self {
        Self::Failed(failure)
    }

    fn is_terminal(&self) -> bool {
        matches!(self, Self::Ended { .. } | Self::Failed(_))
    }
}

/// A tool call is `Opened`, its `Arguments` in deltas, then `Closed`. The arguments of a closed one fit their
/// schema. One is left open only at [`FinishReason::Length`], and only if its grammar matcher found no way to
/// close it.
#[derive(Clone, Debug, PartialEq)]
pub enum ToolCallDelta {
    /// It has an id only if the thinker must know the call again when it comes back in a prompt.
    Opened {
        name: String,
        id: Option<String>,
    },
    Arguments(String),
    Closed,
}

impl ToolCallDelta {
    /// What it counts against its stream's backpressure.
    pub(super) fn size(&self) -> usize {
        if let Self::Arguments(text) = self { text.len() } else { 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinishReason {
    Stop,
    /// Cut off by `max_tokens`, by the end of the context, or for repeating itself.
    Length,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub reply_tokens: usize,
}

/// The talker's report of how soon a turn needs more text.
#[derive(Clone, Copy, actix::Message)]
#[rtype("()")]
pub(crate) struct Demand {
    pub turn: TurnId,
    /// When the player will have played all the text so far.
    pub runs_out: Instant,
    /// How much of that is not yet audio.
    pub unspoken: Duration,
    /// Whether any of it can be heard yet.
    pub playing: bool,
    /// Whether the talker waits on something that may never come: a client's reading, or the confirmation of
    /// a speculative turn.
    pub blocked: bool,
}
