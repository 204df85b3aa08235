//! The echo path: how loud the reference comes back in each band.

use super::{BINS, Spectrum, total};

/// Bins in a band, which is 250 Hz wide.
const BAND: usize = 8;
const BANDS: usize = BINS.div_ceil(BAND);
/// What the sums keep from hop to hop.
const MEMORY: f32 = 0.97;
/// A hop whose spectrum is less like the reference's holds the caller too, and must not raise the gains.
const LEAST_SIMILARITY: f32 = 0.75;

/// Each band's decaying sums of power, in the microphone and in the reference.
pub(super) struct EchoPath([(f32, f32); BANDS]);

impl EchoPath {
    pub fn new() -> Self {
        Self([(0.0, 0.0); BANDS])
    }

    /// The echo's power. Where the reference has next to nothing, the gain would be only noise, so it is capped.
    pub fn predict(&self, reference: &Spectrum) -> Spectrum {
        let gains = self.0.map(|(heard, played)| (heard / (played + 1e-9)).min(1.0));
        std::array::from_fn(|bin| reference[bin] * gains[bin / BAND])
    }

    /// The gains may always fall, so an echo that stops is soon forgotten.
    pub fn adapt(&mut self, microphone: &Spectrum, reference: &Spectrum) {
        let shared: f32 = microphone.iter().zip(reference).map(|(a, b)| (a * b).sqrt()).sum();
        let is_alike = shared > LEAST_SIMILARITY * (total(microphone) * total(reference)).sqrt();
        if is_alike || total(microphone) < 2.0 * total(&self.predict(reference)) {
            let bands = microphone.chunks(BAND).zip(reference.chunks(BAND));
            for ((heard, played), (microphone, reference)) in self.0.iter_mut().zip(bands) {
                (*heard, *played) =
                    (*heard * MEMORY + total(microphone), *played * MEMORY + total(reference));
            }
        }
    }
}
