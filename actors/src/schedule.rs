//! The scheduling policy: a pure function from some work and the time to its rank. Stages use it to form
//! their batches, and the device to choose among the stages.

use std::time::Duration;

use tokio::time::Instant;

/// A player with less audio than this is about to underrun. It covers the steps of a next phrase.
pub(crate) const UNDERRUN_MARGIN: Duration = Duration::from_millis(500);
/// When a stage's uploads have gone this long without a step, one goes ahead of all but a player near
/// underrun.
const UPLOAD_MAX_WAIT: Duration = Duration::from_secs(1);
/// A prompt with more rows than this still to compute is bulk work. It is a measure of the request, far above
/// a spoken question, and so does not follow the step size.
pub(crate) const BULK_ROWS: usize = 256;

/// Who is waiting for a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Someone on a call.
    Live,
    /// Nobody yet: the caller has paused, and the turn is dropped if they go on.
    Speculative,
    /// A REST request.
    Upload,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// A reply that is being played, and runs out at this time.
    Playback(Instant),
    /// A turn that has been waiting for its first output since this time.
    FirstOutput(Instant),
    /// Other live work, last served at this time.
    Live(Instant),
    Speculative(Instant),
    /// When it was last served, and since when its stage has run no step for any upload.
    Upload {
        last_served: Instant,
        starved_since: Instant,
    },
}

/// Most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    NearUnderrun,
    FirstOutput,
    Live,
    Speculative,
    Upload,
}

/// The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub class: Class,
    at: Instant,
}

impl Urgency {
    pub fn rank(self, now: Instant) -> Rank {
        let (class, at) = match self {
            Self::Playback(end) if end < now + UNDERRUN_MARGIN => (Class::NearUnderrun, end),
            Self::Playback(end) => (Class::Live, end),
            Self::FirstOutput(since) => (Class::FirstOutput, since),
            // As urgent as a player with a second in hand, so text and speech share the device.
            Self::Live(last_served) => (Class::Live, last_served + Duration::from_secs(1)),
            Self::Speculative(since) => (Class::Speculative, since),
            Self::Upload { last_served, starved_since } if starved_since + UPLOAD_MAX_WAIT <= now => {
                (Class::FirstOutput, last_served)
            }
            Self::Upload { last_served, .. } => (Class::Upload, last_served),
        };
        Rank { class, at }
    }
}

/// What ranks a turn in a stage, before playback gives it a deadline.
#[derive(Clone, Copy)]
pub(crate) struct SchedulingState {
    pub priority: Priority,
    /// Whether it is only for the record, so that no reply waits for it.
    pub incidental: bool,
    arrived: Instant,
    pub last_served: Instant,
    starved_since: Instant,
}

impl SchedulingState {
    /// `arrived` is when the caller began to wait, so a turn keeps its place from one stage to the next.
    pub fn new(priority: Priority, arrived: Instant) -> Self {
        let now = Instant::now();
        Self { priority, incidental: false, arrived, last_served: now, starved_since: now }
    }

    pub fn urgency(self) -> Urgency {
        match self.priority {
            Priority::Live if self.incidental => Urgency::Live(self.last_served),
            Priority::Live => Urgency::FirstOutput(self.arrived),
            Priority::Speculative => Urgency::Speculative(self.arrived),
            Priority::Upload => {
                Urgency::Upload { last_served: self.last_served, starved_since: self.starved_since }
            }
        }
    }

    /// For a turn with far more input than a question has. It would hold up every new turn behind it, so it
    /// takes its share beside the replies instead.
    pub fn bulk_urgency(self) -> Urgency {
        if self.priority == Priority::Live { Urgency::Live(self.last_served) } else { self.urgency() }
    }

    /// A step for one upload restarts the wait of all in its stage, so that what they take from calls does
    /// not grow with their number.
    pub fn note_step(&mut self, urgency: Urgency, now: Instant) {
        if matches!(urgency, Urgency::Upload { .. }) {
            self.starved_since = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_ranked_by_who_would_notice_first() {
        let now = Instant::now() + Duration::from_secs(60);
        let ms = Duration::from_millis;
        let most_urgent_first = [
            Urgency::Playback(now - ms(10)),
            Urgency::Playback(now + ms(400)),
            Urgency::Upload { last_served: now - ms(1500), starved_since: now - ms(1000) },
            Urgency::FirstOutput(now - ms(300)),
            Urgency::FirstOutput(now),
            Urgency::Playback(now + ms(600)),
            Urgency::Live(now),
            Urgency::Playback(now + ms(2000)),
            Urgency::Speculative(now - ms(200)),
            Urgency::Upload { last_served: now - ms(5000), starved_since: now - ms(900) },
            Urgency::Upload { last_served: now, starved_since: now },
        ];
        for pair in most_urgent_first.windows(2) {
            assert!(pair[0].rank(now) < pair[1].rank(now), "{pair:?}");
        }
    }
}
