//! Kokoro's processor: from a phrase to its phoneme ids and its style.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use antiphon_actors::talker::{
    self, PhraseLimits, PhraseProcessor, PreparedPhrase, Speaker, Voice, VoiceId, VoiceSettings,
};
use antiphon_actors::{Failure, Payload};
use antiphon_config::TalkerConfig;
use antiphon_kernels::DeviceKind;
use antiphon_text::{EnglishPhonemizer, Phraser, Pronunciations};
use anyhow::{Result, ensure};
use serde::Deserialize;

use super::family::TOKENIZER;
use super::renderer::PhraseState;
use super::silence::Trim;
use super::voices::{self, VoiceFile};
use super::{FRAME_SAMPLES, MAX_TOKENS, SAMPLE_RATE, Utterance, VOCABULARY};
use crate::loading::source::Source;
use crate::reading::{Reader, pronunciations};

/// The id at both ends of a phrase.
const BOUNDARY: u32 = 0;
/// In letters, at the voice's own pace: about 10 s.
const LONGEST_PHRASE: usize = 150;
/// For the estimate of a phrase's length.
const FRAMES_PER_TOKEN: f32 = 2.4;

#[derive(Deserialize)]
struct TokenizerFile {
    model: TokenizerModel,
}

#[derive(Deserialize)]
struct TokenizerModel {
    vocab: HashMap<char, u32>,
}

pub struct Processor {
    ids: HashMap<char, u32>,
    voices: Vec<Voice>,
    files: Vec<VoiceFile>,
    pronunciations: Pronunciations,
    limits: PhraseLimits,
    /// In letters, at the voice's own pace.
    first_phrase: usize,
}

impl Processor {
    pub fn load(
        source: &Source,
        config: &TalkerConfig,
        max_batch: usize,
        device: DeviceKind,
    ) -> Result<Self> {
        let mut ids = source.json::<TokenizerFile>(TOKENIZER)?.model.vocab;
        ensure!(
            ids.values().all(|&id| (id as usize) < VOCABULARY),
            "{TOKENIZER} has ids that Kokoro-82M lacks"
        );
        ids.retain(|_, id| *id != BOUNDARY);
        let mut files: Vec<VoiceFile> = Vec::new();
        for path in voices::files(source, &config.voices)? {
            let file = VoiceFile::read(&path)?;
            let name = &file.voice.name;
            let is_new = files.iter().all(|old| !old.voice.name.eq_ignore_ascii_case(name));
            ensure!(is_new, "talker.voices has two voices called {name}");
            files.push(file);
        }
        // Two cores render about five times faster than speech, and a GPU far faster.
        let (first_phrase, head_start) = match device {
            DeviceKind::Cpu { .. } => (32, Duration::from_millis(2500)),
            DeviceKind::Gpu => (LONGEST_PHRASE, Duration::from_millis(250)),
        };
        let (sample_rate, frame_samples, step_frames) = (SAMPLE_RATE, FRAME_SAMPLES, usize::MAX);
        Ok(Self {
            ids,
            voices: files.iter().map(|file| file.voice.clone()).collect(),
            files,
            pronunciations: pronunciations(config)?,
            limits: PhraseLimits { max_batch, sample_rate, frame_samples, step_frames, head_start },
            first_phrase,
        })
    }

    /// The ids, with the mark at each end, and how many there are up to each word's last sound.
    pub(super) fn tokenize(&self, spoken: &str, voice: VoiceId) -> (Vec<u32>, Vec<usize>) {
        let phonemizer = EnglishPhonemizer::new(self.files[voice.0].accent);
        let (mut ids, mut word_ends, mut end) = (vec![BOUNDARY], Vec::new(), 0);
        for word in phonemizer.words(spoken) {
            let space = (ids.len() > 1 && !word.phonemes.is_empty()).then_some(' ');
            for symbol in space.into_iter().chain(word.phonemes.chars()) {
                let Some(&id) = self.ids.get(&symbol).filter(|_| ids.len() + 1 < MAX_TOKENS) else {
                    continue;
                };
                ids.push(id);
                if symbol.is_alphabetic() {
                    end = ids.len();
                }
            }
            word_ends.push(end);
        }
        if ids.len() + 1 == MAX_TOKENS {
            tracing::warn!(
                "a phrase reached Kokoro's limit of {} phonemes, and any more were left out",
                MAX_TOKENS - 2
            );
        }
        ids.push(BOUNDARY);
        (ids, word_ends)
    }
}

impl PhraseProcessor for Processor {
    fn voices(&self) -> &[Voice] {
        &self.voices
    }

    fn blends(&self) -> bool {
        true
    }

    fn limits(&self, _: VoiceId) -> PhraseLimits {
        self.limits
    }

    fn phraser(&self, settings: &VoiceSettings) -> Box<dyn talker::Phraser> {
        let language = self.voices[settings.voice.id().0].language.to_lowercase();
        // The work goes by a phrase's duration.
        let [first, longest] = [self.first_phrase, LONGEST_PHRASE]
            .map(|letters| (letters as f32 * settings.speed.min(1.0)) as usize);
        Box::new(Reader(Phraser::new(&language, self.pronunciations.clone()).growing(first..=longest)))
    }

    fn prepare(&self, spoken: &str, settings: &VoiceSettings, _: u64) -> Result<PreparedPhrase, Failure> {
        let VoiceSettings { voice, speed, .. } = settings;
        let (ids, word_ends) = self.tokenize(spoken, voice.id());
        let whole = [(voice.id(), 1.0)];
        let parts = if let Speaker::Blend(parts) = voice { &**parts } else { &whole };
        let style =
            voices::style(parts.iter().map(|&(id, weight)| (&self.files[id.0], weight)), ids.len() - 2);

        let has_sound = word_ends.last().is_some_and(|&end| end > 0);
        let frames =
            if has_sound { (ids.len() as f32 * FRAMES_PER_TOKEN / speed).ceil() as usize } else { 0 };
        let trim = Trim::new(spoken, *speed, word_ends);
        let state = PhraseState::new(Utterance { ids, style, speed: *speed }, trim);
        Ok(PreparedPhrase { frames, payload: Payload::new(Arc::new(state)) })
    }
}
