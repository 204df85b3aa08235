//! The host half of a Piper voice: from a phrase to the prior that the device renders.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use antiphon_actors::Failure;
use antiphon_actors::talker::{self, Score, TalkerFront, TalkerLimits, VoiceSettings};
use anyhow::{Result, ensure};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use serde::Deserialize;

use super::Notes;
use super::durations::DurationPredictor;
use super::onnx::Voice;
use super::text_encoder::TextEncoder;
use crate::models::internal;
use crate::text::{Phonemizer, Phraser};

/// A bound on a bad prediction: no sound lasts this long at the voice's own pace.
const MOST_FRAMES_PER_PHONEME: f32 = 100.0;
/// Attention is quadratic in these. A phrase has this many only if it is full of spelled-out symbols.
const MOST_IDS: usize = 2048;

/// The `.onnx.json` file beside a voice.
#[derive(Deserialize)]
pub struct Description {
    pub audio: Audio,
    espeak: Espeak,
    inference: Inference,
    phoneme_type: Option<String>,
    phoneme_id_map: HashMap<String, Vec<u32>>,
    #[serde(default)]
    num_speakers: usize,
}

#[derive(Deserialize)]
pub struct Audio {
    pub sample_rate: u32,
}

#[derive(Deserialize)]
struct Espeak {
    voice: String,
}

#[derive(Deserialize)]
struct Inference {
    noise_scale: f32,
    length_scale: f32,
    noise_w: f32,
}

impl Description {
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.num_speakers <= 1,
            "voices with several speakers are not supported, and this has {}",
            self.num_speakers
        );
        let phonemes = self.phoneme_type.as_deref().unwrap_or("espeak");
        ensure!(
            phonemes.to_lowercase().ends_with("espeak"),
            "phoneme_type {phonemes:?} is not supported, only \"espeak\""
        );
        Ok(())
    }
}

pub struct Front {
    description: Description,
    limits: TalkerLimits,
    phonemizer: Phonemizer,
    encoder: TextEncoder,
    durations: DurationPredictor,
}

impl Front {
    pub fn load(description: Description, voice: &Voice, limits: TalkerLimits) -> Result<Self> {
        Ok(Self {
            limits,
            phonemizer: Phonemizer::new(&description.espeak.voice)?,
            encoder: TextEncoder::load(voice)?,
            durations: DurationPredictor::load(voice)?,
            description,
        })
    }

    /// Phonemes between a start and an end mark, each followed by a blank. Those the voice lacks are left out.
    pub(super) fn ids(&self, spoken: &str) -> Result<Vec<u32>> {
        let ids_of = |symbol: char| self.description.phoneme_id_map.get(&symbol.to_string());
        let phonemes = self.phonemizer.phonemize(spoken)?;
        let sounds = ['^']
            .into_iter()
            .chain(phonemes.chars().filter(|symbol| !"^$_".contains(*symbol)))
            .filter_map(ids_of);
        let with_blanks =
            sounds.flat_map(|ids| ids.iter().chain(ids_of('_').into_iter().flatten())).take(MOST_IDS);
        Ok(with_blanks.chain(ids_of('$').into_iter().flatten()).copied().collect())
    }

    pub(super) fn score(&self, ids: &[u32], settings: &VoiceSettings, seed: u64) -> Result<Score> {
        let Inference { noise_scale, length_scale, noise_w } = self.description.inference;
        let mut random = StdRng::seed_from_u64(seed);
        let mut noise =
            |scale: f32| if settings.greedy { 0.0 } else { scale * random.sample::<f32, _>(StandardNormal) };
        let (hidden, statistics) = self.encoder.forward(ids)?;
        let lengths = self
            .durations
            .forward(&hidden, [(); 2].map(|()| ids.iter().map(|_| noise(noise_w)).collect()))?;

        let (mut prior, mut frames, mut natural_frames) = (Vec::new(), 0, 0.0);
        for (phoneme, length) in statistics.iter().zip(lengths) {
            let (means, log_deviations) = phoneme.split_at(phoneme.len() / 2);
            let deviations: Vec<f32> = log_deviations.iter().map(|log| log.exp() * noise_scale).collect();
            // Speed scales the running total: rounding each phoneme would eat most of a high one.
            natural_frames += (length.min(MOST_FRAMES_PER_PHONEME) * length_scale).ceil();
            while (frames as f32) < natural_frames / settings.speed {
                prior.extend(means.iter().zip(&deviations).map(|(mean, &deviation)| mean + noise(deviation)));
                frames += 1;
            }
        }
        Ok(Score { frames, notes: Arc::new(Notes { prior, latent: Mutex::default() }) })
    }
}

impl TalkerFront for Front {
    fn limits(&self) -> TalkerLimits {
        self.limits
    }

    fn phraser(&self) -> Box<dyn talker::Phraser> {
        Box::new(Phraser::new(&self.description.espeak.voice))
    }

    fn prepare(&self, spoken: &str, settings: &VoiceSettings, seed: u64) -> Result<Score, Failure> {
        self.ids(spoken).and_then(|ids| self.score(&ids, settings, seed)).map_err(internal)
    }
}

impl talker::Phraser for Phraser {
    fn push(&mut self, text: &str) -> Vec<talker::Phrase> {
        Self::push(self, text)
    }

    fn finish(&mut self) -> Vec<talker::Phrase> {
        Self::finish(self)
    }
}
