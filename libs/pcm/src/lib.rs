//! Audio as samples: the sample formats of a call, resampling and the FFT. It knows no file format.

pub mod fft;
mod format;
mod resample;

pub use format::{AudioFormat, from_pcm16, to_pcm16};
pub use resample::{RateError, Resampler};

/// The rate of the audio that talkers deliver, and that calls use unless they ask for another.
pub const WIRE_RATE: u32 = 24_000;
/// The rate that voice detection and recognition work at.
pub const SPEECH_RATE: u32 = 16_000;
