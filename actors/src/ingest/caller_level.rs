//! Tells the caller's voice from other people's talk by its level, since the caller is nearest to the microphone.
//!
//! Speech peaks about 7 dB above its mean, so talk at 15 dB below the caller never comes near the caller's mean.
//! The caller's own soft syllables are as quiet as that, but they last a second at most and lie beside loud ones.
//! All levels here are powers.

use std::collections::VecDeque;

use super::speech::ONSET_FRAMES;
use super::{FRAME, frames_in};

/// A frame's level is the mean over about a syllable.
const SMOOTHING: usize = 4;
/// The caller's level is the mean of this much of their latest speech, and needs at least a word.
const REMEMBERED: usize = frames_in(5000);
const LEAST_HEARD: usize = frames_in(256);
/// It is forgotten after this long, in case the telephone has been handed to someone quieter.
const FORGOTTEN_AFTER: usize = frames_in(60_000);
/// The share of the caller's level that counts as the caller: -5 dB.
const USUAL_THRESHOLD: f32 = 0.316;
/// Once there is background talk, a threshold follows its peak: by this factor, and within these shares of the caller's
/// level. To start a turn falsely costs a reply, whereas to hold one costs a moment.
const TO_START: (f32, f32, f32) = (2.0, USUAL_THRESHOLD, 0.63);
const TO_HOLD: (f32, f32, f32) = (0.8, 0.032, USUAL_THRESHOLD);
/// How much soft speech on end shows that there is background talk, between turns and within one.
const SOFT_BETWEEN_TURNS: usize = frames_in(704);
const SOFT_IN_A_TURN: usize = frames_in(1120);
/// It must also lie this far below the caller on average, since people drop their voices: -12 dB.
const LOUDEST_BACKGROUND: f32 = 0.063;
/// A gap that ends a run of soft speech.
const GAP: usize = frames_in(480);
/// With background talk, how long after a loud frame a soft one is still the caller's.
const HANGOVER: usize = frames_in(320);
const BACKGROUND_REMEMBERED: usize = frames_in(20_000);
/// A second at 11 dB above a second or more of talk is no shout but a nearer voice, and so that talk was background.
const NEARER_FRAMES: usize = frames_in(1024);
const NEARER_RATIO: f32 = 12.6;
const PEAK_RATIO: f32 = 5.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Voice {
    /// Loud enough for the caller, who was last so this many frames ago.
    Caller(usize),
    /// Too soft to tell.
    Soft,
    /// This many of the latest frames are background talk.
    Background(usize),
    /// The caller began this many frames ago, and all before that was background talk.
    NewCaller(usize),
}

/// The voiced frames since the last loud one or the last gap.
#[derive(Default)]
struct SoftRun {
    frames: usize,
    energy: f32,
    /// Without the start, which may be the end of the caller's words.
    peak: f32,
}

#[derive(Default)]
pub(super) struct CallerLevel {
    clock: usize,
    recent: [f32; SMOOTHING],
    /// The caller's latest voiced frames: when each came, and its power.
    speech: VecDeque<(usize, f32)>,
    /// When a frame was last loud enough to be the caller's.
    last_loud: usize,
    last_voiced: usize,
    soft: SoftRun,
    /// When background talk was last heard, and its peak.
    background: Option<(usize, f32)>,
}

impl CallerLevel {
    pub fn push(&mut self, frame: &[f32; FRAME], is_voiced: bool, is_in_turn: bool) -> Voice {
        let power = frame.iter().map(|sample| sample * sample).sum::<f32>() / FRAME as f32;
        self.clock += 1;
        self.recent[self.clock % SMOOTHING] = power;
        self.forget();
        let level = self.recent.iter().sum::<f32>() / SMOOTHING as f32;
        let (to_hold, to_start) = self.thresholds();
        if is_voiced && level >= if is_in_turn { to_hold } else { to_start } {
            let gap = self.clock - self.last_loud;
            (self.last_loud, self.last_voiced, self.soft) = (self.clock, self.clock, SoftRun::default());
            return self.learn(power).map_or(Voice::Caller(gap), Voice::NewCaller);
        }
        let beyond_hangover = (self.clock - self.last_loud).saturating_sub(HANGOVER);
        if is_voiced {
            self.last_voiced = self.clock;
            if beyond_hangover == 0 {
                self.learn(power);
            }
            let peak = if beyond_hangover < HANGOVER { 0.0 } else { self.soft.peak.max(level) };
            self.soft = SoftRun { frames: self.soft.frames + 1, energy: self.soft.energy + power, peak };
            let is_long = self.soft.frames >= if is_in_turn { SOFT_IN_A_TURN } else { SOFT_BETWEEN_TURNS };
            if is_long
                && self.soft.energy / (self.soft.frames as f32)
                    < LOUDEST_BACKGROUND * mean(self.speech.iter())
            {
                self.background =
                    Some((self.clock, self.background.map_or(peak, |(_, known)| known.max(peak))));
            }
        }
        if self.background.is_some() && beyond_hangover > 0 {
            Voice::Background(beyond_hangover)
        } else {
            Voice::Soft
        }
    }

    /// Whether the voice that may be starting a turn has been loud enough for the caller's.
    pub fn may_start_turn(&self) -> bool {
        self.clock - self.last_loud < ONSET_FRAMES
    }

    fn forget(&mut self) {
        if self.clock - self.last_loud > FORGOTTEN_AFTER {
            self.speech.clear();
            self.background = None;
        }
        if self.clock - self.last_voiced > GAP {
            self.soft = SoftRun::default();
        }
        self.background.take_if(|(heard, _)| self.clock - *heard > BACKGROUND_REMEMBERED);
    }

    /// The levels that hold a turn open, and that start one.
    fn thresholds(&self) -> (f32, f32) {
        if self.speech.len() < LEAST_HEARD {
            return (0.0, 0.0);
        }
        let caller = mean(self.speech.iter());
        let threshold = |(factor, least, most): (f32, f32, f32)| match self.background {
            Some((_, peak)) => (peak * factor).max(caller * least).min(caller * most),
            None => caller * USUAL_THRESHOLD,
        };
        (threshold(TO_HOLD), threshold(TO_START))
    }

    /// Adds a frame of the caller's. If it shows a nearer voice, returns how many frames ago that began.
    fn learn(&mut self, power: f32) -> Option<usize> {
        self.speech.push_back((self.clock, power));
        self.speech.drain(..self.speech.len().saturating_sub(REMEMBERED));
        let split = self.speech.len().checked_sub(NEARER_FRAMES).filter(|&split| split >= NEARER_FRAMES)?;
        let earlier = mean(self.speech.range(..split));
        (mean(self.speech.range(split..)) > NEARER_RATIO * earlier).then(|| {
            let quiet =
                self.speech.range(split..).take_while(|(_, power)| *power <= NEARER_RATIO * earlier).count();
            self.speech.drain(..split + quiet.min(NEARER_FRAMES - 1));
            self.background = Some((self.clock, earlier * PEAK_RATIO));
            self.clock + 1 - self.speech[0].0
        })
    }
}

fn mean<'a>(frames: impl ExactSizeIterator<Item = &'a (usize, f32)>) -> f32 {
    let count = frames.len();
    frames.map(|(_, power)| power).sum::<f32>() / count as f32
}
