//! Encoding mono speech for a response, handing over bytes as soon as they exist.

mod flac;
mod mp3;
mod opus;

use anyhow::Result;

use self::flac::Flac;
use self::mp3::Mp3;
use self::opus::Opus;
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
    /// 32 kbit/s, in Ogg.
    Opus,
    /// 16 bits, after a header that leaves the length unknown.
    Flac,
}

impl Container {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Pcm => "audio/pcm",
            Self::Wav => "audio/wav",
            Self::Mp3 => "audio/mpeg",
            Self::Opus => "audio/opus",
            Self::Flac => "audio/flac",
        }
    }
}

/// Takes samples that are finite and within full scale, and appends bytes to `out`.
trait Codec: Send {
    fn frame_len(&self) -> usize;
    fn encode(&mut self, frame: &[f32], out: &mut Vec<u8>) -> Result<()>;
    /// `rest` is less than a frame.
    fn finish(self: Box<Self>, rest: Vec<f32>, out: &mut Vec<u8>) -> Result<()>;
}

/// Encodes one stream. Its bytes do not depend on how the samples were split.
pub struct Encoder {
    /// Absent for plain samples.
    codec: Option<Box<dyn Codec>>,
    unsent_header: Vec<u8>,
    /// Samples short of a whole frame.
    pending: Vec<f32>,
}

impl Encoder {
    /// Fails if the codec lacks the rate. All have 8, 12, 16, 24 and 48 kHz.
    pub fn new(container: Container, rate_hz: u32) -> Result<Self> {
        Self::with_length(container, rate_hz, None)
    }

    fn with_length(container: Container, rate_hz: u32, samples: Option<usize>) -> Result<Self> {
        let (codec, unsent_header): (Option<Box<dyn Codec>>, _) = match container {
            Container::Pcm => (None, Vec::new()),
            Container::Wav => (None, wav::mono_header(rate_hz, samples)),
            Container::Mp3 => (Some(Box::new(Mp3::new(rate_hz)?)), Vec::new()),
            Container::Opus => (Some(Box::new(Opus::new(rate_hz)?)), Vec::new()),
            Container::Flac => {
                let flac = Flac::new(rate_hz)?;
                let header = flac.header(samples)?;
                (Some(Box::new(flac)), header)
            }
        };
        Ok(Self { codec, unsent_header, pending: Vec::new() })
    }

    /// Returns the next bytes of the stream: none, if a frame is still filling.
    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>> {
        let mut bytes = std::mem::take(&mut self.unsent_header);
        let Some(codec) = &mut self.codec else { return Ok([bytes, to_pcm16(samples)].concat()) };
        self.pending.extend(samples.iter().map(|x| if x.is_nan() { 0.0 } else { x.clamp(-1.0, 1.0) }));
        let frame_len = codec.frame_len();
        for frame in self.pending.chunks_exact(frame_len) {
            codec.encode(frame, &mut bytes)?;
        }
        self.pending.drain(..self.pending.len() / frame_len * frame_len);
        Ok(bytes)
    }

    /// Returns the last bytes. The stream is valid even if nothing was pushed.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        if let Some(codec) = self.codec {
            codec.finish(self.pending, &mut self.unsent_header)?;
        }
        Ok(self.unsent_header)
    }
}

/// A whole file, whose header has its true length.
pub fn encode_file(container: Container, samples: &[f32], rate_hz: u32) -> Result<Vec<u8>> {
    let mut encoder = Encoder::with_length(container, rate_hz, Some(samples.len()))?;
    Ok([encoder.push(samples)?, encoder.finish()?].concat())
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::signals::{RATE_HZ, tone, wav_file};
    use crate::{decode, from_pcm16};

    const ALL: [Container; 5] =
        [Container::Pcm, Container::Wav, Container::Mp3, Container::Opus, Container::Flac];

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
        for container in ALL {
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
    fn no_codec_holds_back_a_fifth_of_a_second() {
        let samples = tone(440.0, 24_000, 24_000);
        for container in &ALL[1..] {
            let sent = Encoder::new(*container, 24_000).unwrap().push(&samples).unwrap();
            let heard = decode(sent, 24_000, 10).unwrap().len();
            assert!(heard > 19_200, "{container:?}: {heard} samples");
        }
    }

    #[test]
    fn flac_loses_nothing_at_any_length() {
        let mut rng = StdRng::seed_from_u64(5);
        let noise: Vec<f32> = (0..1_500).map(|_| rng.random_range(-1.0..1.0)).collect();
        let sounds = [tone(440.0, 24_000, 1_500), noise, vec![0.0; 2_100], [1.0, -1.0].repeat(600)].concat();
        for len in [1, 2, 15, 1_023, 1_024, 1_025, sounds.len(), 140_000] {
            let samples: Vec<f32> = sounds.iter().copied().cycle().skip(1).take(len).collect();
            let (streamed, whole) = (
                encode(Container::Flac, 24_000, &samples, 700),
                encode_file(Container::Flac, &samples, 24_000).unwrap(),
            );
            // The length's low 32 bits, in the header.
            assert_eq!([&streamed[22..26], &whole[22..26]], [[0; 4], (len as u32).to_be_bytes()]);
            for file in [streamed, whole] {
                assert!(
                    decode(file, 24_000, 10).unwrap() == from_pcm16(&to_pcm16(&samples)),
                    "{len} samples"
                );
            }
        }
    }

    #[test]
    fn opus_begins_and_ends_where_the_samples_do() {
        for len in [9_600, 9_601, 9_924, 9_925, 10_079] {
            let samples = tone(220.0, 24_000, len);
            let heard = decode(encode(Container::Opus, 24_000, &samples, 700), 24_000, 10).unwrap();
            assert_eq!(heard.len(), len);
            let error: f32 = heard.iter().zip(&samples).map(|(a, b)| (a - b).powi(2)).sum();
            let rms_error = (error / len as f32).sqrt();
            assert!(rms_error < 0.05, "{len} samples: {rms_error}");
        }
    }

    #[test]
    fn a_stream_stays_valid_with_no_samples_or_wild_ones() {
        for samples in [Vec::new(), [f32::NAN, f32::INFINITY, -1e30, 0.0].repeat(500)] {
            for &container in &ALL[1..] {
                let heard = decode(encode(container, RATE_HZ, &samples, 100), RATE_HZ, 10);
                assert!(heard.is_ok(), "{container:?} of {} samples: {heard:?}", samples.len());
            }
        }
    }

    #[test]
    fn a_rate_that_a_codec_lacks_is_refused_at_the_start() {
        for container in [Container::Mp3, Container::Opus, Container::Flac] {
            assert!(Encoder::new(container, 96_000).is_err_and(|error| error.to_string().contains("96000")));
        }
    }
}
