//! The log-mel spectrogram that the audio encoders take: 25 ms windows every 10 ms, on Slaney's scale.

use std::f64::consts::TAU;
use std::sync::Arc;

use antiphon_actors::SPEECH_RATE;
use antiphon_pcm::fft::{RealToComplex, real_fft};
use anyhow::Result;

pub const WINDOW: usize = 400;
pub const HOP: usize = 160;
const SILENT_POWER: f32 = 1e-10;
/// In decades of power below the loudest band.
const DYNAMIC_RANGE: f32 = 8.0;

/// A Hann window, its transform, and triangular bands of equal area up to half the sample rate.
pub struct Filterbank {
    pub fft: Arc<dyn RealToComplex<f32>>,
    pub hann: Vec<f32>,
    /// Each band's first frequency bin, and its weights from there on.
    pub bands: Vec<(usize, Vec<f32>)>,
}

impl Filterbank {
    pub fn new(bands: usize, window: usize, sample_rate: u32) -> Self {
        let rate = f64::from(sample_rate);
        let edge =
            |index: usize| slaney_to_hertz(hertz_to_slaney(rate / 2.0) * index as f64 / (bands + 1) as f64);
        let band = |index| {
            let (low, peak, high) = (edge(index), edge(index + 1), edge(index + 2));
            let first = (low * window as f64 / rate).ceil() as usize;
            let inside =
                (first..=window / 2).map(|bin| bin as f64 * rate / window as f64).take_while(|&hz| hz < high);
            let triangle =
                |hz: f64| ((hz - low) / (peak - low)).min((high - hz) / (high - peak)) * 2.0 / (high - low);
            (first, inside.map(|hz| triangle(hz) as f32).collect())
        };
        Self {
            fft: real_fft(window),
            hann: (0..window).map(|i| (0.5 - 0.5 * (TAU * i as f64 / window as f64).cos()) as f32).collect(),
            bands: (0..bands).map(band).collect(),
        }
    }
}

pub struct Mel(Filterbank);

impl Mel {
    pub fn new(bands: usize) -> Self {
        Self(Filterbank::new(bands, WINDOW, SPEECH_RATE))
    }

    /// Appends `[frames, bands]` for `clip` followed by silence.
    pub fn append(&self, clip: &[f32], frames: usize, out: &mut Vec<f32>) -> Result<()> {
        let Filterbank { fft, hann, bands } = &self.0;
        let (start, last) = (out.len(), clip.len().max(frames * HOP) - 1);
        let (mut input, mut spectrum) = (fft.make_input_vec(), fft.make_output_vec());
        let mut scratch = fft.make_scratch_vec();
        for frame in 0..frames.min((clip.len() + WINDOW).div_ceil(HOP)) {
            for (offset, (sample, weight)) in input.iter_mut().zip(hann).enumerate() {
                // Frames are centred, with the signal mirrored at both ends.
                let index = (frame * HOP + offset).abs_diff(WINDOW / 2);
                *sample = clip.get(index.min(2 * last - index)).map_or(0.0, |sample| sample * weight);
            }
            fft.process_with_scratch(&mut input, &mut spectrum, &mut scratch)?;
            out.extend(bands.iter().map(|(first, weights)| {
                let power: f32 = weights
                    .iter()
                    .zip(&spectrum[*first..])
                    .map(|(weight, bin)| weight * bin.norm_sqr())
                    .sum();
                power.max(SILENT_POWER).log10()
            }));
        }
        out.resize(start + frames * bands.len(), SILENT_POWER.log10());
        let floor = out[start..].iter().copied().fold(f32::MIN, f32::max) - DYNAMIC_RANGE;
        out[start..].iter_mut().for_each(|value| *value = (value.max(floor) + 4.0) / 4.0);
        Ok(())
    }
}

// Slaney's scale is linear up to 1 kHz, which is 15 on it, and rises by 27 for each factor of 6.4 beyond.
fn hertz_to_slaney(hertz: f64) -> f64 {
    if hertz < 1000.0 { hertz * 0.015 } else { 15.0 + 27.0 * (hertz / 1000.0).log(6.4) }
}

fn slaney_to_hertz(mel: f64) -> f64 {
    if mel < 15.0 { mel / 0.015 } else { 1000.0 * 6.4_f64.powf((mel - 15.0) / 27.0) }
}
