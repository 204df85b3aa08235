//! How far ahead of its playback a spoken reply is written.
//!
//! A step reads all the weights for one row or for several, so a reply with seconds in hand asks for none. It joins the
//! steps that others ask for, and leads its own only in time for its next phrase.

use std::time::Duration;

use tokio::time::Instant;

use super::Demand;

/// A reply joins the steps of others up to this far ahead. More would be wasted by a barge-in.
const PIGGYBACK_LEAD: Duration = Duration::from_secs(6);
/// A codec talker batches streams that are up to 3 s ahead, and a stream needs its tokens for that.
const CODEC_LEAD: Duration = Duration::from_secs(3);
/// The tokens of a long phrase, of which none can be spoken before the last.
const PHRASE_TOKENS: u32 = 32;
/// For a phrase to wait its turn on the host, and be prepared.
const PREPARATION: Duration = Duration::from_millis(500);
/// A reply asks for steps this long before it must.
const SLACK: Duration = Duration::from_secs(1);
/// Work near underrun goes before every new turn, so a slow thinker must not be there for most of a reply.
const LONGEST_HEAD_START: Duration = Duration::from_secs(1);
/// A step's time counts for one part in this many of the mean.
const STEPS_IN_MEAN: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PacingState {
    /// Asks for a step.
    Due,
    /// Joins a step that another asks for. It is due at this time, unless its talker is blocked.
    Piggyback(Option<Instant>),
    /// Joins no step. It is due at this time, unless it is blocked.
    Paused(Option<Instant>),
}

#[derive(Clone, Copy)]
pub struct Pace {
    /// Whether the talker takes tokens as they come, and not whole phrases.
    feeds_codec: bool,
    /// The recent mean, of steps with no prompt in them.
    step_time: Duration,
}

impl Pace {
    pub fn new(feeds_codec: bool) -> Self {
        Self { feeds_codec, step_time: Duration::ZERO }
    }

    pub fn note_decoding(&mut self, took: Duration) {
        let mean = if self.step_time.is_zero() { took } else { self.step_time };
        // One step that the system held up says nothing of the next.
        self.step_time = (mean * (STEPS_IN_MEAN - 1) + took.min(2 * mean)) / STEPS_IN_MEAN;
    }

    /// From the first step for some text until the talker can render it.
    fn latency(self) -> Duration {
        if self.feeds_codec { Duration::ZERO } else { self.step_time * PHRASE_TOKENS + PREPARATION }
    }

    /// How much sooner than its talker a reply is near underrun.
    pub fn head_start(self) -> Duration {
        self.latency().min(LONGEST_HEAD_START)
    }

    pub fn state(self, Demand { runs_out, unspoken, .. }: Demand, now: Instant) -> PacingState {
        let due_lead =
            if self.feeds_codec { CODEC_LEAD } else { (self.latency() + SLACK).min(PIGGYBACK_LEAD) };
        let due_at = runs_out.checked_sub(due_lead).filter(|_| unspoken < due_lead);
        match runs_out.saturating_duration_since(now).max(unspoken) {
            lead if lead <= due_lead => PacingState::Due,
            lead if lead <= PIGGYBACK_LEAD => PacingState::Piggyback(due_at),
            _ => PacingState::Paused(due_at),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slower_thinker_starts_sooner_and_one_long_step_changes_little() {
        let after = |steps: &[u64]| {
            let mut pace = Pace::new(false);
            steps.iter().for_each(|&took| pace.note_decoding(Duration::from_millis(took)));
            [pace.latency(), pace.head_start()].map(|time| time.as_millis())
        };
        assert_eq!([&[8][..], &[8, 5000], &[100]].map(after), [[756, 756], [788, 788], [3700, 1000]]);
    }
}
