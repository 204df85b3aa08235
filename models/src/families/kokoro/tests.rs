use std::f32::consts::TAU;
use std::rc::Rc;
use std::sync::Arc;

use antiphon_actors::talker::{
    Chunk, PhraseAudio, PhraseModel, PhraseProcessor, Rendered, Speaker, VoiceId, VoiceSettings,
};
use antiphon_config::{Config, TalkerConfig};
use antiphon_kernels::cpu::Cpu;
use antiphon_kernels::{Backend, DeviceKind, Precision};
use serde::Deserialize;

use super::family::WEIGHTS;
use super::generator::{Generator, Pass, Signals};
use super::processor::Processor;
use super::prosody::{ProsodyPredictor, durations};
use super::renderer::Renderer;
use super::spectra::WINDOW_OVERLAP;
use super::voices::VoiceFile;
use super::weights::Weights;
use super::*;
use crate::loading::source::Source;
use crate::testing::{cpu, gpu, padded_cpu, reference, tiny, two_cores};

#[derive(Deserialize)]
struct Reference {
    cases: Vec<Case>,
}

/// As tests/reference/make_kokoro.py describes.
#[derive(Deserialize)]
struct Case {
    voice: String,
    ids: Vec<u32>,
    style: Vec<f32>,
    speed: f32,
    durations: Vec<usize>,
    published: Vec<f32>,
    exact_source: Vec<f32>,
}

impl Case {
    fn utterance(&self) -> Utterance {
        let [acoustic, prosodic] = *self.style.as_chunks().0 else { panic!("a style has two halves") };
        Utterance { ids: self.ids.clone(), style: Style { acoustic, prosodic }, speed: self.speed }
    }
}

fn cases() -> Vec<Case> {
    reference::<Reference>("kokoro.json").cases
}

fn natural() -> TalkerConfig {
    Config::layered("natural", "").unwrap().talker
}

fn weights() -> Weights {
    Weights::read(&Source::open(&natural().model).unwrap().file(WEIGHTS).unwrap()).unwrap()
}

/// A folder of the cases' voices, each with one style for all lengths.
fn voice_folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for Case { voice, style, .. } in cases() {
        let row: Vec<u8> = style.iter().flat_map(|value| value.to_le_bytes()).collect();
        std::fs::write(folder.path().join(format!("{voice}.bin")), row.repeat(510)).unwrap();
    }
    folder
}

fn processor(voices: &[&std::path::Path]) -> anyhow::Result<Processor> {
    let voices = voices.iter().map(|path| path.to_str().unwrap().into()).collect();
    let config = TalkerConfig { voices, ..natural() };
    Processor::load(&Source::open(&config.model)?, &config, 8, DeviceKind::Cpu { threads: 2 })
}

/// The mean distance in decibels between the reference's bands and those of `samples`.
fn distance(samples: &[f32], expected: &[f32]) -> f32 {
    let samples: Vec<_> = samples.iter().map(|sample| sample * WINDOW_OVERLAP as f32).collect();
    let turns: Vec<_> = (0..600).map(|step| (TAU * step as f32 / 600.0).sin_cos()).collect();
    let power = |frame: &[f32], bin: usize| {
        let (mut real, mut imaginary) = (0.0, 0.0);
        for (step, sample) in frame.iter().enumerate() {
            let (windowed, (sine, cosine)) = (sample * (0.5 - 0.5 * turns[step].1), turns[step * bin % 600]);
            (real, imaginary) = (real + windowed * cosine, imaginary + windowed * sine);
        }
        real * real + imaginary * imaginary
    };
    let level = |frame, band: usize| {
        10.0 * ((15 * band..15 * band + 15).map(|bin| power(frame, bin)).sum::<f32>() + 1e-3).log10()
    };
    let levels: Vec<f32> =
        samples.chunks(600).flat_map(|frame| (0..20).map(move |band| level(frame, band))).collect();
    assert_eq!(levels.len(), expected.len());
    levels.iter().zip(expected).map(|(actual, expected)| (actual - expected).abs()).sum::<f32>()
        / levels.len() as f32
}

/// Each case alone and then all in one batch. Returns the samples of the two runs.
fn assert_parity<B: Backend>(b: &B, exact_tolerance: f32) -> [Vec<Vec<f32>>; 2] {
    let (cases, weights) = (cases(), weights());
    let mut predictor = ProsodyPredictor::load(b, &weights, 3).unwrap();
    let (mut generator, mut signals) =
        (Generator::load(b, &weights, 3, 200).unwrap(), Signals::new(b, 3, 200).unwrap());
    [1, 3].map(|batch| {
        let mut all = Vec::new();
        for cases in cases.chunks(batch) {
            let utterances: Vec<_> = cases.iter().map(Case::utterance).collect();
            let prosodies = predictor.predict(b, &utterances.iter().collect::<Vec<_>>()).unwrap();
            for (case, prosody) in cases.iter().zip(&prosodies) {
                assert_eq!(prosody.durations, case.durations, "{}", case.voice);
            }
            let mut pass = Pass::new(prosodies, utterances.iter().map(|it| it.style.acoustic).collect());
            let step = || generator.advance(b, &mut pass, &mut signals, 1_000_000_000).unwrap();
            for (case, samples) in cases.iter().zip(std::iter::repeat_with(step).flatten().next().unwrap()) {
                let [published, exact] =
                    [&case.published, &case.exact_source].map(|bands| distance(&samples, bands));
                println!("{} in a batch of {batch}: {published:.3} dB and {exact:.3} dB", case.voice);
                assert!(
                    published < 0.8 && exact < exact_tolerance,
                    "{}: {published} and {exact} dB",
                    case.voice
                );
                all.push(samples);
            }
        }
        all
    })
}

#[test]
fn durations_and_spectrograms_match_onnxruntime_alone_and_batched() {
    let _guard = tiny();
    for (backend, tolerance) in [(padded_cpu(Precision::F32), 0.05), (cpu(Precision::Int8), 0.5)] {
        let [alone, batched] = assert_parity(&*backend, tolerance);
        assert!(alone == batched, "a phrase depends on its batch in {}", backend.precision());
    }
}

#[test]
#[ignore = "needs a GPU, or several minutes under kernels/emulator/run"]
fn a_gpu_matches_onnxruntime_alone_and_batched() {
    assert_parity(&*gpu(Precision::F32, false), 0.05);
}

fn chunk(processor: &Processor, text: &str, voice: Speaker) -> Chunk {
    let settings = VoiceSettings { voice, speed: 2.0, ..VoiceSettings::default() };
    let phrase = processor.prepare(text, &settings, 0).unwrap();
    Chunk { frames: 0..phrase.frames, phrase }
}

fn finish(renderer: &mut Renderer<Cpu>, chunk: &Chunk) -> PhraseAudio {
    let step = |_| match renderer.render(std::slice::from_ref(chunk)).unwrap().remove(0) {
        Rendered::Phrase(audio) => Some(audio),
        _ => None,
    };
    (0..100).find_map(step).expect("the phrase was never finished")
}

#[test]
fn phrases_that_take_turns_or_wait_for_a_slot_sound_as_they_do_alone() {
    let (_guard, folder) = (tiny(), voice_folder());
    let (processor, backend) = (processor(&[folder.path()]).unwrap(), cpu(Precision::Int8));
    let mut renderer = Renderer::load(Rc::clone(&backend), &weights(), 8, &two_cores()).unwrap();
    let blend = Speaker::Blend(Arc::new([(VoiceId(0), 0.5), (VoiceId(1), 0.5)]));
    let speakers = [Speaker::default(), Speaker::Loaded(VoiceId(1)), blend];
    let prepare = |index: usize| chunk(&processor, "Yes, please.", speakers[index % 3].clone());
    let alone = [0, 1, 2].map(|index| finish(&mut renderer, &prepare(index)));
    assert!(alone[0] != alone[1] && alone[0] != alone[2] && alone[1] != alone[2]);
    for PhraseAudio { samples, word_ends } in &alone {
        let first_sound = samples.iter().position(|sample| sample.abs() > 0.02).unwrap();
        assert!(first_sound < 2400, "{first_sound} samples of silence lead");
        assert!(
            matches!(word_ends[..], [yes, please] if 1200 < yes && yes < please && please <= samples.len())
        );
    }

    // Each is left after its first step in the generator, so the last two find every slot taken.
    let mut chunks: Vec<_> = (0..5).map(prepare).collect();
    for chunk in &chunks {
        for _ in 0..2 {
            assert!(matches!(
                renderer.render(std::slice::from_ref(chunk)).unwrap()[..],
                [Rendered::Unfinished]
            ));
        }
    }
    chunks[1] = prepare(1);
    for (index, chunk) in chunks.iter().enumerate().rev() {
        assert!(finish(&mut renderer, chunk) == alone[index % 3], "phrase {index}");
    }
}

#[test]
fn a_phrase_is_never_too_long_for_the_model() {
    let (_guard, folder) = (tiny(), voice_folder());
    let (ids, word_ends) =
        processor(&[folder.path()]).unwrap().tokenize(&"double-u $ ".repeat(90), VoiceId(0));
    assert_eq!((ids.len(), word_ends.len()), (MAX_TOKENS, 180));
    assert!(!ids[1..MAX_TOKENS - 1].contains(&0) && word_ends.is_sorted());

    let slowest = durations(&[9.0; 50 * MAX_TOKENS], 0.1).unwrap();
    assert_eq!(slowest, [1; MAX_TOKENS]);
    assert_eq!(durations(&[0.0; 100], 2.5).unwrap(), [10, 10]);
    assert!(durations(&[f32::NAN; 50], 1.0).is_err());
}

#[test]
fn a_folder_gives_its_english_voices_and_a_bad_voice_is_refused_by_name() {
    let (_guard, folder) = (tiny(), voice_folder());
    let path = |name: &str| folder.path().join(name);
    for name in ["af_alloy.bin", "ff_siwis.bin", "._af_heart.bin", "Our Own.BIN"] {
        std::fs::copy(path("af_heart.bin"), path(name)).unwrap();
    }
    let describe = |voice: &antiphon_actors::talker::Voice| {
        format!("{} {} {:?}", voice.name, voice.language, voice.nicknames)
    };
    let expected = [
        r#"af_heart en-US ["heart", "marin"]"#,
        "Our Own en-US []",
        r#"af_alloy en-US ["alloy"]"#,
        r#"am_michael en-US ["michael", "cedar"]"#,
        r#"bf_emma en-GB ["emma"]"#,
    ];
    assert_eq!(
        processor(&[folder.path()]).unwrap().voices().iter().map(describe).collect::<Vec<_>>(),
        expected
    );

    std::fs::write(path("cut.bin"), [0; 1000]).unwrap();
    std::fs::write(path("nan.bin"), [0xff; 510 * 1024]).unwrap();
    for (name, cause) in
        [("cut.bin", "has 1000 bytes"), ("nan.bin", "not numbers"), ("ff_siwis.bin", "English only")]
    {
        let error = VoiceFile::read(&path(name)).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
    for (voices, cause) in
        [([path("bf_emma.bin"), path("bf_emma.bin")], "two voices"), ([path("a"), path("b")], "no file")]
    {
        let error = processor(&[&voices[0], &voices[1]]).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
