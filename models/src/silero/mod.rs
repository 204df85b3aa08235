//! Voice activity detection with Silero VAD 6.3, whose weights (MIT, see `LICENSE`) are built in.
//!
//! A frame is too little work to be worth batching or sending to a device, so each caller's detector runs
//! on the thread that asks, and allocates nothing after it is made.

mod gain;
mod gate;
mod layers;
mod network;
mod spectrum;

use std::sync::Arc;

use antiphon_actors::ingest::{FRAME, VoiceDetector};
use anyhow::Context;

use gain::Gain;
use gate::{Decision, NoiseGate};
use network::{Network, Weights};
use spectrum::{Spectra, Spectrum};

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

    /// A detector for a new recording.
    pub fn detector(&self) -> Detector {
        Detector {
            rumble: RumbleFilter::default(),
            gain: Gain::default(),
            spectrum: Spectrum::new(),
            network: Network::new(self.weights.clone()),
        }
    }

    /// A detector for a new call, which costs little while the caller is silent.
    pub fn gated_detector(&self) -> GatedDetector {
        GatedDetector { detector: self.detector(), gate: NoiseGate::new(), skipped: None, probability: 0.0 }
    }
}

/// Listens to one stream.
pub struct Detector {
    rumble: RumbleFilter,
    gain: Gain,
    spectrum: Spectrum,
    network: Network,
}

impl Detector {
    fn analyse(&mut self, frame: &[f32; FRAME]) -> Spectra {
        let filtered = self.rumble.apply(frame);
        self.spectrum.step(&self.gain.apply(&std::array::from_fn(|index| filtered[index])))
    }
}

impl VoiceDetector for Detector {
    /// How likely it is that the stream's next 32 ms, at 16 kHz, hold speech.
    ///
    /// The usual threshold is 0.5. A buzz can pass it for a few frames as it starts, so wait for a longer
    /// run before acting.
    fn speech_probability(&mut self, frame: &[f32; FRAME]) -> f32 {
        let spectra = self.analyse(frame);
        self.network.step(&spectra)
    }
}

/// Gives a frame of steady noise the score of the last that was scored.
pub struct GatedDetector {
    detector: Detector,
    gate: NoiseGate,
    /// The frame before, if it was not scored. It may hold the faint start of a voice.
    skipped: Option<Spectra>,
    probability: f32,
}

impl VoiceDetector for GatedDetector {
    fn speech_probability(&mut self, frame: &[f32; FRAME]) -> f32 {
        let spectra = self.detector.analyse(frame);
        match self.gate.decide(&spectra, self.detector.gain.latest()) {
            Decision::Skip => self.skipped = Some(spectra),
            decision => {
                let before = self.skipped.take().filter(|_| decision == Decision::ScoreOnset);
                before.iter().for_each(|spectra| _ = self.detector.network.step(spectra));
                self.probability = self.detector.network.step(&spectra);
            }
        }
        self.gate.learn(self.probability);
        self.probability
    }
}

#[cfg(test)]
mod tests;
