//! The Session actor: one conversation.
//!
//! It owns the history, the turn being heard and the replies being made. Commands are carried out one at a time
//! and in order. Everything a stage sends names its turn, and is dropped if that turn is over.

mod call;
mod closing;
mod floor;
mod hearing;
mod history;
mod listening;
mod pipeline;
mod protocol;
mod reply;
mod replying;
mod timeline;
mod words;

use actix::{
    Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message, Recipient, ResponseFuture,
    SpawnHandle, Supervised,
};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

pub use self::call::{Call, Commands};
use self::hearing::{Hearing, Origin};
pub use self::history::fresh_id;
use self::history::{Entry, History};
use self::listening::Utterance;
use self::pipeline::StageEvent;
pub use self::protocol::{
    CallLimits, Command, Content, ContextItem, Event, Item, NewItem, Outcome, Place, Refusal, ReplyEvent,
    ReplyRequest, ReplySettings, Settings, Timings,
};
use self::reply::{Reply, ResponseTrigger};
use crate::ingest::{Ingest, Input, Report, Request, frames_in};
use crate::thinker::Conversation;
use crate::{Delivery, Permit, RequestHandle, Stages, faults};

/// Turns that may await their transcripts before the caller's input has to wait too.
const MOST_UNHEARD_TURNS: usize = 4;
/// Likewise, the audio that may wait for the verdict on a pause.
const MOST_HELD_FRAMES: usize = frames_in(10_000);

type Outbox = mpsc::UnboundedSender<(Event, Permit)>;

/// What the caller's input may have to wait on.
#[derive(Clone, Copy, Default)]
struct Backlog {
    unheard_turns: usize,
    held_frames: usize,
}

struct Session {
    stages: Stages,
    conversation: Option<Conversation>,
    ingest: Addr<Ingest>,
    inbox: Recipient<Delivery<StageEvent>>,
    outbox: Outbox,
    settings: Settings,
    history: History,
    /// All the audio that Ingest has judged.
    clock_ms: u64,
    speaking: Option<Utterance>,
    /// Oldest first.
    hearing: Vec<Hearing>,
    backlog: watch::Sender<Backlog>,
    /// A turn that has words and no reply yet.
    unanswered: Option<ResponseTrigger>,
    /// The item of a reply that was interrupted as it began, and is made again if no words follow.
    false_start: Option<String>,
    replies: Vec<Reply>,
    idle_since: Option<Instant>,
    /// Since when the server has been shutting down, and whether it will wait no longer.
    draining: Option<Instant>,
    is_cut: bool,
    alarm: Option<(Instant, SpawnHandle)>,
}

impl Session {
    fn new(
        stages: Stages,
        settings: Settings,
        limits: CallLimits,
        ingest: Addr<Ingest>,
        inbox: Recipient<Delivery<StageEvent>>,
        outbox: Outbox,
    ) -> Self {
        let context = stages.processors().local_thinker().map_or(0, |processor| processor.limits().context);
        Self {
            conversation: stages.conversation(),
            history: History::new(context, limits),
            stages,
            ingest,
            inbox,
            outbox,
            settings,
            clock_ms: 0,
            speaking: None,
            hearing: Vec::new(),
            backlog: watch::Sender::default(),
            unanswered: None,
            false_start: None,
            replies: Vec::new(),
            idle_since: None,
            draining: None,
            is_cut: false,
            alarm: None,
        }
    }

    fn emit(&self, event: Event) {
        self.outbox.send((event, Permit::default())).ok();
    }

    /// Carries out a command, or returns what Ingest must do for it.
    fn execute(&mut self, command: Command) -> Result<Option<Input>, Refusal> {
        match command {
            Command::Append(bytes) => return Ok(Some(Input::Append(bytes))),
            Command::Commit => return Ok(Some(Input::Commit)),
            Command::Clear => return Ok(Some(Input::Clear)),
            Command::Configure(settings) => {
                self.settings = *settings;
                self.abandon_guessed_reply();
                return Ok(Some(Input::Configure(self.settings.input)));
            }
            Command::AddItem(item, place) => self.add_item(item, place)?,
            Command::RetrieveItem(id) => {
                let item = self.history.get(&id)?.as_heard();
                self.emit(Event::ItemRetrieved(item));
            }
            Command::DeleteItem(id) => {
                self.history.remove(&id)?;
                self.abandon_guessed_reply();
                self.emit(Event::ItemDeleted(id));
            }
            Command::TruncateItem { id, played } => {
                // Clients cut whatever last sent audio, an aside's item included, and Pipecat dies of a refusal.
                self.history.get(&id).into_iter().for_each(|entry| entry.timeline.cut = Some(played));
                self.abandon_guessed_reply();
                self.writer_of(&id).into_iter().for_each(|reply| self.end_reply(reply, Outcome::Cancelled));
                self.emit(Event::ItemTruncated { id, played });
            }
            Command::Reply(_) if self.draining.is_some() => return Err(Refusal::Draining),
            Command::Reply(request) => self.request_reply(*request)?,
            Command::Cancel(id) => {
                let named = |id| self.replies.iter().position(|reply| reply.id == id);
                let reply = id.map_or(self.main_reply(), named).ok_or(Refusal::NoReply)?;
                self.end_reply(reply, Outcome::Cancelled);
            }
            Command::Drain => _ = self.draining.get_or_insert_with(Instant::now),
            Command::Cut(outcome) => self.cut(&outcome),
        }
        Ok(None)
    }

    fn add_item(&mut self, NewItem { item, speech, parts }: NewItem, place: Place) -> Result<(), Refusal> {
        // A turn or a reply that will yet write to an item holds its id, even if it is not in the history.
        let mut turns =
            self.speaking.iter().map(|turn| &turn.item).chain(self.hearing.iter().map(|turn| &turn.item));
        if turns.any(|id| *id == item.id) || self.writer_of(&item.id).is_some() {
            return Err(Refusal::DuplicateItem(item.id));
        }
        let (id, previous) =
            (item.id.clone(), self.history.insert(Entry::seen_as(item.clone(), parts), place)?);
        self.idle_since = None;
        self.abandon_guessed_reply();
        self.emit(Event::ItemAdded { item, previous });
        if let Some(speech) = speech {
            self.hear(id, speech, Origin::Client);
        }
        Ok(())
    }

    /// The position of the reply that has this item open.
    fn writer_of(&self, id: &str) -> Option<usize> {
        self.replies.iter().position(|reply| reply.open.as_ref().is_some_and(|item| item.id == id))
    }

    /// Ends the handling of every message.
    fn settle(&mut self, context: &mut Context<Self>) {
        if self.idle_deadline().is_some_and(|deadline| deadline <= Instant::now()) {
            self.time_out();
        }
        self.advance();
        self.backlog.send_modify(|backlog| backlog.unheard_turns = self.hearing.len());
        if self.closes_at().is_some_and(|at| at <= Instant::now()) {
            return context.stop();
        }

        let wake_at =
            [self.hushed_until(), self.idle_deadline(), self.closes_at()].into_iter().flatten().min();
        if wake_at != self.alarm.map(|(at, _)| at) {
            self.alarm.into_iter().for_each(|(_, alarm)| _ = context.cancel_future(alarm));
            let wake = |session: &mut Self, context: &mut Context<Self>| {
                session.alarm = None;
                session.settle(context);
            };
            self.alarm = wake_at.map(|at| (at, context.run_later(at - Instant::now(), wake)));
        }
    }
}

impl Actor for Session {
    type Context = Context<Self>;
}

impl Supervised for Session {
    /// Its history may be in any state, so the call ends. A client can replay its items into a new one.
    fn restarting(&mut self, context: &mut Context<Self>) {
        context.stop();
    }
}

impl Message for Command {
    type Result = Result<(), Refusal>;
}

impl Handler<Command> for Session {
    type Result = ResponseFuture<Result<(), Refusal>>;

    fn handle(&mut self, command: Command, context: &mut Context<Self>) -> Self::Result {
        let brings_speech = matches!(command, Command::AddItem(NewItem { speech: Some(_), .. }, _));
        let executed = self.execute(command);
        self.settle(context);
        let (ingest, mut backlog) = (self.ingest.clone(), self.backlog.subscribe());
        Box::pin(async move {
            let input = executed?;
            // Only more audio may queue behind audio that is held: anything else would overtake it.
            let may_be_held = if matches!(input, Some(Input::Append(_))) { MOST_HELD_FRAMES } else { 0 };
            if input.is_some() || brings_speech {
                let has_room = |backlog: &Backlog| {
                    backlog.unheard_turns < MOST_UNHEARD_TURNS && backlog.held_frames <= may_be_held
                };
                backlog.wait_for(has_room).await.map_err(|_| Refusal::Closed)?;
            }
            let Some(input) = input else { return Ok(()) };
            let (done, answer) = oneshot::channel();
            ingest.do_send(Request(input, done));
            answer.await.unwrap_or(Err(Refusal::Closed))
        })
    }
}

impl Handler<Report> for Session {
    type Result = ();

    fn handle(
        &mut self,
        Report { events, held_frames, clock_ms, answer }: Report,
        context: &mut Context<Self>,
    ) {
        self.clock_ms = clock_ms;
        events.into_iter().for_each(|event| self.on_turn_event(event));
        if held_frames > 0 {
            // The caller may be waiting for an answer by now, so the verdict is no longer spare-time work.
            self.speaking.iter().filter_map(Utterance::guess_ticket).for_each(RequestHandle::confirm);
        }
        self.backlog.send_modify(|backlog| backlog.held_frames = held_frames);
        self.settle(context);
        if let Some((done, result)) = answer {
            done.send(result).ok();
        }
    }
}

impl Handler<Delivery<StageEvent>> for Session {
    type Result = ();

    fn handle(&mut self, delivery: Delivery<StageEvent>, context: &mut Context<Self>) {
        faults::reach("session", "actor");
        match delivery.event {
            StageEvent::Heard(transcript) => self.on_transcript(delivery.turn, transcript),
            StageEvent::ThinkerEvent(_) | StageEvent::TalkerEvent(_) => self.on_reply_news(delivery),
        }
        self.settle(context);
    }
}

/// Needed because a Session holds its own address, for the stages to answer to.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct HangUp;

impl Handler<HangUp> for Session {
    type Result = ();

    fn handle(&mut self, _: HangUp, context: &mut Context<Self>) {
        context.stop();
    }
}
