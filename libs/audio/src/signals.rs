//! Making and measuring tones, for this module's tests.

use std::f64::consts::TAU;

use super::{Container, encode_file};

pub const RATE_HZ: u32 = 16_000;

/// A sine of amplitude 0.5.
pub fn tone(tone_hz: f64, rate_hz: u32, len: usize) -> Vec<f32> {
    (0..len).map(|n| 0.5 * (TAU * tone_hz * n as f64 / f64::from(rate_hz)).sin() as f32).collect()
}

pub fn wav_file(samples: &[f32], rate_hz: u32) -> Vec<u8> {
    encode_file(Container::Wav, samples, rate_hz).unwrap()
}

/// The amplitude of one frequency, at any phase, in samples at [`RATE_HZ`].
pub fn amplitude(samples: &[f32], tone_hz: f64) -> f64 {
    let overlap = |wave: fn(f64) -> f64| -> f64 {
        let step = TAU * tone_hz / f64::from(RATE_HZ);
        samples.iter().enumerate().map(|(n, &sample)| f64::from(sample) * wave(step * n as f64)).sum()
    };
    2.0 * overlap(f64::sin).hypot(overlap(f64::cos)) / samples.len() as f64
}
