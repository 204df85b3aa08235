//! Packet loss concealment for G.711, which has none of its own: the last pitch period is repeated, and fades.
//!
//! It adds no delay, so it cannot smooth audio that has already been given out. Lengths are in samples at 8 kHz.

use std::ops::RangeInclusive;

/// From 200 Hz down to 67 Hz. A higher voice matches at a multiple of its period.
const PERIODS: RangeInclusive<usize> = 40..=120;
/// The latest audio, which is matched against the audio one period before it.
const MATCHED: usize = 160;
const HISTORY: usize = MATCHED + *PERIODS.end();
/// A sound is held for 10 ms, and is gone 50 ms later, since a longer repetition would buzz.
const HELD: usize = 80;
const FADE: usize = 400;
/// Over this, each end of a gap is blended with the real audio.
const BLEND: usize = 32;

pub struct Concealer {
    history: [f32; HISTORY],
    gap: Option<Gap>,
}

struct Gap {
    period: Vec<f32>,
    /// The step between the end of the history and the audio that is made to follow it.
    step: f32,
    position: usize,
}

impl Default for Concealer {
    fn default() -> Self {
        Self { history: [0.0; HISTORY], gap: None }
    }
}

impl Concealer {
    /// Takes real audio, and blends its start with the concealment before it.
    pub fn hear(&mut self, samples: &mut [f32]) {
        if let Some(mut gap) = self.gap.take() {
            for (index, sample) in samples.iter_mut().take(BLEND).enumerate() {
                *sample += (gap.next_sample() - *sample) * ramp_down(index, BLEND);
            }
        }
        self.remember(samples);
    }

    pub fn conceal(&mut self, out: &mut [f32]) {
        let gap = self.gap.get_or_insert_with(|| Gap::after(&self.history));
        out.fill_with(|| gap.next_sample());
        self.remember(out);
    }

    fn remember(&mut self, samples: &[f32]) {
        let latest = &samples[samples.len().saturating_sub(HISTORY)..];
        self.history.rotate_left(latest.len());
        self.history[HISTORY - latest.len()..].copy_from_slice(latest);
    }
}

impl Gap {
    fn after(history: &[f32; HISTORY]) -> Self {
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        let likeness = |period: usize| {
            let (latest, earlier) = (&history[HISTORY - MATCHED..], &history[HISTORY - MATCHED - period..]);
            dot(latest, earlier) / dot(&earlier[..MATCHED], earlier).sqrt().max(f32::EPSILON)
        };
        let best = PERIODS.map(|period| (likeness(period), period)).max_by(|a, b| a.0.total_cmp(&b.0));
        let start = HISTORY - best.map_or(*PERIODS.end(), |(_, period)| period);
        Self { period: history[start..].into(), step: history[HISTORY - 1] - history[start - 1], position: 0 }
    }

    fn next_sample(&mut self) -> f32 {
        let (position, phase) = (self.position, self.position % self.period.len());
        self.position += 1;
        // Each repetition starts with the same step.
        (self.period[phase] + self.step * ramp_down(phase, BLEND))
            * ramp_down(position.saturating_sub(HELD), FADE)
    }
}

fn ramp_down(index: usize, len: usize) -> f32 {
    len.saturating_sub(index) as f32 / len as f32
}
