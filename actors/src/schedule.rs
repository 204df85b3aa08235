//! The scheduling policy: a pure function from some work and the time to its rank. Stages use it to form
//! their batches, and the device to choose among the stages.

use std::time::Duration;

use tokio::time::Instant;

use crate::fair_share::{Account, LARGEST_DEBT};

/// A player with less audio than this is about to underrun. It covers the steps of a next phrase.
pub(crate) const UNDERRUN_MARGIN: Duration = Duration::from_millis(500);
/// When a stage's background work has gone this long without a step, one goes ahead of all but a player near
/// underrun.
const BACKGROUND_MAX_WAIT: Duration = Duration::from_secs(1);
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
    /// Nobody: it may spare later work, and takes only time that nothing else wants.
    Opportunistic,
}

/// What ranks a step, and the call that pays for it.
#[derive(Clone, Debug)]
pub(crate) struct Urgency {
    need: Need,
    pub payer: Option<Account>,
}

#[derive(Clone, Copy, Debug)]
enum Need {
    /// A reply that is being played.
    Playback {
        runs_out: Instant,
        /// How long before that it is near underrun.
        margin: Duration,
    },
    /// A turn that has been waiting for its first output since this time.
    FirstOutput(Instant),
    /// Other live work, last served at this time.
    Live(Instant),
    Speculative(Instant),
    /// An upload, or a call's excess.
    Background {
        last_served: Instant,
        /// An upload has none, and so queues as a call with the largest would.
        debt: Option<Duration>,
        /// Since when its stage has run no step for any background work.
        starved_since: Instant,
    },
    Opportunistic(Instant),
}

/// Most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    NearUnderrun,
    FirstOutput,
    Live,
    Speculative,
    Background,
    Opportunistic,
}

/// The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub class: Class,
    at: Instant,
}

impl Urgency {
    pub fn rank(&self, now: Instant) -> Rank {
        self.need.rank(now)
    }

    /// Opportunistic work is background work too.
    pub fn is_background(&self) -> bool {
        matches!(self.need, Need::Background { .. } | Need::Opportunistic(_))
    }

    pub fn is_playback(&self) -> bool {
        matches!(self.need, Need::Playback { .. })
    }

    pub fn is_opportunistic(&self) -> bool {
        matches!(self.need, Need::Opportunistic(_))
    }

    /// A player's work is near underrun this much sooner, and a turn's goes before that of turns up to this much older.
    pub fn sooner_by(mut self, time: Duration) -> Self {
        match &mut self.need {
            Need::Playback { margin, .. } => *margin += time,
            Need::FirstOutput(since) => *since = since.checked_sub(time).unwrap_or(*since),
            _ => {}
        }
        self
    }

    /// Whether it is for a call's turn that has yet to be heard.
    pub fn is_awaited(&self) -> bool {
        matches!(self.need, Need::FirstOutput(_) | Need::Speculative(_))
    }
}

impl Need {
    fn rank(self, now: Instant) -> Rank {
        let (class, at) = match self {
            Self::Playback { runs_out, margin } if runs_out < now + margin => (Class::NearUnderrun, runs_out),
            Self::Playback { runs_out, .. } => (Class::Live, runs_out),
            Self::FirstOutput(since) => (Class::FirstOutput, since),
            // As urgent as a player with a second in hand, so text and speech share the device.
            Self::Live(last_served) => (Class::Live, last_served + Duration::from_secs(1)),
            Self::Speculative(since) => (Class::Speculative, since),
            Self::Background { last_served, debt, starved_since }
                if starved_since + BACKGROUND_MAX_WAIT <= now =>
            {
                (Class::FirstOutput, last_served + debt.unwrap_or_default())
            }
            Self::Background { last_served, debt, .. } => {
                (Class::Background, last_served + debt.unwrap_or(LARGEST_DEBT))
            }
            Self::Opportunistic(since) => (Class::Opportunistic, since),
        };
        Rank { class, at }
    }
}

/// What ranks a turn in a stage.
#[derive(Clone)]
pub(crate) struct SchedulingState {
    pub priority: Priority,
    /// Whether it is only for the record, so that no reply waits for it.
    pub incidental: bool,
    /// Whether it is more than a conversation needs, so that it yields to all of them, its own included.
    pub is_extra: bool,
    /// Whether it is one of a run of turns that came faster than anyone speaks, and so yields until it is played.
    pub is_early: bool,
    pub account: Option<Account>,
    arrived: Instant,
    pub last_served: Instant,
    starved_since: Instant,
}

impl SchedulingState {
    /// `arrived` is when the caller began to wait, so a turn keeps its place from one stage to the next.
    pub fn new(priority: Priority, arrived: Instant) -> Self {
        let now = Instant::now();
        let (incidental, is_extra, is_early, account) = (false, false, false, None);
        Self {
            priority,
            incidental,
            is_extra,
            is_early,
            account,
            arrived,
            last_served: now,
            starved_since: now,
        }
    }

    /// Until it has had its first output.
    pub fn urgency(&self) -> Urgency {
        self.within_share(match self.priority {
            Priority::Speculative => Need::Speculative(self.arrived),
            _ if self.incidental => Need::Live(self.last_served),
            _ => Need::FirstOutput(self.arrived),
        })
    }

    /// For a turn that has had its first output, or has far more input than a question has. It would hold up every
    /// new turn behind it, so it takes its share beside the replies instead.
    pub fn bulk_urgency(&self) -> Urgency {
        if self.priority == Priority::Live {
            self.within_share(Need::Live(self.last_served))
        } else {
            self.urgency()
        }
    }

    /// For a speculative turn that has enough to say until `runs_out`.
    pub fn speculative_urgency(&self, runs_out: Instant) -> Urgency {
        self.within_share(Need::Speculative(runs_out))
    }

    /// For a reply that is being played. It can go no faster than it is heard, so it is not charged.
    pub fn playback_urgency(&self, runs_out: Instant) -> Urgency {
        let need = Need::Playback { runs_out, margin: UNDERRUN_MARGIN };
        if self.is_extra { self.urgency() } else { Urgency { need, payer: None } }
    }

    fn within_share(&self, need: Need) -> Urgency {
        if self.priority == Priority::Opportunistic {
            return Urgency { need: Need::Opportunistic(self.arrived), payer: None };
        }
        let (account, starved_since) = (self.account.as_ref(), self.starved_since);
        let is_background = self.priority == Priority::Upload
            || self.is_extra
            || self.is_early
            || account.is_some_and(Account::is_over_share);
        let (last_served, debt) = (self.last_served, account.map(Account::debt));
        let need = if is_background { Need::Background { last_served, debt, starved_since } } else { need };
        Urgency { need, payer: account.cloned() }
    }

    /// A step for any background work restarts the wait of all in its stage, so that what they take from calls does
    /// not grow with their number.
    pub fn note_step(&mut self, urgency: &Urgency, now: Instant) {
        if urgency.is_background() {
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
        let background = |served, debt: Option<u64>, starved| Need::Background {
            last_served: now - ms(served),
            debt: debt.map(ms),
            starved_since: now - ms(starved),
        };
        let playback = |runs_out| Need::Playback { runs_out, margin: UNDERRUN_MARGIN };
        let most_urgent_first = [
            playback(now - ms(10)),
            playback(now + ms(400)),
            Need::Playback { runs_out: now + ms(900), margin: ms(1000) },
            background(1500, None, 1000),
            Need::FirstOutput(now - ms(300)),
            Need::FirstOutput(now),
            playback(now + ms(600)),
            Need::Live(now),
            playback(now + ms(2000)),
            Need::Speculative(now - ms(200)),
            background(5000, None, 900),
            background(0, Some(2500), 0),
            background(0, None, 0),
            Need::Opportunistic(now - ms(50_000)),
        ];
        for pair in most_urgent_first.windows(2) {
            assert!(pair[0].rank(now) < pair[1].rank(now), "{pair:?}");
        }
    }
}
