//! The frames of the turn in progress, or of the padding before the next one.

use std::collections::VecDeque;

use super::{FRAME, Speech, frames_in};

const KEPT_FRAMES: usize = frames_in(500);

#[derive(Default)]
pub(super) struct TurnBuffer {
    /// A ring, since between turns a frame leaves for each that comes.
    samples: VecDeque<f32>,
    /// The probability of speech in each frame.
    voicing: Vec<f32>,
    /// Whether each frame holds only other people's talk. It is kept, since that judgement may be revised.
    is_background: Vec<bool>,
}

impl TurnBuffer {
    pub fn frames(&self) -> usize {
        self.voicing.len()
    }

    pub fn voicing(&self) -> &[f32] {
        &self.voicing
    }

    /// Samples short of a frame may come only last.
    pub fn push(&mut self, samples: &[f32], voicing: f32) {
        self.samples.extend(samples);
        self.voicing.resize(self.samples.len().div_ceil(FRAME), voicing);
        self.is_background.resize(self.frames(), false);
    }

    pub fn mark_latest(&mut self, frames: usize, is_background: bool) {
        let start = self.frames().saturating_sub(frames);
        self.is_background[start..].fill(is_background);
    }

    pub fn keep_latest(&mut self, frames: usize) {
        let excess = self.frames().saturating_sub(frames);
        self.samples.drain(..self.samples.len().min(excess * FRAME));
        self.voicing.drain(..excess);
        self.is_background.drain(..excess);
        // Otherwise a call would keep the memory of its longest turn.
        self.samples.shrink_to(2 * self.samples.len().max(KEPT_FRAMES * FRAME));
    }

    /// A copy from frame `start` up to the `left_out` latest frames, with the background muted.
    pub fn speech(&self, start: usize, left_out: usize, threshold: f32) -> Speech {
        let frames = start..self.frames().saturating_sub(left_out).max(start);
        let samples = self.samples.range(start * FRAME..self.samples.len().min(frames.end * FRAME));
        let mut samples: Vec<_> = samples.copied().collect();
        let mut voicing = self.voicing[frames.clone()].to_vec();
        let each = samples.chunks_mut(FRAME).zip(&mut voicing).zip(&self.is_background[frames]);
        for ((samples, voicing), _) in each.filter(|(_, is_background)| **is_background) {
            samples.fill(0.0);
            *voicing = 0.0;
        }
        Speech::new(samples, voicing, threshold)
    }
}
