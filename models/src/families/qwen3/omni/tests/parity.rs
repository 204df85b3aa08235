//! Each part against transformers, and the mistakes that these tests must notice.

use antiphon_actors::encoder::{Embedding, EncoderProcessor};

use super::*;
use crate::loading::seeded;
use crate::nn::mrope::Positions;
use crate::registry::families::qwen3::codec::Prompt;
use crate::registry::families::qwen3::multimodal::{
    AudioWindow, Grid, ImagePatches, ImageProcessor, Preprocessing, image_grid,
};

/// How far `actual` is from a stored sample of a tensor.
#[track_caller]
fn apart(actual: &[f32], sample: &Value) -> f32 {
    let (shape, stride, values): (Vec<usize>, usize, Vec<f32>) =
        serde_json::from_value(serde_json::json!([sample["shape"], sample["stride"], sample["values"]]))
            .unwrap();
    assert_eq!(actual.len(), shape.iter().product::<usize>());
    furthest(actual.iter().step_by(stride), &values)
}

#[track_caller]
fn assert_seen(embedding: &Embedding, expected: &Value) {
    assert!(apart(&embedding.values, &expected["rows"]) < TOLERANCE);
    for (layer, sample) in expected["deepstack"].as_array().unwrap().iter().enumerate() {
        let rows: Vec<_> = embedding.deepstack.chunks(64).skip(layer).step_by(3).flatten().copied().collect();
        assert!(apart(&rows, sample) < TOLERANCE, "deepstack {layer}");
    }
}

#[test]
fn the_encoders_match_with_audio_and_an_image_in_one_step() {
    let mut model = usual_model(4);
    let files = [&EXPECTED.clips[0]["file"], &EXPECTED.image["file"], &EXPECTED.clips[1]["file"]];
    let items: Vec<_> =
        files.iter().flat_map(|file| model.encoders.1.preprocess(&read_raw(file)).unwrap()).collect();
    let embeddings = model.encoders.0.as_mut().unwrap().encode(&items.iter().collect::<Vec<_>>()).unwrap();
    assert_seen(&embeddings[1], &EXPECTED.image);
    for (clip, windows) in EXPECTED.clips.iter().zip([0..1, 2..4]) {
        let mel =
            items[windows.clone()].iter().flat_map(|item| &item.payload.get::<AudioWindow>().unwrap().mel);
        assert!(apart(&mel.copied().collect::<Vec<_>>(), &clip["mel"]) < 1e-3, "{}", clip["file"]);
        let rows: Vec<_> =
            embeddings[windows].iter().flat_map(|embedding| &embedding.values).copied().collect();
        assert!(apart(&rows, &clip["rows"]) < 1e-3, "{}", clip["file"]);
    }
}

#[test]
fn invariant_vision_attends_within_each_frame() {
    let (mut model, grid) = (usual_model(2), Grid { frames: 2, rows: 4, columns: 6, merge: 2 });
    let (Encoders { backend, vision, .. }, pixels) =
        (model.encoders.0.as_mut().unwrap(), seeded::tensor("pixels", &[48, 1536]).values(0..48 * 1536));
    assert_seen(&vision.encode(backend, &[grid], &pixels).unwrap()[0], &EXPECTED.two_frames);
}

#[test]
fn images_are_resized_as_the_processor_does() {
    let config: OmniConfig = reference("omni/config.json");
    for expected in &EXPECTED.resized {
        let (preprocessing, most): (Preprocessing, _) =
            (reference("omni/preprocessor_config.json"), expected["max_pixels"].as_u64().unwrap());
        let image_processor =
            ImageProcessor::new(&config.thinker_config.vision_config, preprocessing, most as usize).unwrap();
        let Raw::Image { width, height, rgb } = read_raw(&expected["file"]) else { unreachable!() };
        let item = image_processor.preprocess(width, height, &rgb).unwrap();
        let image: &ImagePatches = item.payload.get().unwrap();
        assert!(expected["width"] == 16 * image.grid.columns && expected["height"] == 16 * image.grid.rows);
        // The processor's weights are fixed-point, so a level may round the other way.
        let levels = apart(&image.values().collect::<Vec<_>>(), &expected["pixels"]) * 127.5;
        assert!(levels < 1.5, "{}: {levels} of 255 levels", expected["file"]);
    }
}

#[test]
fn every_case_matches_from_its_prompt_to_its_samples() {
    let mut model = usual_model(1);
    for case in &EXPECTED.cases {
        let mut prompt = model.prepare(case, 0);
        let is_pad = |token: u32| [1005, 1013].contains(&token);
        let same = |(&own, &theirs): (&u32, &u32)| own == theirs || is_media_row(own) && is_pad(theirs);
        assert!(
            prompt.tokens.len() == case.prompt.len() && prompt.tokens.iter().zip(&case.prompt).all(same),
            "{}",
            case.name
        );
        let positions = Positions::new(&prompt.media, image_grid);
        assert!(
            case.positions
                .iter()
                .flatten()
                .enumerate()
                .all(|(index, &position)| positions.at(index) == position)
        );
        case.logits.assert_matches(&model.prefill(&prompt, 0, 23), TOLERANCE);

        let prefill = model.open(case, &prompt, 0);
        let mut rows = Prompt::of(&prefill).unwrap().rows.iter().zip(case.talker_positions.iter().flatten());
        assert!(rows.all(|(row, position)| row.position == *position), "{}", case.name);
        for pair in case.reply.windows(2) {
            prompt.tokens.push(pair[0]);
            let last = prompt.tokens.len() - 1;
            assert_eq!(
                model.thinker.0.step(&[prompt.run(last..last + 1)]).unwrap()[0].map(|token| token.id),
                Some(pair[1]),
                "{}",
                case.name
            );
        }
        case.assert_spoken(&model.speak(&[(case, prefill)])[0]);
    }
    assert!(EXPECTED.cases.iter().any(|case| case.ends_itself));
}

#[test]
fn a_cached_prefix_keeps_the_hidden_states_that_the_talker_needs() {
    let (mut model, case) = (usual_model(1), case("second_turn"));
    let prompt = model.prepare(case, 0);
    // The first turn, with its recording, is in the cache. Another caller's steps come between.
    model.thinker.0.step(&[prompt.run(0..32)]).unwrap();
    let other = model.prepare(super::case("audio_and_image"), 1);
    model.prefill(&other, 0, 300);
    case.logits.assert_matches(&model.prefill(&prompt, 32, 300), TOLERANCE);
    let prefill = model.open(case, &prompt, 0);
    case.assert_spoken(&model.speak(&[(case, prefill)])[0]);
}

#[test]
fn a_window_keeps_its_fingerprint_unless_later_audio_changes_its_spectrogram() {
    let model = usual_model(1);
    let Raw::Audio(long) = read_raw(&"long.wav".into()) else { unreachable!() };
    let first_window =
        |samples: Vec<f32>| model.encoders.1.preprocess(&Raw::Audio(samples)).unwrap()[0].fingerprint;
    assert_eq!(first_window(long[..8 * 16_000 + 400].to_vec()), first_window(long.clone()));
    // A louder sound raises the floor of the whole clip.
    let shout = (0..4000).map(|index| 30.0 * (index as f32 * 0.2).sin());
    assert_ne!(first_window(long.iter().copied().chain(shout).collect()), first_window(long));
}

#[test]
fn the_logits_notice_a_missing_deepstack() {
    let (mut model, case) = (usual_model(1), case("image"));
    let prompt = model.render(case, 0);
    let item = &prompt.media[0].item;
    item.set_embedding(Embedding {
        deepstack: Vec::new(),
        ..model.encoders.0.as_mut().unwrap().encode(&[item]).unwrap().remove(0)
    });
    assert!(case.logits.furthest_from(&model.prefill(&prompt, 0, 300)) > 100.0 * TOLERANCE);
}

#[test]
fn the_logits_notice_missing_attention_windows() {
    let mut model = small_model("max_batch = 1", |config| {
        config["thinker_config"]["audio_config"]["n_window_infer"] = 1600.into()
    });
    let (case, prompt) = (case("long_audio"), model.prepare(case("long_audio"), 0));
    assert!(case.logits.furthest_from(&model.prefill(&prompt, 0, 64)) > 100.0 * TOLERANCE);
}

#[test]
fn the_codes_notice_the_wrong_hidden_layer() {
    let mut model = small_model("max_batch = 1", |config| {
        config["talker_config"]["accept_hidden_layer"] = 5.into();
        config["thinker_config"]["text_config"]["num_hidden_layers"] = 6.into();
    });
    // TextInput reaches the talker as tokens, so only the other case may change.
    for (case, is_same) in [(case("text"), true), (case("short_audio"), false)] {
        let prompt = model.prepare(case, 0);
        model.prefill(&prompt, 0, 64);
        let prefill = model.open(case, &prompt, 0);
        assert_eq!(model.speak(&[(case, prefill)])[0].0 == case.codes.concat(), is_same, "{}", case.name);
    }
}
