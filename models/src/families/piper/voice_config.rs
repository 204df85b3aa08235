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
    default_speaker_id: Option<usize>,
    /// Runs of phonemes that the voice takes as one, such as a diphthong's.
    vowel_clusters: Option<Vec<Vec<String>>>,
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
        if self.espeak.voice.split('-').next() == Some("ar") {
            tracing::warn!(
                "this voice needs Arabic with its vowel marks, and will misread words that lack them"
            );
        }
        Ok(())
    }

    /// The keys into `phoneme_id_map`: each the longest vowel cluster at its place, or else one character.
    pub fn symbols<'a>(&self, mut phonemes: &'a str) -> impl Iterator<Item = &'a str> + use<'a> {
        let clusters: Vec<String> =
            self.vowel_clusters.iter().flatten().map(|cluster| cluster.concat()).collect();
        std::iter::from_fn(move || {
            let matching = clusters.iter().filter(|cluster| phonemes.starts_with(*cluster)).map(String::len);
            let symbol;
            (symbol, phonemes) =
                phonemes.split_at(matching.fold(phonemes.chars().next()?.len_utf8(), usize::max));
            Some(symbol)
        })
    }

    /// The number and the voice of each speaker of the model called `model`, the default speaker first. A speaker
    /// without a name goes by its number.
    pub fn voices(&self, model: &str, speakers: usize) -> Vec<(usize, Voice)> {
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
            (number, voice)
        };
        let mut voices: Vec<_> = (0..speakers).map(voice).collect();
        voices.sort_by_key(|(number, _)| Some(*number) != self.default_speaker_id);
        voices
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn vowel_clusters_and_the_default_speaker_are_followed() {
        let config = VoiceConfig::deserialize(json!({
            "audio": {"sample_rate": 22050},
            "espeak": {"voice": "en"},
            "inference": {"noise_scale": 1, "length_scale": 1, "noise_w": 1},
            "phoneme_id_map": {},
            "vowel_clusters": [["a", "ɪ"], ["a", "ɪ", "ə"], []],
            "default_speaker_id": 2,
        }))
        .unwrap();
        assert_eq!(Vec::from_iter(config.symbols("maɪ faɪəa")), ["m", "aɪ", " ", "f", "aɪə", "a"]);
        let voices = config.voices("x", 3).into_iter().map(|(number, voice)| (number, voice.name));
        assert_eq!(Vec::from_iter(voices), [(2, "x:2".into()), (0, "x:0".into()), (1, "x:1".into())]);
    }
}
