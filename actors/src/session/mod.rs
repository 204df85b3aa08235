//! The Session actor: one conversation.
//!
//! It owns the history, the turn being heard and the reply being made. Commands are carried out one at a time
//! and in order. Everything a stage sends names its turn, and is dropped if that turn is over.

mod history;
mod listening;
mod pipeline;
mod protocol;
mod replying;

use std::collections::HashMap;

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, ArbiterHandle, AsyncContext, Context, Handler, Message,
    Recipient, ResponseActFuture, WrapFuture,
};
use tokio::sync::mpsc;
use tokio::time::Instant;

use self::history::History;
pub use self::history::fresh_id;
use self::listening::{Guess, Hearing};
use self::pipeline::News;
pub use self::protocol::{Command, Event, Item, Outcome, Place, Refusal, ReplySettings, Settings};
use self::replying::Reply;
use crate::ingest::{Ingest, Input, VoiceDetector};
use crate::thinker::Conversation;
use crate::{Credit, Delivery, RateError, Stages, TurnId, WIRE_RATE};

/// A long append is taken in slices of half a second, so that other callers' audio gets its turn between them.
const APPEND_SLICE_BYTES: usize = WIRE_RATE as usize;
/// Committed turns that may await their transcripts before the caller's input has to wait too.
const MOST_UNHEARD_TURNS: usize = 4;

/// A client's end of a Session. Dropping it ends the call and all its work.
pub struct Call {
    session: Addr<Session>,
    events: mpsc::UnboundedReceiver<(Event, Credit)>,
}

impl Call {
    /// Starts the Session on the current arbiter, and its Ingest on `ingest_thread`.
    pub fn open(
        stages: Stages,
        settings: Settings,
        detector: Box<dyn VoiceDetector>,
        ingest_thread: &ArbiterHandle,
    ) -> Result<Self, RateError> {
        let ingest = Ingest::new(detector, settings.turns)?;
        let (sender, events) = mpsc::unbounded_channel();
        let session = Session::create(|context| Session {
            conversation: stages.conversation(),
            stages,
            ingest: Ingest::start_in_arbiter(ingest_thread, |_| ingest),
            inbox: context.address().recipient(),
            events: sender,
            settings,
            history: History::default(),
            speaking: None,
            guess: None,
            hearing: HashMap::new(),
            backlog: tokio::sync::watch::Sender::new(0),
            unanswered: None,
            false_start: None,
            reply: None,
        });
        Ok(Self { session, events })
    }

    /// Returns once the command has been carried out, with the events it caused at once already queued.
    pub async fn send(&self, command: Command) -> Result<(), Refusal> {
        let send = async |command| self.session.send(command).await.unwrap_or(Err(Refusal::Closed));
        match command {
            Command::Append(bytes) if bytes.len() > APPEND_SLICE_BYTES => {
                for slice in bytes.chunks(APPEND_SLICE_BYTES) {
                    send(Command::Append(slice.to_vec())).await?;
                }
                Ok(())
            }
            command => send(command).await,
        }
    }

    /// Keep the credit until the event is written: that is what holds a reply back for a slow client.
    pub async fn next_event(&mut self) -> Option<(Event, Credit)> {
        self.events.recv().await
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.session.do_send(HangUp);
    }
}

struct Session {
    stages: Stages,
    conversation: Option<Conversation>,
    ingest: Addr<Ingest>,
    inbox: Recipient<Delivery<News>>,
    events: mpsc::UnboundedSender<(Event, Credit)>,
    settings: Settings,
    history: History,
    /// The item id of the turn that the caller is in the middle of.
    speaking: Option<String>,
    guess: Option<Guess>,
    hearing: HashMap<TurnId, Hearing>,
    /// The size of `hearing`, for input to wait on.
    backlog: tokio::sync::watch::Sender<usize>,
    /// When a turn ended that has words and no reply yet.
    unanswered: Option<Instant>,
    /// The item of a reply that was interrupted as it began, and is made again if no words follow.
    false_start: Option<String>,
    reply: Option<Reply>,
}

impl Session {
    fn emit(&self, event: Event) {
        self.emit_with(event, Credit::default());
    }

    fn emit_with(&self, event: Event, credit: Credit) {
        self.events.send((event, credit)).ok();
    }

    /// Carries out a command, or returns what Ingest must do for it.
    fn execute(&mut self, command: Command) -> Result<Option<Input>, Refusal> {
        match command {
            Command::Append(bytes) => return Ok(Some(Input::Append(bytes))),
            Command::Commit => return Ok(Some(Input::Commit)),
            Command::Clear => return Ok(Some(Input::Clear)),
            Command::Configure(settings) => {
                (self.settings, self.guess) = (*settings, None);
                self.speaking.take_if(|_| self.settings.turns.is_none());
                return Ok(Some(Input::Rules(self.settings.turns)));
            }
            Command::AddItem { id, role, text, place } => {
                let id = id.unwrap_or_else(|| fresh_id("item"));
                if self.is_being_written(&id) {
                    return Err(Refusal::DuplicateItem(id));
                }
                let item = Item { id, role, spoken: false, text: Some(text), complete: true };
                let previous = self.history.insert(item.clone(), place)?;
                self.abandon_guessed_reply();
                self.emit(Event::ItemAdded { item, previous });
            }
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
                self.history.get(&id)?.played = Some(played);
                self.abandon_guessed_reply();
                if self.reply.as_ref().is_some_and(|reply| reply.item.id == id) {
                    self.end_reply(Outcome::Cancelled);
                }
                self.emit(Event::ItemTruncated { id, played });
            }
            Command::Reply(settings) => match &self.reply {
                Some(reply) => return Err(Refusal::ReplyInProgress(reply.id.clone())),
                None => self.open_reply(*settings, Instant::now(), false),
            },
            Command::Cancel(id) => match &self.reply {
                Some(reply) if id.is_none_or(|id| id == reply.id) => self.end_reply(Outcome::Cancelled),
                _ => return Err(Refusal::NoReply),
            },
        }
        Ok(None)
    }

    /// Whether a turn or a reply will yet write to this item, which need not be in the history.
    fn is_being_written(&self, id: &str) -> bool {
        let mut turns = self.speaking.iter().chain(self.hearing.values().map(|hearing| &hearing.item));
        turns.any(|item| item == id) || self.reply.as_ref().is_some_and(|reply| reply.item.id == id)
    }

    /// Ends the handling of every message.
    fn settle(&mut self) {
        self.advance();
        self.backlog.send_replace(self.hearing.len());
    }
}

impl Actor for Session {
    type Context = Context<Self>;
}

impl Message for Command {
    type Result = Result<(), Refusal>;
}

impl Handler<Command> for Session {
    type Result = ResponseActFuture<Self, Result<(), Refusal>>;

    fn handle(&mut self, command: Command, _: &mut Context<Self>) -> Self::Result {
        let executed = self.execute(command);
        self.settle();
        let Ok(Some(input)) = executed else { return Box::pin(actix::fut::ready(executed.map(drop))) };
        let (ingest, mut backlog) = (self.ingest.clone(), self.backlog.subscribe());
        let outcome = async move {
            backlog.wait_for(|&turns| turns < MOST_UNHEARD_TURNS).await.map_err(|_| Refusal::Closed)?;
            ingest.send(input).await.unwrap_or(Err(Refusal::Closed))
        };
        Box::pin(outcome.into_actor(self).map(|outcome, session, _| {
            session.on_input(outcome?);
            session.settle();
            Ok(())
        }))
    }
}

impl Handler<Delivery<News>> for Session {
    type Result = ();

    fn handle(&mut self, delivery: Delivery<News>, _: &mut Context<Self>) {
        match delivery.event {
            News::Heard(transcript) => self.on_transcript(delivery.turn, transcript),
            News::Thought(_) | News::Sound(_) => self.on_reply_news(delivery),
        }
        self.settle();
    }
}

/// Needed because a Session holds its own address, for the stages to answer to.
#[derive(Message)]
#[rtype("()")]
struct HangUp;

impl Handler<HangUp> for Session {
    type Result = ();

    fn handle(&mut self, _: HangUp, context: &mut Context<Self>) {
        context.stop();
    }
}
