//! Lifting the quieter side of a stereo recording.
//!
//! A recorded call has a speaker on each side, often at very different levels, and in a plain mix Whisper passes
//! over the quieter one. A side that holds only noise must not be lifted, since that would bury the other.

const BLOCKS_PER_SECOND: u32 = 30;
/// A side's level is that of its loudest blocks, leaving out enough of them for a click.
const CLICK_BLOCKS: usize = 6;
/// 10 dB. A smaller difference does no harm, and is not worth decoding the file again.
const LEAST_GAIN: f32 = 3.0;
/// 40 dB.
const MOST_GAIN: f32 = 100.0;
/// 20 dB: how far speech stands above its background, at least.
const SPEECH_OVER_FLOOR: f32 = 10.0;

/// Measures the two sides as they are decoded.
#[derive(Default)]
pub(super) struct Balance {
    /// For each side, the root mean square of each block.
    levels: [Vec<f32>; 2],
    /// The block in progress.
    energies: [f32; 2],
    len: u32,
}

impl Balance {
    pub(super) fn measure(&mut self, channels: &[Vec<f32>], rate_hz: u32) {
        let [left, right] = channels else { return };
        for (left, right) in left.iter().zip(right) {
            self.energies = [self.energies[0] + left * left, self.energies[1] + right * right];
            self.len += 1;
            if self.len >= rate_hz / BLOCKS_PER_SECOND {
                for (levels, energy) in self.levels.iter_mut().zip(std::mem::take(&mut self.energies)) {
                    levels.push((energy / self.len as f32).sqrt());
                }
                self.len = 0;
            }
        }
    }

    /// The gain of each side, if one of them needs lifting.
    pub(super) fn gains(self) -> Option<[f32; 2]> {
        let [Some(left), Some(right)] = self.levels.map(|mut levels| {
            levels.sort_by(f32::total_cmp);
            Some((*levels.iter().nth_back(CLICK_BLOCKS)?, levels[levels.len() / 10]))
        }) else {
            return None;
        };
        let gains = [left, right].map(|(level, floor)| {
            if level > SPEECH_OVER_FLOOR * floor { (left.0.max(right.0) / level).min(MOST_GAIN) } else { 1.0 }
        });
        gains.iter().any(|&gain| gain >= LEAST_GAIN).then_some(gains)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signals::{RATE_HZ, tone};

    #[test]
    fn only_a_much_quieter_speaker_is_lifted() {
        // Each side has a gain for each second.
        let cases = [
            ("a quiet speaker", [[1.0, 0.0], [0.001, 0.05]], Some([1.0, 20.0])),
            ("one far too quiet", [[0.0, 1e-4], [1.0, 0.0]], Some([MOST_GAIN, 1.0])),
            ("speakers much alike", [[1.0, 0.0], [0.0, 0.5]], None),
            ("a side of hum", [[1.0, 0.0], [0.01, 0.02]], None),
            ("a silent side", [[1.0, 0.0], [0.0, 0.0]], None),
            ("silence", [[0.0; 2]; 2], None),
        ];
        let (second, round) =
            (tone(600.0, RATE_HZ, RATE_HZ as usize), |gains: [f32; 2]| gains.map(f32::round));
        for (name, sides, expected) in cases {
            let side = |gains: [f32; 2]| {
                gains.iter().flat_map(|gain| second.iter().map(move |x| x * gain)).collect()
            };
            let mut balance = Balance::default();
            balance.measure(&sides.map(side), RATE_HZ);
            assert_eq!(balance.gains().map(round), expected, "{name}");
        }
    }
}
