//! Kokoro-82M (StyleTTS 2 with an iSTFTNet generator) as a phrase talker.
//!
//! The processor turns a phrase into phonemes and picks its style. On the device, `prosody` gives durations, pitch and
//! energy, and `generator` turns those into a spectrogram. Its LSTMs run both ways and its norms take their statistics
//! over the whole phrase, so no sample is known before the last layer. `renderer` therefore steps through layers, not
//! through time.

mod albert;
mod decoder;
mod family;
mod generator;
mod layers;
mod processor;
mod prosody;
mod renderer;
mod silence;
mod spectra;
#[cfg(test)]
mod tests;
mod voices;
mod weights;

pub use self::family::Kokoro;

const SAMPLE_RATE: u32 = 24_000;
/// A frame is the unit of a duration, 25 ms.
const FRAME_SAMPLES: usize = 600;
/// The longest phrase, 24 s. It sizes the generator's buffers.
const MAX_FRAMES: usize = 960;
/// With the mark at each end.
const MAX_TOKENS: usize = 512;
const VOCABULARY: usize = 178;
/// The width of a token's or a frame's features.
const WIDTH: usize = 512;
const STYLE_WIDTH: usize = 128;

/// One row of a voice.
#[derive(Clone)]
struct Style {
    acoustic: [f32; STYLE_WIDTH],
    prosodic: [f32; STYLE_WIDTH],
}

/// What the model is asked to say.
struct Utterance {
    ids: Vec<u32>,
    style: Style,
    speed: f32,
}
