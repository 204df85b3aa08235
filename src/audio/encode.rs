//! Encoding mono speech for a response, handing over bytes as soon as they exist.

use super::mp3::Mp3Stream;
use super::{to_pcm16, wav};

/// The forms in which speech can be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    /// Bare 16-bit little-endian samples.
    Pcm,
    /// 16-bit samples after a header whose sizes are 0xFFFFFFFF, meaning "to the end".
    Wav,
    /// 64 kbit/s, with no gapless tag: players hear 1,057 samples of silence first.
    Mp3,
}

impl Container {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Pcm => "audio/pcm",
            Self::Wav => "audio/wav",
            Self::Mp3 => "audio/mpeg",
        }
    }
}

/// Encodes one stream. Its bytes do not depend on how the samples were split.
pub struct Encoder(Codec);

enum Codec {
    Pcm16 { unsent_header: Vec<u8> },
    Mp3(Mp3Stream),
}

impl Encoder {
    /// Fails for MP3 unless the rate is 8, 11.025, 12, 16, 22.05, 24, 32, 44.1 or 48 kHz.
    pub fn new(container: Container, rate_hz: u32) -> anyhow::Result<Self> {
        Ok(Self(match container {
            Container::Pcm => Codec::Pcm16 { unsent_header: Vec::new() },
            Container::Wav => Codec::Pcm16 { unsent_header: wav::streaming_header(rate_hz) },
            Container::Mp3 => Codec::Mp3(Mp3Stream::new(rate_hz)?),
        }))
    }

    /// Returns the next bytes of the stream: none, if an MP3 frame is still filling.
    pub fn push(&mut self, samples: &[f32]) -> anyhow::Result<Vec<u8>> {
        match &mut self.0 {
            Codec::Pcm16 { unsent_header } => Ok([std::mem::take(unsent_header), to_pcm16(samples)].concat()),
            Codec::Mp3(stream) => stream.push(samples),
        }
    }

    /// Returns the last bytes. The stream is valid even if nothing was pushed.
    pub fn finish(self) -> anyhow::Result<Vec<u8>> {
        match self.0 {
            Codec::Pcm16 { unsent_header } => Ok(unsent_header),
            Codec::Mp3(stream) => stream.finish(),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::audio::signals::{RATE_HZ, tone};
    use crate::audio::{decode, wav_file};

    fn encode(container: Container, rate_hz: u32, samples: &[f32], piece_len: usize) -> Vec<u8> {
        let mut encoder = Encoder::new(container, rate_hz).unwrap();
        let bytes: Vec<u8> =
            samples.chunks(piece_len).flat_map(|piece| encoder.push(piece).unwrap()).collect();
        [bytes, encoder.finish().unwrap()].concat()
    }

    #[test]
    fn any_split_gives_the_same_bytes() {
        let mut rng = StdRng::seed_from_u64(2);
        let samples = tone(440.0, 24_000, 3_000);
        for container in [Container::Pcm, Container::Wav, Container::Mp3] {
            let whole = encode(container, 24_000, &samples, samples.len());
            for piece_len in [1, 576, rng.random_range(2..576), rng.random_range(577..3_000)] {
                assert!(encode(container, 24_000, &samples, piece_len) == whole, "{container:?} {piece_len}");
            }
        }
    }

    #[test]
    fn a_streamed_wav_differs_from_a_file_only_in_its_sizes() {
        for samples in [&[][..], &[0.5, -0.5]] {
            let mut expected = wav_file(samples, 24_000);
            expected[4..8].fill(0xff);
            expected[40..44].fill(0xff);
            assert_eq!(encode(Container::Wav, 24_000, samples, 1), expected);
            assert_eq!(encode(Container::Pcm, 24_000, samples, 1), expected[44..]);
        }
    }

    #[test]
    fn mp3_streams_and_keeps_the_last_sample_at_every_rate() {
        for rate_hz in [8_000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000] {
            let samples = tone(440.0, rate_hz, 4 * 1_152);
            let first = Encoder::new(Container::Mp3, rate_hz).unwrap().push(&samples[..1_152]).unwrap();
            assert!(!first.is_empty(), "{rate_hz} Hz holds back a full frame");

            let decoded = decode(encode(Container::Mp3, rate_hz, &samples, 1_000), rate_hz, 10).unwrap();
            let heard = &decoded[1_057..][..samples.len()];
            let error: f32 = heard.iter().zip(&samples).map(|(a, b)| (a - b).powi(2)).sum();
            let rms_error = (error / samples.len() as f32).sqrt();
            assert!(rms_error < 0.01, "{rate_hz} Hz: {rms_error}");
        }
    }

    #[test]
    fn mp3_stays_valid_with_no_samples_or_wild_ones() {
        for samples in [Vec::new(), [f32::NAN, f32::INFINITY, -1e30, 0.0].repeat(500)] {
            assert!(decode(encode(Container::Mp3, RATE_HZ, &samples, 100), RATE_HZ, 10).is_ok());
        }
    }

    #[test]
    fn a_rate_that_mp3_lacks_is_refused_at_the_start() {
        assert!(Encoder::new(Container::Mp3, 96_000).is_err_and(|error| error.to_string().contains("96000")));
    }
}
