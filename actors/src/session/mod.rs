//! The Session actor: one conversation.
//!
//! It owns the history and the replies in progress, and drives the [`turn_taking`] state machine. Commands
//! are carried out one at a time and in order. Everything a stage sends names its request, and is dropped if
//! that request is over.

mod asr_context;
mod call;
mod history;
mod pipeline;
mod protocol;
mod replies;
mod reply;
mod shutdown;
mod suspension;
mod timeline;
mod turn_driver;

use std::sync::Arc;
use std::time::Duration;

use actix::{
    Actor, ActorContext, AsyncContext, Context, Handler, Message, Recipient, ResponseFuture, SpawnHandle,
    Supervised,
};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use self::asr_context::AsrContext;
pub use self::call::{Call, Commands};
pub use self::history::fresh_id;
use self::history::{Entry, History};
use self::pipeline::StageEvent;
pub use self::protocol::{
    CallLimits, Command, Content, ContextItem, Event, Item, NewItem, Outcome, Place, Refusal, ReplyEvent,
    ReplyRequest, ReplySettings, Settings, Timings,
};
use self::reply::Reply;
use self::shutdown::Shutdown;
use self::suspension::Suspension;
use self::turn_driver::TurnWork;
use crate::fair_share::Account;
use crate::ingest::{IngestHandle, Input, Playback, Report, SpeechEvent, frames_in};
use crate::schedule::SchedulingState;
use crate::thinker::Conversation;
use crate::turn_taking::{self, TurnDetector, TurnTaking};
use crate::{Delivery, Permit, Priority, Stages, faults};

/// Turns that may await their transcripts before the caller's input has to wait too.
const MOST_UNTRANSCRIBED_TURNS: usize = 4;
/// Likewise, the audio that Ingest may hold back for the turn detector's prediction.
const MOST_HELD_FRAMES: usize = frames_in(10_000);
/// Turns that end within this of each other are a run.
const RUN_OF_TURNS: Duration = Duration::from_secs(10);

type Outbox = mpsc::UnboundedSender<(Event, Permit)>;

/// The work outstanding, which applies backpressure to the caller's input.
#[derive(Clone, Copy, Default)]
struct Backlog {
    untranscribed_turns: usize,
    held_frames: usize,
}

impl Backlog {
    fn takes_audio(&self) -> bool {
        self.untranscribed_turns < MOST_UNTRANSCRIBED_TURNS && self.held_frames <= MOST_HELD_FRAMES
    }

    /// Only more audio may queue behind audio that is held: anything else would overtake it.
    fn takes_any_input(&self) -> bool {
        self.takes_audio() && self.held_frames == 0
    }
}

struct Session {
    stages: Stages,
    conversation: Option<Conversation>,
    account: Account,
    ingest: IngestHandle,
    inbox: Recipient<Delivery<StageEvent>>,
    outbox: Outbox,
    settings: Settings,
    asr_context: AsrContext,
    history: History,
    /// How long after its arrival the audio that ended the latest turn was processed.
    turn_delay: Duration,
    /// When the latest two turns ended, the latest last.
    turn_ends: [Option<Instant>; 2],
    turn_taking: TurnTaking,
    turn_detector: Arc<dyn TurnDetector>,
    turn_work: TurnWork,
    backlog: watch::Sender<Backlog>,
    replies: Vec<Reply>,
    suspension: Option<Suspension>,
    shutdown: Option<Shutdown>,
    timer: Option<(Instant, SpawnHandle)>,
}

impl Session {
    fn new(
        stages: Stages,
        settings: Settings,
        limits: CallLimits,
        turn_detector: Arc<dyn TurnDetector>,
        ingest: IngestHandle,
        inbox: Recipient<Delivery<StageEvent>>,
        outbox: Outbox,
    ) -> Self {
        let context = stages.processors().local_thinker().map_or(0, |processor| processor.limits().context);
        Self {
            conversation: stages.conversation(),
            history: History::new(context, limits),
            stages,
            account: Account::default(),
            ingest,
            inbox,
            outbox,
            settings,
            asr_context: AsrContext::default(),
            turn_delay: Duration::ZERO,
            turn_ends: [None; 2],
            turn_taking: TurnTaking::new(|| fresh_id("item")),
            turn_detector,
            turn_work: TurnWork::default(),
            backlog: watch::Sender::default(),
            replies: Vec::new(),
            suspension: None,
            shutdown: None,
            timer: None,
        }
    }

    /// A client may send one long turn all at once, but a run of them is a recording.
    fn scheduling(&self, priority: Priority, arrived: Instant) -> SchedulingState {
        let mut scheduling = SchedulingState::new(priority, arrived);
        scheduling.account = Some(self.account.clone());
        scheduling.is_early =
            self.ingest.share.is_ahead() && self.turn_ends[0].is_some_and(|end| end.elapsed() < RUN_OF_TURNS);
        scheduling
    }

    fn emit(&self, event: Event) {
        self.outbox.send((event, Permit::default())).ok();
    }

    /// Carries out a command, or returns what Ingest must do for it.
    fn execute(&mut self, command: Command) -> Result<Option<Input>, Refusal> {
        // The client has moved the conversation on. Truncating and cancelling are only its usual part in a barge-in.
        if matches!(
            command,
            Command::Commit
                | Command::Clear
                | Command::AddItem(..)
                | Command::DeleteItem(_)
                | Command::Cut(_)
        ) {
            self.suspension = None;
        }
        match command {
            Command::Append(bytes) => return Ok(Some(Input::Append(bytes))),
            Command::Commit => return Ok(Some(Input::Commit)),
            Command::Clear => return Ok(Some(Input::Clear)),
            Command::Configure(settings) => {
                self.suspension.take_if(|_| !(settings.interruptible && settings.answer_turns));
                self.settings = *settings;
                self.dispatch(turn_taking::Event::PromptChanged);
                return Ok(Some(Input::Configure(self.settings.input)));
            }
            Command::AddItem(item, place) => self.add_item(item, place)?,
            Command::RetrieveItem(id) => {
                let item = self.history.get(&id)?.as_heard();
                self.emit(Event::ItemRetrieved(item));
            }
            Command::DeleteItem(id) => {
                self.history.remove(&id)?;
                self.dispatch(turn_taking::Event::PromptChanged);
                self.emit(Event::ItemDeleted(id));
            }
            Command::TruncateItem { id, played } => {
                // Clients truncate whatever last sent audio, even out of band, and an error is fatal to
                // Pipecat.
                // A late truncation of an earlier reply says nothing of what is playing now.
                if self.history.find(&id).is_none_or(|entry| entry.is_playing(Instant::now())) {
                    self.ingest.address.do_send(Playback::Stopped);
                }
                self.history.get(&id).into_iter().for_each(|entry| entry.timeline.cut = Some(played));
                self.dispatch(turn_taking::Event::PromptChanged);
                self.writer_of(&id)
                    .into_iter()
                    .for_each(|reply| _ = self.end_reply(reply, Outcome::Cancelled));
                self.emit(Event::ItemTruncated { id, played });
            }
            Command::Reply(_) | Command::Say(_) if self.shutdown.is_some() => return Err(Refusal::Draining),
            Command::Reply(request) => self.request_reply(*request)?,
            Command::Say(text) => self.say(text)?,
            Command::Cancel(id) => {
                let named = |id| self.replies.iter().position(|reply| reply.id == id);
                let reply = id.map_or(self.main_reply(), named).ok_or(Refusal::NoReply)?;
                if self.replies[reply].settings.voice.is_some() && self.replies[reply].has_begun {
                    self.ingest.address.do_send(Playback::Stopped);
                }
                self.end_reply(reply, Outcome::Cancelled);
            }
            Command::Drain => _ = self.shutdown.get_or_insert(Shutdown::Draining(Instant::now())),
            Command::Cut(outcome) => self.cut(&outcome),
        }
        Ok(None)
    }

    fn add_item(&mut self, NewItem { item, speech, parts }: NewItem, place: Place) -> Result<(), Refusal> {
        // A turn or a reply that will yet write to an item holds its id, even if it is not in the history.
        if self.turn_taking.reserves_item(&item.id) || self.writer_of(&item.id).is_some() {
            return Err(Refusal::DuplicateItem(item.id));
        }
        let (id, previous) =
            (item.id.clone(), self.history.insert(Entry::with_parts(item.clone(), parts), place)?);
        self.dispatch(turn_taking::Event::ItemAdded);
        self.emit(Event::ItemAdded { item, previous });
        if let Some(speech) = speech {
            self.dispatch(turn_taking::Event::ItemAudio { item: id, speech });
        }
        Ok(())
    }

    /// The position of the reply that has this item open.
    fn writer_of(&self, id: &str) -> Option<usize> {
        self.replies.iter().position(|reply| reply.open.as_ref().is_some_and(|item| item.id == id))
    }

    /// Runs after every message: does whatever has become due, and sets the timer for the next deadline.
    fn settle(&mut self, context: &mut Context<Self>) {
        self.dispatch(turn_taking::Event::Tick);
        self.advance_replies();
        self.backlog.send_modify(|backlog| backlog.untranscribed_turns = self.turn_taking.ended_turns());
        if self.closes_at().is_some_and(|at| at <= Instant::now()) {
            return context.stop();
        }

        let wake_at =
            [self.turn_taking.next_deadline(&self.snapshot()), self.closes_at()].into_iter().flatten().min();
        if wake_at != self.timer.map(|(at, _)| at) {
            self.timer.into_iter().for_each(|(_, timer)| _ = context.cancel_future(timer));
            let wake = |session: &mut Self, context: &mut Context<Self>| {
                session.timer = None;
                session.settle(context);
            };
            self.timer = wake_at.map(|at| (at, context.run_later(at - Instant::now(), wake)));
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
            if input.is_some() || brings_speech {
                backlog.wait_for(Backlog::takes_any_input).await.map_err(|_| Refusal::Closed)?;
            }
            let Some(input) = input else { return Ok(()) };
            ingest.request(input).await
        })
    }
}

impl Handler<Report> for Session {
    type Result = ();

    fn handle(&mut self, Report { events, held_frames, delay, answer }: Report, context: &mut Context<Self>) {
        if events.iter().any(|event| matches!(event, SpeechEvent::Stopped { .. } | SpeechEvent::Committed(_)))
        {
            (self.turn_delay, self.turn_ends) = (delay, [self.turn_ends[1], Some(Instant::now())]);
        }
        events.into_iter().for_each(|event| self.dispatch(turn_taking::Event::Speech(event)));
        if held_frames > 0 {
            self.dispatch(turn_taking::Event::AudioHeld);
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
            StageEvent::Transcript(transcript) => self.on_transcript(delivery.turn, transcript),
            StageEvent::Prediction(pause, completeness) => {
                self.dispatch(turn_taking::Event::Predicted(pause, completeness))
            }
            StageEvent::Thinker(_) | StageEvent::Talker(_) => self.on_reply_event(delivery),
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
