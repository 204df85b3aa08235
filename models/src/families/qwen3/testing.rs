//! What the tests of Qwen3-ASR, Qwen3-TTS and Qwen3-VL share, and the test of the profile that loads them together.
//! Their parity through the routes is tested in tests/server/qwen3.

use std::path::Path;
use std::rc::Rc;

use antiphon_config::Config;
use antiphon_kernels::planner::Planner;
use antiphon_kernels::{Backend, Bytes, Precision};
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
    (seeded_model(folder.path()), folder)
}

/// The codec's encoder, with its two input projections, and the copy of a tied head.
fn is_unneeded(name: &str) -> bool {
    name.starts_with("encoder.")
        || (name.starts_with("decoder.quantizer.") && name.ends_with(".input_proj.weight"))
        || name == "thinker.lm_head.weight"
}

/// Loads a folder's configs under the `qwen3` profile, on a backend that only counts. Checks the tensors that were
/// requested against the folder's lists, and returns the memory that the model would take.
pub fn plan<F: Family>(folder: &Path) -> Bytes {
    let (backend, model) = (&Rc::new(Planner::new(Precision::Bf16, 80 << 30, 0)), &recording_tensors(folder));
    let (config, stage) = (&Config::layered("qwen3", "").unwrap(), F::SPEC.stages[0].0);
    let (budget, text_embedding) = (&budget(&**backend, config), &Default::default());
    F::load(
        &LoadRequest { backend, stage, model, config, budget, text_embedding },
        &mut LoadedStages::default(),
    )
    .unwrap();
    let vocoder = Some(folder.join("speech_tokenizer")).filter(|vocoder| vocoder.exists());
    let lists: Vec<_> = [folder.to_owned()].into_iter().chain(vocoder).collect();
    assert!(assert_requested_exactly(&lists, is_unneeded) > 50);
    let memory = backend.memory_info().unwrap().unwrap();
    Bytes(memory.total - memory.free)
}

#[test]
#[ignore = "needs QWEN3_CHECKPOINTS, a folder of the published configs and tensor lists"]
fn the_published_models_are_asked_for_exactly_and_the_profile_fits_24_gb() {
    let [_, [asr, tts]] = ["0.6B", "1.7B"].map(|size| {
        let asr = plan::<Qwen3Asr>(&published(&format!("Qwen3-ASR-{size}")));
        let tts = plan::<Qwen3Tts>(&published(&format!("Qwen3-TTS-12Hz-{size}-CustomVoice")));
        println!("ASR-{size}: {asr}\nTTS-12Hz-{size}-CustomVoice: {tts}");
        [asr, tts]
    });
    // Qwen3-4B has 4.02 billion weights and caches 144 KiB a token. The card itself and its headroom take 2 GB.
    let thinker = 2 * 4_022_468_096 + 8192 * (144 << 10);
    assert!(asr.0 + tts.0 + thinker + 2_000_000_000 < 24_000_000_000);
}
