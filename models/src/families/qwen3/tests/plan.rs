//! What loading asks for and what it would cost, on a backend that only counts.

use std::path::Path;
use std::rc::Rc;

use antiphon_kernels::planner::Planner;
use antiphon_kernels::{Backend, Bytes};

use crate::families::qwen3::{asr, tts, vl};
use crate::testing::{assert_asked_for_all, noting_tensors, published, reference_path};
use antiphon_config::Config;

/// The codec's encoder, with its two ways into the codebooks, and the copy of a tied head.
fn is_unneeded(name: &str) -> bool {
    name.starts_with("encoder.")
        || (name.starts_with("decoder.quantizer.") && name.ends_with(".input_proj.weight"))
        || name == "thinker.lm_head.weight"
}

/// Checks what the `qwen3` profile asks of a folder against its tensor lists, and returns the memory that it takes.
fn plan(folder: &Path) -> Bytes {
    let (planner, source) = (Rc::new(Planner::new(80 << 30, 0)), noting_tensors(folder));
    let (settings, mut lists) = (Config::layered("qwen3", "").unwrap(), vec![folder.to_owned()]);
    match &*crate::family(&source).unwrap() {
        asr::FAMILY => drop(asr::load(&planner, &source, &settings).unwrap()),
        vl::FAMILY => drop(vl::load(&planner, &source, &settings).unwrap()),
        _ => {
            tts::load(&planner, &source, &settings).unwrap();
            lists.push(folder.join("speech_tokenizer"));
        }
    }
    assert!(assert_asked_for_all(&lists, is_unneeded) > 50);
    let room = planner.memory_info().unwrap().unwrap();
    Bytes(room.total - room.free)
}

#[test]
fn the_loaders_ask_for_exactly_the_small_checkpoints_tensors() {
    for model in ["asr", "tts", "vl"] {
        plan(&reference_path("qwen3").join(model));
    }
}

#[test]
#[ignore = "needs QWEN3_CHECKPOINTS, a folder of the published configs and tensor lists"]
fn the_published_models_are_asked_for_exactly_and_the_profile_fits_24_gb() {
    let models = ["ASR-0.6B", "TTS-12Hz-0.6B-CustomVoice", "ASR-1.7B", "TTS-12Hz-1.7B-CustomVoice"];
    let memory = models.map(|model| plan(&published(&format!("Qwen3-{model}"))));
    models.iter().zip(memory).for_each(|(model, memory)| println!("{model}: {memory}"));
    // Qwen3-4B has 4.02 billion weights and caches 144 KiB a token. The card itself and its headroom take 2 GB.
    let thinker = 2 * 4_022_468_096 + 8192 * (144 << 10);
    assert!(memory[2].0 + memory[3].0 + thinker + 2_000_000_000 < 24_000_000_000);
}
