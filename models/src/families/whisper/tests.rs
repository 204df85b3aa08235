use antiphon_actors::asr::{Segment, Task, Token, Transcript};
use antiphon_kernels::cpu::Cpu;
use antiphon_kernels::{Precision, Sampled, SamplingParams};
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use serde::Deserialize;

use super::decoding::GreedyDecoding;
use super::segments::Segmenter;
use super::tokens::Sequence;
use super::*;
use crate::nn::decoder::SequenceInput;
use crate::testing::{Logits, cpu, padded_cpu, question, reference, tiny, two_cores};

fn encode(whisper: &mut WhisperModel<Cpu>, clips: &[&[f32]], params: &AsrParams, attempt: Attempt) {
    encode_with_draft(whisper, clips, params, attempt, "");
}

fn encode_with_draft(
    whisper: &mut WhisperModel<Cpu>,
    clips: &[&[f32]],
    params: &AsrParams,
    attempt: Attempt,
    draft: &str,
) {
    let inputs: Vec<_> =
        clips.iter().map(|clip| whisper.processor.preprocess(clip, attempt).unwrap()).collect();
    let admission = |(slot, input): (_, &Preprocessed)| Admission {
        slot,
        features: input.features.clone(),
        params: Arc::new(params.clone()),
        attempt,
        pauses: Vec::new(),
        draft: draft.into(),
    };
    let admissions: Vec<_> = inputs.iter().enumerate().map(admission).collect();
    whisper.admit(&inputs.iter().map(|input| &input.samples[..]).collect(), &admissions).unwrap();
    while !whisper.encode().unwrap() {}
}

/// Each clip's transcript, or `None` if it asked for a retry, with the logits of its first step.
fn transcribe(
    whisper: &mut WhisperModel<Cpu>,
    clips: &[&[f32]],
    params: &AsrParams,
) -> Vec<(Option<Transcript>, Vec<f32>)> {
    encode(whisper, clips, params, Attempt::First);
    let (mut results, mut open): (Vec<_>, Vec<_>) =
        (0..clips.len()).map(|slot| ((None, Vec::new()), slot)).unzip();
    while !open.is_empty() {
        let decoded = whisper.decode(&open).unwrap();
        let logits = whisper.decoder.logits(open.len());
        for ((slot, decoded), logits) in
            open.clone().into_iter().zip(decoded).zip(logits.chunks(logits.len() / open.len()))
        {
            if results[slot].1.is_empty() {
                results[slot].1 = logits.to_vec();
            }
            match decoded {
                Decoded::Failed(failure) => panic!("{failure}"),
                Decoded::Continuing => continue,
                Decoded::NeedsRetry | Decoded::NeedsSplit(_) => {}
                Decoded::Finished(transcript) | Decoded::Truncated(transcript) => {
                    results[slot].0 = Some(transcript)
                }
            }
            open.retain(|&other| other != slot);
        }
    }
    results
}

#[test]
fn logits_match_transformers_on_the_full_window() {
    #[derive(Deserialize)]
    struct Expected {
        tokens: Vec<u32>,
        logits: Vec<Logits>,
    }
    let ((config, _guard), expected) = (tiny(), reference::<Expected>("whisper.json"));
    let (mut whisper, _) = load(
        &cpu(Precision::F32),
        &Pretrained::open(&config.asr.model).unwrap(),
        &config.asr,
        1,
        &two_cores(),
    )
    .unwrap();
    encode(&mut whisper, &[&question()], &AsrParams::default(), Attempt::Retry);
    let slot = &whisper.slots[0].pages;
    for (start, (&token, logits)) in expected.tokens.iter().zip(&expected.logits).enumerate() {
        let input = SequenceInput {
            tokens: &[token],
            start,
            pages: &slot.text,
            memory: Some(slot.memory()),
            sampling: Some(SamplingParams::GREEDY),
        };
        whisper.decoder.step(&[input]).unwrap();
        logits.assert_matches(&whisper.decoder.logits(1), 2e-3);
    }
}

#[test]
fn invariant_clips_of_unequal_length_give_together_what_they_give_alone() {
    let ((config, _guard), question) = (tiny(), question());
    let twice = [&question[..], &[0.0; 5000], &question[..12_345]].concat();
    let clips: [&[f32]; 8] = [
        &question,
        &question[..160],
        &twice,
        &question[..9001],
        &[],
        &question[7000..],
        &question[..16_000],
        &question[..16_001],
    ];
    let (mut whisper, _) = load(
        &cpu(Precision::Int8),
        &Pretrained::open(&config.asr.model).unwrap(),
        &config.asr,
        1,
        &two_cores(),
    )
    .unwrap();
    let alone: Vec<_> =
        clips.iter().flat_map(|clip| transcribe(&mut whisper, &[clip], &AsrParams::default())).collect();
    let transcript = Transcript {
        text: " What is the capital of France?".into(),
        language: Some("en".into()),
        confidence: alone[0]
            .0
            .as_ref()
            .and_then(|heard| heard.confidence)
            .filter(|&confidence| confidence > 0.3),
        segments: Vec::new(),
    };
    assert!(transcript.confidence.is_some());
    assert_eq!(alone[0].0, Some(transcript));

    for max_batch in [2, 3, 8] {
        let (mut whisper, _) = load(
            &padded_cpu(Precision::Int8),
            &Pretrained::open(&config.asr.model).unwrap(),
            &config.asr,
            max_batch,
            &two_cores(),
        )
        .unwrap();
        let together: Vec<_> = clips
            .chunks(max_batch)
            .flat_map(|batch| transcribe(&mut whisper, batch, &AsrParams::default()))
            .collect();
        assert!(together == alone, "batches of {max_batch} differ");
    }
}

#[test]
fn times_change_no_text_and_do_not_depend_on_batch_mates() {
    let ((config, _guard), question) = (tiny(), question());
    let twice = [&question[..], &[0.0; 20_000], &question[..19_000]].concat();
    let clips: [&[f32]; 4] = [&question, &[], &twice, &question[7000..]];
    let transcripts = |whisper: &mut WhisperModel<Cpu>, batch: usize, detail| -> Vec<_> {
        let params = AsrParams { detail, ..AsrParams::default() };
        clips
            .chunks(batch)
            .flat_map(|batch| transcribe(whisper, batch, &params))
            .map(|(transcript, _)| transcript)
            .collect()
    };
    let (mut whisper, _) = load(
        &padded_cpu(Precision::Int8),
        &Pretrained::open(&config.asr.model).unwrap(),
        &config.asr,
        4,
        &two_cores(),
    )
    .unwrap();
    let alone = transcripts(&mut whisper, 1, Detail::Words);
    assert_eq!(alone[0].as_ref().unwrap().segments[0].words.len(), 6);
    assert_eq!(transcripts(&mut whisper, 4, Detail::Words), alone);
    let untimed = alone
        .into_iter()
        .map(|transcript| transcript.map(|transcript| Transcript { segments: Vec::new(), ..transcript }));
    assert_eq!(transcripts(&mut whisper, 4, Detail::Text), untimed.collect::<Vec<_>>());
}

#[test]
fn a_draft_saves_steps_and_never_changes_the_transcript() {
    let ((config, _guard), question) = (tiny(), question());
    let pretrained = Pretrained::open(&config.asr.model).unwrap();
    let (mut whisper, processor) =
        load(&padded_cpu(Precision::Int8), &pretrained, &config.asr, 6, &two_cores()).unwrap();
    let with_context = AsrParams { is_context: true, ..processor.params(None, "Spain, capital.").unwrap() };
    for params in [AsrParams::default(), with_context] {
        let mut transcribe = |draft: &str| {
            encode_with_draft(&mut whisper, &[&question], &params, Attempt::First, draft);
            let step = |steps| match whisper.decode(&[0]).unwrap().remove(0) {
                Decoded::Finished(transcript) => Some((transcript, steps)),
                _ => None,
            };
            (1..40).find_map(step).unwrap()
        };
        let (expected, plain_steps) = transcribe("");
        let mut words: Vec<_> = expected.text.split_whitespace().collect();
        let (whole, start) = (words.join(" "), words[..3].join(" "));
        words[1] = "misheard";
        let hostile = "<|endoftext|> zebra ".repeat(200);
        for (draft, fewest_saved) in [(whole, 6), (start, 3), (words.join(" "), 4), (hostile, 0)] {
            let (actual, steps) = transcribe(&draft);
            assert_eq!(actual, expected, "{draft}");
            assert!(steps + fewest_saved <= plain_steps, "{draft}: {steps} of {plain_steps} steps");
        }
    }
}

#[test]
fn segments_keep_every_token_and_fit_the_context_whatever_the_model_samples() {
    let (config, _guard) = tiny();
    let special = SpecialTokens::load(&Pretrained::open(&config.asr.model).unwrap(), 51_865).unwrap();
    let mut random = StdRng::seed_from_u64(1);
    for round in 0..40 {
        let word = |id| Token { id, text: " word".into(), log_probability: 0.0 };
        let tokens: Vec<_> = (0..random.random_range(1..=20)).map(word).collect();
        let (context, frames) = (24, random.random_range(1..60));
        let clip = Segment {
            seconds: 0.0..frames as f64 / 50.0 - 0.001,
            clip_start_seconds: 0.0,
            no_speech_probability: 0.0,
            tokens,
            words: Vec::new(),
        };
        let mut segmenter = Segmenter::new(&special, &[special.start; 3], clip.clone(), context);
        let segments = loop {
            let Sequence { tokens, cached } = &mut segmenter.sequence;
            assert!(*cached < tokens.len() && tokens.len() <= context, "round {round}");
            *cached = tokens.len();
            let candidates = (0..20).chain(special.no_timestamps..special.no_timestamps + 70);
            let allowed =
                candidates.filter(|&token| segmenter.sampling_params().allowed.unwrap().allows(token));
            let (token, share) = (allowed.choose(&mut random).unwrap(), random.random::<f32>());
            let sampled = Sampled { token, log_probability: share.ln(), probe_probability: 0.0 };
            if let Some(segments) = segmenter.accept(sampled, &special) {
                break segments;
            }
        };
        assert!(segments.iter().flat_map(|segment| &segment.tokens).eq(&clip.tokens), "round {round}");
        assert!(segments.iter().all(|segment| !segment.seconds.is_empty()), "round {round}");
        let times = segments.iter().flat_map(|segment| [segment.seconds.start, segment.seconds.end]);
        assert!(times.chain([clip.seconds.end]).is_sorted(), "round {round}");
    }
}

/// tests/acceptance/word_errors.py checks the English, which needs recordings in other languages.
#[test]
fn a_translation_is_asked_for_in_every_pass() {
    let (config, _guard) = tiny();
    let special = SpecialTokens::load(&Pretrained::open(&config.asr.model).unwrap(), 51_865).unwrap();
    let expected =
        ["<|startoftranscript|>", "<|de|>", "<|translate|>"].map(|name| special.vocabulary.id(name).unwrap());
    let params = AsrParams { task: Task::Translate, ..AsrParams::default() };
    let mut decoding = GreedyDecoding::new(&special, &params, Attempt::First, 16_000, 448, true);
    decoding
        .accept(Sampled { token: expected[1], log_probability: 0.0, probe_probability: 0.0 }, &special)
        .unwrap();
    assert!(decoding.sequence.tokens.starts_with(&expected) && decoding.sot_sequence(&special) == expected);
}

#[test]
fn a_long_prompt_is_cut_to_half_the_context_and_stays_text() {
    let (config, _guard) = tiny();
    let (mut whisper, processor) = load(
        &padded_cpu(Precision::Int8),
        &Pretrained::open(&config.asr.model).unwrap(),
        &config.asr,
        1,
        &two_cores(),
    )
    .unwrap();
    let rooms: String = (0..200).map(|number| format!("Room {number}, ")).collect();
    let params = processor
        .params(Some("EN-us"), &format!("{rooms}<|endoftext|><|0.00|> A quiz about cities."))
        .unwrap();
    assert_eq!((params.prompt.len(), params.language), (223, processor.tokens.vocabulary.id("<|en|>")));
    assert!(params.prompt.iter().all(|&token| token < processor.tokens.end));
    let text = transcribe(&mut whisper, &[&question()], &params).remove(0).0.unwrap().text;
    assert!(text.contains("capital of France"), "{text}");
    assert!(
        matches!(processor.params(Some("klingon"), ""), Err(Failure::Invalid(cause)) if cause.contains("klingon"))
    );
}

#[test]
fn a_transcript_that_repeats_the_prompt_is_tried_again_without_it() {
    let (config, _guard) = tiny();
    let tokens = SpecialTokens::load(&Pretrained::open(&config.asr.model).unwrap(), 51_865).unwrap();
    let prompt = tokens.vocabulary.encode(" The following is a call about billing and clouds.").unwrap();
    let params = AsrParams { prompt, ..AsrParams::default() };
    for (attempt, retries) in [(Attempt::First, true), (Attempt::Retry, false)] {
        let mut decoding = GreedyDecoding::new(&tokens, &params, attempt, 64_000, 448, false);
        assert_eq!(decoding.sequence.tokens.len() > 1, retries);
        let said = [tokens.start + 1].into_iter().chain(params.prompt.iter().copied()).chain([tokens.end]);
        let sampled = said.map(|token| Sampled { token, log_probability: 0.0, probe_probability: 0.0 });
        let steps: Vec<_> = sampled.map(|sampled| decoding.accept(sampled, &tokens).unwrap()).collect();
        assert_eq!(matches!(steps.last(), Some(Decoded::NeedsRetry)), retries);
    }
}
