//! The most that an echo could account for while its delay is unknown.

use super::reference::Reference;
use super::{BINS, LAGS, Spectrum, excess, total};

/// An echo at -10 dB, with 6 dB for the room's resonances.
const LOUDEST_GAIN: f32 = 0.4;
/// A sound may come back this far below the echo's usual gain, when it falls in a notch of the room: 20 dB.
const DEEPEST_FADE: f32 = 100.0;
const MARGIN: f32 = 3.0;

/// A ceiling on the gain at each lag. A quiet microphone soon lowers them all, so a call with no echo loses little.
pub(super) struct EchoBound {
    ceilings: [f32; LAGS],
    /// The quietest hop so far, whose power is the room's own noise.
    floor: f32,
}

impl EchoBound {
    pub fn new() -> Self {
        Self { ceilings: [LOUDEST_GAIN; LAGS], floor: f32::MAX }
    }

    /// Takes a hop, and says whether most of its power is beyond any echo.
    pub fn is_exceeded(&mut self, microphone: &Spectrum, reference: &Reference) -> bool {
        let (heard, mut bound) = (total(microphone), [0.0_f32; BINS]);
        self.floor = self.floor.min(heard);
        let loudest_echo = MARGIN * heard + DEEPEST_FADE * (heard - MARGIN * self.floor).max(0.0);
        for (lag, ceiling) in self.ceilings.iter_mut().enumerate() {
            if let Some(played) = reference.sustained(lag) {
                *ceiling = ceiling.min(loudest_echo / played);
            }
            for (bound, played) in bound.iter_mut().zip(reference.at(lag)) {
                *bound = bound.max(played * *ceiling);
            }
        }
        excess(microphone, &bound, MARGIN) >= heard / 2.0
    }
}
