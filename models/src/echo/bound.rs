//! The most that an echo could account for while its delay is unknown.

use super::reference::Reference;
use super::{BINS, LAGS, Spectrum, excess, total};

/// An echo at -10 dB, with 6 dB for the room's resonances.
const LOUDEST_GAIN: f32 = 0.4;
/// A sound may come back this far below the echo's usual gain, when it falls in a notch of the room: 20 dB.
const DEEPEST_FADE: f32 = 100.0;
const MARGIN: f32 = 3.0;

/// A ceiling on the gain at each lag. A quiet microphone soon lowers them all, so a call with no echo loses little.
pub(super) struct EchoBound([f32; LAGS]);

impl EchoBound {
    pub fn new() -> Self {
        Self([LOUDEST_GAIN; LAGS])
    }

    /// Takes a hop, and says whether most of its power is beyond any echo.
    pub fn is_exceeded(&mut self, microphone: &Spectrum, reference: &Reference) -> bool {
        let (heard, mut bound) = (total(microphone), [0.0_f32; BINS]);
        for (lag, ceiling) in self.0.iter_mut().enumerate() {
            if let Some(played) = reference.sustained(lag) {
                *ceiling = ceiling.min(DEEPEST_FADE * heard / played);
            }
            for (bound, played) in bound.iter_mut().zip(reference.at(lag)) {
                *bound = bound.max(played * *ceiling);
            }
        }
        excess(microphone, &bound, MARGIN) >= heard / 2.0
    }
}
