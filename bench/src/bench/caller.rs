//! A simulated caller's life: it dials, is let in or told to wait, converses, and dials again.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::future::join_all;
use rand::Rng;
use rand::rngs::StdRng;
use serde_json::{Value, json};
use tokio::time::{Instant, Interval, interval, timeout};

use super::exchange::{Exchange, Intent, PAUSE_BETWEEN_TURNS};
use super::questions::{PACKET, Question};
use super::report::{Calls, Outcome, Turn};
use super::room::Room;
use super::run::{Run, within};
use crate::socket::{Closed, Complaint, Socket, message};

/// How far into a reply an interruption may start.
const INTERRUPTION_SECONDS: std::ops::Range<f64> = 0.3..1.5;
/// How long after its question a caller may hang up.
const HANG_UP_WINDOW: Duration = Duration::from_secs(4);
/// Calls closed in a row, with nothing answered, after which a question is given up.
const MOST_RECONNECTIONS: u32 = 5;

/// Runs `callers` to their end.
pub async fn simulate(run: &Run<'_>, questions: &[Question], callers: u32) -> Calls {
    let crowd = Crowd {
        run,
        questions,
        calls: RefCell::new(Calls { callers, ..Calls::default() }),
        on_the_line: Cell::new(0),
        last_served: Cell::new(Instant::now()),
    };
    let call = async |index: u32| {
        run.wait(run.options.arrivals().mul_f64(f64::from(index) / f64::from(callers))).await;
        let random = run.random(index);
        let mut caller =
            Caller { crowd: &crowd, index, random, asked: 0, history: Vec::new(), closed_in_a_row: 0 };
        caller.live().await;
    };
    join_all((0..callers).map(call)).await;
    crowd.calls.into_inner().summed_up(run.began.elapsed())
}

/// What the callers of a run share.
struct Crowd<'a> {
    run: &'a Run<'a>,
    questions: &'a [Question],
    calls: RefCell<Calls>,
    on_the_line: Cell<u32>,
    last_served: Cell<Instant>,
}

struct Caller<'a> {
    crowd: &'a Crowd<'a>,
    index: u32,
    random: StdRng,
    /// Questions that are done with, in all its calls.
    asked: usize,
    /// What was heard and said in each turn of this conversation, which may outlast a socket.
    history: Vec<[String; 2]>,
    closed_in_a_row: u32,
}

impl Caller<'_> {
    async fn live(&mut self) {
        let Crowd { run, calls, on_the_line, last_served, .. } = self.crowd;
        let patience = run.options.timeout;
        while self.has_more_to_ask() {
            let dialled = Instant::now();
            let ended = match within(patience, self.dial()).await {
                Ok(socket) => {
                    on_the_line.update(|count| count + 1);
                    let ended = self.converse(socket).await;
                    on_the_line.update(|count| count - 1);
                    last_served.set(Instant::now());
                    ended
                }
                Err(error) => Err(error),
            };
            let pause = match ended {
                Ok(()) => {
                    self.history.clear();
                    PAUSE_BETWEEN_TURNS
                }
                Err(error) if self.reconnects_after(&error) => Duration::ZERO,
                Err(error) => {
                    let retry_after = run.note(&mut calls.borrow_mut().troubles, &error, dialled);
                    let shut_out = on_the_line.get() == 0 && last_served.get().elapsed() > patience;
                    match retry_after {
                        Some(_) if shut_out && run.options.duration.is_none() => {
                            let error = anyhow!("no caller was let in for {patience:?}");
                            run.note(&mut calls.borrow_mut().troubles, &error, dialled);
                            return;
                        }
                        // Without the jitter, callers that were refused together would come back together.
                        Some(wait) => wait.mul_f64(self.random.random_range(1.0..1.2)),
                        None => {
                            (self.asked, self.closed_in_a_row) = (self.asked + 1, 0);
                            self.history.clear();
                            PAUSE_BETWEEN_TURNS
                        }
                    }
                }
            };
            if self.has_more_to_ask() {
                run.wait(pause).await;
            }
        }
    }

    fn has_more_to_ask(&self) -> bool {
        self.crowd.run.wants_question(self.asked)
    }

    /// Whether a turn that made the conversation `turns` long would be followed by another in the same call.
    fn goes_on(&self, turns: usize) -> bool {
        let run = self.crowd.run;
        let call_is_full = run.options.duration.is_some() && turns >= usize::from(run.options.habits.turns);
        !call_is_full && run.wants_question(self.asked + turns - self.history.len())
    }

    fn reconnects_after(&mut self, error: &anyhow::Error) -> bool {
        let Some(closed) = error.downcast_ref::<Closed>() else { return false };
        *self.crowd.calls.borrow_mut().closed.entry(closed.0.clone()).or_default() += 1;
        self.closed_in_a_row += 1;
        if !self.goes_on(self.history.len()) {
            self.history.clear();
        }
        self.crowd.run.options.habits.reconnect && self.closed_in_a_row <= MOST_RECONNECTIONS
    }

    async fn dial(&self) -> Result<Socket> {
        let Run { server, options, .. } = self.crowd.run;
        let mut session = json!({"type": "realtime", "max_output_tokens": options.reply_tokens()});
        if options.habits.commit {
            session["audio"]["input"]["turn_detection"] = Value::Null;
        }
        // A history can only be replayed by a caller who was told what was heard.
        if options.habits.reconnect {
            let model = options.content.transcription_model.as_deref().unwrap_or("whisper-1");
            session["audio"]["input"]["transcription"] = json!({"model": model});
        }
        let (mut socket, _) = server.endpoint.call(Some(&server.model), session).await?;
        let speakers = [("user", "input_text"), ("assistant", "output_text")];
        let mut replayed = 0;
        for (text, (role, kind)) in self.history.iter().flat_map(|turn| turn.iter().zip(speakers)) {
            if !text.is_empty() {
                let item =
                    json!({"type": "message", "role": role, "content": [{"type": kind, "text": text}]});
                socket.send(message(&json!({"type": "conversation.item.create", "item": item}))).await?;
                replayed += 1;
            }
        }
        let mut calls = self.crowd.calls.borrow_mut();
        calls.admitted += 1;
        calls.reconnections += usize::from(self.closed_in_a_row > 0);
        calls.replayed_items += replayed;
        Ok(socket)
    }

    /// Asks questions until the caller ends the call, or the call fails.
    async fn converse(&mut self, mut socket: Socket) -> Result<()> {
        let Crowd { run, questions, calls, .. } = self.crowd;
        let (mut clock, mut talking_over) = (interval(PACKET), None);
        let mut room = Room::new(&run.options.rooms, questions, &mut self.random);
        loop {
            let (question, began) =
                (run.server.deal(questions, self.index as usize + self.asked), Instant::now());
            let mut exchange = Exchange::new(question, self.intent(question), talking_over, began);
            exchange.room = room;
            let ended = carry(&mut exchange, &mut socket, &mut clock, run.options.timeout).await;
            room = exchange.room.take();
            let outcome = match &ended {
                Ok(outcome) => *outcome,
                Err(error) if error.is::<Closed>() => exchange.outcome_if_closed(),
                Err(_) => Outcome::Failed,
            };
            let turn;
            (turn, talking_over) = exchange.finish(outcome);
            let turn = Turn {
                caller: self.index + 1,
                turn: self.history.len() + 1,
                at_s: run.seconds_at(began),
                ..turn
            };
            // A question that loses its call before its whole reply is asked again.
            if ended.is_ok()
                || (run.options.habits.reconnect && matches!(outcome, Outcome::Answered | Outcome::Early))
            {
                self.history.push([turn.heard.clone(), turn.said.clone()]);
                (self.asked, self.closed_in_a_row) = (self.asked + 1, 0);
            }
            run.progress.count("turns", 1);
            run.progress.count("stalled", (turn.stalls > 0).into());
            calls.borrow_mut().turns.push(turn);
            // After a false turn the server is answering something else, so the caller dials again.
            if matches!(ended?, Outcome::HungUp | Outcome::FalseTurn) {
                return Ok(());
            }
            if talking_over.is_none() && !self.goes_on(self.history.len()) {
                timeout(PAUSE_BETWEEN_TURNS, socket.close()).await.ok();
                return Ok(());
            }
        }
    }

    fn intent(&mut self, question: &Question) -> Intent {
        let options = self.crowd.run.options;
        let interruption = Duration::from_secs_f64(self.random.random_range(INTERRUPTION_SECONDS));
        let hang_up = (question.length() + HANG_UP_WINDOW).mul_f64(self.random.random());
        let interrupts =
            self.random.random_bool(options.habits.interrupt) && self.goes_on(self.history.len() + 1);
        Intent {
            commits: options.habits.commit,
            interrupts_after: interrupts.then_some(interruption),
            hangs_up_after: self.random.random_bool(options.habits.hang_up).then_some(hang_up),
            patience: options.timeout,
        }
    }
}

/// Carries an exchange's packets and events until it is over.
async fn carry(
    exchange: &mut Exchange<'_>,
    socket: &mut Socket,
    clock: &mut Interval,
    patience: Duration,
) -> Result<Outcome> {
    let mut outcome = None;
    loop {
        for message in exchange.outbox.drain(..) {
            timeout(patience, socket.send(message))
                .await
                .ok()
                .context("the server stopped reading a call")??;
        }
        if let Some(outcome) = outcome {
            return Ok(outcome);
        }
        tokio::select! {
            _ = clock.tick() => outcome = exchange.tick(Instant::now())?,
            event = socket.receive() => match event {
                Ok(event) => exchange.hear(&event, Instant::now())?,
                Err(error) if is_a_cancel_that_came_late(&error) => {}
                Err(error) => return Err(error),
            },
        }
    }
}

fn is_a_cancel_that_came_late(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Complaint>().is_some_and(|complaint| complaint.code == "response_cancel_not_active")
}
