//! Conversion between samples and the bytes of a call: 16-bit little-endian PCM, or G.711.

use audio_codec_algorithms::{decode_alaw, decode_ulaw, encode_alaw, encode_ulaw};

const FULL_SCALE: f32 = 32_768.0;
const G711_RATE: u32 = 8000;

/// Mono audio with no header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AudioFormat {
    Pcm16 { rate: u32 },
    MuLaw,
    ALaw,
}

impl Default for AudioFormat {
    fn default() -> Self {
        Self::Pcm16 { rate: crate::WIRE_RATE }
    }
}

impl AudioFormat {
    pub fn rate(self) -> u32 {
        match self {
            Self::Pcm16 { rate } => rate,
            Self::MuLaw | Self::ALaw => G711_RATE,
        }
    }

    pub fn sample_bytes(self) -> usize {
        match self {
            Self::Pcm16 { .. } => 2,
            Self::MuLaw | Self::ALaw => 1,
        }
    }

    pub fn encode(self, samples: &[f32]) -> Vec<u8> {
        let steps = samples.iter().copied().map(quantize);
        match self {
            Self::Pcm16 { .. } => to_pcm16(samples),
            Self::MuLaw => steps.map(encode_ulaw).collect(),
            Self::ALaw => steps.map(encode_alaw).collect(),
        }
    }

    /// Ignores a last sample that is not whole.
    pub fn decode(self, bytes: &[u8]) -> Vec<f32> {
        match self {
            Self::Pcm16 { .. } => from_pcm16(bytes),
            Self::MuLaw => bytes.iter().copied().map(decode_ulaw).map(level).collect(),
            Self::ALaw => bytes.iter().copied().map(decode_alaw).map(level).collect(),
        }
    }
}

fn quantize(sample: f32) -> i16 {
    (sample * FULL_SCALE).round() as i16
}

fn level(step: i16) -> f32 {
    f32::from(step) / FULL_SCALE
}

/// Rounds to the nearest step and clamps at full scale. NaN becomes silence.
pub fn to_pcm16(samples: &[f32]) -> Vec<u8> {
    samples.iter().flat_map(|&sample| quantize(sample).to_le_bytes()).collect()
}

/// Ignores an odd last byte: a caller that streams must carry it over to the next piece.
pub fn from_pcm16(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&pair| level(i16::from_le_bytes(pair))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_survives_a_round_trip() {
        let bytes: Vec<u8> = (i16::MIN..=i16::MAX).flat_map(i16::to_le_bytes).collect();
        assert!(to_pcm16(&from_pcm16(&bytes)) == bytes);
    }

    #[test]
    fn samples_are_rounded_and_clamped() {
        let cases = [
            (0.4 / FULL_SCALE, 0),
            (0.6 / FULL_SCALE, 1),
            (-0.6 / FULL_SCALE, -1),
            (1.0, i16::MAX),
            (-7.0, i16::MIN),
            (f32::INFINITY, i16::MAX),
            (f32::NAN, 0),
        ];
        for (sample, expected) in cases {
            assert_eq!(to_pcm16(&[sample]), expected.to_le_bytes(), "{sample}");
        }
    }

    #[test]
    fn g711_has_the_standards_codes_for_silence_and_full_scale() {
        let cases = [
            (AudioFormat::MuLaw, [0xff, 0x80, 0x00], 32_124),
            (AudioFormat::ALaw, [0xd5, 0xaa, 0x2a], 32_256),
        ];
        for (format, codes, peak) in cases {
            assert_eq!(format.encode(&[0.0, 1.0, -1.0]), codes, "{format:?}");
            assert_eq!(format.decode(&codes[1..]), [level(peak), level(-peak)], "{format:?}");
        }
    }

    #[test]
    fn half_a_sample_is_ignored() {
        assert_eq!(from_pcm16(&[0x00, 0x40, 0x7f]), [0.5]);
    }
}
