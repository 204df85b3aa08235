//! The generator's two ends, which are too small for a device: the harmonic source and its STFT, and the inverse STFT.

use std::array::from_fn;
use std::f64::consts::TAU;

use anyhow::Result;

use super::weights::{Module, Weights};
use super::{FRAME_SAMPLES, SAMPLE_RATE};

const WINDOW: usize = 20;
pub const HOP: usize = 5;
const BINS: usize = WINDOW / 2 + 1;
/// A row of a spectrogram: its magnitudes, and then its phases.
pub const CHANNELS: usize = 2 * BINS;
/// The sum of the squared windows at any sample. PyTorch divides by it. The ONNX export does not, so it is 3.5 dB louder
/// than the model was trained to be, and some voices come close to clipping.
pub const WINDOW_OVERLAP: f64 = 1.5;
const HARMONICS: usize = 9;
const AMPLITUDE: f32 = 0.1;
const LOWEST_VOICED_HZ: f32 = 10.0;
const PITCH_SAMPLES: usize = FRAME_SAMPLES / 2;
/// The phase of a fainter bin is rounding noise. Unvoiced stretches have nothing else above their second bin.
const FAINTEST: f64 = 1e-7;

pub struct Spectra {
    mix: Vec<f32>,
    mix_bias: f32,
    /// For each sample of a window, its share of the real parts and of the imaginary ones.
    forward: [[f64; CHANNELS]; WINDOW],
    /// For each real part and each imaginary one, its window of samples.
    inverse: Vec<[f32; WINDOW]>,
}

impl Spectra {
    pub fn load(weights: &Weights, generator: &Module) -> Result<Self> {
        let [mix, bias] = weights.dense(&generator.child("m_source").child("l_linear"), 1, HARMONICS)?;
        let inverse =
            weights.parameter(generator, "stft.istft.stft.inverse_basis", &[CHANNELS, 1, WINDOW])?;
        let inverse: Vec<f32> =
            (inverse * ((WINDOW / HOP) as f64 / WINDOW_OVERLAP))?.flatten_all()?.to_vec1()?;
        let share = |sample: usize, channel: usize| {
            let (turn, bin) = (TAU * sample as f64 / WINDOW as f64, channel % BINS);
            let (hann, (sine, cosine)) = (0.5 - 0.5 * turn.cos(), (turn * bin as f64).sin_cos());
            // The first bin and the last are real, so their phase is 0 or pi, never minus pi.
            let is_real = bin % (BINS - 1) == 0;
            hann * if channel < BINS {
                cosine
            } else if is_real {
                0.0
            } else {
                -sine
            }
        };
        Ok(Self {
            mix: mix.flatten_all()?.to_vec1()?,
            mix_bias: bias.get(0)?.to_scalar()?,
            forward: from_fn(|sample| from_fn(|channel| share(sample, channel))),
            inverse: inverse.as_chunks().0.to_vec(),
        })
    }

    /// Appends the source's spectrogram, which has a row for each hop and one more.
    pub fn source(&self, pitch: &[f32], out: &mut Vec<f32>) {
        let signal = self.harmonics(pitch);
        let (before, after) =
            (&signal[1..=WINDOW / 2], &signal[signal.len() - 1 - WINDOW / 2..signal.len() - 1]);
        let reflected = before.iter().rev().chain(&signal).chain(after.iter().rev());
        let padded: Vec<f64> = reflected.map(|&sample| sample.into()).collect();
        for window in padded.windows(WINDOW).step_by(HOP) {
            let mut parts = [0.0; CHANNELS];
            for (sample, shares) in window.iter().zip(&self.forward) {
                for (part, share) in parts.iter_mut().zip(shares) {
                    *part += sample * share;
                }
            }
            let magnitudes: [f64; BINS] =
                from_fn(|bin| (parts[bin].powi(2) + parts[BINS + bin].powi(2)).sqrt());
            let phase = |bin: usize| match magnitudes[bin] < FAINTEST {
                true => 0.0,
                false => (parts[BINS + bin] as f32).atan2(parts[bin] as f32),
            };
            out.extend(magnitudes.map(|magnitude| magnitude as f32));
            out.extend((0..BINS).map(phase));
        }
    }

    /// The phase is summed at the pitch's rate, and is linear between the middles of its steps.
    fn harmonics(&self, pitch: &[f32]) -> Vec<f32> {
        let mut signal = vec![self.mix_bias; pitch.len() * PITCH_SAMPLES];
        for (harmonic, mix) in (1..).zip(&self.mix) {
            // In turns a sample.
            let rate = |hertz: f32| {
                (f64::from(hertz) * f64::from(harmonic) / f64::from(SAMPLE_RATE)).rem_euclid(1.0)
            };
            let mut middle = 0.0;
            for (step, samples) in signal.chunks_mut(PITCH_SAMPLES).enumerate() {
                middle += rate(pitch[step]) * PITCH_SAMPLES as f64;
                if pitch[step] <= LOWEST_VOICED_HZ {
                    continue;
                }
                let rate_before = if step == 0 { 0.0 } else { rate(pitch[step]) };
                let rate_after = pitch.get(step + 1).map_or(0.0, |&hertz| rate(hertz));
                for (index, sample) in samples.iter_mut().enumerate() {
                    let offset = index as f64 - (PITCH_SAMPLES - 1) as f64 / 2.0;
                    let turns = middle + offset * if offset < 0.0 { rate_before } else { rate_after };
                    *sample += AMPLITUDE * mix * (((turns - turns as i64 as f64) * TAU) as f32).sin();
                }
            }
        }
        signal.into_iter().map(f32::tanh).collect()
    }

    /// The samples of rows that hold log magnitudes, and then values whose sines are the phases.
    pub fn waveform(&self, spectrogram: &[f32]) -> Vec<f32> {
        let rows = spectrogram.as_chunks::<CHANNELS>().0;
        let mut samples = vec![0.0; (rows.len() - 1) * HOP + WINDOW];
        for (row, start) in rows.iter().zip((0..).step_by(HOP)) {
            let mut window = [0.0; WINDOW];
            for bin in 0..BINS {
                let (magnitude, (sine, cosine)) = (row[bin].exp(), row[BINS + bin].sin().sin_cos());
                for ((sample, real), imaginary) in
                    window.iter_mut().zip(self.inverse[bin]).zip(self.inverse[BINS + bin])
                {
                    *sample += magnitude * (cosine * real + sine * imaginary);
                }
            }
            samples[start..].iter_mut().zip(window).for_each(|(sample, part)| *sample += part);
        }
        samples[WINDOW / 2..samples.len() - WINDOW / 2].to_vec()
    }
}
