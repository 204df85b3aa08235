//! One stream's audio on its way to the client: its backpressure, the clock of its player, and so its pace.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::TalkerEvent;
use crate::backpressure::Backpressure;
use crate::metrics::Metrics;
use crate::player::Player;
use crate::schedule::{SchedulingState, Urgency};
use crate::thinker::Demand;
use crate::{Failure, OutputSink, Priority, Resampler, WIRE_RATE};

/// A live reply asks for steps while it is less than this far ahead of its playback.
pub const LEAD: Duration = Duration::from_secs(2);

/// What differs from one kind of talker to another.
#[derive(Clone, Copy)]
pub struct OutputSpec {
    pub sample_rate: u32,
    /// A speculative turn stops once it has more than this ready.
    pub speculative_audio: Duration,
    /// As in [`PhraseLimits`](super::PhraseLimits).
    pub head_start: Duration,
}

pub struct Playback {
    pub sink: OutputSink<TalkerEvent>,
    pub scheduling: SchedulingState,
    /// The audio sent so far.
    pub sent: Duration,
    output: OutputSpec,
    backpressure: Backpressure,
    resampler: Resampler,
    player: Player,
    /// Whether the last audio hit backpressure, so that a gap after it is the client's own doing.
    was_unread: bool,
    metrics: Arc<Metrics>,
}

impl Playback {
    /// Tells `sink` if it fails.
    pub fn open(
        sink: OutputSink<TalkerEvent>,
        scheduling: SchedulingState,
        backpressure: Backpressure,
        output: OutputSpec,
        metrics: &Arc<Metrics>,
    ) -> Option<Self> {
        let resampler = Resampler::new(output.sample_rate, WIRE_RATE);
        let report = |error| sink.send(TalkerEvent::Failed(Failure::Internal(format!("{error}"))));
        let resampler = resampler.map_err(report).ok()?;
        Some(Self {
            sink,
            scheduling,
            sent: Duration::ZERO,
            output,
            backpressure,
            resampler,
            player: Player::default(),
            was_unread: false,
            metrics: Arc::clone(metrics),
        })
    }

    /// What a speculative turn had ready starts to play now.
    pub fn confirm(&mut self, now: Instant) {
        let was = std::mem::replace(&mut self.scheduling.priority, Priority::Live);
        if was == Priority::Speculative && !self.sent.is_zero() {
            self.player.queue(self.sent, now);
        }
    }

    /// How long the next phrase may take to render. Whole phrases grow with the reply, and so does this.
    pub fn head_start(&self) -> Duration {
        self.output.head_start.min(self.sent / 2)
    }

    pub fn urgency(&self) -> Urgency {
        match self.player.until() {
            Some(end) => self.scheduling.playback_urgency(end).sooner_by(self.head_start()),
            None => self.scheduling.urgency(),
        }
    }

    /// When its player will have only `left` in hand. Absent while nothing plays.
    pub fn down_to(&self, left: Duration) -> Option<Instant> {
        self.player.until().map(|end| end.checked_sub(left).unwrap_or(end))
    }

    /// When it will want more audio, unless it is blocked.
    pub fn due(&self, now: Instant) -> Option<Instant> {
        (!self.is_blocked()).then(|| self.down_to(LEAD + self.head_start()).unwrap_or(now))
    }

    /// A client that catches up while its player still has audio is not the cause of a later gap.
    pub fn note_reading(&mut self, now: Instant) {
        self.was_unread &= self.is_unread() || self.player.until().is_some_and(|until| until < now);
    }

    pub fn is_unread(&self) -> bool {
        !self.backpressure.has_capacity()
    }

    /// A speculative turn stops after its first audio, and any stream when its client stops reading.
    fn is_blocked(&self) -> bool {
        self.is_unread()
            || (self.scheduling.priority == Priority::Speculative
                && self.sent > self.output.speculative_audio)
    }

    pub fn duration_of(&self, samples: usize) -> Duration {
        Duration::from_secs_f64(samples as f64 / f64::from(self.output.sample_rate))
    }

    /// `samples` are at the model's rate.
    pub fn play(&mut self, samples: &[f32], now: Instant) {
        let (duration, samples) = (self.duration_of(samples.len()), self.resampler.push(samples));
        self.send_audio(samples);
        self.sent += duration;
        self.scheduling.last_served = now;
        if self.scheduling.priority == Priority::Live && !duration.is_zero() {
            if let Some(underrun) = self.player.until().filter(|&until| until < now && !self.was_unread) {
                self.metrics.stalls.inc();
                self.metrics.stall_seconds.inc_by((now - underrun).as_secs_f64());
            }
            self.player.queue(duration, now);
        }
        self.was_unread = self.is_unread();
    }

    pub fn end(&mut self) {
        let tail = self.resampler.finish();
        self.send_audio(tail);
        self.sink.send(TalkerEvent::Ended);
    }

    /// How soon more text is needed, with `unspoken` in hand.
    pub fn demand(&self, unspoken: Duration, now: Instant) -> Demand {
        // A speculative turn's audio is still to be played. An upload has no player, so only its talker paces
        // its text.
        let unplayed =
            if self.scheduling.priority == Priority::Speculative { self.sent } else { Duration::ZERO };
        let runs_out = self.player.free_at(now) + unplayed + unspoken;
        let runs_out = runs_out.checked_sub(self.head_start()).unwrap_or(runs_out);
        let (playing, blocked) = (self.player.until().is_some(), self.is_blocked());
        Demand { turn: self.sink.turn, runs_out, unspoken, playing, blocked }
    }

    fn send_audio(&self, samples: Vec<f32>) {
        if !samples.is_empty() {
            let permit = self.backpressure.acquire(samples.len());
            self.sink.send_with(TalkerEvent::Audio(samples), permit);
        }
    }
}
