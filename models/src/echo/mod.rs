//! Echo suppression: keeps the assistant's own voice, coming back from a loudspeaker, out of the caller's audio.
//!
//! Over a WebSocket the delay is unknown, and it shifts with every reply. An adaptive filter such as WebRTC's AEC3
//! leaks each time that it converges again, and one leak is a false turn. So this works on power spectra alone,
//! which need the delay only to within a hop.
//!
//! Until an echo has been found, the audio is left as it is, and a frame that could be echo is only reported. After
//! that, the echo's spectrum is predicted. A hop with nothing beyond it is muted, and any other has it subtracted.

mod bound;
mod delay;
mod path;
mod reference;
mod stft;
#[cfg(test)]
mod tests;

use antiphon_actors::ingest::{EchoSuppressor, FRAME};

use self::bound::EchoBound;
use self::delay::DelayEstimator;
use self::path::EchoPath;
use self::reference::Reference;
use self::stft::{Stft, power};

/// 16 ms. A window is two hops.
const HOP: usize = FRAME / 2;
const BINS: usize = HOP + 1;
/// The delays that are searched, up to 1.28 s: a room's, the client's buffers and the network's round trip.
const LAGS: usize = 80;
/// An echo that has not been found in 4 s of the assistant's speech is no longer presumed.
const TRIAL_HOPS: usize = 250;
/// For the first 640 ms of a reply's echo, its delay may be 96 ms from the last one's.
const UNSETTLED_HOPS: usize = 40;
const UNSETTLED_REACH: usize = 6;
/// The caller is speaking if what exceeds this many times the echo in each bin adds up to more than the echo.
const DETECTION_MARGIN: f32 = 8.0;
const LEAST_EXCESS: f32 = 1.5;
/// How long the caller is then taken to go on, in hops.
const HANGOVER: usize = 6;
const OVERSUBTRACTION: f32 = 3.0;
const LEAST_GAIN: f32 = 0.03;

/// A value for each bin, which is a power unless it is called a gain.
type Spectrum = [f32; BINS];

/// Serves one call, on its ingest thread. It does no work while the assistant is silent.
pub struct Suppressor {
    stft: Stft,
    /// The hop before this frame, of the microphone and of the reference.
    previous: [[f32; HOP]; 2],
    reference: Reference,
    bound: EchoBound,
    delay: DelayEstimator,
    /// In hops, once an echo has been found.
    lag: Option<usize>,
    path: EchoPath,
    hangover: usize,
}

impl Default for Suppressor {
    fn default() -> Self {
        Self {
            stft: Stft::new(),
            previous: [[0.0; HOP]; 2],
            reference: Reference::new(),
            bound: EchoBound::new(),
            delay: DelayEstimator::default(),
            lag: None,
            path: EchoPath::new(),
            hangover: 0,
        }
    }
}

impl Suppressor {
    /// Takes a hop, and returns the gains for it.
    fn step(&mut self, microphone: &Spectrum, played: &Spectrum) -> Spectrum {
        self.reference.push(played);
        self.lag = self.delay.push(microphone, self.reference.is_audible(0).then_some(played)).or(self.lag);
        self.hangover = self.hangover.saturating_sub(1);
        let Some(lag) = self.lag else {
            let is_trial_over = self.reference.audible_hops > TRIAL_HOPS;
            self.hangover = usize::from(is_trial_over || self.bound.is_exceeded(microphone, &self.reference));
            return [1.0; BINS];
        };
        if self.reference.is_audible(lag) {
            self.path.adapt(microphone, &self.reference.around(lag, 1));
        }
        let is_settled = self.reference.hops_since_start >= lag + UNSETTLED_HOPS;
        let echo =
            self.path.predict(&self.reference.around(lag, if is_settled { 1 } else { UNSETTLED_REACH }));
        if excess(microphone, &echo, DETECTION_MARGIN) >= LEAST_EXCESS * total(&echo) {
            self.hangover = HANGOVER;
        }
        let gain =
            |bin: usize| (1.0 - OVERSUBTRACTION * echo[bin] / (microphone[bin] + 1e-12)).max(LEAST_GAIN);
        if self.hangover == 0 { [0.0; BINS] } else { std::array::from_fn(gain) }
    }
}

impl EchoSuppressor for Suppressor {
    fn process(&mut self, frame: &mut [f32; FRAME], reference: &[f32; FRAME]) -> bool {
        let latest = [&*frame, reference].map(|samples| std::array::from_fn(|index| samples[HOP + index]));
        let [heard, played] = std::mem::replace(&mut self.previous, latest);
        if self.reference.is_over() && reference.iter().all(|&sample| sample == 0.0) {
            return false;
        }
        // The last window reaches past the frame. It takes silence there, and the gains of the one before, so that
        // the frame is whole with no delay.
        let (heard, played) = ([&heard[..], frame, &[0.0; HOP]].concat(), [&played[..], reference].concat());
        let windows = [0, HOP, 2 * HOP].map(|start| self.stft.analyse(&heard[start..]));
        let mut has_caller = false;
        let [first, second] = [0, 1].map(|hop| {
            let gains = self.step(&power(&windows[hop]), &power(&self.stft.analyse(&played[hop * HOP..])));
            has_caller |= self.hangover > 0;
            gains
        });
        if self.lag.is_none() {
            return !has_caller;
        }
        let mut out = [0.0; 4 * HOP];
        for (hop, gains) in [&first, &second, &second].into_iter().enumerate() {
            self.stft.synthesise(&windows[hop], gains, &mut out[hop * HOP..]);
        }
        frame.copy_from_slice(&out[HOP..3 * HOP]);
        false
    }
}

fn total(power: &[f32]) -> f32 {
    power.iter().sum()
}

/// The power of `heard` beyond `margin` times `echo`, bin by bin.
fn excess(heard: &Spectrum, echo: &Spectrum, margin: f32) -> f32 {
    heard.iter().zip(echo).map(|(heard, echo)| (heard - margin * echo).max(0.0)).sum()
}
