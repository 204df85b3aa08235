//! The network's input: four overlapping magnitude spectra for each frame.
//!
//! The checkpoint stores this step as a convolution whose kernel is a Hann-windowed DFT. An FFT gives the
//! same numbers for a small share of the work.

use std::array;
use std::f32::consts::TAU;
use std::sync::Arc;

use antiphon_pcm::fft::{Complex32, RealToComplex, real_fft};

use super::FRAME;

const WINDOW_LEN: usize = 256;
const HOP: usize = 128;
/// Samples added to each end of a frame: the last frame's tail before it, and its own mirror image after.
const MARGIN: usize = 64;
pub(super) const BINS: usize = WINDOW_LEN / 2 + 1;
const SPECTRA: usize = (FRAME + 2 * MARGIN - WINDOW_LEN) / HOP + 1;

pub(super) type Spectra = [[f32; BINS]; SPECTRA];

pub(super) struct Spectrum {
    fft: Arc<dyn RealToComplex<f32>>,
    scratch: Vec<Complex32>,
    window: [f32; WINDOW_LEN],
    padded: [f32; FRAME + 2 * MARGIN],
}

impl Spectrum {
    pub(super) fn new() -> Self {
        let fft = real_fft(WINDOW_LEN);
        let window = array::from_fn(|n| 0.5 - 0.5 * (TAU * n as f32 / WINDOW_LEN as f32).cos());
        Self { scratch: fft.make_scratch_vec(), fft, window, padded: [0.0; _] }
    }

    pub(super) fn step(&mut self, frame: &[f32; FRAME]) -> Spectra {
        self.padded.copy_within(FRAME..FRAME + MARGIN, 0);
        let (body, mirror) = self.padded[MARGIN..].split_at_mut(FRAME);
        body.copy_from_slice(frame);
        mirror.iter_mut().zip(frame.iter().rev().skip(1)).for_each(|(slot, &sample)| *slot = sample);

        array::from_fn(|index| {
            let mut windowed: [f32; WINDOW_LEN] =
                array::from_fn(|n| self.padded[index * HOP + n] * self.window[n]);
            let mut bins = [Complex32::ZERO; BINS];
            self.fft
                .process_with_scratch(&mut windowed, &mut bins, &mut self.scratch)
                .expect("the buffers have the planned lengths");
            bins.map(|bin| bin.norm_sqr().sqrt())
        })
    }
}
