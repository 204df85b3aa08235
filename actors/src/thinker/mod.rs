//! The Thinker actor: messages in, a stream of text and tool calls out.
//!
//! It does continuous batching with chunked prefill (`batch`) over a paged KV cache with prefix caching
//! (`prefix_cache`). A request joins the batch through `admission`. A reply with tools or a schema has
//! `guided_decoding`, and a spoken one has `pacing` by its talker's `Demand`.

mod admission;
mod batch;
mod contract;
mod guided_decoding;
mod message;
mod pacing;
mod prefix_cache;
mod prompt;
mod remote;
mod repetition;
mod request;
mod sequence;
mod step;
mod stop;
mod token_feed;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use actix::{Actor, Addr, AsyncContext, Context, Handler, SpawnHandle, Supervised};
use tokio::time::Instant;

use self::admission::Waiting;
use self::batch::Batcher;
pub use self::contract::{
    Detokenizer, GrammarMatcher, MEDIA_ROW, PENALTY_WINDOW, PlacedItem, RemoteReply, RemoteThinker,
    ReplyDelta, Rewrite, RewriteKind, SampledToken, Sampling, SamplingInput, ScheduledSequence,
    ThinkerLimits, ThinkerModel, ThinkerProcessor, TokenBitmask, is_media_row,
};
pub use self::message::{Message, Part, Role, Tool, ToolCall, ToolChoice, ToolResult, Tools};
pub use self::prefix_cache::{Conversation, common_prefix};
pub(crate) use self::remote::RemoteThinkerActor;
pub(crate) use self::request::Demand;
pub use self::request::{FinishReason, Overflow, Think, ThinkerEvent, ToolCallDelta, Usage};
pub use self::sequence::uniform;
use crate::device::Lane;
use crate::encoder::{Encoder, EncoderProcessor};
use crate::request::Control;
use crate::{Priority, TurnId};

pub(crate) struct Thinker {
    processor: Arc<dyn ThinkerProcessor>,
    encoder: Option<(Arc<dyn EncoderProcessor>, Addr<Encoder>)>,
    lane: Lane,
    waiting: HashMap<TurnId, Waiting>,
    batcher: Batcher,
    /// The turns whose grammar matchers the next step waits for, and until when.
    awaited_matchers: HashSet<TurnId>,
    grace_ends: Instant,
    timer: SpawnHandle,
}

impl Thinker {
    /// `prefills_talker` is whether the talker is one that takes a prefill from the thinker.
    pub fn new(
        processor: Arc<dyn ThinkerProcessor>,
        lane: Lane,
        encoder: Option<(Arc<dyn EncoderProcessor>, Addr<Encoder>)>,
        prefills_talker: bool,
    ) -> Self {
        let batcher = Batcher::new(processor.limits(), prefills_talker, Arc::clone(lane.metrics()));
        Self {
            processor,
            encoder,
            lane,
            waiting: HashMap::new(),
            batcher,
            awaited_matchers: HashSet::new(),
            grace_ends: Instant::now(),
            timer: SpawnHandle::default(),
        }
    }

    fn replan(&mut self, context: &mut Context<Self>) {
        self.lane.set_queue_depth(self.waiting.len() + self.batcher.sequences.len());
        self.batcher.count_pages();
        if !self.lane.reclaim() {
            return;
        }
        let now = Instant::now();
        let wake_at = if !self.awaited_matchers.is_empty() && now < self.grace_ends {
            Some(self.grace_ends)
        } else {
            match self.batcher.plan(now) {
                Some((urgency, plan)) => {
                    self.lane.offer(urgency, plan, context.address().recipient(), step::run)
                }
                None => self.lane.idle(),
            }
            self.batcher.next_due(now)
        };
        context.cancel_future(self.timer);
        if let Some(at) = wake_at {
            self.timer = context.notify_later(Control::Wake, at.saturating_duration_since(now));
        }
    }
}

impl Actor for Thinker {
    type Context = Context<Self>;
}

impl Supervised for Thinker {
    fn restarting(&mut self, context: &mut Context<Self>) {
        self.waiting.clear();
        self.awaited_matchers.clear();
        self.batcher.clear();
        self.replan(context);
    }
}

impl Handler<Control> for Thinker {
    type Result = ();

    fn handle(&mut self, control: Control, context: &mut Context<Self>) {
        match control {
            Control::Cancel(turn) => {
                self.waiting.remove(&turn).map(|waiting| context.cancel_future(waiting.preparation));
                self.batcher.retire(turn);
            }
            Control::Confirm(turn) => {
                self.waiting.entry(turn).and_modify(Waiting::confirm);
                self.batcher
                    .sequences
                    .entry(turn)
                    .and_modify(|sequence| sequence.scheduling.priority = Priority::Live);
            }
            Control::Wake => self.batcher.cache.forget_closed_calls(),
        }
        self.replan(context);
    }
}

impl Handler<Demand> for Thinker {
    type Result = ();

    fn handle(&mut self, demand: Demand, context: &mut Context<Self>) {
        if let Some(sequence) = self.batcher.sequences.get_mut(&demand.turn) {
            sequence.demand = Some(demand);
            self.replan(context);
        }
    }
}
