//! What the client is playing, lined up with what its microphone hears, as the reference for echo suppression.
//!
//! The queue plays a frame for each frame of input, so the two keep their distance however the network delays them.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::{EchoSuppressor, FRAME};
use crate::player::Player;
use crate::{RateError, Resampler, SPEECH_RATE, WIRE_RATE};

/// Input that is later than this was not held up but left out, as by a client that mutes itself during a reply.
const LATEST_INPUT: Duration = Duration::from_secs(1);
/// What a client still plays while it acts on being told to stop.
const STOPPING: usize = SPEECH_RATE as usize / 10;

pub(crate) enum Playback {
    /// At [`WIRE_RATE`].
    Sent(Vec<f32>),
    /// The client drops what it has not played.
    Stopped,
}

pub(super) struct EchoControl {
    suppressor: Box<dyn EchoSuppressor>,
    resampler: Resampler,
    queue: VecDeque<f32>,
    player: Player,
}

impl EchoControl {
    pub fn new(suppressor: Box<dyn EchoSuppressor>) -> Result<Self, RateError> {
        let resampler = Resampler::new(WIRE_RATE, SPEECH_RATE)?;
        Ok(Self { suppressor, resampler, queue: VecDeque::new(), player: Player::default() })
    }

    /// `unprocessed` is the input that came before this, in samples, and has yet to be processed.
    pub fn note(&mut self, playback: Playback, unprocessed: usize, now: Instant) {
        self.skip_unheard(unprocessed, now);
        match playback {
            Playback::Sent(samples) => {
                self.player.queue(Duration::from_secs(samples.len() as u64) / WIRE_RATE, now);
                self.queue.resize(self.queue.len().max(unprocessed), 0.0);
                self.queue.extend(self.resampler.push(&samples));
            }
            Playback::Stopped => {
                self.queue.truncate(unprocessed + STOPPING);
                self.player = Player::default();
            }
        }
    }

    /// Drops what was played while no input came.
    pub fn skip_unheard(&mut self, unprocessed: usize, now: Instant) {
        let Some(until) = self.player.until() else { return };
        let left =
            (until + LATEST_INPUT).saturating_duration_since(now).as_secs_f64() * f64::from(SPEECH_RATE);
        self.queue.drain(..self.queue.len().saturating_sub(unprocessed + left as usize));
    }

    /// As [`EchoSuppressor::process`].
    pub fn process(&mut self, frame: &mut [f32; FRAME]) -> bool {
        let reference = std::array::from_fn(|_| self.queue.pop_front().unwrap_or(0.0));
        self.suppressor.process(frame, &reference)
    }
}
