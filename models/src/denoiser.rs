//! Noise reduction with RNNoise, mixed half and half with the audio as it was.
//!
//! RNNoise alone raises Whisper's word errors, since it takes parts of the speech with the noise. The original fills
//! those in, and the mix has fewer errors than either.

use antiphon_actors::ingest::NoiseSuppressor;
use antiphon_actors::{RateError, Resampler, SPEECH_RATE};
use nnnoiseless::DenoiseState;

const RATE: u32 = 48_000;
const BLOCK: usize = DenoiseState::FRAME_SIZE;
/// RNNoise takes samples on the scale of 16-bit integers.
const SCALE: f32 = 32_768.0;
const DENOISED_SHARE: f32 = 0.5;

pub struct Denoiser {
    up: Resampler,
    down: Resampler,
    state: Box<DenoiseState<'static>>,
    /// At [`RATE`]: what is short of a block.
    pending: Vec<f32>,
    /// RNNoise answers each block with the one before it, which is this.
    previous: Option<[f32; BLOCK]>,
}

impl Denoiser {
    pub fn new() -> Result<Self, RateError> {
        let (up, down) = (Resampler::new(SPEECH_RATE, RATE)?, Resampler::new(RATE, SPEECH_RATE)?);
        Ok(Self { up, down, state: DenoiseState::new(), pending: Vec::new(), previous: None })
    }
}

impl NoiseSuppressor for Denoiser {
    fn push(&mut self, samples: &[f32]) -> Vec<f32> {
        self.pending.extend(self.up.push(samples));
        let ((blocks, rest), mut mixed) = (self.pending.as_chunks::<BLOCK>(), Vec::new());
        for block in blocks {
            let mut denoised = [0.0; BLOCK];
            self.state.process_frame(&mut denoised, &block.map(|sample| sample * SCALE));
            let pairs = self.previous.replace(*block).into_iter().flatten().zip(denoised);
            mixed.extend(
                pairs.map(|(original, denoised)| original + DENOISED_SHARE * (denoised / SCALE - original)),
            );
        }
        self.pending = rest.to_vec();
        self.down.push(&mixed)
    }

    /// The last 30 ms or so are left as they were.
    fn finish(&mut self) -> Vec<f32> {
        let held =
            self.previous.take().into_iter().flatten().chain(self.pending.drain(..)).chain(self.up.finish());
        [self.down.push(&Vec::from_iter(held)), self.down.finish()].concat()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::testing::question;

    #[test]
    fn noise_is_lowered_and_speech_keeps_its_place_and_its_length() {
        let (clean, mut random) = (question(), StdRng::seed_from_u64(1));
        let noisy: Vec<f32> = clean.iter().map(|sample| sample + random.random_range(-0.1..0.1)).collect();
        let mut denoiser = Denoiser::new().unwrap();
        let mut denoised: Vec<_> = noisy.chunks(333).flat_map(|part| denoiser.push(part)).collect();
        denoised.extend(denoiser.finish());
        let error = |heard: &[f32]| heard.iter().zip(&clean).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
        assert_eq!(denoised.len(), clean.len());
        assert!(error(&denoised) < 0.7 * error(&noisy), "{} against {}", error(&denoised), error(&noisy));
    }
}
