//! Backpressure from a client to the stage that streams to it.
//!
//! actix's mailboxes do not bound `do_send`, so the data does. Each event carries a [`Permit`] for its size, which
//! is released when the event has left the server. A stream at its limit is left out of its stage's batches, so
//! a slow client holds up only itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel, Ordering::Acquire};

use actix::Recipient;

use crate::request::Control;

/// How much of a stream may be on its way at once, in the stream's own unit.
pub(crate) struct Backpressure(Arc<Window>);

struct Window {
    in_flight: AtomicUsize,
    limit: usize,
    stage: Recipient<Control>,
}

impl Backpressure {
    pub fn new(limit: usize, stage: Recipient<Control>) -> Self {
        Self(Arc::new(Window { in_flight: AtomicUsize::new(0), limit, stage }))
    }

    pub fn has_capacity(&self) -> bool {
        self.0.in_flight.load(Acquire) < self.0.limit
    }

    pub fn acquire(&self, amount: usize) -> Permit {
        self.0.in_flight.fetch_add(amount, AcqRel);
        Permit(Some((Arc::clone(&self.0), amount)))
    }
}

/// A share of a stream's limit. Dropping it wakes the stage if the stream can then go on.
#[derive(Default)]
pub struct Permit(Option<(Arc<Window>, usize)>);

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some((window, amount)) = &self.0 {
            let before = window.in_flight.fetch_sub(*amount, AcqRel);
            if before >= window.limit && before - amount < window.limit {
                window.stage.do_send(Control::Wake);
            }
        }
    }
}
