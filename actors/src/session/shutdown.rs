//! How a call ends when its server does.

use tokio::time::Instant;

use super::{Outcome, Session};
use crate::turn_taking;

/// Each holds the time at which the shutdown began.
#[derive(Clone, Copy)]
pub enum Shutdown {
    /// The replies that are owed are finished and played, and no others start.
    Draining(Instant),
    /// The server will wait no longer.
    Cut(Instant),
}

impl Shutdown {
    pub fn since(self) -> Instant {
        let (Self::Draining(since) | Self::Cut(since)) = self;
        since
    }
}

impl Session {
    /// When the call will be over, once only its player is left to wait for. Some clients drop their audio
    /// when the socket closes.
    pub(super) fn closes_at(&self) -> Option<Instant> {
        match self.shutdown.filter(|_| self.replies.is_empty() && self.turn_taking.ended_turns() == 0)? {
            Shutdown::Draining(since) => Some(self.history.player().free_at(since)),
            Shutdown::Cut(since) => Some(since),
        }
    }

    pub(super) fn cut(&mut self, outcome: &Outcome) {
        while !self.replies.is_empty() {
            self.end_reply(0, outcome.clone());
        }
        self.dispatch(turn_taking::Event::Closing);
        self.shutdown = Some(Shutdown::Cut(self.shutdown.map_or_else(Instant::now, Shutdown::since)));
    }
}
