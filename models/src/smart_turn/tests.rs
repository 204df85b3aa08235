//! Smart Turn against onnxruntime, and its batches against single clips.

use antiphon_kernels::Precision;

use super::*;
use crate::testing::{cpu, padded_cpu, question, reference, reference_path, two_cores};

/// `tests/reference/smart_turn.py` scores the first `samples` of the question, with a pause after them.
#[derive(serde::Deserialize)]
struct Reference {
    samples: Vec<usize>,
    scores: Vec<f32>,
}

fn clips(lengths: &[usize]) -> Vec<Vec<f32>> {
    let question = question();
    lengths.iter().map(|&length| [&question[..length], &[0.0; 3200]].concat()).collect()
}

fn score(model: &mut SmartTurn<impl Backend>, clips: &[&[f32]]) -> Vec<f32> {
    let features: Vec<_> = clips.iter().map(|clip| model.processor.preprocess(clip).unwrap()).collect();
    model.score(&features.iter().map(Vec::as_slice).collect::<Vec<_>>()).unwrap()
}

#[test]
fn scores_match_onnxruntime() {
    let Reference { samples, scores } = reference("smart_turn.json");
    for (precision, tolerance) in [(Precision::F32, 0.01), (Precision::Int8, 0.08)] {
        let mut model = SmartTurn::load(&cpu(precision), None, 1, &two_cores()).unwrap();
        for (clip, expected) in clips(&samples).iter().zip(&scores) {
            let score = score(&mut model, &[clip])[0];
            assert!((score - expected).abs() < tolerance, "{score} against {expected} in {precision}");
        }
    }
}

#[test]
fn invariant_a_clips_score_does_not_depend_on_its_batch_mates() {
    let mut model = SmartTurn::load(&padded_cpu(Precision::Int8), None, 2, &two_cores()).unwrap();
    let (short, long) = (clips(&[9000]).concat(), clips(&[20_000; 7]).concat());
    let alone = [&short, &long].map(|clip| score(&mut model, &[clip])[0]);
    assert_eq!(score(&mut model, &[&short, &long]), alone);
}

#[test]
fn a_file_of_another_kind_is_refused_by_name() {
    let file = reference_path("question.wav");
    let error = SmartTurn::load(&cpu(Precision::Int8), Some(&file), 1, &two_cores()).err().unwrap();
    assert!(error.to_string().contains("question.wav is not a whole ONNX file"), "{error}");
}

#[test]
#[ignore = "prints the score and the time of each recording in the folder SMART_TURN_CLIPS"]
fn smart_turn_scores() {
    let folder = std::fs::read_dir(std::env::var("SMART_TURN_CLIPS").unwrap()).unwrap();
    let mut model = SmartTurn::load(&cpu(Precision::Int8), None, 1, &two_cores()).unwrap();
    for path in folder.map(|entry| entry.unwrap().path()) {
        let clip =
            antiphon_audio::decode(std::fs::read(&path).unwrap(), antiphon_actors::SPEECH_RATE, 60).unwrap();
        let began = std::time::Instant::now();
        let score = score(&mut model, &[&clip])[0];
        println!("{}\t{score:.4}\t{:.1} ms", path.display(), began.elapsed().as_secs_f64() * 1e3);
        assert!((0.0..=1.0).contains(&score));
    }
}
