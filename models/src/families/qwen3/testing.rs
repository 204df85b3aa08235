//! What the tests of Qwen3-ASR, Qwen3-TTS and Qwen3-VL share, and the test of the profile that loads them together.
//! Their parity through the routes is tested in tests/server/qwen3.

use std::path::Path;
use std::rc::Rc;

use antiphon_config::Config;
use antiphon_kernels::planner::Planner;
use antiphon_kernels::{Backend, Bytes, Precision};
use serde::Deserialize;
use tempfile::TempDir;

use super::{Qwen3Asr, Qwen3Tts};
use crate::budget::budget;
use crate::family::{Family, LoadRequest, LoadedStages};
use crate::loading::pretrained::Pretrained;
use crate::testing::{assert_requested_exactly, published, recording_tensors, reference_path, seeded_model};

/// A small model with seeded weights, and Qwen3-Omni's tokenizer.
pub fn small(model: &str) -> (Pretrained, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let shared = ["vocab.json", "merges.txt", "tokenizer_config.json"].map(|file| ("omni".into(), file));
    for (home, file) in shared.into_iter().chain([(format!("qwen3/{model}"), "config.json")]) {
        std::fs::copy(reference_path(&home).join(file), folder.path().join(file)).unwrap();
    }
    let codec = reference_path(&format!("qwen3/{model}/speech_tokenizer/config.json"));
    if codec.exists() {
        std::fs::create_dir(folder.path().join("speech_tokenizer")).unwrap();
        std::fs::copy(codec, folder.path().join("speech_tokenizer/config.json")).unwrap();
    }
    (seeded_model(folder.path()), folder)
}

/// Part of a sound that a reference made.
#[derive(Deserialize)]
pub struct Waveform {
    pub length: usize,
    first: Vec<f32>,
    last: Vec<f32>,
    every_211th: Vec<f32>,
}

impl Waveform {
    pub fn assert_matches(&self, samples: &[f32], tolerance: f32, name: &str) {
        assert_eq!(samples.len(), self.length, "{name}");
        let apart = [
            furthest(samples, &self.first),
            furthest(&samples[self.length - 32..], &self.last),
            furthest(samples.iter().step_by(211), &self.every_211th),
        ];
        assert!(apart.iter().all(|&apart| apart < tolerance), "{name}: samples are {apart:?} apart");
    }
}

pub fn furthest<'a>(actual: impl IntoIterator<Item = &'a f32>, expected: &[f32]) -> f32 {
    let apart: Vec<_> = actual.into_iter().zip(expected).map(|(a, e)| (a - e).abs()).collect();
    assert!(!apart.is_empty() && apart.len() == expected.len());
    apart.into_iter().max_by(f32::total_cmp).unwrap()
}

/// The codec's encoder, and whatever a model that clones has no use for either.
fn is_unneeded(name: &str) -> bool {
    name.starts_with("encoder.") || is_unneeded_for_cloning(name)
}

/// Each quantiser's projection for the other direction, the encoder's codebooks past a frame's 16 and its flags from
/// training, and the copy of a tied head.
fn is_unneeded_for_cloning(name: &str) -> bool {
    let acoustic = name.strip_prefix("encoder.quantizer.acoustic_residual_vector_quantizer.layers.");
    let codebook = acoustic.and_then(|rest| rest.split('.').next()?.parse::<usize>().ok());
    codebook.is_some_and(|index| index >= 15)
        || name.ends_with(".codebook.initialized")
        || (name.starts_with("encoder.quantizer.") && name.ends_with(".output_proj.weight"))
        || (name.starts_with("decoder.quantizer.") && name.ends_with(".input_proj.weight"))
        || name == "thinker.lm_head.weight"
}

/// Loads a folder's configs under the `qwen3` profile, on a backend that only counts. Checks the tensors that were
/// requested against the folder's lists, and returns the memory that the model would take.
pub fn plan<F: Family>(folder: &Path) -> Bytes {
    let (backend, model) = (&Rc::new(Planner::new(Precision::Bf16, 80 << 30, 0)), &recording_tensors(folder));
    let (config, stage) = (&Config::layered("qwen3", "").unwrap(), F::SPEC.stages[0].0);
    let (budget, text_embedding) = (&budget(&**backend, config), &Default::default());
    let mut loaded = LoadedStages::default();
    F::load(&LoadRequest { backend, stage, model, config, budget, text_embedding }, &mut loaded).unwrap();
    let clones = loaded.processors.talker.is_some_and(|talker| talker.cloner().is_some());
    let vocoder = Some(folder.join("speech_tokenizer")).filter(|vocoder| vocoder.exists());
    let lists: Vec<_> = [folder.to_owned()].into_iter().chain(vocoder).collect();
    assert!(
        assert_requested_exactly(&lists, if clones { is_unneeded_for_cloning } else { is_unneeded }) > 50
    );
    let memory = backend.memory_info().unwrap().unwrap();
    Bytes(memory.total - memory.free)
}

#[test]
#[ignore = "needs QWEN3_CHECKPOINTS, a folder of the published configs and tensor lists"]
fn the_published_models_are_asked_for_exactly_and_the_profile_fits_24_gb() {
    let [_, [asr, tts]] = ["0.6B", "1.7B"].map(|size| {
        let asr = plan::<Qwen3Asr>(&published(&format!("Qwen3-ASR-{size}")));
        let tts = plan::<Qwen3Tts>(&published(&format!("Qwen3-TTS-12Hz-{size}-CustomVoice")));
        let base = plan::<Qwen3Tts>(&published(&format!("Qwen3-TTS-12Hz-{size}-Base")));
        println!("ASR-{size}: {asr}\nTTS-12Hz-{size}-CustomVoice: {tts}\nTTS-12Hz-{size}-Base: {base}");
        [asr, tts]
    });
    // Qwen3-4B has 4.02 billion weights and caches 144 KiB a token. The card itself and its headroom take 2 GB.
    let thinker = 2 * 4_022_468_096 + 8192 * (144 << 10);
    assert!(asr.0 + tts.0 + thinker + 2_000_000_000 < 24_000_000_000);
}
