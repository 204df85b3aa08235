//! The Thinker actor: messages in, a stream of text and tool calls out.
//!
//! A request is rendered and fitted to the context on the host, waits for the Encoder if it has sound or
//! pictures, then joins the running batch. Its prompt goes in by chunks, less whatever the cache already holds.
//! A spoken reply is paced by its talker's [`Demand`].
//! A reply with tools or a schema has a [`GrammarMatcher`], which is consulted on the host after each token.

mod batch;
mod cache;
mod contract;
mod message;
mod prompt;
mod relay;
mod sequence;
mod stop;
mod token_feed;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use actix::{
    Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, SpawnHandle, Supervised, WrapFuture,
};
use tokio::time::Instant;

use self::batch::{Batcher, Plan};
pub use self::cache::Conversation;
pub(crate) use self::cache::common_prefix;
pub use self::contract::{
    Detokenizer, GrammarMatcher, MEDIA_ROW, PENALTY_WINDOW, PlacedItem, RemoteReply, RemoteThinker,
    ReplyDelta, Sampling, SamplingInput, ScheduledSequence, ThinkerLimits, ThinkerModel, ThinkerProcessor,
    TokenBitmask, is_media_row,
};
pub use self::message::{Message, Part, Role, Tool, ToolCall, ToolChoice, ToolResult, Tools};
use self::prompt::{Draft, Prompt};
pub(crate) use self::relay::RemoteThinkerActor;
pub use self::sequence::uniform;
use self::sequence::{Next, Reader, Sequence};
use crate::device::{Lane, Stepped};
use crate::encoder::{Encoder, EncoderProcessor};
use crate::flow::{Backpressure, Control};
use crate::stages::{Submit, submit};
use crate::supervision::Answer;
use crate::talker::{FeedItem, TalkerPrefill};
use crate::turn::{contain, on_host, one_each};
use crate::{Delivery, Failure, Models, OutputSink, Priority, RequestHandle, TurnId};

/// Text that may be on its way to one client.
const UNREAD_BYTES: usize = 4096;
/// How long the next step waits for the guides of the last. Without the wait, guided replies would miss every
/// other step. One that takes longer joins a later step.
const GUIDE_GRACE: Duration = Duration::from_millis(2);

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
    /// Write on past the model's own end, for benchmarks. A guided reply never does.
    pub ignore_eos: bool,
    pub overflow: Overflow,
    pub conversation: Option<Conversation>,
    /// Whether the text goes to a talker under the same turn id.
    pub spoken: bool,
}

/// What to do with messages that do not fit the context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    Refuse,
    DropOldest,
}

/// A reply is `Started`, any `Text` and `FeedItem`, any `Call`, then `Ended`. `Failed` may take the place of any of them, and
/// is final.
#[derive(Debug)]
pub enum ThinkerEvent {
    Started {
        dropped_messages: usize,
    },
    Text {
        text: String,
        usage: Usage,
    },
    /// For the reply's talker, if it is the model's own.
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

impl Answer for ThinkerEvent {
    fn failed(failure: Failure) -> Self {
        Self::Failed(failure)
    }

    fn is_last(&self) -> bool {
        matches!(self, Self::Ended { .. } | Self::Failed(_))
    }
}

/// A call is `Opened`, its `Arguments` in pieces, then `Closed`. A closed call's arguments fit their schema. One
/// is left open only at [`FinishReason::Length`], and only if its guide could not find a way to close it.
#[derive(Clone, Debug, PartialEq)]
pub enum ToolCallDelta {
    Opened { name: String },
    Arguments(String),
    Closed,
}

impl ToolCallDelta {
    /// What it takes of a stream's credit.
    fn size(&self) -> usize {
        if let Self::Arguments(text) = self { text.len() } else { 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinishReason {
    Stop,
    /// Cut off by `max_tokens` or by the end of the context.
    Length,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub reply_tokens: usize,
}

/// The talker's word on how soon a turn needs more text.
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
    /// Whether the talker waits on something that may never come: a client's reading, or a guess's confirmation.
    pub held_up: bool,
}

/// A request that has not joined the batch.
struct Arrival {
    submitted: Submit<Think, ThinkerEvent>,
    /// Its prompt, while the Encoder works on it.
    encoding: Option<(Prompt, RequestHandle)>,
}

/// The Encoder's answer for a turn.
#[derive(actix::Message)]
#[rtype("()")]
struct Encoded(TurnId, Result<(), Failure>);

/// What a step gave each of its runs.
struct Outputs {
    tokens: Vec<Option<u32>>,
    cues: Vec<Result<Option<TalkerPrefill>, Failure>>,
}

pub(crate) struct Thinker {
    processor: Arc<dyn ThinkerProcessor>,
    encoder: Option<(Arc<dyn EncoderProcessor>, Addr<Encoder>)>,
    lane: Lane,
    arrivals: HashMap<TurnId, Arrival>,
    batcher: Batcher,
    /// The turns whose guides the next step waits for, and until when.
    consulting: HashSet<TurnId>,
    patience_ends: Instant,
    alarm: SpawnHandle,
}

impl Thinker {
    /// `cues` is whether the talker is one that takes them.
    pub fn new(
        processor: Arc<dyn ThinkerProcessor>,
        lane: Lane,
        encoder: Option<(Arc<dyn EncoderProcessor>, Addr<Encoder>)>,
        cues: bool,
    ) -> Self {
        let batcher = Batcher::new(processor.limits(), cues, Arc::clone(lane.metrics()));
        Self {
            processor,
            encoder,
            lane,
            arrivals: HashMap::new(),
            batcher,
            consulting: HashSet::new(),
            patience_ends: Instant::now(),
            alarm: SpawnHandle::default(),
        }
    }

    /// Sends a prompt's pieces to the Encoder, unless they are all encoded.
    fn encode(&mut self, turn: TurnId, prompt: Prompt, context: &mut Context<Self>) {
        let items = prompt.media.iter().map(|placed| &placed.item);
        let items: Vec<_> = items.filter(|item| item.embedding().is_none()).cloned().collect();
        match (self.arrivals.get_mut(&turn), &self.encoder) {
            (Some(arrival), Some((_, encoder))) if !items.is_empty() => {
                let thinker = context.address();
                let sink = OutputSink::new(turn, move |Delivery { turn, event, .. }| {
                    thinker.do_send(Encoded(turn, event))
                });
                arrival.encoding = Some((prompt, submit(encoder, items, arrival.submitted.scheduling, sink)));
            }
            _ => self.admit(turn, Ok(prompt), context),
        }
    }

    fn admit(&mut self, turn: TurnId, prompt: Result<Prompt, Failure>, context: &mut Context<Self>) {
        let Some(arrival) = self.arrivals.remove(&turn) else { return };
        let Submit { request, scheduling, sink } = arrival.submitted;
        let Prompt { tokens, media, instructions, dropped, room, guided } = match prompt {
            Ok(prompt) => prompt,
            Err(failure) => return sink.send(ThinkerEvent::Failed(failure)),
        };
        sink.send(ThinkerEvent::Started { dropped_messages: dropped });
        let chain = self.batcher.cache.open(tokens, instructions, request.conversation.as_ref());
        let backpressure = Backpressure::new(UNREAD_BYTES, context.address().recipient());
        let reader = match guided {
            Some(guided) => Reader::Guided(Some(guided)),
            None => Reader::Plain(self.processor.detokenizer()),
        };
        let has_default_limit =
            request.max_tokens.is_none() && self.processor.limits().default_max_tokens == Some(room);
        let mut sequence = Sequence::new(request, scheduling, sink, chain, backpressure, reader, room);
        (sequence.media, sequence.has_default_limit) = (media.into(), has_default_limit);
        self.batcher.sequences.insert(turn, sequence);
        self.replan(context);
    }

    /// Sees to what a sequence needs after a token.
    fn follow_up(&mut self, turn: TurnId, next: Result<Next, Failure>, context: &mut Context<Self>) {
        match next {
            Ok(Next::Step) => {}
            Ok(Next::Consult(consultation)) => {
                self.consulting.insert(turn);
                let advice = on_host(move || consultation.hold()).into_actor(self);
                context.spawn(advice.map(move |advice, thinker, context| {
                    thinker.consulting.remove(&turn);
                    if let Some(sequence) = thinker.batcher.sequences.get_mut(&turn) {
                        let next = advice.map(|(guided, progress)| sequence.resume(guided, progress));
                        thinker.follow_up(turn, next, context);
                    }
                    thinker.replan(context);
                }));
            }
            Ok(Next::Retire) => self.batcher.retire(turn),
            Err(failure) => {
                if let Some(sequence) = self.batcher.sequences.get_mut(&turn) {
                    // Whatever went wrong may be in its pages, where the call's next turn would find it.
                    sequence.chain.release();
                    sequence.sink.send(ThinkerEvent::Failed(failure));
                }
                self.batcher.retire(turn);
            }
        }
    }

    fn replan(&mut self, context: &mut Context<Self>) {
        self.lane.holds(self.arrivals.len() + self.batcher.sequences.len());
        self.batcher.count_pages();
        if !self.lane.reclaim() {
            return;
        }
        let now = Instant::now();
        let wake_at = if !self.consulting.is_empty() && now < self.patience_ends {
            Some(self.patience_ends)
        } else {
            match self.batcher.plan(now) {
                Some((urgency, plan)) => self.lane.offer(urgency, plan, context.address().recipient(), step),
                None => self.lane.rest(),
            }
            self.batcher.next_hunger(now)
        };
        context.cancel_future(self.alarm);
        if let Some(at) = wake_at {
            self.alarm = context.notify_later(Control::Wake, at.saturating_duration_since(now));
        }
    }
}

fn step(models: &mut Models, plan: &Plan) -> Result<Outputs, Failure> {
    let model = models.thinker.as_mut().ok_or(Failure::NoStage("language model"))?;
    let tokens =
        one_each(model.step(&plan.runs)?, plan.runs.iter().filter(|run| run.choice.is_some()).count())?;
    let cue = |(run, prompt): (&ScheduledSequence, &Option<Vec<u32>>)| {
        prompt
            .as_ref()
            .map_or(Ok(None), |prompt| contain(|| model.talker_prefill(prompt, &run.media, &run.pages)))
    };
    Ok(Outputs { tokens, cues: plan.runs.iter().zip(&plan.cued).map(cue).collect() })
}

impl Actor for Thinker {
    type Context = Context<Self>;
}

impl Supervised for Thinker {
    fn restarting(&mut self, context: &mut Context<Self>) {
        self.arrivals.clear();
        self.consulting.clear();
        self.batcher.clear();
        self.replan(context);
    }
}

impl Handler<Submit<Think, ThinkerEvent>> for Thinker {
    type Result = ();

    fn handle(&mut self, mut message: Submit<Think, ThinkerEvent>, context: &mut Context<Self>) {
        let (turn, processor) = (message.sink.turn, Arc::clone(&self.processor));
        let draft = Draft::take_from(&mut message.request, &*processor);
        let encoder = self.encoder.as_ref().map(|(processor, _)| Arc::clone(processor));
        self.arrivals.insert(turn, Arrival { submitted: message, encoding: None });
        let prompt = on_host(move || draft.prepare(&*processor, encoder.as_deref()));
        context.spawn(prompt.into_actor(self).map(move |prompt, thinker, context| match prompt {
            Ok(prompt) => thinker.encode(turn, prompt, context),
            Err(failure) => thinker.admit(turn, Err(failure), context),
        }));
    }
}

impl Handler<Encoded> for Thinker {
    type Result = ();

    fn handle(&mut self, Encoded(turn, result): Encoded, context: &mut Context<Self>) {
        if let Some((prompt, _)) = self.arrivals.get_mut(&turn).and_then(|arrival| arrival.encoding.take()) {
            self.admit(turn, result.map(|()| prompt), context);
        }
    }
}

impl Handler<Control> for Thinker {
    type Result = ();

    fn handle(&mut self, control: Control, context: &mut Context<Self>) {
        match control {
            Control::Cancel(turn) => {
                self.arrivals.remove(&turn);
                self.batcher.retire(turn);
            }
            Control::Confirm(turn) => {
                if let Some(Arrival { submitted, encoding }) = self.arrivals.get_mut(&turn) {
                    submitted.scheduling.priority = Priority::Live;
                    encoding.iter().for_each(|(_, handle)| handle.confirm());
                }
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

impl Handler<Stepped<Plan, Outputs>> for Thinker {
    type Result = ();

    fn handle(
        &mut self,
        Stepped { urgency, plan, result }: Stepped<Plan, Outputs>,
        context: &mut Context<Self>,
    ) {
        self.lane.acknowledge();
        self.consulting.clear();
        self.patience_ends = Instant::now() + GUIDE_GRACE;
        self.batcher
            .sequences
            .values_mut()
            .for_each(|sequence| sequence.scheduling.note_step(urgency, Instant::now()));
        let mut result = result.map(|Outputs { tokens, cues }| (tokens.into_iter(), cues.into_iter()));
        for (turn, run) in plan.turns.into_iter().zip(&plan.runs) {
            let output = result.as_mut().map_err(|failure| failure.clone()).map(|(tokens, cues)| {
                (run.choice.as_ref().and_then(|_| tokens.next()), cues.next().unwrap_or(Ok(None)))
            });
            let Some(sequence) = self.batcher.sequences.get_mut(&turn) else { continue };
            // The detokenizer is model code too.
            let next = output.and_then(|(chosen, cue)| {
                let cue = cue?;
                contain(|| {
                    let chosen = chosen.map(|token| token.ok_or_else(Failure::not_numbers)).transpose()?;
                    cue.into_iter().for_each(|cue| sequence.accept_cue(cue, &*self.processor));
                    Ok(sequence.advance(run, chosen, &*self.processor, Instant::now()))
                })
            });
            self.follow_up(turn, next, context);
        }
        self.replan(context);
    }
}
