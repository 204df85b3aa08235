//! A client's two ends of a request to a stage: the handle that cancels it, and the sink that gets its events.

use actix::{Message, Recipient};
use tokio::sync::mpsc;

use crate::{Permit, TurnId};

/// What a client can tell any stage.
#[derive(Message)]
#[rtype("()")]
pub(crate) enum Control {
    Cancel(TurnId),
    Confirm(TurnId),
    /// Something that a plan depends on has changed.
    Wake,
}

/// Keeps a request alive in a stage. Dropping it cancels the request.
pub struct RequestHandle {
    pub(crate) turn: TurnId,
    pub(crate) stage: Recipient<Control>,
}

impl RequestHandle {
    /// Promotes a speculative turn to live work.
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

    /// A sink for a new turn, and its receiver. Backpressure is what bounds the channel.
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
