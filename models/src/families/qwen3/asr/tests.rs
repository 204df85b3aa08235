//! The reading of the recogniser's output, and the work that a growing turn saves.

use std::rc::Rc;
use std::sync::Arc;

use antiphon_actors::SPEECH_RATE;
use antiphon_actors::asr::{
    Admission, AsrModel, AsrParams, AsrProcessor, Attempt, Decoded, Detail, Transcript,
};
use antiphon_config::Config;
use antiphon_kernels::cpu::Cpu;
use antiphon_kernels::{Backend, Precision, Sampled};

use super::clip::Clip;
use super::{Processor, Qwen3Asr, Qwen3AsrModel};
use crate::registry::families::llm::chat_ml_stand_in;
use crate::registry::families::qwen3::testing::{plan, small};
use crate::testing::{padded_cpu, reference_path};
use crate::tokenizer::vocabulary::Vocabulary;

const SECOND: usize = SPEECH_RATE as usize;

fn load(backend: &Rc<Cpu>) -> (Qwen3AsrModel<Cpu>, Arc<Processor>) {
    super::load(backend, &small("asr").0, &Config::layered("qwen3", "").unwrap()).unwrap()
}

fn caller() -> Arc<AsrParams> {
    Arc::new(AsrParams { detail: Detail::Tokens, ..AsrParams::default() })
}

fn speech(seconds: usize) -> Vec<f32> {
    let question =
        antiphon_audio::decode(std::fs::read(reference_path("question.wav")).unwrap(), SPEECH_RATE, 60);
    // A spectrogram's floor follows its loudest moment, so a louder one later would change finished windows.
    let question = question.unwrap();
    let quieter = question.iter().map(|sample| sample / 2.0).cycle();
    question.iter().copied().chain(quieter).take(seconds * SECOND).collect()
}

/// Returns the transcript, and how many steps of encoding and of decoding it took.
fn transcribe(
    model: &mut Qwen3AsrModel<Cpu>,
    params: &Arc<AsrParams>,
    samples: &[f32],
) -> (Transcript, [usize; 2]) {
    let input = model.processor.preprocess(samples, Attempt::First).unwrap();
    let admission = Admission {
        slot: 0,
        features: input.features,
        params: Arc::clone(params),
        attempt: Attempt::First,
        pauses: Vec::new(),
        draft: Arc::default(),
    };
    model.admit(&[&input.samples[..]].into_iter().collect(), &[admission]).unwrap();
    let encodings = (1..).find(|_| model.encode().unwrap()).unwrap();
    let finished = (1..).find_map(|decodings| match model.decode(&[0]).unwrap().remove(0) {
        Decoded::Finished(transcript) => Some((transcript, [encodings, decodings])),
        _ => None,
    });
    finished.unwrap()
}

#[test]
fn a_growing_turn_is_transcribed_as_if_afresh_and_its_finished_windows_are_computed_once() {
    for max_batch in [1, 8] {
        let (backend, session, turn) = (padded_cpu(Precision::F32), caller(), speech(28));
        let settings = Config::layered("qwen3", &format!("max_batch = {max_batch}")).unwrap();
        let mut model = super::load(&backend, &small("asr").0, &settings).unwrap().0;
        let rows = || backend.stats().real_rows.get();
        for (seconds, kept_windows) in [(3, 0), (9, 0), (11, 1), (17, 1), (26, 2), (28, 3)] {
            let clip = &turn[..seconds * SECOND];
            let (start, (afresh, [windows, _])) = (rows(), transcribe(&mut model, &caller(), clip));
            let (between, (again, [encodings, _])) = (rows(), transcribe(&mut model, &session, clip));
            assert_eq!((again, encodings), (afresh, windows - kept_windows), "{seconds} s");
            // A larger batch spends its spare rows on the draft, which random weights seldom follow.
            let saved = (between - start).saturating_sub(rows() - between);
            assert!(max_batch > 1 || saved >= 104 * kept_windows as u64, "{seconds} s saved {saved} rows");
        }
    }
}

#[test]
fn a_correct_draft_is_verified_a_batch_at_a_time_and_serves_only_its_caller() {
    let (mut model, session, clip) = (load(&padded_cpu(Precision::F32)).0, caller(), speech(7));
    let (first, [_, steps]) = transcribe(&mut model, &session, &clip);
    assert!(first.segments[0].tokens.len() == 28 && steps > 28);
    assert_eq!(transcribe(&mut model, &caller(), &clip), (first.clone(), [1, steps]));
    assert_eq!(transcribe(&mut model, &session, &clip), (first, [1, 29_usize.div_ceil(8)]));
}

#[test]
fn the_language_is_read_from_the_start_of_the_answer() {
    let (processor, vocabulary) =
        (load(&padded_cpu(Precision::F32)).1, Vocabulary::load(&small("asr").0, chat_ml_stand_in).unwrap());
    let cases = [
        ("", "language German<asr_text>Guten Tag.", " Guten Tag.", Some("de")),
        ("", "language Chinese,English<asr_text>你好 Tom", "你好 Tom", Some("zh")),
        ("", "language None<asr_text>", "", None),
        ("", "No mark at all ", " No mark at all", None),
        ("fil", "Kumusta", " Kumusta", Some("tl")),
    ];
    for (asked, written, text, language) in cases {
        let written: Vec<_> =
            vocabulary.encode(written).unwrap().into_iter().map(|token| (token, 0.0)).collect();
        let transcript =
            processor.transcript(&processor.params(Some(asked), "").unwrap(), SECOND, &written).unwrap();
        assert_eq!((&*transcript.text, transcript.language.as_deref()), (text, language));
    }
}

#[test]
fn a_transcript_that_is_only_the_prompt_is_tried_again() {
    let (processor, vocabulary) =
        (load(&padded_cpu(Precision::F32)).1, Vocabulary::load(&small("asr").0, chat_ml_stand_in).unwrap());
    let mut processor = Arc::into_inner(processor).unwrap();
    processor.is_random = false;
    let terms = "Okonkwo, Siobhan, Harbour Vets, Tórshavn, worming";
    let cases = [
        (terms, terms, true),
        (terms, "Siobhan. Harbour vets. Tórshavn.", true),
        ("Antiphon", "Antiphon.", true),
        (terms, "Siobhan.", false),
        (terms, "Is Siobhan at Harbour Vets in Tórshavn?", false),
        ("", "Hello.", false),
    ];
    for (prompt, text, is_retried) in cases {
        let params = Arc::new(processor.params(Some("en"), prompt).unwrap());
        let mut clip = Clip::new(&processor, &params, 7 * SECOND, Vec::new());
        let tokens = vocabulary.encode(text).unwrap().into_iter().chain([processor.end_tokens[0]]);
        let accept = |token| {
            let sampled = Sampled { token, log_probability: 0.0, probe_probability: 0.0 };
            clip.accept(&[sampled], &processor).unwrap()
        };
        let last = tokens.map(accept).find(|decoded| !matches!(decoded, Decoded::Continuing));
        assert_eq!(matches!(last, Some(Decoded::NeedsRetry)), is_retried, "{text}");
    }
}

#[test]
fn the_loader_asks_for_exactly_the_small_checkpoints_tensors() {
    plan::<Qwen3Asr>(&reference_path("qwen3/asr"));
}
