//! Bounded flow from a stage to its client.
//!
//! actix's mailboxes do not bound `do_send`, so the data does: each delivery owns a [`Permit`], which returns
//! to its stream when dropped, and a stream that is out of credit is left out of its stage's batches.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel, Ordering::Acquire};

use actix::{Message, Recipient};
use tokio::sync::mpsc;

use crate::TurnId;

/// What a client can tell any stage.
#[derive(Message)]
#[rtype("()")]
pub(crate) enum Control {
    Cancel(TurnId),
    Confirm(TurnId),
    /// Something that a plan depends on has changed.
    Wake,
}

/// A turn's place in a stage. Dropping it cancels the turn there.
pub struct RequestHandle {
    pub(crate) turn: TurnId,
    pub(crate) stage: Recipient<Control>,
}

impl RequestHandle {
    /// Turns a guess into live work.
    pub(crate) fn confirm(&self) {
        self.stage.do_send(Control::Confirm(self.turn));
    }
}

impl Drop for RequestHandle {
    fn drop(&mut self) {
        self.stage.do_send(Control::Cancel(self.turn));
    }
}

pub struct Delivery<E> {
    pub turn: TurnId,
    pub event: E,
    /// Keep it until the event has left the server.
    pub permit: Permit,
}

/// Where a turn's events go.
pub struct OutputSink<E> {
    pub(crate) turn: TurnId,
    deliver: Box<dyn Fn(Delivery<E>) + Send>,
}

impl<E: Send + 'static> OutputSink<E> {
    pub fn new(turn: TurnId, deliver: impl Fn(Delivery<E>) + Send + 'static) -> Self {
        Self { turn, deliver: Box::new(deliver) }
    }

    /// An outlet for a new turn, and its other end. Credit is what bounds the channel.
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<Delivery<E>>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self::new(TurnId::next(), move |delivery| _ = sender.send(delivery)), receiver)
    }

    /// For the few events that a turn has only one of.
    pub(crate) fn send(&self, event: E) {
        self.send_with(event, Permit::default());
    }

    pub(crate) fn send_with(&self, event: E, permit: Permit) {
        (self.deliver)(Delivery { turn: self.turn, event, permit });
    }
}

/// How much of a stream may be on its way at once, in the stream's own unit.
pub(crate) struct Backpressure(Arc<Account>);

struct Account {
    spent: AtomicUsize,
    limit: usize,
    stage: Recipient<Control>,
}

impl Backpressure {
    pub fn new(limit: usize, stage: Recipient<Control>) -> Self {
        Self(Arc::new(Account { spent: AtomicUsize::new(0), limit, stage }))
    }

    pub fn is_open(&self) -> bool {
        self.0.spent.load(Acquire) < self.0.limit
    }

    pub fn spend(&self, amount: usize) -> Permit {
        self.0.spent.fetch_add(amount, AcqRel);
        Permit(Some((Arc::clone(&self.0), amount)))
    }
}

#[derive(Default)]
pub struct Permit(Option<(Arc<Account>, usize)>);

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some((account, amount)) = &self.0 {
            let before = account.spent.fetch_sub(*amount, AcqRel);
            if before >= account.limit && before - amount < account.limit {
                account.stage.do_send(Control::Wake);
            }
        }
    }
}
