//! A bounded, causal gain that lifts quiet audio before the network hears it.
//!
//! The network finds quiet speech by itself, but it adapts to a loud voice and then misses most of a much
//! quieter one for seconds afterwards. Narrowing the gap between the two prevents that.

use super::FRAME;

/// -26 dBFS. Louder audio passes unchanged.
const TARGET_PEAK: f32 = 0.05;
/// 18 dB. More finds no more speech, and makes faint hum louder.
const MAX_GAIN: f32 = 8.0;
/// What the envelope keeps from frame to frame: a fall of 30 dB a second.
const RELEASE: f32 = 0.895;

#[derive(Default)]
pub(super) struct Gain {
    /// The recent peak: it rises at once and falls slowly.
    envelope: f32,
}

impl Gain {
    /// The result is finite and within full scale, since one NaN would stay in the network's state for good.
    pub(super) fn apply(&mut self, frame: &[f32; FRAME]) -> [f32; FRAME] {
        let frame = frame.map(|sample| if sample.is_nan() { 0.0 } else { sample.clamp(-1.0, 1.0) });
        let floor = (self.envelope * RELEASE).max(TARGET_PEAK / MAX_GAIN);
        self.envelope = frame.iter().fold(floor, |peak, sample| peak.max(sample.abs()));
        let gain = self.latest();
        frame.map(|sample| sample * gain)
    }

    pub(super) fn latest(&self) -> f32 {
        (TARGET_PEAK / self.envelope).max(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_quiet_audio_is_lifted_and_never_past_the_bound() {
        for (level, expected) in [(0.0, 0.0), (1e-4, 8e-4), (-0.02, -0.05), (0.3, 0.3), (9.0, 1.0)] {
            let lifted = Gain::default().apply(&[level; FRAME])[0];
            assert!((lifted - expected).abs() < 1e-6, "{level} became {lifted}");
        }
    }

    #[test]
    fn the_gain_returns_gradually_within_two_seconds_of_a_shout() {
        let mut gain = Gain::default();
        gain.apply(&[1.0; FRAME]);
        let gains: Vec<f32> = (0..62).map(|_| gain.apply(&[1e-3; FRAME])[0] / 1e-3).collect();
        assert!(gains[10] == 1.0 && gains.is_sorted() && (gains[61] - MAX_GAIN).abs() < 1e-3, "{gains:?}");
    }
}
