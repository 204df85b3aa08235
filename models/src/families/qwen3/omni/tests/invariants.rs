//! Crashes that shipped in other servers for this model.

use antiphon_kernels::Backend;

use super::*;
use crate::testing::cpu;

#[test]
fn invariant_a_clips_rows_do_not_depend_on_its_batch_mates() {
    use antiphon_actors::encoder::EncoderProcessor;
    let mut model = usual_model(8);
    let Raw::Audio(long) = read_raw(&"long.wav".into()) else { unreachable!() };
    let cut = |samples: usize| {
        model.encoders.1.preprocess(&Raw::Audio(long[..samples].to_vec())).unwrap().remove(0)
    };
    let items = [0, 1, 1700, 15_999, 16_000, 16_160, 50_000, 128_000].map(cut);
    let together = model.encoders.0.as_mut().unwrap().encode(&items.each_ref()).unwrap();
    assert_eq!(items.each_ref().map(|item| item.rows), [1, 1, 2, 13, 13, 14, 41, 104]);
    for (item, together) in items.iter().zip(together) {
        assert!(
            together.values.len() == item.rows * 64 && together.values.iter().all(|value| value.is_finite())
        );
        assert!(
            model.encoders.0.as_mut().unwrap().encode(&[item]).unwrap() == [together],
            "{} rows",
            item.rows
        );
    }
}

#[test]
fn invariant_the_talker_and_its_predictor_work_at_limits_of_one_two_and_three() {
    let cases = ["long_speech", "ends_itself", "audio_and_image"].map(case);
    for max_batch in 1..=3 {
        let mut model = usual_model(max_batch);
        let captures = model.encoders.0.as_ref().unwrap().backend.stats().captures.get();
        let open = |(slot, &case): (usize, &&'static Case)| {
            let prompt = model.prepare(case, 0);
            model.prefill(&prompt, 0, 300);
            (case, model.open(case, &prompt, slot))
        };
        // They end at different frames, so the batch shrinks.
        let opened: Vec<_> = cases[..max_batch].iter().enumerate().map(open).collect();
        cases.iter().zip(model.speak(&opened)).for_each(|(case, spoken)| case.assert_spoken(&spoken));
        assert_eq!(model.encoders.0.as_ref().unwrap().backend.stats().captures.get(), captures);
    }
}

#[test]
fn invariant_an_image_in_a_padded_or_split_prefill_gives_the_unpadded_result() {
    let (case, settings) =
        (case("long_prompt"), Config::layered("qwen3-omni", "[thinker]\nprefill_chunk = 300").unwrap());
    let pretrained = seeded_model(&reference_path("omni"));
    let mut unpadded = load(&cpu(Precision::F32), &pretrained, &settings).unwrap();
    let prompt = unpadded.prepare(case, 0);
    let expected = unpadded.prefill(&prompt, 0, 276);
    case.logits.assert_matches(&expected, TOLERANCE);
    assert_eq!((prompt.tokens.len(), prompt.media[0].start), (276, 249));

    let mut padded = usual_model(2);
    // Whole in a bucket of 302; cut inside the image; and one row at a time, in the buckets for decoding.
    for chunk in [276, 256, 63, 1] {
        assert!(padded.prefill(&prompt, 0, chunk) == expected, "chunks of {chunk}");
    }
    assert!(padded.encoders.0.as_ref().unwrap().backend.stats().padded_rows.get() > 0);
}

#[test]
fn invariant_text_after_an_image_sees_no_stale_deepstack() {
    let (mut model, text) = (usual_model(2), case("text"));
    let (prompt, image) = (model.prepare(text, 0), model.prepare(case("image"), 1));
    // The image's rows lie where the text's will, in the same bucket.
    let before = model.prefill(&prompt, 0, 300);
    model.thinker.0.step(&[image.run(0..30)]).unwrap();
    assert!(model.prefill(&prompt, 0, 300) == before);
    text.logits.assert_matches(&before, TOLERANCE);

    model.thinker.0.step(&[prompt.run(0..prompt.tokens.len()), image.run(0..image.tokens.len())]).unwrap();
    let together = model.thinker.0.llm.decoder.logits(2);
    assert!(together[..1024] == before);
    case("image").logits.assert_matches(&together[1024..], TOLERANCE);
}

#[test]
fn streamed_audio_is_the_audio_of_one_pass() {
    use crate::registry::families::qwen3::codec::{Chunk, Vocoder};
    let (backend, config): (_, OmniConfig) = (cpu(Precision::F32), reference("omni/config.json"));
    let pretrained = seeded_model(&reference_path("omni"));
    let (checkpoint, codes) = (
        Checkpoint::open(&*backend, &pretrained.source).unwrap(),
        case("long_speech").codes.concat().repeat(2),
    );
    let render = |chunk_frames: usize| {
        let limits = usual_model(1).talker.unwrap().1.limits();
        let limits =
            antiphon_actors::talker::CodecLimits { chunk_frames, step_frames: chunk_frames, ..limits };
        let mut vocoder =
            Vocoder::load(&checkpoint, "code2wav", config.code2wav_config.as_ref().unwrap(), limits).unwrap();
        let chunk = |(codes, first_frame)| {
            vocoder.render(&backend, &[Chunk { slot: 1, first_frame, codes }]).unwrap().remove(0)
        };
        codes.chunks(16 * chunk_frames).zip((0..).step_by(chunk_frames)).flat_map(chunk).collect::<Vec<_>>()
    };
    let whole = render(170);
    assert_eq!(whole.len(), 170 * 1920 - 555);
    for frames in [1, 4, 23] {
        assert!(furthest(&render(frames), &whole) < 1e-5, "chunks of {frames}");
    }
}

#[test]
fn a_step_that_yields_gives_one_frame_and_the_stream_goes_on_as_it_would_have() {
    let mut model = usual_model(2);
    let (codec, processor) = model.talker.as_mut().unwrap();
    let prefill = Arc::new(processor.open(None, &VoiceSettings::default()).unwrap());
    codec
        .prefill(&[PrefillChunk { slot: 0, prefill: Arc::clone(&prefill), rows: 0..prefill.keys.len() }])
        .unwrap();
    let mut decode = |frames: Range<usize>, yields| {
        let (prefill, text) = (Arc::clone(&prefill), vec![TextInput::Pad; frames.len()]);
        let chunk =
            DecodeChunk { slot: 0, prefill, first_frame: frames.start, text, temperature: None, seed: 1 };
        codec.decode(&[chunk], &|| yields).unwrap().remove(0)
    };
    let (whole, first, rest) = (decode(0..4, false), decode(0..4, true), decode(1..4, false));
    assert_eq!(
        [&whole, &first, &rest].map(|audio| (audio.frames, audio.ended)),
        [(4, false), (1, false), (3, false)]
    );
    assert!([first.samples, rest.samples].concat() == whole.samples);
}
