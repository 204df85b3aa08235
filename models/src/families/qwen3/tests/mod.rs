//! What the routes cannot show. Parity through them is in tests/server/qwen3.

mod asr;
mod plan;

use std::sync::Arc;

use antiphon_actors::encoder::{EncoderModel, Media, Raw};
use antiphon_actors::thinker::{
    Message, Part, PlacedItem, Role, Sampling, SamplingInput, ScheduledSequence, ThinkerModel,
    ThinkerProcessor, Tools, is_media_row,
};
use antiphon_kernels::Precision;
use serde_json::Value;
use tempfile::TempDir;

use super::vl::{self, Vl};
use crate::loading::source::Source;
use crate::testing::{Logits, padded_cpu, reference, reference_path};
use antiphon_config::Config;

/// A small model with seeded weights, and Qwen3-Omni's tokenizer.
fn small(model: &str) -> (Source, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let shared = ["vocab.json", "merges.txt", "tokenizer_config.json"].map(|file| ("omni".into(), file));
    for (home, file) in shared.into_iter().chain([(format!("qwen3/{model}"), "config.json")]) {
        std::fs::copy(reference_path(&home).join(file), folder.path().join(file)).unwrap();
    }
    (Source::Folder(folder.path().into()).with_random_weights(), folder)
}

#[test]
fn the_logits_after_an_oblong_picture_match() {
    let ((source, _folder), settings) = (small("vl"), Config::layered("qwen3", "").unwrap());
    let Vl { encoders, mut thinker } = vl::load(&padded_cpu(Precision::F32), &source, &settings).unwrap();
    let case = reference::<Value>("qwen3/vl/expected.json")["cases"][0].take();
    let picture =
        antiphon_image::decode(&std::fs::read(reference_path("omni/image.png")).unwrap(), u64::MAX).unwrap();
    assert!(matches!(picture, Raw::Image { width, height, .. } if width != height));
    let media = Media::new(picture);
    media.preprocess(&encoders.1).unwrap();
    let item = Arc::clone(&media.items()[0]);
    item.set_embedding(encoders.0.unwrap().encode(&[&item]).unwrap().remove(0));

    let parts = vec![Part::Media(media), Part::Text(case["question"].as_str().unwrap().into())];
    let tokens = thinker.1.encode(&[Message { role: Role::User, parts }], &Tools::default()).unwrap();
    let start = tokens.iter().position(|&token| is_media_row(token)).unwrap();
    let choice = Some(SamplingInput {
        sampling: Sampling::default(),
        uniform: 0.0,
        penalties: Vec::new(),
        allowed: None,
    });
    let run = ScheduledSequence {
        tokens,
        start: 0,
        pages: vec![1, 2, 3],
        media: [PlacedItem { start, item }].into(),
        choice,
    };
    thinker.0.step(&[run]).unwrap();
    let expected: Logits = serde_json::from_value(case["logits"].clone()).unwrap();
    expected.assert_matches(&thinker.0.0.logits(1), 5e-5);
}
