//! Voice activity detection with Silero VAD 6.3, whose weights (MIT, see `LICENSE`) are built in.
//!
//! A frame is too little work to be worth batching or sending to a device, so each caller's detector runs
//! on the thread that asks, and allocates nothing after it is made.

mod gain;
mod layers;
mod network;
mod spectrum;

use std::sync::Arc;

use antiphon_actors::ingest::{FRAME, VoiceDetector};
use anyhow::Context;

use gain::Gain;
use network::{Network, Weights};

use crate::rumble::RumbleFilter;

/// The model. Clones share its weights.
#[derive(Clone)]
pub struct Silero {
    weights: Arc<Weights>,
}

impl Silero {
    pub fn load() -> anyhow::Result<Self> {
        let weights = Weights::parse(include_bytes!("silero_vad_16k.safetensors"))
            .context("reading the built-in Silero VAD weights")?;
        Ok(Self { weights: Arc::new(weights) })
    }

    /// A detector for a new stream.
    pub fn detector(&self) -> Detector {
        Detector {
            rumble: RumbleFilter::default(),
            gain: Gain::default(),
            network: Network::new(self.weights.clone()),
        }
    }
}

/// Listens to one stream.
pub struct Detector {
    rumble: RumbleFilter,
    gain: Gain,
    network: Network,
}

impl VoiceDetector for Detector {
    /// How likely it is that the stream's next 32 ms, at 16 kHz, hold speech.
    ///
    /// The usual threshold is 0.5. A buzz can pass it for a few frames as it starts, so wait for a longer
    /// run before acting.
    fn speech_probability(&mut self, frame: &[f32; FRAME]) -> f32 {
        let filtered = self.rumble.apply(frame);
        self.network.step(&self.gain.apply(&std::array::from_fn(|index| filtered[index])))
    }
}

#[cfg(test)]
mod tests;
