//! A high-pass filter against rumble: wind, traffic, engines and mains hum.

use std::array;
use std::borrow::Cow;
use std::collections::VecDeque;
use std::f64::consts::PI;

use antiphon_actors::SPEECH_RATE;

/// With four sections, 120 Hz is 24 dB down. The telephone keeps speech clear with nothing under 300 Hz.
const CUTOFF_HERTZ: f64 = 170.0;
const SECTIONS: usize = 4;
/// What a stream's energies keep from one 32 ms frame to the next. They halve in about a second.
const DECAY: f64 = 0.98;
/// A stream is steady unless it has grown 6 dB louder above the cutoff within the last second.
const RISE: f64 = 4.0;
const HISTORY_FRAMES: usize = 32;
/// Audio with less of its energy than this above the cutoff is mostly rumble. A deep voice has more.
const SPEECH_SHARE: f64 = 0.2;

/// A Butterworth filter for one stream at [`SPEECH_RATE`].
#[derive(Clone, Copy)]
struct HighPass([Biquad; SECTIONS]);

#[derive(Clone, Copy)]
struct Biquad {
    gain: f64,
    feedback: [f64; 2],
    state: [f64; 2],
}

impl Default for HighPass {
    fn default() -> Self {
        let warped = (PI * CUTOFF_HERTZ / f64::from(SPEECH_RATE)).tan();
        Self(array::from_fn(|section| {
            let damping = 2.0 * (PI * (2 * section + 1) as f64 / (4 * SECTIONS) as f64).sin();
            let (linear, square) = (damping * warped, warped * warped);
            let gain = 1.0 / (1.0 + linear + square);
            let feedback = [2.0 * (square - 1.0) * gain, (1.0 - linear + square) * gain];
            Biquad { gain, feedback, state: [0.0; 2] }
        }))
    }
}

impl HighPass {
    fn apply(&mut self, samples: &[f32]) -> Vec<f32> {
        // A local copy of the state stays in registers.
        let mut filter = *self;
        let filtered = samples.iter().map(|&sample| filter.next(sample)).collect();
        *self = filter;
        filtered
    }

    /// A sample that is not finite counts as zero, since it would stay in the state for good.
    #[inline(always)]
    fn next(&mut self, sample: f32) -> f32 {
        // The filter removes the offset, which keeps its state from decaying into slow denormal numbers.
        let sample = if sample.is_finite() { f64::from(sample) } else { 0.0 } + 1e-20;
        self.0.iter_mut().fold(sample, |input, Biquad { gain, feedback, state }| {
            let (scaled, output) = (*gain * input, *gain * input + state[0]);
            *state = [state[1] - 2.0 * scaled - feedback[0] * output, scaled - feedback[1] * output + 1e-20];
            output
        }) as f32
    }
}

/// Filters a clip that is mostly rumble. Any other is left as it is, since its lowest notes are the voice's.
pub fn without_rumble(clip: &[f32]) -> Cow<'_, [f32]> {
    let filtered = HighPass::default().apply(clip);
    if energy(&filtered) < SPEECH_SHARE * energy(clip) { filtered.into() } else { clip.into() }
}

/// Does the same for a stream, frame by frame. It leaves a steady hum alone, since what the filter would leave of
/// one is a buzz that passes for a voice.
#[derive(Default)]
pub struct RumbleFilter {
    high_pass: HighPass,
    /// The recent energy that passed the filter, and that reached it.
    passed: f64,
    total: f64,
    /// What passed in each of the latest frames.
    history: VecDeque<f64>,
}

impl RumbleFilter {
    pub fn apply<'a>(&mut self, frame: &'a [f32]) -> Cow<'a, [f32]> {
        let filtered = self.high_pass.apply(frame);
        let passed = energy(&filtered);
        (self.passed, self.total) = (DECAY * self.passed + passed, DECAY * self.total + energy(frame));
        self.history.push_back(passed);
        self.history.drain(..self.history.len().saturating_sub(HISTORY_FRAMES));
        let mut lowest = f64::INFINITY;
        let has_risen = self.history.iter().any(|&energy| {
            lowest = lowest.min(energy);
            energy > RISE * lowest
        });
        if has_risen && self.passed < SPEECH_SHARE * self.total { filtered.into() } else { frame.into() }
    }
}

fn energy(samples: &[f32]) -> f64 {
    // Separate sums, so that no addition waits for the one before.
    let mut sums = [0.0; 8];
    for samples in samples.chunks(sums.len()) {
        for (sum, &sample) in sums.iter_mut().zip(samples) {
            *sum += if sample.is_finite() { f64::from(sample).powi(2) } else { 0.0 };
        }
    }
    sums.iter().sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tones(tones: &[(f32, f32)]) -> Vec<f32> {
        let phase = |sample: u16| std::f32::consts::TAU * f32::from(sample) / SPEECH_RATE as f32;
        (0..16_000)
            .map(|sample| tones.iter().map(|(hertz, level)| level * (hertz * phase(sample)).sin()).sum())
            .collect()
    }

    #[test]
    fn rumble_is_removed_and_a_deep_voice_is_untouched() {
        let covered = tones(&[(60.0, 0.5), (500.0, 0.05)]);
        let left = energy(&without_rumble(&covered)[8000..]) / energy(&tones(&[(500.0, 0.05)])[8000..]);
        assert!((left - 1.0).abs() < 0.01, "{left}");
        let deep = tones(&[(100.0, 0.3), (200.0, 0.2), (500.0, 0.1)]);
        assert_eq!(without_rumble(&deep), deep);
    }
}
