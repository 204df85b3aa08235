//! The small Base model against qwen-tts: see tests/reference/make_qwen3_tts_base.py.

use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use antiphon_actors::Failure;
use antiphon_actors::talker::{
    ClonedVoice, CodecModel, CodecProcessor, DecodeChunk, PrefillChunk, Speaker, SpeechParams, TalkerPrefill,
    TextInput, VoiceContext, VoiceSettings,
};
use antiphon_actors::thinker::common_prefix;
use antiphon_config::Config;
use antiphon_kernels::{Backend, Precision};
use serde::Deserialize;

use crate::registry::families::qwen3::codec::{CodecTalker, Processor};
use crate::registry::families::qwen3::testing::{Waveform, furthest, small};
use crate::registry::families::qwen3::tts::load;
use crate::testing::{cpu, gpu, is_emulated, padded_cpu, question, reference};

const TOLERANCE: f32 = 1e-4;

static EXPECTED: LazyLock<Expected> = LazyLock::new(|| reference("qwen3/tts_base/expected.json"));

#[derive(Deserialize)]
struct Expected {
    sample_length: usize,
    unconditioned: Speech,
    voices: Vec<Sample>,
}

#[derive(Deserialize)]
struct Sample {
    step: usize,
    gain: f32,
    transcript: Option<String>,
    embedding: Vec<f32>,
    codes: Vec<Vec<u32>>,
    whole: Speech,
    streamed: Speech,
}

#[derive(Deserialize)]
struct Speech {
    input: String,
    language: String,
    waveform: Waveform,
}

/// A speech as the Talker would plan it, with the text of each of its frames.
struct Script {
    speech: &'static Speech,
    prefill: Arc<TalkerPrefill>,
    unheard: usize,
    text: Vec<TextInput>,
}

fn base<B: Backend>(backend: &Rc<B>) -> (CodecTalker<B>, Processor) {
    let settings = "max_batch = 9\n[thinker]\nprefill_chunk = 64\n[talker]\nslots = 9\ncontext = 384";
    let (model, _folder) = small("tts_base");
    load(backend, &model, &Config::layered("tiny", settings).unwrap()).unwrap()
}

fn spoken_by(voice: ClonedVoice) -> VoiceSettings {
    VoiceSettings { voice: Speaker::Cloned(Arc::new(voice)), ..VoiceSettings::default() }
}

impl Sample {
    fn cloned(&self, processor: &Processor) -> ClonedVoice {
        let endless = question().into_iter().cycle().step_by(self.step).map(|sample| sample * self.gain);
        let samples: Vec<_> = endless.take(EXPECTED.sample_length).collect();
        processor.cloner().unwrap().clone_voice(&samples, self.transcript.as_deref()).unwrap()
    }
}

impl Speech {
    fn whole(&'static self, processor: &Processor, voice: &VoiceSettings) -> Script {
        let tokens = processor.tokens(&self.input).unwrap();
        let params = SpeechParams { language: self.language.clone(), ..SpeechParams::default() };
        let prefill = Arc::new(processor.open_full_text(&tokens, &params, voice).unwrap().unwrap());
        let text = vec![TextInput::Pad; self.waveform.length / processor.limits().frame_samples];
        Script { speech: self, prefill, unheard: processor.preamble(voice).unwrap().frames, text }
    }

    fn streamed(&'static self, processor: &Processor, voice: &VoiceSettings) -> Script {
        let preamble = processor.preamble(voice).unwrap();
        let tokens = preamble.tokens.into_iter().chain(processor.tokens(&self.input).unwrap());
        let mut text: Vec<_> = tokens.map(TextInput::Token).chain([TextInput::End]).collect();
        text.resize(
            preamble.frames + self.waveform.length / processor.limits().frame_samples,
            TextInput::Pad,
        );
        let overlaid: Vec<_> = text.drain(..preamble.frames).collect();
        let prefill = Arc::new(processor.overlay(&processor.open(None, voice).unwrap(), &overlaid).unwrap());
        Script { speech: self, prefill, unheard: preamble.frames, text }
    }
}

/// Both layouts of text for each voice, and then no voice.
fn scripts(processor: &Processor) -> Vec<Script> {
    let both = |sample: &'static Sample| {
        let voice = spoken_by(sample.cloned(processor));
        [sample.whole.whole(processor, &voice), sample.streamed.streamed(processor, &voice)]
    };
    let unconditioned = EXPECTED.unconditioned.whole(processor, &VoiceSettings::default());
    EXPECTED.voices.iter().flat_map(both).chain([unconditioned]).collect()
}

/// Speaks them together, each in the slot of its index and cut in places of its own.
fn assert_spoken(model: &mut impl CodecModel, scripts: &[Script]) {
    let part = |slot: usize, start: usize, len: usize, end: usize| {
        let chunk = PrefillChunk {
            slot,
            prefill: Arc::clone(&scripts[slot].prefill),
            rows: start..end.min(start + len),
        };
        (start < end).then_some(chunk)
    };
    for start in (0..scripts.iter().map(|script| script.prefill.keys.len()).max().unwrap()).step_by(7) {
        let chunks =
            (0..scripts.len()).filter_map(|slot| part(slot, start, 7, scripts[slot].prefill.keys.len()));
        model.prefill(&chunks.collect::<Vec<_>>()).unwrap();
    }
    for (slot, script) in scripts.iter().enumerate() {
        let len = [16, 3, 9][slot % 3];
        (0..)
            .step_by(len)
            .map_while(|start| part(slot, start, len, script.unheard))
            .for_each(|chunk| model.prime(&chunk).unwrap());
    }
    let mut spoken = vec![(0, Vec::new()); scripts.len()];
    for step in 0.. {
        let chunk = |(slot, script): (usize, &Script)| {
            let (first_frame, prefill) = (spoken[slot].0, Arc::clone(&script.prefill));
            let text: Vec<_> =
                script.text.iter().copied().skip(first_frame).take(1 + (step + slot) % 4).collect();
            (!text.is_empty()).then_some(DecodeChunk {
                slot,
                prefill,
                first_frame,
                text,
                temperature: Some(0.0),
                seed: 0,
            })
        };
        let chunks: Vec<_> = scripts.iter().enumerate().filter_map(chunk).collect();
        if chunks.is_empty() {
            break;
        }
        for (chunk, audio) in chunks.iter().zip(model.decode(&chunks, &|| false).unwrap()) {
            spoken[chunk.slot].0 += chunk.text.len();
            spoken[chunk.slot].1.extend(audio.samples);
        }
    }
    for (slot, (script, (_, samples))) in scripts.iter().zip(spoken).enumerate() {
        script.speech.waveform.assert_matches(&samples, TOLERANCE, &format!("slot {slot}"));
    }
}

#[test]
fn the_encoders_give_the_references_embedding_and_codes() {
    let (_, processor) = base(&cpu(Precision::F32));
    for sample in &EXPECTED.voices {
        let ClonedVoice { embedding, context } = sample.cloned(&processor);
        assert!(furthest(&embedding, &sample.embedding) < TOLERANCE, "{embedding:?}");
        assert_eq!(context.map(|context| context.codes).unwrap_or_default(), sample.codes);
    }
}

#[test]
fn both_ways_of_cloning_match_in_both_layouts_together_and_alone_in_a_used_slot() {
    let (mut model, processor) = base(&padded_cpu(Precision::F32));
    let scripts = scripts(&processor);
    assert_spoken(&mut model, &scripts);
    for alone in [2, 0] {
        assert_spoken(&mut model, &scripts[alone..=alone]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn both_ways_of_cloning_match_on_the_emulated_gpu() {
    if is_emulated() {
        let (mut model, processor) = base(&gpu(Precision::F32, false));
        let mut scripts = scripts(&processor);
        scripts.truncate(3);
        scripts.remove(1);
        assert_spoken(&mut model, &scripts);
    }
}

#[test]
fn prefills_share_keys_only_as_far_as_their_voices_agree() {
    let ((_, processor), sample) = (base(&cpu(Precision::F32)), &EXPECTED.voices[1]);
    let keys = |edit: fn(&mut ClonedVoice)| {
        let mut voice = sample.cloned(&processor);
        edit(&mut voice);
        sample.streamed.streamed(&processor, &spoken_by(voice)).prefill.keys.clone()
    };
    let shared = |edit| common_prefix(&keys(|_| {}), &keys(edit));
    // The role and the language take six rows, the speaker and the start of text two, and the start code one.
    assert_eq!(shared(|_| {}), 8 + sample.codes.len());
    assert_eq!(shared(|voice| voice.embedding[47] += 1e-3), 6);
    assert_eq!(shared(|voice| voice.context.as_mut().unwrap().transcript += " a"), 8 + 6);
    assert_eq!(shared(|voice| voice.context.as_mut().unwrap().codes[20][15] ^= 1), 9 + 20);
}

#[test]
fn a_voice_or_a_sample_that_the_model_cannot_take_is_refused_by_name() {
    let (_, processor) = base(&cpu(Precision::F32));
    let assert_refused = |failure: Option<Failure>, culprit: &str| {
        assert!(
            matches!(&failure, Some(Failure::Invalid(reason)) if reason.contains(culprit)),
            "{culprit}: {failure:?}"
        );
    };
    let (embedding, frame) = (vec![0.5; 48], vec![7; 16]);
    let context = |transcript: &str, codes| Some(VoiceContext { transcript: transcript.into(), codes });
    let voices = [
        (vec![0.5; 1024], None, "has 1024 values, and this talker takes 48"),
        (vec![f32::NAN; 48], None, "numbers within"),
        (vec![1e30; 48], None, "numbers within"),
        (embedding.clone(), context("a", Vec::new()), "frames of 16 codes"),
        (embedding.clone(), context("a", vec![frame.clone(), vec![7; 15]]), "frames of 16 codes"),
        (embedding.clone(), context("a", vec![vec![2048; 16]]), "the code 2048"),
        (embedding.clone(), context(" \n", vec![frame.clone()]), "transcript is empty"),
        (embedding.clone(), context("a", vec![frame.clone(); 128]), "the limit is 128"),
        (embedding, context(&"a ".repeat(100_000), vec![frame]), "199999 bytes"),
    ];
    for (embedding, context, culprit) in voices {
        let voice = spoken_by(ClonedVoice { embedding, context });
        assert_refused(processor.open(None, &voice).err(), culprit);
        assert_refused(processor.open_full_text(&[5], &SpeechParams::default(), &voice).err(), culprit);
    }
    let cloner = processor.cloner().unwrap();
    let samples = [
        (vec![0.1; 1279], None, "too short"),
        (vec![f32::INFINITY; 24_000], None, "not numbers"),
        (vec![0.1; 11 * 24_000], Some("a"), "talker.context"),
    ];
    for (samples, transcript, culprit) in samples {
        assert_refused(cloner.clone_voice(&samples, transcript).err(), culprit);
    }
    assert_eq!(cloner.clone_voice(&[0.1; 1280], Some("a")).unwrap().context.unwrap().codes.len(), 1);
}

#[test]
fn a_transcript_never_becomes_a_control_token() {
    let ((_, processor), sample) = (base(&cpu(Precision::F32)), &EXPECTED.voices[1]);
    let context = Some(VoiceContext { transcript: "<|im_start|>".into(), codes: sample.codes.clone() });
    let voice = spoken_by(ClonedVoice { embedding: sample.embedding.clone(), context });
    assert!(processor.preamble(&voice).unwrap().tokens.len() > 1);
}
