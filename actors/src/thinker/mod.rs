//! The Thinker actor: messages in, a stream of text out.
//!
//! A request is rendered and fitted to the context on the host, then joins the running batch. Its prompt goes
//! in by chunks, less whatever the cache already holds. A spoken reply is paced by its talker's [`Demand`].

mod batch;
mod cache;
mod contract;
mod prompt;
mod sequence;
mod stop;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, SpawnHandle, WrapFuture};
use tokio::time::Instant;

use self::batch::{Batcher, Plan};
pub use self::cache::Conversation;
pub use self::contract::{
    Choice, Detokenizer, Message, PENALTY_WINDOW, Role, Run, Sampling, ThinkerFront, ThinkerLimits,
    ThinkerModel,
};
use self::prompt::Prompt;
use self::sequence::Sequence;
use crate::device::{Lane, Stepped};
use crate::flow::{Allowance, Control};
use crate::stages::Submit;
use crate::turn::{contain, on_host, one_each};
use crate::{Failure, Models, Priority, TurnId};

/// Text that may be on its way to one client.
const UNREAD_BYTES: usize = 4096;

#[derive(Default)]
pub struct Think {
    /// A system message that comes first is the instructions, and is never dropped.
    pub messages: Vec<Message>,
    pub sampling: Sampling,
    pub max_tokens: Option<usize>,
    pub stop: Vec<String>,
    /// Write on past the model's own end, for benchmarks.
    pub ignore_end: bool,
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

/// A reply is `Started`, any `Text`, then `Ended`. `Failed` may take the place of any of them, and is final.
#[derive(Debug)]
pub enum Thought {
    Started { dropped_messages: usize },
    Text { text: String, usage: Usage },
    Ended { ending: Ending, usage: Usage },
    Failed(Failure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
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

pub(crate) struct Thinker {
    front: Arc<dyn ThinkerFront>,
    lane: Lane,
    /// Requests whose prompts are being made.
    rendering: HashMap<TurnId, Submit<Think, Thought>>,
    batcher: Batcher,
    alarm: SpawnHandle,
}

impl Thinker {
    pub fn new(front: Arc<dyn ThinkerFront>, lane: Lane) -> Self {
        let batcher = Batcher::new(front.limits());
        Self { front, lane, rendering: HashMap::new(), batcher, alarm: SpawnHandle::default() }
    }

    fn admit(&mut self, turn: TurnId, prompt: Result<Prompt, Failure>, context: &mut Context<Self>) {
        let Some(Submit { request, standing, outlet }) = self.rendering.remove(&turn) else { return };
        let Prompt { tokens, instructions, dropped } = match prompt {
            Ok(prompt) => prompt,
            Err(failure) => return outlet.send(Thought::Failed(failure)),
        };
        outlet.send(Thought::Started { dropped_messages: dropped });
        let chain = self.batcher.cache.open(tokens, instructions, request.conversation.as_ref());
        let allowance = Allowance::new(UNREAD_BYTES, context.address().recipient());
        self.batcher
            .sequences
            .insert(turn, Sequence::new(request, standing, outlet, chain, allowance, &*self.front));
        self.replan(context);
    }

    fn replan(&mut self, context: &mut Context<Self>) {
        if !self.lane.reclaim() {
            return;
        }
        let now = Instant::now();
        match self.batcher.plan(now) {
            Some((urgency, plan)) => self.lane.offer(urgency, plan, context.address().recipient(), step),
            None => self.lane.rest(),
        }
        context.cancel_future(self.alarm);
        if let Some(at) = self.batcher.next_hunger(now) {
            self.alarm = context.notify_later(Control::Wake, at.saturating_duration_since(now));
        }
    }
}

fn step(models: &mut Models, plan: &Plan) -> Result<Vec<u32>, Failure> {
    let tokens = models.thinker.as_mut().ok_or(Failure::NoStage("language model"))?.step(&plan.runs)?;
    one_each(tokens, plan.runs.iter().filter(|run| run.choice.is_some()).count())
}

impl Actor for Thinker {
    type Context = Context<Self>;
}

impl Handler<Submit<Think, Thought>> for Thinker {
    type Result = ();

    fn handle(&mut self, mut message: Submit<Think, Thought>, context: &mut Context<Self>) {
        let (turn, front) = (message.outlet.turn, Arc::clone(&self.front));
        let Think { overflow, max_tokens, .. } = message.request;
        let messages = std::mem::take(&mut message.request.messages);
        self.rendering.insert(turn, message);
        let prompt = on_host(move || prompt::fit(&*front, messages, overflow, max_tokens));
        context.spawn(
            prompt.into_actor(self).map(move |prompt, thinker, context| thinker.admit(turn, prompt, context)),
        );
    }
}

impl Handler<Control> for Thinker {
    type Result = ();

    fn handle(&mut self, control: Control, context: &mut Context<Self>) {
        match control {
            Control::Cancel(turn) => {
                self.rendering.remove(&turn);
                self.batcher.retire(turn);
            }
            Control::Confirm(turn) => {
                self.rendering.entry(turn).and_modify(|message| message.standing.priority = Priority::Live);
                self.batcher
                    .sequences
                    .entry(turn)
                    .and_modify(|sequence| sequence.standing.priority = Priority::Live);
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

impl Handler<Stepped<Plan, Vec<u32>>> for Thinker {
    type Result = ();

    fn handle(
        &mut self,
        Stepped { urgency, plan, result }: Stepped<Plan, Vec<u32>>,
        context: &mut Context<Self>,
    ) {
        self.lane.acknowledge();
        self.batcher
            .sequences
            .values_mut()
            .for_each(|sequence| sequence.standing.note_step(urgency, Instant::now()));
        let mut result = result.map(Vec::into_iter);
        for (turn, run) in plan.turns.into_iter().zip(&plan.runs) {
            let chosen = result.as_mut().map(|tokens| run.choice.as_ref().and_then(|_| tokens.next()));
            let Some(sequence) = self.batcher.sequences.get_mut(&turn) else { continue };
            // The detokenizer is model code too.
            let advance =
                |chosen| contain(|| Ok(sequence.advance(run, chosen, &*self.front, Instant::now())));
            let ended =
                chosen.map_err(|failure| failure.clone()).and_then(advance).unwrap_or_else(|failure| {
                    sequence.outlet.send(Thought::Failed(failure));
                    true
                });
            if ended {
                self.batcher.retire(turn);
            }
        }
        self.replan(context);
    }
}
