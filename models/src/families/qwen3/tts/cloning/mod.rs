//! Turns a recording into a cloned voice: a speaker embedding and, with a transcript, the codec's frames.
//!
//! Both encoders run once for a voice, on the host and in f32, so no step of the device waits for them.

mod conv;
mod mimi;
mod speaker;
#[cfg(test)]
mod tests;

use antiphon_actors::talker::{ClonedVoice, VoiceCloner, VoiceContext};
use antiphon_actors::{Failure, WIRE_RATE};
use antiphon_kernels::Backend;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use self::mimi::{Mimi, MimiConfig};
use self::speaker::{SpeakerConfig, SpeakerEncoder};
use super::VOCODER_FOLDER;
use crate::error::internal;
use crate::loading::checkpoint::Checkpoint;
use crate::loading::pretrained::Pretrained;
use crate::registry::families::qwen3::codec::VoiceRules;

#[derive(Deserialize)]
struct BaseConfig {
    speaker_encoder_config: SpeakerConfig,
}

#[derive(Deserialize)]
struct SpeechTokenizer {
    encoder_config: MimiConfig,
}

pub struct Cloner {
    speaker: SpeakerEncoder,
    codec: Mimi,
    rules: VoiceRules,
}

impl Cloner {
    pub fn load<B: Backend>(
        pretrained: &Pretrained,
        [talker, codec]: [&Checkpoint<B>; 2],
        rules: VoiceRules,
        frame_samples: usize,
    ) -> Result<Self> {
        let BaseConfig { speaker_encoder_config: speaker } = pretrained.config()?;
        let SpeechTokenizer { encoder_config: mimi } =
            pretrained.source.json(&format!("{VOCODER_FOLDER}config.json"))?;
        ensure!(
            (speaker.enc_dim, speaker.sample_rate) == (rules.width, WIRE_RATE),
            "its speaker encoder's enc_dim must be the talker's hidden_size, and its sample_rate {WIRE_RATE}"
        );
        ensure!(
            (mimi.sampling_rate, mimi.frame_samples(), mimi.codebook_size)
                == (WIRE_RATE, frame_samples, rules.codebook_size),
            "its codec's encoder and vocoder must have the same rates and codebook_size"
        );
        Ok(Self {
            speaker: SpeakerEncoder::load(talker, "speaker_encoder", &speaker)
                .context("its speaker encoder")?,
            codec: Mimi::load(codec, "encoder.", mimi, rules.groups).context("its codec's encoder")?,
            rules,
        })
    }
}

impl VoiceCloner for Cloner {
    fn sample_rate(&self) -> u32 {
        WIRE_RATE
    }

    fn clone_voice(&self, samples: &[f32], transcript: Option<&str>) -> Result<ClonedVoice, Failure> {
        if samples.len() < self.speaker.min_samples() {
            let least = (1000 * self.speaker.min_samples()).div_ceil(WIRE_RATE as usize);
            return Err(Failure::Invalid(format!("the sample is too short: the encoder needs {least} ms")));
        }
        if !samples.iter().all(|sample| sample.is_finite()) {
            return Err(Failure::Invalid("the sample has values that are not numbers".into()));
        }
        let context = |transcript: &str| {
            // Before the encoding, which takes seconds.
            self.rules.fit(transcript, samples.len().div_ceil(self.codec.config.frame_samples()))?;
            let codes = self.codec.encode(samples).map_err(internal)?;
            Ok::<_, Failure>(VoiceContext { transcript: transcript.trim().into(), codes })
        };
        let context = transcript.map(context).transpose()?;
        let voice = ClonedVoice { embedding: self.speaker.embed(samples).map_err(internal)?, context };
        // A voice that could not speak must not be stored.
        self.rules.preamble(&voice)?;
        Ok(voice)
    }
}
