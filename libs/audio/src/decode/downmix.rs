//! Mixing channels to mono without losing any of them.
//!
//! The mix is the mean, so a speaker on one side only is kept. A channel that opposes the channels before
//! it, as from a miswired microphone, is inverted first so that it adds instead of cancelling.

/// How long a channel's agreement with the mix is remembered.
const MEMORY_S: f32 = 0.1;
/// The correlation that changes a polarity. Unrelated channels stay well under it.
const DECISIVE_CORRELATION: f32 = 0.5;
/// A change of polarity is faded over this many samples, so it does not click.
const FADE_SAMPLES: f32 = 64.0;

/// Mixes the successive blocks of one stream.
pub(super) struct Downmix {
    rate_hz: u32,
    /// One for each channel after the first.
    polarities: Vec<Polarity>,
}

impl Downmix {
    pub(super) fn new(rate_hz: u32) -> Self {
        Self { rate_hz, polarities: Vec::new() }
    }

    /// `channels` holds one block of equal length for each channel.
    pub(super) fn mix(&mut self, channels: &[Vec<f32>]) -> Vec<f32> {
        let Some((first, others)) = channels.split_first() else { return Vec::new() };
        let retention = (-(first.len() as f32) / (MEMORY_S * self.rate_hz as f32)).exp();
        let mut mix = first.clone();
        self.polarities.resize_with(others.len(), Polarity::default);
        for (channel, polarity) in others.iter().zip(&mut self.polarities) {
            let (before, after) = polarity.update(&mix, channel, retention);
            for (index, (sum, sample)) in mix.iter_mut().zip(channel).enumerate() {
                *sum += sample * (before + (after - before) * (index as f32 / FADE_SAMPLES).min(1.0));
            }
        }
        mix.iter_mut().for_each(|sum| *sum /= channels.len() as f32);
        mix
    }
}

/// Decaying sums that tell whether a channel agrees with the mix.
#[derive(Default)]
struct Polarity {
    overlap: f32,
    mix_energy: f32,
    channel_energy: f32,
    /// 1 or -1, from the first block on.
    sign: Option<f32>,
}

impl Polarity {
    /// Returns the channel's sign before this block and from this block on.
    fn update(&mut self, mix: &[f32], channel: &[f32], retention: f32) -> (f32, f32) {
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        self.overlap = retention * self.overlap + dot(mix, channel);
        self.mix_energy = retention * self.mix_energy + dot(mix, mix);
        self.channel_energy = retention * self.channel_energy + dot(channel, channel);
        let threshold = DECISIVE_CORRELATION * self.mix_energy.sqrt() * self.channel_energy.sqrt();
        let sign =
            if self.overlap.abs() > threshold { self.overlap.signum() } else { self.sign.unwrap_or(1.0) };
        (self.sign.replace(sign).unwrap_or(sign), sign)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signals::{RATE_HZ, amplitude, tone};

    /// Half a second in which each channel carries two voices at the given gains.
    fn mix_voices(downmix: &mut Downmix, gains: &[(f32, f32)]) -> Vec<f32> {
        let (low, high) = (tone(440.0, RATE_HZ, 8_000), tone(1_000.0, RATE_HZ, 8_000));
        let blocks = low.chunks(500).zip(high.chunks(500)).map(|(low, high)| {
            let channel = |&(a, b): &(f32, f32)| low.iter().zip(high).map(|(x, y)| a * x + b * y).collect();
            downmix.mix(&gains.iter().map(channel).collect::<Vec<_>>())
        });
        blocks.flatten().collect()
    }

    #[test]
    fn every_voice_survives_the_mix() {
        let cases = [
            ("the same on both sides", vec![(1.0, 0.0), (1.0, 0.0)], (0.5, 0.0)),
            ("one on each side", vec![(1.0, 0.0), (0.0, 1.0)], (0.25, 0.25)),
            ("only on the right", vec![(0.0, 0.0), (0.0, 1.0)], (0.0, 0.25)),
            ("opposed", vec![(1.0, 1.0), (-1.0, -1.0)], (0.5, 0.5)),
            ("opposed and uneven", vec![(1.0, 0.0), (-0.8, 0.0)], (0.45, 0.0)),
            ("an opposed second pair", vec![(0.0, 0.0), (0.0, 0.0), (1.0, 0.0), (-1.0, 0.0)], (0.25, 0.0)),
        ];
        for (name, gains, (low, high)) in cases {
            let mix = mix_voices(&mut Downmix::new(RATE_HZ), &gains);
            let heard = (amplitude(&mix, 440.0), amplitude(&mix, 1_000.0));
            assert!((heard.0 - low).abs() < 0.01 && (heard.1 - high).abs() < 0.01, "{name}: {heard:?}");
        }
    }

    #[test]
    fn polarity_follows_the_recording() {
        let mut downmix = Downmix::new(RATE_HZ);
        for right in [1.0, -1.0, 1.0] {
            mix_voices(&mut downmix, &[(0.0, 0.0), (0.0, 0.0)]);
            let heard = amplitude(&mix_voices(&mut downmix, &[(1.0, 0.0), (right, 0.0)]), 440.0);
            assert!(heard > 0.45, "right channel at {right}: {heard}");
        }
    }
}
