//! The spectra of what the client has lately played.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::{BINS, LAGS, Spectrum, total};

/// The power of a hop at about -70 dBFS.
const SILENT: f32 = 1e-2;
/// The power that a room keeps from hop to hop, at a reverberation time of 0.8 s.
const REVERBERATION: f32 = 0.75;
/// After this many silent hops, the client's player may start again with a different delay.
const GAP: usize = 30;

pub(super) struct Reference {
    /// Newest first: each hop as a room might return it, and its own total power.
    hops: VecDeque<(Spectrum, f32)>,
    silent_hops: usize,
    /// Since the last gap.
    pub hops_since_start: usize,
    pub audible_hops: usize,
}

impl Reference {
    pub fn new() -> Self {
        let hops = VecDeque::from(vec![([0.0; BINS], 0.0); LAGS]);
        Self { hops, silent_hops: 2 * LAGS, hops_since_start: 0, audible_hops: 0 }
    }

    pub fn push(&mut self, played: &Spectrum) {
        let before = self.hops[0].0;
        // A harmonic that moves is smeared over the bins beside it.
        let smeared = |bin: usize| total(&played[bin.saturating_sub(1)..BINS.min(bin + 2)]) / 3.0;
        let returned = std::array::from_fn(|bin| smeared(bin).max(before[bin] * REVERBERATION));
        self.hops.pop_back();
        self.hops.push_front((returned, total(played)));
        let is_audible = self.is_audible(0);
        self.hops_since_start =
            if is_audible && self.silent_hops > GAP { 0 } else { self.hops_since_start + 1 };
        self.silent_hops = if is_audible { 0 } else { self.silent_hops + 1 };
        self.audible_hops += usize::from(is_audible);
    }

    pub fn is_audible(&self, lag: usize) -> bool {
        self.hops[lag].1 > SILENT
    }

    /// Whether even the latest echo of it would have died away.
    pub fn is_over(&self) -> bool {
        self.silent_hops >= 2 * LAGS
    }

    pub fn at(&self, lag: usize) -> &Spectrum {
        &self.hops[lag].0
    }

    /// The most that each bin has within `reach` hops of `lag`.
    pub fn around(&self, lag: usize, reach: usize) -> Spectrum {
        let near = self.hops.range(lags(lag, reach, reach));
        near.fold([0.0; BINS], |most, (hop, _)| std::array::from_fn(|bin| most[bin].max(hop[bin])))
    }

    /// The power that was kept up around `lag`, if any was, so that an echo with that lag must be heard by now.
    pub fn sustained(&self, lag: usize) -> Option<f32> {
        let powers = self.hops.range(lags(lag, 1, 2)).map(|&(_, power)| power);
        powers.reduce(f32::min).filter(|&power| power > SILENT)
    }
}

fn lags(lag: usize, newer: usize, older: usize) -> RangeInclusive<usize> {
    lag.saturating_sub(newer)..=(lag + older).min(LAGS - 1)
}
