//! The host half of Piper: from a phrase to the prior that the device renders.

use antiphon_actors::talker::{
    self, PhraseLimits, PhraseProcessor, PreparedPhrase, Voice, VoiceId, VoiceSettings,
};
use antiphon_actors::{Failure, Payload};
use antiphon_text::{Phonemizer, Phrase, Phraser};
use anyhow::{Result, ensure};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;

use super::description::{Description, Inference};
use super::durations::DurationPredictor;
use super::onnx::Onnx;
use super::renderer::{Notes, Speaker};
use super::text_encoder::TextEncoder;
use crate::error::internal;

/// A bound on a bad prediction: no sound lasts this long at the voice's own pace.
const MOST_FRAMES_PER_PHONEME: f32 = 100.0;
/// Attention is quadratic in these. A phrase has this many only if it is full of spelled-out symbols.
const MOST_IDS: usize = 2048;

#[derive(Default)]
pub struct Processor {
    composers: Vec<Composer>,
    voices: Vec<Voice>,
    /// Of each voice.
    speakers: Vec<Speaker>,
}

/// The host networks of one model.
struct Composer {
    description: Description,
    limits: PhraseLimits,
    phonemizer: Phonemizer,
    encoder: TextEncoder,
    durations: DurationPredictor,
}

impl Processor {
    /// Adds a model, with a voice for each of its speakers.
    pub(super) fn add(
        &mut self,
        name: &str,
        description: Description,
        onnx: &Onnx,
        limits: PhraseLimits,
    ) -> Result<()> {
        let voices = description.voices(name, onnx.speakers());
        let is_taken = |new: &Voice| self.voices.iter().any(|old| old.name.eq_ignore_ascii_case(&new.name));
        ensure!(!voices.iter().any(is_taken), "two models are called {name}: rename the files of one");
        self.speakers.extend((0..voices.len()).map(|number| Speaker { model: self.composers.len(), number }));
        self.voices.extend(voices);
        self.composers.push(Composer {
            limits,
            phonemizer: Phonemizer::new(&description.espeak.voice)?,
            encoder: TextEncoder::load(onnx)?,
            durations: DurationPredictor::load(onnx)?,
            description,
        });
        Ok(())
    }

    fn composer(&self, voice: VoiceId) -> &Composer {
        &self.composers[self.speakers[voice.0].model]
    }

    pub(super) fn score(&self, ids: &[u32], settings: &VoiceSettings, seed: u64) -> Result<PreparedPhrase> {
        self.composer(settings.voice).score(ids, self.speakers[settings.voice.0], settings, seed)
    }
}

impl Composer {
    /// Phonemes between a start and an end mark, each followed by a blank. Those the voice lacks are left out.
    fn ids(&self, spoken: &str) -> Result<Vec<u32>> {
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

    fn score(
        &self,
        ids: &[u32],
        speaker: Speaker,
        settings: &VoiceSettings,
        seed: u64,
    ) -> Result<PreparedPhrase> {
        let Inference { noise_scale, length_scale, noise_w } = self.description.inference;
        let mut random = StdRng::seed_from_u64(seed);
        let mut noise =
            |scale: f32| if settings.greedy { 0.0 } else { scale * random.sample::<f32, _>(StandardNormal) };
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
            natural_frames += (length.min(MOST_FRAMES_PER_PHONEME) * length_scale).ceil();
            while (frames as f32) < natural_frames / settings.speed {
                prior.extend(means.iter().zip(&deviations).map(|(mean, &deviation)| mean + noise(deviation)));
                frames += 1;
            }
        }
        Ok(PreparedPhrase { frames, payload: Payload::new(Notes::new(speaker, prior)) })
    }
}

impl PhraseProcessor for Processor {
    fn voices(&self) -> &[Voice] {
        &self.voices
    }

    fn limits(&self, voice: VoiceId) -> PhraseLimits {
        self.composer(voice).limits
    }

    fn phraser(&self, voice: VoiceId) -> Box<dyn talker::Phraser> {
        Box::new(TextPhraser(Phraser::new(&self.composer(voice).description.espeak.voice)))
    }

    fn prepare(&self, spoken: &str, settings: &VoiceSettings, seed: u64) -> Result<PreparedPhrase, Failure> {
        self.composer(settings.voice)
            .ids(spoken)
            .and_then(|ids| self.score(&ids, settings, seed))
            .map_err(internal)
    }
}

struct TextPhraser(Phraser);

impl talker::Phraser for TextPhraser {
    fn push(&mut self, text: &str) -> Vec<talker::Phrase> {
        for_talker(self.0.push(text))
    }

    fn finish(&mut self) -> Vec<talker::Phrase> {
        for_talker(self.0.finish())
    }
}

fn for_talker(phrases: Vec<Phrase>) -> Vec<talker::Phrase> {
    phrases.into_iter().map(|Phrase { written, spoken }| talker::Phrase { written, spoken }).collect()
}
