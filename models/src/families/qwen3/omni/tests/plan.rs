//! What loading asks for and what it would cost, on a backend that only counts.

use std::path::Path;

use antiphon_kernels::planner::Planner;
use antiphon_kernels::{Backend, Bytes, PAGE_TOKENS};

use super::*;
use crate::registry::families::qwen3::codec::Chunk;
use crate::testing::{assert_requested_exactly, published, recording_tensors};

const GIB: usize = 1 << 30;

/// Loads the `qwen3-omni` profile from a folder's configs, and checks what it asked for against tensors.tsv.
/// A card sold as 80 GB has at least 78 GiB. Its context, cuBLAS and the backend's own buffers take under one.
fn plan(folder: &Path) -> (Rc<Planner>, OmniModel<Planner>, usize) {
    let (planner, pretrained) =
        (Rc::new(Planner::new(Precision::Bf16, 78 * GIB, GIB)), recording_tensors(folder));
    let model = load(&planner, &pretrained, &Config::layered("qwen3-omni", "").unwrap()).unwrap();
    (planner, model, assert_requested_exactly(&[folder.into()], |_| false))
}

#[test]
fn the_loader_asks_for_exactly_the_small_checkpoints_tensors() {
    assert!(plan(&reference_path("omni")).2 > 500);
}

#[test]
#[ignore = "needs QWEN3_CHECKPOINTS, a folder of the published configs and tensor lists"]
fn the_published_model_is_asked_for_exactly_and_fits_one_card() {
    let (planner, mut model, tensors) = plan(&published("Qwen3-Omni-30B-A3B-Instruct"));
    let (cached, memory) =
        (model.thinker.1.limits.pages as usize * PAGE_TOKENS, planner.memory_info().unwrap().unwrap());
    println!(
        "{tensors} tensors; a cache of {cached} tokens; {} free of {}",
        Bytes(memory.free),
        Bytes(memory.total)
    );
    assert_eq!(tensors, 28_010);
    assert!(cached >= 32 * 1800);

    let (codec, processor) = model.talker.as_mut().unwrap();
    let prefill = Arc::new(processor.open(None, &VoiceSettings::default()).unwrap());
    let report = |what: &str, callers: usize| {
        let cost = planner.take_cost();
        println!("{what}, {callers} callers: {} launches, {}", cost.launches, Bytes(cost.weight_bytes));
        cost.launches
    };
    planner.take_cost();
    for callers in [1, 32] {
        let prompt = Prompt { tokens: vec![0], media: Arc::new([]), pages: vec![1] };
        model.thinker.0.step(&(0..callers).map(|_| prompt.run(0..1)).collect::<Vec<_>>()).unwrap();
        report("a token", callers);
        let chunk = |slot| DecodeChunk {
            slot,
            prefill: Arc::clone(&prefill),
            first_frame: 0,
            text: vec![TextInput::Pad],
            temperature: Some(0.0),
            seed: 0,
        };
        let (replays, codes) = (
            planner.stats().replays.get(),
            codec.sample_codes(&(0..callers).map(chunk).collect::<Vec<_>>(), &|| false).unwrap(),
        );
        assert_eq!(planner.stats().replays.get(), replays + 1);
        // Unfused, it would take 999.
        assert!(report("a frame", callers) <= 699);
        let chunks: Vec<_> =
            codes.iter().enumerate().map(|(slot, codes)| Chunk { slot, first_frame: 0, codes }).collect();
        codec.vocoder.render(&planner.exact().unwrap(), &chunks).unwrap();
        report("the vocoder", callers);
    }
    let prompt = Prompt { tokens: vec![0; 64], media: Arc::new([]), pages: vec![1; 4] };
    model.thinker.0.step(&[prompt.run(0..64)]).unwrap();
    report("a prompt of 64 tokens", 1);
    let items = antiphon_actors::encoder::EncoderProcessor::preprocess(
        &model.encoders.1,
        &Raw::Audio(vec![0.0; 48_000]),
    )
    .unwrap();
    model.encoders.0.as_mut().unwrap().encode(&[&items[0]]).unwrap();
    report("encoding 3 s", 1);
    codec
        .prefill(&[PrefillChunk { slot: 0, prefill: Arc::clone(&prefill), rows: 0..prefill.keys.len() }])
        .unwrap();
    report("the talker's prefill", 1);
}
