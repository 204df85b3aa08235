use antiphon_actors::talker::{PhraseProcessor, PreparedPhrase, Speaker, VoiceId, VoiceSettings};
use antiphon_config::Config;
use antiphon_kernels::Precision;
use antiphon_kernels::cpu::Cpu;
use serde::Deserialize;

use super::locate::DEFAULT_VOICE;
use super::*;
use crate::testing::{cpu, padded_cpu, reference, reference_path, tiny, two_cores};

fn talker(model: &str, voices: &[&str]) -> TalkerConfig {
    let voices = voices.iter().map(|&voice| voice.into()).collect();
    TalkerConfig { model: model.into(), voices, ..Config::layered("tiny", "").unwrap().talker }
}

/// A folder with the default voice, given the three random speakers of make_piper_speakers.py.
fn three_speakers() -> tempfile::TempDir {
    let ((source, file), folder) = (locate(DEFAULT_VOICE).unwrap(), tempfile::tempdir().unwrap());
    let parts = [source.file(&file).unwrap(), reference_path("piper_speakers.onnx")];
    let mut voice_config: serde_json::Value = source.json(&format!("{file}.json")).unwrap();
    voice_config["speaker_id_map"] = serde_json::json!({"cy": 2, "al": 0});
    let path = folder.path().join("en_US-trio-medium.onnx");
    std::fs::write(&path, parts.map(|part| std::fs::read(part).unwrap()).concat()).unwrap();
    std::fs::write(path.with_extension("onnx.json"), voice_config.to_string()).unwrap();
    folder
}

/// Renders the phrases in one batch, `frames` of each in a step.
fn render(piper: &mut PiperModel<Cpu>, phrases: &[PreparedPhrase], frames: usize) -> Vec<Vec<f32>> {
    let mut audio = vec![Vec::new(); phrases.len()];
    for start in (0..phrases.iter().map(|phrase| phrase.frames).max().unwrap()).step_by(frames) {
        let open = || phrases.iter().enumerate().filter(|(_, phrase)| start < phrase.frames);
        let chunks: Vec<_> = open()
            .map(|(_, phrase)| Chunk {
                phrase: phrase.clone(),
                frames: start..phrase.frames.min(start + frames),
            })
            .collect();
        for ((index, _), samples) in open().zip(piper.render_chunks(&chunks).unwrap()) {
            audio[index].extend(samples);
        }
    }
    audio
}

#[test]
fn waveforms_match_onnxruntime_with_noise_off() {
    #[derive(Deserialize)]
    struct Expected {
        ids: Vec<u32>,
        samples: usize,
        stride: usize,
        values: Vec<f32>,
    }
    let _guard = tiny();
    let trio = three_speakers();
    for (voice, speaker, file) in [
        (DEFAULT_VOICE, 0, "piper.json"),
        ("en_GB-cori-high", 0, "piper_high.json"),
        (trio.path().to_str().unwrap(), 2, "piper_speakers.json"),
    ] {
        let ((mut piper, processor), expected) = (
            load(&cpu(Precision::F32), &talker(voice, &[]), 1, &two_cores()).unwrap(),
            reference::<Expected>(file),
        );
        let phrase = processor
            .prepare_ids(
                &expected.ids,
                &VoiceSettings {
                    voice: Speaker::Loaded(VoiceId(speaker)),
                    repeatable: true,
                    ..VoiceSettings::default()
                },
                0,
            )
            .unwrap();
        let samples = render(&mut piper, &[phrase], two_cores().vocoder_frames).remove(0);
        assert_eq!(samples.len(), expected.samples, "{voice}");
        for (actual, expected) in samples.iter().step_by(expected.stride).zip(&expected.values) {
            assert!((actual - expected).abs() < 1e-3, "{voice}: {actual} for {expected}");
        }
    }
}

#[test]
fn in_int8_the_rounding_is_40_db_below_the_speech() {
    let (config, _guard) = tiny();
    let [exact, rounded] = [Precision::F32, Precision::Int8].map(|precision| {
        let (mut piper, processor) = load(&cpu(precision), &config.talker, 1, &two_cores()).unwrap();
        let phrase =
            processor.prepare("She sells fresh fish, or so I hear.", &VoiceSettings::default(), 3).unwrap();
        render(&mut piper, &[phrase], two_cores().vocoder_frames).remove(0)
    });
    let noise: f32 = exact.iter().zip(&rounded).map(|(a, b)| (a - b).powi(2)).sum();
    let decibels = 10.0 * (exact.iter().map(|sample| sample * sample).sum::<f32>() / noise).log10();
    assert!((40.0..120.0).contains(&decibels), "{decibels} dB");
}

#[test]
fn chunks_of_any_size_in_any_batch_give_the_same_samples() {
    let (config, _guard) = tiny();
    let (mut piper, processor) = load(&padded_cpu(Precision::Int8), &config.talker, 4, &two_cores()).unwrap();
    let texts = [
        "One.",
        "There is no seam between two chunks of this, however far the sentence goes.",
        "Okay then,",
        "Why?",
    ];
    let phrases = || texts.map(|text| processor.prepare(text, &VoiceSettings::default(), 7).unwrap());
    let alone: Vec<_> = phrases()
        .into_iter()
        .flat_map(|phrase| render(&mut piper, &[phrase], two_cores().vocoder_frames))
        .collect();
    assert!(alone.iter().all(|audio| audio.iter().any(|sample| sample.abs() > 0.05)));
    for frames in [4, 25, 32] {
        assert!(render(&mut piper, &phrases(), frames) == alone, "chunks of {frames} frames differ");
    }
    let [short, ..] = phrases();
    assert!(render(&mut piper, &[short], 1)[0] == alone[0], "chunks of one frame differ");
}

#[test]
fn voices_and_speakers_that_share_a_step_sound_as_they_do_alone() {
    let _guard = tiny();
    let trio = three_speakers();
    let config = talker(DEFAULT_VOICE, &[trio.path().to_str().unwrap(), DEFAULT_VOICE]);
    let (mut piper, processor) = load(&padded_cpu(Precision::Int8), &config, 4, &two_cores()).unwrap();
    let names: Vec<_> = processor.voices().iter().map(|voice| &*voice.name).collect();
    assert_eq!(names, [DEFAULT_VOICE, "en_US-trio-medium:al", "en_US-trio-medium:1", "en_US-trio-medium:cy"]);

    let phrase = |voice| {
        let settings = VoiceSettings { voice: Speaker::Loaded(VoiceId(voice)), ..VoiceSettings::default() };
        processor.prepare("Good morning.", &settings, 7).unwrap()
    };
    let order = [3, 0, 1, 2];
    let alone = order.map(|voice| render(&mut piper, &[phrase(voice)], two_cores().vocoder_frames).remove(0));
    assert!((1..4).all(|index| !alone[..index].contains(&alone[index])), "two voices sound the same");
    assert!(render(&mut piper, &order.map(phrase), 25) == alone);
}

#[test]
fn speed_changes_the_length_and_seeds_the_sound() {
    let (config, _guard) = tiny();
    let (mut piper, processor) = load(&cpu(Precision::Int8), &config.talker, 2, &two_cores()).unwrap();
    let phrase = |speed, seed| {
        processor
            .prepare("Good morning.", &VoiceSettings { speed, ..VoiceSettings::default() }, seed)
            .unwrap()
    };
    let natural = phrase(1.0, 1).frames;
    assert_eq!(
        [0.25, 2.0, 4.0].map(|speed| phrase(speed, 1).frames),
        [natural * 4, natural.div_ceil(2), natural.div_ceil(4)]
    );
    let takes = render(&mut piper, &[phrase(1.0, 1), phrase(1.0, 2)], 64);
    assert_ne!(takes[0], takes[1]);
}

#[test]
fn a_voice_is_found_however_it_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let (location, file) = (folder.path().to_str().unwrap(), "de_DE-x-low.onnx");
    assert!(locate(location).err().unwrap().to_string().contains("no Piper voice"));
    std::fs::write(folder.path().join(file), "not a model").unwrap();
    for name in [location.to_owned(), format!("{location}/{file}"), format!("{location}:de_DE-x-low")] {
        let (source, found) = locate(&name).unwrap();
        assert_eq!(source.file(&found).ok(), Some(folder.path().join(file)), "{name}");
    }
    assert_eq!(locate("en_US-john-medium").unwrap().1, "en/en_US/john/medium/en_US-john-medium.onnx");
    let error = Onnx::read(&folder.path().join(file)).err().unwrap();
    assert!(error.to_string().contains("not a whole ONNX file"), "{error}");
}
