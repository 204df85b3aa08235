//! A gate that spares the network the frames of a line on which nothing changes.
//!
//! Most of a call is hiss or hum, and scoring it is most of what the call costs. So once the network has heard no voice
//! for a second, a frame is scored only if some band has risen above the noise, and now and then regardless.

use super::spectrum::{BINS, Spectra};

/// A frame that scores less than this is noise. It is far below any useful threshold of speech.
const NOISE_PROBABILITY: f32 = 0.1;
/// Longer than the pauses within a turn, whose ends must be found exactly.
const SETTLING_FRAMES: usize = 32;
/// What each frame of noise counts for in the mean.
const LEARNING_RATE: f32 = 1.0 / 16.0;
/// 1 kHz. Over that many bins, steady noise stays within 3 dB of its mean.
const BAND_BINS: usize = 16;
const RISE: f32 = 2.0;
/// About the power that rounding to 16 bits puts in a bin.
const LEAST_POWER: f32 = 1e-7;
/// A bin this far below the mean holds only what leaks from others, as those above a telephone's band do. That rises
/// and falls in all of them at once.
const LEAKAGE: f32 = 1e-3;
/// The network needs a few frames on end to be sure of an onset.
const FRAMES_AFTER_RISE: usize = 4;
/// In case a voice comes on too gradually to stand out.
const MOST_SKIPPED: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Decision {
    Skip,
    Score,
    /// Some band has risen.
    ScoreOnset,
}

pub(super) struct NoiseGate {
    /// The mean power of each bin in the recent noise, and its power in the latest frame.
    noise: [f32; BINS],
    latest: [f32; BINS],
    /// How many frames on end have been noise, have been skipped, and must yet be scored.
    settled: usize,
    skipped: usize,
    owed: usize,
}

impl NoiseGate {
    pub(super) fn new() -> Self {
        Self { noise: [0.0; _], latest: [0.0; _], settled: 0, skipped: 0, owed: 0 }
    }

    /// `gain` is what the frame was multiplied by.
    pub(super) fn decide(&mut self, spectra: &Spectra, gain: f32) -> Decision {
        self.latest = [0.0; _];
        // The last spectrum ends in a mirror image, whose kink spreads over every bin.
        for spectrum in &spectra[..spectra.len() - 1] {
            self.latest
                .iter_mut()
                .zip(spectrum)
                .for_each(|(power, magnitude)| *power += (magnitude * gain.recip()).powi(2));
        }
        let floor = LEAST_POWER.max(LEAKAGE * self.noise.iter().sum::<f32>() / BINS as f32);
        let ratios: [f32; BINS - 1] =
            std::array::from_fn(|bin| self.latest[bin + 1] / (self.noise[bin + 1] + floor));
        let has_risen =
            ratios.chunks(BAND_BINS).any(|band| band.iter().sum::<f32>() > RISE * BAND_BINS as f32);
        self.owed = if has_risen { FRAMES_AFTER_RISE } else { self.owed.saturating_sub(1) };
        let is_admitted = self.owed > 0 || self.settled < SETTLING_FRAMES || self.skipped == MOST_SKIPPED;
        self.skipped = if is_admitted { 0 } else { self.skipped + 1 };
        match (is_admitted, has_risen) {
            (false, _) => Decision::Skip,
            (true, false) => Decision::Score,
            (true, true) => Decision::ScoreOnset,
        }
    }

    /// Takes that frame's probability of speech.
    pub(super) fn learn(&mut self, probability: f32) {
        if probability >= NOISE_PROBABILITY {
            return self.settled = 0;
        }
        self.settled += 1;
        // A plain mean at first, which forgets the voice that has just ended.
        let rate = LEARNING_RATE.max(1.0 / self.settled as f32);
        for (noise, power) in self.noise.iter_mut().zip(self.latest) {
            *noise += rate * (power.max(LEAST_POWER) - *noise);
        }
    }
}
