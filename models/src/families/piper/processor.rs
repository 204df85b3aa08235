//! Piper's processor: from a phrase to the prior that the device renders.

use antiphon_actors::talker::{
    self, PhraseLimits, PhraseProcessor, PreparedPhrase, Voice, VoiceId, VoiceSettings,
};
use antiphon_actors::{Failure, Payload};
use antiphon_text::{Phonemizer, Phraser, Pronunciations};
use anyhow::{Result, ensure};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;

use super::durations::DurationPredictor;
use super::onnx::Onnx;
use super::renderer::{PhraseState, Speaker};
use super::text_encoder::TextEncoder;
use super::voice_config::{Inference, VoiceConfig};
use crate::error::internal;
use crate::reading::Reader;

/// A bound on a bad prediction: no sound lasts this long at the voice's own pace.
const MAX_FRAMES_PER_PHONEME: f32 = 100.0;
/// Attention is quadratic in these. A phrase has this many only if it is full of spelled-out symbols.
const MAX_IDS: usize = 2048;

pub struct Processor {
    pronunciations: Pronunciations,
    predictors: Vec<PriorPredictor>,
    voices: Vec<Voice>,
    /// The model and speaker of each voice.
    speakers: Vec<Speaker>,
}

/// The networks of one model that run on the host: from phonemes to the prior.
struct PriorPredictor {
    voice_config: VoiceConfig,
    limits: PhraseLimits,
    phonemizer: Phonemizer,
    encoder: TextEncoder,
    durations: DurationPredictor,
}

impl Processor {
    pub(super) fn new(pronunciations: Pronunciations) -> Self {
        Self { pronunciations, predictors: Vec::new(), voices: Vec::new(), speakers: Vec::new() }
    }

    /// Adds a model, with a voice for each of its speakers.
    pub(super) fn add(
        &mut self,
        name: &str,
        voice_config: VoiceConfig,
        onnx: &Onnx,
        limits: PhraseLimits,
    ) -> Result<()> {
        let (numbers, voices): (Vec<_>, Vec<_>) =
            voice_config.voices(name, onnx.speakers()).into_iter().unzip();
        let is_taken = |new: &Voice| self.voices.iter().any(|old| old.name.eq_ignore_ascii_case(&new.name));
        ensure!(!voices.iter().any(is_taken), "two models are called {name}: rename the files of one");
        self.speakers
            .extend(numbers.into_iter().map(|number| Speaker { model: self.predictors.len(), number }));
        self.voices.extend(voices);
        self.predictors.push(PriorPredictor {
            limits,
            phonemizer: Phonemizer::new(&voice_config.espeak.voice)?,
            encoder: TextEncoder::load(onnx)?,
            durations: DurationPredictor::load(onnx)?,
            voice_config,
        });
        Ok(())
    }

    fn predictor(&self, voice: VoiceId) -> &PriorPredictor {
        &self.predictors[self.speakers[voice.0].model]
    }

    pub(super) fn prepare_ids(
        &self,
        ids: &[u32],
        settings: &VoiceSettings,
        seed: u64,
    ) -> Result<PreparedPhrase> {
        let voice = settings.voice.id();
        self.predictor(voice).prepare_ids(ids, self.speakers[voice.0], settings, seed)
    }
}

impl PriorPredictor {
    /// Phonemes between a start and an end mark, each followed by a blank. Those the voice lacks are left out.
    fn ids(&self, spoken: &str) -> Result<Vec<u32>> {
        let ids_of = |symbol: &str| self.voice_config.phoneme_id_map.get(symbol);
        let phonemes = self.phonemizer.phonemize(spoken)?;
        let sounds = ["^"]
            .into_iter()
            .chain(self.voice_config.symbols(&phonemes).filter(|symbol| !["^", "$", "_"].contains(symbol)))
            .filter_map(ids_of);
        let with_blanks =
            sounds.flat_map(|ids| ids.iter().chain(ids_of("_").into_iter().flatten())).take(MAX_IDS);
        Ok(with_blanks.chain(ids_of("$").into_iter().flatten()).copied().collect())
    }

    fn prepare_ids(
        &self,
        ids: &[u32],
        speaker: Speaker,
        settings: &VoiceSettings,
        seed: u64,
    ) -> Result<PreparedPhrase> {
        let Inference { noise_scale, length_scale, noise_w } = self.voice_config.inference;
        let mut random = StdRng::seed_from_u64(seed);
        let mut noise = |scale: f32| {
            if settings.repeatable { 0.0 } else { scale * random.sample::<f32, _>(StandardNormal) }
        };
        let (hidden, statistics) = self.encoder.forward(ids)?;
        let lengths = self.durations.forward(
            &hidden,
            speaker.number,
            [(); 2].map(|()| ids.iter().map(|_| noise(noise_w)).collect()),
        )?;

        let (mut prior, mut frames, mut natural_frames) = (Vec::new(), 0, 0.0);
        for (phoneme, length) in statistics.iter().zip(lengths) {
            let (means, log_deviations) = phoneme.split_at(phoneme.len() / 2);
            let deviations: Vec<f32> = log_deviations.iter().map(|log| log.exp() * noise_scale).collect();
            // Speed scales the running total: rounding each phoneme would eat most of a high one.
            natural_frames += (length.min(MAX_FRAMES_PER_PHONEME) * length_scale).ceil();
            while (frames as f32) < natural_frames / settings.speed {
                prior.extend(means.iter().zip(&deviations).map(|(mean, &deviation)| mean + noise(deviation)));
                frames += 1;
            }
        }
        Ok(PreparedPhrase { frames, payload: Payload::new(PhraseState::new(speaker, prior)) })
    }
}

impl PhraseProcessor for Processor {
    fn voices(&self) -> &[Voice] {
        &self.voices
    }

    fn limits(&self, voice: VoiceId) -> PhraseLimits {
        self.predictor(voice).limits
    }

    fn phraser(&self, settings: &VoiceSettings) -> Box<dyn talker::Phraser> {
        let language = &self.predictor(settings.voice.id()).voice_config.espeak.voice;
        Box::new(Reader(Phraser::new(language, self.pronunciations.clone())))
    }

    fn prepare(&self, spoken: &str, settings: &VoiceSettings, seed: u64) -> Result<PreparedPhrase, Failure> {
        self.predictor(settings.voice.id())
            .ids(spoken)
            .and_then(|ids| self.prepare_ids(&ids, settings, seed))
            .map_err(internal)
    }
}
