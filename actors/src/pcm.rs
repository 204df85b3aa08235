//! Conversion between samples and 16-bit little-endian PCM.

const FULL_SCALE: f32 = 32_768.0;

/// Rounds to the nearest step and clamps at full scale. NaN becomes silence.
pub fn to_pcm16(samples: &[f32]) -> Vec<u8> {
    samples.iter().flat_map(|sample| ((sample * FULL_SCALE).round() as i16).to_le_bytes()).collect()
}

/// Ignores an odd last byte: a caller that streams must carry it over to the next piece.
pub fn from_pcm16(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&pair| f32::from(i16::from_le_bytes(pair)) / FULL_SCALE).collect()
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
    fn half_a_sample_is_ignored() {
        assert_eq!(from_pcm16(&[0x00, 0x40, 0x7f]), [0.5]);
    }
}
