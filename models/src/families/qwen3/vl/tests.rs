//! Qwen3-VL's loader and logits. Its replies are compared with the reference through the routes, in
//! tests/server/qwen3.

use std::sync::Arc;

use antiphon_actors::encoder::{EncoderModel, Media, Raw};
use antiphon_actors::thinker::{
    Message, Part, PlacedItem, Role, Sampling, SamplingInput, ScheduledSequence, ThinkerModel,
    ThinkerProcessor, Tools, is_media_row,
};
use antiphon_config::Config;
use antiphon_kernels::Precision;
use serde_json::Value;

use super::{Qwen3Vl, VlModel, load};
use crate::registry::families::qwen3::testing::{plan, small};
use crate::testing::{Logits, padded_cpu, reference, reference_path};

#[test]
fn the_logits_after_an_oblong_image_match() {
    let ((pretrained, _folder), settings) = (small("vl"), Config::layered("qwen3", "").unwrap());
    let VlModel { encoders, mut thinker } =
        load(&padded_cpu(Precision::F32), &pretrained, &settings).unwrap();
    let case = reference::<Value>("qwen3/vl/expected.json")["cases"][0].take();
    let image =
        antiphon_image::decode(&std::fs::read(reference_path("omni/image.png")).unwrap(), u64::MAX).unwrap();
    assert!(matches!(image, Raw::Image { width, height, .. } if width != height));
    let media = Media::new(image);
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
    expected.assert_matches(&thinker.0.decoder.logits(1), 5e-5);
}

#[test]
fn the_loader_asks_for_exactly_the_small_checkpoints_tensors() {
    plan::<Qwen3Vl>(&reference_path("qwen3/vl"));
}
