//! Half-overlapping windows of a stream, and their way back to samples.

use std::f32::consts::PI;
use std::sync::Arc;

use antiphon_pcm::fft::{Complex32, ComplexToReal, RealToComplex, inverse_real_fft, real_fft};

use super::{BINS, HOP, Spectrum};

const WINDOW: usize = 2 * HOP;

pub(super) type Bins = [Complex32; BINS];

pub(super) struct Stft {
    forward: Arc<dyn RealToComplex<f32>>,
    inverse: Arc<dyn ComplexToReal<f32>>,
    /// A sine window, whose squares add up to one where two overlap.
    window: [f32; WINDOW],
}

impl Stft {
    pub fn new() -> Self {
        let window = std::array::from_fn(|index| (PI * (index as f32 + 0.5) / WINDOW as f32).sin());
        Self { forward: real_fft(WINDOW), inverse: inverse_real_fft(WINDOW), window }
    }

    /// `samples` are two hops.
    pub fn analyse(&self, samples: &[f32]) -> Bins {
        let mut input: [f32; WINDOW] = std::array::from_fn(|index| samples[index] * self.window[index]);
        let mut bins = [Complex32::default(); BINS];
        self.forward.process(&mut input, &mut bins).expect("the lengths are the plan's");
        bins
    }

    /// Adds the window that `bins` make, each scaled by its gain, to two hops of `out`.
    pub fn synthesise(&self, bins: &Bins, gains: &Spectrum, out: &mut [f32]) {
        let mut bins: Bins = std::array::from_fn(|bin| bins[bin] * gains[bin]);
        (bins[0].im, bins[BINS - 1].im) = (0.0, 0.0);
        let mut samples = [0.0; WINDOW];
        self.inverse.process(&mut bins, &mut samples).expect("the lengths are the plan's");
        for ((out, sample), weight) in out.iter_mut().zip(samples).zip(self.window) {
            *out += sample * weight / WINDOW as f32;
        }
    }
}

pub(super) fn power(bins: &Bins) -> Spectrum {
    bins.map(|bin| bin.norm_sqr())
}
