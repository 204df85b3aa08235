//! A Piper voice's configuration: the `.onnx.json` file beside its model.

use std::collections::{BTreeMap, HashMap};

use antiphon_actors::talker::Voice;
use anyhow::{Result, ensure};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct VoiceConfig {
    pub audio: Audio,
    pub espeak: Espeak,
    pub inference: Inference,
    pub phoneme_id_map: HashMap<String, Vec<u32>>,
    phoneme_type: Option<String>,
    language: Option<Language>,
    speaker_id_map: Option<BTreeMap<String, usize>>,
}

#[derive(Deserialize)]
pub struct Audio {
    pub sample_rate: u32,
}

#[derive(Deserialize)]
pub struct Espeak {
    pub voice: String,
}

#[derive(Deserialize)]
pub struct Inference {
    pub noise_scale: f32,
    pub length_scale: f32,
    pub noise_w: f32,
}

#[derive(Deserialize)]
struct Language {
    code: Option<String>,
}

impl VoiceConfig {
    pub fn check(&self) -> Result<()> {
        let phonemes = self.phoneme_type.as_deref().unwrap_or("espeak");
        ensure!(
            phonemes.to_lowercase().ends_with("espeak"),
            "phoneme_type {phonemes:?} is not supported, only \"espeak\""
        );
        Ok(())
    }

    /// The voice of each speaker of the model called `model`. A speaker without a name goes by its number.
    pub fn voices(&self, model: &str, speakers: usize) -> Vec<Voice> {
        let code = self.language.as_ref().and_then(|language| language.code.as_ref());
        let language = code.unwrap_or(&self.espeak.voice).replace('_', "-");
        // The "john" of "en_US-john-medium".
        let dataset = match model.split('-').collect::<Vec<_>>()[..] {
            [_, dataset, _] => Some(dataset),
            _ => None,
        };
        let names: HashMap<_, _> =
            self.speaker_id_map.iter().flatten().map(|(name, &number)| (number, name)).collect();
        let voice = |number: usize| {
            let mut voice = Voice {
                name: model.to_owned(),
                nicknames: dataset.into_iter().map(str::to_owned).collect(),
                language: language.clone(),
            };
            if speakers > 1 {
                let speaker = names.get(&number).map_or_else(|| number.to_string(), |&name| name.clone());
                voice.name = format!("{model}:{speaker}");
                voice.nicknames.extend([model.to_owned(), speaker]);
            }
            voice
        };
        (0..speakers).map(voice).collect()
    }
}
