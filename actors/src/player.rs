//! The clock of a client's player, as far as a server can know it.

use std::time::Duration;

use tokio::time::Instant;

/// Plays each chunk of audio as soon as it has it and the chunk before is over.
#[derive(Clone, Copy, Default)]
pub(crate) struct Player {
    /// When it will have played all it was given. Absent until something can be heard.
    until: Option<Instant>,
}

impl Player {
    pub fn queue(&mut self, duration: Duration, now: Instant) {
        self.until = Some(self.free_at(now) + duration);
    }

    pub fn until(self) -> Option<Instant> {
        self.until
    }

    /// When audio that is queued now would start.
    pub fn free_at(self, now: Instant) -> Instant {
        self.until.map_or(now, |end| end.max(now))
    }

    pub fn unplayed(self, now: Instant) -> Duration {
        self.free_at(now) - now
    }
}
