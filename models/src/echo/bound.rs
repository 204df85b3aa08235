//! The most that an echo could account for while its delay is unknown.
//!
//! An echo keeps one lag from hop to hop. Any hop of the caller's fits under the reference at some lag, but several
//! in a row seldom fit at the same one.

use super::reference::Reference;
use super::{LAGS, Spectrum, excess, total};

/// An echo at -10 dB, with 8 dB for the room's resonances.
const LOUDEST_GAIN: f32 = 0.6;
/// A sound may come back this far below the echo's usual gain, when it falls in a notch of the room: 22 dB.
const DEEPEST_FADE: f32 = 150.0;
/// A hop within this factor of the quietest is only the room's noise.
const NOISE_MARGIN: f32 = 3.0;
/// A lag is ruled out by a hop with this share of its power beyond that lag's echo.
const LEAST_EXCESS_SHARE: f32 = 0.25;
/// For how many hops: 96 ms, so that the echo which follows a sound of the caller's cannot pass for an onset.
const RULED_OUT_HOPS: u8 = 6;

pub(super) struct EchoBound {
    /// On the gain at each lag. A quiet microphone soon lowers them all, so a call with no echo loses little.
    ceilings: [f32; LAGS],
    /// For how many more hops each lag is ruled out.
    ruled_out: [u8; LAGS],
    /// The quietest hop so far, whose power is the room's own noise.
    floor: f32,
}

impl EchoBound {
    pub fn new() -> Self {
        Self { ceilings: [LOUDEST_GAIN; LAGS], ruled_out: [0; LAGS], floor: f32::MAX }
    }

    /// Takes a hop, and says whether no one lag accounts for the latest hops.
    pub fn is_exceeded(&mut self, microphone: &Spectrum, reference: &Reference) -> bool {
        let heard = total(microphone);
        self.floor = self.floor.min(heard);
        let above_noise = (heard - NOISE_MARGIN * self.floor).max(0.0);
        let loudest_echo = NOISE_MARGIN * heard + DEEPEST_FADE * above_noise;
        let hops = if above_noise > 0.0 { RULED_OUT_HOPS } else { 1 };
        for (lag, (ceiling, ruled_out)) in self.ceilings.iter_mut().zip(&mut self.ruled_out).enumerate() {
            if let Some(played) = reference.sustained(lag) {
                *ceiling = ceiling.min(loudest_echo / played);
            }
            *ruled_out = ruled_out.saturating_sub(1);
            if excess(microphone, reference.at(lag), *ceiling) >= LEAST_EXCESS_SHARE * heard {
                *ruled_out = hops.max(*ruled_out);
            }
        }
        !self.ruled_out.contains(&0)
    }
}
